"""A directory that this process has open, as its other threads see it.

The log is served on a thread of its own, and clients reach it over socket pairs. So every method, limit
and error is the daemon's, and threads share commits as connections do.
"""

import asyncio
import os
import socket
import threading
import time
import weakref
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from qd.errors import Fatal
from qd.server import sockets
from qd.store.threads import THREAD_PREFIX

if TYPE_CHECKING:
    from qd.server.hosting import Host

RETRY_S = 0.02
# A command may be between taking the lock and making its sockets, or the other way round.
_LEAST_WAIT_S = 0.2
_HANDOVER_S = 15.0


class Opening:
    """Its methods may be called on any thread."""

    def __init__(self, path: Path, wait_s: float = 0, is_command: bool = False) -> None:
        self._path, self._wait_s, self._is_command = path.absolute(), wait_s, is_command
        self.started: Future[None] = Future()
        self.ended: Future[None] = Future()
        for future in self.started, self.ended:
            future.set_running_or_notify_cancel()  # So that no waiter can cancel it for the others.
        self.failure: BaseException | None = None
        self.stopping = False
        self._stop = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._host: Host | None = None
        self._thread = threading.Thread(target=self._run, name=f"{THREAD_PREFIX}loop", daemon=True)
        self._once = threading.Lock()

    def begin(self) -> None:
        """Does nothing the second time, or after `stop`."""
        if self._once.acquire(blocking=False):
            _openings.add(self)
            try:
                self._thread.start()
            except RuntimeError as error:
                self.failure = error
                self._end()

    def open(self) -> None:
        """Return once the log is served."""
        try:
            self.begin()
            self.started.result()
        except BaseException:
            self.close()
            raise

    def _run(self) -> None:
        try:
            import uvloop

            uvloop.run(self._serve())
        except BaseException as error:
            self.failure = error
        self._end()

    def _end(self) -> None:
        if not self.started.done():
            if self.failure:
                self.started.set_exception(self.failure)
            else:
                self.started.set_result(None)  # It was stopped first.
        self.ended.set_result(None)

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        if host := await self._acquire():
            try:
                self.started.set_result(None)
                await host.serve(self._stop, give_way=self.stop)
            except Exception as error:
                self.failure = error  # Before clients lose their connections, and try for new ones.
                raise
            finally:
                await host.close()

    async def _acquire(self) -> "Host | None":
        from qd.server.hosting import Host  # On this thread, since it would hold up a caller's event loop.

        began, wait_s = time.monotonic(), max(self._wait_s, _LEAST_WAIT_S)
        while not self.stopping:
            self._host = host = Host(self._path, self._is_command)
            if await host.start():
                return host
            if self._is_command:
                raise sockets.in_use(self._path, "reach a daemon with --url, or wait with --retry")
            if sockets.answers(self._path, sockets.HANDOVER):
                wait_s = max(wait_s, _HANDOVER_S)
            if time.monotonic() - began >= wait_s:
                raise sockets.in_use(self._path, "stop it, or allow it more time with `wait`")
            await asyncio.sleep(RETRY_S)
        return None

    def connect(self) -> socket.socket:
        if self.failure:
            raise Fatal(str(self.failure)) from self.failure
        if self.stopping:
            raise ConnectionError("the log was closed")
        assert self._host and self._loop
        ours, theirs = socket.socketpair()
        accepting = self._host.accept(theirs)
        try:
            asyncio.run_coroutine_threadsafe(accepting, self._loop)
        except RuntimeError as error:
            accepting.close()
            ours.close()
            theirs.close()
            raise ConnectionError("the log was closed") from error
        return ours

    def listen(self, path: Path) -> None:
        assert self._host and self._loop
        asyncio.run_coroutine_threadsafe(self._host.listen(path), self._loop).result()

    def leave_parent(self) -> None:
        """A forked child has no thread to serve it."""
        self.failure = Fatal(f"{self._path} was opened before a fork; to share it, run `qd serve`")
        self._loop, self.started, self.ended = None, Future(), Future()
        self._end()
        if self._host:
            self._host.leave_parent()

    def stop(self) -> None:
        """Returns at once. `ended` tells when the directory is free."""
        self.stopping = True
        if self._once.acquire(blocking=False):
            self._end()
        elif self._loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._stop.set)

    def close(self) -> None:
        self.stop()
        # The collector may call this on any thread, even one that the server waits for.
        if self._thread.is_alive() and not threading.current_thread().name.startswith(THREAD_PREFIX):
            self._thread.join()


_openings: weakref.WeakSet[Opening] = weakref.WeakSet()


def _after_fork() -> None:
    while _openings:
        _openings.pop().leave_parent()


os.register_at_fork(after_in_child=_after_fork)
