"""Run a handler for each job: `Worker` for the side that consumes, `enqueue` for the side that produces.

Behind them are three parts. `_dispatch` talks to the daemon and watches the clock, and runs no user code.
A *host*, in `_host`, runs handlers. `_link` joins the two, be they threads of one process (`_local`) or a
supervisor and its children (`_supervisor`).
"""

from qd_client.worker._jobs import GiveUp, Job, Retry, enqueue, job_headers
from qd_client.worker._worker import Worker

__all__ = ["GiveUp", "Job", "Retry", "Worker", "enqueue", "job_headers"]
