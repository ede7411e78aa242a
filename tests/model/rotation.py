"""Which messages make up the next batch, by "Turns" in the protocol reference."""

import math
from collections import Counter

from tests.model.allowance import Bounds


class Rotation:
    """For one `take` or `pop`. `seen` has the ids that the daemon gave, in order, where they are known."""

    def __init__(self, queue, takes_slots, seen):
        self._queue, self._seen = queue, seen
        self._lines = queue.lines()
        self._rooms = {name: queue.tenants.room(name, takes_slots) for name in self._lines}
        self._room_of_queue = queue.room(takes_slots)
        self._has_tenants = any(name is not None for name in self._lines)
        self._batch, self._given = [], Counter()

    def deal(self, most):
        while len(self._batch) < min(most, self._room_of_queue.most) and (message := self._next()):
            if self._batch and (message.alone or self._batch[0].alone):
                break
            self._count_towards_turn(message)
            self._batch.append(self._lines[message.tenant].pop(0))
            self._given[message.tenant] += 1
        return self._batch

    def _next(self):
        """More than one is possible only where a rate or a place is known by its bounds."""
        firsts = [line[0] for line in self._lines.values() if line]
        possible = [it for it in firsts if self._given[it.tenant] < self._rooms[it.tenant].most]
        certain = [it for it in firsts if self._given[it.tenant] < self._rooms[it.tenant].least]
        limit = min(((-it.priority, self._place(it).most) for it in certain), default=(math.inf,))
        allowed = [it for it in possible if (-it.priority, self._place(it).least) <= limit]
        allowed.sort(key=lambda it: (-it.priority, self._place(it)))
        dealt = len(self._batch)
        if self._seen is not None and dealt < len(self._seen):
            allowed.sort(key=lambda it: it.id != self._seen[dealt])
        elif self._seen is not None and (
            not certain or dealt >= self._room_of_queue.least or (dealt and any(it.alone for it in allowed))
        ):
            return None
        return allowed[0] if allowed else None

    def _place(self, message):
        return self._queue.tenants.turn_of(message).place_with(message)

    def _count_towards_turn(self, message):
        if self._has_tenants:
            turn = self._queue.tenants.turn_of(message)
            turn.begin(message)
            turn.used += 1
            if turn.used == self._queue.tenants.in_force(message.tenant)["weight"]:
                now = self._queue.tick()
                turn.place, turn.used, turn.has_begun = Bounds(now, now), 0, Bounds(False, False)
