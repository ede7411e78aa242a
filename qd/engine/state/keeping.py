"""How a message enters its queue's history, and the record by which it lapses."""

from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run
from qd.records.position import Ref
from qd.records.schema import DELIVERED, FAILURES, OUTCOME, PROGRESS, SCHEDULE, STANDS_FOR, TOPIC

_LASTING_FACTS = DELIVERED, FAILURES, PROGRESS, TOPIC, SCHEDULE, STANDS_FOR
# What a smaller budget or a large result pushes out beyond this is left to the timers.
_ROWS_AT_ONCE = 32


def keep(state: State, queue: Queue, run: Run, outcome: str, at: int, result: Ref | None) -> None:
    """What no longer matters is cleared, since a column that is the same throughout a page takes no room."""
    history = state.history_of(queue)
    rare = run.rare and {name: run.rare[name] for name in _LASTING_FACTS if name in run.rare}
    if outcome != "acked":
        rare = {**(rare or {}), OUTCOME: outcome}
    history.add(run.done(history.next_place, run.attempt + (outcome == "acked"), at, result, rare or None))
    state.wall_alarms.no_later_than(queue.name, at + run.keep_ms)
    if queue.settings.max_bytes:
        hold_to_budget(state, queue)


def hold_to_budget(state: State, queue: Queue) -> None:
    if queue.bytes_over_budget:
        lapse(state, queue.name, 0, _ROWS_AT_ONCE, early=False)
        state.set_alarm(queue)


def lapse(state: State, name: str, at: int, rows: int, early: bool) -> None:
    """Drop up to `rows` runs: those whose time is up `at` that time, then the oldest while over budget.

    With `early`, the oldest go whatever the budget.
    """
    if name not in state.queues_with_history:
        return
    queue = state.draining(name)
    while rows and (history := queue.history):
        if run := history.remove_lapsed(at):
            _write_off(state, queue, run)
        elif early:
            run = history.runs.first()
            discard(state, queue, run, run.id, run.n)
        elif excess := queue.bytes_over_budget:
            run = history.runs.first()
            discard(state, queue, run, run.id, min(run.count_holding(excess), history.runs.count - 1))
        else:
            return
        rows -= 1


def discard(state: State, queue: Queue, run: Run, first: int, n: int) -> Run:
    """Drop up to `n` messages of a done run, from id `first`, and return them."""
    assert queue.history
    _write_off(state, queue, part := queue.history.cut(run, first, n))
    return part


def _write_off(state: State, queue: Queue, run: Run) -> None:
    state.freed_bytes += run.freed_bytes
    if queue.history and not queue.history.runs.pages:
        state.end_history(queue)
