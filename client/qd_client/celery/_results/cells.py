"""Values under keys, each with a lifetime, in one queue.

A *cell* is a keyed message that is delayed for its lifetime and expires as it falls due, so reading leaves it
there and the daemon frees it unasked. It is also kept, if only for a moment, which lets any number of `get`s
wait for its end. A new value ends the old cell, and so wakes them.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from celery.exceptions import BackendError

from qd_client._requests import Args
from qd_client.celery._results.link import Link

_SHORTEST_KEY_LIMIT = 64


def key_of(name: bytes) -> str:
    """The name itself, for `qd find`, unless some daemon might refuse it."""
    if 0 < len(name) < _SHORTEST_KEY_LIMIT and name.isascii() and name.decode().isprintable():
        return name.decode()
    return hashlib.sha256(name).hexdigest()


def lasting(lifetime_ms: int, keep_ms: int = 1) -> Args:
    """The options that make a put a cell."""
    return {"delay_ms": lifetime_ms, "ttl_ms": 1, "keep_ms": keep_ms, "dedup_ms": 0}


@dataclass(frozen=True)
class Cell:
    message: Args

    @staticmethod
    def current(answer: Args | None) -> "Cell | None":
        """From a `get` by key, which also finds one that has just ended."""
        return Cell(answer["message"]) if answer and answer["state"] != "done" else None

    @property
    def id(self) -> int:
        return int(self.message["id"])

    @property
    def ended(self) -> bool:
        return "outcome" in self.message

    @property
    def labels(self) -> Mapping[str, str]:
        return self.message.get("headers") or {}

    @property
    def previous(self) -> int:
        """The id of the cell that this one succeeded, or 0."""
        return int(self.labels.get("previous", 0))

    @property
    def value(self) -> bytes | None:
        """None for a vacancy."""
        if self.message.get("damaged"):
            raise BackendError(f"the value of {self.message.get('key')} is damaged on the daemon's disk")
        return None if "vacant" in self.labels else bytes(self.message["body"])


def _following(previous: int) -> dict[str, str]:
    return {"previous": str(previous)} if previous else {}


class Cells:
    def __init__(self, link: Link, queue: str) -> None:
        self.link, self.queue = link, queue

    def at(self, key: str) -> Args:
        return {"queue": self.queue, "key": key}

    def vacancy(self, key: str, lifetime_ms: int, previous: int) -> Args:
        """A put that gives readers a cell to wait on before there is a value."""
        headers = {"vacant": "", **_following(previous)}
        return self.at(key) | lasting(lifetime_ms) | {"body": b"", "headers": headers}

    def read(self, key: str) -> Cell | None:
        return Cell.current(self.link.find("get", **self.at(key)))

    def read_all(self, keys: list[str]) -> list[Cell | None]:
        return list(map(Cell.current, self.link.find_all([("get", self.at(key)) for key in keys])))

    def write(
        self,
        key: str,
        value: bytes,
        life: Args,
        labels: Mapping[str, str] | None = None,
        unless: Callable[[Cell], bool] = lambda _: False,
    ) -> None:
        """No other writer comes between the look that `unless` takes and the write."""
        while True:
            latest = self.link.find("get", **self.at(key))
            if (old := Cell.current(latest)) and unless(old):
                return
            headers = {**(labels or {}), **_following(latest["message"]["id"] if latest else 0)}
            put = self.at(key) | life | {"body": value, "headers": headers}
            if old is None:
                if not self.link.call("put", **put).get("duplicate"):
                    return
            else:
                cancel = {"queue": self.queue, "id": old.id, "must": True}
                if self.link.find("atomic", ops=[("cancel", cancel), ("put", put)]):
                    return

    def delete(self, key: str) -> None:
        self.link.call("cancel", **self.at(key))
