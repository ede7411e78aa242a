"""Records that lease messages, and that hand them back."""

from collections.abc import Mapping, Sequence
from typing import Any

from qd.engine.state.adding import admit, schedule
from qd.engine.state.ending import finish
from qd.engine.state.leases import Lease, by_id
from qd.engine.state.state import State
from qd.engine.tables.runs import Run, Span
from qd.records.position import Ref
from qd.records.schema import DELIVERED, READY, TO_DEAD, StoredBodies

_RAN_OUT = "the lease ran out"


def take(
    state: State, name: str, spans: Sequence[Span], lease: int, lease_ms: int, holder: str, transient: bool
) -> None:
    queue, runs, messages = state.changing(name), [], 0
    for first, n in spans:
        for run in state.extract_front(queue, READY, first, n):
            runs.append(run)
            messages += run.n
    if len(runs) > 1:
        runs.sort(key=by_id)
    state.next_lease = lease + 1
    if runs:
        state.add_lease(queue, Lease(lease, name, lease_ms, holder, transient, runs), messages)


def take_each(
    state: State, name: str, first: int, lease: int, lease_ms: int, holders: Sequence[str], transient: bool
) -> None:
    """Consecutive messages go to consecutive leases, one for each holder."""
    queue = state.draining(name)
    state.next_lease = lease + len(holders)
    for run in state.extract_front(queue, READY, first, len(holders)):
        for at, single in enumerate(run.singles(), run.id - first):
            state.add_lease(queue, Lease(lease + at, name, lease_ms, holders[at], transient, [single]), 1)


def hand_over(
    state: State,
    name: str,
    id_: int,
    at: int,
    stored: StoredBodies,
    options: Mapping[str, Any] | None,
    lease: int,
    lease_ms: int,
    holder: str,
    transient: bool,
) -> Run:
    """A put and a take of the same message, which never enters the table of the ready."""
    queue = state.draining(name)
    run = admit(state, queue, id_, at, stored, options)
    if options and run.group:
        queue.group_heads.add((run.group, id_))
    state.next_lease = lease + 1
    state.add_lease(queue, Lease(lease, name, lease_ms, holder, transient, [run]), 1)
    return run


def extend(state: State, lease: int, lease_ms: int) -> None:
    state.changing(state.leases[lease].queue)
    state.leases[lease].lease_ms = lease_ms
    state.deadlines.set(lease, state.now + lease_ms)


def release(state: State, lease: int, spans: Sequence[Span] | None) -> None:
    queue, runs = state.extract_leased(lease, spans)
    state.changing(queue.name)
    for run in runs:
        if run.deliver_alone:
            run = run.replace(deliver_alone=False)
        queue.link(READY, run if run.attempt else run.with_fact(DELIVERED, True))
    state.set_alarm(queue)


def nack(
    state: State, lease: int, at: int, error: str | Ref | None, fates: Sequence[tuple[int, int, int]]
) -> None:
    """Each fate is a span and its due time."""
    queue = state.changing(state.leases[lease].queue)
    for first, n, due_at in fates:
        for run in state.extract_leased(lease, ((first, n),))[1]:
            run = run.replace(attempt=run.attempt + 1, deliver_alone=False, error=error or run.error)
            if due_at == TO_DEAD:
                finish(state, queue, run, "dead")
            else:
                schedule(state, queue, run, due_at, at)


def timeout(state: State, lease: int) -> None:
    queue, runs = state.extract_leased(lease, None)
    state.changing(queue.name)
    for run in runs:
        run = run.replace(attempt=run.attempt + 1, deliver_alone=True)
        if 0 < queue.settings.max_attempts <= run.attempt:
            finish(state, queue, run.replace(error=_RAN_OUT), "dead")
        else:
            queue.link(READY, run)
