"""Writing what was salvaged as a new log: the live bodies, then a checkpoint. Either store can take it."""

import asyncio
import secrets
import time

from qd.engine.commands.core import OPEN_JUMP
from qd.engine.state.queue import READY, Queue
from qd.engine.state.snapshot import Snapshot
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.errors import Fatal
from qd.records.batch import Batch
from qd.records.frame import salt_of
from qd.records.parcel import BYTES_PER_BODY, contents_of
from qd.records.position import ORIGIN, Checkpoint
from qd.settings.config import Tuning
from qd.store.base import Store
from qd.tools.replay import FROM_ANOTHER_LOG
from qd.tools.salvage import Salvage
from qd.tools.source import Advance, Progress
from qd.writer.checkpoint import CheckpointWriter

EPOCH = 1
# A clock that runs faster than a daemon can issue ids, from 2025 until the 2080s.
_CLOCK_STARTS_MS = 1_735_689_600_000
_IDS_IN_MS = 1 << 12
_BLIND_JUMP = 1 << 39
_HIGHEST_START = ID_LIMIT - (1 << 50)
# What a record and the fixed part of a parcel may add.
_MARGIN = 4096


def fresh_start(highest: int, now_ms: int) -> int:
    """The first id and lease of a new log, beyond all that any earlier life of this data has issued.

    Those lives went on after the backup, and may themselves have been restored from it, so no fixed step
    from `highest` would do. The clock is the one thing that they share.
    """
    by_clock = (now_ms - _CLOCK_STARTS_MS) * _IDS_IN_MS
    if highest + OPEN_JUMP < by_clock < _HIGHEST_START:
        return by_clock
    # This clock or an earlier one is wrong. Chance keeps two restores of one backup apart.
    start = highest + _BLIND_JUMP + secrets.randbelow(_BLIND_JUMP)
    if start >= ID_LIMIT - _BLIND_JUMP:
        raise Fatal("this log has used up its ids; move its messages with `qd export` and `qd import`")
    return start


async def rewrite(salvage: Salvage, store: Store, log_id: bytes, progress: Progress) -> None:
    """The store is new, and ready for `append`."""
    state, log = salvage.state, _NewLog(store, log_id)
    with progress("Writing", sum(queue.size for queue in state.queues.values())) as advance:
        for queue in state.queues.values():
            await _copy_queue(salvage, queue, log, advance)
    start = fresh_start(max(state.next_id, state.next_lease), time.time_ns() // 1_000_000)
    log.batch.records.append(("open", start, start))
    state.open(start, start)
    await log.commit()
    boundary, written = log.end, CheckpointWriter(log, log, staying=())
    await written.write(Snapshot(state).items(), boundary)
    await log.commit()
    await store.publish(Checkpoint(boundary, tuple(written.parts)), ())


async def _copy_queue(salvage: Salvage, queue: Queue, log: "_NewLog", advance: Advance) -> None:
    for which, table in enumerate(queue.tables):
        copy = RunTable(table.pool, table.step)
        while table.pages:
            run = table.remove_first(table.count)
            copy.add(await _copy_run(salvage, queue.name, run, log))
            advance(run.size)
        queue.tables[which] = copy
    queue.ready, queue.size = queue.tables[READY], sum(table.size for table in queue.tables)


async def _copy_run(salvage: Salvage, name: str, run: Run, log: "_NewLog") -> Run:
    bodies, put_at, headers = salvage.contents(name, run)
    contents = contents_of(bodies)
    await log.make_room(contents.size + BYTES_PER_BODY * run.n + run.label_bytes)
    stored = log.batch.add_parcel((name, run.id, put_at, headers), contents)
    # No daemon replays this, but it lets a repair find the messages should the checkpoint be damaged.
    log.batch.records.append(("move", name, run.id, FROM_ANOTHER_LOG, stored))
    _, size, sizes, position, length, label_bytes = stored
    return run.replace(
        slot=0, size=size, sizes=sizes, position=position, length=length, label_bytes=label_bytes
    )


class _NewLog:
    """Stands in for the writer and its pacer, with no clients to serve."""

    def __init__(self, store: Store, log_id: bytes) -> None:
        self._store, self._salt = store, salt_of(log_id)
        self.tuning, self.end = Tuning(), ORIGIN
        self.batch = Batch(store.position_after(ORIGIN.position, 0), store.reserve)

    async def spend(self, cost: int) -> None:
        """Nobody is kept waiting."""

    async def make_room(self, size: int) -> None:
        if self.batch.weight >= self.tuning.batch_weight:
            await self.commit()
        if not self._store.reserve(self.batch.end + size + _MARGIN, draining=True):
            raise Fatal(f"there is no room left in {self._store.describe(0)}; free some, and try again")

    async def commit(self) -> None:
        batch, position = self.batch, self.batch.position
        pieces, self.end = batch.seal(self._salt, EPOCH, self.end)
        await self._store.append(position, pieces, self.end)
        await asyncio.sleep(0)  # The store prepares its next extent in a task.
        batch.reopen(self._store.position_after(self.end.position, self.end.position - position))
