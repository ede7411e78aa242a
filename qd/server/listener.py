"""A listening socket. It is bound before the log is opened, and accepts once there is something to serve.

qd accepts by itself, because the loop's own servers neither count connections that are still in their TLS
handshake, which could use up the descriptors that the log needs, nor let a certificate be replaced.
"""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from qd.errors import Fatal
from qd.server.sockets import is_socket
from qd.server.tcp import HELLO_S
from qd_client._units import Endpoint

log = logging.getLogger(__name__)

OVER_LIMIT = 16
"""How many connections a listener accepts past the limit, to tell them that the daemon is busy."""
_BACKLOG = 4096
_ACCEPTS_IN_TURN = 64
_NO_ROOM_S = 0.02


class Listener:
    def __init__(self, place: Endpoint | Path, flag: str) -> None:
        self.place, self._flag = place, flag
        """With the real port, once bound."""
        self.tls: ssl.SSLContext | None = None
        """For connections from now on."""
        self._socket: socket.socket | None = None
        self._opening: set[asyncio.Task[None]] = set()
        self._retry: asyncio.TimerHandle | None = None
        self.ip = None
        if isinstance(place, Endpoint):
            try:
                found = socket.getaddrinfo(*place, type=socket.SOCK_STREAM)
            except (OSError, UnicodeError) as error:
                raise self._cannot(getattr(error, "strerror", "it is no host name")) from None
            family, _, _, _, address = min(found, key=lambda it: it[0] != socket.AF_INET)
            self._family, self._address = family, address
            self.ip = ipaddress.ip_address(self._address[0])

    def _cannot(self, reason: object) -> Fatal:
        return Fatal(f"cannot listen on {self.place}: {reason}; choose another with {self._flag}")

    @property
    def opening(self) -> int:
        """How many connections have a descriptor, but no protocol yet."""
        return len(self._opening)

    def url(self, scheme: str) -> str:
        if isinstance(self.place, Path):
            return f"{scheme}+unix://{quote(os.fsencode(self.place.absolute()))}"
        return f"{scheme}{'s' if self.tls else ''}://{self.place}"

    def bind(self, socket_mode: int) -> None:
        try:
            self.bind_or_raise(socket_mode)
        except OSError as error:
            raise self._cannot(os.strerror(error.errno) if error.errno else error) from None

    def bind_or_raise(self, socket_mode: int) -> None:
        """As `bind`, with the system's own error."""
        if isinstance(self.place, Path):
            self._socket = _bind_unix(self.place, socket_mode)
        else:
            self._socket = socket.create_server(self._address, family=self._family, backlog=_BACKLOG)
            self.place = self.place._replace(port=self._socket.getsockname()[1])
        self._socket.setblocking(False)

    def serve(
        self, connect: Callable[[], asyncio.Protocol], room: Callable[[], int], goodbye_s: float | None = None
    ) -> None:
        """`room` is the limit less all connections, open or opening. `goodbye_s` bounds a TLS close."""
        self._connect, self._room, self._goodbye_s = connect, room, goodbye_s
        self._watch()

    def _watch(self) -> None:
        assert self._socket is not None
        asyncio.get_running_loop().add_reader(self._socket, self._accept, self._socket)

    def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            for _ in range(_ACCEPTS_IN_TURN):
                if self._room() + OVER_LIMIT <= 0:
                    break
                task = loop.create_task(self._open(*listening.accept()))
                self._opening.add(task)
                task.add_done_callback(self._opening.discard)
            else:
                return
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            log.debug("cannot accept on %s: %s", self.place, error)
        # Newcomers wait in the kernel's backlog meanwhile.
        loop.remove_reader(listening)
        self._retry = loop.call_later(_NO_ROOM_S, self._watch)

    async def _open(self, link: socket.socket, peer: object) -> None:
        try:
            if self.ip:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                self._connect,
                link,
                ssl=self.tls,
                ssl_handshake_timeout=HELLO_S if self.tls else None,
                ssl_shutdown_timeout=self._goodbye_s if self.tls else None,
            )
        except OSError as error:
            log.debug("no connection with %s: %r", peer, error)
            link.close()

    def close(self) -> None:
        """Connections that are opening go on, and their server ends them as it does the others.

        Cancelled, uvloop would close one without `connection_lost`, and a stop would wait for it for ever.
        """
        listening, self._socket = self._socket, None
        if listening is None:
            return
        if self._retry:
            self._retry.cancel()
        asyncio.get_running_loop().remove_reader(listening)
        if isinstance(self.place, Path):
            with suppress(OSError):
                self.place.unlink()
        listening.close()

    def leave_parent(self) -> None:
        """After a fork, the socket's name and its place in the loop stay the parent's."""
        listening, self._socket = self._socket, None
        if listening:
            os.close(listening.detach())  # `close` would do nothing while uvloop watches it.


def remove_if_stale(path: Path) -> None:
    if is_socket(path):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()  # Left by a crash.


def _bind_unix(path: Path, mode: int) -> socket.socket:
    remove_if_stale(path)
    listening = socket.socket(socket.AF_UNIX)
    try:
        listening.bind(str(path))
        # Nobody can connect before `listen`, whatever the umask allowed. The owner of a directory in which
        # root works could swap the name for a link.
        path.chmod(mode, follow_symlinks=os.geteuid() != 0 or path.parent.stat().st_uid == 0)
        listening.listen(_BACKLOG)
    except OSError:
        listening.close()
        raise
    return listening
