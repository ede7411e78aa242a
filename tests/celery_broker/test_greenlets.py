"""The lease keeper in a program that gevent has patched."""

import subprocess
import sys

from tests.worker.processes import counts

PROGRAM = """
from gevent import monkey; monkey.patch_all()
import ctypes, sys
from qd_client import Client

for blocked_us in (1_200_000, 0):  # The second keeper gets the thread of the first, or another.
    with Client(sys.argv[1]) as client:
        client.put(sys.argv[2], "x")
        message = client.take(sys.argv[2], lease=1)
        message.keep_alive()
        ctypes.CDLL(None).usleep(blocked_us)
        message.ack()
"""


def test_a_lease_outlasts_a_call_that_blocks_every_greenlet_and_the_exit_is_clean(url, client, prefix):
    done = subprocess.run([sys.executable, "-c", PROGRAM, url, prefix], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert counts(client, prefix) == {}
