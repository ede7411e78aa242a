"""Several operations as one record.

They are planned by the ordinary functions against an overlay: a small State that holds copies of just
the leases, messages and keys that they name. Only if all succeed do their records touch the real one.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from qd.engine.commands.core import Engine, Result
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.table import Pool
from qd.errors import NotYet, Refusal

Step = tuple[Callable[..., Result], dict[str, Any]]


def atomic(engine: Engine, ops: Sequence[Step]) -> Result:
    # A lease that has just run out is ended for real, before anything is copied.
    for _, args in ops:
        if "lease" in args:
            engine.live_lease(args["lease"])
    trial, batch = _Overlay(engine).covering(ops), engine.batch
    roll_back, start = batch.savepoint(), len(batch.records)
    results: list[Result] = []
    try:
        for run, args in ops:
            results.append(run(trial, **args))
    except Refusal as refusal:
        roll_back()
        refusal.error["index"] = len(results)
        raise
    if records := batch.records[start:]:
        del batch.records[start:]
        engine.emit("atomic", records)
    return {"results": results}


class _Overlay:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._real = engine, engine.state
        self._state = State(Pool(engine.state.pool.page_rows, engine.state.pool.capacity))
        self._state.now, self._state.next_id = self._real.now, self._real.next_id

    def covering(self, ops: Sequence[Step]) -> Engine:
        engine, real, state = self._engine, self._real, self._state
        for _, args in ops:
            if "lease" in args:
                self._copy_lease(real.lease(args["lease"]))
            elif source := real.queues.get(args["queue"]):
                self._copy_named(source, args)
        for name, queue in state.queues.items():
            source = real.queues[name]
            # What was not copied still counts against the queue's limits.
            queue.reviving, queue.size = source.count - queue.count, source.size
        unseen = len(real.queues) - len(state.queues)
        limits = dataclasses.replace(engine.limits, queues=engine.limits.queues - unseen)
        trial = Engine(state, engine.batch, limits, engine.tuning)
        trial.wall = engine.wall
        return trial

    def _copy_queue(self, source: Queue) -> Queue:
        queue = self._state.changing(source.name)
        queue.settings, queue.configured = source.settings, source.configured
        return queue

    def _copy_lease(self, lease: Lease | None) -> None:
        if lease is not None and lease.id not in self._state.leases:
            queue = self._copy_queue(self._real.queues[lease.queue])
            copy = dataclasses.replace(lease, runs=list(lease.runs))
            queue.leased.open_out_of_order(copy)
            self._state.leases[lease.id] = copy
            self._state.deadlines.set(lease.id, self._real.deadlines.times[lease.id])

    def _copy_named(self, source: Queue, args: dict[str, Any]) -> None:
        if source.held and args.keys() & {"id", "key", "group"}:
            raise NotYet
        queue, id_ = self._copy_queue(source), args.get("id")
        if (key := args.get("key")) and (id_ := source.key_owner(key, self._engine.wall)) is not None:
            row = source.keys.find(key)
            if row and not queue.keys.find(key):
                queue.keys.add(row)
        if id_ is None or queue.find(id_) or not (found := source.find(id_)):
            return
        if found.lease:
            self._copy_lease(found.lease)
        else:
            queue.link(found.state, found.run)
