"""Many requests in flight on one blocking connection, driven by the thread that wants their replies.

The client borrows a connection for each call, which does not do for the thousand waits of a group. Its
asyncio channel would need a loop, which cannot be had under gevent or inside another loop.
"""

import itertools
import os
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Self

from qd_client._errors import NotLeader, QdError, from_wire
from qd_client._pool import dial
from qd_client._requests import Args
from qd_client._retry import Retry, Route
from qd_client._settings import Address, Settings
from qd_client._wire import ReplyReader, frame_encoder

Answer = Args | QdError

_HELLO_TAG, _PING_TAG = 0, 1
_CHUNK_BYTES = 64 * 1024
_MOST_IDLE = 16
_INSTANT_S = 0.001  # A timeout of 0 would make the socket raise other errors.


class _Connection:
    def __init__(self, settings: Settings, address: Address, within_s: float) -> None:
        self.address, self.pid = address, os.getpid()
        self.limits: Args = {}
        self._settings = settings
        self._socket = dial(settings, address, within_s)
        self._encode, self._reader = frame_encoder(), ReplyReader()
        self._unsent = bytearray(self._encode((_HELLO_TAG, "hello", settings.hello)))
        self._silent_s = 0.0

    def send(self, tag: int, op: str, args: Args) -> None:
        self._unsent += self._encode((tag, op, args))

    def receive(self, within_s: float) -> list[tuple[int, Answer]]:
        """Whatever is answered by the next bytes to come."""
        self._socket.settimeout(_INSTANT_S)
        with suppress(TimeoutError):  # The daemon reads on only once we have read its replies.
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent[:_CHUNK_BYTES])]
        wait_s = (
            _INSTANT_S if self._unsent else max(_INSTANT_S, min(within_s, self._settings.heartbeat_s / 2))
        )
        self._socket.settimeout(wait_s)
        try:
            data = self._socket.recv(_CHUNK_BYTES)
        except TimeoutError as error:
            if error.errno:  # The kernel has given the connection up.
                raise
            self._note_silence(wait_s)
            return []
        if not data:
            raise ConnectionResetError("it closed the connection")
        self._silent_s = 0
        answers: list[tuple[int, Answer]] = []
        for tag, refusal, result in self._reader.feed(data):
            answer = from_wire(refusal) if refusal else result
            if isinstance(answer, QdError) and (tag in (None, _HELLO_TAG) or isinstance(answer, NotLeader)):
                raise answer
            if tag == _HELLO_TAG:
                self.limits = result["limits"]
            elif tag and tag != _PING_TAG:
                answers.append((tag, answer))
        return answers

    def _note_silence(self, waited_s: float) -> None:
        """Only time spent listening counts, so that a slow caller is not blamed on the daemon."""
        before_s, self._silent_s = self._silent_s, self._silent_s + waited_s
        if self._silent_s >= self._settings.silence_s:
            raise TimeoutError("it has stopped answering")
        if before_s < self._settings.heartbeat_s <= self._silent_s:
            self.send(_PING_TAG, "ping", {})

    def close(self) -> None:
        self._socket.close()


class Connections:
    """Those that lie idle. Threads and forked processes may share it."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.route = settings, Route(settings)
        self._idle: list[_Connection] = []

    def borrow(self, address: Address, within_s: float) -> _Connection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                if (connection.address, connection.pid) == (address, os.getpid()):
                    return connection
                connection.close()
        return _Connection(self.settings, address, min(within_s, self.settings.silence_s))

    def give_back(self, connection: _Connection) -> None:
        self._idle.append(connection)
        with suppress(IndexError):
            while len(self._idle) > _MOST_IDLE:
                self._idle.pop(0).close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Pipeline:
    """After an outage it sends again what is unanswered, so each request must be safe to repeat."""

    def __init__(self, connections: Connections, retry_for_s: float) -> None:
        self.limits: Args = {}
        self.trouble: Exception | None = None
        self._connections, self._retry_for_s = connections, retry_for_s
        self._connection: _Connection | None = None
        self._retry: Retry | None = None
        self._tags = itertools.count(_PING_TAG + 1)
        self._unanswered: dict[int, tuple[Hashable, str, Args]] = {}
        self._unsent: list[int] = []

    def ask(self, label: Hashable, op: str, **args: Any) -> None:
        tag = next(self._tags)
        self._unanswered[tag] = label, op, args
        self._unsent.append(tag)

    def answers(self, within_s: float, dial_within_s: float) -> list[tuple[Any, Answer]]:
        """The next that come, each with its label. There may be none, even before the time is up."""
        settings, route = self._connections.settings, self._connections.route
        address = self._connection.address if self._connection else route.current
        try:
            self._connection = connection = self._connection or self._connections.borrow(
                address, dial_within_s
            )
            if connection.limits:  # Until the greeting, a daemon with tokens takes little.
                for tag in self._unsent:
                    connection.send(tag, *self._unanswered[tag][1:])
                self._unsent.clear()
            answers = connection.receive(within_s)
        except (OSError, QdError) as error:
            self._hang_up()
            self.trouble = error
            self._retry = self._retry or Retry(
                settings, route, "get", {}, time.monotonic(), self._retry_for_s
            )
            time.sleep(min(self._retry.pause_after(error, address, sent=False), max(within_s, _INSTANT_S)))
            return []
        if connection.limits:
            self.limits, self.trouble, self._retry = connection.limits, None, None
        return [(self._unanswered.pop(tag)[0], answer) for tag, answer in answers]

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection, self._unsent = None, list(self._unanswered)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._connection and not self._unanswered and kind in (None, GeneratorExit):
            self._connections.give_back(self._connection)
        else:
            self._hang_up()  # Which ends its waits in the daemon.
