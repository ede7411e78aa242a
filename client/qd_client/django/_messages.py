"""A task as a message, and a message as a `TaskResult`. No I/O.

The job's type is the task's path. Its body is JSON with `args` and `kwargs` and, where Django enqueued it,
`enqueued_at` and perhaps `run_after`. Its result is JSON with `return_value` and `worker_id`.
"""

import builtins
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TASK_MAX_PRIORITY, TASK_MIN_PRIORITY, TaskError
from django.utils import timezone

from qd_client import MessageInfo, ResultLost
from qd_client import _requests as requests
from qd_client._outbox.rows import TOKEN_CHARS
from qd_client._requests import Args
from qd_client.worker import job_headers
from qd_client.worker._tasks.outcomes import result_of

if TYPE_CHECKING:
    from qd_client.django._backend import Backend

    AnyTask = Task[Any, Any]
    AnyResult = TaskResult[Any, Any]
else:
    AnyTask, AnyResult = Task, TaskResult  # Only their stubs are generic.

QUEUE_CHARS = 62 - TOKEN_CHARS  # Django promises ids of fewer than 64 characters.
UNKNOWN_WORKER = "unknown"

_ID = re.compile(rf"([0-9a-f]{{{TOKEN_CHARS}}})\.(.{{1,{QUEUE_CHARS}}})")
_NO_EXCEPTION = "qd_client.worker.JobFailed"
_STORED_ERROR = re.compile(
    r"(?: .*\n)*(?P<name>[\w.<>]+)(?::|$)(?s:.*?)^(?P<trace>(?:  \+ Exception Group )?Traceback \((?s:.*))",
    re.MULTILINE,
)
_STATUSES = {"leased": TaskResultStatus.RUNNING, "dead": TaskResultStatus.FAILED}


class Result(AnyResult):
    __slots__ = ()

    @property
    def return_value(self) -> Any:
        """Raises `ResultLost` where the task succeeded and its value could not be stored."""
        if isinstance(value := super().return_value, ResultLost):
            raise value
        return value


def result_id(token: str, queue: str) -> str:
    return f"{token}.{queue}"


def token_and_queue(id: object) -> tuple[str, str] | None:
    found = _ID.fullmatch(id) if isinstance(id, str) and id.isprintable() else None
    return (found[1], found[2]) if found else None


def put_of(result: AnyResult, backend: "Backend") -> Args:
    """Without its key."""
    task = result.task
    body = {"args": result.args, "kwargs": result.kwargs, "enqueued_at": _as_text(result.enqueued_at)}
    options: requests.PutOptions = {
        "headers": job_headers(task.module_path),
        "priority": int(task.priority) - TASK_MIN_PRIORITY,
        "keep": backend._options.keep,
    }
    if (max_attempts := backend._options.max_attempts) > 1:
        options["max_attempts"] = max_attempts  # Or the queue's own limit could end it first.
    if task.run_after is not None:
        body["run_after"] = _as_text(task.run_after)
        if (run_after := _aware(task.run_after)) > datetime.now(UTC):
            options["at"] = run_after
    return requests.put(backend._prefix + task.queue_name, None, body, options)


def stored_result(return_value: object, worker_id: str) -> Args:
    return {"return_value": return_value, "worker_id": worker_id}


def task_result(
    task: AnyTask, backend: "Backend", info: MessageInfo, worker_id: str | None = None
) -> AnyResult:
    """Raises `ValueError` if the body is not a task's. `worker_id` is that of the attempt which now runs."""
    body = info.json()
    args, kwargs = (body.get("args", []), body.get("kwargs", {})) if isinstance(body, dict) else (None, None)
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise ValueError('its body is not of the form {"args": [...], "kwargs": {...}}')
    has_succeeded = info.outcome == "acked"
    status = _STATUSES.get(info.state or "", TaskResultStatus.READY)
    failed_attempts = info.attempt - (has_succeeded or info.state == "leased")
    failures = info.failures[-failed_attempts:] if failed_attempts > 0 else []  # None from before a redrive.
    errors = [task_error(it.error or "") for it in failures]
    worker_ids = [UNKNOWN_WORKER] * (failed_attempts - len(failures)) + [it.holder for it in failures]
    stored: Args = {}
    if has_succeeded:
        status, stored = TaskResultStatus.SUCCESSFUL, _stored(info)
    elif info.outcome:
        status = TaskResultStatus.FAILED
        errors.append(task_error(f"the task was {info.outcome}"))
    if len(worker_ids) < info.attempt:
        worker_ids.append(worker_id or stored.get("worker_id") or info._fields.get("holder", UNKNOWN_WORKER))
    # The daemon keeps the end of a failed attempt, and only the start of the latest.
    started_at = failures[0].at if failures and info.attempt > 1 else info.taken_at
    queue_name = info.queue.removeprefix(backend._prefix)
    result = Result(
        task=task.using(
            backend=backend.alias,
            queue_name=queue_name,
            priority=min(info.priority + TASK_MIN_PRIORITY, TASK_MAX_PRIORITY),
            run_after=_from_text(body.get("run_after")),
        ),
        id=result_id(info.key or str(info.id), queue_name),
        status=status,
        enqueued_at=_from_text(body.get("enqueued_at")) or _as_in_django(info.put_at),
        started_at=_as_in_django(started_at),
        last_attempted_at=_as_in_django(info.taken_at),
        finished_at=_as_in_django(info.ended_at),
        args=args,
        kwargs=kwargs,
        backend=backend.alias,
        errors=errors,
        worker_ids=worker_ids,
    )
    return changed(result, _return_value=stored.get("lost", stored.get("return_value")))


def changed(result: AnyResult, **fields: object) -> AnyResult:
    """It is frozen, and Django's own backends change it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def task_error(stored: str) -> TaskError:
    """From what a worker stores: the exception's last line, and then its traceback. Or a mere reason."""
    found = _STORED_ERROR.match(stored)
    if not found:
        return TaskError(exception_class_path=_NO_EXCEPTION, traceback=stored)
    name = found["name"]
    path = name if "." in name else f"builtins.{name}" if hasattr(builtins, name) else _NO_EXCEPTION
    return TaskError(exception_class_path=path, traceback=found["trace"] + "\n")


def _stored(info: MessageInfo) -> Args:
    try:
        stored = result_of(info, None, False)
    except ResultLost as error:
        return {"lost": error}
    return stored if isinstance(stored, dict) else {}


def _aware(moment: datetime) -> datetime:
    return (
        moment if timezone.is_aware(moment) else timezone.make_aware(moment, timezone.get_default_timezone())
    )


def _as_in_django(moment: datetime | None) -> datetime | None:
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def _as_text(moment: datetime | None) -> str | None:
    return None if moment is None else _aware(moment).isoformat()


def _from_text(text: object) -> datetime | None:
    return None if text is None else _as_in_django(_aware(datetime.fromisoformat(str(text))))
