"""What Django calls: enqueue a task, and read its result."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core import checks
from django.tasks import TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from qd_client import Client, MessageInfo, NotFound, QdError
from qd_client._outbox.rows import Row, new_token
from qd_client.django import _messages as messages
from qd_client.django import _testing
from qd_client.django._finding import find_task
from qd_client.django._messages import AnyResult, AnyTask
from qd_client.django._options import Options
from qd_client.django._outbox import APP, Table, databases_of, table_of_transaction
from qd_client.django._running import Runner
from qd_client.worker import GiveUp
from qd_client.worker._host.app import UnknownJobType
from qd_client.worker._jobs import TYPE_HEADER


class Backend(BaseTaskBackend):
    """For the setting TASKS. A task that is enqueued in a transaction is stored only if that commits."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._options = Options.of(alias, self.options)
        self._clients = self._options.clients()
        self._tables = [Table(alias, database) for database in databases_of(self._options.databases)]

    @property
    def client(self) -> Client:
        """Of the same daemon, for what Django has no words for."""
        return self._clients.patient

    @property
    def _prefix(self) -> str:
        return _testing.prefix_in_tests(self._options.test_prefix)

    def validate_task(self, task: AnyTask) -> None:
        super().validate_task(task)
        if not messages.token_and_queue(messages.result_id(new_token(), task.queue_name)):
            raise InvalidTask(
                f"A queue's name is part of each result's id, and so 1 to {messages.QUEUE_CHARS} printable "
                f"characters, not {task.queue_name!r}."
            )

    def enqueue(self, task: AnyTask, args: Sequence[Any], kwargs: Mapping[str, Any]) -> AnyResult:
        self.validate_task(task)
        if task.func.__module__ == "__main__":
            raise InvalidTask(f"No worker could import {task.module_path}; define it in a module of its own.")
        token = new_token()
        result = messages.Result(
            task=task,
            id=messages.result_id(token, task.queue_name),
            status=TaskResultStatus.READY,
            enqueued_at=timezone.now(),
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=list(args),
            kwargs=dict(kwargs),
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )
        put = messages.put_of(result, self)
        if self._prefix and self._options.test_prefix is None:
            put = _testing.short_lived(put, self._clients.quick)
        if table := table_of_transaction(self._tables):
            table.add(Row.of(put, token), self._clients.sender)
        else:
            self.client._request("put", put | {"key": token})
        # The task is stored, so an error would mislead the caller.
        task_enqueued.send_robust(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        place = messages.token_and_queue(result_id)
        if not place or (self.queues and place[1] not in self.queues):
            raise TaskResultDoesNotExist(result_id)
        try:
            info = self._read(place[0], self._prefix + place[1])
            return messages.task_result(find_task(info.headers.get(TYPE_HEADER, "")), self, info)
        except (NotFound, UnknownJobType, GiveUp, ValueError) as error:
            raise TaskResultDoesNotExist(result_id) from error

    def _read(self, token: str, queue: str) -> MessageInfo:
        """Most are in qd. One that moves there from the outbox meanwhile is found by the second look."""
        with suppress(QdError):
            return self._clients.quick.get(queue, key=token)
        for table in self._tables:
            with _testing.unless_forbidden():
                if (row := table.find(token)) and row.queue == queue:
                    return MessageInfo(row.message() | {"id": 0, "put_at_ms": row.added_at_ms}, queue)
        return self.client.get(queue, key=token)

    def drain(self) -> int:
        """For tests: send the outbox, run the ready tasks in this thread, and return how many.

        A task's exception is raised.
        """
        worker, count = Runner(self, "drain", in_test=True).worker(sorted(self.queues)), 0
        self._send_outboxes()
        while True:
            count += worker.drain(self.client)
            if not self._send_outboxes():
                return count

    def _send_outboxes(self) -> bool:
        """Return whether any had a row."""
        had_rows = False
        for table in self._tables:
            with _testing.unless_forbidden():
                while self._clients.sender.send_due(table):
                    had_rows = True
        return had_rows

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        if apps.is_installed(APP):
            return []
        problem = f"TASKS[{self.alias!r}] needs {APP!r} in INSTALLED_APPS, for its outbox and its worker."
        return [checks.Error(problem, id="qd.E001")]
