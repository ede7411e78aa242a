"""Writing what was salvaged as a new log: the live bodies, then a checkpoint. Either store can take it."""

import asyncio
import time

from qd.engine.state import housekeeping, scheduling
from qd.engine.state.history import DoneTable
from qd.engine.state.queue import Queue
from qd.engine.state.snapshot import Snapshot
from qd.engine.tables.runs import Run
from qd.errors import Fatal
from qd.records.batch import Batch
from qd.records.frame import salt_of
from qd.records.parcel import BYTES_PER_BODY, contents_of
from qd.records.position import ORIGIN, Checkpoint, Ref
from qd.records.schema import Record
from qd.settings.config import Tuning
from qd.store.base import Store
from qd.tools import standing
from qd.tools.replay import FROM_ANOTHER_LOG
from qd.tools.salvage import Salvage
from qd.tools.source import Advance, Progress
from qd.writer.checkpoint import CheckpointWriter
from qd.writer.ids import fresh_start

EPOCH = 1
# What a record and the fixed part of a parcel may add.
_MARGIN = 4096


async def rewrite(salvage: Salvage, store: Store, log_id: bytes, progress: Progress) -> None:
    """The store is new, and ready for `append`."""
    state, log = salvage.state, _NewLog(store, log_id)
    with progress("Writing", salvage.body_bytes) as advance:
        for queue in state.queues.values():
            await _copy_queue(salvage, queue, log, advance)
            await _copy_standing(salvage, queue, log)
    start = fresh_start(max(state.next_id, state.next_lease), time.time_ns() // 1_000_000)
    log.batch.records.append(("open", start, start))
    housekeeping.open_log(state, start, start)
    await log.commit()
    boundary, written = log.end, CheckpointWriter(log, log, staying=())
    await written.write(Snapshot(state).items(), boundary)
    await log.commit()
    await store.publish(Checkpoint(boundary, tuple(written.parts)), ())


async def _copy_queue(salvage: Salvage, queue: Queue, log: "_NewLog", advance: Advance) -> None:
    queue.size = 0
    for which in queue.tables:
        old = queue.detach(which)
        while old.pages:
            run = old.remove_first(old.count)
            queue.tables[which].add(await _copy_run(salvage, queue.name, run, log, done=False))
            advance(run.size)
        queue.size += queue.tables[which].size
    if history := queue.history:
        old, history.runs, history.result_bytes = history.runs, DoneTable(history.runs.pool), 0
        history.member_bytes = 0
        while old.pages:
            run = await _copy_run(salvage, queue.name, old.remove_first(old.count), log, done=True)
            history.runs.add(run)
            history.result_bytes += run.result_bytes
            history.member_bytes += run.size + run.result_bytes if run.flow else 0
            advance(run.size)


async def _copy_standing(salvage: Salvage, queue: Queue, log: "_NewLog") -> None:
    """The records serve a later repair, as those of the runs do."""
    for row in standing.schedules_of(queue):
        await log.make_room(row.stored_bytes)
        template = salvage.attachment_at(row.ref)
        moved = row.moved_to(log.batch.add_attachment(template), is_damaged=template is None)
        log.add_record(moved.record_of_move(queue.name, FROM_ANOTHER_LOG))
        scheduling.schedule(salvage.state, queue.name, *moved)
    for topic, when_full, _ in standing.subscriptions_of(queue):
        await log.make_room(0)
        log.add_record(("subscribe", queue.name, topic, when_full))
    for receipt in queue.receipts.starting_at():
        await log.make_room(0)
        log.add_record(("receipt", queue.name, *receipt))


async def _copy_run(salvage: Salvage, name: str, run: Run, log: "_NewLog", done: bool) -> Run:
    bodies, put_at, headers = salvage.contents(name, run)
    contents = contents_of(bodies)
    await log.make_room(contents.size + BYTES_PER_BODY * run.n + run.label_bytes)
    stored = log.batch.add_parcel((name, run.id, put_at, headers), contents)
    # No daemon replays this, but it lets a repair find the messages should the checkpoint be damaged.
    log.batch.records.append(("move", name, run.id, FROM_ANOTHER_LOG, stored, done))
    moves = {old: await _copy_attachment(salvage, old, log, old != run.result) for old in run.attachments()}
    return (run.with_attachments_moved(moves) if moves else run).moved_to(stored)


async def _copy_attachment(salvage: Salvage, old: Ref, log: "_NewLog", may_be_shared: bool) -> Ref:
    if (new := log.texts.get(old)) is None:
        await log.make_room(old[1])
        new = log.batch.add_attachment(salvage.attachment_at(old))
        if may_be_shared:
            log.texts[old] = new
    return new


class _NewLog:
    """Stands in for the writer and its pacer, with no clients to serve."""

    def __init__(self, store: Store, log_id: bytes) -> None:
        self._store, self._salt = store, salt_of(log_id)
        self.tuning, self.end = Tuning(), ORIGIN
        self.batch = Batch(store.position_after(ORIGIN.position, 0))
        self.texts: dict[Ref, Ref] = {}
        """Where each error or progress was copied to, since several runs may share one."""

    def add_record(self, record: Record) -> None:
        self.batch.records.append(record)
        self.batch.weight += _MARGIN

    async def spend(self, cost: int) -> None:
        """Nobody is kept waiting."""

    async def make_room(self, size: int) -> None:
        if self.batch.weight >= self.tuning.batch_weight:
            await self.commit()
        if not self._store.reserve(self.batch.end + size + _MARGIN):
            raise Fatal(f"there is no room left in {self._store.describe(0)}; free some, and try again")

    async def commit(self) -> None:
        batch, position = self.batch, self.batch.position
        pieces, self.end = batch.seal(self._salt, EPOCH, self.end)
        await self._store.append(position, pieces, self.end)
        await asyncio.sleep(0)  # The store prepares its next extent in a task.
        batch.reopen(self._store.position_after(self.end.position, self.end.position - position))
