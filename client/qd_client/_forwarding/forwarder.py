"""The loop: take the outgoing batch, put a part of it with a receipt, and ack that part.

All that matters is in the two logs, so after any setback it starts over, just as a new run would. It never
gives a batch back by itself: a put of it may be on its way, from this forwarder or from another.
"""

import asyncio
import time
from collections.abc import Callable

from .._errors import (
    BadRequest,
    CannotForward,
    ClientClosed,
    DiskFull,
    LeaseLost,
    QueueFull,
    TooLarge,
    Unreachable,
)
from .._flows.graph import bytes_of
from .._patience import OUTAGES
from .._requests import Args
from . import outgoing
from .ends import End, Setback
from .outgoing import Outgoing, unexpired
from .parts import Parts
from .progress import Progress

_IDLE_WAIT_MS = 500  # Neither a delayed message nor a stop ends the wait.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 1
_FULL = (QueueFull, DiskFull)
_UNFIT = (TooLarge, BadRequest)


class Forwarder:
    def __init__(
        self, source: End, destination: End, batch: int, progress: Progress, is_stopped: Callable[[], bool]
    ) -> None:
        self._source, self._destination, self._batch_size = source, destination, batch
        self._progress, self._is_stopped = progress, is_stopped
        self._parts = Parts(batch)
        self._pause_s = _FIRST_PAUSE_S
        self._unanswered: set[int] = set()
        """The ids that this run has sent without learning whether they were stored."""
        self._overtaken: Args | None = None
        """The batch that the destination turned away, for the receipt of another."""

    def is_stopping(self) -> bool:
        return self._is_stopped() or self._source.is_closed or self._destination.is_closed

    async def run(self, burst: bool) -> None:
        while not self.is_stopping():
            try:
                await self._greet()
                await self._move_batches(burst)
                return
            except Setback as setback:
                await self._get_over(setback)

    async def _greet(self) -> None:
        source, destination = self._source, self._destination
        await source.greet()
        await destination.greet()
        if (source.log_id, source.queue) == (destination.log_id, destination.queue):
            raise CannotForward(
                f"the source and the destination are both {source.queue!r} in log {source.log_id}; "
                "name another daemon or queue"
            )
        try:
            await outgoing.try_rights(source, destination)
        except Setback as setback:
            if not isinstance(setback.error, _FULL):  # What it has stored already can still be acked.
                raise

    async def _move_batches(self, burst: bool) -> None:
        source, progress = self._source, self._progress
        while not self.is_stopping():
            if progress.wants_backlog:
                progress.note_backlog(await source.call("stats", queue=source.queue))
            wait_ms = 0 if burst else _IDLE_WAIT_MS
            if batch := await outgoing.take(source, self._destination, self._batch_size, wait_ms):
                await self._move(batch)
                continue
            self._go_on()
            if burst:
                progress.note_backlog(await source.call("stats", queue=source.queue), is_final=True)
                return

    async def _move(self, batch: Outgoing) -> None:
        """All of it, or until it must be taken again."""
        if batch.identity == self._overtaken:
            raise CannotForward(
                f"the destination has had later batches of {self._source.queue!r} from log "
                f"{self._source.log_id}, so this source is a copy of another's directory, or was rolled "
                "back. `qd backup` and `qd restore` make it a log of its own"
            )
        while batch.messages:
            part = self._parts.first_of(batch.messages, self._destination.limits)
            if done := await self._put(batch, part):
                await self._source.call("ack", lease=batch.lease, ids=[message["id"] for message in done])
                del batch.messages[: len(done)]
                self._progress.add(expired=len(done) - len(unexpired(done)))
                self._go_on()
            if batch.identity == self._overtaken or (batch.is_stale and (done or len(part) == 1)):
                return
            if not done and self.is_stopping():
                return

    async def _put(self, batch: Outgoing, part: list[Args]) -> list[Args]:
        """Returns the first messages of the batch that the source need no longer hold."""
        destination, began = self._destination, time.monotonic()
        ids = {message["id"] for message in unexpired(part)}
        if not ids:
            return part
        try:
            result = await destination.call("put", queue=destination.queue, **batch.put_of(part))
        except Setback as setback:
            if isinstance(setback.error, OUTAGES) and not isinstance(setback.error, Unreachable):
                self._unanswered |= ids
                self._parts.unanswered(len(part))
            await self._after_failed_put(setback, part)
            return []
        if standing := result.get("receipt"):
            return self._stored_before(batch, standing)
        self._unanswered -= ids
        self._parts.stored(len(part), (time.monotonic() - began) / destination.timeout_s)
        duplicates = len(result["duplicates"])
        self._progress.add(moved=len(ids) - duplicates, duplicates=duplicates)
        return part

    def _stored_before(self, batch: Outgoing, receipt: Args) -> list[Args]:
        last = receipt.pop("last")
        if receipt != batch.identity:
            self._overtaken = batch.identity  # Harmless if another forwarder has finished it meanwhile.
            self._unanswered.clear()
            return []
        stored = [message for message in batch.messages if message["number"] <= last]
        own = self._unanswered.intersection(message["id"] for message in unexpired(stored))
        self._unanswered -= own
        self._progress.add(moved=len(own))
        return stored

    async def _after_failed_put(self, setback: Setback, part: list[Args]) -> None:
        """Halving finds the message at fault, or what there is room for."""
        error, first = setback.error, part[0]
        if not isinstance(error, _FULL + _UNFIT):
            setback.message_id = first["id"]
            raise setback
        self._parts.refused(len(part))
        if len(part) > 1:
            return
        why = error.message if isinstance(error, _UNFIT) else await self._why_it_never_fits(first)
        if why:
            raise CannotForward(
                f"the destination refuses message {first['id']} of {self._source.queue!r}: {why}. It and "
                "those behind it stay at the source. Raise the destination's limit, or save the message with "
                "`qd get` and drop it with `qd cancel --force`; then forward again",
                first["id"],
            ) from error
        await self._wait_out(setback, f"room at the destination: {error.message}")

    async def _why_it_never_fits(self, message: Args) -> str | None:
        stats = await self._destination.call("stats", queue=self._destination.queue)
        limit, size = stats["settings"]["max_bytes"], bytes_of(message["body"])
        return f"its {size} bytes are over the queue's max_bytes of {limit}" if 0 < limit < size else None

    async def _get_over(self, setback: Setback) -> None:
        error, role = setback.error, setback.end.role
        if isinstance(error, ClientClosed):
            raise error
        if isinstance(error, LeaseLost):
            return  # Another forwarder was quicker, a message was cancelled, or another log is served now.
        if setback.is_bad_setup:
            raise Unreachable(f"the {role}: {error.message}") from error
        if isinstance(error, OUTAGES + _FULL):
            await self._wait_out(setback, f"the {role}: {error.message}")
            return
        what = (
            f"message {setback.message_id} of {self._source.queue!r}" if setback.message_id else "forwarding"
        )
        raise CannotForward(
            f"the {role} refuses {what}: {error.message}. Nothing is lost; mend that, and forward again",
            setback.message_id,
        ) from error

    async def _wait_out(self, setback: Setback, what: str) -> None:
        if not self.is_stopping():
            self._progress.wait((setback.end, isinstance(setback.error, _FULL)), what)
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _go_on(self) -> None:
        self._pause_s = _FIRST_PAUSE_S
        self._progress.go_on()
