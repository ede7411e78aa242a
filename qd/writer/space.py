"""What may still be written as the disk fills, so that there is always a way out.

Room comes back only through a checkpoint, which must itself be written first. So the store keeps spares
for two whole checkpoints, each with room for records after it, and no message body ever goes into those.
Once the disk is full, the log alternates between the two halves: when it enters the last of the spares,
clients are paused, a whole checkpoint is written, and the half before it is recycled. Draining can go
on like that for ever, as long as the checkpoint does not outgrow its half. Requests that would make it
do so are refused, the least needed first.

A small log follows the same rules with smaller extents. What they leave to the slack of a large extent is
counted there: the weight of a batch, the records of one request, and what leased messages may add.
"""

import math
from collections.abc import Callable
from enum import Enum, auto

import msgpack

from qd.engine.state.footprint import Footprint
from qd.engine.state.state import State
from qd.errors import NotYet, Refusal
from qd.records.batch import Batch
from qd.records.position import FIRST_OFFSET, extent_of
from qd.records.schema import Record
from qd.settings.config import Tuning
from qd.store.base import Store
from qd.store.spares import MOST_SMALL


class Effect(Enum):
    """What an operation does to the room that is left."""

    READS = auto()
    CLEARS = auto()
    """It writes one small record at most, and may free any amount."""
    DRAINS = auto()
    STORES = auto()
    """It adds bodies or a queue, and reserves that room itself."""
    SPLITS = auto()
    """It may make the state larger, and draining cannot do without it."""
    GROWS = auto()


# Beside its texts, each of which an index may repeat.
_ROW_BYTES = 224
_TOO_WIDE = "the disk is too full for so many messages at once; send fewer, or free space"
_OUTGROWN = (
    "the disk is full, and has no room to keep track of more; ack, pop or purge messages, or free space"
)
_JAMMED = "the disk is too full to drain; purge or delete a queue, or free space"
_NO_ROOM_AT_ALL = "the disk has no room for even one more record; free some space"


def _usable_of(extent_bytes: int) -> int:
    """A large parcel that does not fit leaves the end of an extent unused."""
    return (extent_bytes - FIRST_OFFSET) * 3 // 4


def _spares_for(footprint: int, usable: int) -> int:
    return 2 * math.ceil(footprint / usable + 1 / 2)


