"""Threads for file calls."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

THREAD_PREFIX = "qd.server:"


class Threads:
    """Unlike a ThreadPoolExecutor, these go on working after the program's main thread has returned."""

    def __init__(self, name: str, count: int = 1) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        name = THREAD_PREFIX + name
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        outcome: Future[T] = Future()
        self._calls.put((outcome, partial(function, *args)))
        return await asyncio.wrap_future(outcome)

    def stop(self) -> None:
        """Return once the calls that have begun are over."""
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while call := self._calls.get():
            _settle(*call)
            del call  # An idle thread must not keep the last bytes that it read or wrote.


def _settle(outcome: Future[T], function: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
