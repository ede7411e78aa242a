"""The messages that a worker holds, and its dealings with the daemon from their take to their settling."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from qd_client import LeaseLost, NotFound, QdError
from qd_client import _requests as requests
from qd_client._channel import Channel
from qd_client._flows.parts import Step
from qd_client._lost_results import is_lost
from qd_client._patience import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.worker._endings import DONE, Ending, Place, PlacedLog, Report
from qd_client.worker._jobs import type_and_version
from qd_client.worker._results import Ack, Result, is_kept

_RESEND_S = 600  # For this long, `once` makes the answer to a resend that of the first try.
_CHECK_EVERY_S = 1.0
_CHECKS_PER_S = 50
_SMALL_RESULT = 4096
_REPLACED = Ending("lease_lost", "could not settle it: its lease had ended, and a newer job has replaced it")
_CANCELLED = Ending("cancelled", "could not settle it: it was cancelled, and will not run again")
_LOST = Ending("lease_lost", "could not settle it: its lease had ended, and it may run again")

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Lease:
    """What one take returned."""

    extending = False

    def __init__(self, result: Args, keeper: "Leases") -> None:
        self.keeper, self.place = keeper, keeper.place
        self.id: int = result["lease"]
        self.queue: str = result["queue"]
        self.log_id: str | None = result["log_id"]
        self.length_ms: int = result["lease_ms"]
        self.taken_at = self.renewed_at = monotonic()
        self.reporting: dict[int, asyncio.Task[None]] = {}
        """By message id, for those whose progress is on its way."""
        self.unsettled = {message["id"]: Delivery(self, message) for message in result["messages"]}


class Delivery:
    """One message that the worker holds."""

    duration_s = 0.0
    has_ended = False
    loss: Ending | None = None
    """Set once the daemon has said that the lease no longer holds it."""
    tell: Callable[[str], None] | None = None
    """Sets its handler's `stop_reason`, once that has run for a moment."""
    progress: str | None = None
    """The latest, until it is sent."""
    result: Result | None = None
    """Of a kept job, once it is done."""
    members: Sequence[Step] = ()
    """The puts that go with its ack."""
    restarts = 0
    is_suspect = False
    """Whether it may be the one that crashed or froze a process."""

    def __init__(self, lease: Lease, message: Args) -> None:
        self.lease, self.message = lease, message
        self.id: int = message["id"]
        self.attempt: int = message["attempt"]
        self.tenant: str | None = message.get("tenant")
        self.type, self.version = type_and_version(message)

    def report(self, ending: Ending) -> Report:
        queue, daemon = self.lease.queue, self.lease.place.daemon
        return Report(queue, self.type, self.id, self.attempt, self.tenant, self.duration_s, daemon, ending)


def _settles_alone(delivery: Delivery, ending: Ending) -> bool:
    """Whether it may well end otherwise than the rest."""
    if ending is not DONE:
        return "key" in delivery.message
    result = delivery.result
    return result is not None and (len(result) > _SMALL_RESULT or is_lost(result) or bool(delivery.members))


Watcher = Callable[[Sequence[Delivery], Ending], None]
"""Is told how attempts ended, once the daemon has confirmed it."""


def settle(deliveries: Sequence[Delivery], ending: Ending) -> None:
    """Each with its own log. One request for each lease, but for those that need their own."""
    by_lease: dict[Lease, list[Delivery]] = {}
    for delivery in deliveries:
        delivery.has_ended, delivery.tell, keeper = True, None, delivery.lease.keeper
        if delivery.loss:
            keeper._close([delivery], delivery.loss)
        elif ending.holds_tenant:
            keeper.holding.add(delivery)
            keeper._spawn(keeper._hold(delivery, ending))
        elif _settles_alone(delivery, ending):
            keeper._spawn(keeper._settle([delivery], ending))
        else:
            by_lease.setdefault(delivery.lease, []).append(delivery)
    for lease, together in by_lease.items():
        lease.keeper._spawn(lease.keeper._settle(together, ending))


