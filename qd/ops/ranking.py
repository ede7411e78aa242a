"""`activity` and `ranking`: how the queues that a token can see have fared, and compare."""

from collections.abc import Callable
from heapq import merge
from itertools import islice

from qd.engine.commands import reading
from qd.engine.commands.core import Result
from qd.engine.state.queue import Queue
from qd.ops.service import WEIGHT_OF_SLICE, Call, queue_stats, sees_all, taking_turns
from qd.records.schema import DEAD, DELAYED, WAITING
from qd.settings.access import Right
from qd.writer.activity import Activity, Slices
from qd.writer.trace import DONE, PUT

_WORK_OF_NAME, _WORK_OF_ROW = 1, 20


def _waited(activity: Activity, queue: Queue) -> float:
    """Orders as `oldest_ready_ms` does, yet stays the same from one slice to the next."""
    trace = activity.look(queue)
    return -trace.oldest_at if trace.ready else float("-inf")


ORDERS: dict[str, Callable[[Activity, Queue], float]] = {
    "name": lambda activity, queue: 0,
    "ready": lambda activity, queue: activity.look(queue).ready,
    "delayed": lambda activity, queue: queue.tables[DELAYED].count,
    "leased": lambda activity, queue: queue.leased.count,
    "dead": lambda activity, queue: queue.tables[DEAD].count,
    "pending": lambda activity, queue: queue.tables[WAITING].count,
    "tenants": lambda activity, queue: len(queue.tenants.by_name) if queue.tenants else 0,
    "bytes": lambda activity, queue: queue.size,
    "oldest_ready_ms": _waited,
    "put_per_s": lambda activity, queue: activity.rate(activity.look(queue), PUT),
    "done_per_s": lambda activity, queue: activity.rate(activity.look(queue), DONE),
}
FEATURES: dict[str, Callable[[Queue], object]] = {
    "tenants": lambda queue: queue.has_tenants,
    "schedules": lambda queue: queue.schedules,
    "subscriptions": lambda queue: queue.subscriptions,
}


def activity(call: Call, queue: str | None = None) -> object:
    writer, session, _ = call
    if queue is not None:
        writer.charge(WEIGHT_OF_SLICE)
        return writer.activity.of_queue(queue)
    if sees_all(session):
        return taking_turns(writer, writer.activity.of_queues(None))
    assert session.guard and session.guard.token
    return taking_turns(writer, writer.activity.of_queues(session.guard.token.may[Right.MONITOR]))


def ranking(
    call: Call,
    order: str = "name",
    reverse: bool = False,
    contains: str = "",
    only: str | None = None,
    offset: int = 0,
    max: int = 50,
) -> object:
    return taking_turns(call.writer, _rank(call, order, reverse, contains.casefold(), only, offset, max))


def _rank(
    call: Call, order: str, reverse: bool, part: str, only: str | None, offset: int, most: int
) -> Slices[Result]:
    """Each slice sorts its own queues, and those lists are merged only as far as the page."""
    writer, session, _ = call
    activity, queues, value_of = writer.activity, writer.engine.state.queues, ORDERS[order]
    lists: list[list[tuple[float, str]]] = [[]]
    for name in reading.names(writer.engine):
        queue = queues.get(name) if part in name.casefold() and session.may(Right.MONITOR, name) else None
        if queue and (only is None or FEATURES[only](queue)):
            lists[-1].append((-value_of(activity, queue), name))
        if activity.is_slice_over(_WORK_OF_NAME):
            lists[-1].sort(reverse=reverse)
            lists.append([])
            yield
    lists[-1].sort(reverse=reverse)
    rows = []
    for place, (_, name) in enumerate(islice(merge(*lists, reverse=reverse), offset + most)):
        if place >= offset and (queue := queues.get(name)):
            trace = activity.look(queue)
            rates = {"put_per_s": activity.rate(trace, PUT), "done_per_s": activity.rate(trace, DONE)}
            rows.append({"name": name} | queue_stats(writer, name) | rates)
        if activity.is_slice_over(_WORK_OF_ROW if place >= offset else _WORK_OF_NAME):
            yield
    return {"queues": rows, "total": sum(map(len, lists))}
