"""Keys with times, earliest first."""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

K = TypeVar("K", int, str)

NEVER = 1 << 60


class Alarms(Generic[K]):
    __slots__ = ("_heap", "soonest", "times")

    def __init__(self) -> None:
        self.times: dict[K, int] = {}
        """Removing a key from here cancels its alarm."""
        self.soonest = NEVER
        """No alarm is earlier. It may be one that was cancelled."""
        self._heap: list[tuple[int, K]] = []

    def set(self, key: K, at: int) -> None:
        self.set_many((key,), at)

    def set_many(self, keys: Iterable[K], at: int) -> None:
        times, heap = self.times, self._heap
        for key in keys:
            times[key] = at
            heappush(heap, (at, key))
        if len(self._heap) > 2 * len(self.times) + 1024:
            # Nearly every lease is settled long before its alarm, which must not pile up.
            self._heap = [(time, name) for name, time in self.times.items()]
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
