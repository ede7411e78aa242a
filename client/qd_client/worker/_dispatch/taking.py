"""Taking as many messages as there are free slots, and how that goes with one log.

Nothing is taken ahead, so a busy worker hoards nothing. It is quick all the same, because the acks of all
jobs that have ended and the take for their slots leave in one write, and share a commit.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from qd_client import Busy, DiskFull
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client.worker._dispatch.leases import Delivery, settle
from qd_client.worker._dispatch.source import BURST_WAIT_S, WAIT_S, Source
from qd_client.worker._endings import Ending
from qd_client.worker._link import Manifest

if TYPE_CHECKING:
    from qd_client.worker._dispatch.dispatcher import Dispatcher

MOST_TAKES = 4  # In flight at once, so that a slot which frees up need not wait for an earlier take.
_LEAST_HALF = 16  # Halving a smaller take would double the daemon's commits for little gain.
PARTING_S = 3.0  # How long a hurried worker waits to settle what it holds.
NO_ROOM = Ending("released", "no slot was free for it")


def largest_take(slots: int) -> int:
    """With half of the slots to a take, the daemon commits one half while the other runs."""
    return max(_LEAST_HALF, slots // 2)


class Taking(ABC):
    silence_s = math.inf
    """For how long a log may leave a worker that is ending without an answer."""
    closing_s = PARTING_S

    def __init__(self, owner: "Dispatcher") -> None:
        self._owner, self._lease_s, self._is_burst = owner, owner.options.lease, owner.options.burst

    @abstractmethod
    def refill(self) -> None:
        """Ask for as many messages as there are free slots, less what was asked for already."""

    @abstractmethod
    def stop_waiting(self) -> None:
        """End the takes. If messages are on their way, the channel releases them."""

    @abstractmethod
    def declare(self, manifest: Manifest) -> None:
        """Pass the application's schedules on to the logs."""

    @abstractmethod
    def answering(self) -> Sequence[Source]:
        """The logs that it can serve now. Any thread may ask."""


class FromOneLog(Taking):
    def __init__(self, owner: "Dispatcher") -> None:
        super().__init__(owner)
        (self._source,) = owner.sources
        self._takes: dict[asyncio.Task[None], int] = {}
        """Those in flight, and how many messages each asks for."""
        self._most_takes = 1 if self._is_burst else MOST_TAKES

    def declare(self, manifest: Manifest) -> None:
        self._source.schedules.declare(manifest)

    def answering(self) -> Sequence[Source]:
        return [self._source] if self._source.is_up else []

    def refill(self) -> None:
        owner, source = self._owner, self._source
        room = 0 if source.schedules.holds_takes else owner.room()
        asked = sum(self._takes.values())
        if room < asked and (owner.stopping.is_set() or not self._is_burst):
            self.stop_waiting()
            asked = 0
        # A take could overtake a hold, which may have to wait for the job's progress or be sent again.
        if room > asked and len(self._takes) < self._most_takes and not source.leases.holding:
            most = min(room - asked, largest_take(owner.slot_count))
            self._takes[owner.spawn(self._take(most))] = most

    def stop_waiting(self) -> None:
        while self._takes:
            self._takes.popitem()[0].cancel()

    async def _take(self, most: int) -> None:
        task, burst, owner, source = asyncio.current_task(), self._is_burst, self._owner, self._source
        assert task is not None
        is_last_look = burst and not source.leases.open and all(host.manifest for host in owner.hosts)
        try:
            taken = await self._request(most, 0 if is_last_look else BURST_WAIT_S if burst else WAIT_S)
            if is_last_look and not taken:
                if not await source.has_work_coming():
                    del self._takes[task]
                    owner.retire_all()
                    return
                taken = await self._request(most, BURST_WAIT_S)
            if taken and (left := owner.hand_out(source.release_on_hold(taken))):
                settle(left, NO_ROOM)
        except DiskFull as error:
            await source.sit_out_full_disk(source.refused.pause_after(error))
        except OUTAGES as error:
            if burst:
                raise
            if isinstance(error, Busy) and len(self._takes) > 1:  # The daemon lets fewer requests wait.
                self._most_takes = len(self._takes) - 1
            else:
                source.note_failure(error)
                await asyncio.sleep(PAUSE_S)
        del self._takes[task]
        self.refill()

    async def _request(self, most: int, wait_s: float) -> list[Delivery]:
        # After an outage it does not wait, so that the daemon's return shows at once.
        return await self._source.take(most, 0 if self._source.error else wait_s, self._lease_s)
