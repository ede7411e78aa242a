"""When a process is to fail, and how slow its storage is."""

import math
from typing import NamedTuple


class Crash(Exception):
    """The process is gone. Whatever of it still unwinds can neither write nor reply."""


class Pace(NamedTuple):
    """Turns of the loop that a call may take."""

    commit: tuple = (0,)
    background: tuple = (1,)
    between_calls: tuple = (0,)

    @classmethod
    def chosen_by(cls, rng):
        return cls(
            rng.choice([(0,), (0, 1, 2), (1, 3, 8)]),
            rng.choice([(1,), (1, 2, 5), (1, 3, 40)]),
            rng.choice([(0,), (0, 0, 0, 1), (0, 0, 0, 0, 1, 6)]),
        )


class Fuse:
    """Burns down by one with each step of storage from the first that `lit_by` names, if it names any."""

    def __init__(self, steps=math.inf, lit_by=None, spoils_sync=False):
        self._steps, self._lit_by, self._spoils_sync = steps, lit_by, spoils_sync
        self.blown_in = None
        """The call in which the process crashed."""
        self.failed_syncs = 0
        """Nothing else entitles the daemon to exit."""

    def become(self, other):
        self._steps, self._lit_by, self._spoils_sync = other._steps, other._lit_by, other._spoils_sync

    def light(self, steps, spoils_sync=False):
        self._steps, self._lit_by, self._spoils_sync = steps, None, spoils_sync

    @property
    def is_lit(self):
        return not self._lit_by

    def step(self, call, in_background=False):
        if self._lit_by and (call in self._lit_by or (in_background and "background" in self._lit_by)):
            self._lit_by = None
        if not self._lit_by:
            self._steps -= 1
        if self.blown_in or (self._steps < 0 and not self._spoils_sync):
            self.blow(call)

    def blow(self, call):
        self.blown_in = self.blown_in or call
        raise Crash

    def fails_sync(self):
        if self._steps >= 0:
            return False
        self._steps = math.inf
        self.failed_syncs += 1
        return True
