"""The loop behind every worker: take as many messages as there are free slots, and hand them out.

Nothing is taken ahead, so a busy worker hoards nothing. It is quick all the same, because the acks of all
jobs that have ended and the take for their slots leave in one write, and share a commit.
"""

import asyncio
import logging
import math
import signal
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from operator import attrgetter
from time import monotonic
from typing import Any

from qd_client import Busy, Client, ClientClosed, DiskFull, QdError
from qd_client import _requests as requests
from qd_client._full_disk import RefusedTakes
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.worker._dispatch.leases import Delivery, Leases, Watcher
from qd_client.worker._dispatch.slots import Options, Slots
from qd_client.worker._endings import LOGGER, Ending
from qd_client.worker._link import Manifest
from qd_client.worker._schedules.registrar import Registrar

_log = logging.getLogger(LOGGER)
_MOST_TAKES = 4  # In flight at once, so that a slot which frees up need not wait for an earlier take.
_LEAST_HALF = 16  # Halving a smaller take would double the daemon's commits for little gain.
_TICK_S = 0.05
_WAIT_S = 30
BURST_WAIT_S = 0.1
_PARTING_S = 3.0  # How long a hurried worker waits to settle what it holds.
_REPEAT_S = 1.0  # `timeout` and some init systems send SIGTERM to a process, and then to its group.
_NO_ROOM = Ending("released", "no slot was free for it")
_ON_HOLD = Ending("released", "its tenant is on hold")


def has_work_coming(stats: Args) -> bool:
    """Whether only a rate, a lack of slots or the freeing of dependants keeps messages from being taken."""
    is_throttled = stats["ready"] > stats["blocked"] + stats.get("stopped", 0)
    return not stats["paused"] and (is_throttled or "freeing" in stats)


