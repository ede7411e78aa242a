"""Spares are extents that are allocated before the log reaches them. They are the room of a full disk.

This is only the account of them. The writer says how many it needs, and the store makes them.
"""

import asyncio
import logging
from collections.abc import Callable

log = logging.getLogger(__name__)

_FEWEST = 2
# Enough to recycle all that is used between two checkpoints, so that steady traffic makes no new file.
_RECYCLED = 4


class Spares:
    def __init__(self) -> None:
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
    def wanted(self) -> int:
        """One more once the extent in use is half full, so that moving on keeps no put waiting."""
        return max(self._needed_soon + self._in_demand, self._asked)

    @property
    def most(self) -> int:
        return max(self._needed_soon + _RECYCLED, self._asked)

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

    def use_one(self) -> None:
        self.count -= 1
        self._asked, self._in_demand = 0, False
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
