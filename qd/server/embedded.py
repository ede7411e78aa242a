"""A log served inside the calling process.

The node runs on a thread of its own, and the client reaches it over socket pairs. So every method, limit
and error is the daemon's, and threads share commits as connections do.
"""

import asyncio
import os
import socket
import threading
import weakref
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import quote

import uvloop

from qd.errors import Fatal
from qd.server.hub import Hub
from qd.server.node import Node
from qd.settings.config import Limits, Tuning
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.store.threads import THREAD_PREFIX
from qd_client import Client
from qd_client._channel import Channel
from qd_client._retry import Route
from qd_client._settings import Address

_DRAIN_S = 5.0


class _Server:
    def __init__(self, path: Path) -> None:
        self._disk = Disk(path)
        self._node = Node(FileStore(self._disk, Tuning()), Limits(), Tuning())
        self._hub = Hub(self._node, transient=True)
        self._listeners: list[asyncio.Server] = []
        self._stop = asyncio.Event()
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._ended_by: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name=f"{THREAD_PREFIX}loop", daemon=True)
        self._thread.start()
        self._loop = self._started.result()
        _servers.add(self)

    def _run(self) -> None:
        try:
            uvloop.run(self._serve())
        except BaseException as error:
            self._ended_by = error
            if not self._started.done():
                self._started.set_exception(error)

    async def _serve(self) -> None:
        node = self._node
        await node.start()
        try:
            self._started.set_result(asyncio.get_running_loop())
            await node.unless_failed(self._stop.wait())
            await node.unless_failed(asyncio.wait_for(self._hub.drain(), _DRAIN_S))
        except Exception as error:
            self._ended_by = error  # Before clients lose their connections, and try for new ones.
            raise
        finally:
            for listener in self._listeners:
                listener.close()
            await self._hub.close()

    def connect(self) -> socket.socket:
        if self._ended_by:
            raise Fatal(str(self._ended_by)) from self._ended_by
        ours, theirs = socket.socketpair()
        accepting = self._loop.connect_accepted_socket(self._hub.connect, theirs)
        try:
            asyncio.run_coroutine_threadsafe(accepting, self._loop)
        except RuntimeError as error:
            accepting.close()
            ours.close()
            theirs.close()
            raise ConnectionError("the log was closed") from error
        return ours

    def listen(self, path: Path) -> None:
        listening = self._loop.create_unix_server(self._hub.connect, path)
        self._listeners.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result())

    def leave_parent(self) -> None:
        """A forked child has no thread to serve it, and must not keep the directory locked."""
        self._ended_by = Fatal(f"{self._disk.path} was opened before a fork; to share it, run `qd serve`")
        self._disk.unlock()

    def close(self) -> None:
        if not self._ended_by and self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            # The collector may call this on any thread, even one that the server waits for.
            if not threading.current_thread().name.startswith(THREAD_PREFIX):
                self._thread.join()


_servers: weakref.WeakSet[_Server] = weakref.WeakSet()


def _after_fork() -> None:
    for server in _servers:
        server.leave_parent()


os.register_at_fork(after_in_child=_after_fork)


class EmbeddedClient(Client):
    def __init__(self, path: Path) -> None:
        self._server = server = _Server(path)
        super().__init__("qd+unix://embedded", name=f"process {os.getpid()}")
        # An exit without `close` is no worse than a crash, and needs no help.
        self._release = weakref.finalize(self, server.close)
        self._release.atexit = False

    def _dial(self, address: Address, timeout: float) -> socket.socket:
        return self._server.connect()

    def _pipeline(self) -> Channel:
        return Channel(self._settings, Route(self._settings), gather=True, open_socket=self._server.connect)

    def _listen(self, path: Path) -> str:
        """Serve other processes too, on this Unix socket. Returns its URL."""
        self._server.listen(path)
        return f"qd+unix://{quote(os.fsencode(path))}"

    def close(self) -> None:
        super().close()
        self._release()
