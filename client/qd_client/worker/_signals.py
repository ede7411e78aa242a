"""Catching the signals that ask a worker to stop, without passing the habit on to forked processes."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_catching = False
_forking = threading.local()


@contextmanager
def catching_stops(
    loop: asyncio.AbstractEventLoop,
    callback: Callable[[int], None],
    at_once: Callable[[], None] | None = None,
) -> Iterator[None]:
    """`callback` can be two turns late. `at_once` interrupts any code, so it may only set a flag."""
    global _catching
    # On Windows, Ctrl-C cancels the main task instead.
    if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
        yield
        return
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, callback, number)
        if at_once:
            signal.signal(number, lambda *_: at_once())  # The loop still learns of it, through a pipe.
            signal.siginterrupt(number, False)
    _catching = True
    try:
        yield
    finally:
        _catching = False
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler or signal.SIG_DFL)


# A forked process would ignore `terminate()`, and its signals would wake this one through a shared pipe.
# They are blocked during the fork, so that one which is sent at once is not lost to the old handler.


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if _catching else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_forked_process() -> None:
    global _catching
    if _catching:
        _catching = False
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
    _after_fork()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_process)
