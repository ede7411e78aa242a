"""Several operations as one record.

They are planned by the ordinary functions against an overlay: a small State that holds copies of just
what each operation declares that it touches. Only if all succeed do their records change the real one.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgpack

from qd.engine.commands.consuming import ack, ack_with_results
from qd.engine.commands.core import Engine, Result
from qd.engine.state.flow_drafts import DraftFlows
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.state.topics import Match
from qd.engine.tables.table import Pool
from qd.errors import NotYet, Refusal
from qd.records.parcel import bytes_of_body
from qd.records.schema import DONE

# Of matching topics. Ten thousand ordinary ones take under a third as many.
_MOST_STEPS = 1 << 19
_WEIGHT_OF_STEP = 16
_WEIGHT_OF_VAIN_TOUCH = 1024


class Touch(NamedTuple):
    """A lease; or a queue and, if given, one of its messages or keys."""

    lease: int | None = None
    queue: str = ""
    id: int | None = None
    key: str | None = None
    needs_order: bool = False
    """Whether every message of the queue must be in its final place."""


Touches = Callable[[dict[str, Any]], Iterable[Touch]]
"""What an operation reads or changes, from its checked arguments."""
QueuesOf = Callable[[State, dict[str, Any]], Match]
"""For an operation that does the same in several queues, and names none of them."""


def its_lease(args: dict[str, Any]) -> Iterable[Touch]:
    yield Touch(lease=args["lease"])


def its_target(args: dict[str, Any]) -> Iterable[Touch]:
    yield Touch(queue=args["queue"], id=args.get("id"), key=args.get("key"), needs_order=True)


def its_queue_and_keys(args: dict[str, Any]) -> Iterable[Touch]:
    for message in args.get("messages", [args]):
        yield Touch(queue=args["queue"], key=message.get("key"), needs_order=message.get("replace", False))


class Step(NamedTuple):
    run: Callable[..., Result]
    args: dict[str, Any]
    touches: Touches
    queues_of: QueuesOf | None = None
    names_earlier: bool = False
    """Whether `run` is to be given the results so far, as `earlier`."""


def messages_in(args: dict[str, Any]) -> int:
    """How many an operation puts or names."""
    return len(args["bodies"].sizes if "bodies" in args else args.get("messages", args.get("ids", "1")))


def _bytes_in(args: dict[str, Any]) -> int:
    """Of the bodies and headers that it puts."""
    if "messages" in args:
        return sum(map(_bytes_in, args["messages"]))
    size: int = args["bodies"].size if "bodies" in args else bytes_of_body(args.get("body", b""))
    return size + (len(msgpack.packb(headers)) if (headers := args.get("headers")) else 0)


class Load:
    """What a request comes to once its copies are counted. A small one could otherwise cost a great deal."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._messages = self._bytes = self._steps = 0

    def add(self, args: dict[str, Any], match: Match | None = None) -> None:
        copies, steps = (len(match.queues), match.steps) if match else (1, 0)
        self._messages += copies * max(1, messages_in(args))
        self._bytes += copies * _bytes_in(args)
        self._steps += steps
        self._engine.batch.weight += steps * _WEIGHT_OF_STEP
        limits = self._engine.limits
        for total, limit, what in (
            (self._messages, limits.messages, "messages"),
            (self._bytes, limits.frame, "bytes"),
        ):
            if total > limit:
                why = f"with a copy for each subscriber, the request has over {limit} {what}"
                raise Refusal("too_large", f"{why}; split it, or publish a reference")
        if self._steps - steps > _MOST_STEPS:
            raise Refusal("too_large", "the request's topics take too long to match; split it")


def _ack_batch(engine: Engine, ops: Sequence[Step]) -> bool:
    """A worker acks a lease's kept jobs with a step each. They are independent, and need no trial."""
    ids, results = [], []
    for step in ops:
        args = step.args
        if step.run is not ack or args.get("more") or len(args.get("ids", ())) != 1:
            return False
        if args["lease"] != ops[0].args["lease"]:
            return False
        ids.append(args["ids"][0])
        results.append(args.get("result"))
    return bool(ops) and ack_with_results(engine, ops[0].args["lease"], ids, results)


def atomic(engine: Engine, ops: Sequence[Step]) -> Result:
    if _ack_batch(engine, ops):
        return {"results": [{"count": 1} for _ in ops]}
    load = Load(engine) if any(step.queues_of for step in ops) else None
    touched: list[Touch] = []
    for step in ops:
        match = step.queues_of(engine.state, step.args) if step.queues_of else None
        if load:
            load.add(step.args, match)
        touched += in_each(match.queues, step.touches, step.args) if match else step.touches(step.args)

    def run(trial: Engine) -> Result:
        results: list[Result] = []
        try:
            for step in ops:
                args = step.args | {"earlier": results} if step.names_earlier else step.args
                results.append(step.run(trial, **args))
        except Refusal as refusal:
            refusal.error["index"] = len(results)
            raise
        return {"results": results}

    return all_or_none(engine, touched, run)