class Space:
    def __init__(self, store: Store, batch: Batch, state: State, tuning: Tuning) -> None:
        self._store, self._spares, self._batch, self._state = store, store.spares, batch, state
        self._tuning = tuning
        self._footprint = Footprint(state)
        self.footprint = 0
        self._promised = self._unmeasured = 0
        """Since the footprint was measured: the growth that was allowed, and the weight of the commits."""
        self.last_body = batch.position
        """No body lies beyond this position."""
        self.last_chance_taken_in = 0
        """The extent in which the latest checkpoint of a full disk ended, or was found not to fit."""
        self.paused = False
        """Requests and timers wait, so that nothing competes with a checkpoint for the last room."""
        self.guarded = False
        """Whether every request must pass `admit`."""
        self.timers_may_run = True
        self.roll_wanted = False
        """Whether the next frame is to be the last of its extent."""
        self.on_change: Callable[[], None] = lambda: None
        if self._spares:
            self._spares.on_change, self._spares.on_resize = self._spares_changed, self._take_size
        self._take_size()

    def _take_size(self) -> None:
        spares, tuning = self._spares, self._tuning
        self.is_small = spares is not None and spares.are_small
        self.extent_bytes = size = spares.extent_bytes if spares else tuning.extent_bytes
        self.usable = _usable_of(size)
        self.batch_weight = min(tuning.batch_weight, size // 8) if self.is_small else tuning.batch_weight
        self._sized_from = extent_of(self._batch.position)
        """Earlier extents may be shorter."""
        self.measure()

    async def shrink_if_little(self, live_bytes: int) -> None:
        """Make the spares small, if they would do. The log is small once it has moved on into them."""
        spares, size = self._spares, self._tuning.small_extent_bytes
        if spares is None or size >= self._tuning.extent_bytes or live_bytes > size:
            return
        self.measure()
        usable = _usable_of(size)
        needed = _spares_for(self.footprint + self._footprint.owed_to_leases + usable // 4, usable)
        if needed <= min(spares.count, MOST_SMALL):
            spares.resize(size)
            await self._store.trim_spares()

    @property
    def full(self) -> bool:
        return self._spares is not None and self._spares.full

    async def settled(self) -> None:
        """Return once the spares that are needed are there, or the disk is known to be full."""
        if self._spares:
            await self._spares.settled()

    def _spares_changed(self) -> None:
        self._update()
        self.on_change()

    def _update(self) -> None:
        self.guarded = self.paused or (self._spares is not None and self._spares.count < self._spares.needed)
        self.timers_may_run = not self.paused and not self._is_jammed(self.usable // 8)

    def set_paused(self, paused: bool) -> None:
        self.paused = paused
        self._spares_changed()

    # The footprint.

    def note_commit(self, weight: int) -> None:
        self._unmeasured += weight
        if self.guarded or self._promised or self._unmeasured > self.usable // 16:
            self.measure()

    def measure(self) -> None:
        self._promised = self._unmeasured = 0
        if self._spares is None:
            self._state.queues_to_measure.clear()
            return
        self.footprint = size = self._footprint.measure()
        self._spares.need(self._spares_for(size), self._spares_for(size + self.usable // 4))
        self._update()

    def _spares_for(self, footprint: int) -> int:
        return _spares_for(footprint + self.is_small * self._footprint.owed_to_leases, self.usable)

    # Requests.

    def reserve(self, size: int, growth: int) -> bool:
        """As in `qd.engine.commands.core.Room`."""
        end, spares = self._batch.end + size, self._spares
        if spares is None:
            return self._store.reserve(end)
        needed = self._spares_for(self.footprint + self._promised + growth) if growth else spares.needed
        if spares.count < needed:
            if spares.ask_for(needed):
                raise NotYet
            return False
        records = growth if self.is_small else 0
        if not self._store.reserve(end + records):
            if size + records > self.extent_bytes - 2 * FIRST_OFFSET:
                return False
            self.roll_wanted = True
            self.on_change()
            raise NotYet
        self._promised += growth
        self.last_body = max(self.last_body, end)
        self._batch.reserved_to = end
        return True

    def admit_records(self, records: list[Record]) -> None:
        """As in `qd.engine.commands.core.Room`. An extent of full size has slack for any one request."""
        if self.is_small:
            growth = 2 * len(msgpack.packb(records)) + _ROW_BYTES * len(records)
            if growth > self.usable // 16 and not self.reserve(0, growth):
                raise Refusal("disk_full", _TOO_WIDE)

    def admit(self, effect: Effect) -> None:
        """For a request that comes while `guarded`. Raise NotYet or a Refusal if it may not go ahead."""
        if effect is Effect.READS:
            return
        if self._is_jammed(self.usable // 128):
            self._refuse(_NO_ROOM_AT_ALL)
        if effect is not Effect.CLEARS and self._is_jammed(self.usable // 4):
            self._refuse(_JAMMED)
        if effect is Effect.GROWS and not self.may_grow:
            self._refuse(_OUTGROWN)
        # One lease at a time is always allowed, or a state that has outgrown its room could never shrink.
        # An outgoing batch does not count, since it may never end.
        is_tight = effect is Effect.SPLITS and self._room_to_split < 0
        if is_tight and not all(lease.is_outgoing for lease in self._state.leases.values()):
            self._refuse(_OUTGROWN)

    def grant_rows(self, wanted: int, each: int, least: int = 1) -> int:
        """As in `qd.engine.commands.core.Room`. Every leased message may yet need a row of its own."""
        if not (self.is_small or self.full):
            return wanted
        assert self._spares
        rows = (self._room_to_split - self._promised - self._footprint.owed_to_leases) // each
        if rows < wanted and not self.full and self._spares.has_room_to_grow():
            rows = wanted
        granted = min(wanted, rows) if rows >= least else 0
        self._promised += granted * each
        return granted

    @property
    def _room_to_split(self) -> int:
        return self._room_to_grow - self.usable * 3 // 16

    @property
    def is_outgrown(self) -> bool:
        """Whether the state has used up what a full disk lets it grow by while it is drained."""
        return self.full and self._room_to_split < 0

    @property
    def may_grow(self) -> bool:
        return not self.guarded or self._room_to_grow >= self.usable // 4

    def _refuse(self, why: str) -> None:
        raise Refusal("disk_full", why) if self.full else NotYet

    @property
    def _room_to_grow(self) -> int:
        """By how much the footprint falls short of half the extents that hold no bodies."""
        assert self._spares
        last_taken = max(extent_of(self.last_body), self._sized_from - 1)
        extents = self._spares.count + extent_of(self._batch.position) - last_taken
        return extents // 2 * self.usable - self.footprint

    def _is_jammed(self, floor: int) -> bool:
        """The last resort, for a state whose checkpoint no longer fits, as format 1 could leave one."""
        return not (
            self._spares is None or self._spares.count or self._store.reserve(self._batch.end + floor)
        )

    # Checkpoints.

    def has_room_for(self, footprint: int) -> bool:
        """In the spares and what is left of the extent in use."""
        lacking = footprint - self.room_in_spares
        return lacking <= 0 or self._store.reserve(self._batch.end + lacking * 4 // 3)

    @property
    def room_in_spares(self) -> int:
        return self._spares.count * self.usable if self._spares else 0

    @property
    def last_chance(self) -> bool:
        """Whether the log has just entered the spares that a whole checkpoint needs."""
        return (
            self.guarded
            and self.room_in_spares < self.footprint + self.usable // 8
            and extent_of(self._batch.position) != self.last_chance_taken_in
        )
