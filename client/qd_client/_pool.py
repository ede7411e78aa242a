"""Blocking I/O. A call borrows a whole connection, so the calling thread itself sends and receives."""

import math
import os
import socket
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from . import _tracing
from ._errors import ClientClosed, OutcomeUnknown, QdError, from_wire
from ._greeting import NO_GREETING, Greeting
from ._requests import Args
from ._retry import REPEATABLE, TAKES_ONCE, Retry, Route, patience_s
from ._settings import Address, Settings
from ._watch import TICKS_PER_HEARTBEAT, Step, Watch
from ._wire import ReplyReader, frame_encoder

Dial = Callable[[Address, float], socket.socket]
Answers = dict[int, Args | QdError]

_READ_BYTES = 96 * 1024  # below the size at which malloc turns to mmap
_WRITE_BYTES = 256 * 1024  # TLS reports progress only once a whole write is out
_REQUEST_TAG, _PING_TAG = 1, 0


def dial(settings: Settings, address: Address, timeout: float) -> socket.socket:
    if address.port is None:
        sock = socket.socket(socket.AF_UNIX)
    else:
        sock = socket.create_connection((address.host, address.port), timeout)
    try:
        if address.port is None:
            sock.settimeout(timeout)
            sock.connect(address.host)
        else:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return settings.tls.wrap_socket(sock, server_hostname=address.host) if settings.tls else sock
    except BaseException:
        sock.close()
        raise


class _Link:
    """A connection with one request in flight. Its `once` identity outlives its sockets."""

    def __init__(self, settings: Settings, open_socket: Dial) -> None:
        self._settings, self._open_socket = settings, open_socket
        self._tick_s = settings.heartbeat_s / TICKS_PER_HEARTBEAT
        self._reader = ReplyReader()
        self.identity, self.seq = os.urandom(16), 0
        self.encode = frame_encoder()
        self.greeting = NO_GREETING
        self.socket: socket.socket | None = None
        self.address: Address | None = None

    def connect(self, address: Address, within_s: float) -> None:
        """The greeting shows that the daemon is awake before any request is put in doubt."""
        self.drop()
        self.socket, self._reader = self._open_socket(address, within_s), ReplyReader()
        self.socket.settimeout(self._tick_s)
        hello = NO_GREETING.frame(self.encode, _REQUEST_TAG, "hello", self._settings.hello)
        self.greeting = Greeting(self.exchange(hello, within_s))
        self.address = address

    def exchange_each(self, op: str, each: Sequence[Args], allowed_s: float) -> list[Args | QdError]:
        """Nothing is read until all have left, so either the requests or the replies must be small."""
        tags, frames = range(_REQUEST_TAG, _REQUEST_TAG + len(each)), bytearray()
        answers: Answers = {}
        for tag, args in zip(tags, each, strict=True):
            try:
                frames += self.greeting.frame(self.encode, tag, op, args)
            except QdError as error:
                answers[tag] = error
        while len(answers) < len(each):
            self.exchange(bytes(frames), allowed_s, answers=answers)
            frames.clear()
        return [answers[tag] for tag in tags]

    def exchange(
        self, frame: bytes, allowed_s: float, cutoff: float = math.inf, answers: Answers | None = None
    ) -> Args:
        """The reply may take `allowed_s`, not counting the time for which it or the request is on its way.

        With `answers`, return as soon as any has been added to them.
        """
        sock = self.socket
        assert sock is not None
        unsent: bytes | memoryview = frame
        watch, pinging, moved_at = None, False, 0.0 if frame else time.monotonic()
        while True:
            try:
                if unsent:
                    # Not sendall, whose timeout covers the whole.
                    sent = sock.send(unsent[:_WRITE_BYTES])
                    unsent = memoryview(unsent)[sent:] if sent < len(unsent) else b""
                    if pinging:
                        continue
                    moved_at = time.monotonic()
                elif (result := self._receive(sock, answers)) is not None:
                    return result
                elif self._reader.mid_reply:
                    moved_at = time.monotonic()
                if watch:
                    watch.moved()
            except TimeoutError as error:
                if error.errno:  # the kernel has given the connection up; this was no tick
                    raise
                watch = watch or Watch(self._tick_s)
                if watch.uploading(sock):
                    watch.moved()
                    moved_at = time.monotonic()
                step = watch.tick(len(frame))
                if step is Step.PROBE and self._probe():
                    watch.probe_answered()
                    moved_at = time.monotonic()
                elif step is Step.PING and not unsent and self.address:  # nothing may overtake the greeting
                    unsent, pinging = self.encode((_PING_TAG, "ping", {})), True
                elif step is Step.LEAVE or (moved_at and time.monotonic() >= moved_at + allowed_s):
                    raise TimeoutError("it has stopped answering") from None
            if moved_at > cutoff:
                raise TimeoutError("it is too slow to send it again safely")

    def _receive(self, sock: socket.socket, answers: Answers | None) -> Args | None:
        data = sock.recv(_READ_BYTES)
        if not data:
            raise ConnectionResetError("it closed the connection")
        answered = False
        for tag, error, result in self._reader.feed(data):
            if tag == _PING_TAG:
                continue
            if answers is not None and tag is not None:
                answers[tag], answered = result if error is None else from_wire(error), True
                continue
            if error is None:
                return result
            if tag is None:
                self.drop()
            raise from_wire(error)
        return {} if answered else None

    def _probe(self) -> bool:
        """Whether the daemon answers on a second connection."""
        if self.address is None:
            return False
        probe = _Link(self._settings, self._open_socket)
        try:
            probe.connect(self.address, self._settings.heartbeat_s)
        except (OSError, QdError):
            return False
        finally:
            probe.drop()
        return True

    def hung_up(self) -> bool:
        """Whether the daemon left while this connection lay idle."""
        sock = self.socket
        assert sock is not None
        sock.settimeout(0)
        try:
            while data := sock.recv(_READ_BYTES):
                self._reader.feed(data)  # a late answer to a ping
        except OSError as error:
            return isinstance(error, (ConnectionError, TimeoutError))
        finally:
            sock.settimeout(self._tick_s)
        return True

    def finish(self) -> None:
        """From another thread: end the daemon's input, so that it answers a waiting request now."""
        if (sock := self.socket) is not None:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_WR)  # SSLSocket's own would break the reader

    def drop(self) -> None:
        sock, self.socket, self.address = self.socket, None, None
        if sock is not None:
            sock.close()


