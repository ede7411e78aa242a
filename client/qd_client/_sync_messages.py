"""What `Client` hands out. `_async_messages` mirrors this file."""

from typing import Self

from . import _requests as requests
from ._errors import DiskFull, QdError
from ._full_disk import warn
from ._messages import BaseAtomic, BaseBatch, BaseMessage, Held, leaving
from ._requests import Args, Duration


class _Settles(Held):
    __slots__ = ()

    def ack(self) -> None:
        """The work is done: remove it for good."""
        self._settle("ack", {})

    def nack(
        self, error: str | BaseException | None = None, *, delay: Duration | None = None, dead: bool = False
    ) -> None:
        """The work failed: retry after `delay` or the queue's backoff or, with `dead`, never."""
        self._settle("nack", requests.nack(error, delay, dead))

    def release(self) -> None:
        """Give it back to its old place, to be read again, without spending the attempt."""
        self._settle("release", {})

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

    def requeue(self, *, delay: Duration | None = None) -> int:
        """Replace it, in one step, by a fresh copy at the back of its queue. Returns the copy's id."""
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
