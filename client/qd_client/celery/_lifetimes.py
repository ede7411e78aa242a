"""Ends temporary queues, also those of processes that could not do it themselves, as when they were killed.

Each has a row in `celery.temporary`: a delayed message, which its users put off again and again. Once it
falls due, whoever sweeps gives notice, and a later sweep ends the queue. The notice is for users that live,
but could not put their rows off during an outage or on a full disk.

A row tells only how its last writer saw the queue. So the daemon is asked whether the queue is in use, and a
queue with tasks loses only its bindings, unless it is a mailbox, which nobody else can read.
"""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from qd_client import Client, MessageInfo, NotFound
from qd_client.celery._batching import send_in_batches
from qd_client.celery._envelope import DISPOSABLE_MS, age_ms, is_disposable, may_be_task
from qd_client.celery._tables import row_key
from qd_client.celery._topics import namespace

_MOST_PER_SWEEP = 100
STATES = ("ready", "delayed", "leased", "dead")

Kind = Literal["mailbox", "exclusive", "expires", "auto_delete"]


@dataclass(frozen=True)
class Ending:
    queue: str  # Without the prefix, so that no row can name another app's queue.
    kind: Kind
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
        # Mostly there is no row, and `once` would cost a sync all the same.
        self._client.call("cancel", queue=self._rows, key=row_key(queue), once=None)

    def end_now(self, ending: Ending) -> None:
        """If it cannot end yet, its row stays for a sweep."""
        if not self._end(ending, ending.notice_ms):
            self.forget(ending.queue)

    def sweep(self, recheck_ms: int) -> None:
        """A queue that is in use is looked at again after `recheck_ms`."""
        for _ in range(_MOST_PER_SWEEP):
            due = self._client.peek(self._rows)
            if not due:
                return
            with contextlib.suppress(NotFound):  # It was put off, or another sweep came first.
                self._settle(due[0], recheck_ms)

    def _settle(self, row: MessageInfo, recheck_ms: int) -> None:
        cancel = {"queue": self._rows, "id": row.id, "must": True}
        ending = _read(row)
        if ending and (delay_ms := ending.notice_ms or self._end(ending, recheck_ms)):
            next_row = self._row(replace(ending, notice_ms=0), delay_ms)
            send_in_batches(self._client, [("cancel", cancel), ("put", next_row)])
        else:
            self._client.call("cancel", **cancel)

    def _end(self, ending: Ending, recheck_ms: int) -> int:
        """0, or how soon to try again."""
        name = self._prefix + ending.queue
        stats = self._client.stats(name)
        if stats["waiting"] or stats["leased"]:
            return recheck_ms
        if ending.kind != "mailbox":
            self._unbind(name)  # First, so that no task is published to it after the search for one.
            ttl_ms = stats["settings"]["ttl_ms"]
            if ending.kind != "exclusive" and not ttl_ms and not any(stats[state] for state in STATES):
                return 0  # The daemon drops it, and unlike `delete` cannot take a task that is just arriving.
            wanted_ms = self._wanted_ms(name, ending.kind, ttl_ms)
            if wanted_ms != 0:
                return wanted_ms or 0
        self._client.call("delete", queue=name)
        return 0

    def _unbind(self, name: str) -> None:
        for subscription in self._client.subscriptions(name):
            if subscription["topic"].startswith(namespace(self._prefix)):
                self._client.unsubscribe(name, subscription["topic"])

    def _wanted_ms(self, name: str, kind: Kind, ttl_ms: int) -> int | None:
        """For how much longer somebody may want one of its messages. None if there is no end to that."""
        wanted_ms = 0
        for message in self._client.scan(name, bodies=True):
            try:
                envelope = message.json()
                if may_be_task(envelope):
                    return None
                if kind == "auto_delete":
                    own_ms = int(envelope["properties"].get("expiration") or 0)
                    if not (own_ms or ttl_ms or is_disposable(envelope)):
                        return None
                    wanted_ms = max(wanted_ms, (own_ms or ttl_ms or DISPOSABLE_MS) - age_ms(message))
            except (ValueError, TypeError, KeyError):  # It is not kombu's.
                return None
        return wanted_ms


def _read(row: MessageInfo) -> Ending | None:
    """None for a stray message, which must not stop the sweep."""
    try:
        return Ending(**row.json())
    except (ValueError, TypeError):
        return None
