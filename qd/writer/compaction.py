"""Copying live bodies and attachments out of sparse extents, so that the next checkpoint can drop them."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from qd.engine.commands.core import Engine
from qd.engine.state.placement import Found
from qd.engine.state.snapshot import Pages
from qd.engine.tables.pages import FrozenPage, live_bytes
from qd.engine.tables.runs import MOVE_BYTES, Run
from qd.engine.tables.schedules import Schedule
from qd.records.parcel import Parcel, attachment_in, contents_of
from qd.records.position import Ref, extent_of
from qd.records.schema import DONE
from qd.store.base import Store
from qd.writer.cache import decode
from qd.writer.pacing import Pacer
from qd.writer.totals import Totals

MOVES = "move", "move_attachment", "move_schedule"
"""The records that it emits. No reply depends on them."""

_READ_BYTES = 1 << 20
_READ_RUNS = 128
# A move takes a row out and puts one in.
_ROWS_OF_MOVE = 2
# In the bytes that could be written in the same time.
_COST_OF_RUN = 4096
_COST_OF_PAGE = 8192
_COST_OF_LOOK = 64


class CompactedLog(Protocol):
    store: Store
    engine: Engine
    totals: Totals


Holder = Run | Schedule
Holders = Iterable[tuple[str, Pages | Sequence[Run]]]
"""Each queue's runs and schedules, from a checkpoint. They hold all that is live in earlier extents."""


def sparsest(live: Mapping[int, int], room: int) -> set[int]:
    """As many extents as have no more than `room` of live bytes together."""
    chosen: set[int] = set()
    for extent in sorted(live, key=live.__getitem__):
        if (room := room - live[extent]) < 0:
            break
        chosen.add(extent)
    return chosen


