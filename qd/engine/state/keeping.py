"""How a message enters its queue's history, and the record by which it lapses."""

from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run
from qd.records.position import Ref
from qd.records.schema import AS_ITS_FLOW, DELIVERED, FAILURES, OUTCOME, PROGRESS, SCHEDULE, STANDS_FOR, TOPIC

_LASTING_FACTS = DELIVERED, FAILURES, PROGRESS, TOPIC, SCHEDULE, STANDS_FOR
# What a smaller budget or a large result pushes out beyond this is left to the timers.
_ROWS_AT_ONCE = 32


def keep(state: State, queue: Queue, run: Run, outcome: str, at: int, result: Ref | None) -> Run:
    """What no longer matters is cleared, since a column that is the same throughout a page takes no room."""
    history = state.history_of(queue)
    rare = run.rare and {name: run.rare[name] for name in _LASTING_FACTS if name in run.rare}
    if outcome != "acked":
        rare = {**(rare or {}), OUTCOME: outcome}
    done = run.done(history.next_place, run.attempt + (outcome == "acked"), at, result, rare or None)
    history.add(done)
    if outcome == "expired":
        # It ended in the past and may be due to lapse, so the timer is to see it before the budget does.
        state.set_alarm(queue)
    elif not run.flow:
        _watch_lapse(state, queue, at + run.keep_ms)
    return done


def outlive_flow(state: State, queue: Queue, run: Run, at: int) -> None:
    """A done member stays only for what is left of its own `keep_ms`."""
    assert queue.history
    if run.keep_ms == AS_ITS_FLOW or run.ended_at + run.keep_ms <= at:
        discard(state, queue, run, run.id, run.n)
    else:
        queue.history.remove(run)
        queue.history.add(run.replace(flow=None))
        _watch_lapse(state, queue, run.ended_at + run.keep_ms)


def _watch_lapse(state: State, queue: Queue, at: int) -> None:
    state.wall_alarms.no_later_than(queue.name, at)
    if queue.settings.max_bytes:
        hold_to_budget(state, queue)


def hold_to_budget(state: State, queue: Queue) -> None:
    if queue.bytes_over_budget:
        lapse(state, queue.name, 0, _ROWS_AT_ONCE, early=False)
        state.set_alarm(queue)


def lapse(state: State, name: str, at: int, rows: int, early: bool) -> None:
    """Drop up to `rows` runs: those whose time is up `at` that time, then the oldest while over budget.

    With `early`, the oldest go whatever the budget; or, if there are only members of flows, the expendable.
    """
    if name not in state.queues_with_history:
        return
    queue = state.draining(name)
    has_only_members = queue.history is not None and not queue.history.ordinary_count
    while rows and (history := queue.history):
        if run := history.remove_lapsed(at):
            _write_off(state, queue, run)
        elif early and history.ordinary_count:
            run = history.oldest_ordinary()
            discard(state, queue, run, run.id, run.n)
        elif early and has_only_members and (run := history.expendable_member()):
            discard(state, queue, run, run.id, run.n)
        elif excess := queue.bytes_over_budget:
            run = history.oldest_ordinary()
            discard(state, queue, run, run.id, min(run.count_holding(excess), history.ordinary_count - 1))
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
