"""Writing a checkpoint. Its pieces are parcels in the log, and a page that has not changed stays put."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any, Protocol

import msgpack

from qd.engine.state.snapshot import Entry, Item, Leases, Pages
from qd.engine.tables.pages import live_bytes
from qd.engine.tables.runs import Run, usage_of
from qd.records.batch import Batch
from qd.records.parcel import BYTES_PER_BODY, PREFIX, Body, contents_of
from qd.records.position import EXTENT_SHIFT, Checkpoint, Mark, Ref
from qd.settings.config import Tuning

# In the bytes that could be written in the same time.
_COST_OF_ROW = 128
_COST_OF_ENTRY = 1024
_PARCEL_BYTES = PREFIX.size + 1
# The manifest lists the parts, so those of a large checkpoint grow, and stay few.
_PARTS_OF_ONE_SIZE = 32
_POINTER = msgpack.packb("checkpoint")


class _Log(Protocol):
    tuning: Tuning
    batch: Batch


class _Pacer(Protocol):
    async def spend(self, cost: int) -> None: ...

    async def make_room(self, size: int) -> None: ...


def decode_pointer(body: Body | None) -> Checkpoint | None:
    """A checkpoint ends with what the manifest will say of it, so that a repair can do without one."""
    if not isinstance(body, bytes) or not body.startswith(_POINTER):
        return None
    start, parts = msgpack.unpackb(body[len(_POINTER) :], use_list=False)
    return Checkpoint(Mark(*start), parts)


class CheckpointWriter:
    def __init__(self, writer: _Log, pacer: _Pacer, staying: Container[int]) -> None:
        """Pages that were saved in the `staying` extents are not written again."""
        self._writer, self._pacer, self._staying = writer, pacer, staying
        self._entries: list[bytes] = []
        self._entry_bytes = 0
        self.parts: list[Ref] = []
        self.written_bytes = self.pages = self.bytes_beside_pages = 0
        self.usage: dict[int, int] = defaultdict(int)
        """The bytes that this checkpoint refers to, by extent. No other extent before it is needed."""
        self.last_extent_with_bodies = 0
        self.holders: list[tuple[str, Pages | Sequence[Run]]] = []
        """Each queue's runs and schedules, for compaction to look through."""

    async def write(self, items: Iterable[Item], start: Mark) -> None:
        for item in items:
            entry = msgpack.packb(await self._entry_for(item))
            if isinstance(item, Pages):
                self.pages += len(item.images)
            else:
                self.bytes_beside_pages += len(entry)
            self._entries.append(entry)
            self._entry_bytes += len(entry)
            if self._entry_bytes >= self._part_bytes:
                await self._end_part()
            await self._pacer.spend(_COST_OF_ENTRY + 4 * len(entry))
        await self._end_part()
        await self._add([_POINTER + msgpack.packb((start, self.parts))])

    @property
    def _part_bytes(self) -> int:
        tuning = self._writer.tuning
        return min(
            tuning.slice_bytes * (1 + len(self.parts) // _PARTS_OF_ONE_SIZE), tuning.extent_bytes // 16
        )

    async def _entry_for(self, item: Item) -> Entry:
        if isinstance(item, Leases):
            runs = [run for lease in item.leases for run in lease.runs]
            self._note_bodies(usage_of(runs).items())
            self.holders.append((item.queue, runs))
            return "leases", item.leases
        if not isinstance(item, Pages):
            return item
        for image in item.images:
            if image.saved is None or image.saved[0] >> EXTENT_SHIFT not in self._staying:
                cost = _COST_OF_ROW * len(image.unpacked_rows)
                image.saved = await self._add([item.kind.pack(image)])
                await self._pacer.spend(cost + image.saved[1])
        return "pages", self._page_rows(item)

    def _page_rows(self, pages: Pages) -> list[tuple[Any, ...]]:
        """The fields of each PageRow. A large backlog has tens of thousands, in every checkpoint."""
        rows, usage, refers_to_parcels = [], self.usage, pages.kind.refers_to_parcels
        for first, image, changes in zip(pages.firsts, pages.images, pages.changes, strict=True):
            assert image.saved
            (position, length), (changed_rows, data, more_messages, _) = image.saved, changes
            usage[position >> EXTENT_SHIFT] += length
            bodies = live_bytes(image, changes) if refers_to_parcels else ()
            if bodies:
                self._note_bodies(bodies)
            rows.append((first, position, length, image.count + more_messages, bodies, changed_rows, data))
        if refers_to_parcels:
            self.holders.append((pages.queue, pages))
        return rows

    def _note_bodies(self, usage: Iterable[tuple[int, int]]) -> None:
        for extent, size in usage:
            self.usage[extent] += size
            if extent > self.last_extent_with_bodies:
                self.last_extent_with_bodies = extent

    async def _end_part(self) -> None:
        if self._entries:
            self.parts.append(await self._add(self._entries))
            self._entries, self._entry_bytes = [], 0

    async def _add(self, bodies: list[bytes]) -> Ref:
        contents = contents_of(bodies)
        await self._pacer.make_room(_PARCEL_BYTES + contents.size + BYTES_PER_BODY * len(bodies))
        stored = self._writer.batch.add_parcel((), contents)
        self.written_bytes += stored.length
        return stored.position, stored.length
