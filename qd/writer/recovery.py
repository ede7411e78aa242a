"""From a store to the state that it describes: the checkpoint, then the frames after it."""

from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgpack

from qd.engine.state.apply import apply
from qd.engine.state.snapshot import Entry, Loader, pages_of
from qd.engine.state.state import State
from qd.engine.tables.table import Pool
from qd.errors import Fatal
from qd.records import parcel
from qd.records.frame import HEADER_BYTES
from qd.records.position import Checkpoint, Damage, Mark, Ref
from qd.settings.config import Tuning
from qd.store.base import Head, Store

_PARTS_IN_READ = 4
_ENTRY_BYTES_IN_READ = 16 << 10


class Recovered(NamedTuple):
    state: State
    head: Head
    epoch: int
    end: Mark
    log_bytes: int
    """Since the checkpoint, as is the next."""
    record_bytes: int


async def recover(store: Store, tuning: Tuning) -> Recovered:
    """Open the store, replay it, and become its writer."""
    try:
        head = await store.open()
        state = State(Pool(tuning.page_rows, tuning.open_pages))
        await load_checkpoint(store, head.checkpoint, state)
        end, log_bytes, record_bytes = head.checkpoint.start, 0, 0
        async for frame in store.scan(end):
            for record in frame.records():
                apply(state, record)
            end = frame.header.end
            log_bytes += frame.header.length
            record_bytes += HEADER_BYTES + frame.header.record_bytes
        return Recovered(state, head, await store.acquire(end), end, log_bytes, record_bytes)
    except Damage as damage:
        way_out = "nothing was changed: restore a backup, or salvage a data directory with `qd repair`"
        raise Fatal(f"damage in {store.describe(damage.position)}: {damage}; {way_out}") from None


async def load_checkpoint(store: Store, checkpoint: Checkpoint, state: State) -> None:
    loader = Loader(state)
    async for entries in _entries(store, checkpoint):
        refs = [pages_of(entry) for entry in entries]
        pages = iter(await _read(store, list(chain.from_iterable(refs))))
        for entry, its_refs in zip(entries, refs, strict=True):
            loader.load(entry, [next(pages)[0] for _ in its_refs])


async def _entries(store: Store, checkpoint: Checkpoint) -> AsyncIterator[list[Entry]]:
    for start in range(0, len(checkpoint.parts), _PARTS_IN_READ):
        for part in await _read(store, checkpoint.parts[start : start + _PARTS_IN_READ]):
            # A few at a time: the memory of a large read would stay with the thread that made it.
            entries, size = [], 0
            for entry in part:
                entries.append(msgpack.unpackb(entry, use_list=False))
                if (size := size + len(entry)) >= _ENTRY_BYTES_IN_READ:
                    yield entries
                    entries, size = [], 0
            yield entries


async def _read(store: Store, refs: Sequence[Ref]) -> list[Sequence[Any]]:
    found = zip(refs, await store.read_many(refs), strict=True) if refs else ()
    return [parcel.decode_stored(position, data or b"").bodies for (position, _), data in found]