def in_each(queues: Iterable[str], touches: Touches, args: dict[str, Any]) -> list[Touch]:
    return [it for name in queues for it in (Touch(queue=name), *touches(args | {"queue": name}))]


def all_or_none(engine: Engine, touched: Sequence[Touch], run: Callable[[Engine], Result]) -> Result:
    # A lease that has just run out is ended for real, before anything is copied.
    for touch in touched:
        if touch.lease is not None:
            engine.live_lease(touch.lease)
    trial, batch = _Overlay(engine).covering(touched), engine.batch
    roll_back, start, end = batch.savepoint(), len(batch.records), batch.end
    try:
        result = run(trial)
        if batch.end != end:
            engine.room.admit_records(batch.records[start:])
    except (Refusal, NotYet) as stop:
        roll_back()
        if isinstance(stop, Refusal):
            batch.weight += _WEIGHT_OF_VAIN_TOUCH * len(touched)
        raise
    if records := batch.records[start:]:
        del batch.records[start:]
        engine.emit("atomic", records)
    return result


class _Overlay:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._real = engine, engine.state
        pool = Pool(engine.state.pool.page_rows, engine.state.pool.capacity)
        self._state = State(pool, DraftFlows(self._real.flows))
        self._state.now, self._state.next_id = self._real.now, self._real.next_id
        self._state.topics = self._real.topics  # No step changes them.

    def covering(self, touched: Iterable[Touch]) -> Engine:
        engine, real, state = self._engine, self._real, self._state
        for touch in touched:
            if touch.lease is not None:
                self._copy_lease(real.lease(touch.lease))
            elif source := real.queues.get(touch.queue):
                self._copy_named(source, touch)
        for name, queue in state.queues.items():
            source = real.queues[name]
            # What was not copied still counts against the queue's limits.
            queue.redriving, queue.size = source.count - queue.count, source.size
        unseen = len(real.queues) - len(state.queues)
        limits = dataclasses.replace(engine.limits, queues=engine.limits.queues - unseen)
        trial = Engine(state, engine.batch, limits, engine.tuning, engine.room)
        trial.wall, trial.defaults = engine.wall, engine.defaults
        return trial

    def _copy_queue(self, source: Queue) -> Queue:
        queue = self._state.changing(source.name)
        if source.configured and not queue.configured:
            queue.configure(source.defaults, source.own_settings)
        return queue

    def _copy_lease(self, lease: Lease | None) -> None:
        if lease is not None and lease.id not in self._state.leases:
            queue = self._copy_queue(source := self._real.queues[lease.queue])
            copy = dataclasses.replace(lease, runs=list(lease.runs))
            queue.leased.open_out_of_order(copy)
            self._state.leases[lease.id] = copy
            self._state.deadlines.set(lease.id, self._real.deadlines.times[lease.id])
            # Its end frees its follow-ups, whose arrivals are drawn from the ids.
            for run in lease.runs if source.follow_ups.pages else ():
                if run.key and source.follow_up_of(run):
                    self._copy_key(source, run.key)

    def _copy_named(self, source: Queue, touch: Touch) -> None:
        if touch.needs_order and source.is_reordering:
            raise NotYet
        self._copy_queue(source)
        if touch.key:
            self._copy_key(source, touch.key)
        elif touch.id is not None:
            self._copy_message(source, touch.id)

    def _copy_key(self, source: Queue, key: str) -> None:
        queue, row = self._state.queues[source.name], source.keys.find(key)
        if queue.keys.find(key) or (id_ := source.key_claimant(key, self._engine.wall)) is None:
            return
        if not row or (row[1] != id_ and not source.follow_ups.find(key)):
            row = key, id_, 0  # The redrive under way has yet to give it back.
        queue.keys.add(row)
        self._copy_message(source, id_)
        if row[1] != id_:
            self._copy_message(source, row[1])

    def _copy_message(self, source: Queue, id_: int) -> None:
        queue = self._state.queues[source.name]
        if queue.find_even_done(id_) or not (found := source.find_even_done(id_)):
            return
        if found.lease:
            self._copy_lease(found.lease)
        elif found.state == DONE:
            self._state.history_of(queue).add(found.run)
        else:
            queue.link(found.state, found.run)
