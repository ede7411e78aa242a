"""Records that end messages. Each end, whatever its cause, is a call of `finish`."""

from collections.abc import Sequence
from typing import Any, Literal

from qd.engine.state.queue import Detached, Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run, Span
from qd.records.parcel import BYTES_PER_BODY
from qd.records.schema import BLOCKED, DEAD, DELAYED, LEASED, PURGED, READY, decode

End = Literal["done", "dead", "removed", "expired", "purged"]

# What a message may take on disk beside its body. Guessing high only brings a checkpoint forward.
_MOST_OVERHEAD = 1 << 16


def finish(state: State, queue: Queue, run: Run, end: End) -> None:
    """End a run that was taken out of its table or lease.

    A purged run comes here later, from `tidy`, and was already written off with its whole table. It need
    not come at all if nothing else refers to it, as when its queue is empty or deleted.
    """
    if run.indexed:
        queue.release_key_and_group(run, keep_for_dedup=end == "done")
        if queue.ready.pages and run.group:
            state.changing(queue.name)  # The next of its group may be for a waiter.
        if run.dedup_until and end == "done":
            state.wall_alarms.no_later_than(queue.name, run.dedup_until)
        if run.error and end != "dead":
            state.freed_bytes += run.error_bytes
    if end == "done":
        queue.done_total += run.n
    elif end == "expired":
        queue.expired_total += run.n
    elif end == "dead":
        dead = run.replace(
            place=queue.dead_total, sub_place=(), indexed=True, deliver_alone=False, expires_at=0
        )
        queue.link(DEAD, dead)
        queue.dead_total += run.n
        return
    elif end == "purged":
        return
    queue.size -= run.size
    state.freed_bytes += run.size + run.label_bytes + run.n * BYTES_PER_BODY


def pop(state: State, name: str, spans: Sequence[Span]) -> None:
    queue = state.changing(name)
    for first, n in spans:
        for run in state.extract_front(queue, READY, first, n):
            finish(state, queue, run, "done")


def ack(state: State, lease: int, spans: Sequence[Span] | None) -> None:
    queue, runs = state.extract_leased(lease, spans)
    for run in runs:
        finish(state, queue, run, "done")


def ack_each(state: State, leases: Sequence[int]) -> None:
    """Each lease is acked whole."""
    open_leases, deadlines, name = state.leases, state.deadlines.times, None
    for id_ in leases:
        if (lease := open_leases.pop(id_, None)) is None:
            continue
        del deadlines[id_]
        if lease.queue != name:
            queue = state.draining(name := lease.queue)
        for run in queue.leased.close(lease):
            finish(state, queue, run, "done")


def remove(state: State, name: str, spans: Sequence[Span]) -> None:
    queue = state.changing(name)
    for _, run in state.extract(queue, spans):
        finish(state, queue, run, "removed")


def expire(state: State, name: str, entries: Sequence[tuple[int, int]]) -> None:
    queue = state.changing(name)
    for expires_at, id_ in entries:
        queue.expiring.discard((expires_at, id_))
        if found := queue.find(id_):
            finish(state, queue, queue.cut(found, *found.run.span), "expired")


def bury(state: State, name: str, id_: int, error: str, popped: Sequence[Any] | None) -> None:
    """A body is damaged. `popped` is its run, if the request that found out had removed it."""
    queue = state.changing(name)
    if popped:
        run: Run = decode(Run, popped)
        queue.size += run.size
        if run.key and queue.keys.find(run.key, run.id):
            queue.free_key(run.key)  # The pop may have kept it for its `dedup_ms`.
        finish(state, queue, run.replace(error=error), "dead")
        return
    for found, run in state.extract(queue, ((id_, 1),)):
        finish(state, queue, run.replace(error=error, attempt=run.attempt + (found.state == LEASED)), "dead")


def purge(state: State, name: str, which: str) -> None:
    queue = state.changing(name)
    for purged in PURGED[which]:
        runs = queue.detach(purged)
        queue.size -= runs.size
        state.freed_bytes += runs.size + runs.count * _MOST_OVERHEAD
        if purged == BLOCKED:
            queue.clear_index("group_members")
        if runs.pages and queue.locations.pages:
            # A head that was backing off leaves its group waiting until tidying names the next.
            queue.tidy_later(Detached(runs, purged, purged == DELAYED and bool(queue.group_members.pages)))
            state.queues_to_tidy[name] = None
    if queue.detached and not queue.count and not queue.remembers_ended_messages:
        queue.forget_detached()
        del state.queues_to_tidy[name]


def delete(state: State, name: str) -> None:
    queue = state.changing(name)
    state.freed_bytes += queue.size + queue.count * _MOST_OVERHEAD
    del state.queues[name]
    state.sorted_names = None
    for schedule in state.queues_to_tidy, state.idle_alarms.times, state.wall_alarms.times:
        schedule.pop(name, None)
