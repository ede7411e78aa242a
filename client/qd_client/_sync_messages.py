"""What `Client` hands out. `_async_messages` mirrors this file."""

from typing import Any, Self

from . import _requests as requests
from ._errors import DiskFull, QdError
from ._full_disk import warn
from ._messages import BaseAtomic, BaseBatch, BaseMessage, Held, leaving
from ._requests import NO_JSON, Args, Body, Duration


class _Settles(Held):
    __slots__ = ()

    def ack(self) -> None:
        """The work is done: never deliver it again."""
        self._settle("ack", {})

    def nack(
        self, error: str | BaseException | None = None, *, delay: Duration | None = None, dead: bool = False
    ) -> None:
        """The work failed: retry after `delay` or the queue's backoff or, with `dead`, never."""
        self._settle("nack", requests.nack(error, delay, dead))

    def release(self, *, delay: Duration | None = None, hold_tenant: bool = False) -> None:
        """Give it back without spending the attempt: to its old place, or to be due after `delay`.

        With `hold_tenant`, the queue delivers nothing else of its tenant until then either.
        """
        self._settle("release", self._releasing(delay, hold_tenant))

    def extend(self, lease: Duration | None = None) -> None:
        """Make the whole lease last this long from now; by default, its present length."""
        held = self._lease
        if held.rows:
            held.extended(held.client._request("extend", held.extension(lease), log_id=held.log_id))
            held.client._keeper.reconsider(held)

    def _settle(self, op: str, options: Args) -> None:
        lease, ids = self._lease, self._ids()
        if lease.rows:
            try:
                lease.client._request(op, lease.which(ids) | options, log_id=lease.log_id)
            except DiskFull:
                if "result" not in options:  # a plain ack can still follow
                    lease.settled(ids)  # let the lease run out: while it is open, takes may be refused
                raise
            lease.settled(ids)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._open():
                self._settle(*leaving(error))
        except QdError as failure:
            if error is None:
                raise
            if isinstance(failure, DiskFull):
                warn("%r returns when its lease runs out: %s", self, failure)
            error.add_note(f"qd was not told of this failure: {failure}")


class Message(BaseMessage, _Settles):
    """A leased message. `with message:` acks on success and nacks on an exception."""

    __slots__ = ()

    def ack(self, result: Body | None = None, *, json: Any = NO_JSON) -> None:
        """The work is done. A kept message stays readable, with this result."""
        self._settle("ack", requests.ack(result, json))

    def report(self, progress: str) -> None:
        """Store up to 1 KiB on how far the work is, for `get` to read. It does not extend the lease."""
        self._lease.client._request("progress", self._progress(progress), log_id=self.log_id)

    def requeue(self, *, delay: Duration | None = None) -> int:
        """Replace it, in one step, by a fresh copy at the back of its queue. Returns the copy's id.

        If it has a follow-up, that newer message takes the place of the copy. A member of a flow is refused.
        """
        with Atomic(self._lease.client) as group:
            self._requeue(group, delay)
        return group.ids[0]


class Batch(BaseBatch[Message], _Settles):
    """The messages of one lease. Its methods, and `with batch:`, settle all that are still open."""

    __slots__ = ()
    _message = Message


class Atomic(BaseAtomic):
    """Operations that take effect together, when the `with` block ends, or not at all."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if args := self._end(error):
            self._committed(self._client._request("atomic", args, log_id=self._log_id()))
