"""Records that lease messages, and that hand them back."""

from collections.abc import Sequence

from qd.engine.state.adding import schedule
from qd.engine.state.ending import finish
from qd.engine.state.leases import Lease, by_id
from qd.engine.state.state import State
from qd.engine.tables.runs import Span
from qd.records.schema import DELIVERED, READY, TO_DEAD

_RAN_OUT = "the lease ran out"


def take(
    state: State, name: str, spans: Sequence[Span], lease: int, lease_ms: int, holder: str, transient: bool
) -> None:
    queue = state.changing(name)
    runs = [run for first, n in spans for run in state.extract_ready(queue, first, n)]
    if len(runs) > 1:
        runs.sort(key=by_id)
    state.next_lease = lease + 1
    if runs:
        messages = sum([run.n for run in runs])
        state.add_leases(queue, [Lease(lease, name, lease_ms, holder, transient, runs)], messages)


def take_each(
    state: State, name: str, first: int, lease: int, lease_ms: int, holders: Sequence[str], transient: bool
) -> None:
    """Consecutive messages go to consecutive leases, one for each holder."""
    queue = state.changing(name)
    state.next_lease = lease + len(holders)
    for run in state.extract_ready(queue, first, len(holders)):
        singles = enumerate(run.singles(), run.id - first)
        leases = [Lease(lease + at, name, lease_ms, holders[at], transient, [it]) for at, it in singles]
        state.add_leases(queue, leases, run.n)


def extend(state: State, lease: int, lease_ms: int) -> None:
    state.changing(state.leases[lease].queue)
    state.leases[lease].lease_ms = lease_ms
    state.deadlines.set(lease, state.now + lease_ms)


def release(state: State, lease: int, spans: Sequence[Span] | None) -> None:
    queue, runs = state.extract_leased(lease, spans)
    for run in runs:
        if run.deliver_alone:
            run = run.replace(deliver_alone=False)
        queue.link(READY, run if run.attempt else run.with_fact(DELIVERED, True))
    state.set_alarm(queue)


def nack(state: State, lease: int, at: int, error: str | None, fates: Sequence[tuple[int, int, int]]) -> None:
    """Each fate is a span and its due time."""
    for first, n, due_at in fates:
        queue, runs = state.extract_leased(lease, ((first, n),))
        for run in runs:
            run = run.replace(attempt=run.attempt + 1, deliver_alone=False, error=error or run.error)
            if due_at == TO_DEAD:
                finish(state, queue, run, "dead")
            else:
                schedule(state, queue, run, due_at, at)


def timeout(state: State, lease: int) -> None:
    queue, runs = state.extract_leased(lease, None)
    for run in runs:
        run = run.replace(attempt=run.attempt + 1, deliver_alone=True)
        if 0 < queue.settings.max_attempts <= run.attempt:
            finish(state, queue, run.replace(error=_RAN_OUT), "dead")
        else:
            queue.link(READY, run)
