"""Records that add messages, or give them a new place among the ready or the delayed."""

from collections.abc import Mapping, Sequence
from typing import Any

from qd.engine.state.placement import Detached
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, PLAIN, Run, Span, bytes_of, run_with_options
from qd.records.schema import (
    AFTER_LEASE,
    DEAD,
    DELAYED,
    DELIVERED,
    READY,
    SHOWN_AS_READY,
    WAITING,
    StoredBodies,
)

_new = tuple.__new__


def put(
    state: State, name: str, id_: int, at: int, stored: StoredBodies, options: Mapping[str, Any] | None
) -> None:
    queue = state.changing(name)
    run = admit(state, queue, id_, at, stored, options)
    if options is None:
        queue.ready.add(run)
    else:
        enqueue(state, queue, run, at)


def enqueue(state: State, queue: Queue, run: Run, at: int) -> None:
    """Put a new run where its options say."""
    name = queue.name
    if run.flow and state.flows.is_waiting(run):
        queue.link(WAITING, run.replace(place=run.id, expires_at=0))
        return
    if run.sub_place:
        _insert(queue, run)
    elif run.due_at > at:
        queue.link(DELAYED, run)
        state.wall_alarms.no_later_than(name, run.due_at)
    else:
        queue.line_up(run)
    if run.expires_at:
        state.wall_alarms.no_later_than(name, run.expires_at)


def admit(
    state: State,
    queue: Queue,
    id_: int,
    at: int,
    stored: StoredBodies,
    options: Mapping[str, Any] | None,
    holds_key: bool = True,
    taken_at: int = 0,
) -> Run:
    """Count new messages, hold their key, and return their run. It is in no table yet."""
    n, size, sizes, position, length, label_bytes = stored
    fields = (id_, (), id_, n, 0, size, sizes, position, length, label_bytes, at) + PLAIN  # noqa: RUF005
    state.next_id = id_ + n
    queue.size += size
    queue.put_total += n
    if options is None:
        return _new(Run, fields)
    run = run_with_options(fields, options, taken_at)
    if run.priority:
        queue.has_used_priorities = True
    if run.keep_ms:
        queue.has_kept_messages = True
        if run.flow:
            queue.has_members = True
    if run.tenant:
        queue.ensure_tenants().count_messages(run.tenant, n)
    if run.key and holds_key:
        if queue.key_deadlines.pages or queue.detached:
            queue.hold_key(run.key, id_)
        else:
            queue.keys.add((run.key, id_, 0))  # No row of another message can be left.
    return run


def _insert(queue: Queue, run: Run) -> None:
    for which in SHOWN_AS_READY:
        around = queue.tables[which].before(run.rank)
        if around is not None and around.place + around.n > run.place + 1:
            queue.unlink(which, around)
            for part in around.split(run.place + 1 - around.place):
                queue.link(which, part)
    queue.link(READY, run)


def due(state: State, name: str, spans: Sequence[Span]) -> None:
    queue = state.changing(name)
    for first, n in spans:
        for run in state.extract_front(queue, DELAYED, first, n):
            queue.arrive(run, state.draw_arrivals(run.n), run.due_at)
    state.set_alarm(queue)


def reschedule(state: State, name: str, id_: int, due_at: int | None, at: int, priority: int | None) -> None:
    """With no due time, only the priority changes."""
    queue = state.changing(name)
    if due_at is None and (found := queue.find(id_)) and found.state not in (*SHOWN_AS_READY, DELAYED):
        return  # A repair may lack the record that brought it back.
    for found, run in state.extract(queue, ((id_, 1),)):
        if priority is not None:
            queue.has_used_priorities |= priority > 0
            place = run.place if found.state == DELAYED else run.arrival - priority * ID_LIMIT
            run = run.replace(priority=priority, place=place, indexed=True)
        if due_at is None:
            queue.link(found.state, run)
        elif found.run.place == AFTER_LEASE:
            queue.link(DELAYED, run.replace(due_at=due_at if due_at > at else 0))
        else:
            schedule(state, queue, run, due_at, at)


def start_follow_up(state: State, queue: Queue, run: Run, at: int) -> None:
    """The lease that it waited for has let go."""
    assert run.key
    state.changing(queue.name)
    queue.unlink(DELAYED, run)
    queue.hold_key(run.key, run.id)
    end_wait(state, queue, run, at)
    state.set_alarm(queue)


def end_wait(state: State, queue: Queue, run: Run, at: int) -> None:
    """For a run that has waited for other messages. It arrives, unless its own time is later."""
    if run.due_at > at:
        queue.link(DELAYED, run.replace(place=run.due_at))
    else:
        queue.arrive(run, state.draw_arrivals(run.n), at)


def schedule(state: State, queue: Queue, run: Run, due_at: int, at: int) -> None:
    if due_at > at:
        queue.link(DELAYED, run.replace(place=due_at, sub_place=(), due_at=due_at, indexed=True))
        state.wall_alarms.no_later_than(queue.name, due_at)
    else:
        queue.arrive(run.replace(due_at=0), state.draw_arrivals(run.n), at)
    if run.ttl_ms:
        state.set_alarm(queue)


def redrive(state: State, name: str, at: int, spans: Sequence[Span] | None) -> None:
    queue = state.changing(name)
    if spans is None:
        dead = queue.detach(DEAD)
        queue.redriving += dead.count
        queue.tidy_later(Detached(dead, DEAD, True, state.draw_arrivals(dead.count), at))
        state.queues_to_tidy[name] = None
        return
    for _, run in state.extract(queue, spans):
        revive(state, queue, run, state.draw_arrivals(run.n), at)


def revive(state: State, queue: Queue, run: Run, arrival: int, at: int) -> None:
    """Make a dead run ready, with all its attempts."""
    if run.key and queue.key_owner(run.key, at) is None:
        queue.hold_key(run.key, run.id)
    state.freed_bytes += bytes_of(run.error)
    if run.attempt:
        run = run.with_fact(DELIVERED, True)
    queue.arrive(run.replace(attempt=0, due_at=0, error=None, ended_at=0), arrival, at)
    if run.ttl_ms:
        state.set_alarm(queue)
