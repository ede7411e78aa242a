"""Under Django's test runner, tasks have queues of their own, as they have databases of their own.

Otherwise a real worker would run a test's tasks on the real database, and `drain` the real ones on a test's.
"""

import atexit
import functools
import os
import secrets
import sys
from contextlib import AbstractContextManager, suppress

from qd_client import Client, QdError
from qd_client._requests import Args

_FORGOTTEN_TASK_MS = 3_600_000


def prefix_in_tests(chosen: str | None) -> str:
    """What the name of each queue starts with. It is empty outside tests."""
    # `mail.outbox` is the public sign, but the locmem backend makes that in any process.
    if not hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data"):
        return ""
    return _prefix_of(os.getpid()) if chosen is None else chosen


@functools.cache
def _prefix_of(_process: int) -> str:
    return f"test-{secrets.token_hex(4)}."


def short_lived(put: Args, client: Client) -> Args:
    """Its queue goes with this process. If that is killed, what never ran goes by itself."""
    _delete_at_exit(client, put["queue"])
    return put | {"ttl_ms": _FORGOTTEN_TASK_MS}


@functools.cache
def _delete_at_exit(client: Client, queue: str) -> None:
    @atexit.register
    def delete() -> None:
        with suppress(QdError):
            client.delete(queue)


def unless_forbidden() -> AbstractContextManager[None]:
    """A test case refuses queries to the databases that it has not named, by a kind of `AssertionError`."""
    return suppress(AssertionError)
