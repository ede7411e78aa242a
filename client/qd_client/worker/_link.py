"""How the dispatcher and a host talk: msgpack lists over two socket pairs, and a board that both can see.

A *slot* is the number of a place for one job in a host. Jobs travel on the *feed*, as a `Place`, a lease, a
queue, a log id, slots and messages. All else travels on the *link*, and starts with its kind. The two are
apart so that whoever runs the jobs can read them, which saves waking a thread, while the link is read
whatever a job does. So an order can arrive after its slot's next job, and names its own by a *ticket*: the
numbers of its slot, its log and its lease, and its id.

| to the host | |
|---|---|
| `tell`, ticket, reason | Set `job.stop_reason`, and no more |
| `stop`, ticket, reason | Set it, and cancel the job's task. It now ends as `stopped`, whatever it does |
| `interrupt`, ticket | Raise an exception in the job's thread |
| `abort` | Stop and interrupt every job, then exit |
| `exit` | No job runs, and none will come |
| `log`, report | Pass a failure that the host could not see to the application's logging |

| from the host | |
|---|---|
| `loaded`, pid | The application is imported, and its start-up hooks come next |
| `ready`, manifest | It takes jobs |
| `manifest`, manifest | It has found a handler that was registered since |
| `broken`, message, trace | It cannot start. Without a trace, the command line is at fault |
| `progress`, ticket, text | The job's latest report |
| `result`, slot, result | What a kept job has returned. Its `done` follows |
| `member`, slot, result, puts | The same for a flow's member, with what it added. Only this makes it done |
| `done`, slots | These handlers have returned |
| `failed`, slot, ending | This one has raised |
| `noticed`, ticket, stack | The `stop` has arrived, so nothing is starving that job |
| `stopped`, slot | Its code has ended |
| `signalled` | The host's process got SIGTERM or SIGINT |
"""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, cast

import msgpack

_READ_BYTES = 96 * 1024
_LARGEST_MESSAGE = 2**31 - 1

# What a host writes on the board for each slot. It costs no system call, and outlives a crash.
STARTED_AT, DONE_AT, THREAD, RESULT_FOLLOWS = range(4)
CELLS_PER_SLOT = 4
# RESULT_FOLLOWS is only for a kept job, and is written before DONE_AT. If it is 0, the result is None.


class Board(Protocol):
    """Numbers by `slot * CELLS_PER_SLOT + cell`. Times are monotonic, and 0 until they have come."""

    def __getitem__(self, index: int, /) -> float: ...

    def __setitem__(self, index: int, value: float, /) -> None: ...


class Manifest(NamedTuple):
    """All that the dispatcher needs to know of the application."""

    queues: list[str]
    handlers: list[tuple[str, str, str, float | None]]
    """Queue, type, version and time limit. Empty for a command."""
    owners: list[Any]
    """The fields of an `Owner` for each `Worker`, once the start-up hooks have run."""


def _unpacker() -> msgpack.Unpacker:
    return msgpack.Unpacker(max_buffer_size=_LARGEST_MESSAGE)


class HostEnd:
    """Blocking. One thread reads, and any may send."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket, self._unpacker = sock, _unpacker()
        self._packer, self._sending = msgpack.Packer(unicode_errors="backslashreplace"), threading.Lock()
        sock.setblocking(True)  # The application may have set a default timeout.

    def send(self, *message: object) -> None:
        with self._sending, suppress(OSError):  # The reader notices if the dispatcher is gone.
            self.socket.sendall(self._packer.pack(message))

    def read(self) -> list[list[Any]] | None:
        """Wait for bytes, and return the messages that they complete, or None at the end."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except OSError:
            return None
        self._unpacker.feed(data)
        return list(self._unpacker) if data else None


class DispatcherEnd(asyncio.Protocol):
    def __init__(self, receive: Callable[[list[list[Any]]], None]) -> None:
        self._receive, self._unpacker, self._packer = receive, _unpacker(), msgpack.Packer()
        self._transport: asyncio.Transport | None = None
        self.closed = asyncio.Event()

    async def attach(self, sock: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, sock)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unpacker.feed(data)
        self._receive(list(self._unpacker))

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    def send(self, *message: object) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(self._packer.pack(message))

    def close(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.abort()
