"""One attempt of a task, with its signals and its database connections. It has its slot's thread."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, reset_queries
from django.tasks import TaskContext, TaskResultStatus
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from qd_client import MessageInfo, QdError
from qd_client._outbox.rows import now_ms
from qd_client._requests import Args
from qd_client.django import _messages as messages
from qd_client.django._finding import find_task
from qd_client.django._messages import AnyResult, AnyTask
from qd_client.worker import GiveUp, Job, Worker
from qd_client.worker._host.app import Run

if TYPE_CHECKING:
    from qd_client.django._backend import Backend


class Runner:
    """`in_test`, every query stays on the caller's connection, which may hold the test's transaction."""

    def __init__(self, backend: "Backend", worker_id: str, in_test: bool = False) -> None:
        self._backend, self._worker_id, self._in_test = backend, worker_id, in_test

    def worker(self, queues: Sequence[str]) -> Worker:
        if not queues:
            raise ValueError(f"TASKS[{self._backend.alias!r}] has no QUEUES, so name the queues to serve")
        worker = Worker(*(self._backend._prefix + name for name in queues))
        worker._registry.find = self._find
        return worker

    def _find(self, job: Job) -> Callable[[Job], Args]:
        return partial(self._run, find_task(job.type))

    def _run(self, task: AnyTask, job: Job) -> Args:
        run = cast(Run, job._notice)
        result = self._running(task, job, run)
        limit = run.message.get("max_attempts", self._backend._options.max_attempts)  # The sender's, if any.
        run.is_last_attempt = 0 < limit <= job.attempt
        with nullcontext() if self._in_test else _fresh_connections():
            task_started.send_robust(type(self._backend), task_result=result)
            try:
                value = normalize_json(self._call(result, run))
            except BaseException as error:
                ending, is_spent = run.failure(error), job.attempt == run.message.get("max_attempts")
                is_dead = ending.outcome == "dead" or (ending.outcome == "retry" and is_spent)
                if is_dead and not job.stop_reason:
                    result.errors.append(messages.task_error(ending.error))
                    self._finish(result, TaskResultStatus.FAILED)
                raise
            if not job.stop_reason:  # Otherwise the worker has disowned this attempt.
                self._finish(messages.changed(result, _return_value=value), TaskResultStatus.SUCCESSFUL)
        return messages.stored_result(value, self._worker_id)

    def _running(self, task: AnyTask, job: Job, run: Run) -> AnyResult:
        fields = {"taken_at_ms": now_ms(), **run.message, "state": "leased"}
        if job.attempt > 1:
            with suppress(QdError):
                fields["failures"] = job.client.get(job.queue, job.id)._fields.get("failures", [])
        try:
            return messages.task_result(task, self._backend, MessageInfo(fields, job.queue), self._worker_id)
        except (ValueError, InvalidTask) as error:
            raise GiveUp(f"the message is not a call of {job.type}: {error}") from None

    def _call(self, result: AnyResult, run: Run) -> object:
        task = result.task
        args = [TaskContext(task_result=result), *result.args] if task.takes_context else result.args
        if self._in_test or not inspect.iscoroutinefunction(task.func):
            return task.call(*args, **result.kwargs)
        returned = []

        async def call() -> None:
            async with ThreadSensitiveContext():  # As for a request: its queries get a thread of their own.
                try:
                    returned.append(await task.acall(*args, **result.kwargs))
                finally:
                    await sync_to_async(connections.close_all)()

        run.on_loop(call())  # Tasks share the loop, and so may share its clients and pools.
        return returned[0]

    def _finish(self, result: AnyResult, status: TaskResultStatus) -> None:
        messages.changed(result, status=status, finished_at=timezone.now())
        task_finished.send_robust(type(self._backend), task_result=result)


@contextmanager
def _fresh_connections() -> Iterator[None]:
    """As around a request."""
    reset_queries()
    for connection in connections.all(initialized_only=True):
        connection.close_if_unusable_or_obsolete()
    try:
        yield
    finally:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:  # Later tasks would join a transaction that never commits.
                connection.close()
                del connections[connection.alias]
            else:
                connection.close_if_unusable_or_obsolete()
