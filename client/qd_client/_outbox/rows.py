"""A put as a row, and what a database must do with rows."""

import functools
import itertools
import os
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import msgpack

from qd_client import _tracing
from qd_client._requests import Args, Body

TABLE = "qd_outbox"
TOKEN_CHARS = 20
QUEUE_CHARS = 255
_DEDUP_MS = 86_400_000
_ROWS_PER_SERIES = 1000


def now_ms() -> int:
    return round(time.time() * 1000)


def new_token() -> str:
    return secrets.token_hex(TOKEN_CHARS // 2)


@functools.cache
def _numbering(_process: int) -> tuple[bytes, Iterator[int]]:
    return os.urandom(16), itertools.count()


def _place_in_series() -> tuple[bytes, int]:
    """For `once`, in which a series of rows is one client.

    The daemon remembers 100,000 clients. With one for each row, a relay's backlog would push out all others.
    """
    name, numbers = _numbering(os.getpid())
    series, number = divmod(next(numbers), _ROWS_PER_SERIES)
    return name + series.to_bytes(6), number


class Row(NamedTuple):
    """Its table has three more columns: a rising `id`, `retry_at_ms` (0 at first) and `error` (NULL)."""

    token: str
    """Names the row and, unless the put has a key of its own, is the message's key."""
    queue: str
    request: bytes
    added_at_ms: int
    refusals: int = 0

    @classmethod
    def of(cls, put: Args, token: str | None = None) -> "Row":
        """`put` has the wire's arguments for one body."""
        options = dict(_tracing.stamped(put))
        queue = options.pop("queue")
        # The database would refuse some of these itself, and so spoil the caller's transaction.
        if not isinstance(queue, str) or not 0 < len(queue.encode()) <= QUEUE_CHARS or "\0" in queue:
            raise ValueError(f"a queue's name is a str of 1 to {QUEUE_CHARS} bytes, not {queue!r}")
        if not isinstance(body := options["body"], Body):
            raise TypeError(f"a body is bytes or str, not {type(body).__name__}")
        if options.get("replace") and "key" not in options:  # Or the row would replace its own message.
            raise ValueError("replace=True needs a key")
        return cls(
            token or new_token(), queue, msgpack.packb(options | {"once": _place_in_series()}), now_ms()
        )

    def message(self) -> Args:
        """The body, the options and the `once` to put now. Raises ValueError if the row is damaged."""
        message: Any = None if isinstance(self.request, str) else msgpack.unpackb(self.request)
        match message:
            case {"once": [bytes(series), int(number)]}:
                # qd remembers a refusal too, so the try after one is a new request. Rows are sent in any
                # order, so the floor cannot rise.
                message["once"] = series + b"%d" % self.refusals, number, 0
            case _:
                raise ValueError("it is not the msgpack of a put")
        if isinstance(delay_ms := message.get("delay_ms"), int) and delay_ms > 0:
            message["delay_ms"] = max(0, delay_ms - max(0, now_ms() - self.added_at_ms))
        if "key" not in message:
            # The key must outlast the ack, or a relay that died after its put would have the job run twice.
            message = {"key": self.token, "dedup_ms": _DEDUP_MS} | message
        return dict(message)


class Claim(Protocol):
    """Rows that nobody else can claim until this transaction ends."""

    @property
    def rows(self) -> Sequence[Row]: ...

    def delete(self, tokens: Sequence[str]) -> None: ...

    def park(self, row: Row, error: str, retry_at_ms: int) -> None:
        """Store both, and the row's `refusals`."""


class Table(Protocol):
    """A row is *due* when its `retry_at_ms` is not after now."""

    @property
    def name(self) -> str:
        """For the log. It holds no password."""

    def has_due(self, now_ms: int) -> bool:
        """Takes no lock, and leaves no transaction open."""

    def claim(self, now_ms: int, max: int, tokens: Sequence[str] | None) -> AbstractContextManager[Claim]:
        """Lock the first `max` due rows by `id`, among `tokens` if given, in a transaction of its own.

        Rows that another has claimed are skipped, or else waited for. Leaving the block commits.
        """

    def pause_s(self) -> float:
        """How long to rest between claims. Where a claim stops all writers, they need their turn."""
