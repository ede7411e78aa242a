"""How long messages had been ready when they were delivered. It is counted by the run, not by the message."""

from bisect import bisect_left, bisect_right
from collections.abc import Sized

BOUNDS_MS = (1, 5, 25, 100, 250, 1000, 5000, 15_000, 60_000, 300_000, 900_000, 3_600_000, 21_600_000)
MOST_SINGLES = 1024


class Delays:
    __slots__ = ("_counts", "_offered_ms", "_offered_to", "_total_ms", "handed_over", "singles")

    def __init__(self) -> None:
        self._counts, self._total_ms = [0] * (len(BOUNDS_MS) + 1), 0
        self.handed_over = 0
        """Messages that went straight from their put to a take."""
        self.singles: list[int] = []
        """The delays of runs of one, which cost less when many are counted together."""
        self._offered_to: Sized = ()
        self._offered_ms = 0

    def note(self, ms: int, count: int) -> None:
        self._counts[bisect_left(BOUNDS_MS, ms)] += count
        if ms > 0:  # The wall clock may have been set back.
            self._total_ms += ms * count

    def note_offer(self, ms: int, holders: Sized) -> None:
        """A run is taken a message at a time. `holders` grows with that, until the next offer."""
        self.note(self._offered_ms, len(self._offered_to))
        self._offered_ms, self._offered_to = ms, holders

    def count_singles(self) -> None:
        singles, start = self.singles, 0
        singles.sort()
        for place, end in enumerate([*(bisect_right(singles, ms) for ms in BOUNDS_MS), len(singles)]):
            self._counts[place] += end - start
            start = end
        self._total_ms += sum(singles[bisect_right(singles, 0) :])
        singles.clear()

    def histogram(self) -> tuple[list[int], int]:
        """The count up to each bound from the one before, and of the rest; and the sum of the delays."""
        self.count_singles()
        counts, offered = self._counts.copy(), len(self._offered_to)
        counts[0] += self.handed_over
        counts[bisect_left(BOUNDS_MS, self._offered_ms)] += offered
        return counts, self._total_ms + max(0, self._offered_ms) * offered
