"""Records that end messages. Each end, whatever its cause, is a call of `finish`."""

from collections.abc import Sequence
from typing import Any, Literal

from qd.engine.state import keeping
from qd.engine.state.adding import start_follow_up
from qd.engine.state.limiting import note_deliveries
from qd.engine.state.placement import Detached, Found
from qd.engine.state.queue import Queue
from qd.engine.state.scheduling import drop_schedules
from qd.engine.state.state import State
from qd.engine.state.subscribing import drop_subscriptions
from qd.engine.tables.runs import ID_LIMIT, Run, Span, run_of
from qd.records.flows import STAGE_NAMES, Stage
from qd.records.parcel import BYTES_PER_BODY
from qd.records.position import Ref
from qd.records.schema import BLOCKED, DEAD, DELAYED, DONE, LEASED, PURGED, TENANTED, decode

End = Literal["acked", "cancelled", "expired", "replaced", "dead", "purged"]
"""The first four are the outcomes of a done message."""

_STAGE_AFTER = {name: stage for stage, name in enumerate(STAGE_NAMES)} | {"purged": Stage.CANCELLED}
# What a message may take on disk beside its body. Guessing high only brings a checkpoint forward.
_MOST_OVERHEAD = 1 << 16


def finish(state: State, queue: Queue, run: Run, end: End, at: int, result: Ref | None = None) -> None:
    """End a run that was taken out of its table or lease.

    A purged run was already written off. If that was with its whole table, it comes here later, from `tidy`.
    It need not come at all if nothing else refers to it, as when its queue is empty or deleted. Then a
    sweep tells its flow.
    """
    if run.indexed:
        if run.key or run.group:
            _let_go(state, queue, run, end, at)
        if run.tenant and end != "dead":
            _leave_tenant(state, queue, run.tenant, run.n)
        if run.flow:
            state.flows.mark(run.flow, run.id, run.n, _STAGE_AFTER[end])
    if end == "acked":
        queue.done_total += run.n
    elif end == "expired":
        queue.expired_total += run.n
    elif end == "purged":
        return
    if end == "dead":
        dead = _add_dead_letter(queue, run, at)
        if run.keep_ms and queue.name in state.awaited:
            state.ends_to_report.append((queue.name, run.id, run.n, Found(DEAD, dead)))
        return
    queue.size -= run.size
    if run.keep_ms:
        done = keeping.keep(state, queue, run, end, at, result)
        if queue.name in state.awaited:
            state.ends_to_report.append((queue.name, run.id, run.n, Found(DONE, done)))
    elif run.error or run.rare:
        state.freed_bytes += run.freed_bytes
    else:
        state.freed_bytes += run.size + run.label_bytes + run.n * BYTES_PER_BODY


def _let_go(state: State, queue: Queue, run: Run, end: End, at: int) -> None:
    """Of its key and its group, for whatever waits behind it."""
    follow_up = queue.follow_up_of(run) if queue.follow_ups.pages else None
    queue.release_key_and_group(run, keep_for_dedup=end == "acked")
    if run.group and queue.has_deliverable:
        state.changing(queue.name)  # The next of its group may be for a waiter.
    if run.dedup_until and end == "acked":
        state.wall_alarms.no_later_than(queue.name, run.dedup_until)
    if follow_up:
        start_follow_up(state, queue, follow_up, at)


def _leave_tenant(state: State, queue: Queue, name: str, count: int) -> None:
    tenants = queue.tenants or queue.ensure_tenants()
    tenants.count_messages(name, -count)
    if tenants.leaving.pages:
        state.wall_alarms.no_later_than(queue.name, tenants.sweeps_at)
    if queue.name in state.watched and (tenants.rotation.pages or tenants.wakes.pages):
        state.changing(queue.name)  # Its slot may be for a waiter.


def _add_dead_letter(queue: Queue, run: Run, at: int) -> Run:
    dead = run.replace(
        place=queue.dead_total, sub_place=(), indexed=True, deliver_alone=False, expires_at=0, ended_at=at
    )
    queue.link(DEAD, dead)
    queue.dead_total += run.n
    return dead


def pop(state: State, name: str, spans: Sequence[Span], at: int) -> None:
    queue = state.changing(name)
    runs = [run for first, n in spans for run in state.extract_deliverable(queue, first, n)]
    note_deliveries(state, queue, runs)
    for run in runs:
        finish(state, queue, run.taken(at) if run.keep_ms else run, "acked", at)


def ack(state: State, lease: int, spans: Sequence[Span] | None, at: int, result: Ref | None) -> None:
    queue, runs = state.extract_leased(lease, spans)
    if not queue.is_plain:
        state.changing(queue.name)  # Its slots may be for a waiter.
    for run in runs:
        finish(state, queue, run, "acked", at, result)


