"""An exception raised in another thread, so that a plain handler's `finally` blocks run.

It cannot end a blocking call or native code, and may leave shared state half changed. So a supervised
process does this only when it is about to be killed.
"""

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

_LOOK_AGAIN_S = 0.001
_lock = threading.Lock()


class Interrupted(BaseException):
    """Raised inside a handler that must stop. `except Exception` does not catch it."""


class Interruptible:
    """Runs one function, and lets other threads interrupt it, but nothing that comes after it."""

    _thread: int | None = None
    _interrupted = False

    def call_interruptibly(self, function: Callable[..., None], *args: object) -> BaseException | None:
        """Return what it raised."""
        try:
            try:
                self._thread = threading.get_ident()
                if self._interrupted:
                    raise Interrupted
                function(*args)
            finally:
                with _lock:
                    self._thread = None
                    if self._interrupted:
                        _let_it_land()
        except BaseException as error:
            return error
        return None

    def interrupt(self) -> None:
        threading.Thread(target=self._interrupt_outside_locks, name="qd-interrupt", daemon=True).start()

    def stack(self) -> str:
        """Where the function is now."""
        frames = traceback.extract_stack(frame) if (frame := self._frame()) else []
        ours = [index for index, it in enumerate(frames) if it.name == "_call_function"]
        return "".join(traceback.format_list(frames[ours[0] + 1 :])) if ours else ""

    def _frame(self) -> FrameType | None:
        return sys._current_frames().get(self._thread or 0)

    def _interrupt_outside_locks(self) -> None:
        """Landing between a lock's `acquire` and the `try` that releases it would freeze `logging`."""
        while not self._interrupted:
            # After a sleep, this thread has the interpreter for long enough to look and then act.
            time.sleep(_LOOK_AGAIN_S)
            with _lock:
                frame = self._frame()
                if not (frame and any(word in frame.f_code.co_name for word in ("acquire", "release"))):
                    self._interrupted = True
                    if self._thread is not None:
                        _raise_in(self._thread)


def _raise_in(thread: int) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Interrupted))


def _let_it_land() -> None:
    """It may still be pending. Withdrawing it would hang every later profiler or debugger in Python 3.11."""
    with suppress(Interrupted):
        _raise_in(threading.get_ident())  # A thread has one at most, so this takes its place.
        time.sleep(0)
