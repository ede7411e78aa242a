"""One daemon's time as the writer of a log.

- Writes go one at a time, each through the fence with a turn of its own.
- Reading back proves nothing, since a commit can be visible and yet not replicated. After any doubt comes
  a write that succeeds cleanly. It shuts out all earlier statements, makes durable whichever of them
  landed, and says where the log ends. Only then is anything confirmed or sent again.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from qd.records.position import Mark, extent_of
from qd.store.postgres.database import (
    Database,
    Fence,
    HeadRow,
    Pace,
    Piece,
    StartOver,
    Uncertain,
)


class Tenure:
    def __init__(self, database: Database, pace: Pace, claimed: HeadRow) -> None:
        """The claim counts only once a `barrier` has returned."""
        assert claimed.owner is not None
        self._database, self._pace = database, pace
        self.epoch, self._owner, self._turns = claimed.epoch, claimed.owner, count(claimed.turn + 1)
        self.end, self._durable = claimed.end, claimed.durable
        self._unsettled: Mark | None = None
        """The end of a frame that was sent, and may or may not have landed."""
        self._lost_commits = False
        self._extent_made = 0
        self._writing = asyncio.Lock()
        self._time = asyncio.get_running_loop().time
        self._wrote_at = self._time()
        self._writing_since: float | None = None
        self._stalled_s = 0.0

    @property
    def stalled_s(self) -> float:
        """How long, in all, writes have been kept waiting for more than a heartbeat."""
        if self._writing_since is None:
            return self._stalled_s
        return self._stalled_s + max(0, self._time() - self._writing_since - self._pace.beat_s)

    async def barrier(self) -> None:
        await self._in_turn(self._settle)

    async def append(self, frame: Piece, end: Mark) -> None:
        async def send() -> bool:
            if self._extent_made != (extent := extent_of(frame[0])):
                await self._database.create_extent(extent)
                self._extent_made = extent
            self._unsettled = end
            if await self._database.append(self._fence(), self.end, frame, end):
                self.end, self._durable, self._unsettled = end, end.position, None
            return self.end == end

        await self._in_turn(lambda: self._until(send, landed=lambda: self.end == end))

    async def write(self, statement: Callable[[Fence], Awaitable[bool]]) -> None:
        """For a fenced statement that is safe to repeat."""
        await self._in_turn(lambda: self._until(lambda: statement(self._fence()), landed=lambda: False))

    async def beat(self) -> None:
        """Keep the head moving while there is nothing else to write."""
        while True:
            wrote_at = self._wrote_at
            await asyncio.sleep(max(self._pace.poll_s, wrote_at + self._pace.beat_s - self._time()))
            if self._wrote_at == wrote_at and not self._writing.locked():
                await self.barrier()

    async def release(self) -> None:
        """Let a standby take over at once. If this fails, one does so after the usual silence."""
        if self._lost_commits:
            return  # A standby that knows less must not serve before the loss is recorded.
        with suppress(Uncertain, TimeoutError):
            async with asyncio.timeout(self._pace.takeover_s / 2):
                await self._database.release(self._fence(), self._durable)

    def _fence(self) -> Fence:
        return Fence(self.epoch, self._owner, next(self._turns))

    async def _in_turn(self, work: Callable[[], Awaitable[None]]) -> None:
        async with self._writing:
            self._writing_since = self._time()
            try:
                await work()
            finally:
                self._stalled_s, self._writing_since = self.stalled_s, None
            self._wrote_at = self._time()
            self._pace.after_success()

    async def _until(self, attempt: Callable[[], Awaitable[bool]], landed: Callable[[], bool]) -> None:
        while not landed():
            try:
                if await attempt():
                    return
            except Uncertain as error:
                await self._pace.after_failure(error)
            # Its table may have been made on a primary that has since been replaced.
            self._extent_made = 0
            await self._settle()

    async def _settle(self) -> None:
        while True:
            try:
                end = await self._database.touch(self._fence(), self._durable)
                break
            except Uncertain as error:
                await self._pace.after_failure(error)
        if end is None:
            raise StartOver(f"{self._database.name} is no longer this process's to write")
        if end not in (self.end, self._unsettled):
            # The next store finds the witness missing, and records the loss.
            self._lost_commits = True
            raise StartOver(f"{self._database.name} ends before the last commit that this daemon confirmed")
        self.end, self._durable, self._unsettled = end, end.position, None
