"""Records that lease messages, and that hand them back."""

from collections.abc import Mapping, Sequence
from typing import Any

from qd.engine.state.adding import admit, schedule
from qd.engine.state.ending import finish
from qd.engine.state.forwarding import give_back, in_order_of_return
from qd.engine.state.leases import Lease, by_id
from qd.engine.state.limiting import note_deliveries
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run, Span, bytes_of
from qd.records.flows import Stage
from qd.records.schema import DELIVERED, PROGRESS, READY, TO_DEAD, StoredBodies, Text

_RAN_OUT = "the lease ran out"


def take(
    state: State,
    name: str,
    spans: Sequence[Span],
    lease: int,
    lease_ms: int,
    holder: str,
    transient: bool,
    at: int,
) -> None:
    """With no time, as when a repair makes a lease anew, the attempt is one that had begun before."""
    queue, runs, messages = state.changing(name), [], 0
    for first, n in spans:
        for run in state.extract_deliverable(queue, first, n):
            runs.append(run.taken(at) if run.indexed and at else run)
            messages += run.n
            if run.flow:
                state.flows.mark(run.flow, run.id, run.n, Stage.LEASED)
    if at and (queue.tenants or not queue.is_plain):
        note_deliveries(state, queue, runs)
    if len(runs) > 1:
        runs.sort(key=by_id)
    state.next_lease = lease + 1
    if runs:
        state.add_lease(queue, Lease(lease, name, lease_ms, holder, transient, runs), messages)


def take_each(
    state: State,
    name: str,
    first: int,
    lease: int,
    lease_ms: int,
    holders: Sequence[str],
    transient: bool,
    at: int,
) -> None:
    """Consecutive messages go to consecutive leases, one for each holder."""
    queue = state.draining(name)
    state.next_lease = lease + len(holders)
    for run in state.extract_front(queue, READY, first, len(holders)):
        if run.flow:
            state.flows.mark(run.flow, run.id, run.n, Stage.LEASED)
        for nth, single in enumerate((run.taken(at) if run.indexed else run).singles(), run.id - first):
            state.add_lease(queue, Lease(lease + nth, name, lease_ms, holders[nth], transient, [single]), 1)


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
    run = admit(state, queue, id_, at, stored, options, taken_at=at)
    if options and run.group:
        queue.group_heads.add((run.group, id_))
    if queue.tenants:
        note_deliveries(state, queue, (run,))
    state.next_lease = lease + 1
    state.add_lease(queue, Lease(lease, name, lease_ms, holder, transient, [run]), 1)
    return run


def extend(state: State, lease: int, lease_ms: int) -> None:
    state.changing(state.leases[lease].queue)
    state.leases[lease].lease_ms = lease_ms
    state.deadlines.set(lease, state.now + lease_ms)


def progress(state: State, lease: int, id_: int, value: Text) -> None:
    held = state.leases[lease]
    queue = state.draining(held.queue)
    if run := held.run_with(id_):
        part, left = run.carve(id_, 1)
        state.freed_bytes += bytes_of(part.fact(PROGRESS))
        part = part.with_fact(PROGRESS, value).replace(indexed=True)
        queue.leased.replace(held, run, sorted([part, *left], key=by_id))


def release(
    state: State, lease: int, spans: Sequence[Span] | None, at: int, due_at: int, hold_tenant: bool
) -> None:
    is_outgoing = state.leases[lease].is_outgoing
    queue, runs = state.extract_leased(lease, spans)
    state.changing(queue.name)
    for run in in_order_of_return(queue, runs) if is_outgoing else runs:
        if hold_tenant and run.tenant:
            queue.ensure_tenants().hold(run.tenant, due_at)
        if run.deliver_alone:
            run = run.replace(deliver_alone=False)
        if not run.attempt:
            run = run.with_fact(DELIVERED, True)
        if _gives_way(state, queue, run, at):
            continue
        if due_at:
            schedule(state, queue, run, due_at, at)
        elif is_outgoing:
            give_back(state, queue, run, at)
        else:
            queue.link(READY, run)
    state.set_alarm(queue)


def nack(
    state: State, lease: int, at: int, error: Text | None, fates: Sequence[tuple[int, int, int]]
) -> None:
    """Each fate is a span and its due time."""
    held = state.leases[lease]
    queue = state.changing(held.queue)
    for first, n, due_at in fates:
        for run in state.extract_leased(lease, ((first, n),))[1]:
            queue.nacked_total += run.n
            run = run.failed(at, held.holder, error, deliver_alone=False, error=error or run.error)
            if _gives_way(state, queue, run, at):
                continue
            if due_at == TO_DEAD:
                finish(state, queue, run, "dead", at)
            else:
                schedule(state, queue, run, due_at, at)


def timeout(state: State, lease: int, at: int) -> None:
    holder = state.leases[lease].holder
    queue, runs = state.extract_leased(lease, None)
    state.changing(queue.name)
    for run in runs:
        queue.lease_expired_total += run.n
        run = run.failed(at, holder, _RAN_OUT, deliver_alone=True)
        if _gives_way(state, queue, run, at):
            continue
        if 0 < queue.setting_for(run, "max_attempts") <= run.attempt:
            finish(state, queue, run.replace(error=_RAN_OUT), "dead", at)
        else:
            queue.link(READY, run)


def _gives_way(state: State, queue: Queue, run: Run, at: int) -> bool:
    """End a run that comes back from its lease, if its flow is cancelled or a follow-up will do its work."""
    if run.flow and state.flows.is_cancelled(run.flow):
        finish(state, queue, run, "cancelled", at)
    elif queue.follow_up_of(run):
        finish(state, queue, run, "replaced", at)
    else:
        return False
    return True
