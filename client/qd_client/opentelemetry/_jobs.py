"""The `process` span of a worker's job."""

from opentelemetry.context import Context
from opentelemetry.trace import Span

from qd_client.opentelemetry._spans import Current, mark_failed, mark_raised
from qd_client.worker._host.app import Run
from qd_client.worker._jobs import Snooze, type_and_version


class JobSpan(Current):
    def __init__(self, span: Span, parent: Context, run: Run) -> None:
        super().__init__(span, parent)
        self._run = run
        type, version = type_and_version(run.message)
        if type is not None:
            span.set_attributes({"messaging.qd.job.type": type, "messaging.qd.job.version": version})

    def _judge(self, error: BaseException | None) -> None:
        span, reason = self.span, self._run.stop_reason
        if reason is not None:
            span.set_attribute("messaging.qd.stop_reason", reason)
        if reason == "time_limit":
            mark_failed(span, reason, "stopped at the time limit")
        elif self._run.is_undecodable:  # The decoder's error may quote the body.
            mark_failed(span, "undecodable", "cannot decode the body")
        elif isinstance(error, Snooze):
            span.set_attribute("messaging.qd.snoozed", True)
        elif isinstance(error, Exception) or (error is not None and reason is None):
            mark_raised(span, error)  # Even `sys.exit()` fails a job, but the worker's own stop does not.
