"""The life of one child: its jobs, its recycling, and who is to blame when it dies.

A job at its time limit is first asked to stop. If it has not after ASK_S, the child is aborted, and
UNWIND_S later it is killed. Jobs are settled only when their code is known to have stopped.

Of the jobs in a child that dies, only the one at fault fails. Its neighbours keep their leases and start
again in the next child. Where the fault could be any one's, they are *suspects*, and each runs alone.
"""

import asyncio
import json
import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

from qd_client.worker._dispatch.dispatcher import Dispatcher
from qd_client.worker._dispatch.leases import Delivery, Watcher, settle
from qd_client.worker._dispatch.slots import ASK_S, UNWIND_S, Slots
from qd_client.worker._endings import LOGGER, RELEASED, Ending
from qd_client.worker._host.child import Setup
from qd_client.worker._link import CELLS_PER_SLOT, THREAD
from qd_client.worker._supervisor.process import Process, describe_exit

_log = logging.getLogger(LOGGER)
_COMMAND_ASK_S = 1.5  # The child itself kills a command, a second after SIGTERM.
_EXIT_S = 10.0
_STALL_S = 5.0
_SIGNAL_LAG_S = 0.25  # Between the processes that one `systemctl stop` signals.
_MOST_RESTARTS = 5  # After these a job runs alone, or a long one might never outlast its neighbours' faults.
_BUSY_CPU_S = 0.05
_SIGNALLED = Ending("released", "the signal that stops the worker also ended its subprocess")


@dataclass(frozen=True, kw_only=True)
class Lifespan:
    max_jobs: int | None = None
    max_memory: int | None = None
    reload: bool = False


@dataclass
class CannotStart(Exception):
    reason: str
    trace: str = ""
    is_misuse: bool = False
    """Whether the command line names something that cannot be served."""
    was_killed: bool = False
    at_import: bool = False


def _runs_alone(delivery: Delivery) -> bool:
    return delivery.is_suspect or delivery.restarts >= _MOST_RESTARTS


