"""Ends the temporary queues of processes that could not do it themselves, as when they were killed.

Each has a row in `celery.temporary`: a delayed message, which its users put off again and again. Once it
falls due, whoever sweeps gives notice, and a later sweep ends the queue. The notice is for users that live,
but could not put their rows off during an outage or on a full disk.
"""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from qd_client import Client, MessageInfo, NotFound
from qd_client.celery._batching import send_in_batches
from qd_client.celery._tables import row_key
from qd_client.celery._topics import namespace

_MOST_PER_SWEEP = 100


@dataclass(frozen=True)
class Ending:
    """Unless it is to be deleted, the queue loses only its bindings."""

    queue: str  # Without the prefix, so that no row can name another app's queue.
    delete: bool
    notice_ms: int


class Lifetimes:
    def __init__(self, client: Client, prefix: str) -> None:
        self._client, self._prefix = client, prefix
        self._rows = f"{prefix}celery.temporary"

    def _row(self, ending: Ending, delay_ms: int) -> dict[str, Any]:
        row = {"body": json.dumps(asdict(ending)), "delay_ms": delay_ms, "ttl_ms": 0, "keep_ms": 0}
        return {"queue": self._rows, "key": row_key(ending.queue), "replace": True, **row}

    def put_off(self, ending: Ending, by_ms: int) -> None:
        self._client.call("put", **self._row(ending, by_ms))

    def forget(self, queue: str) -> None:
        self._client.call("cancel", queue=self._rows, key=row_key(queue))

    def sweep(self) -> None:
        for _ in range(_MOST_PER_SWEEP):
            due = self._client.peek(self._rows)
            if not due:
                return
            with contextlib.suppress(NotFound):  # It was put off, or another sweep came first.
                self._settle(due[0])

    def _settle(self, row: MessageInfo) -> None:
        cancel = {"queue": self._rows, "id": row.id, "must": True}
        ending = _read(row)
        if ending and ending.notice_ms:
            last_row = self._row(replace(ending, notice_ms=0), ending.notice_ms)
            send_in_batches(self._client, [("cancel", cancel), ("put", last_row)])
            return
        if ending:
            self._end(ending)
        self._client.call("cancel", **cancel)

    def _end(self, ending: Ending) -> None:
        name = self._prefix + ending.queue
        if ending.delete:
            self._client.call("delete", queue=name)
            return
        for subscription in self._client.subscriptions(name):
            if subscription["topic"].startswith(namespace(self._prefix)):
                self._client.unsubscribe(name, subscription["topic"])


def _read(row: MessageInfo) -> Ending | None:
    """None for a stray message, which must not stop the sweep."""
    try:
        return Ending(**row.json())
    except (ValueError, TypeError):
        return None
