"""The life of a log that is served without a daemon, on a loop of its own."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from qd.errors import Fatal
from qd.server import sockets
from qd.server.hub import Hub
from qd.server.listener import Listener, remove_if_stale
from qd.server.node import Node
from qd.settings.config import Limits, Tuning
from qd.store.disk import Disk
from qd.store.files import FileStore

log = logging.getLogger(__name__)

_DRAIN_S = 5.0
# Most commands are over by then, and so keep their leases to the end.
_COMMANDS_TURN_S = 1.0


class _ReachableDisk(Disk):
    """Has its sockets for as long as it has the lock, so that a command waits out a long start or close."""

    def __init__(self, path: Path, is_command: bool) -> None:
        super().__init__(path)
        self._is_command = is_command
        self.listeners: dict[str, Listener] = {}
        self._bound = ExitStack()

    def lock(self, create: bool = True, read_only: bool = False) -> None:
        super().lock(create, read_only)
        try:
            if self._is_command:
                self._bind(sockets.HANDOVER)
            else:
                with sockets.address_of(self._absolute, sockets.HANDOVER) as address:
                    remove_if_stale(address)
            self._bind(sockets.SERVICE)
        except OSError as error:
            level = logging.DEBUG if self._is_command else logging.WARNING
            taken = self.exists(sockets.SERVICE)
            reason = "another file has that name" if taken else error.strerror
            log.log(level, "--data cannot reach this process: no %s: %s", self.path / sockets.SERVICE, reason)

    def _bind(self, name: str) -> None:
        listener = Listener(self._bound.enter_context(sockets.address_of(self._absolute, name)), "--data")
        listener.bind_or_raise(0o600)
        self._bound.callback(listener.close)
        self.listeners[name] = listener
        if os.geteuid() == 0:
            # As with the files: a command under sudo must not lock the directory's owner out.
            owner = os.fstat(self._directory)
            with suppress(PermissionError):
                os.chown(name, owner.st_uid, owner.st_gid, dir_fd=self._directory, follow_symlinks=False)

    def unlock(self) -> None:
        self._bound.close()
        super().unlock()


class _Request(asyncio.Protocol):
    """A connection that says all by being made."""

    def __init__(self, heard: Callable[[], None]) -> None:
        self._heard = heard

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
        self._heard()


class Host:
    """One try at a directory. A command makes no log, and gives way to an application that asks."""

    def __init__(self, path: Path, is_command: bool) -> None:
        self._disk = _ReachableDisk(path, is_command)
        self._node = Node(FileStore(self._disk, Tuning(), must_exist=is_command), Limits(), Tuning())
        self._hub = Hub(self._node)
        self._elsewhere: list[Listener] = []

    async def start(self) -> bool:
        """False if another process has the directory."""
        try:
            await self._node.start()
        except Fatal as error:
            if isinstance(error.__cause__, BlockingIOError):
                return False
            raise
        return True

    async def serve(self, stop: asyncio.Event, give_way: Callable[[], None]) -> None:
        node, turn_ends = self._node, time.monotonic() + _COMMANDS_TURN_S

        def asked() -> None:
            if time.monotonic() >= turn_ends:
                give_way()

        for name, listener in self._disk.listeners.items():
            listener.serve(
                self._hub.connect if name == sockets.SERVICE else partial(_Request, asked), self._room
            )
        await node.unless_failed(stop.wait())
        with suppress(TimeoutError):
            await node.unless_failed(asyncio.wait_for(self._hub.drain(), _DRAIN_S))

    def _room(self) -> int:
        return self._node.limits.connections - len(self._hub.connections)

    async def accept(self, link: socket.socket) -> None:
        """A connection of this process, whose leases end with it. Those of others outlive it."""
        connect = partial(self._hub.connect, transient=True)
        await asyncio.get_running_loop().connect_accepted_socket(connect, link)

    async def listen(self, path: Path) -> None:
        listener = Listener(path, "TMPDIR")
        listener.bind(0o600)
        self._elsewhere.append(listener)
        listener.serve(self._hub.connect, self._room)

    async def close(self) -> None:
        for listener in self._elsewhere:
            listener.close()
        await self._hub.close()

    def leave_parent(self) -> None:
        """A forked child must neither keep the lock nor make it seem that somebody still serves."""
        for listener in *self._disk.listeners.values(), *self._elsewhere:
            listener.leave_parent()
        self._disk.unlock()
        for connection in self._hub.connections:
            connection.leave_parent()
