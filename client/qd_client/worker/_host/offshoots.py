"""The tasks and threads that work for a job, and can go on after it has stopped."""

import asyncio
import os
import sys
import threading
import traceback
from collections.abc import Container
from contextvars import ContextVar
from types import FrameType
from typing import Any

_POOLS = tuple(os.sep + name for name in (os.path.join("concurrent", "futures"), "multiprocessing", "anyio"))

tasks_of_this_job: ContextVar[set[asyncio.Task[Any]] | None] = ContextVar("tasks", default=None)


def follow_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Only for a loop that the worker owns. A task factory would be the application's to replace."""
    create_task = loop.create_task

    def create_followed_task(*args: Any, **options: Any) -> asyncio.Task[Any]:
        task = create_task(*args, **options)
        if (tasks := tasks_of_this_job.get()) is not None:
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task

    vars(loop)["create_task"] = create_followed_task


def any_thread_may_work_for_job(older_than_job: Container[threading.Thread]) -> bool:
    """Nothing tells whose work a thread does. So any counts that is busy, and new or in a pool."""
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread is not threading.main_thread() and not thread.name.startswith("qd-"):
            stack = _stack(frames.get(thread.ident or 0))
            is_pooled = any(pool in file for file, _ in stack for pool in _POOLS)
            if (is_pooled or thread not in older_than_job) and not _awaits_work(stack):
                return True
    return False


def _stack(frame: FrameType | None) -> list[tuple[str, str]]:
    """The files and functions, innermost first."""
    return [
        (it.f_code.co_filename, it.f_code.co_name) for it, _ in (traceback.walk_stack(frame) if frame else ())
    ]


def _awaits_work(stack: list[tuple[str, str]]) -> bool:
    """As a thread of a `ThreadPoolExecutor` or of AnyIO does, between calls."""
    functions = [function for _, function in stack]
    return (functions[:1] == ["_worker"] and _POOLS[0] in stack[0][0]) or (
        functions[:3] == ["wait", "get", "run"] and "anyio" in stack[2][0]
    )
