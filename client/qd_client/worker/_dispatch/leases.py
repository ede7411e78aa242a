"""The messages that a worker holds, and its dealings with the daemon from their take to their settling."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from qd_client import LeaseLost, NotFound, QdError
from qd_client._channel import Channel
from qd_client._holding import OUTAGES, PAUSE_S
from qd_client._requests import Args
from qd_client.worker._endings import LOGGER, Ending, Report
from qd_client.worker._jobs import type_and_version

_log = logging.getLogger(LOGGER)
_RESEND_S = 600  # For this long, `once` makes the answer to a resend that of the first try.
_CHECK_EVERY_S = 1.0
_CHECKS_PER_S = 50
_CANCELLED = Ending("cancelled", "could not settle it: it was cancelled, and will not run again")
_LOST = Ending("lease_lost", "could not settle it: its lease had ended, and it may run again")

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Lease:
    """What one take returned."""

    extending = False

    def __init__(self, result: Args) -> None:
        self.id: int = result["lease"]
        self.queue: str = result["queue"]
        self.log_id: str | None = result["log_id"]
        self.length_ms: int = result["lease_ms"]
        self.taken_at = self.renewed_at = monotonic()
        self.unsettled = {message["id"]: Delivery(self, message) for message in result["messages"]}


class Delivery:
    """One message that the worker holds."""

    duration_s = 0.0
    has_ended = False
    loss: Ending | None = None
    """Set once the daemon has said that the lease no longer holds it."""
    tell: Callable[[str], None] | None = None
    """Sets its handler's `stop_reason`, once that has run for a moment."""
    restarts = 0
    is_suspect = False
    """Whether it may be the one that crashed or froze a process."""

    def __init__(self, lease: Lease, message: Args) -> None:
        self.lease, self.message = lease, message
        self.id: int = message["id"]
        self.attempt: int = message["attempt"]
        self.type, self.version = type_and_version(message)

    def report(self, ending: Ending) -> Report:
        return Report(self.lease.queue, self.type, self.id, self.attempt, self.duration_s, ending)


Watcher = Callable[[Sequence[Delivery], Ending], None]
"""Is told how attempts ended, once the daemon has confirmed it."""


class Leases:
    def __init__(self, channel: Channel, spawn: Spawn, watcher: Watcher, quiet_s: float) -> None:
        """`quiet_s` is how long a request may wait for the daemon before that is logged."""
        self._channel, self._spawn, self._watcher, self._quiet_s = channel, spawn, watcher, quiet_s
        self.open: set[Lease] = set()
        self._waiting_since: dict[object, float] = {}
        self.is_stuck = False

    def add(self, result: Args) -> list[Delivery]:
        self.open.add(lease := Lease(result))
        return list(lease.unsettled.values())

    def tick(self, now: float) -> None:
        for lease in self.open:
            # At a third of its length, so that one extension may fail.
            if not lease.extending and now >= lease.renewed_at + lease.length_ms / 3000:
                lease.extending = True
                self._spawn(self._extend(lease))
        oldest = next(iter(self._waiting_since.values()), now)
        was_stuck, self.is_stuck = self.is_stuck, now - oldest > max(self._quiet_s, 1)
        if self.is_stuck and not was_stuck:
            _log.warning("cannot settle jobs or extend leases, still trying: the daemon does not answer")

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
        if monotonic() < lease.renewed_at + lease.length_ms / 1000:
            with suppress(QdError):
                try:
                    await self._channel.request(
                        "get", {"queue": lease.queue, "id": delivery.id}, 0, lease.log_id
                    )
                except NotFound:
                    return _CANCELLED
        return _LOST

    def settle(self, deliveries: Sequence[Delivery], ending: Ending) -> None:
        """With one request for each lease."""
        by_lease: dict[Lease, list[Delivery]] = {}
        for delivery in deliveries:
            delivery.has_ended, delivery.tell = True, None
            if delivery.loss:
                self._close([delivery], delivery.loss)
            else:
                by_lease.setdefault(delivery.lease, []).append(delivery)
        for together in by_lease.values():
            self._spawn(self._settle(together, ending))

    async def _settle(self, deliveries: list[Delivery], ending: Ending) -> None:
        lease, (op, options) = deliveries[0].lease, ending.request()
        args = {"lease": lease.id, "ids": [each.id for each in deliveries], **options}
        try:
            await self._outlast_outages(op, args, _RESEND_S, lease.log_id)
        except LeaseLost:
            if len(deliveries) > 1:  # One that was cancelled keeps the others from being settled.
                for delivery in deliveries:
                    self._spawn(self._settle([delivery], ending))
                return
            ending = await self._explain_loss(deliveries[0])
        except QdError as error:
            reason = f"could not settle it as {ending.outcome}, so it runs again when its lease ends: {error}"
            ending = Ending("lease_lost", reason, ending.trace)
        self._close(deliveries, ending)

    async def _outlast_outages(self, op: str, args: Args, resend_s: float, log_id: str | None) -> None:
        """The daemon renews open leases when it returns, so their jobs need not run again."""
        self._waiting_since[key := object()] = monotonic()
        try:
            while True:
                try:
                    await self._channel.request(op, dict(args), resend_s, log_id)
                    return
                except OUTAGES:
                    await asyncio.sleep(PAUSE_S)
        finally:
            del self._waiting_since[key]

    def _close(self, deliveries: list[Delivery], ending: Ending) -> None:
        lease = deliveries[0].lease
        for delivery in deliveries:
            del lease.unsettled[delivery.id], delivery.message
        if not lease.unsettled:
            self.open.discard(lease)
        self._watcher(deliveries, ending)
