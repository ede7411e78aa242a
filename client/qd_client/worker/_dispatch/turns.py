"""Taking from several logs, which share the slots.

A log that may have work is *asked*, in its turn, by a take that does not wait. Slots are kept for the answer,
but only for a moment, so a log that hangs holds up no other. A log that had nothing has a *lookout* instead:
a waiting take of one message, for which no slot is kept. A log that is down is only pinged.

So a message can arrive when no slot is free. It gets the next one, or is released if none comes soon.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from qd_client import ClientClosed, DiskFull, QdError, Unreachable
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.worker._dispatch.leases import Delivery, settle
from qd_client.worker._dispatch.source import BURST_WAIT_S, WAIT_S, Source
from qd_client.worker._dispatch.taking import MOST_TAKES, NO_ROOM, PARTING_S, Taking, largest_take
from qd_client.worker._endings import RELEASED
from qd_client.worker._link import Manifest

if TYPE_CHECKING:
    from qd_client.worker._dispatch.dispatcher import Dispatcher

_LEAST_KEPT_S, _MOST_KEPT_S = 0.2, 2.0  # For how long slots are kept for an answer.
_WITHOUT_SLOT_S = 0.5
_FULL_S = 0.04  # Between short jobs the lookouts stay, which saves two requests for each job and idle log.
_REFUSED_PAUSE_S = 2.0
_ANSWER_S = 3.0


class _Asked(NamedTuple):
    most: int
    kept_until: float


class _Log:
    """Where one log stands."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.identity: object = self
        """The same for two addresses of one log, which so have one share."""
        self.has_answered = False
        self.pause: asyncio.Task[None] | None = None
        """Nothing is taken while it lasts."""
        self.is_idle = False
        self.asked: dict[asyncio.Task[None], _Asked] = {}
        self.lookout: asyncio.Task[None] | None = None
        self.kept_s = _LEAST_KEPT_S
        self.drained_at: int | None = None
        """In a burst: how many messages had arrived from all logs when this one had no more."""

    @property
    def is_open(self) -> bool:
        # A take could overtake a hold, which may have to wait for the job's progress or be sent again.
        return not (self.pause or self.source.schedules.holds_takes or self.source.leases.holding)

    def stop_looking(self) -> None:
        if self.lookout:
            self.lookout.cancel()
        self.lookout, self.is_idle = None, False


