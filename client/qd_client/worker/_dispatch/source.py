"""One log as the dispatcher sees it: the connection, the leases and the schedules that belong to it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from qd_client import Client, QdError
from qd_client import _requests as requests
from qd_client._full_disk import RefusedTakes
from qd_client._patience import OUTAGES
from qd_client._requests import Args
from qd_client.worker._dispatch.leases import Delivery, Leases, Spawn, Watcher, settle
from qd_client.worker._endings import Ending, Place, PlacedLog
from qd_client.worker._schedules.placement import Placement
from qd_client.worker._schedules.registrar import Registrar

BURST_WAIT_S = 0.1
WAIT_S = 30
_ON_HOLD = Ending("released", "its tenant is on hold")


def has_work_coming(stats: Args) -> bool:
    """Whether only a rate, a lack of slots or the freeing of dependants keeps messages from being taken."""
    is_throttled = stats["ready"] > stats["blocked"] + stats.get("stopped", 0)
    return not stats["paused"] and (is_throttled or "freeing" in stats)


class Source:
    def __init__(
        self,
        client: Client,
        place: Place,
        spawn: Spawn,
        watcher: Watcher,
        refill: Callable[[], None],
        placement: Placement,
    ) -> None:
        self.client, self.place, self.channel = client, place, client._pipeline()
        self.log = PlacedLog(place)
        self.leases = Leases(self.channel, place, spawn, watcher, refill, client._settings.retry_for_s)
        self.schedules = Registrar(self.channel, place, placement, spawn, refill)
        self.queues: deque[str] = deque()
        self.error: QdError | None = None
        """Why the last try to take has failed."""
        self.refused = RefusedTakes()

    @property
    def is_up(self) -> bool:
        return not (self.error or self.leases.is_stuck)

    async def take(self, most: int, wait_s: float, lease_s: float | None) -> list[Delivery]:
        result = await self.channel.request("take", requests.take(self.queues, most, wait_s, lease_s))
        if self.error:
            self.note_return()
        if not result["messages"]:
            return []
        if result["queue"] in self.queues:
            self.queues.rotate(-1 - self.queues.index(result["queue"]))
        return self.leases.add(result)

    def note_failure(self, error: QdError) -> None:
        is_outage = isinstance(error, OUTAGES)
        if not self.error or is_outage != isinstance(self.error, OUTAGES):
            self.log.log(
                logging.WARNING if is_outage else logging.ERROR, "cannot take jobs, still trying: %s", error
            )
        self.error = error

    def note_return(self) -> None:
        self.error = None
        self.log.info("the daemon answers again")

    def release_on_hold(self, deliveries: list[Delivery]) -> list[Delivery]:
        """Of one take, release those that have crossed their tenant's hold on the way. Return the rest."""
        if self.leases.holding:
            deliveries, too_late = self.leases.split_by_hold(deliveries)
            settle(too_late, _ON_HOLD)
        return deliveries

    async def has_work_coming(self) -> bool:
        for name in list(self.queues):
            if has_work_coming(await self.channel.request("stats", {"queue": name})):
                return True
        return False

    async def name_new_queues(self, queues: Sequence[str]) -> None:
        """A mistyped name would otherwise look like a queue without work."""
        with suppress(QdError):
            for name in queues:
                listed = (await self.channel.request("queues", {"prefix": name, "max": 1}))["queues"]
                if (not listed or listed[0]["name"] != name) and not self.schedules.creates(name):
                    hint = "; a name is not a pattern" if "*" in name else ""
                    self.log.warning("there is no queue %r yet%s", name, hint)

    async def sit_out_full_disk(self, longest_s: float) -> None:
        """It allows a take when no lease is open."""
        clock, open_leases = asyncio.get_running_loop().time, self.leases.open
        deadline, was_open = clock() + longest_s, bool(open_leases)
        while clock() < deadline and (open_leases or not was_open):
            await asyncio.sleep(0.002)

    async def close(self, longest_s: float) -> None:
        try:
            await asyncio.wait_for(self.channel.close(), longest_s)
        except TimeoutError:
            if connection := self.channel._connection:
                connection._transport.abort()
