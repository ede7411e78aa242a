"""The loop behind every worker: it hands the messages of its logs to its hosts, keeps time, and stops."""

import asyncio
import logging
import math
import signal
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from operator import attrgetter
from time import monotonic
from typing import Any

from qd_client import Client, ClientClosed
from qd_client.worker._dispatch.leases import Delivery, Watcher
from qd_client.worker._dispatch.slots import Options, Slots
from qd_client.worker._dispatch.source import Source
from qd_client.worker._dispatch.taking import PARTING_S, FromOneLog, Taking
from qd_client.worker._dispatch.turns import FromSeveralLogs
from qd_client.worker._endings import LOGGER, places_of
from qd_client.worker._link import Manifest
from qd_client.worker._schedules.placement import Placement

_log = logging.getLogger(LOGGER)
_TICK_S = 0.05
_REPEAT_S = 1.0  # `timeout` and some init systems send SIGTERM to a process, and then to its group.


class Dispatcher:
    def __init__(self, clients: Sequence[Client], options: Options, watcher: Watcher) -> None:
        self.options = options
        self.hosts: list[Slots] = []
        self.job_types: set[tuple[str, str]] = set()
        self.may_take: Callable[[], bool] = lambda: True
        self.stopping, self._is_hurried = asyncio.Event(), False
        self.has_signal = False
        """Whether a signal to stop has arrived, even if `on_signal` has yet to run."""
        self._loop = asyncio.get_running_loop()
        self._queues: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped_at = math.inf
        self._error: BaseException | None = None
        placement = Placement(len(clients))
        self.sources = [
            Source(client, place, self.spawn, watcher, self.refill, placement)
            for client, place in zip(clients, places_of(clients), strict=True)
        ]
        self.taking: Taking = FromOneLog(self) if len(clients) == 1 else FromSeveralLogs(self)

    async def run(self, *keepers: Coroutine[Any, Any, None]) -> None:
        """Each keeper looks after a host, and returns once that is gone and the worker is stopping."""
        self.spawn(self._tick())
        for source in self.sources:
            self.spawn(source.leases.watch_for_cancels())
        try:
            await asyncio.wait([self.spawn(keeper) for keeper in keepers])
            await self._await_settling()
            if self.options.burst and not self._error and self._stopped_at == math.inf:
                for source in self.sources:
                    await source.schedules.finish()
        finally:
            for task in (tasks := list(self._tasks)):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(source.close(self.taking.closing_s) for source in self.sources))
        if self._error:
            raise self._error

    async def _await_settling(self) -> None:
        deadline, silence_s = math.inf, self.taking.silence_s
        while (now := monotonic()) < deadline and any(
            it.leases.open and it.leases.unanswered_s(now) < silence_s for it in self.sources
        ):
            if self._error or self._is_hurried:
                deadline = min(deadline, now + PARTING_S)
            await asyncio.sleep(0.002)
        for source in self.sources:
            if count := sum(len(lease.unsettled) for lease in source.leases.open):
                source.log.warning(
                    "could not settle every job; these run again when their leases end: %d", count
                )

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An exception in it stops the worker, and `run` raises it."""
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self._error:
            self._error = error
            self.retire_all()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            now = monotonic()
            for source in self.sources:
                source.leases.tick(now)
            for host in self.hosts:
                host.tick(now)
            if self.options.grace is not None and now >= self._stopped_at + self.options.grace:
                self._is_hurried = True
                for host in self.hosts:
                    host.end_grace()
            if any(source.client._pool.closed for source in self.sources):
                self.fail(ClientClosed())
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
            self.retire_all()

    def hurry(self) -> None:
        """Interrupt the running jobs, and release them."""
        self._is_hurried = True
        self.retire_all()
        for host in self.hosts:
            host.abort()

    def retire_all(self) -> None:
        self.stopping.set()
        for host in self.hosts:
            host.retire()

    # Taking.

    @property
    def slot_count(self) -> int:
        return self.options.concurrency * len(self.hosts)

    def room(self) -> int:
        """How many messages it wants now."""
        return sum([it.room for it in self.hosts]) if self.may_take() and not self.stopping.is_set() else 0

    def serve(self, manifest: Manifest) -> None:
        self.job_types.update((queue, type) for queue, type, _, _ in manifest.handlers)
        if set(queues := manifest.queues) != self._queues:
            self._queues = set(queues)
            self.taking.stop_waiting()
            logs = f" of {len(self.sources)} logs" if len(self.sources) > 1 else ""
            _log.info("serving %s%s, %d at a time", ", ".join(queues), logs, self.slot_count)
            for source in self.sources:
                source.queues = deque(queues)
                self.spawn(source.name_new_queues(queues))

    def declare(self, manifest: Manifest) -> None:
        self.taking.declare(manifest)

    def refill(self) -> None:
        self.taking.refill()

    def hand_out(self, deliveries: list[Delivery]) -> list[Delivery]:
        """Return those for which no slot is free."""
        hosts = sorted(self.hosts, key=attrgetter("room"))
        for index, host in enumerate(hosts):
            # Leave every host with the same room, so that the jobs spread over the cores.
            spare = sum([it.room for it in hosts[index:]]) - len(deliveries)
            share = host.room - max(0, spare) // (len(hosts) - index)
            if share > 0 and deliveries:
                host.hand(deliveries[:share])
                deliveries = deliveries[share:]
        return deliveries
