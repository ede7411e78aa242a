"""Winning room back on a full disk, by the rules in `qd.writer.space`.

Clients are paused, and every page of the state is written anew, so that each earlier extent without a
live body can be recycled. All of it is written as a draft, and so a crash on the way costs no room.
"""

import asyncio
from collections.abc import Collection
from typing import Protocol

from qd.records.batch import Batch
from qd.records.position import FIRST_OFFSET, extent_of, position_at
from qd.writer.cache import Cache
from qd.writer.checkpoint import CheckpointWriter
from qd.writer.compaction import CompactedLog, Evacuation, sparsest
from qd.writer.fetching import Fetcher
from qd.writer.pacing import PacedLog, Pacer

LOOK_AGAIN_S = 1.0
# Between two pauses that could have been put off, clients are served for this many times as long.
_REST = 4
_REST_IF_LITTLE_WAS_FREED = 20


class RescuedLog(PacedLog, CompactedLog, Protocol):
    batch: Batch
    cache: Cache
    fetcher: Fetcher

    async def committed(self) -> None: ...


class _Checkpoints(Protocol):
    async def write_checkpoint(self, staying: Collection[int]) -> CheckpointWriter: ...

    def end_backups(self) -> None: ...


class Rescue:
    def __init__(self, writer: RescuedLog, pacer: Pacer, checkpoints: _Checkpoints) -> None:
        self._writer, self._space, self._pacer, self._checkpoints = writer, writer.space, pacer, checkpoints
        self._time = asyncio.get_running_loop().time
        self._ended_at, self._seconds_per_byte = self._time(), 0.0
        self._footprint_then = self._log_bytes_then = 0
        self.untried = True
        """Whether none has run since the disk became full."""

    @property
    def is_worth_a_pause(self) -> bool:
        space = self._space
        freed = self._writer.engine.state.freed_bytes + max(0, self._footprint_then - space.footprint)
        rested, pause = self._time() - self._ended_at, self._seconds_per_byte * space.footprint
        # A put that did not fit after the latest rescue can fill the disk at once, and must get its refusal.
        written = self._writer.totals.log_bytes - self._log_bytes_then
        if freed >= space.usable // 4 + space.footprint // 2 or (
            self.untried and written >= space.usable // 16
        ):
            return rested >= _REST * pause
        return (self.untried or freed > 0) and rested >= max(LOOK_AGAIN_S, _REST_IF_LITTLE_WAS_FREED * pause)

    async def run(self, sparse: float, on_demand: bool = False) -> None:
        """Extents with less than the `sparse` share of live bytes are compacted too, where that has room.

        On demand that is done once even if the checkpoint was enough: the usual way may have no room for it.
        """
        writer, space = self._writer, self._space
        space.set_paused(True)
        began = self._time()
        try:
            await space.settled()
            await writer.fetcher.finish_reads()
            await writer.committed()
            space.measure()
            if space.full and not self._pacer.stopping:
                began = self._time()
                await self._reclaim(sparse, on_demand)
        finally:
            self._ended_at, self.untried = self._time(), False
            self._footprint_then, self._log_bytes_then = space.footprint, writer.totals.log_bytes
            self._seconds_per_byte = (self._ended_at - began) / max(space.footprint, space.usable)
            writer.drafting = False
            space.set_paused(False)

    async def _reclaim(self, sparse: float, on_demand: bool) -> None:
        space = self._space
        last_chance = space.last_chance
        # If this comes to nothing, only a further change makes another try worth while.
        self._writer.engine.state.freed_bytes = 0
        if last_chance:
            space.last_chance_taken_in = extent_of(self._writer.batch.position)
        if any(extent > extent_of(space.last_body) for extent in self._writer.cache.pins):
            # A backup holds extents that were to be recycled.
            if not last_chance:
                return
            self._checkpoints.end_backups()
        # One that frees no extent uses room up, so one that could wait must leave enough for another.
        times = 1 if last_chance or space.footprint <= space.room_in_spares else 2
        if not space.has_room_for(times * space.footprint):
            return
        written = await self._rewrite()
        while (space.full or on_demand) and (leaving := await self._worth_moving(written, sparse)):
            room, on_demand = space.room_in_spares, False
            written = await self._rewrite(Evacuation(self._writer, self._pacer, leaving), written)
            if space.room_in_spares <= room:
                return

    async def _rewrite(
        self, evacuation: Evacuation | None = None, earlier: CheckpointWriter | None = None
    ) -> CheckpointWriter:
        writer, space = self._writer, self._space
        writer.drafting = True
        if space.footprint <= space.room_in_spares:
            await writer.roll()  # Then the extent in use can go as well.
        first = extent_of(writer.batch.position)
        try:
            if evacuation and earlier:
                await evacuation.run(earlier.holders)
                space.last_body = writer.batch.position
            written = await self._checkpoints.write_checkpoint(staying=())
        finally:
            space.last_chance_taken_in = extent_of(writer.batch.position)
        space.last_body = position_at(max(first - 1, written.last_extent_with_bodies))
        return written

    async def _worth_moving(self, written: CheckpointWriter, sparse: float) -> set[int]:
        """No more than one extent can take, so that no spare is lost by it."""
        writer, space = self._writer, self._space
        one_extent = (space.extent_bytes - FIRST_OFFSET) * 7 // 8
        room = min(one_extent, space.room_in_spares - space.footprint)
        sizes, last = writer.store.extents(), extent_of(space.last_body)
        live = {
            extent: used
            for extent, used in written.usage.items()
            if extent <= last and used < sparse * sizes[extent] and extent not in writer.cache.pins
        }
        costs = await Evacuation(writer, self._pacer, sparsest(live, room)).costs(written.holders)
        return sparsest(costs, room)