class Pool:
    """As many connections as there have been calls at once. Appending and popping need no lock."""

    def __init__(self, settings: Settings, open_socket: Dial, route: Route) -> None:
        self._settings, self._open_socket, self._route = settings, open_socket, route
        self._links: list[_Link] = []
        self._idle: list[_Link] = []
        self._pid = os.getpid()
        self.closed = False
        _pools.add(self)

    def request(
        self,
        op: str,
        args: Args,
        retry_for_s: float | None = None,
        log_id: str | None = None,
        traced: bool = True,
    ) -> Args:
        """`log_id` is that of the lease that it names. The result of a `take` gains one."""
        if (tracer := _tracing.tracer) and traced and tracer.sees(op):
            send = partial(self.request, op, retry_for_s=retry_for_s, log_id=log_id, traced=False)
            return tracer.send(op, args, self._route.current, send)
        link = self._borrow()
        try:
            return self._request(
                link, op, args, self._settings.retry_for_s if retry_for_s is None else retry_for_s, log_id
            )
        except QdError:
            raise
        except BaseException:
            link.drop()  # interrupted: its reply must not reach the next call
            raise
        finally:
            self._give_back(link)

    def request_each(self, op: str, each: Sequence[Args]) -> Sequence[Args | QdError]:
        """Pipelined, so that they keep their order and share commits. Each has one try."""
        if len(each) <= 1:
            try:
                return [self.request(op, args, 0) for args in each]
            except QdError as error:
                return [error]
        link = self._borrow()
        try:
            if link.address != self._route.current or link.hung_up():
                self._request(link, "ping", {}, 0, None)  # finds the leader
            return link.exchange_each(op, each, self._settings.timeout_s)
        except BaseException as error:
            link.drop()
            if isinstance(error, OSError):
                raise OutcomeUnknown(f"{len(each)} requests were not all answered: {error}") from error
            raise
        finally:
            self._give_back(link)

    def _borrow(self) -> _Link:
        if self._pid != os.getpid():  # servers that fork from C run no hooks
            self.leave_parent()
        try:
            return self._idle.pop()
        except IndexError:
            self._links.append(link := _Link(self._settings, self._open_socket))
            return link

    def _give_back(self, link: _Link) -> None:
        self._idle.append(link)
        if self.closed:
            self._drop_idle()

    def _request(self, link: _Link, op: str, args: Args, retry_for_s: float, log_id: str | None) -> Args:
        if retry_for_s and op in TAKES_ONCE and "once" not in args:
            link.seq += 1
            args["once"] = (link.identity, link.seq, link.seq)
        elif not (retry_for_s and op in REPEATABLE) and link.address is not None and link.hung_up():
            link.drop()  # this request gets one chance
        settings, started = self._settings, time.monotonic()
        retry = None
        while True:
            address, sent = self._route.current, False
            try:
                if self.closed:
                    raise ClientClosed
                if link.address != address:
                    link.connect(address, settings.silence_s)
                greeting = link.greeting
                cutoff = math.inf if retry is None else retry.before_sending()
                if log_id and (lost := greeting.foreign_lease(log_id)):
                    # Only a connection that is still alive tells which log is served now.
                    link.exchange(link.encode((_REQUEST_TAG, "ping", {})), settings.timeout_s)
                    sent = True  # this is the answer that the daemon would give
                    raise lost
                frame = greeting.frame(link.encode, _REQUEST_TAG, op, args)
                sent = True
                result = link.exchange(frame, settings.timeout_s + patience_s(op, args), cutoff)
                if op == "take" and "lease" in result:
                    greeting.stamp(result)
                return result
            except (OSError, QdError) as error:
                if isinstance(error, OSError) or link.address is None:
                    link.drop()
                retry = retry or Retry(settings, self._route, op, args, started, retry_for_s)
                pause_s = retry.pause_after(error, address, sent)
            link.drop()
            time.sleep(pause_s)

    def leave_parent(self) -> None:
        """After a fork, the parent's sockets and `once` identities are not ours to use or hold open."""
        links, self._links, self._idle, self._pid = self._links, [], [], os.getpid()
        for link in links:
            link.drop()

    def close(self) -> None:
        if self._pid != os.getpid():
            self.leave_parent()
        self.closed = True
        self._drop_idle()
        for link in self._links:
            link.finish()

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().drop()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def _after_fork() -> None:
    for pool in _pools:
        pool.leave_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
