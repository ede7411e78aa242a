"""Copying the live bodies out of sparse extents, so that the next checkpoint can drop them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from qd.engine.commands.core import Engine
from qd.engine.tables.pages import Image
from qd.engine.tables.runs import Run
from qd.records.parcel import Parcel, contents_of
from qd.records.position import extent_of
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


class Evacuation:
    def __init__(self, writer: CompactedLog, pacer: Pacer, extents: set[int]) -> None:
        self._writer, self._pacer, self._extents = writer, pacer, extents

    async def run(self, holders: Iterable[tuple[str, Image | Sequence[Run]]]) -> None:
        """`holders` come from a checkpoint: whatever is live in the extents now was in it."""
        pending: list[tuple[str, Run]] = []
        size = 0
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
                    pending.append((name, run))
                    if (size := size + run.length) >= _READ_BYTES or len(pending) >= _READ_RUNS:
                        await self._move(pending)
                        pending, size = [], 0
        await self._move(pending)

    async def _move(self, pending: list[tuple[str, Run]]) -> None:
        refs = list({(run.position, run.length): None for _, run in pending})
        stored = dict(zip(dict(refs), await self._writer.store.read_many(refs), strict=True))
        for name, old in pending:
            # What the medium would not give may yet be read another day, so it stays.
            if (data := stored[old.position]) is None:
                continue
            parcel = decode(old.position, data)
            await self._pacer.make_room(old.size + old.n * (old.stored_bytes - old.size))
            for run in self._still_live(name, old):
                self._copy(name, run, parcel)
            await self._pacer.spend(_COST_OF_RUN + old.length + _COST_OF_LOOK * old.n)

    def _still_live(self, name: str, old: Run) -> Iterator[Run]:
        """The runs into which `old` has since been split."""
        queue, id_ = self._writer.engine.state.queues.get(name), old.id
        while queue and id_ < old.id + old.n:
            found = queue.find(id_)
            if found and found.run.position == old.position:
                yield found.run
            id_ = found.run.id + found.run.n if found else id_ + 1

    def _copy(self, name: str, run: Run, parcel: Parcel) -> None:
        engine = self._writer.engine
        _, _, put_at, headers = parcel.label or (name, run.id, run.ready_at, None)
        bodies = parcel.bodies[run.slot : run.slot + run.n] if parcel.label else [None] * run.n
        stored = engine.batch.add_parcel((name, run.id, put_at, headers), contents_of(bodies))
        engine.emit_large(("move", name, run.id, run.position, stored), 1)
        self._writer.totals.moved_bytes += run.size
