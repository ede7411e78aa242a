"""Rates of delivery: token buckets, and the clock that they run on.

*Rate time* is monotonic, and goes on from one process to the next. A `tick` record logs it before a delivery
that a rate counts, so a replay spends what the daemon did.
"""

import math

# Sums of fractions fall just short of a whole delivery.
_ROUNDING = 1e-9
_LONGEST_WAIT_MS = 1 << 50


def burst_of(rate: float, rate_burst: int) -> float:
    return rate_burst or max(1, rate)


class RateClock:
    __slots__ = ("logged", "logged_at", "started")

    def __init__(self) -> None:
        self.logged = self.logged_at = 0
        """The latest rate time in the log, and the wall time then."""
        self.started = 0
        """The rate time at which this process began to serve."""

    def start(self, wall: int) -> None:
        """Only the wall clock can tell how long the downtime was."""
        self.started = self.logged + (max(0, wall - self.logged_at) if self.logged_at else 0)


class Bucket:
    """It keeps what was spent and not what is left, so a new one is full whatever the rate."""

    __slots__ = ("spent", "spent_at")

    def __init__(self) -> None:
        self.spent = 0.0
        self.spent_at = 0

    def _owed(self, rate: float, burst: float, now: int) -> float:
        return max(0.0, min(self.spent, burst) - (now - self.spent_at) * rate / 1000)

    def allowance(self, rate: float, burst: float, now: int) -> int:
        return int(burst - self._owed(rate, burst, now) + _ROUNDING)

    def spend(self, count: int, rate: float, burst: float, now: int) -> None:
        self.spent, self.spent_at = self._owed(rate, burst, now) + count, now

    def allows_at(self, count: float, rate: float, burst: float) -> int:
        """When it will have saved up so many deliveries."""
        lacking = count - burst + min(self.spent, burst) - _ROUNDING
        return self.spent_at + math.ceil(min(lacking * 1000 / rate, _LONGEST_WAIT_MS)) if lacking > 0 else 0

    def load(self, spent: float, spent_at: int, now: int) -> None:
        """A repair may have lost the clock, and with it the future that `spent_at` would lie in."""
        self.spent, self.spent_at = spent, min(spent_at, now)