class Leases:
    """Those of one log."""

    def __init__(
        self,
        channel: Channel,
        place: Place,
        spawn: Spawn,
        watcher: Watcher,
        after_hold: Callable[[], None],
        quiet_s: float,
    ) -> None:
        """`quiet_s` is how long a request may wait for the daemon before that is logged."""
        self._channel, self._spawn, self._watcher, self._quiet_s = channel, spawn, watcher, quiet_s
        self.place, self._after_hold = place, after_hold
        self.open: set[Lease] = set()
        self._waiting_since: dict[object, float] = {}
        self.is_stuck = False
        self.holding: set[Delivery] = set()
        """Those that put their tenant on hold, until the daemon has answered."""

    def add(self, result: Args) -> list[Delivery]:
        self.open.add(lease := Lease(result, self))
        return list(lease.unsettled.values())

    def split_by_hold(self, deliveries: list[Delivery]) -> tuple[list[Delivery], list[Delivery]]:
        """Of one take: those that may run, and those that have crossed their tenant's hold on the way."""
        held = {each.tenant for each in self.holding if each.lease.queue == deliveries[0].lease.queue}
        free = [each for each in deliveries if each.tenant not in held]
        return free, [each for each in deliveries if each.tenant in held]

    def tick(self, now: float) -> None:
        for lease in self.open:
            # At a third of its length, so that one extension may fail.
            if not lease.extending and now >= lease.renewed_at + lease.length_ms / 3000:
                lease.extending = True
                self._spawn(self._extend(lease))
        was_stuck, self.is_stuck = self.is_stuck, self.unanswered_s(now) > max(self._quiet_s, 1)
        if self.is_stuck and not was_stuck:
            PlacedLog(self.place).warning(
                "cannot settle jobs or extend leases, still trying: the daemon does not answer"
            )

    def unanswered_s(self, now: float) -> float:
        """How long the oldest request has waited."""
        return now - next(iter(self._waiting_since.values()), now)

    async def _extend(self, lease: Lease) -> None:
        try:
            args = {"lease": lease.id, "lease_ms": lease.length_ms}
            await self._outlast_outages("extend", args, 0, lease.log_id)
            lease.renewed_at = monotonic()
        except LeaseLost:
            for delivery in list(lease.unsettled.values()):
                await self._tell_of_loss(delivery)
            return
        except QdError:
            await asyncio.sleep(PAUSE_S)
        lease.extending = False

    async def watch_for_cancels(self) -> None:
        """`extend` speaks for the whole lease, and so misses a cancel of one of its messages."""
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            old = [lease for lease in self.open if lease.taken_at < monotonic() - _CHECK_EVERY_S / 2]
            for delivery in [each for lease in old for each in lease.unsettled.values()]:
                if not (delivery.has_ended or delivery.loss):
                    if await self._is_gone(delivery):
                        await self._tell_of_loss(delivery)
                    await asyncio.sleep(1 / _CHECKS_PER_S)

    async def _is_gone(self, delivery: Delivery) -> bool:
        """Ask without a write or a read of the body: nothing can be released twice, so this always fails."""
        release = "release", {"lease": delivery.lease.id, "ids": [delivery.id]}
        try:
            await self._outlast_outages("atomic", {"ops": [release, release]}, 0, delivery.lease.log_id)
        except QdError as error:
            return isinstance(error, LeaseLost) and not error.index
        return False

    async def _tell_of_loss(self, delivery: Delivery) -> None:
        if not (delivery.has_ended or delivery.loss):
            loss = await self._explain_loss(delivery)
            if not delivery.has_ended:
                delivery.loss = loss
                if delivery.tell:
                    delivery.tell(loss.outcome)

    async def _explain_loss(self, delivery: Delivery) -> Ending:
        """Once the lease may have run out, a message that is gone may have been done by another worker."""
        lease = delivery.lease
        is_current = monotonic() < lease.renewed_at + lease.length_ms / 1000
        if is_current or is_kept(delivery.message):
            with suppress(QdError):
                message = await self._look_up(lease, id=delivery.id)
                if message.get("outcome") == "cancelled" or (is_current and not message):
                    return _CANCELLED
                if message.get("outcome") == "replaced":
                    return _REPLACED
        return _LOST

    async def _look_up(self, lease: Lease, **which: object) -> Args:
        """The message, which is empty if there is none."""
        try:
            found = await self._channel.request("get", {"queue": lease.queue, **which}, 0, lease.log_id)
        except NotFound:
            return {}
        return dict(found["message"])

    def report(self, delivery: Delivery, progress: str) -> None:
        """One request at a time for each job, so that none overtakes another."""
        delivery.progress, reporting = progress, delivery.lease.reporting
        if not (delivery.has_ended or delivery.id in reporting):
            reporting[delivery.id] = self._spawn(self._report(delivery))

    async def _report(self, delivery: Delivery) -> None:
        lease = delivery.lease
        while delivery.progress is not None:
            args, delivery.progress = {"lease": lease.id, "id": delivery.id, "value": delivery.progress}, None
            with suppress(QdError):  # The job matters more.
                await self._outlast_outages("progress", args, 0, lease.log_id)
        del lease.reporting[delivery.id]

    async def _hold(self, delivery: Delivery, ending: Ending) -> None:
        """Alone, since a release holds the tenants of all that it names."""
        await self._settle([delivery], ending)
        self.holding.remove(delivery)
        self._after_hold()

    async def _settle(self, deliveries: list[Delivery], ending: Ending) -> None:
        if reporting := deliveries[0].lease.reporting:
            await asyncio.gather(*(reporting[each.id] for each in deliveries if each.id in reporting))
        try:
            ending = await self._send(deliveries, ending)
        except QdError as error:
            # One that was cancelled, or whose result is refused, keeps the others from being settled.
            if len(deliveries) > 1 and (isinstance(error, LeaseLost) or ending is DONE):
                for delivery in deliveries:
                    self._spawn(self._settle([delivery], ending))
                return
            if isinstance(error, LeaseLost):
                ending = await self._explain_loss(deliveries[0])
            else:
                reason = f"could not settle it as {ending.outcome}, so it runs again when its lease ends"
                ending = Ending("lease_lost", f"{reason}: {error}", ending.trace)
        self._close(deliveries, ending)

    async def _send(self, deliveries: list[Delivery], ending: Ending) -> Ending:
        """Return how they have ended."""
        first, (op, options) = deliveries[0], ending.request()
        lease = first.lease
        args = {"lease": lease.id, "ids": [each.id for each in deliveries], **options}
        if op != "ack" and "key" in first.message:
            return await self._hand_back_keyed(first, op, args, ending)
        if op == "ack" and len(deliveries) == 1 and first.result is not None:
            return await self._ack_with_result(first, Ack(first.message, args, first.result, first.members))
        if op == "ack" and any(each.result is not None for each in deliveries):
            acks = [
                ("ack", args | requests.to_wire(ids=[each.id], result=each.result)) for each in deliveries
            ]
            op, args = "atomic", {"ops": acks}
        await self._outlast_outages(op, args, _RESEND_S, lease.log_id)
        return ending

    async def _ack_with_result(self, delivery: Delivery, ack: Ack) -> Ending:
        while True:
            try:
                await self._outlast_outages(*ack.request(), _RESEND_S, delivery.lease.log_id)
            except QdError as refusal:
                if failure := ack.retreat(refusal):
                    return await self._send([delivery], failure)
            else:
                return ack.ending

    async def _hand_back_keyed(self, delivery: Delivery, op: str, args: Args, ending: Ending) -> Ending:
        """The reply does not tell whether a follow-up has replaced it, but who holds its key next does."""
        lease = delivery.lease
        # They leave in one write, so the follow-up cannot be done and gone before the look.
        refusal, holder = await asyncio.gather(
            self._outlast_outages(op, args, _RESEND_S, lease.log_id),
            self._look_up(lease, key=delivery.message["key"]),
            return_exceptions=True,
        )
        if refusal:
            raise refusal
        if isinstance(holder, dict) and holder and holder["id"] != delivery.id:
            with suppress(QdError):
                message = await self._look_up(lease, id=delivery.id)
                if not message or message.get("outcome") == "replaced":
                    return ending.replaced()
        return ending

    async def _outlast_outages(self, op: str, args: Args, resend_s: float, log_id: str | None) -> None:
        """The daemon renews open leases when it returns, so their jobs need not run again."""
        self._waiting_since[key := object()] = monotonic()
        try:
            while True:
                try:
                    await self._channel.request(op, dict(args), resend_s, log_id, traced=False)
                    return
                except OUTAGES:
                    await asyncio.sleep(PAUSE_S)
        finally:
            del self._waiting_since[key]

    def _close(self, deliveries: list[Delivery], ending: Ending) -> None:
        lease = deliveries[0].lease
        for delivery in deliveries:
            del lease.unsettled[delivery.id], delivery.message
            delivery.result, delivery.members = None, ()
        if not lease.unsettled:
            self.open.discard(lease)
        self._watcher(deliveries, ending)
