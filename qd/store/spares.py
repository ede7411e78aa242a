"""Spares are extents that are allocated before the log reaches them. They are the room of a full disk.

This is only the account of them. The writer says how many it needs, and the store makes them.

A log is small or of full size, and no spare is shorter than that size. So the rules of a full disk count
in extents of one size, whichever it is.
"""

import asyncio
import logging
from collections.abc import Callable

from qd.settings.config import Tuning

log = logging.getLogger(__name__)

_FEWEST = 2
# Enough to recycle all that is used between two checkpoints, so that steady traffic makes no new file.
_RECYCLED = 4
MOST_SMALL = 4
"""A state that needs more small spares than this is worth those of full size."""


class Spares:
    def __init__(self, tuning: Tuning, has_room_to_grow: Callable[[], bool]) -> None:
        self._full_bytes, self.has_room_to_grow = tuning.extent_bytes, has_room_to_grow
        self.extent_bytes = min(tuning.small_extent_bytes, tuning.extent_bytes)
        self.on_resize: Callable[[], None] = lambda: None
        self._outgrown = False
        self.count = 0
        self.needed = _FEWEST
        """With fewer, no new message is accepted."""
        self.full = False
        """There are fewer than needed, and the disk has no room for more."""
        self.on_change: Callable[[], None] = lambda: None
        self.work_wanted = asyncio.Event()
        self.exhausted = False
        """The latest try to make one failed."""
        self._needed_soon = _FEWEST
        self.need_is_known = False
        """None is given up before that, since another program could take its room."""
        self._asked = 0
        self._in_demand = False
        self._changed = asyncio.Event()

    @property
    def are_small(self) -> bool:
        return self.extent_bytes < self._full_bytes

    @property
    def should_grow(self) -> bool:
        """Never with too few, since the room that they took could leave none for the others."""
        is_due = self._outgrown or max(self._needed_soon, self._asked) > MOST_SMALL
        return self.are_small and is_due and self.count >= _FEWEST and self.has_room_to_grow()

    def resize(self, extent_bytes: int) -> None:
        self.extent_bytes, self._outgrown, self._asked = extent_bytes, False, 0
        self.on_resize()
        self._announce()

    @property
    def wanted(self) -> int:
        """One more once the extent in use is half full, so that moving on keeps no put waiting."""
        return max(self._needed_soon + self._in_demand, self._asked)

    @property
    def most(self) -> int:
        return max(self._needed_soon + (1 if self.are_small else _RECYCLED), self._asked)

    # For the writer.

    def need(self, now: int, soon: int) -> None:
        self.need_is_known = True
        if (now, soon) != (self.needed, self._needed_soon):
            self.needed, self._needed_soon = now, soon
            self.work_wanted.set()
            self._announce()

    def ask_for(self, count: int) -> bool:
        """Return whether so many may yet be made. `on_change` tells how that goes."""
        if not self.exhausted:
            self._asked = max(self._asked, count)
            self.work_wanted.set()
        return not self.exhausted

    async def settled(self) -> None:
        """Return once there are as many as needed, or the disk is known to be full."""
        while self.count < self.needed and not self.exhausted:
            self._changed.clear()
            await self._changed.wait()

    # For the store.

    def expect_demand(self) -> None:
        if not self._in_demand:
            self._in_demand = True
            self.work_wanted.set()

    def use_one(self, outgrown: bool) -> None:
        """`outgrown` says that the log is too busy or too long to be small."""
        self.count -= 1
        self._asked, self._in_demand, self._outgrown = 0, False, outgrown
        self.work_wanted.set()
        self._announce()

    def add(self, count: int) -> None:
        self.count += count
        self._announce()

    def set_exhausted(self, exhausted: bool) -> None:
        if exhausted:
            self._asked = 0
        if exhausted != self.exhausted:
            self.exhausted = exhausted
            self._announce()

    def _announce(self) -> None:
        full = self.exhausted and self.count < self.needed
        if full != self.full:
            log.warning("the disk is full: refusing new messages" if full else "the disk has room again")
        self.full = full
        self._changed.set()
        self.on_change()