class Child(Slots):
    def __init__(
        self,
        owner: Dispatcher,
        setup: Setup,
        lifespan: Lifespan,
        again: deque[Delivery],
        watcher: Watcher,
        on_ready: Callable[[], None],
    ) -> None:
        """`again` has the jobs that the last child left unfinished, and gets those that this one leaves."""
        self.process = Process(owner.options.concurrency, write_bytecode=not lifespan.reload)
        super().__init__(owner, self.process.board)
        self._dispatcher, self._setup, self._lifespan = owner, setup, lifespan
        self._again, self._watcher, self._on_ready = again, watcher, on_ready
        self.jobs_started = 0
        self.broken: CannotStart | None = None
        self.died = False
        """Whether it ended without being told to."""
        self.is_leaving = False
        """Whether it was told to exit or abort, or has died."""
        self._is_loaded = self._is_gone = self._is_aborted = self._was_signalled = self._has_lone_job = False
        self._kill_at = math.inf
        self._moved_at, self._jobs_when_moved = monotonic(), 0
        self._cpu_s_when_asked: dict[int, float] = {}
        self._busy_thread: int | None = None

    async def live(self) -> int:
        """Return its exit code, once all that it started is gone and its jobs are dealt with."""
        async with self.attached(self.process.link, self.process.feed):
            self._feed.send(json.dumps(self._setup))  # JSON, since arguments need not be UTF-8.
            code = await self.process.wait()
            self.died = not self.is_leaving
            self.is_retiring = self.is_leaving = self._is_gone = True
            self._dispatcher.refill()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.link.closed.wait(), UNWIND_S)  # for its last words
        if self.manifest and self.died:
            _log.error("process %d %s", self.process.pid, describe_exit(code))
        self._judge(code)
        return code

    # Handing out.

    @property
    def room(self) -> int:
        if self._again or self._stops or self._has_lone_job:
            return 0
        return min(super().room, (self._lifespan.max_jobs or 2**63) - self.jobs_started)

    def hand(self, deliveries: Sequence[Delivery]) -> None:
        super().hand(deliveries)
        self.jobs_started += len(deliveries)
        if self.jobs_started == self._lifespan.max_jobs:
            self._recycle(f"it has run {self.jobs_started} jobs")

    def _hand_again(self) -> None:
        while self._again and super().room and not (self._stops or self._has_lone_job):
            delivery = self._again[0]
            if delivery.loss:
                settle([self._again.popleft()], RELEASED)
            elif _runs_alone(delivery) and self.running:
                return
            else:
                self._has_lone_job = _runs_alone(delivery)
                self.hand([self._again.popleft()])

    def _after_news(self) -> None:
        if not self.running:
            self._has_lone_job = False
        most = self._lifespan.max_memory
        if (
            most
            and self.jobs_started
            and not self.is_retiring
            and (used := self.process.memory_bytes()) > most
        ):
            self._recycle(f"it uses {used / 2**20:.0f} MiB")
        if self._again:
            self._hand_again()
        if self.is_retiring and not self.running:
            self._dismiss()
        super()._after_news()

    # Leaving.

    def _recycle(self, why: str) -> None:
        _log.info("process %d is replaced once its jobs are over: %s", self.process.pid, why)
        self.is_retiring = True

    def _dismiss(self) -> None:
        if not self.is_leaving and (self.manifest or not self._is_loaded):
            self.is_leaving = True
            self._kill_at = monotonic() + (_EXIT_S if self._is_loaded else 0)
            self.link.send("exit")
        elif self._kill_at == math.inf:
            self._kill_at = monotonic() + _EXIT_S  # Its start-up hooks are running.

    def abort(self) -> None:
        if not self._is_aborted:
            self.is_retiring = self.is_leaving = self._is_aborted = True
            self._kill_at = min(self._kill_at, monotonic() + UNWIND_S)
            self.link.send("abort")

    def tick(self, now: float) -> None:
        if not self._is_aborted:
            was_asking = bool(self._stops)
            super().tick(now)
            if self._stops and not was_asking:
                self._cpu_s_when_asked = self.process.cpu_s_by_thread()
            self._watch_for_stall(now)
        if now >= self._kill_at and not self._is_gone:
            self._kill_at = math.inf
            if self._stops:
                self._busy_thread = self._find_busy_thread()
            elif self._is_loaded and not self._is_aborted:
                _log.warning("process %d did not exit within %g s, and is killed", self.process.pid, _EXIT_S)
            self.is_leaving = True
            self.process.kill()

    def _watch_for_stall(self, now: float) -> None:
        """A task or a thread that an earlier job left can freeze the process, with no job to time out."""
        jobs = self.running.items()
        is_waiting = bool(jobs) and not any(self._started_at(slot) and not it.has_ended for slot, it in jobs)
        if not is_waiting or self.jobs_started != self._jobs_when_moved:
            self._moved_at, self._jobs_when_moved = now, self.jobs_started
        elif now > self._moved_at + _STALL_S:
            _log.error("process %d is replaced: it is frozen, though no job runs in it", self.process.pid)
            self.abort()

    def _press(self, now: float) -> None:
        if self.is_leaving:
            return
        is_command = bool(self._setup.command)
        stopped = [slot for slot, stop in self._stops.items() if stop.stopped]
        if stopped and not self.process.has_strays(among_subprocesses=not is_command):
            for slot in stopped:
                self._blame(slot, self._stops[slot].ending)
            self._after_news()
        if any(now > it.asked_at + (_COMMAND_ASK_S if is_command else ASK_S) for it in self._stops.values()):
            _log.warning("process %d is replaced, to stop a job at its time limit", self.process.pid)
            self.abort()

    # Blame.

    def _judge(self, code: int) -> None:
        self._settle_unreported()
        crash = Ending("crashed", f"its process {describe_exit(code)}")
        why = crash.error if not self._is_aborted else "its process was stopped"
        was_encoding = [slot for slot in self.running if self._give_up_on_result(slot, why)]
        self.running = {slot: delivery for slot, delivery in self.running.items() if not delivery.has_ended}
        started = [slot for slot in self.running if self._started_at(slot) or self._has_lone_job]
        if self._stops:
            guilty = {slot: it.ending for slot, it in self._stops.items() if self._was_running(slot, started)}
            is_unexplained = not guilty
        else:
            is_clear = len(started) == 1 and not (self._is_aborted or was_encoding)
            guilty = {started[0]: crash} if is_clear else {}
            is_unexplained = not guilty and not self._is_aborted
        for slot, ending in guilty.items():
            self._blame(slot, ending)
        # The job that started last is the likeliest cause.
        for slot in sorted(self.running, key=self._started_at):
            delivery = self._vacate(slot)
            delivery.restarts += 1
            delivery.is_suspect = delivery.is_suspect or (is_unexplained and slot in started)
            self._again.appendleft(delivery)
            if slot in started and not self._dispatcher.stopping.is_set():
                self._watcher([delivery], Ending("restarted", f"{why}; no attempt is spent"))

    def _was_running(self, slot: int, started: list[int]) -> bool:
        """Whether a job passed its limit by itself, and was not starved by a neighbour."""
        if self._stops[slot].noticed or len(started) == 1:
            return True
        threads = [self._board[each * CELLS_PER_SLOT + THREAD] for each in started]
        own = self._board[slot * CELLS_PER_SLOT + THREAD]
        return own == self._busy_thread and threads.count(own) == 1

    def _find_busy_thread(self) -> int | None:
        """In a frozen process, it is the one that holds the interpreter's lock, unless several are busy."""
        before = self._cpu_s_when_asked
        used = {
            thread: cpu_s - before.get(thread, 0) for thread, cpu_s in self.process.cpu_s_by_thread().items()
        }
        least = max(_BUSY_CPU_S, max(used.values(), default=0) / 5)
        busy = [thread for thread, cpu_s in used.items() if cpu_s >= least]
        return busy[0] if len(busy) == 1 else None

    def _blame(self, slot: int, ending: Ending) -> None:
        if (delivery := self._vacate(slot)).is_suspect:
            for other in self._again:
                other.is_suspect = False
        settle([delivery], ending)

    # What only a child says.

    def on_loaded(self, pid: int) -> None:
        self._is_loaded = True
        self.process.started(pid)

    def on_ready(self, manifest: list[Any]) -> None:
        self.process.note_helpers()
        super().on_ready(manifest)
        self._on_ready()

    def on_broken(self, reason: str, trace: str) -> None:
        self.broken = CannotStart(reason, trace, is_misuse=not trace, at_import=not self._is_loaded)
        self.is_leaving = True
        self._kill_at = min(self._kill_at, monotonic() + UNWIND_S)

    def on_noticed(self, ticket: list[int], stack: str) -> None:
        if not self._is_aborted:  # So late, it shows that something has been starving the job.
            super().on_noticed(ticket, stack)

    def on_signalled(self) -> None:
        if not self._is_aborted:
            self._was_signalled = self.is_retiring = True

    def on_failed(self, slot: int, fields: list[Any]) -> None:
        ending = Ending(*fields)
        if ending.outcome == "failed" and (
            ending.by_signal or self._dispatcher.has_signal or self.is_retiring
        ):
            self._dispatcher.spawn(self._settle_unless_signalled(self._vacate(slot), ending))
        else:
            super().on_failed(slot, fields)

    async def _settle_unless_signalled(self, delivery: Delivery, ending: Ending) -> None:
        """systemd signals every process of a service, so it fails the jobs that wait for a subprocess."""
        await asyncio.sleep(_SIGNAL_LAG_S)
        is_blameless = self._dispatcher.stopping.is_set() and (ending.by_signal or self._was_signalled)
        settle([delivery], _SIGNALLED if is_blameless else ending)
