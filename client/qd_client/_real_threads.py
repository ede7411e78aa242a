"""Threads of the operating system, also where gevent or eventlet has replaced them by greenlets.

A greenlet runs only when the others yield, so code that computes or blocks would hold it up.
A green socket belongs to the thread that made it: such a thread needs connections of its own.
"""

import _thread
import atexit
import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

_PARTING_S = 2.0


def _original(name: str) -> Any:
    """What a monkey patch has replaced in `_thread`, or None if there is no patch."""
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return gevent.get_original("_thread", name)
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return getattr(eventlet.original("_thread"), name)
    return None


def are_green() -> bool:
    return _original("start_new_thread") is not None


def lock() -> _thread.LockType:
    """It stops all of a thread's greenlets, so do no I/O while holding it."""
    return (_original("allocate_lock") or _thread.allocate_lock)()


class Bell:
    """Wakes one real thread, from any other. A ring while it is awake ends its next wait."""

    def __init__(self) -> None:
        self._silent = lock()
        self._silent.acquire()

    def ring(self) -> None:
        try:
            self._silent.release()
        except RuntimeError:  # It rings already.
            return

    def wait(self, seconds: float) -> bool:
        return self._silent.acquire(timeout=-1 if seconds == math.inf else max(seconds, 0))


def start(run: Callable[[], None], stop: Callable[[], None], name: str) -> None:
    """As a daemon thread. `stop` asks it to return, from another thread."""
    if are_green():
        _Runner.idle().begin(run, stop)
    else:
        threading.Thread(target=run, name=name, daemon=True).start()


class _Runner:
    """A real thread among greenlets. It never ends, and is used again.

    A thread that has used greenlets can crash the interpreter if it ends or runs while that shuts down.
    """

    _all: ClassVar[list["_Runner"]] = []

    def __init__(self) -> None:
        self._pid, self._busy, self._called = os.getpid(), lock(), Bell()
        self._work: tuple[Callable[[], None], Callable[[], None]] | None = None
        self._busy.acquire()
        _original("start_new_thread")(self._serve, ())
        atexit.register(self._part)
        self._all.append(self)

    @classmethod
    def idle(cls) -> "_Runner":
        ours = (each for each in cls._all if each._pid == os.getpid())
        return next((each for each in ours if each._busy.acquire(blocking=False)), None) or cls()

    def begin(self, run: Callable[[], None], stop: Callable[[], None]) -> None:
        self._work = run, stop
        self._called.ring()

    def _serve(self) -> None:
        while self._called.wait(math.inf) and self._work:
            try:
                self._work[0]()
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)
            self._work = None
            self._busy.release()

    def _part(self) -> None:
        if self._pid == os.getpid() and (work := self._work):
            work[1]()
            self._busy.acquire(timeout=_PARTING_S)
