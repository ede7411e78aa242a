"""The tasks and executor calls that an async job starts. Cancelling the job does not end them."""

import asyncio
from contextvars import ContextVar
from typing import Any


class Offshoots:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Future[Any]] = set()
        self._calls: set[asyncio.Future[Any]] = set()

    def add_task(self, task: asyncio.Future[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def add_call(self, call: asyncio.Future[Any]) -> None:
        self._calls.add(call)
        call.add_done_callback(lambda _: None if call.cancelled() else self._calls.discard(call))

    async def ended(self) -> bool:
        """Wait for them. False if a call was cancelled, since nothing tells when its thread leaves it."""
        while pending := [each for each in (*self._tasks, *self._calls) if not each.done()]:
            await asyncio.wait(pending)
        return not any(call.cancelled() for call in self._calls)


of_this_job: ContextVar[Offshoots | None] = ContextVar("offshoots", default=None)


def follow_offshoots(loop: asyncio.AbstractEventLoop) -> None:
    """Only for a loop that the worker owns."""
    create_task, run_in_executor = loop.create_task, loop.run_in_executor

    def create_followed_task(*args: Any, **options: Any) -> asyncio.Future[Any]:
        task = create_task(*args, **options)
        if offshoots := of_this_job.get():
            offshoots.add_task(task)
        return task

    def run_followed(*args: Any, **options: Any) -> asyncio.Future[Any]:
        call = run_in_executor(*args, **options)
        if offshoots := of_this_job.get():
            offshoots.add_call(call)
        return call

    vars(loop).update(create_task=create_followed_task, run_in_executor=run_followed)
