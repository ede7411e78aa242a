"""One host as the dispatcher sees it: which job is in which slot, and which is past its time limit."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from socket import socket
from time import monotonic
from typing import Any, Protocol

from qd_client._flows.parts import Step
from qd_client.worker._dispatch.leases import Delivery, settle
from qd_client.worker._endings import DONE, RELEASED, Ending
from qd_client.worker._jobs import StopReason
from qd_client.worker._link import (
    CELLS_PER_SLOT,
    DONE_AT,
    RESULT_FOLLOWS,
    STARTED_AT,
    Board,
    DispatcherEnd,
    Manifest,
)
from qd_client.worker._results import NULL, Result, is_kept, lost

ASK_S = 0.5
"""How long a job has to stop by itself, once it is asked to."""
UNWIND_S = 1.0
"""And then to unwind, once it is interrupted."""


@dataclass(frozen=True, kw_only=True)
class Options:
    concurrency: int = 1
    lease: float | None = None
    time_limit: float | None = None
    grace: float | None = None
    burst: bool = False


class Owner(Protocol):
    options: Options

    def serve(self, manifest: Manifest) -> None: ...

    def declare(self, manifest: Manifest) -> None: ...

    def refill(self) -> None: ...


@dataclass
class Stop:
    """A job that was asked to stop."""

    asked_at: float
    ending: Ending
    noticed: bool = False
    stopped: bool = False


class Slots(ABC):
    def __init__(self, owner: Owner, board: Board) -> None:
        self._owner, self._board = owner, board
        self.link, self._feed = DispatcherEnd(self._receive), DispatcherEnd(self._receive)
        self.manifest: Manifest | None = None
        self.running: dict[int, Delivery] = {}
        self.is_retiring = False
        self._stops: dict[int, Stop] = {}
        self._free = list(range(owner.options.concurrency))
        self._limits: dict[tuple[str, str | None, str], float | None] = {}

    @asynccontextmanager
    async def attached(self, link: socket, feed: socket) -> AsyncIterator[None]:
        with closing(self.link), closing(self._feed):
            await self._feed.attach(feed)
            await self.link.attach(link)
            yield

    @property
    def room(self) -> int:
        """How many more jobs it can start now."""
        return len(self._free) if self.manifest and not self.is_retiring else 0

    def hand(self, deliveries: Sequence[Delivery]) -> None:
        board, running = self._board, self.running
        for lease, together in groupby(deliveries, attrgetter("lease")):
            slots, messages = [], []
            for delivery in together:
                running[slot := self._free.pop()] = delivery
                board[slot * CELLS_PER_SLOT + STARTED_AT] = board[slot * CELLS_PER_SLOT + DONE_AT] = 0.0
                slots.append(slot)
                messages.append(delivery.message)
            self._feed.send(lease.place, lease.id, lease.queue, lease.log_id, slots, messages)

    def retire(self) -> None:
        """Give it no more jobs, and let it go once those that it has are over."""
        self.is_retiring = True
        self._after_news()

    @abstractmethod
    def abort(self) -> None:
        """Interrupt its jobs, and release them once they have stopped."""

    def end_grace(self) -> None:
        """One without jobs is running its shutdown hooks, which have a time of their own."""
        if self.running:
            self.abort()

    def tick(self, now: float) -> None:
        self._settle_unreported()
        for slot, delivery in self.running.items():
            if delivery.has_ended:
                continue
            # Before the job has started, the link could overtake the feed.
            if not delivery.tell and self._started_at(slot):
                delivery.tell = partial(self.link.send, "tell", self._ticket(slot))
                if delivery.loss:
                    delivery.tell(delivery.loss.outcome)
            key = delivery.lease.queue, delivery.type, delivery.version
            limit, started_at = (
                self._limits.get(key) or self._owner.options.time_limit,
                self._started_at(slot),
            )
            if limit and started_at and now > started_at + limit:
                self._ask_to_stop(
                    slot, "time_limit", Ending("timed_out", f"stopped at the time limit of {limit:g} s")
                )
        if self._stops:
            self._press(now)

    def _ask_to_stop(self, slot: int, reason: StopReason, ending: Ending = RELEASED) -> None:
        if slot not in self._stops:
            self._stops[slot] = Stop(monotonic(), ending)
            self.link.send("stop", self._ticket(slot), reason)

    @abstractmethod
    def _press(self, now: float) -> None:
        """Use more force on the jobs that were asked to stop and have not."""

    def _ticket(self, slot: int) -> list[int]:
        delivery = self.running[slot]
        return [slot, delivery.lease.place.number, delivery.lease.id, delivery.id]

    def _started_at(self, slot: int) -> float:
        return self._board[slot * CELLS_PER_SLOT + STARTED_AT]

    def _settle_unreported(self) -> None:
        """A neighbour that freezes or crashes the host keeps it from reporting, but the board tells."""
        self._settle_done([slot for slot in self.running if self._board[slot * CELLS_PER_SLOT + DONE_AT]])

    def _settle_done(self, slots: list[int]) -> None:
        board, done = self._board, []
        for slot in slots:
            if (delivery := self.running.get(slot)) and not delivery.has_ended:
                first = slot * CELLS_PER_SLOT
                if delivery.result is None and is_kept(delivery.message):
                    if board[first + RESULT_FOLLOWS]:
                        continue
                    delivery.result = NULL
                delivery.duration_s = board[first + DONE_AT] - board[first + STARTED_AT]
                done.append(delivery)
        settle(done, DONE)
        if self._stops:
            for slot in slots:
                if slot not in self.running or self.running[slot].has_ended:
                    self._stops.pop(slot, None)

    def _give_up_on_result(self, slot: int, why: str) -> bool:
        """If its job is done and not yet settled, ack it with what there is. Return whether that was so."""
        delivery, first = self.running[slot], slot * CELLS_PER_SLOT
        if delivery.has_ended or not self._board[first + DONE_AT]:
            return False
        if delivery.result is None and is_kept(delivery.message) and self._board[first + RESULT_FOLLOWS]:
            delivery.result = lost(f"the job was done, but {why} before it had passed on the result")
        self._settle_done([slot])
        return True

    def _vacate(self, slot: int) -> Delivery:
        self._stops.pop(slot, None)
        self._free.append(slot)
        delivery, started_at = self.running.pop(slot), self._started_at(slot)
        delivery.duration_s, delivery.tell = started_at and monotonic() - started_at, None
        return delivery

    # What the host says.

    def _receive(self, messages: list[list[Any]]) -> None:
        for kind, *args in messages:
            getattr(self, f"on_{kind}")(*args)
        self._after_news()

    def _after_news(self) -> None:
        self._owner.refill()

    def on_ready(self, manifest: list[Any]) -> None:
        self.on_manifest(manifest)
        if not self.is_retiring:  # Else its code may be older than another host's.
            self._owner.declare(Manifest(*manifest))

    def on_manifest(self, manifest: list[Any]) -> None:
        self.manifest = Manifest(*manifest)
        self._limits = {
            (queue, type, version): limit for queue, type, version, limit in self.manifest.handlers
        }
        self._owner.serve(self.manifest)

    def on_progress(self, ticket: list[int], text: str) -> None:
        if ticket[0] in self.running and self._ticket(ticket[0]) == ticket:
            delivery = self.running[ticket[0]]
            delivery.lease.keeper.report(delivery, text)

    def on_result(self, slot: int, result: Result) -> None:
        if delivery := self.running.get(slot):
            delivery.result = result

    def on_member(self, slot: int, result: Result, members: list[Step]) -> None:
        if delivery := self.running.get(slot):
            delivery.result, delivery.members = result, members
            self._board[slot * CELLS_PER_SLOT + DONE_AT] = monotonic()

    def on_done(self, slots: list[int]) -> None:
        self._settle_done(slots)
        for slot in slots:
            if self.running.pop(slot, None):
                self._free.append(slot)

    def on_failed(self, slot: int, ending: list[Any]) -> None:
        if slot in self.running:
            settle([self._vacate(slot)], Ending(*ending))

    def on_noticed(self, ticket: list[int], stack: str) -> None:
        if (stop := self._stops.get(ticket[0])) and self._ticket(ticket[0]) == ticket:
            stop.noticed = True
            if stack and stop.ending.outcome == "timed_out":
                stop.ending = stop.ending._replace(trace=f"It was at:\n{stack}")

    def on_stopped(self, slot: int) -> None:
        if stop := self._stops.get(slot):
            stop.stopped = True
            self._press(monotonic())
