"""All that is asked of the database. Each method is one transaction, and none is retried here."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from qd.errors import Fatal
from qd.records.position import Checkpoint, Mark, Ref, extent_of

log = logging.getLogger(__name__)

T = TypeVar("T")
Piece = tuple[int, bytes]
"""Bytes of the log, and their position."""

_BEATS_IN_TAKEOVER = 8
_POLLS_IN_TAKEOVER = 40
_LONGEST_POLL_S = 0.1


class Uncertain(Exception):
    """The statement may have taken effect, may yet, or may be visible now and lost in a failover."""


class StartOver(Fatal):
    """What this process knows of the log is out of date. A daemon forgets it, and joins as a standby."""


class HeadRow(NamedTuple):
    log_id: bytes
    restoring: bool
    epoch: int
    owner: bytes | None
    """None once the leader has handed the log back."""
    address: str
    takeover_ms: int
    """The silence after which the owner expects to be replaced."""
    turn: int
    end: Mark
    durable: int
    """Up to here the log survives a failover of the database. The rest may only be visible."""


class Fence(NamedTuple):
    """A write takes effect only if the head has this epoch and owner and an earlier turn, and sets the turn.

    So a statement that was delayed on its way can never land after a later one has.
    """

    epoch: int
    owner: bytes
    turn: int


class Manifest(NamedTuple):
    checkpoint: Checkpoint
    kept: Mapping[int, int]
    """The sizes of the extents that lie before the checkpoint's start and are still needed."""

    def needs(self, extent: int) -> bool:
        return extent in self.kept or extent >= extent_of(self.checkpoint.start.position)


class Witness(NamedTuple):
    """The last frame that a daemon knows to have been durable. The database must never lack it."""

    log_id: bytes
    epoch: int
    position: int
    end: Mark


class Loss(NamedTuple):
    """A witness that the database was found to lack."""

    witness: Witness
    accepted: bool = False
    ids_skipped: bool = False
    """Whether a leader has since moved past the ids and leases that the lost commits may have issued."""


class Database(Protocol):
    """Any coroutine here may raise Uncertain. A fenced one gives None or False if it changed nothing."""

    name: str
    """The log and its server, fit to be shown."""
    takeover_ms: int

    @property
    def unreplicated(self) -> bool:
        """Whether the server, when last heard from, confirmed commits without waiting for a standby."""

    async def create(self, log_id: bytes, epoch: int, restoring: bool) -> None:
        """Make an empty log without an owner, unless there is a log."""

    async def erase_unfinished(self) -> None:
        """Remove the log if it is marked as being restored."""

    async def head(self) -> HeadRow | None: ...

    async def manifest(self) -> Manifest | None: ...

    async def claim(self, seen: HeadRow, owner: bytes, address: str) -> None:
        """Raise the epoch and take the log at turn 0, if its id, epoch and turn are still as seen."""

    async def touch(self, fence: Fence, durable: int) -> Mark | None:
        """Return where the log ends."""

    async def append(self, fence: Fence, previous: Mark, frame: Piece, end: Mark) -> bool:
        """Add the frame if the log ends at `previous`, which becomes the durable position."""

    async def publish(self, fence: Fence, manifest: Manifest) -> bool: ...

    async def finish_restore(self, fence: Fence) -> bool: ...

    async def release(self, fence: Fence, durable: int) -> bool: ...

    async def losses(self) -> list[Loss]: ...

    async def record_loss(self, witness: Witness) -> None:
        """Also take the log, if there is one, from its owner, and raise its epoch above the witness's."""

    async def accept_loss(self, witness: Witness) -> None: ...

    async def mark_ids_skipped(self, fence: Fence) -> bool:
        """For every loss."""

    async def frames(self, start: int, stop: int) -> list[Piece]:
        """In order, those of one extent that begin in this range. Empty if the extent is missing."""

    async def slices(self, refs: Sequence[Ref]) -> list[bytes]:
        """Ranges of one extent, which may span frames. Whatever is missing is left out."""

    async def extents(self) -> list[int]: ...

    async def create_extent(self, extent: int) -> None: ...

    async def drop_extent(self, extent: int) -> None:
        """Unless the manifest, as this very transaction reads it, needs the extent."""

    def disconnect(self) -> None:
        """Close every connection. The next call opens another."""


class Pace:
    """The intervals that follow from the takeover time, and waiting for a database that is away."""

    def __init__(self, database: Database) -> None:
        self._name = database.name
        self.takeover_s = database.takeover_ms / 1000
        self.beat_s = self.takeover_s / _BEATS_IN_TAKEOVER
        self.poll_s = min(self.takeover_s / _POLLS_IN_TAKEOVER, _LONGEST_POLL_S)
        self.failures = 0
        self._causes: set[str] = set()

    async def after_failure(self, error: Uncertain) -> None:
        self.failures += 1
        pause_s = self.poll_s if self._causes else 0
        if (cause := str(error)) not in self._causes:
            self._causes.add(cause)
            log.warning("waiting for %s: %s", self._name, cause)
        await asyncio.sleep(pause_s)

    def after_success(self) -> None:
        if self._causes:
            self._causes.clear()
            log.info("%s answers again", self._name)

    async def insist(self, statement: Callable[[], Awaitable[T]]) -> T:
        """For a statement that is safe to repeat."""
        while True:
            try:
                result = await statement()
            except Uncertain as error:
                await self.after_failure(error)
            else:
                self.after_success()
                return result
