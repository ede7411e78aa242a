"""Messages that could run too early after a repair. They become dead letters, for an operator to judge.

A lost put takes its delay and its group with it. So its message may not be due, and it may belong
ahead of any later message that has a group.
"""

from collections.abc import Iterable, Iterator
from math import inf

from qd.engine.state import ending
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Span
from qd.records.schema import DEAD, DELAYED, SHOWN_AS_READY

_OPTIONS_LOST = (
    "a repair lost its delay, priority, group, key, tenant and time to live; a redrive runs it at once"
)
_ORDER_LOST = "a repair could not tell whether another message of its group comes first"


def bury_without_options(state: State, name: str, spans: Iterable[Span], at: int) -> None:
    _bury(state, name, spans, _OPTIONS_LOST, at)


def bury_out_of_order(state: State, name: str, unknown: Iterable[Span], at: int) -> list[Span]:
    """`unknown` are the ids whose group is lost. Return what was buried."""
    first_unknown = min((first for first, _ in unknown), default=ID_LIMIT)
    # In order of arrival, which a redrive of them all then restores.
    spans = [(first, n) for _, first, n in sorted(_maybe_overtaking(state.queues[name], first_unknown))]
    _bury(state, name, spans, _ORDER_LOST, at)
    return spans


def _maybe_overtaking(queue: Queue, first_unknown: int) -> Iterator[tuple[int, int, int]]:
    """Arrival, first id and count of each run whose group may have had another member ahead of it."""
    # A delayed member joins its group by a record, which may be among the lost.
    joins_at: dict[str, int] = {}
    for run in queue.tables[DELAYED].starting_at():
        if run.group:
            joins_at.setdefault(run.group, run.due_at)
    for which in SHOWN_AS_READY:
        for run in queue.tables[which].starting_at():
            if run.group and (run.arrival > first_unknown or run.ready_at >= joins_at.get(run.group, inf)):
                yield run.arrival, run.id, run.n


def _bury(state: State, name: str, spans: Iterable[Span], reason: str, at: int) -> None:
    queue = state.queues[name]
    for first, n in spans:
        for id_ in range(first, first + n):
            if (found := queue.find(id_)) and found.state != DEAD:
                ending.bury(state, name, id_, reason, None, at)
