"""Run a handler for each job: `Worker` for the side that consumes, `enqueue` for the side that produces.

Behind them are three parts. `_dispatch` talks to each log and watches the clock, and runs no user code.
A *host*, in `_host`, runs handlers. `_link` joins the two, be they threads of one process (`_local`) or a
supervisor and its children (`_supervisor`). `_tasks` puts typed functions on top of both sides, and
`_schedules` registers the schedules that handlers declare.
"""

from qd_client import ResultLost
from qd_client.worker._flows import Input, JobFlow
from qd_client.worker._jobs import (
    GiveUp,
    Job,
    Retry,
    Snooze,
    current_job,
    enqueue,
    job_headers,
    report_progress,
)
from qd_client.worker._tasks.handle import Handle, NotKept
from qd_client.worker._tasks.outcomes import JobFailed
from qd_client.worker._tasks.task import AsyncTask, Prepared, Task
from qd_client.worker._worker import Worker

__all__ = [
    "AsyncTask",
    "GiveUp",
    "Handle",
    "Input",
    "Job",
    "JobFailed",
    "JobFlow",
    "NotKept",
    "Prepared",
    "ResultLost",
    "Retry",
    "Snooze",
    "Task",
    "Worker",
    "current_job",
    "enqueue",
    "job_headers",
    "report_progress",
]
