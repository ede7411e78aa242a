"""Writes a backup of the newest golden directory.

    python -m tests.golden.make_backup tests/golden/backup-N.qd

Run it once for a new version of the backup file. A released backup never changes.
"""

import json
import sys
from pathlib import Path

from qd.records.schema import FORMAT_VERSION
from tests.golden.make import contents
from tests.tools.rig import opened, with_leases_released


def make(file):
    log = opened(Path(__file__).parent / f"format-{FORMAT_VERSION}")
    file.write_bytes(log.backup())
    with_leases_released(log)
    file.with_suffix(".json").write_text(json.dumps(contents(log), separators=(",", ":")) + "\n")
    log.close()


if __name__ == "__main__":
    make(Path(sys.argv[1]))
