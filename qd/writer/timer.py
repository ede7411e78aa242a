"""The one timer that wakes a writer for whatever is due next."""

import asyncio
from typing import Protocol

from qd.engine.commands.core import Engine
from qd.engine.tables.alarms import NEVER
from qd.writer.fetching import Fetcher
from qd.writer.scheduler import Scheduler
from qd.writer.space import Space
from qd.writer.waiters import Waiters
from qd.writer.watchers import Watchers

# The wall clock can be stepped, so a wait for it is checked this often.
_WALL_CHECK_MS = 1000


class _Writer(Protocol):
    engine: Engine
    space: Space
    fetcher: Fetcher
    scheduler: Scheduler
    waiters: Waiters
    watchers: Watchers

    def wake(self) -> None: ...


class Timer:
    __slots__ = ("_handle", "_loop", "_writer", "at")

    def __init__(self, writer: _Writer) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self._handle: asyncio.TimerHandle | None = None
        self.at = NEVER
        """From this time on something is due. The writer resets it when it sees to that."""

    def arm(self) -> None:
        writer = self._writer
        engine, waiters, watchers = writer.engine, writer.waiters, writer.watchers
        state = engine.state
        if writer.space.paused:
            return
        if state.queues_to_fire:
            writer.scheduler.start()
        at = NEVER
        if writer.space.timers_may_run:
            at = min(state.deadlines.soonest, state.idle_alarms.soonest, state.outcomes.soonest)
            if state.wall_alarms.times:
                at = min(at, state.now + min(state.wall_alarms.soonest - engine.wall, _WALL_CHECK_MS))
            if state.queues_to_tidy or state.flows.has_work:
                at = state.now
        # Even with no waiter left, since one that comes with a later deadline relies on this timer.
        at = min(at, waiters.deadlines.soonest, waiters.throttles.soonest, watchers.deadlines.soonest)
        if at <= state.now or ((state.queues_to_serve or watchers.due) and not writer.fetcher.busy):
            self.at = min(at, self.at)
            writer.wake()
        elif at < self.at:
            self.cancel()
            # Times are rounded down to the millisecond, and nothing should happen early.
            self.at, self._handle = at, self._loop.call_later((at - state.now + 1) / 1000, self._ring)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()

    def _ring(self) -> None:
        self.at = 0
        self._writer.wake()
