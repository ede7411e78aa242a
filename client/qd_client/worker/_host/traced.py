"""A handler within its span. This is in the worker's package so that tracebacks leave out its frames."""

from typing import TYPE_CHECKING

from qd_client._flows.parts import Step
from qd_client.worker._host.app import Handler, Run
from qd_client.worker._results import TRACED_HEADERS

if TYPE_CHECKING:
    from qd_client.opentelemetry._jobs import JobSpan
    from qd_client.opentelemetry._tracer import Tracer


class Traced(Handler):
    """It serves one run."""

    def __init__(self, handler: Handler, tracer: "Tracer") -> None:
        self._handler, self._tracer = handler, tracer
        self.starts_on_loop, self.needs_thread = handler.starts_on_loop, handler.needs_thread
        self.encode = handler.encode

    def call(self, run: Run) -> None:
        with self._span(run):
            self._handler.call(run)

    async def call_async(self, run: Run) -> None:
        with self._span(run):
            await self._handler.call_async(run)

    def _span(self, run: Run) -> "JobSpan":
        span = self._tracer.job(run)
        self._context = span.context  # Not `span`, which refers to the run, and would make a cycle of it.
        return span

    def prepare_members(self, members: list[Step]) -> None:
        for at, headers in self._tracer.headers_of_members(members, self._context).items():
            members[at][1][TRACED_HEADERS] = headers