def ack_each(state: State, leases: Sequence[int], at: int) -> None:
    """Each lease is acked whole."""
    open_leases, deadlines, name = state.leases, state.deadlines.times, None
    members: list[tuple[Queue, list[Run]]] = []
    for id_ in leases:
        if (lease := open_leases.pop(id_, None)) is None:
            continue
        del deadlines[id_]
        if lease.queue != name:
            queue = state.draining(name := lease.queue)
            if not queue.is_plain:
                state.changing(name)
        for run in queue.leased.close(lease):
            if not run.flow:
                finish(state, queue, run, "acked", at)
            elif members and run.continues(members[-1][1][-1]):
                members[-1][1].append(run)
            else:
                members.append((queue, [run]))
    # Those that were taken one by one become a run again, and so share their rows and their notice.
    for queue, singles in members:
        finish(state, queue, run_of(singles), "acked", at)


def remove(state: State, name: str, spans: Sequence[Span], at: int) -> None:
    queue = state.changing(name)
    for found, run in state.extract(queue, spans):
        finish(state, queue, _with_attempt_spent(run, found.state), "cancelled", at)


def _with_attempt_spent(run: Run, was: int) -> Run:
    return run.replace(attempt=run.attempt + 1) if was == LEASED else run


def expire(state: State, name: str, entries: Sequence[tuple[int, int]]) -> None:
    queue = state.changing(name)
    for expires_at, id_ in entries:
        queue.expiring.discard((expires_at, id_))
        if found := queue.find(id_):
            queue.keep_place(found)
            finish(state, queue, queue.cut(found, *found.run.span), "expired", expires_at)


def bury(state: State, name: str, id_: int, error: str, popped: Sequence[Any] | None, at: int) -> None:
    """A body is damaged. `popped` is its run, if the request that found out had removed it."""
    queue = state.changing(name)
    if popped:
        run: Run = decode(Run, popped)
        if run.flow and not state.flows.take_back_pop(run.flow, id_):
            run = run.replace(flow=None, keep_ms=max(0, run.keep_ms))
        if queue.history and (done := queue.history.find(id_)):
            keeping.discard(state, queue, done, id_, 1)
        queue.size += run.size
        if run.tenant:
            queue.ensure_tenants().count_messages(run.tenant, run.n)
        if run.key and queue.keys.find(run.key, run.id):
            queue.free_key(run.key)  # The pop may have kept it for its `dedup_ms`.
        finish(state, queue, run.replace(error=error), "dead", at)
        return
    for found, run in state.extract(queue, ((id_, 1),)):
        finish(state, queue, _with_attempt_spent(run, found.state).replace(error=error), "dead", at)


def purge(state: State, name: str, which: str) -> None:
    queue = state.changing(name)
    _report_any_end(state, name)
    if DONE in PURGED[which]:
        _write_off_history(state, queue)
        return
    for purged in PURGED[which]:
        runs = queue.detach(purged)
        queue.size -= runs.size
        state.freed_bytes += runs.size + runs.count * _MOST_OVERHEAD
        if queue.tenants:
            queue.tenants.clear_index(purged)
        if purged == BLOCKED:
            queue.clear_index("group_members")
        elif purged == DELAYED:
            queue.clear_index("follow_ups")
        if runs.pages and (queue.locations.pages or purged == TENANTED):
            # A head that was backing off leaves its group waiting until tidying names the next.
            queue.tidy_later(Detached(runs, purged, purged == DELAYED and bool(queue.group_members.pages)))
            state.queues_to_tidy[name] = None
    needs_tidying = queue.count or queue.remembers_ended_messages or queue.has_tenants or queue.has_members
    if queue.detached and not needs_tidying:
        queue.forget_detached()
        del state.queues_to_tidy[name]


def purge_ids(state: State, name: str, spans: Sequence[Span], at: int) -> None:
    queue = state.changing(name)
    _report_any_end(state, name)
    for _, run in state.extract(queue, spans):
        queue.size -= run.size
        state.freed_bytes += run.freed_bytes
        finish(state, queue, run, "purged", at)


def delete(state: State, name: str) -> None:
    queue = state.changing(name)
    if state.before_delete:
        state.before_delete(queue)
    _report_any_end(state, name)
    _write_off_history(state, queue)
    drop_schedules(state, queue)
    drop_subscriptions(state, queue)
    if queue.has_members and (queue.count or queue.detached):
        state.flows.sweep_later(name, state.next_id)
    state.freed_bytes += queue.size + queue.count * _MOST_OVERHEAD
    del state.queues[name]
    state.sorted_names = None
    for pending in state.queues_to_tidy, state.idle_alarms.times, state.wall_alarms.times:
        pending.pop(name, None)


def _report_any_end(state: State, name: str) -> None:
    if name in state.awaited:
        state.ends_to_report.append((name, 0, ID_LIMIT, None))


def _write_off_history(state: State, queue: Queue) -> None:
    if history := queue.history:
        state.freed_bytes += history.size + history.runs.count * _MOST_OVERHEAD
        state.end_history(queue)
