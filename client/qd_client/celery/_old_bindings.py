"""Turns the bindings that version 0.1 stored, as delayed messages in `celery.bindings.*`, into subscriptions.

The rows stay, marked by a priority, since processes that are not upgraded yet route by them. One that such
a process writes later has no mark, and is adopted in its turn.
"""

import math
import time

from qd_client import Client, MessageInfo
from qd_client.celery._lifetimes import Ending, Lifetimes
from qd_client.celery._mailboxes import has_listening_mailbox
from qd_client.celery._tables import DAY_MS, row_key
from qd_client.celery._topics import Topics

_ADOPTED = 1
_FRESH_S = 1.0


class OldBindings:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._start = prefix, f"{prefix}celery.bindings."
        self._listed_at = -math.inf
        self._puts: dict[str, int] = {}  # By exchange, as are those that were adopted.
        self._adopted_puts: dict[str, int] = {}

    def exchanges(self, client: Client, *, fresh: bool = False) -> list[str]:
        if fresh or time.monotonic() - self._listed_at > _FRESH_S:
            tables = (each for each in client.queues(self._start) if each["delayed"])
            self._puts = {each["name"].removeprefix(self._start): each["put_total"] for each in tables}
            self._listed_at = time.monotonic()
        return list(self._puts)

    def adopt(self, client: Client, exchange: str, *, fresh: bool = False) -> bool:
        """True if there may have been something new."""
        self.exchanges(client, fresh=fresh)
        puts = self._puts.get(exchange)
        if puts is None or puts == self._adopted_puts.get(exchange):
            return False
        for row in client.scan(self._start + exchange, state="delayed", bodies=True):
            if row.priority != _ADOPTED:
                self._subscribe(client, exchange, row)
                client.call("reschedule", queue=row.queue, id=row.id, priority=_ADOPTED)
        self._adopted_puts[exchange] = puts
        return True

    def _subscribe(self, client: Client, exchange: str, row: MessageInfo) -> None:
        binding = row.json()
        name, topics = binding["queue"], Topics(self._prefix, exchange)
        left_ms = round((row.due_at.timestamp() - time.time()) * 1000) if row.due_at else 0
        if left_ms < DAY_MS:  # A temporary one. Its owner renews only the row.
            if binding["type"] == "fanout" and has_listening_mailbox(client, name):
                return  # Its consumer also reads this queue, and would get each message twice.
            ending = Ending(name.removeprefix(self._prefix), "auto_delete", notice_ms=0)
            Lifetimes(client, self._prefix).put_off(ending, max(left_ms, 0))
        if binding["ttl_ms"]:
            client.call("configure", queue=name, settings={"ttl_ms": binding["ttl_ms"]})
        client.subscribe(name, topics.of_binding(binding["type"], binding["routing_key"]))

    def discard(self, client: Client, exchange: str, queue: str, routing_key: str) -> None:
        if exchange in self._puts:
            client.call("cancel", queue=self._start + exchange, key=row_key((queue, routing_key)))

    def clear(self, client: Client, exchange: str) -> None:
        if exchange in self.exchanges(client, fresh=True):
            client.call("delete", queue=self._start + exchange)
