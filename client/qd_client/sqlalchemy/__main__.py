import sys

from qd_client.sqlalchemy._command import main

sys.exit(main())
