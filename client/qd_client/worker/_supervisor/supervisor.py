"""Keeps a number of children serving: starts them, replaces them, and stops with them."""

import asyncio
import logging
import signal
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from qd_client import Client
from qd_client.worker._dispatch.dispatcher import Dispatcher
from qd_client.worker._dispatch.leases import Delivery, Watcher, settle
from qd_client.worker._dispatch.slots import Options
from qd_client.worker._endings import LOGGER, RELEASED, Ending, places_of, stand_in_error
from qd_client.worker._host.child import Setup
from qd_client.worker._host.loading import source_file
from qd_client.worker._signals import catching_stops
from qd_client.worker._supervisor.child import CannotStart, Child, Lifespan
from qd_client.worker._supervisor.output import Output
from qd_client.worker._supervisor.process import describe_exit
from qd_client.worker._supervisor.warden import adopt_orphans

_log = logging.getLogger(LOGGER)
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0
_KILLED_STARTS = 5  # A kill says less about the application than an error does, so it gets this many tries.
_START_S = 10.0  # And three times the longest start so far.
_KEPT_REPORTS = 1000
_NO_CHILD = Ending("released", "no process could be started for it")


class Supervisor:
    def __init__(
        self,
        clients: Sequence[Client],
        setup: Setup,
        options: Options,
        lifespan: Lifespan,
        processes: int,
        output: Output,
    ) -> None:
        self._clients, self._setup, self.options, self._lifespan = clients, setup, options, lifespan
        self._processes, self._output = processes, output
        self.watchers: list[Watcher] = [output.tell, self._pass_to_application]
        self.children: list[Child] = []
        self._children: dict[int, Child] = {}
        self._longest_start_s = 0.0
        self.replacements = 0
        self._dispatcher: Dispatcher | None = None
        self._has_served = False
        self._failing: set[int] = set()
        self._unreported: deque[object] = deque(maxlen=_KEPT_REPORTS)
        self._try_again = asyncio.Event()

    def trouble(self) -> str | None:
        """Why it cannot run jobs now. Any thread may ask."""
        dispatcher = self._dispatcher
        if len(self._failing) == self._processes:
            return "no process can start"
        if not (dispatcher and self._has_served) or all(
            it.schedules.holds_takes for it in dispatcher.sources
        ):
            return "starting"
        if dispatcher.stopping.is_set():
            return "stopping"
        if not dispatcher.taking.answering():
            return "the daemon does not answer" if len(self._clients) == 1 else "no daemon answers"
        return None if self._output.has_room() else "nothing reads its output"

    def daemons(self) -> dict[str, bool]:
        """Whether each of several is served now, by its address. Any thread may ask."""
        up = [it.place for it in self._dispatcher.taking.answering()] if self._dispatcher else []
        return {place.daemon: place in up for place in places_of(self._clients) if place.daemon}

    def has_handler(self, queue: str, type: str) -> bool:
        """Whether any child has had one."""
        return self._dispatcher is not None and (queue, type) in self._dispatcher.job_types

    async def run(self) -> None:
        adopt_orphans()
        dispatcher = self._dispatcher = Dispatcher(self._clients, self.options, self._tell)
        dispatcher.may_take = self._output.has_room
        dispatcher.spawn(self._wake_at_stop(dispatcher))
        if self._lifespan.reload:
            for source in dispatcher.sources:
                source.schedules.is_strict = False  # The next change may mend it.
            dispatcher.spawn(self._reload_on_changes(dispatcher))
        with catching_stops(asyncio.get_running_loop(), dispatcher.on_signal, dispatcher.note_signal):
            await dispatcher.run(*(self._keep(dispatcher, seat) for seat in range(self._processes)))

    async def _keep(self, dispatcher: Dispatcher, seat: int) -> None:
        """Keep one child alive after another."""
        again: deque[Delivery] = deque()
        failures = 0
        try:
            while not dispatcher.stopping.is_set():
                self._try_again.clear()
                problem, was_useful = await self._run_child(dispatcher, seat, again)
                if dispatcher.stopping.is_set():
                    break
                self.replacements += 1
                failures = 0 if was_useful else failures + 1
                if problem:
                    self._give_up_waiting(dispatcher, seat, again)
                    self._report_failed_start(problem, failures)
                if failures:
                    await self._pause(failures, self._lifespan.reload and bool(problem and problem.at_import))
        finally:
            settle(list(again), RELEASED)

    async def _run_child(
        self, dispatcher: Dispatcher, seat: int, again: deque[Delivery]
    ) -> tuple[CannotStart | None, bool]:
        """Return why it could not start, and whether it ran a job or left as it was told."""
        loop = asyncio.get_running_loop()
        began = loop.time()

        def on_ready() -> None:
            overdue.cancel()
            self._longest_start_s = max(self._longest_start_s, loop.time() - began)
            self._on_ready(seat)

        try:
            child = Child(dispatcher, self._setup, self._lifespan, again, self._tell, on_ready)
        except OSError as error:
            return CannotStart(f"cannot make a process: {error}"), False
        self._children[seat] = child
        self.children = list(self._children.values())
        dispatcher.hosts = [*self.children]
        overdue = loop.call_later(
            _START_S + 3 * self._longest_start_s, self._note_slow_start, dispatcher, seat, again
        )
        if not self._has_served:
            overdue.cancel()
        code = await child.live()
        overdue.cancel()
        if child.broken or child.manifest or not child.died:
            return child.broken, not child.broken and (bool(child.jobs_started) or not child.died)
        was_killed = -code in (signal.SIGKILL, signal.SIGTERM)
        return CannotStart(
            f"its process {describe_exit(code)} while it started", was_killed=was_killed
        ), False

    def _note_slow_start(self, dispatcher: Dispatcher, seat: int, again: deque[Delivery]) -> None:
        _log.warning("a process takes far longer to start than those before it; still waiting")
        self._give_up_waiting(dispatcher, seat, again)

    def _give_up_waiting(self, dispatcher: Dispatcher, seat: int, again: deque[Delivery]) -> None:
        """Other workers can have the jobs that waited for this child."""
        self._failing.add(seat)
        settle(list(again), _NO_CHILD)
        again.clear()

    def _report_failed_start(self, problem: CannotStart, failures: int) -> None:
        """It ends a worker that has never served, or that should not wait."""
        is_patient = self._lifespan.reload or (self._has_served and not self.options.burst)
        may_be_chance = problem.was_killed and failures < _KILLED_STARTS
        if (problem.is_misuse and not self._has_served) or not (is_patient or may_be_chance):
            raise problem
        log_failed_start(problem)

    async def _pause(self, failures: int, until_changed: bool) -> None:
        pause_s = min(_FIRST_PAUSE_S * 2 ** min(failures - 1, 10), _LONGEST_PAUSE_S)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._try_again.wait(), None if until_changed else pause_s)

    async def _wake_at_stop(self, dispatcher: Dispatcher) -> None:
        await dispatcher.stopping.wait()
        self._try_again.set()

    async def _reload_on_changes(self, dispatcher: Dispatcher) -> None:
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        files = filter(None, map(source_file, self._setup.targets))
        folders = {Path.cwd(), *(file.absolute().parent for file in files if file.exists())}
        changes = watchfiles.awatch(
            *folders, watch_filter=watchfiles.PythonFilter(), ignore_permission_denied=True
        )
        async for changed in changes:
            _log.info("reloading, since %s has changed", min(path for _, path in changed))
            self._try_again.set()
            for child in self.children:
                child.retire()
                if self.options.grace is not None:
                    asyncio.get_running_loop().call_later(self.options.grace, child.end_grace)

    def _on_ready(self, seat: int) -> None:
        self._failing.discard(seat)
        self._has_served = True
        self._send_reports()

    def _tell(self, deliveries: Sequence[Delivery], ending: Ending) -> None:
        for watcher in self.watchers:
            watcher(deliveries, ending)

    def _pass_to_application(self, deliveries: Sequence[Delivery], ending: Ending) -> None:
        """Error trackers live in the children, and a killed one cannot tell of its own end."""
        if stand_in_error(ending):
            self._unreported += [delivery.report(ending) for delivery in deliveries]
            self._send_reports()

    def _send_reports(self) -> None:
        for child in self.children:
            while self._unreported and child.manifest and not child.is_leaving:
                child.link.send("log", self._unreported.popleft())


def log_failed_start(problem: CannotStart) -> None:
    record = _log.makeRecord(LOGGER, logging.ERROR, __file__, 0, "cannot start: %s", (problem.reason,), None)
    record.exc_text = problem.trace
    _log.handle(record)
