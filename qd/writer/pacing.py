"""Background work shares the writer's commits, a slice at a time."""

from typing import Protocol

from qd.errors import NotYet
from qd.settings.config import Tuning
from qd.writer.space import Space


class PacedLog(Protocol):
    tuning: Tuning
    space: Space
    drafting: bool

    @property
    def slices(self) -> int: ...

    async def give_way(self) -> None: ...

    async def room_in_batch(self) -> None: ...

    def reserve_for_background(self, size: int) -> bool: ...

    async def roll(self) -> None: ...


class Abandoned(Exception):
    """The work is given up, for want of room or because the writer is closing. No harm is done."""


class Pacer:
    def __init__(self, writer: PacedLog) -> None:
        self._writer = writer
        self._spent = 0
        self.stopping = False

    async def spend(self, cost: int) -> None:
        """Count work, in bytes written or the like, and wait for a commit when a slice is used up."""
        writer = self._writer
        self._spent += cost
        if self._spent >= writer.tuning.slice_bytes * writer.slices:
            self._spent = 0
            await writer.give_way()
        if self.stopping and not writer.drafting:
            raise Abandoned

    async def make_room(self, size: int) -> None:
        """On return, `size` more bytes may go into the batch."""
        writer, rolled = self._writer, False
        while True:
            await writer.room_in_batch()
            try:
                if writer.reserve_for_background(size):
                    return
            except NotYet:
                await writer.space.settled()
                await writer.give_way()
                continue
            if rolled or not writer.drafting:
                raise Abandoned
            await writer.roll()
            rolled = True
