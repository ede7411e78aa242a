"""Starts `qd ARGUMENTS` at a line of input, and kills it at the next. Forking spares each the imports."""

import os
import signal
import sys

import qd.cli.forward  # noqa: F401
from qd.cli import main

while sys.stdin.readline():
    if not (child := os.fork()):
        main(sys.argv[1:])
    sys.stdin.readline()
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
