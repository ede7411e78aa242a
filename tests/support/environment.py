"""What tests need from the machine and from time."""

import os
import shutil
import signal
import time
from contextlib import contextmanager

import pytest


def missing(what):
    """Skip on a user's machine; fail in CI, where everything is installed."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must install {what}")
    pytest.skip(f"needs {what}")


def require(program):
    return shutil.which(program) or missing(program)


def eventually(check, timeout=30):
    """Poll until `check()` is true, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return value


@contextmanager
def frozen(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)
