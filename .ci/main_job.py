"""Put from Python and the shell, crash the daemon, and take it all back. Needs only the client.

    main_job.py QD [COMMAND...]

QD is the `qd` program. COMMAND starts the daemon, and is `QD serve` if it is left out.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from qd_client import Client

qd, *serve = sys.argv[1:]


@contextmanager
def daemon(data: str) -> Iterator[str]:
    command, env = serve or [qd, "serve"], os.environ | {"QD_DATA": data, "QD_LISTEN": "127.0.0.1:0"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        assert process.stdout
        try:
            found = re.search(r"qd://\S+:\d+", process.stdout.readline())
            assert found, "the daemon did not start"
            yield found[0]
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.stdout.read()  # Ends with the daemon, which may be the command's child.


with tempfile.TemporaryDirectory() as data:
    with daemon(data) as url, Client(url) as client:
        client.put("mail", b"from Python")
        subprocess.run([qd, "put", "--url", url, "mail", "from the shell"], check=True, capture_output=True)
    with daemon(data) as url, Client(url) as client:
        message = client.take("mail")
        assert message and message.body == b"from Python"
        message.ack()
        popped = subprocess.check_output([qd, "pop", "--url", url, "mail"], text=True)
        assert popped.strip() == "from the shell"
        assert client.take("mail") is None
