"""Keys with times, earliest first."""

from heapq import heapify, heappop, heappush
from itertools import takewhile
from typing import Generic, TypeVar

K = TypeVar("K", int, str)

NEVER = 1 << 60
_SLACK = 256
_MOST_UNSORTED = 1024


class Alarms(Generic[K]):
    __slots__ = ("_heap", "_rebuild_at", "soonest", "times")

    def __init__(self) -> None:
        self.times: dict[K, int] = {}
        """Removing a key from here cancels its alarm."""
        self.soonest = NEVER
        """No alarm is earlier. It may be one that was cancelled."""
        self._heap: list[tuple[int, K]] = []
        self._rebuild_at = _SLACK

    def set(self, key: K, at: int) -> None:
        self.times[key] = at
        heappush(self._heap, (at, key))
        if len(self._heap) > self._rebuild_at:
            # Nearly every lease is settled long before its alarm, which must not pile up.
            self._heap = [(time, name) for name, time in self.times.items()]
            self._rebuild_at = 2 * len(self._heap) + _SLACK
            heapify(self._heap)
        if at < self.soonest:
            self.soonest = at

    def no_later_than(self, key: K, at: int) -> None:
        if at < self.times.get(key, NEVER):
            self.set(key, at)

    def pop_due(self, now: int) -> K | None:
        heap = self._heap
        while heap:
            at, key = heap[0]
            if self.times.get(key) == at:
                self.soonest = at
                if at > now:
                    return None
                del self.times[key]
                heappop(heap)
                return key
            heappop(heap)
        self.soonest = NEVER
        return None


class Deadlines(Alarms[int]):
    """For numbered things, most of which end long before their time. They are sorted only when need be."""

    __slots__ = ("_sorted_up_to",)

    def __init__(self) -> None:
        super().__init__()
        self._sorted_up_to = 0

    def add(self, key: int, at: int) -> None:
        """For a key that is higher than any before."""
        self.times[key] = at
        if at < self.soonest or len(self.times) > _MOST_UNSORTED:
            self._sort()

    def set(self, key: int, at: int) -> None:
        self._sort()
        self._sorted_up_to = max(self._sorted_up_to, key)
        super().set(key, at)

    def pop_due(self, now: int) -> int | None:
        self._sort()
        return super().pop_due(now)

    def _sort(self) -> None:
        known = self._sorted_up_to
        for key in list(takewhile(known.__lt__, reversed(self.times))):
            self._sorted_up_to = max(self._sorted_up_to, key)
            super().set(key, self.times[key])
