"""What `AsyncClient` hands out. `_sync_messages` mirrors this file."""

from typing import Any, Self

from . import _requests as requests
from ._errors import DiskFull, QdError
from ._full_disk import warn
from ._messages import BaseAtomic, BaseBatch, BaseMessage, Held, leaving
from ._requests import NO_JSON, Args, Body, Duration


class _Settles(Held):
    __slots__ = ()

    async def ack(self) -> None:
        """The work is done: never deliver it again."""
        await self._settle("ack", {})

    async def nack(
        self, error: str | BaseException | None = None, *, delay: Duration | None = None, dead: bool = False
    ) -> None:
        """The work failed: retry after `delay` or the queue's backoff or, with `dead`, never."""
        await self._settle("nack", requests.nack(error, delay, dead))

    async def release(self, *, delay: Duration | None = None, hold_tenant: bool = False) -> None:
        """Give it back without spending the attempt: to its old place, or to be due after `delay`.

        With `hold_tenant`, the queue delivers nothing else of its tenant until then either.
        """
        await self._settle("release", self._releasing(delay, hold_tenant))

    async def extend(self, lease: Duration | None = None) -> None:
        """Make the whole lease last this long from now; by default, its present length."""
        held = self._lease
        if held.rows:
            held.extended(await held.client._request("extend", held.extension(lease), log_id=held.log_id))
            held.client._keeper.reconsider(held)

    async def _settle(self, op: str, options: Args) -> None:
        lease, ids = self._lease, self._ids()
        if lease.rows:
            try:
                await lease.client._request(op, lease.which(ids) | options, log_id=lease.log_id)
            except DiskFull:
                if "result" not in options:  # a plain ack can still follow
                    lease.settled(ids)  # let the lease run out: while it is open, takes may be refused
                raise
            lease.settled(ids)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._open():
                await self._settle(*leaving(error))
        except QdError as failure:
            if error is None:
                raise
            if isinstance(failure, DiskFull):
                warn("%r returns when its lease runs out: %s", self, failure)
            error.add_note(f"qd was not told of this failure: {failure}")


class AsyncMessage(BaseMessage, _Settles):
    """A leased message. `async with message:` acks on success and nacks on an exception."""

    __slots__ = ()

    async def ack(self, result: Body | None = None, *, json: Any = NO_JSON) -> None:
        """The work is done. A kept message stays readable, with this result."""
        await self._settle("ack", requests.ack(result, json))

    async def report(self, progress: str) -> None:
        """Store up to 1 KiB on how far the work is, for `get` to read. It does not extend the lease."""
        await self._lease.client._request("progress", self._progress(progress), log_id=self.log_id)

    async def requeue(self, *, delay: Duration | None = None) -> int:
        """Replace it, in one step, by a fresh copy at the back of its queue. Returns the copy's id.

        If it has a follow-up, that newer message takes the place of the copy. A member of a flow is refused.
        """
        async with AsyncAtomic(self._lease.client) as group:
            self._requeue(group, delay)
        return group.ids[0]


class AsyncBatch(BaseBatch[AsyncMessage], _Settles):
    """The messages of one lease. Its methods, and `async with batch:`, settle all that are still open."""

    __slots__ = ()
    _message = AsyncMessage


class AsyncAtomic(BaseAtomic):
    """Operations that take effect together, when the `async with` block ends, or not at all."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if args := self._end(error):
            self._committed(await self._client._request("atomic", args, log_id=self._log_id()))
