"""Flows for `AsyncClient`. `blocking` mirrors this file."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self

from .. import _tracing
from .._errors import NotFound, QdError
from .._info import MemberInfo, members_of
from .._listings import pages_async
from .._requests import Args, Duration, to_wire
from .base import BaseFlow, FlowInfo, MemberState, Status, flow_info, following_flows, redrives


class AsyncFlow(BaseFlow):
    """A named set of messages. `async with flow:` collects members, and stores them when it ends."""

    async def __aenter__(self) -> Self:
        self._open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if sending := self._end(error):
            try:
                with _tracing.in_one_trace("flow"):
                    for args in sending.requests(await self._client.hello()):
                        sending.note_stored(await self._client._request("atomic", args))
            except BaseException as failure:
                for op, args in sending.after_failure(failure):
                    with sending.noting_refusal(failure):
                        await self._client._request(op, args, 0)
                raise

    async def info(self) -> FlowInfo:
        """Its status and counts now."""
        try:
            return flow_info(self.name, await self._client._request("flow", self._about()))
        except NotFound as error:
            return self._excuse(error)

    async def wait(self, timeout: Duration | None = None) -> FlowInfo:
        """Return once it is done, failed or cancelled, or raise `TimeoutError`. It sits out outages."""
        patience = self._patience(timeout)
        while True:
            try:
                result = await self._client._request("flow", self._about(wait=patience.next_wait_s()), 0)
            except NotFound as error:
                return self._excuse(error)
            except QdError as error:
                await asyncio.sleep(patience.pause_after(error))
            else:
                if info := self._ended(result, patience):
                    return info

    async def members(self, state: MemberState | None = None) -> AsyncIterator[MemberInfo]:
        """Yield every member, or those in one state, by id and a page at a time."""
        with self._unless_empty():
            async for page in pages_async(self._client._request, "flow", self._about(state=state)):
                for member in members_of(page):
                    yield member

    async def redrive(self) -> int:
        """Make its dead members ready again, which resumes it, and return how many."""
        count = 0
        with self._unless_empty():
            async for page in pages_async(self._client._request, "flow", self._about(state="dead")):
                for args in redrives(page):
                    count += (await self._client._request("redrive", args))["count"]
        return count

    async def cancel(self, *, force: bool = False) -> int:
        """As `AsyncClient.cancel_flow`."""
        with self._unless_empty():
            return int(await self._client.cancel_flow(**self._about(force=force)))
        return 0


class AsyncFlows:
    _request: Callable[..., Awaitable[Args]]

    def flow(
        self, prefix: str | None = None, *, name: str | None = None, keep: Duration | None = None
    ) -> AsyncFlow:
        """A new flow with a unique name made of `prefix`, or the one called `name`. This sends nothing.

        A new one stays readable for `keep` after its end: by default, a day.
        """
        return AsyncFlow(self, prefix, name, keep)

    async def flows(self, prefix: str | None = None, *, status: Status | None = None) -> list[FlowInfo]:
        """Every flow, by name."""
        listed: list[FlowInfo] = []
        while page := (await self._request("flows", following_flows(prefix, status, listed)))["flows"]:
            listed += [flow_info(each["name"], each) for each in page]
        return listed

    async def inputs(self, queue: str, id: int) -> AsyncIterator[MemberInfo]:
        """Yield the members that this message waits or waited for, a page at a time."""
        async for page in pages_async(self._request, "inputs", {"queue": queue, "id": id}):
            for member in members_of(page):
                yield member

    async def cancel_flow(self, name: str, *, force: bool = False) -> int:
        """Cancel every member that is not done, and return how many. Leased ones need `force`."""
        return int((await self._request("cancel_flow", to_wire(name=name, force=force)))["count"])
