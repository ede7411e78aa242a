"""One job, as its producer follows it: its state, its progress and its result."""

import asyncio
import json
import math
import time
from contextlib import suppress
from typing import Any, Generic, TypeVar, cast

from qd_client import BadRequest, Cancellation, Forbidden, MessageInfo, NotFound, QdError, ResultLost
from qd_client import _requests as requests
from qd_client._holding import OUTAGES, PAUSE_S
from qd_client._info import ENDED, found
from qd_client._lost_results import is_lost
from qd_client._messages import BaseAtomic, cancellation
from qd_client._requests import Args, Duration, State
from qd_client.worker._jobs import TYPE_HEADER
from qd_client.worker._tasks.clients import AnyClient, default_client, request, request_async
from qd_client.worker._tasks.signature import Signature

R = TypeVar("R", covariant=True)


class JobFailed(Exception):
    """The job has ended without succeeding."""

    outcome: str
    """`"dead"`, `"cancelled"`, `"expired"` or `"replaced"`."""
    error: str | None
    """What its last failure stored."""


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
        return f"job {self.id} of {self.queue!r}"

    def _result_of(self, info: MessageInfo) -> R:
        signature = self._signature
        if signature and (type := info.headers.get(TYPE_HEADER)) != signature.type:
            raise TypeError(f"{self._name} has the type {type!r}, not {signature.type!r}")
        if info.outcome != "acked":
            raise self._failure(info)
        if is_lost(result := info.result):
            raise ResultLost(f"{self._name} is done; {result}")
        if result is None:
            if signature and signature.resolve().returns_none:
                return cast(R, None)
            raise ResultLost(f"{self._name} is done, but was acked without a result, as on a full disk")
        try:
            if signature:
                return cast(R, signature.resolve().result.decode(result))
            return cast(R, result if isinstance(result, bytes) else json.loads(result))
        except ValueError as error:
            raise ResultLost(f"{self._name} is done, but only `info().result` can read it: {error}") from None

    def _failure(self, info: MessageInfo) -> JobFailed:
        outcome = info.outcome or "dead"
        what = {"dead": "is dead", "expired": "has expired"}.get(outcome, f"was {outcome}")
        failure = JobFailed(f"{self._name} {what}" + (f": {info.error}" if info.error else ""))
        failure.outcome, failure.error = outcome, info.error
        return failure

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


class _Wait:
    """One call of `result`. It sits out outages itself, since the client's retries could pass the timeout."""

    def __init__(self, handle: Handle[Any], timeout: Duration | None) -> None:
        self._handle = handle
        self._timeout_s = math.inf if timeout is None else requests.seconds(timeout)
        if not self._timeout_s >= 0:
            raise ValueError(f"timeout must be 0 or more, not {timeout!r}")
        self._deadline = time.monotonic() + self._timeout_s
        self._away_since = math.inf

    def next_request(self) -> Args:
        # After an outage it does not wait, so that the daemon's return shows at once.
        longest_s = requests.POLL_S if self._away_since == math.inf else 0
        return self._handle._which(wait=max(0, min(longest_s, self._deadline - time.monotonic())))

    def ended(self, reply: Args) -> MessageInfo | None:
        self._away_since = math.inf
        info = found(reply, self._handle.queue)
        if info.state in ENDED:
            return info
        if info.keep is None:
            raise self._not_kept("is not kept")
        self._check_time(f"it is {info.state}")
        return None

    def pause_after(self, error: QdError) -> float:
        """Or raise. Without a timeout, an outage may last for the client's `retry_for`."""
        if isinstance(error, NotFound):
            raise self._not_kept("is gone: it was not kept, has lapsed or was purged") from None
        if isinstance(error, BadRequest | Forbidden) and "keep_ms" in error.message:
            raise self._not_kept("is not kept") from None
        now, patience_s = time.monotonic(), self._handle._client._settings.retry_for_s
        self._away_since = min(self._away_since, now)
        if not isinstance(error, OUTAGES) or (
            self._deadline == math.inf and now >= self._away_since + patience_s
        ):
            raise error
        self._check_time(str(error))
        return min(PAUSE_S, self._deadline - now)

    def _check_time(self, news: str) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError(f"{self._handle._name} has no result after {self._timeout_s:g} s: {news}")

    def _not_kept(self, what: str) -> NotKept:
        return NotKept(
            f"{self._handle._name} {what}; a result needs keep=, or a task with a return annotation"
        )