class Dispatcher:
    def __init__(self, client: Client, options: Options, watcher: Watcher) -> None:
        self.options = options
        self.hosts: list[Slots] = []
        self.job_types: set[tuple[str, str]] = set()
        self.may_take: Callable[[], bool] = lambda: True
        self.is_away = False
        """Whether the last take failed to reach the daemon."""
        self.stopping, self._is_hurried = asyncio.Event(), False
        self.has_signal = False
        """Whether a signal to stop has arrived, even if `on_signal` has yet to run."""
        self._client, self._channel = client, client._pipeline()
        self.leases = Leases(self._channel, self.spawn, watcher, self.refill, client._settings.retry_for_s)
        self.schedules = Registrar(self._channel, self.spawn, self.refill)
        self._loop = asyncio.get_running_loop()
        self._queues: deque[str] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._takes: dict[asyncio.Task[None], int] = {}
        """Those in flight, and how many messages each asks for."""
        self._most_takes = 1 if options.burst else _MOST_TAKES
        self._refused = RefusedTakes()
        self._stopped_at = math.inf
        self._error: BaseException | None = None

    async def run(self, *keepers: Coroutine[Any, Any, None]) -> None:
        """Each keeper looks after a host, and returns once that is gone and the worker is stopping."""
        self.spawn(self._tick())
        self.spawn(self.leases.watch_for_cancels())
        try:
            await asyncio.wait([self.spawn(keeper) for keeper in keepers])
            await self._await_settling()
            if self.options.burst and not self._error and self._stopped_at == math.inf:
                await self.schedules.finish()
        finally:
            for task in (tasks := list(self._tasks)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._channel.close(), _PARTING_S)
        if self._error:
            raise self._error

    async def _await_settling(self) -> None:
        deadline = math.inf
        while self.leases.open and monotonic() < deadline:
            if self._error or self._is_hurried:
                deadline = min(deadline, monotonic() + _PARTING_S)
            await asyncio.sleep(0.002)
        if count := sum(len(lease.unsettled) for lease in self.leases.open):
            _log.warning("could not settle every job; these run again when their leases end: %d", count)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An exception in it stops the worker, and `run` raises it."""
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not self._error:
            self._error = error
            self._retire_all()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            now = monotonic()
            self.leases.tick(now)
            for host in self.hosts:
                host.tick(now)
            if self.options.grace is not None and now >= self._stopped_at + self.options.grace:
                self._is_hurried = True
                for host in self.hosts:
                    host.end_grace()
            if self._client._pool.closed:
                self._fail(ClientClosed())
            self.refill()

    # Stopping.

    def note_signal(self) -> None:
        self.has_signal = True

    def on_signal(self, number: int) -> None:
        if self._stopped_at == math.inf:
            self.stop()
        elif number != signal.SIGTERM or monotonic() > self._stopped_at + _REPEAT_S:
            self.hurry()

    def stop(self) -> None:
        """Take no more, and let the running jobs finish."""
        if self._stopped_at == math.inf:
            self._stopped_at = monotonic()
            _log.info("stopping; jobs still running: %d", sum(len(host.running) for host in self.hosts))
            self._retire_all()

    def hurry(self) -> None:
        """Interrupt the running jobs, and release them."""
        self._is_hurried = True
        self._retire_all()
        for host in self.hosts:
            host.abort()

    def _retire_all(self) -> None:
        self.stopping.set()
        for host in self.hosts:
            host.retire()

    # Taking.

    @property
    def _slot_count(self) -> int:
        return self.options.concurrency * len(self.hosts)

    def serve(self, manifest: Manifest) -> None:
        self.job_types.update((queue, type) for queue, type, _, _ in manifest.handlers)
        if set(queues := manifest.queues) != set(self._queues):
            self._queues = deque(queues)
            self._stop_waiting()
            _log.info("serving %s, %d at a time", ", ".join(queues), self._slot_count)
            self.spawn(self._name_new_queues(queues))

    async def _name_new_queues(self, queues: Sequence[str]) -> None:
        """A mistyped name would otherwise look like a queue without work."""
        with suppress(QdError):
            for name in queues:
                listed = (await self._channel.request("queues", {"prefix": name, "max": 1}))["queues"]
                if (not listed or listed[0]["name"] != name) and not self.schedules.creates(name):
                    hint = "; a name is not a pattern" if "*" in name else ""
                    _log.warning("there is no queue %r yet%s", name, hint)

    def refill(self) -> None:
        """Ask for as many messages as there are free slots, less what was asked for already."""
        is_held = self.stopping.is_set() or self.schedules.holds_takes or not self.may_take()
        room = 0 if is_held else sum([it.room for it in self.hosts])
        asked = sum(self._takes.values())
        if room < asked and (self.stopping.is_set() or not self.options.burst):
            self._stop_waiting()
            asked = 0
        # A take could overtake a hold, which may have to wait for the job's progress or be sent again.
        if room > asked and len(self._takes) < self._most_takes and not self.leases.holding:
            # With half of the slots to a take, the daemon commits one half while the other runs.
            most = min(room - asked, max(_LEAST_HALF, self._slot_count // 2))
            self._takes[self.spawn(self._take(most))] = most

    def _stop_waiting(self) -> None:
        while self._takes:
            self._takes.popitem()[0].cancel()  # If messages are on their way, the channel releases them.

    async def _take(self, most: int) -> None:
        task, burst = asyncio.current_task(), self.options.burst
        assert task is not None
        is_last_look = burst and not self.leases.open and all(host.manifest for host in self.hosts)
        try:
            result = await self._request(most, 0 if is_last_look else BURST_WAIT_S if burst else _WAIT_S)
            if is_last_look and not result["messages"]:
                if not await self._has_work_coming():
                    del self._takes[task]
                    self._retire_all()
                    return
                result = await self._request(most, BURST_WAIT_S)
            if result["messages"]:
                self._hand_out(self.leases.add(result))
        except DiskFull as error:
            await self._await_settled(self._refused.pause_after(error))
        except OUTAGES as error:
            if burst:
                raise
            if isinstance(error, Busy) and len(self._takes) > 1:  # The daemon lets fewer requests wait.
                self._most_takes = len(self._takes) - 1
            else:
                if not self.is_away:
                    _log.warning("cannot take jobs, still trying: %s", error)
                self.is_away = True
                await asyncio.sleep(PAUSE_S)
        del self._takes[task]
        self.refill()

    async def _request(self, most: int, wait_s: float) -> Args:
        # After an outage it does not wait, so that the daemon's return shows at once.
        args = requests.take(self._queues, most, 0 if self.is_away else wait_s, self.options.lease)
        result = await self._channel.request("take", args)
        if self.is_away:
            self.is_away = False
            _log.info("the daemon answers again")
        return result

    async def _await_settled(self, longest_s: float) -> None:
        """A full disk allows a take when no lease is open."""
        deadline, was_open = monotonic() + longest_s, bool(self.leases.open)
        while monotonic() < deadline and (self.leases.open or not was_open):
            await asyncio.sleep(0.002)

    async def _has_work_coming(self) -> bool:
        for name in list(self._queues):
            if has_work_coming(await self._channel.request("stats", {"queue": name})):
                return True
        return False

    def _hand_out(self, deliveries: list[Delivery]) -> None:
        self._queues.rotate(-1 - self._queues.index(deliveries[0].lease.queue))
        if self.leases.holding:
            deliveries, too_late = self.leases.split_by_hold(deliveries)
            self.leases.settle(too_late, _ON_HOLD)
        hosts = sorted(self.hosts, key=attrgetter("room"))
        for index, host in enumerate(hosts):
            # Leave every host with the same room, so that the jobs spread over the cores.
            spare = sum([it.room for it in hosts[index:]]) - len(deliveries)
            share = host.room - max(0, spare) // (len(hosts) - index)
            if share > 0 and deliveries:
                host.hand(deliveries[:share])
                deliveries = deliveries[share:]
        self.leases.settle(deliveries, _NO_ROOM)
