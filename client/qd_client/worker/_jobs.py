"""What producers and handlers agree on: a job is a message whose headers name its type and version."""

import json
from collections.abc import Awaitable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, overload

from qd_client import AsyncClient, Client, Member
from qd_client._flows.adding import Adding
from qd_client._requests import Args, seconds
from qd_client.worker._flows import JobFlow, ReadsInputs

TYPE_HEADER = "job-type"
VERSION_HEADER = "job-version"
_LONGEST_DELAY_S = 100 * 365 * 86_400  # The daemon's limit on any duration.
_PROGRESS_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str)

StopReason = Literal["time_limit", "shutdown", "cancelled", "lease_lost"]


class Notice:
    """What the worker and a handler tell each other while it runs."""

    stop_reason: StopReason | None = None
    is_last_attempt = False
    """Set by a framework with a limit of its own: an exception then makes the job dead."""

    def report(self, text: str) -> None:
        """A `Job` that a test has made reports to nobody."""


@dataclass(frozen=True, kw_only=True)
class Job(ReadsInputs):
    """One delivery, as its handler sees it. `data` is the decoded body."""

    data: Any
    type: str
    version: int
    id: int
    queue: str
    attempt: int
    headers: Mapping[str, str]
    client: Client
    log_id: str | None = None
    """The log in which `id` names this job."""
    tenant: str | None = None
    schedule: str | None = None
    """The name of the schedule that put it."""
    topic: str | None = None
    """The topic that it was published to."""
    due_at: datetime | None = None
    """When it fell due, in UTC. With a `schedule`, the time that it stands for, the same in every attempt."""
    flow: JobFlow | None = None
    """The flow that it is a member of, and can add to."""
    _notice: Notice = field(default=Notice(), repr=False, compare=False)

    @property
    def _place(self) -> tuple[Client, Args] | None:
        return (self.client, {"queue": self.queue, "id": self.id}) if self.flow else None

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the handler should stop now, or None while its work is still wanted."""
        return self._notice.stop_reason

    def report(self, progress: object) -> None:
        """Say how far the work is: a str as it is, and else as JSON. It neither waits nor raises."""
        self._notice.report(progress if isinstance(progress, str) else _as_text(progress))


def _as_text(progress: object) -> str:
    try:
        return _PROGRESS_ENCODER.encode(progress)
    except Exception:  # As for a NaN, from 0 items out of 0.
        return "null"


running_job: ContextVar[Job | None] = ContextVar("job", default=None)


def current_job() -> Job:
    """The job whose handler, or middleware, has called this."""
    if (job := running_job.get()) is None:
        raise LookupError("no job is running here; a thread that a handler starts must be passed its job")
    return job


def report_progress(progress: object) -> None:
    """`current_job().report(progress)`, or nothing where a task is called as a function."""
    if job := running_job.get():
        job.report(progress)


def _checked_delay(delay: float | timedelta) -> float:
    if not 0 <= seconds(delay) <= _LONGEST_DELAY_S:
        raise ValueError(f"delay must be 0 or more, and at most 100 years, not {delay!r}")
    return seconds(delay)


class Retry(Exception):
    """Raise to fail this attempt and run again after `delay`, or else after the queue's backoff."""

    def __init__(self, reason: str = "retry", *, delay: float | timedelta | None = None) -> None:
        super().__init__(reason)
        self.delay = None if delay is None else _checked_delay(delay)


class Snooze(Exception):
    """Raise to run again after `delay`. It is no failure, and spends no attempt.

    With `hold_tenant`, the other jobs of its tenant in this queue wait as long, in every worker.
    """

    hold_tenant = False  # For a subclass with an `__init__` of its own.

    def __init__(self, delay: float | timedelta, *, hold_tenant: bool = False) -> None:
        super().__init__(delay)
        self.delay, self.hold_tenant = _checked_delay(delay), hold_tenant


class GiveUp(Exception):
    """Raise where no retry can help: the job goes dead at once, with this reason."""


class Failed(Exception):
    """A failure that its message explains in full. `returncode` is that of a command."""

    def __init__(self, reason: str, returncode: int | None = None) -> None:
        super().__init__(reason)
        self.returncode = returncode


def job_headers(type: str, version: int = 1) -> dict[str, str]:
    """The headers that make a message a job, for `put`, `put_many` and `atomic`."""
    if not isinstance(type, str) or not type:
        raise ValueError(f'a job\'s type is a name such as "delete-user", not {type!r}')
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise ValueError(f"a job's version is a whole number from 1, not {version!r}")
    return {TYPE_HEADER: type, VERSION_HEADER: str(version)}


def type_and_version(message: Args) -> tuple[str | None, str]:
    """A message that is not a job has no type."""
    headers = message.get("headers", {})
    return headers.get(TYPE_HEADER), headers.get(VERSION_HEADER, "1")


@overload
def enqueue(
    client: Client, queue: str, type: str, data: Any = None, *, version: int = 1, **options: Any
) -> int: ...
@overload
def enqueue(
    client: AsyncClient, queue: str, type: str, data: Any = None, *, version: int = 1, **options: Any
) -> Awaitable[int]: ...
@overload
def enqueue(
    client: Adding, queue: str, type: str, data: Any = None, *, version: int = 1, **options: Any
) -> Member: ...
def enqueue(
    client: Client | AsyncClient | Adding,
    queue: str,
    type: str,
    data: Any = None,
    *,
    version: int = 1,
    **options: Any,
) -> int | Awaitable[int] | Member:
    """Put a job with `data` as JSON and return its id, or add it to a flow. It has `put`'s options."""
    headers = {**(options.pop("headers", None) or {}), **job_headers(type, version)}
    return client.put(queue, json=data, headers=headers, **options)
