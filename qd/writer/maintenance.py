"""When to write a checkpoint, and what to compact.

An extent is dropped on one condition: it lies before the start of a published checkpoint that does not
refer to it. Nothing is counted as messages come and go, so no count can drift.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from qd.engine.state.snapshot import Snapshot
from qd.records.position import Checkpoint, Mark, extent_of, offset_of
from qd.writer.checkpoint import CheckpointWriter
from qd.writer.compaction import Evacuation, sparsest
from qd.writer.pacing import Abandoned, Pacer
from qd.writer.recovery import Recovered
from qd.writer.rescue import LOOK_AGAIN_S, Rescue, RescuedLog
from qd.writer.session import HeldLog

T = TypeVar("T")

log = logging.getLogger(__name__)

# An extent is sparse below this share of live bytes, which bounds the log at 2.5 times the live data.
_SPARSE = 0.4
_SPARSE_ON_DEMAND = 0.9
_RECORD_BYTES_FOR_PAGE = 48


class _Log(RescuedLog, Protocol):
    end: Mark

    @property
    def boundary(self) -> Mark: ...

    async def at_boundary(self, call: Callable[[], T]) -> T: ...


class _Boundary(NamedTuple):
    snapshot: Snapshot
    start: Mark
    pinned: set[int]


class Maintenance:
    def __init__(self, writer: _Log, found: Recovered) -> None:
        self._writer, self._tuning, self._state = writer, writer.tuning, found.state
        self._space, self._pacer = writer.space, Pacer(writer)
        self._rescue = Rescue(writer, self._pacer, self)
        self._backups: list[HeldLog] = []
        self.checkpoint = found.head.checkpoint
        """The published one."""
        self._log_bytes, self._record_bytes = found.log_bytes, found.record_bytes
        self._root_bytes = self._due_at_record_bytes = 0
        self._schedule_after(self.checkpoint)
        self._leaving: set[int] = set()
        """Extents that were evacuated, but for the pages that the next checkpoint writes again."""
        self._dropped: set[int] = set()
        """By the latest checkpoint. The store may list them for a moment more."""
        self._due = asyncio.Event()
        self.working = asyncio.Lock()
        if self.checkpoint.parts and found.log_bytes < self._tuning.checkpoint_bytes:
            # A compaction may have been cut short, and only a checkpoint can tell.
            self._state.freed_bytes += self._waste_hint()
        if self._space.guarded:
            # Until the spares are made, or a checkpoint has shown which extents hold bodies.
            self._space.set_paused(True)
            self._due.set()

    def _live_bytes(self) -> int:
        parts = (part for it in self._state.queues.values() for part in (it, it.history, it.schedules))
        return sum(part.size for part in parts if part)

    def _waste_hint(self) -> int:
        return max(0, self._used_bytes() - self._space.extent_bytes - int(self._live_bytes() / _SPARSE))

    def _in_scale(self, usual: int) -> int:
        """A small log is tidied so often that an extent is recycled before the next needs a new spare."""
        return min(usual, self._space.extent_bytes // 4) if self._space.is_small else usual

    def note_commit(self, length: int, record_bytes: int) -> None:
        self._log_bytes += length
        self._record_bytes += record_bytes
        if self._space.guarded and not self._space.paused and self._space.last_chance:
            self._space.set_paused(True)
        if self._is_due():
            self._due.set()

    def note_change_of_room(self) -> None:
        self._rescue.untried |= not self._space.full
        self._schedule_by_bytes()
        self.note_commit(0, 0)
        self._due.set()

    def _is_due(self) -> bool:
        if self._space.guarded:
            return self._space.paused or (self._space.full and self._rescue.is_worth_a_pause)
        grown = self._log_bytes >= self._due_at_bytes or self._state.freed_bytes >= self._due_at_bytes
        return grown or self._replay_is_long()

    def _replay_is_long(self) -> bool:
        return self._record_bytes >= self._due_at_record_bytes

    def _schedule_after(self, checkpoint: Checkpoint, written: CheckpointWriter | None = None) -> None:
        """A large state is written less often, so that checkpoints stay a small part of the work."""
        self._root_bytes = sum(length for _, length in checkpoint.parts)
        self._schedule_by_bytes()
        # Not by the size of the root: the changes of pages make that large, and replay must stay short.
        more = written.bytes_beside_pages + _RECORD_BYTES_FOR_PAGE * written.pages if written else 0
        self._due_at_record_bytes = self._tuning.checkpoint_record_bytes + more

    def _schedule_by_bytes(self) -> None:
        self._due_at_bytes = max(self._in_scale(self._tuning.checkpoint_bytes), 4 * self._root_bytes)

    async def run(self) -> None:
        while not self._pacer.stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_AGAIN_S if self._space.full else None):
                    await self._due.wait()
            with suppress(Abandoned):
                async with self.working:
                    if self._is_due():
                        await (self._rescue.run(_SPARSE) if self._space.guarded else self.tidy_log())
            self._due.clear()
            if self._is_due():
                await self._writer.committed()
                self._due.set()

    async def stop(self) -> None:
        self._pacer.stopping = True
        async with self.working:
            pass

    async def compact(self) -> int:
        """Reclaim all that is worth it, and return by how many bytes the log shrank."""
        async with self.working:
            used = self._used_bytes()
            await self._rescue_on_demand()
            if not self._space.full:
                await self._space.shrink_if_little(self._live_bytes())
                with suppress(Abandoned):
                    await self._writer.roll()
                    await self.tidy_log(_SPARSE_ON_DEMAND, before=extent_of(self._writer.batch.position))
                await self._rescue_on_demand()
            return max(0, used - self._used_bytes())

    async def _rescue_on_demand(self) -> None:
        await self._space.settled()
        if self._space.full:
            with suppress(Abandoned):
                await self._rescue.run(_SPARSE_ON_DEMAND, on_demand=True)

    def keeps(self, extent: int) -> bool:
        """Whether it can be read, if it is pinned now."""
        if extent >= extent_of(self.checkpoint.start.position):
            return True
        return extent not in self._dropped and extent in self._writer.store.extents()

    def hold_still(self) -> HeldLog:
        """Keep the log as it is up to the last frame sealed, whatever compaction does meanwhile."""
        writer, end = self._writer, self._writer.end.position
        earlier = {n: size for n, size in writer.store.extents().items() if n < extent_of(end)}
        sizes = {n: size for n, size in earlier.items() if n not in self._dropped}
        sizes[extent_of(end)] = offset_of(end)
        unpin = writer.cache.pin(sizes)

        def release() -> None:
            if not sizes:
                return
            self._backups = [it for it in self._backups if it is not held]
            sizes.clear()
            unpin()
            # Only a checkpoint can drop what was kept for this, and a quiet daemon would write none.
            self._state.freed_bytes += self._waste_hint()
            self.note_commit(0, 0)

        self._backups.append(held := HeldLog(writer.engine.wall, self.checkpoint, sizes, release))
        return held

    def end_backups(self) -> None:
        for held in self._backups:
            log.warning("ending a backup, since the full disk needs the room that it holds")
            held.release()

    def _used_bytes(self) -> int:
        end = self._writer.batch.position
        earlier = [size for extent, size in self._writer.store.extents().items() if extent < extent_of(end)]
        return sum(earlier) + offset_of(end)

    async def tidy_log(self, sparse: float = _SPARSE, before: int | None = None) -> None:
        """Checkpoint, and compact for as long as there is waste to reclaim. The caller holds `working`.

        `before` is given on demand: then every sparse extent before that one is compacted.
        """
        tried: set[int] = set()
        last = before
        while True:
            written = await self.write_checkpoint(self._writer.store.extents().keys() - self._leaving)
            # Never an extent that this call has filled, so that it ends.
            last = last or extent_of(self.checkpoint.start.position)
            sizes = self._writer.store.extents()
            live = {
                extent: used
                for extent, used in written.usage.items()
                if extent < last and extent not in tried and used < sparse * sizes[extent]
            }
            waste = sum([sizes[extent] - used for extent, used in live.items()])
            tolerated = self._in_scale(self._tuning.garbage_bytes)
            if not live or (waste <= tolerated and before is None):
                return
            # As many as can be moved before the next checkpoint is due.
            self._leaving = sparsest(live, max(self._tuning.garbage_bytes, min(live.values())))
            evacuation = Evacuation(self._writer, self._pacer, self._leaving)
            if await evacuation.run(written.holders, must_pause=self._replay_is_long):
                tried |= self._leaving
            else:
                self._leaving = set()

    async def write_checkpoint(self, staying: Collection[int]) -> CheckpointWriter:
        """And drop what it makes needless. Pages that lie in the `staying` extents are not written again."""
        writer = self._writer
        boundary = await writer.at_boundary(self._begin)
        written = CheckpointWriter(writer, self._pacer, staying)
        try:
            await written.write(boundary.snapshot.items(), boundary.start)
        finally:
            boundary.snapshot.close()
        await writer.committed()
        self._log_bytes -= written.written_bytes
        needed = written.usage.keys() | boundary.pinned | writer.cache.pins.keys()
        first_kept = extent_of(boundary.start.position)
        drop = [
            extent
            for extent in sorted(writer.store.extents())
            if extent < first_kept and extent not in needed
        ]
        self.checkpoint = Checkpoint(boundary.start, tuple(written.parts))
        self._dropped, writer.drafting = set(drop), False
        self._space.measure()  # It decides how many of the dropped extents stay as spares.
        await writer.store.publish(self.checkpoint, drop)
        self._schedule_after(self.checkpoint, written)
        self._leaving = set()
        writer.totals.checkpoints += 1
        log.debug("checkpoint of %d bytes; dropped %d extents", written.written_bytes, len(drop))
        return written

    def _begin(self) -> _Boundary:
        self._log_bytes = self._record_bytes = self._state.freed_bytes = 0
        return _Boundary(Snapshot(self._state), self._writer.boundary, set(self._writer.cache.pins))
