"""What a rate has left. It is exact, but for a change of the rate and a restart after a step of the clock."""

import math
from typing import NamedTuple

ROUNDING = 1e-6


class Bounds(NamedTuple):
    least: float
    most: float

    def capped(self, most):
        return Bounds(min(self.least, most), min(self.most, most))

    def adopt(self, seen):
        """The daemon's number if it is possible, and else one that will differ from it."""
        return seen if seen is not None and self.least <= seen <= self.most else self.most


class Rate(NamedTuple):
    per_s: float
    burst: float

    @classmethod
    def of(cls, per_s, rate_burst):
        return cls(per_s, max(1, rate_burst or per_s) if per_s else 0)

    @property
    def survives_restart_of_queue(self):
        return self.burst > self.per_s


class Allowance:
    def __init__(self):
        self.rate = Rate(0, 0)
        self.spent = self.elapsed_ms = Bounds(0, 0)
        self.spent_at = None
        """The wall times to which a restart may date the spending."""

    def owed(self):
        def left(spent, elapsed_ms):
            rest = min(spent, self.rate.burst) - elapsed_ms * self.rate.per_s / 1000
            return rest if rest > ROUNDING else 0

        return Bounds(
            left(self.spent.least, self.elapsed_ms.most), left(self.spent.most, self.elapsed_ms.least)
        )

    def deliveries(self):
        if not self.rate.per_s:
            return Bounds(math.inf, math.inf)
        return Bounds(*(math.floor(self.rate.burst - owed + ROUNDING) for owed in reversed(self.owed())))

    def spend(self, count, wall):
        if count and self.rate.per_s:
            self.spent = Bounds(*(owed + count for owed in self.owed())).capped(self.rate.burst)
            self.elapsed_ms, self.spent_at = Bounds(0, 0), Bounds(wall, wall)

    def set_rate(self, rate, wall):
        if rate != self.rate and self.spent_at:
            self.spent, self.elapsed_ms = Bounds(0, rate.burst), Bounds(0, 0)
            self.spent_at = Bounds(wall, max(wall, self.spent_at.most))
        self.rate = rate

    def advance(self, ms):
        self.elapsed_ms = Bounds(self.elapsed_ms.least + ms, self.elapsed_ms.most + ms)

    def note_delivery(self, wall):
        """In any queue. A restart reckons by the wall clock from the latest one."""
        if self.spent_at:
            earliest, latest = wall - self.elapsed_ms.most, wall - self.elapsed_ms.least
            self.spent_at = Bounds(min(self.spent_at.least, earliest), max(self.spent_at.most, latest))

    def restart(self, wall):
        if self.spent_at:
            most = max(self.elapsed_ms.most, wall - self.spent_at.least)
            self.elapsed_ms = Bounds(max(0, wall - self.spent_at.most), most)

    def fill(self):
        self.spent = Bounds(0, 0)
