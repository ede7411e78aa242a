"""Records of forwarding: the outgoing batch of the source, and the receipts of the destination."""

from collections.abc import Sequence

from qd.engine.state.adding import schedule
from qd.engine.state.leases import Lease, by_id
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Run, Span
from qd.records.schema import BLOCKED, DELAYED, EARLY, OUTGOING_MS, Receipt


def forward(state: State, name: str, spans: Sequence[Span], lease: int, holder: str) -> None:
    """Unlike a take, it also leases blocked and delayed messages, and is no delivery."""
    queue, runs = state.changing(name), []
    for found, run in state.extract(queue, spans):
        if found.state == DELAYED:
            # Every message of the batch needs an arrival, which numbers it for the receipts.
            run = run.replace(place=state.draw_arrivals(run.n) - run.priority * ID_LIMIT)
        runs.append(run.with_fact(EARLY, found.state == DELAYED))
    state.next_lease = lease + 1
    if runs:
        batch = Lease(lease, name, OUTGOING_MS, holder, False, sorted(runs, key=by_id))
        state.add_lease(queue, batch, sum([run.n for run in runs]))


def expiry_of(run: Run) -> int:
    """A time to live begins when the message is due. 0 if it has none."""
    return run.expires_at or (run.ttl_ms and run.due_at + run.ttl_ms)


def in_order_of_return(queue: Queue, runs: list[Run]) -> list[Run]:
    """Members go back before their head, which may end on the way and must then find them."""
    return sorted(runs, key=lambda run: (not _is_behind_head(queue, run), run.arrival))


def _is_behind_head(queue: Queue, run: Run) -> bool:
    return bool(run.group and not run.fact(EARLY) and not queue.group_heads.find(run.group, run.id))


def give_back(state: State, queue: Queue, run: Run, at: int) -> None:
    """Return a run of an outgoing batch to its time, or to its place in the queue and its group."""
    if run.due_at > at:
        schedule(state, queue, run, run.due_at, at)
    elif _is_behind_head(queue, run):
        queue.link(BLOCKED, run)
    else:
        queue.line_up(run.replace(ready_at=max(run.ready_at, run.due_at), expires_at=expiry_of(run)))


def receipt(state: State, name: str, source: str, forwarder: int, batch: int, last: int) -> None:
    receipts = state.changing(name).receipts
    if earlier := receipts.find(source):
        receipts.discard(earlier)
    receipts.add(Receipt(source, forwarder, batch, last))
