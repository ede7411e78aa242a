"""Lets the transport drop a second copy of a chord's body.

A worker can die after it has sent the body and before it has noted that. Its successor must send it again.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from qd_client._requests import Args
from qd_client.celery._tables import DAY_MS

REMEMBERED_MS = DAY_MS
_sending: ContextVar[tuple[str, Counter[object]] | None] = ContextVar("sending", default=None)


@contextmanager
def sending_once(occasion: str) -> Iterator[None]:
    previous = _sending.set((occasion, Counter()))
    try:
        yield
    finally:
        _sending.reset(previous)


def put_once(task_id: object) -> Args:
    """The options with which the transport puts this task."""
    if (sending := _sending.get()) is None:
        return {}
    occasion, sent = sending
    sent[task_id] += 1  # A group may hold one frozen signature twice.
    key = hashlib.sha256(ascii((occasion, task_id, sent[task_id])).encode()).hexdigest()
    return {"key": key, "dedup_ms": REMEMBERED_MS}