class FromSeveralLogs(Taking):
    silence_s = PARTING_S
    closing_s = 1.0

    def __init__(self, owner: "Dispatcher") -> None:
        super().__init__(owner)
        self._logs = [_Log(source) for source in owner.sources]
        self._most_takes = 1 if self._is_burst else MOST_TAKES
        self._manifest: Manifest | None = None
        self._served: defaultdict[object, int] = defaultdict(int)
        """Jobs by the identity of their log. The one with the fewest has the turn."""
        self._least_served = 0
        """That of the latest turn. A log that was idle or down starts here, and has saved up no turns."""
        self._waiting: list[Delivery] = []
        """Those that have no slot yet, oldest first."""
        self._arrivals = 0
        self._had_room_at = monotonic()
        for log in self._logs:
            self._pause(log, partial(self._greet, log))

    def declare(self, manifest: Manifest) -> None:
        self._manifest = manifest
        for log in self._logs:
            if log.has_answered:
                log.source.schedules.declare(manifest)

    def answering(self) -> Sequence[Source]:
        return [log.source for log in self._logs if log.has_answered and log.source.is_up]

    def stop_waiting(self) -> None:
        for log in self._logs:
            log.stop_looking()
            while log.asked:
                log.asked.popitem()[0].cancel()

    def refill(self) -> None:
        if self._owner.stopping.is_set():
            self.stop_waiting()
            waiting, self._waiting = self._waiting, []
            settle(waiting, RELEASED)
            return
        now = monotonic()
        if self._waiting:
            self._seat(now)
        if room := self._owner.room():
            self._had_room_at = now
            self._ask_in_turns(room, now)
            for log in self._logs:
                if log.is_idle and not (log.lookout or log.asked) and log.is_open:
                    log.lookout = self._owner.spawn(self._look_out(log))
        elif now > self._had_room_at + _FULL_S:
            for log in self._logs:
                log.stop_looking()
        if self._is_burst:
            self._end_if_drained()

    # Turns.

    def _ask_in_turns(self, free: int, now: float) -> None:
        kept: dict[_Log, int] = {}
        for log in self._logs:
            in_time = [it.most for it in log.asked.values() if now < it.kept_until]
            free -= sum(in_time)
            if not log.is_idle and len(in_time) == len(log.asked) and log.is_open:
                kept[log] = sum(in_time)
        # A slow log has no more than its share of the slots waiting for it.
        slots = self._owner.slot_count
        share = math.ceil(slots / max(len(kept), 1))
        while free > 0 and (
            due := [log for log, count in kept.items() if count < share and len(log.asked) < self._most_takes]
        ):
            log = min(due, key=lambda it: self._served[it.identity])
            most = min(free, share - kept[log], largest_take(slots))
            self._least_served = self._count(log, most)
            log.asked[self._owner.spawn(self._ask(log, most))] = _Asked(most, now + log.kept_s)
            kept[log] += most
            free -= most

    def _count(self, log: _Log, jobs: int) -> int:
        """Return its count before these."""
        before = max(self._served[log.identity], self._least_served)
        self._served[log.identity] = before + jobs
        return before

    async def _ask(self, log: _Log, most: int) -> None:
        task, asked_at, taken = asyncio.current_task(), monotonic(), []
        assert task is not None
        try:
            taken = await log.source.take(most, 0, self._lease_s)
        except QdError as error:
            self._sit_out(log, error)
        else:
            if taken:  # Only this shows how long a commit takes there.
                log.kept_s = min(max(2 * (monotonic() - asked_at), _LEAST_KEPT_S), _MOST_KEPT_S)
            self._receive(log, taken)
        self._served[log.identity] -= most - len(taken)
        del log.asked[task]
        self.refill()

    async def _look_out(self, log: _Log) -> None:
        is_last_look, arrivals = self._is_burst and self._is_quiet(), self._arrivals
        try:
            taken = await log.source.take(1, BURST_WAIT_S if self._is_burst else WAIT_S, self._lease_s)
            if taken:
                self._count(log, 1)
            elif is_last_look:
                log.drained_at = None if await log.source.has_work_coming() else arrivals
        except QdError as error:
            self._sit_out(log, error)
        else:
            self._receive(log, taken)
        log.lookout = None
        self.refill()

    def _receive(self, log: _Log, taken: list[Delivery]) -> None:
        log.is_idle = not taken
        if taken:
            self._arrivals += len(taken)
            self._waiting += log.source.release_on_hold(taken)

    def _seat(self, now: float) -> None:
        left = self._owner.hand_out(self._waiting)
        overdue = [it for it in left if now > it.lease.taken_at + _WITHOUT_SLOT_S]
        self._waiting = left[len(overdue) :]
        for delivery in overdue:  # Its log has not had its turn.
            self._served[self._logs[delivery.lease.place.number].identity] -= 1
        settle(overdue, NO_ROOM)

    # Logs that cannot be served.

    def _sit_out(self, log: _Log, error: QdError) -> None:
        if isinstance(error, DiskFull):
            pause_s = log.source.refused.pause_after(error)
            if not log.pause:
                self._pause(log, partial(log.source.sit_out_full_disk, pause_s))
            return
        pause_s = self._note_failure(log, error)
        if not log.pause:
            self._pause(log, partial(self._greet, log, pause_s))

    def _note_failure(self, log: _Log, error: QdError) -> float:
        """Return how long to leave the log alone. If all refuse, waiting mends nothing, and it raises."""
        if isinstance(error, ClientClosed):
            raise error
        is_outage = isinstance(error, OUTAGES)
        others = [it.source.error for it in self._logs if it is not log]
        if not is_outage and all(it and not isinstance(it, OUTAGES) for it in others):
            raise error
        log.source.note_failure(error)
        log.source.schedules.note_failure()
        log.drained_at = None
        return PAUSE_S if is_outage else _REFUSED_PAUSE_S

    def _pause(self, log: _Log, until: Callable[[], Awaitable[None]]) -> None:
        async def pause() -> None:
            await until()
            log.pause, log.is_idle = None, False
            self.refill()

        log.pause = self._owner.spawn(pause())

    async def _greet(self, log: _Log, pause_s: float = 0) -> None:
        """Return once it answers."""
        source = log.source
        while True:
            await asyncio.sleep(pause_s)
            try:
                hello = await self._hello(log)
                break
            except QdError as error:
                pause_s = self._note_failure(log, error)
        if isinstance(source.error, OUTAGES):  # Only a take shows that a refusal is over.
            source.note_return()
        if (log_id := hello.get("log_id")) and log_id != log.identity:
            if twin := next((it for it in self._logs if it.identity == log_id), None):
                source.log.warning(
                    "this is the same log as %s, or a copy of its directory; the two get one share",
                    twin.source.place.daemon,
                )
            log.identity = log_id
        log.has_answered = True
        if self._manifest:
            source.schedules.declare(self._manifest)

    async def _hello(self, log: _Log) -> Args:
        """The client would take far longer than its `retry_for` to tell of a daemon that hangs."""
        settings = log.source.client._settings
        silence = Unreachable(f"cannot reach qd at {settings}: it does not answer")
        within_s = settings.retry_for_s + _ANSWER_S
        overdue = asyncio.get_running_loop().call_later(within_s, self._note_failure, log, silence)
        try:
            return await log.source.channel.request("hello", settings.hello)
        finally:
            overdue.cancel()

    # The end of a burst.

    def _is_quiet(self) -> bool:
        """Whether nothing that this worker holds can bring more work, to any log."""
        return all(host.manifest and not host.running for host in self._owner.hosts) and not any(
            log.source.leases.open for log in self._logs if not log.source.error
        )

    def _end_if_drained(self) -> None:
        if all(log.source.error or log.drained_at == self._arrivals for log in self._logs):
            if errors := [log.source.error for log in self._logs if log.source.error]:
                self._owner.fail(errors[0])
            else:
                self._owner.retire_all()
