"""One job, as its producer follows it: its state, its progress and its result."""

import asyncio
import time
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from qd_client import BadRequest, Cancellation, Forbidden, MessageInfo, NotFound, QdError
from qd_client import _requests as requests
from qd_client._flows.graph import Member, Run
from qd_client._info import ENDED, found
from qd_client._messages import BaseAtomic, cancellation
from qd_client._patience import Patience
from qd_client._requests import Args, Duration, State
from qd_client.worker._jobs import TYPE_HEADER
from qd_client.worker._tasks.clients import default_client
from qd_client.worker._tasks.outcomes import job_name, result_of
from qd_client.worker._tasks.sending import AnyClient, request, request_async
from qd_client.worker._tasks.signature import Signature

R = TypeVar("R", covariant=True)


class NotKept(LookupError):
    """The job will have no result, since it is not kept. Or it is gone, or never was."""


class Handle(Generic[R]):
    """`Handle(queue, id)` reads a result as plain JSON. A task's handles give it the task's return type."""

    _signature: Signature | None = None

    def __init__(self: "Handle[Any]", queue: str, id: int, *, client: AnyClient | None = None) -> None:
        self.queue, self._id, self._client = queue, id, client or default_client()

    @property
    def id(self) -> int:
        return self._id

    def info(self) -> MessageInfo | None:
        """All that the daemon knows of the job, or None if it is gone."""
        with suppress(NotFound):
            return found(request(self._client, "get", self._which()), self.queue)
        return None

    async def info_async(self) -> MessageInfo | None:
        with suppress(NotFound):
            return found(await request_async(self._client, "get", self._which()), self.queue)
        return None

    def state(self) -> State | None:
        """None if it is gone. A kept job is `"done"` however it ended, unless it is `"dead"`."""
        return info.state if (info := self.info()) else None

    async def state_async(self) -> State | None:
        return info.state if (info := await self.info_async()) else None

    def progress(self) -> str | None:
        """What its latest attempt has last reported, if anything."""
        return info.progress if (info := self.info()) else None

    async def progress_async(self) -> str | None:
        return info.progress if (info := await self.info_async()) else None

    def cancel(self, *, force: bool = False) -> Cancellation:
        """As `Client.cancel`: a running job needs `force`."""
        return cancellation(request(self._client, "cancel", self._which(force=force)))

    async def cancel_async(self, *, force: bool = False) -> Cancellation:
        return cancellation(await request_async(self._client, "cancel", self._which(force=force)))

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the job's end. Raises `TimeoutError`, `JobFailed`, `ResultLost` or `NotKept`."""
        wait = _Wait(self, timeout)
        while True:
            try:
                info = wait.ended(request(self._client, "get", wait.next_request(), 0))
            except QdError as error:
                time.sleep(wait.pause_after(error))
            else:
                if info:
                    return self._result_of(info)

    async def result_async(self, timeout: Duration | None = None) -> R:
        wait = _Wait(self, timeout)
        while True:
            try:
                info = wait.ended(await request_async(self._client, "get", wait.next_request(), 0))
            except QdError as error:
                await asyncio.sleep(wait.pause_after(error))
            else:
                if info:
                    return self._result_of(info)

    def _which(self, **more: object) -> Args:
        return requests.to_wire(queue=self.queue, id=self.id, **more)

    @property
    def _name(self) -> str:
        return job_name(self.queue, self.id)

    def _result_of(self, info: MessageInfo) -> R:
        signature = self._signature
        if signature and (type := info.headers.get(TYPE_HEADER)) != signature.type:
            raise TypeError(f"{self._name} has the type {type!r}, not {signature.type!r}")
        if signature is None:
            return cast(R, result_of(info, None, False))
        resolved = signature.resolve()
        return cast(R, result_of(info, resolved.result, resolved.returns_none))

    def __repr__(self) -> str:
        return f"<Handle of {self._name}>"


class HandleInGroup(Handle[R]):
    """Of a put that an atomic group has just collected. It has an id once the group is committed."""

    def __init__(self, queue: str, group: BaseAtomic, position: int) -> None:
        self.queue, self._client = queue, group._client
        self._group, self._op, self._position = group, len(group._ops) - 1, position

    @property
    def id(self) -> int:
        if not self._group.results:
            raise RuntimeError("this job is not stored: its atomic block has yet to end, or has failed")
        return int(self._group.results[self._op]["ids"][self._position])

    def __repr__(self) -> str:
        return super().__repr__() if self._group.results else f"<Handle of a future job of {self.queue!r}>"


class HandleInFlow(Member, Handle[R]):
    """Of a task that was added to a flow."""

    def __init__(self, run: Run, index: int, client: AnyClient, signature: Signature) -> None:
        super().__init__(run, index)
        self._client, self._signature = client, signature


class _Wait(Patience):
    """One call of `result`."""

    def __init__(self, handle: Handle[Any], timeout: Duration | None) -> None:
        super().__init__(timeout, handle._client._settings.retry_for_s, f"{handle._name} has no result")
        self._handle = handle

    def next_request(self) -> Args:
        return self._handle._which(wait=self.next_wait_s())

    def ended(self, reply: Args) -> MessageInfo | None:
        info = found(reply, self._handle.queue)
        if info.state in ENDED:
            return info
        if info.keep is None and info.flow is None:
            raise self._not_kept("is not kept")
        self.not_yet(f"it is {info.state}")
        return None

    def pause_after(self, error: QdError) -> float:
        if isinstance(error, NotFound):
            raise self._not_kept("is gone: it was not kept, has lapsed or was purged") from None
        if isinstance(error, BadRequest | Forbidden) and "keep_ms" in error.message:
            raise self._not_kept("is not kept") from None
        return super().pause_after(error)

    def _not_kept(self, what: str) -> NotKept:
        return NotKept(
            f"{self._handle._name} {what}; a result needs keep=, or a task with a return annotation"
        )
