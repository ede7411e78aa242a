"""Start-up and shutdown hooks. They share one context, of which each job gets a copy."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context, copy_context
from typing import Any

from qd_client.worker._endings import enabled_logger
from qd_client.worker._host.app import Hook, Program


async def awaited(work: Awaitable[object]) -> None:
    await work


@contextmanager
def hooks_around(program: Program, runner: asyncio.Runner) -> Iterator[Context]:
    """Plain hooks run outside the event loop, where Django's ORM and `asyncio.run` are allowed."""
    context = copy_context()

    def call(hook: Hook) -> None:
        if inspect.isawaitable(result := context.run(hook)):
            runner.run(awaited(result), context=context)

    for hook in program.startup():
        call(hook)
    try:
        yield context
    finally:
        for hook in program.shutdown():
            with _logging_failure(None):
                call(hook)


@asynccontextmanager
async def hooks_on_this_loop(program: Program) -> AsyncIterator[Context]:
    """Plain hooks run on one other thread."""
    context, thread = copy_context(), ThreadPoolExecutor(1, "qd-hooks")

    async def call(hook: Hook) -> None:
        if inspect.isawaitable(result := await asyncio.wrap_future(thread.submit(context.run, hook))):
            await asyncio.create_task(awaited(result), context=context)

    for hook in program.startup():
        await call(hook)
    try:
        yield context
    finally:
        for hook in program.shutdown():
            with _logging_failure(asyncio.current_task()):
                await call(hook)
        thread.shutdown(wait=False)


@contextmanager
def _logging_failure(caller: asyncio.Task[Any] | None) -> Iterator[None]:
    """The other hooks still have things to close, unless the caller itself is cancelled."""
    cancellations = caller.cancelling() if caller else 0
    try:
        yield
    except (Exception, SystemExit, asyncio.CancelledError):  # The last, from awaiting a cancelled task.
        if caller and caller.cancelling() > cancellations:
            raise
        enabled_logger().exception("a shutdown hook failed")