class Evacuation:
    def __init__(self, writer: CompactedLog, pacer: Pacer, extents: Container[int]) -> None:
        self._writer, self._pacer, self._extents = writer, pacer, extents
        self._has_moved = False
        self._moved_texts: dict[Ref, Ref] = {}
        """The runs of one nack share their error, and go on sharing its copy."""

    async def costs(self, holders: Holders) -> dict[int, int]:
        """The most that `run` would write for each extent, of those that it could empty."""
        costs: Counter[int] = Counter()
        staying, being_tidied = set(), self._writer.engine.state.queues_to_tidy
        async for name, run, ref in self._parcels_in(holders):
            costs[extent_of(ref[0])] += _cost_of_move(name, run, ref)
            if name in being_tidied:
                staying.add(extent_of(ref[0]))  # A run in a detached table cannot be moved.
        return {extent: cost for extent, cost in costs.items() if extent not in staying}

    async def run(self, holders: Holders, must_pause: Callable[[], bool] = lambda: False) -> bool:
        """Return whether it came to the end. If not, it has made progress, and another can go on."""
        pending: defaultdict[Ref, list[tuple[str, Holder]]] = defaultdict(list)
        size = runs = 0
        async for name, run, ref in self._parcels_in(holders):
            if ref not in pending and (size >= _READ_BYTES or runs >= _READ_RUNS):
                await self._move(pending)
                if self._has_moved and must_pause():
                    return False
                pending.clear()
                size = runs = 0
            size, runs = size + (ref not in pending) * ref[1], runs + 1
            pending[ref].append((name, run))
        await self._move(pending)
        return True

    async def _parcels_in(self, holders: Holders) -> AsyncIterator[tuple[str, Holder, Ref]]:
        for name, holder in holders:
            for runs in self._by_page(holder) if isinstance(holder, Pages) else [holder]:
                await self._pacer.spend(_COST_OF_PAGE if runs else _COST_OF_LOOK)
                for run in runs:
                    for ref in _parcels_of(run):
                        if extent_of(ref[0]) in self._extents:
                            yield name, run, ref

    def _by_page(self, pages: Pages) -> Iterator[Sequence[Holder]]:
        """None of a page that has nothing in these extents."""
        for page in map(FrozenPage, pages.images, pages.changes):
            is_affected = any(extent in self._extents for extent, _ in live_bytes(*page))
            yield page.rows(pages.kind.shape) if is_affected else ()

    async def _move(self, pending: Mapping[Ref, list[tuple[str, Holder]]]) -> None:
        stored = await self._writer.store.read_many(list(pending))
        for (ref, runs), data in zip(pending.items(), stored, strict=True):
            # What the medium would not give may yet be read another day, so it stays.
            if data is None:
                continue
            parcel = decode(ref[0], data)
            await self._pacer.spend(ref[1])
            for name, old in runs:
                if isinstance(old, Schedule):
                    await self._move_schedule(name, old, parcel)
                else:
                    await self._move_what_is_left(name, old, ref, parcel)

    async def _move_schedule(self, name: str, old: Schedule, parcel: Parcel) -> None:
        engine = self._writer.engine
        await self._pacer.make_room(_cost_of_move(name, old, old.ref))
        if (row := engine.state.schedule(name, old.name)) and row.ref == old.ref:
            template = attachment_in(parcel)
            moved = row.moved_to(engine.batch.add_attachment(template), is_damaged=template is None)
            engine.emit_large(moved.record_of_move(name, old.position), _ROWS_OF_MOVE)
            self._writer.totals.moved_bytes += old.length
            self._has_moved = True
        await self._pacer.spend(_COST_OF_RUN)

    async def _move_what_is_left(self, name: str, old: Run, ref: Ref, parcel: Parcel) -> None:
        """`old` may since have been split, and may be again during each wait for room."""
        id_, end = old.id, old.id + old.n
        while found := self._next_live(name, id_, end, ref):
            await self._pacer.make_room(_cost_of_move(name, found.run, ref))
            if not (found := self._next_live(name, found.run.id, end, ref)):
                return
            run = found.run
            if ref[0] == run.position:
                self._copy_bodies(name, run, parcel, found.state == DONE)
            else:
                self._copy_attachment(name, run, ref, parcel)
            self._has_moved = True
            await self._pacer.spend(_COST_OF_RUN + run.size + _COST_OF_LOOK * (run.id + run.n - id_))
            id_ = run.id + run.n

    def _next_live(self, name: str, id_: int, end: int, ref: Ref) -> Found | None:
        queue = self._writer.engine.state.queues.get(name)
        while queue and id_ < end:
            found = queue.find_even_done(id_)
            if found and ref in _parcels_of(found.run):
                return found
            id_ = found.run.id + found.run.n if found else id_ + 1
        return None

    def _copy_bodies(self, name: str, run: Run, parcel: Parcel, done: bool) -> None:
        engine = self._writer.engine
        _, _, put_at, headers = parcel.label or (name, run.id, run.ready_at, None)
        bodies = parcel.bodies[run.slot : run.slot + run.n] if parcel.label else [None] * run.n
        stored = engine.batch.add_parcel((name, run.id, put_at, headers), contents_of(bodies))
        engine.emit_large(("move", name, run.id, run.position, stored, done), _ROWS_OF_MOVE)
        self._writer.totals.moved_bytes += run.size

    def _copy_attachment(self, name: str, run: Run, old: Ref, parcel: Parcel) -> None:
        engine = self._writer.engine
        if (new := self._moved_texts.get(old)) is None:
            new = engine.batch.add_attachment(attachment_in(parcel))
            self._writer.totals.moved_bytes += old[1]
            if old != run.result:
                self._moved_texts[old] = new
        engine.emit_large(("move_attachment", name, run.id, old, new), _ROWS_OF_MOVE)


def _parcels_of(holder: Holder) -> list[Ref]:
    return [(holder.position, holder.length), *(holder.attachments() if isinstance(holder, Run) else ())]


def _cost_of_move(name: str, holder: Holder, ref: Ref) -> int:
    return len(name) + (holder.stored_bytes if ref[0] == holder.position else ref[1] + MOVE_BYTES)
