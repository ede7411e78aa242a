"""The ids of revoked tasks, kept in the daemon.

A row is a keyed, delayed message that expires as soon as it falls due. So rows end by themselves, survive
whatever the daemon survives, and never look like a backlog.
"""

import hashlib
import json
import time
from collections.abc import Iterable

from qd_client import Client, MessageInfo, NotFound
from qd_client.celery._batching import Step, send_in_batches

DAY_MS = 86_400_000
FOREVER_MS = 50 * 365 * DAY_MS
_REVOKED_MARGIN_MS = 7 * DAY_MS


def row_key(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class _Table:
    def __init__(self, client: Client, queue: str) -> None:
        self._client = client
        self._queue = queue

    def _where(self, key: object) -> dict[str, str]:
        return {"queue": self._queue, "key": row_key(key)}

    def set(self, rows: Iterable[tuple[object, str]], lifetime_ms: int) -> None:
        steps: list[Step] = []
        for key, value in rows:
            row = {**self._where(key), "body": value, "delay_ms": lifetime_ms, "ttl_ms": 1}
            steps += [("cancel", self._where(key)), ("put", row)]
        send_in_batches(self._client, steps, together=2)

    def add(self, key: object, until_ms: int) -> None:
        self._client.call("put", **self._where(key), body="", at_ms=until_ms, ttl_ms=1)

    def rows(self) -> list[MessageInfo]:
        """One that is set again meanwhile may come twice."""
        return list(self._client.scan(self._queue, state="delayed", bodies=True))

    def __len__(self) -> int:
        return int(self._client.call("stats", queue=self._queue)["delayed"])

    def __contains__(self, key: object) -> bool:
        try:
            # If the queue was given a `keep_ms`, `get` also finds a row that has ended.
            return bool(self._client.call("get", **self._where(key))["state"] != "done")
        except NotFound:
            return False


class Revocations:
    """Celery remembers a revoke in the running workers, for three hours. A task can wait here far longer.

    The horizon holds a row for each day on which a distant task is due, and a revoke outlasts the last.
    """

    def __init__(self, client: Client, prefix: str) -> None:
        self._revoked = _Table(client, f"{prefix}celery.revoked")
        self._horizon = _Table(client, f"{prefix}celery.horizon")

    def expect_task_at(self, at_ms: int) -> None:
        if at_ms > _now_ms() + DAY_MS:
            day = at_ms // DAY_MS
            self._horizon.add(day, until_ms=(day + 1) * DAY_MS)

    def add(self, task_ids: Iterable[str]) -> None:
        now_ms = _now_ms()
        days_end_ms = (round(row.due_at.timestamp() * 1000) for row in self._horizon.rows() if row.due_at)
        horizon_ms = max([now_ms + DAY_MS, *days_end_ms])
        lifetime_ms = min(horizon_ms - now_ms + _REVOKED_MARGIN_MS, FOREVER_MS)
        self._revoked.set(((task_id, task_id) for task_id in task_ids), lifetime_ms)

    def among(self, task_ids: set[str]) -> set[str]:
        if not task_ids or not len(self._revoked):
            return set()
        return {task_id for task_id in task_ids if task_id in self._revoked}


def _now_ms() -> int:
    return int(time.time() * 1000)
