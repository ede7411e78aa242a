"""When to write a checkpoint, and what to compact.

An extent is dropped on one condition: it lies before the start of a published checkpoint that does not
refer to it. Nothing is counted as messages come and go, so no count can drift.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

from qd.engine.state.snapshot import Snapshot
from qd.records.batch import Batch
from qd.records.position import Checkpoint, Mark, extent_of, offset_of
from qd.writer.cache import Cache
from qd.writer.checkpoint import CheckpointWriter
from qd.writer.compaction import CompactedLog, Evacuation
from qd.writer.pacing import Abandoned, PacedLog, Pacer
from qd.writer.recovery import Recovered
from qd.writer.session import HeldLog

T = TypeVar("T")

log = logging.getLogger(__name__)

# An extent is sparse below this share of live bytes, which bounds the log at 2.5 times the live data.
_SPARSE = 0.4
_SPARSE_ON_DEMAND = 0.9


class _Log(PacedLog, CompactedLog, Protocol):
    batch: Batch
    cache: Cache
    end: Mark

    @property
    def boundary(self) -> Mark: ...

    async def committed(self) -> None: ...

    async def at_boundary(self, call: Callable[[], T]) -> T: ...


class _Boundary(NamedTuple):
    snapshot: Snapshot
    start: Mark
    pinned: set[int]


class Maintenance:
    def __init__(self, writer: _Log, found: Recovered) -> None:
        self._writer, self._tuning, self._state = writer, writer.tuning, found.state
        self._pacer = Pacer(writer)
        self.checkpoint = found.head.checkpoint
        """The published one."""
        self._log_bytes, self._record_bytes = found.log_bytes, found.record_bytes
        self._root_bytes = sum(length for _, length in self.checkpoint.parts)
        self._leaving: set[int] = set()
        """Extents that were evacuated, but for the pages that the next checkpoint writes again."""
        self._dropped: set[int] = set()
        """By the latest checkpoint. The store may list them for a moment more."""
        self._due = asyncio.Event()
        self.working = asyncio.Lock()
        if self.checkpoint.parts and found.log_bytes < self._tuning.checkpoint_bytes:
            # A compaction may have been cut short, and only a checkpoint can tell.
            self._state.freed_bytes += self._waste_hint()

    def _waste_hint(self) -> int:
        live = sum(queue.size for queue in self._state.queues.values())
        spares = 7 * self._tuning.extent_bytes
        return max(0, sum(self._writer.store.extents().values()) - spares - int(live / _SPARSE))

    def note_commit(self, length: int, record_bytes: int) -> None:
        self._log_bytes += length
        self._record_bytes += record_bytes
        if self._is_due():
            self._due.set()

    def _is_due(self) -> bool:
        tuning, freed = self._tuning, self._state.freed_bytes
        if self._writer.store.full:
            # Room is short, so look for some after little work, and after little was freed.
            return max(self._log_bytes, 16 * freed) >= tuning.extent_bytes // 4 + self._root_bytes
        # A large state is written less often, so that checkpoints stay a small part of the work.
        grown = max(self._log_bytes, freed) >= max(tuning.checkpoint_bytes, 4 * self._root_bytes)
        return grown or self._record_bytes >= tuning.checkpoint_record_bytes + self._root_bytes

    async def run(self) -> None:
        while not self._pacer.stopping:
            await self._due.wait()
            with suppress(Abandoned):
                async with self.working:
                    if self._is_due():
                        await self.tidy_log()
            self._due.clear()
            if self._is_due() and not self._writer.store.full:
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
            with suppress(Abandoned):
                await self._writer.roll()
                await self.tidy_log(_SPARSE_ON_DEMAND, before=extent_of(self._writer.batch.position))
            return max(0, used - self._used_bytes())

    def hold_still(self) -> HeldLog:
        """Keep the log as it is up to the last frame sealed, whatever compaction does meanwhile."""
        writer, end = self._writer, self._writer.end.position
        earlier = {n: size for n, size in writer.store.extents().items() if n < extent_of(end)}
        sizes = {n: size for n, size in earlier.items() if n not in self._dropped}
        sizes[extent_of(end)] = offset_of(end)
        unpin = writer.cache.pin(sizes)

        def release() -> None:
            unpin()
            # Only a checkpoint can drop what was kept for this, and a quiet daemon would write none.
            self._state.freed_bytes += self._waste_hint()
            self.note_commit(0, 0)

        return HeldLog(self.checkpoint, sizes, release)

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
            written = await self._write_checkpoint()
            # Never an extent that this call has filled, so that it ends.
            last = last or extent_of(self.checkpoint.start.position)
            sizes = self._writer.store.extents()
            live = {
                extent: used
                for extent, used in written.usage.items()
                if extent < last and extent not in tried and used < sparse * sizes[extent]
            }
            waste = sum([sizes[extent] - used for extent, used in live.items()])
            urgent = before is not None or self._writer.store.full
            if not live or (waste <= self._tuning.garbage_bytes and not urgent):
                return
            self._leaving = self._sparsest(live)
            tried |= self._leaving
            await Evacuation(self._writer, self._pacer, self._leaving).run(written.holders)

    def _sparsest(self, live: dict[int, int]) -> set[int]:
        """As many as can be moved before the next checkpoint is due, or in the room that a full disk has."""
        room = self._tuning.extent_bytes // 4 if self._writer.store.full else self._tuning.garbage_bytes
        chosen: set[int] = set()
        for extent in sorted(live, key=live.__getitem__):
            if (room := room - live[extent]) < 0 and chosen:
                break
            chosen.add(extent)
        return chosen

    async def _write_checkpoint(self) -> CheckpointWriter:
        writer = self._writer
        boundary = await writer.at_boundary(self._begin)
        written = CheckpointWriter(writer, self._pacer, writer.store.extents().keys() - self._leaving)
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
        self._dropped = set(drop)
        await writer.store.publish(self.checkpoint, drop)
        self._root_bytes = sum(length for _, length in written.parts)
        self._leaving = set()
        writer.totals.checkpoints += 1
        log.debug("checkpoint of %d bytes; dropped %d extents", written.written_bytes, len(drop))
        return written

    def _begin(self) -> _Boundary:
        self._log_bytes = self._record_bytes = self._state.freed_bytes = 0
        return _Boundary(Snapshot(self._state), self._writer.boundary, set(self._writer.cache.pins))
