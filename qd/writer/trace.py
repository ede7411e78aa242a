"""What is remembered of one queue: how it stood at the last look, and a row for each step with a change."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import add, sub

from qd.engine.state.queue import Queue

WIDTH = 7
STEP, PUT, DONE, FAILED, DEAD, READY, READY_SINCE = range(WIDTH)
"""The columns of a row. The last two hold until the next row, and so a queue at rest needs none."""
COUNTS = slice(PUT, READY)
NOTHING_READY = 1 << 62
"""In place of the time since which the oldest message has been ready."""
NO_TOTALS = (0, 0, 0, 0)

Totals = tuple[int, int, int, int]
SETTLED = slice(1, 3)
"""Of totals, the done and the failed, which only a consumer brings about."""
Point = tuple[int, ...]
"""A row that is summed over queues."""


def totals_of(queue: Queue) -> Totals:
    return queue.put_total, queue.done_total, queue.nacked_total + queue.lease_expired_total, queue.dead_total


class Trace:
    __slots__ = (
        "excused_at",
        "first_step",
        "is_excused",
        "looked_at",
        "oldest_at",
        "ready",
        "rows",
        "totals",
    )

    def __init__(self, totals: Totals = NO_TOTALS) -> None:
        self.totals = totals
        self.looked_at = self.ready = 0
        self.oldest_at = 0
        """The wall time since which the oldest of the `ready` has been so."""
        self.is_excused = False
        """Whether a consumer was at work, or could have had nothing of what was ready."""
        self.excused_at = 0
        """When that may last have been so."""
        self.rows = array("q")
        self.first_step = 0
        """Earlier ones were given up."""

    @property
    def row_count(self) -> int:
        return len(self.rows) // WIDTH

    @property
    def rests_from(self) -> int:
        """The step after its last change."""
        return self.rows[-WIDTH] + 1 if self.rows else self.first_step

    def record(self, step: int, totals: Totals, ready: int, ready_since: int) -> None:
        rows, counts = self.rows, tuple(map(sub, totals, self.totals))
        self.totals, self.ready = totals, ready
        if rows and rows[-WIDTH] == step:
            rows[-WIDTH:] = array("q", (step, *map(add, counts, rows[-WIDTH:][COUNTS]), ready, ready_since))
        elif rows or ready or any(counts):
            rows.extend((step, *counts, ready, ready_since))

    def has_row_from(self, step: int) -> bool:
        return bool(self.rows) and self.rows[-WIDTH] >= step

    def count_from(self, step: int, column: int) -> int:
        """For one of the last few steps."""
        rows, count = self.rows, 0
        for at in range(len(rows) - WIDTH, -1, -WIDTH):
            if rows[at] < step:
                break
            count += rows[at + column]
        return count

    def total(self, column: int) -> int:
        return sum(self.rows[column::WIDTH])

    def latest_first(self) -> Iterator[Sequence[int]]:
        return (self.rows[at : at + WIDTH] for at in range(len(self.rows) - WIDTH, -1, -WIDTH))

    def drop_before(self, step: int) -> None:
        """But for a row that tells what was ready then."""
        rows, at = self.rows, 0
        while at < len(rows) and rows[at] < step:
            at += WIDTH
        if at and rows[at - WIDTH + READY]:
            at -= WIDTH
        if at:
            self.rows = rows[at:]  # A copy, which gives the room back.


class Sum:
    """Of traces, over the steps from `first` to `last`. What came before `whole_from` is not all known."""

    def __init__(self, first: int, last: int, whole_from: int) -> None:
        self._first, self._last, self._whole_from = first, last, whole_from
        steps = last + 1 - first
        self._counts = [[0, 0, 0, 0] for _ in range(steps)]
        self._ready_changes = [0] * steps
        self._since = [NOTHING_READY] * steps
        self._since_from_then_on = [NOTHING_READY] * steps

    def add(self, trace: Trace) -> int:
        """Return the number of rows that it took."""
        first, since, work = self._first, self._since, 0
        if trace.first_step > self._whole_from:
            self._whole_from = trace.first_step
        if not trace.has_row_from(first):
            if trace.ready:
                self._hold_from(0, trace.ready, trace.rows[READY_SINCE - WIDTH])
            return 0
        end = steps = len(since)
        for step, *counts, ready, ready_since in trace.latest_first():
            if step > self._last:
                continue
            work, start = work + 1, max(0, step - first)
            if step >= first:
                self._counts[start] = list(map(add, self._counts[start], counts))
            if ready and end == steps:
                self._hold_from(start, ready, ready_since)
            elif ready:
                self._ready_changes[start] += ready
                self._ready_changes[end] -= ready
                since[start:end] = [min(it, ready_since) for it in since[start:end]]
                work += (end - start) // 16
            if not (end := start):
                break
        return work

    def _hold_from(self, start: int, ready: int, ready_since: int) -> None:
        """This costs the same however many steps follow, as a queue at rest should."""
        self._ready_changes[start] += ready
        if ready_since < self._since_from_then_on[start]:
            self._since_from_then_on[start] = ready_since

    def points(self) -> list[Point]:
        """From the first step that no trace has given up."""
        steps = range(self._first, self._last + 1)
        since = map(min, self._since, accumulate(self._since_from_then_on, min))
        rows = zip(steps, self._counts, accumulate(self._ready_changes), since, strict=True)
        return [(step, *counts, *level) for step, counts, *level in rows if step >= self._whole_from]
