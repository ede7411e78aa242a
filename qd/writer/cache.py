"""Parcels of messages: a bounded cache of recent commits, and reads from the store for the rest."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.engine.state.tenants import ROTATION
from qd.records import parcel
from qd.records.parcel import Body, Parcel
from qd.records.position import Damage, Ref
from qd.store.base import Store

Spawn = Callable[[Coroutine[Any, Any, Any]], "asyncio.Task[Any]"]
BytesRead = dict[int, bytes | None]

UNREADABLE = Parcel((), (), intact=False)
"""Stands for a parcel of which nothing can be trusted."""

_ENTRY_BYTES = 500
_BODY_BYTES = 50
_MOST_ROWS = 4096


def decode(position: int, data: bytes | None) -> Parcel:
    try:
        return parcel.decode(position, data or b"")
    except Damage:
        return UNREADABLE


def _is_soon_in_turn(queue: Queue, id_: int) -> bool:
    """A tenant with little waiting is not behind the others' backlog."""
    if not (queue.tenants and (found := queue.find(id_)) and found.run.tenant):
        return False
    tenant = queue.tenants.ensure(found.run.tenant)
    return tenant.filed_in == ROTATION and tenant.ready * queue.tenants.rotation.row_count <= _MOST_ROWS


class Cache:
    def __init__(self, store: Store, engine: Engine, spawn: Spawn) -> None:
        self._store, self._batch, self._spawn = store, engine.batch, spawn
        self._queues, self._capacity = engine.state.queues, engine.tuning.cache_bytes
        self._committing: dict[int, tuple[Parcel, int]] = {}
        self._committing_uncached: dict[int, tuple[Sequence[Any], Body | None]] = {}
        self._entries: OrderedDict[int, tuple[Parcel | bytes, int]] = OrderedDict()
        """By position, with their cost. What was read ahead is decoded on first use."""
        self._bytes = 0
        self._reads: dict[int, asyncio.Task[BytesRead]] = {}
        self.durable = engine.batch.position
        """From here on the store has nothing to read yet."""
        self.pins: Counter[int] = Counter()
        """Extents that must stay, though no message may refer to them any more."""

    def get(self, position: int) -> Parcel | None:
        entry = (
            self._entries.get(position) or self._batch.parcels.get(position) or self._committing.get(position)
        )
        if entry is None:
            single = self._batch.uncached.get(position) or self._committing_uncached.get(position)
            return Parcel(single[0], single[1:]) if single else None
        found, cost = entry
        if isinstance(found, bytes):
            found = decode(position, found)
            decoded_cost = _BODY_BYTES * len(found.bodies)
            self._entries[position] = found, cost + decoded_cost
            self._bytes += decoded_cost
            self._trim()
        return found

    def sealing(self) -> None:
        """The batch's parcels are on their way to the store, and cannot be read from there yet."""
        self._committing, self._committing_uncached = self._batch.parcels, self._batch.uncached

    def committed(self, durable: int) -> None:
        """Keep the parcels of the commit that has ended, where they may be asked for soon."""
        parcels, self._committing, self.durable = self._committing, {}, durable
        self._committing_uncached = {}
        for position, (fresh, length) in parcels.items():
            if (queue := self._queues.get(fresh.label[0])) is None:
                continue
            # Behind a longer backlog it would only push out what is nearer the front.
            rows = queue.ready.row_count + queue.tenanted.row_count + queue.locations.row_count
            is_short = 0 < queue.size <= self._capacity // 2 and rows <= _MOST_ROWS
            if is_short or _is_soon_in_turn(queue, fresh.label[1]):
                cost = length + _ENTRY_BYTES + _BODY_BYTES * len(fresh.bodies)
                self._entries[position] = fresh, cost
                self._bytes += cost
        if self._bytes > self._capacity:
            self._trim()

    def evict(self, position: int) -> None:
        if entry := self._entries.pop(position, None):
            self._bytes -= entry[1]

    def _trim(self) -> None:
        while self._bytes > self._capacity:
            self.evict(next(iter(self._entries)))

    def lacks(self, position: int) -> bool:
        return position < self.durable and position not in self._entries and position not in self._reads

    def read(self, wanted: Iterable[Ref]) -> "set[asyncio.Task[BytesRead]]":
        """Begin reading whatever is not cached or being read. Return the reads that these parcels await."""
        refs = dict(wanted)
        if lacking := [ref for ref in refs.items() if self.lacks(ref[0])]:
            task = self._spawn(self._read(lacking))
            self._reads |= dict.fromkeys(dict(lacking), task)
        return {self._reads[position] for position in refs if position in self._reads}

    async def _read(self, refs: Sequence[Ref]) -> BytesRead:
        found = dict(zip(dict(refs), await self._store.read_many(refs), strict=True))
        for position, data in found.items():
            del self._reads[position]
            if data:
                self._entries[position] = data, len(data) + _ENTRY_BYTES
                self._bytes += len(data) + _ENTRY_BYTES
        self._trim()
        return found

    async def read_without_keeping(self, wanted: Iterable[Ref]) -> dict[int, Parcel | bytes | None]:
        """For a pass over many, which would push out what consumers are about to need."""
        refs = dict(wanted)
        recent = {position: self.get(position) for position in refs if position >= self.durable}
        stored = [ref for ref in refs.items() if ref[0] not in recent]
        data = await self._store.read_many(stored) if stored else []
        return recent | dict(zip(dict(stored), data, strict=True))

    def pin(self, extents: Iterable[int]) -> Callable[[], None]:
        """Return the function that unpins them."""
        pinned = Counter(set(extents))
        self.pins += pinned

        def unpin() -> None:
            self.pins -= pinned

        return unpin
