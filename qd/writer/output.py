"""The output budget: one bound on the replies that clients have yet to read, whatever their transport.

A reply with bodies is made only when there is room for it, and until then its request changes nothing.
It may take half of the room that is left, so the larger replies wait first and smaller ones pass them.
A reader that makes progress, however slow, is never cut off. A stalled one is, but only while others wait.
"""

import asyncio
import fcntl
import logging
import sys
import termios
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from qd.settings.config import KIB, MIB

log = logging.getLogger(__name__)

BUDGET_BYTES = 128 * MIB
OWN_BYTES = 64 * KIB
"""Each reader may have this much in one commit, however spent the budget is."""
NO_ROOM = "too many large replies are not yet read; try again later"
"""Why a request that cannot wait for room is `busy`."""

# A stall is counted in ticks, so that a pause of the daemon is not blamed on a reader.
_TICK_S = 1.0
_STALLED_TICKS = 10
_STALLED_TICKS_AT_STOP = 5


class Reader(Protocol):
    name: str


@dataclass(slots=True)
class _Backlog:
    transport: asyncio.WriteTransport
    size: int = 0
    in_transit: int = 0
    quiet_ticks: int = 0


class _Request(NamedTuple):
    reader: Reader
    size: int
    retry: Callable[[], None]


class OutputBudget:
    def __init__(self) -> None:
        self.tight = False
        """Whether over half is in use. Until then small replies are not even counted."""
        self.room = sys.maxsize
        """The largest reply that may draw on the budget now."""
        self._used = 0
        self._promised: Counter[Reader] = Counter()
        self._backlogs: dict[Reader, _Backlog] = {}
        self._waiting: dict[object, _Request] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._retry_is_due = self._stopping = False

    def room_for(self, reader: Reader) -> int:
        return max(self.room, OWN_BYTES - self._promised[reader])

    def wait(self, key: object, reader: Reader, size: int, retry: Callable[[], None]) -> None:
        """Call `retry` once: when `size` bytes fit, or at the next tick, since the reply may have changed."""
        self._waiting[key] = _Request(reader, size, retry)
        self._keep_ticking()

    def stop_waiting(self, key: object) -> None:
        self._waiting.pop(key, None)

    def promise(self, reader: Reader, size: int) -> Callable[..., None]:
        """Count a reply that waits for the disk. Return the function that ends this."""
        self._promised[reader] += size
        self._add(size)
        return lambda *_: self._withdraw(reader, size)

    def _withdraw(self, reader: Reader, size: int) -> None:
        promised = self._promised.pop(reader, 0)
        if promised > size:
            self._promised[reader] = promised - size
        self._add(-min(size, promised))

    def note_unread(self, reader: Reader, size: int, transport: asyncio.WriteTransport) -> None:
        """The reader is now `size` bytes behind. If it stalls, its transport is aborted."""
        if not size:
            self._drop_backlog(reader)
            return
        backlog = self._backlogs.setdefault(reader, _Backlog(transport))
        if size < backlog.size:
            backlog.quiet_ticks = 0
        self._add(size - backlog.size)
        backlog.size = size
        self._keep_ticking()

    def leave(self, reader: Reader) -> None:
        """Forget all about a reader that is gone."""
        self.stop_waiting(reader)
        self._withdraw(reader, self._promised[reader])
        self._drop_backlog(reader)

    def stop(self) -> None:
        """From now on it is the daemon's exit that waits for stalled readers."""
        self._stopping = True

    def _drop_backlog(self, reader: Reader) -> None:
        if backlog := self._backlogs.pop(reader, None):
            self._add(-backlog.size)

    def _add(self, size: int) -> None:
        self._used = used = self._used + size
        self.tight = used > BUDGET_BYTES // 2
        # Where `max_frame` allows a reply of over half the budget, it goes when little else is unread.
        self.room = (BUDGET_BYTES - used) // 2 if used > BUDGET_BYTES // 16 else sys.maxsize
        if size < 0 and self._waiting and not self._retry_is_due:
            self._retry_is_due = True
            asyncio.get_running_loop().call_soon(self._retry_those_that_fit)

    def _retry_those_that_fit(self) -> None:
        self._retry_is_due = False
        self._retry([key for key, it in self._waiting.items() if it.size <= self.room_for(it.reader)])

    def _retry(self, keys: list[object]) -> None:
        for request in [self._waiting.pop(key) for key in keys]:
            request.retry()

    def _keep_ticking(self) -> None:
        if not self._timer and (self._backlogs or self._waiting):
            self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def _tick(self) -> None:
        self._timer = None
        for backlog in self._backlogs.values():
            before, backlog.in_transit = backlog.in_transit, in_transit(backlog.transport)
            backlog.quiet_ticks = backlog.quiet_ticks + 1 if backlog.in_transit == before else 0
        keys = list(self._waiting)
        if (keys or self._stopping) and self._cut_stalled():
            keys.reverse()  # Those that came right behind them may be their like.
        self._retry(keys)
        self._keep_ticking()

    def _cut_stalled(self) -> bool:
        limit = _STALLED_TICKS_AT_STOP if self._stopping else _STALLED_TICKS
        stalled = {reader: it for reader, it in self._backlogs.items() if it.quiet_ticks >= limit}
        for reader, backlog in stalled.items():
            log.warning(
                "cut off %r, which has read nothing for %g seconds while %s; "
                "it loses %d bytes of replies, and any popped messages in them",
                reader.name,
                backlog.quiet_ticks * _TICK_S,
                "the daemon stops" if self._stopping else "other replies wait for room",
                max(backlog.size, backlog.in_transit),
            )
            self._drop_backlog(reader)
            backlog.transport.abort()
        return bool(stalled)


def in_transit(transport: asyncio.WriteTransport) -> int:
    """Bytes that were written and have not reached the peer.

    The kernel holds megabytes and asks for more only when much of that has left, so a slow reader's
    progress shows here long before it shows to the transport.
    """
    size = 0
    with suppress(OSError, ValueError, RuntimeError):  # It has been closed.
        size = transport.get_write_buffer_size()
        if link := transport.get_extra_info("socket"):
            size += int.from_bytes(fcntl.ioctl(link.fileno(), termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return size
