"""Tasks that end together: the failure of one is the end of all."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class FailStop:
    __slots__ = ("_loop", "_tasks", "failed")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self.failed: asyncio.Future[BaseException] = self._loop.create_future()
        """Resolves to whatever ended it. A writer sends no reply after that."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if not self.failed.done():
            self.failed.set_result(error)
            self._cancel()

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def unless_failed(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that needs the other tasks, or raise what ended them."""
        task = self.spawn(work)
        await self._done_or_failed(task)
        if self.failed.done():
            raise self.failed.result()
        return task.result()

    async def _done_or_failed(self, task: "asyncio.Future[Any]") -> None:
        await asyncio.wait([task, self.failed], return_when=asyncio.FIRST_COMPLETED)
