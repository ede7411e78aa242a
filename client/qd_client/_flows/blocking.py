"""Flows for `Client`. `asynchronous` mirrors this file."""

import time
from collections.abc import Callable, Iterator
from typing import Self

from .. import _tracing
from .._errors import NotFound, QdError
from .._info import MemberInfo, members_of
from .._listings import pages
from .._requests import Args, Duration, to_wire
from .base import BaseFlow, FlowInfo, MemberState, Status, flow_info, following_flows, redrives


class Flow(BaseFlow):
    """A named set of messages. `with flow:` collects members, and stores them when it ends."""

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if sending := self._end(error):
            try:
                with _tracing.in_one_trace("flow"):
                    for args in sending.requests(self._client.hello()):
                        sending.note_stored(self._client._request("atomic", args))
            except BaseException as failure:
                for op, args in sending.after_failure(failure):
                    with sending.noting_refusal(failure):
                        self._client._request(op, args, 0)
                raise

    def info(self) -> FlowInfo:
        """Its status and counts now."""
        try:
            return flow_info(self.name, self._client._request("flow", self._about()))
        except NotFound as error:
            return self._excuse(error)

    def wait(self, timeout: Duration | None = None) -> FlowInfo:
        """Return once it is done, failed or cancelled, or raise `TimeoutError`. It sits out outages."""
        patience = self._patience(timeout)
        while True:
            try:
                result = self._client._request("flow", self._about(wait=patience.next_wait_s()), 0)
            except NotFound as error:
                return self._excuse(error)
            except QdError as error:
                time.sleep(patience.pause_after(error))
            else:
                if info := self._ended(result, patience):
                    return info

    def members(self, state: MemberState | None = None) -> Iterator[MemberInfo]:
        """Yield every member, or those in one state, by id and a page at a time."""
        with self._unless_empty():
            for page in pages(self._client._request, "flow", self._about(state=state)):
                yield from members_of(page)

    def redrive(self) -> int:
        """Make its dead members ready again, which resumes it, and return how many."""
        count = 0
        with self._unless_empty():
            for page in pages(self._client._request, "flow", self._about(state="dead")):
                for args in redrives(page):
                    count += self._client._request("redrive", args)["count"]
        return count

    def cancel(self, *, force: bool = False) -> int:
        """As `Client.cancel_flow`."""
        with self._unless_empty():
            return int(self._client.cancel_flow(**self._about(force=force)))
        return 0


class Flows:
    _request: Callable[..., Args]

    def flow(
        self, prefix: str | None = None, *, name: str | None = None, keep: Duration | None = None
    ) -> Flow:
        """A new flow with a unique name made of `prefix`, or the one called `name`. This sends nothing.

        A new one stays readable for `keep` after its end: by default, a day.
        """
        return Flow(self, prefix, name, keep)

    def flows(self, prefix: str | None = None, *, status: Status | None = None) -> list[FlowInfo]:
        """Every flow, by name."""
        listed: list[FlowInfo] = []
        while page := self._request("flows", following_flows(prefix, status, listed))["flows"]:
            listed += [flow_info(each["name"], each) for each in page]
        return listed

    def inputs(self, queue: str, id: int) -> Iterator[MemberInfo]:
        """Yield the members that this message waits or waited for, a page at a time."""
        for page in pages(self._request, "inputs", {"queue": queue, "id": id}):
            yield from members_of(page)

    def cancel_flow(self, name: str, *, force: bool = False) -> int:
        """Cancel every member that is not done, and return how many. Leased ones need `force`."""
        return int(self._request("cancel_flow", to_wire(name=name, force=force))["count"])
