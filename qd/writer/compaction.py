"""Copying the live bodies out of sparse extents, so that the next checkpoint can drop them."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Container, Iterable, Mapping, Sequence
from typing import Protocol

from qd.engine.commands.core import Engine
from qd.engine.tables.pages import Image
from qd.engine.tables.runs import Run
from qd.records.parcel import Parcel, contents_of
from qd.records.position import Ref, extent_of
from qd.store.base import Store
from qd.writer.cache import decode
from qd.writer.pacing import Pacer
from qd.writer.totals import Totals

_READ_BYTES = 1 << 20
_READ_RUNS = 128
# In the bytes that could be written in the same time.
_COST_OF_RUN = 4096
_COST_OF_PAGE = 8192
_COST_OF_LOOK = 64


class CompactedLog(Protocol):
    store: Store
    engine: Engine
    totals: Totals


Holders = Iterable[tuple[str, Image | Sequence[Run]]]
"""Each queue's runs, from a checkpoint. Whatever is live in an extent before it is among them."""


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

    async def costs(self, holders: Holders) -> dict[int, int]:
        """The most that `run` would write for each extent, of those that it could empty."""
        costs: Counter[int] = Counter()
        staying, being_tidied = set(), self._writer.engine.state.queues_to_tidy
        async for name, run in self._runs_in(holders):
            costs[extent_of(run.position)] += _cost_of_move(name, run)
            if name in being_tidied:
                staying.add(extent_of(run.position))  # A run in a detached table cannot be moved.
        return {extent: cost for extent, cost in costs.items() if extent not in staying}

    async def run(self, holders: Holders) -> None:
        pending: defaultdict[Ref, list[tuple[str, Run]]] = defaultdict(list)
        size = runs = 0
        async for name, run in self._runs_in(holders):
            ref = run.position, run.length
            if ref not in pending and (size >= _READ_BYTES or runs >= _READ_RUNS):
                await self._move(pending)
                pending.clear()
                size = runs = 0
            size, runs = size + (ref not in pending) * run.length, runs + 1
            pending[ref].append((name, run))
        await self._move(pending)

    async def _runs_in(self, holders: Holders) -> AsyncIterator[tuple[str, Run]]:
        for name, holder in holders:
            if not isinstance(holder, Image):
                runs = holder
            elif any(extent in self._extents for extent, _ in holder.usage):
                runs = holder.rows(Run)
            else:
                runs = ()
            await self._pacer.spend(_COST_OF_PAGE if runs else _COST_OF_LOOK)
            for run in runs:
                if extent_of(run.position) in self._extents:
                    yield name, run

    async def _move(self, pending: Mapping[Ref, list[tuple[str, Run]]]) -> None:
        stored = await self._writer.store.read_many(list(pending))
        for ((position, length), runs), data in zip(pending.items(), stored, strict=True):
            # What the medium would not give may yet be read another day, so it stays.
            if data is None:
                continue
            parcel = decode(position, data)
            await self._pacer.spend(length)
            for name, old in runs:
                await self._move_what_is_left(name, old, parcel)

    async def _move_what_is_left(self, name: str, old: Run, parcel: Parcel) -> None:
        """`old` may since have been split, and may be again during each wait for room."""
        id_, end = old.id, old.id + old.n
        while run := self._next_live(name, id_, end, old.position):
            await self._pacer.make_room(_cost_of_move(name, run))
            if run := self._next_live(name, run.id, end, old.position):
                self._copy(name, run, parcel)
                await self._pacer.spend(_COST_OF_RUN + run.size + _COST_OF_LOOK * (run.id + run.n - id_))
            id_ = run.id + run.n if run else end

    def _next_live(self, name: str, id_: int, end: int, position: int) -> Run | None:
        queue = self._writer.engine.state.queues.get(name)
        while queue and id_ < end:
            found = queue.find(id_)
            if found and found.run.position == position:
                return found.run
            id_ = found.run.id + found.run.n if found else id_ + 1
        return None

    def _copy(self, name: str, run: Run, parcel: Parcel) -> None:
        engine = self._writer.engine
        _, _, put_at, headers = parcel.label or (name, run.id, run.ready_at, None)
        bodies = parcel.bodies[run.slot : run.slot + run.n] if parcel.label else [None] * run.n
        stored = engine.batch.add_parcel((name, run.id, put_at, headers), contents_of(bodies))
        engine.emit_large(("move", name, run.id, run.position, stored), 1)
        self._writer.totals.moved_bytes += run.size


def _cost_of_move(name: str, run: Run) -> int:
    return run.stored_bytes + len(name)
