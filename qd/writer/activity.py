"""The last hour of each queue, in steps. No job does anything for it.

A *look* at a queue compares its counters with those of the last look, and adds the difference to the open
step. Requests look at the queues that they report on, and a task looks at all before it closes a step. That
task sleeps while nothing is committed, since a queue at rest needs no rows.

Steps run on the loop's clock, which cannot be set and goes on while the process is stopped.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

from qd.engine.commands import reading
from qd.engine.commands.core import Engine, Result
from qd.engine.state.queue import Queue
from qd.writer.trace import (
    DEAD,
    DONE,
    FAILED,
    NO_TOTALS,
    NOTHING_READY,
    PUT,
    SETTLED,
    Point,
    Sum,
    Trace,
    totals_of,
)

T = TypeVar("T")
Slices = Generator[None, None, T]
"""Work that yields wherever others should have a turn."""

STEP_MS = 10_000
OLD_MS = 300_000
"""A ready message that has waited for so long is a sign of trouble."""
MOST_ROWS = 300_000
"""Beyond those that every queue may keep: 16 MiB, or the whole hour of 800 queues that never rest."""
_STEPS = 360
_STEPS_ALWAYS_KEPT = 2
"""The open one and the one before, from which rates are taken."""
_ROWS_FOR_DELETED = 8
"""What else the trace of a deleted queue takes."""
_SHARE_OF_DELETED = 4
"""When room is short, their traces may take one part in so many."""
_MOST_VIEWS = 32
_CLOCK_SET_MS = 1000
# In microseconds, roughly.
_WORK_IN_SLICE = 2000
_WORK_OF_LOOK = 25
_WORK_OF_ROW = 2

View = Callable[[str], object] | None
"""Which queues somebody sees, by name. None is all."""


class Activity:
    def __init__(self, engine: Engine, wall_ns: Callable[[], int]) -> None:
        self._engine, self._state, self._wall_ns = engine, engine.state, wall_ns
        self._time = asyncio.get_running_loop().time
        self._started_s, self._started_at = self._time(), wall_ns() // 1_000_000
        self._traces = {name: Trace(totals_of(queue)) for name, queue in self._state.queues.items()}
        """Also of deleted queues, since a name may come back."""
        self._closed: dict[View, list[Point]] = {}
        """The sums over steps that are closed."""
        self._forgotten_before = 0
        """Earlier steps may lack deleted queues of which not even the name is left."""
        self._open_step = self._work = 0
        self._changed = asyncio.Event()
        self.is_idle = True
        """Whether nothing has been committed since the last round of looks began."""
        self.is_sampling = False
        """Whether the task has a step to close. Otherwise steps pass by themselves."""

    # Time.

    @property
    def _now(self) -> int:
        return round((self._time() - self._started_s) * 1000)

    @property
    def _step(self) -> int:
        """The open one. It outlasts its time until every queue has had its look."""
        return self._open_step if self.is_sampling else max(self._open_step, self._now // STEP_MS)

    def _wall_of_start(self) -> int:
        """It moves only when the wall clock is set, so that a step keeps its `at_ms`."""
        if abs((at := self._wall_ns() // 1_000_000 - self._now) - self._started_at) > _CLOCK_SET_MS:
            self._started_at = at
        return self._started_at

    # Looks.

    def look(self, queue: Queue) -> Trace:
        trace = self._traces.get(queue.name)
        if trace is None:
            trace = self._traces[queue.name] = Trace()
        if queue.active_at >= trace.looked_at:
            self._update(trace, queue)
        return trace

    def _update(self, trace: Trace, queue: Queue) -> None:
        self._work += _WORK_OF_LOOK
        stats, totals = reading.stats_of(self._engine, queue.name), totals_of(queue)
        ready, trace.oldest_at = stats["ready"], self._engine.wall - stats["oldest_ready_ms"]
        if trace.is_excused or totals[SETTLED] != trace.totals[SETTLED]:
            trace.excused_at = queue.active_at
        is_held_back = ready and (stats["paused"] or ready == stats["blocked"] + stats["stopped"])
        trace.is_excused, trace.looked_at = bool(stats["leased"] or is_held_back), self._state.now
        ready_since = trace.oldest_at - self._wall_of_start() if ready else NOTHING_READY
        trace.record(self._step, totals, ready, ready_since)

    def note_deletion(self, queue: Queue) -> None:
        trace = self.look(queue)
        trace.record(self._step, trace.totals, 0, NOTHING_READY)
        trace.totals, trace.is_excused = NO_TOTALS, False

    def is_slice_over(self, work: int = 1) -> bool:
        """Count this much work on top of the looks."""
        self._work += work
        if self._work < _WORK_IN_SLICE:
            return False
        self._work = 0
        return True

    def _look_at(self, sees: View) -> Slices[None]:
        queues = self._state.queues
        for name in list(queues):
            if (sees is None or sees(name)) and (queue := queues.get(name)):
                self.look(queue)
            if self.is_slice_over():
                yield

    # Reports.

    def rate(self, trace: Trace, column: int) -> float:
        """In a second, over the open step and the one before."""
        if not trace.has_row_from(self._open_step + 1 - _STEPS_ALWAYS_KEPT):
            return 0.0
        step = max(0, self._step + 1 - _STEPS_ALWAYS_KEPT)
        count = trace.count_from(step, column)
        return round(count * 1000 / max(1000, self._now - step * STEP_MS), 3)

    def of_queue(self, name: str) -> Result:
        if queue := self._state.queues.get(name):
            self.look(queue)
        last = self._step
        trace = self._traces.get(name)
        total = Sum(_first_shown(last), last, self._forgotten_before if trace is None else 0)
        if trace is not None:
            total.add(trace)
        return self._report(total.points())

    def of_queues(self, sees: View) -> Slices[Result]:
        yield from self._look_at(sees)
        return self._report((yield from self._sum(sees)))

    def _sum(self, sees: View) -> Slices[list[Point]]:
        """Each closed step is added up once, and then outlasts the rows that it came from."""
        last = self._step
        known = [point for point in self._closed.get(sees, ()) if _first_shown(last) <= point[0] < last]
        first = known[-1][0] + 1 if known else _first_shown(last)
        total = Sum(first, last, self._forgotten_before)
        for name, trace in list(self._traces.items()):
            rows = total.add(trace) if sees is None or sees(name) else 0
            if self.is_slice_over(1 + rows * _WORK_OF_ROW):
                yield
        new = total.points()
        points = known + new if new and new[0][0] == first else new
        self._keep(sees, points[:-1])
        return points

    def _keep(self, view: View, points: list[Point]) -> None:
        closed = self._closed
        # A slow request may finish after a later one.
        if points and (view not in closed or closed[view][-1][0] <= points[-1][0]):
            closed.pop(view, None)
            closed[view] = points
        if len(closed) > _MOST_VIEWS:
            del closed[next(it for it in closed if it is not None)]

    def _report(self, points: list[Point]) -> Result:
        start, now = self._wall_of_start(), max(self._now, self._step * STEP_MS)
        ends = [*(point[0] * STEP_MS for point in points[1:]), now]
        shown = [
            {"at_ms": start + step * STEP_MS, "put": put, "done": done, "failed": failed, "dead": dead}
            | {"ready": ready, "oldest_ready_ms": max(0, end - ready_since)}
            for (step, put, done, failed, dead, ready, ready_since), end in zip(points, ends, strict=False)
        ]
        result = {"step_ms": STEP_MS, "points": shown, "now_ms": start + now}
        if points and points[0][0] > _first_shown(points[-1][0]):
            result["since_ms"] = shown[0]["at_ms"]
        return result

    # The task.

    def wake(self) -> None:
        """Something was committed."""
        self.is_idle = False
        self._changed.set()

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            self._open_step, self.is_sampling = self._step, True
            await asyncio.sleep(((self._open_step + 1) * STEP_MS - self._now) / 1000)
            self.is_idle = True
            self._changed.clear()
            for _ in self._close_step():
                await asyncio.sleep(0)
            self.is_sampling = not self.is_idle

    def _close_step(self) -> Slices[None]:
        yield from self._look_at(None)
        self._open_step = max(self._open_step + 1, self._now // STEP_MS)
        yield from self._sum(None)
        yield from self._make_room()

    def _make_room(self) -> Slices[None]:
        """Deleted queues give up their steps first, then the quietest, and those in trouble last."""
        excess, first, deleted = -MOST_ROWS, _first_shown(self._step), []
        for name, trace in list(self._traces.items()):
            if trace.rows and trace.rows[0] < first:
                trace.drop_before(first)
            if name in self._state.queues:
                excess += self._cost(name, trace)
            elif trace.rows or trace.first_step > first:
                excess += self._cost(name, trace)
                deleted.append(name)
            else:
                del self._traces[name]
            if self.is_slice_over():
                yield
        if excess <= 0:
            return
        excess += MOST_ROWS // 8  # So that this is not needed at every step.
        for name in deleted[: -(MOST_ROWS // _SHARE_OF_DELETED // _ROWS_FOR_DELETED)]:
            if (excess := excess - self._forget(name)) <= 0:
                return
            if self.is_slice_over(2 * _WORK_OF_ROW):
                yield
        by_worth: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        for name, trace in list(self._traces.items()):
            by_worth[self._worth(name, trace)].append(name)
            if self.is_slice_over(2 * _WORK_OF_ROW + trace.row_count // 8):
                yield
        for name in _in_order(by_worth):
            if (excess := excess - self._give_up(name)) <= 0:
                return
            if self.is_slice_over(2 * _WORK_OF_ROW):
                yield

    def _cost(self, name: str, trace: Trace) -> int:
        if name in self._state.queues:
            return max(0, trace.row_count - _STEPS_ALWAYS_KEPT)
        return trace.row_count + _ROWS_FOR_DELETED

    def _worth(self, name: str, trace: Trace) -> tuple[int, ...]:
        """Traffic counts by its power of two, so that the same queues are kept from step to step."""
        is_old = trace.ready and self._wall_ns() // 1_000_000 - trace.oldest_at >= OLD_MS
        is_troubled = bool(is_old or trace.total(FAILED) or trace.total(DEAD))
        steps = self._step + 1 - max(trace.first_step, _first_shown(self._step))
        hourly = (trace.total(PUT) + trace.total(DONE)) * _STEPS // steps
        return name in self._state.queues, is_troubled, hourly.bit_length(), -trace.first_step

    def _forget(self, name: str) -> int:
        """Return the cost that this saves, as does the next."""
        trace = self._traces[name]
        if name in self._state.queues or trace.has_row_from(self._step):
            return 0
        del self._traces[name]
        self._forgotten_before = max(self._forgotten_before, trace.rests_from)
        return self._cost(name, trace)

    def _give_up(self, name: str) -> int:
        trace, step = self._traces[name], self._step + 1 - _STEPS_ALWAYS_KEPT
        if name not in self._state.queues:
            step = min(step, trace.rests_from)
        if cost := self._cost(name, trace):
            trace.drop_before(step)
            trace.first_step = max(trace.first_step, step)
        return cost - self._cost(name, trace)


def _first_shown(last: int) -> int:
    return max(0, last + 1 - _STEPS)


def _in_order(by_worth: dict[tuple[int, ...], list[str]]) -> Iterator[str]:
    return (name for worth in sorted(by_worth) for name in by_worth[worth])
