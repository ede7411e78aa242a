"""asyncio I/O: every call shares one connection, and finds its reply by a tag that is never reused."""

import asyncio
import itertools
import math
import os
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from . import _tracing
from ._errors import ClientClosed, QdError, from_wire
from ._greeting import NO_GREETING, Greeting
from ._requests import Args
from ._retry import TAKES_ONCE, WAITING, Retry, Route, patience_s
from ._settings import Address, Settings
from ._watch import TICKS_PER_HEARTBEAT, Step, Watch
from ._wire import NotQd, ReplyReader, frame_encoder

OpenSocket = Callable[[], socket.socket]


@dataclass(slots=True)
class _Pending:
    op: str
    reply: asyncio.Future[Args]
    size: int
    allowed_s: float
    moved_at: float
    """When the request or its reply was last seen on its way. `allowed_s` counts from here."""
    cutoff: float


def _restart_clocks(requests: Iterable[_Pending]) -> None:
    now = time.monotonic()
    for pending in requests:
        pending.moved_at = now


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self,
        settings: Settings,
        address: Address,
        gather: bool = False,
        open_socket: OpenSocket | None = None,
    ) -> None:
        self._settings, self._open_socket = settings, open_socket
        self._unwritten: list[bytes] | None = [] if gather else None
        self._loop = asyncio.get_running_loop()
        self._encode, self._reader = frame_encoder(), ReplyReader()
        self._last_tag = 0
        self._pending: dict[int, _Pending] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._tick_s = settings.heartbeat_s / TICKS_PER_HEARTBEAT
        self._watch = Watch(self._tick_s)
        self._probing: asyncio.Task[None] | None = None
        # These three compare one tick with the next.
        self._heard = False
        self._buffered_bytes = self._arrived_tag = 0
        self._finishing = False
        self.greeting = NO_GREETING
        self._lost = asyncio.Event()
        self.address = address

    @property
    def usable(self) -> bool:
        return not (self._finishing or self._transport.is_closing())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    async def connect(self) -> None:
        loop, address, settings = self._loop, self.address, self._settings
        async with asyncio.timeout(settings.silence_s):
            if self._open_socket:
                await loop.create_unix_connection(lambda: self, sock=self._open_socket())
            elif address.port is None:
                await loop.create_unix_connection(lambda: self, address.host)
            else:
                await loop.create_connection(lambda: self, address.host, address.port, ssl=settings.tls)
        try:
            self.greeting = Greeting(await self.reply(self.send("hello", settings.hello)))
        except BaseException:
            self._transport.abort()
            raise

    def send(self, op: str, args: Args, cutoff: float = math.inf) -> tuple[int, asyncio.Future[Args]]:
        if self._transport.is_closing():
            raise ConnectionResetError("it closed the connection")
        tag = self._last_tag + 1
        frame = self.greeting.frame(self._encode, tag, op, args)
        self._last_tag = tag
        if self._unwritten is None:
            self._transport.write(frame)
        else:
            if not self._unwritten:
                self._loop.call_soon(self._write_gathered, self._unwritten)
            self._unwritten.append(frame)
        reply = self._loop.create_future()
        allowed_s = self._settings.timeout_s + patience_s(op, args)
        self._pending[tag] = _Pending(op, reply, len(frame), allowed_s, time.monotonic(), cutoff)
        if self._timer is None:
            self._watch.moved()
            self._timer = self._loop.call_later(self._tick_s, self._tick)
        return tag, reply

    def _write_gathered(self, frames: list[bytes]) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(frames))
        frames.clear()

    async def reply(self, request: tuple[int, asyncio.Future[Args]]) -> Args:
        tag, reply = request
        try:
            return await reply
        except asyncio.CancelledError:
            if reply.cancelled():
                self._abort(tag)
            elif reply.exception() is None:  # answered, but cancelled before it could run
                self._give_back(reply.result())
            raise

    def _abort(self, tag: int) -> None:
        if tag in self._pending and self._pending[tag].op in WAITING:
            self._tell("abort", {"tag": tag})

    def _give_back(self, result: Args) -> None:
        """Nobody will see this result, so its messages go back with their attempts unspent.

        Not so an outgoing batch, which has a `holder`: its destination may have it already.
        """
        if "lease" in result and result.get("messages") and "holder" not in result:
            self._tell("release", {"lease": result["lease"], "all": True})

    def _tell(self, op: str, args: Args) -> None:
        if not self._transport.is_closing():
            self.send(op, args)[1].cancel()

    def data_received(self, data: bytes) -> None:
        self._heard = True
        try:
            replies = self._reader.feed(data)
        except NotQd as error:
            self._fail(error)
            return
        for tag, refusal, result in replies:
            if tag is None:
                # About the connection, so it can be laid at a request's door only if that is alone.
                cause = from_wire(refusal or {})
                self._fail(cause if len(self._pending) == 1 else ConnectionResetError(cause.message))
            elif (pending := self._pending.pop(tag, None)) is None or pending.reply.done():
                self._give_back(result or {})
            elif refusal is None:
                pending.reply.set_result(result)
            else:
                pending.reply.set_exception(from_wire(refusal))
        if self._finishing:
            self._loop.call_soon(self._close_if_idle)  # after the callers, who may give something back

    def _tick(self) -> None:
        if not self._pending or self._transport.is_closing():
            self._timer = None
            self._close_if_idle()
            return
        self._timer = self._loop.call_later(self._tick_s, self._tick)
        self._note_movement()
        step = self._watch.tick(sum(pending.size for pending in self._in_transit()))
        if step is Step.LEAVE and self._probing is None:
            self._fail(TimeoutError("it has stopped answering"))
        elif step is Step.PING and self.greeting is not NO_GREETING:
            self._tell("ping", {})
        elif step is Step.PROBE and self.greeting is not NO_GREETING and self._probing is None:
            self._probing = self._loop.create_task(self._probe())
        self._end_overdue()

    def _in_transit(self) -> list[_Pending]:
        """The requests behind the last one answered. They travel in order, so the others have arrived."""
        tags = itertools.takewhile(self._pending.__contains__, range(self._last_tag, 0, -1))
        return [self._pending[tag] for tag in tags]

    def _note_movement(self) -> None:
        in_transit = self._in_transit()
        arrived_tag, buffered = self._last_tag - len(in_transit), self._transport.get_write_buffer_size()
        uploading = (
            self._watch.uploading(self._transport.get_extra_info("socket"))
            or buffered < self._buffered_bytes
            or (self._heard and arrived_tag > self._arrived_tag)
        )
        if self._heard and self._reader.mid_reply:
            _restart_clocks(self._pending.values())  # it may be the reply to any, or ahead of it
        elif uploading:
            _restart_clocks(in_transit)
        if self._heard or uploading:
            self._watch.moved()
        self._heard, self._buffered_bytes, self._arrived_tag = False, buffered, arrived_tag

    async def _probe(self) -> None:
        """See whether the daemon answers on a second connection."""
        probe = _Connection(self._settings, self.address, open_socket=self._open_socket)
        with suppress(OSError, QdError):
            async with asyncio.timeout(self._settings.heartbeat_s):
                await probe.connect()
            probe._transport.abort()
            self._watch.probe_answered()
            _restart_clocks(self._in_transit())
        self._probing = None

    def _end_overdue(self) -> None:
        if any(pending.moved_at > pending.cutoff for pending in self._in_transit()):
            self._fail(TimeoutError("it is too slow to send it again safely"))
        if self._probing is not None:
            return
        now = time.monotonic()
        for tag in [tag for tag, each in self._pending.items() if each.moved_at + each.allowed_s < now]:
            self._abort(tag)
            if not (reply := self._pending.pop(tag).reply).done():
                reply.set_exception(TimeoutError("it has not answered in time"))

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(error if isinstance(error, OSError) else ConnectionResetError("it closed the connection"))
        if self._timer is not None:
            self._timer.cancel()
        if self._probing is not None:
            self._probing.cancel()
        self._lost.set()

    def _fail(self, error: Exception) -> None:
        pending, self._pending = self._pending, {}
        for request in pending.values():
            if not request.reply.done():
                request.reply.set_exception(error)
        if not self._transport.is_closing():
            self._transport.abort()

    def finish(self) -> None:
        """End the waits, let the other requests be answered, and then close."""
        self._finishing = True
        for tag in list(self._pending):
            self._abort(tag)
        self._loop.call_soon(self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self._finishing and not self._pending and not self._transport.is_closing():
            self._transport.abort()

    async def finished(self) -> None:
        await self._lost.wait()


class Channel:
    """With `gather`, the requests of one turn of the loop leave in one write, and so share a commit."""

    def __init__(
        self, settings: Settings, route: Route, gather: bool = False, open_socket: OpenSocket | None = None
    ) -> None:
        self._settings, self._route, self._gather, self._open_socket = settings, route, gather, open_socket
        self._closed = False
        self._reset(None)

    def _reset(self, owner: tuple[int, asyncio.AbstractEventLoop] | None) -> None:
        self._owner = owner
        self._identity, self._seqs = os.urandom(16), itertools.count(1)
        self._awaited: OrderedDict[int, None] = OrderedDict()
        self._connection: _Connection | None = None
        self._dialling: dict[Address, asyncio.Task[_Connection]] = {}

    def _adopt(self) -> None:
        """A connection and a `once` identity belong to one process and one event loop."""
        owner = os.getpid(), asyncio.get_running_loop()
        if owner != self._owner:
            if self._owner is not None and self._owner[0] == owner[0] and self._owner[1].is_running():
                raise RuntimeError("this AsyncClient is in use on another event loop; make one for each loop")
            self._reset(owner)

    async def request(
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
            return await tracer.send_async(op, args, self._route.current, send)
        self._adopt()
        if retry_for_s is None:
            retry_for_s = self._settings.retry_for_s
        if not retry_for_s or op not in TAKES_ONCE or "once" in args:
            return await self._request(op, args, retry_for_s, log_id)
        awaited, seq = self._awaited, next(self._seqs)
        awaited[seq] = None
        args["once"] = (self._identity, seq, next(iter(awaited)))
        try:
            return await self._request(op, args, retry_for_s, log_id)
        finally:
            del awaited[seq]

    async def _request(self, op: str, args: Args, retry_for_s: float, log_id: str | None) -> Args:
        started = time.monotonic()
        retry = None
        while True:
            address, connection, sent = self._route.current, self._connection, False
            try:
                if not self._closed and not (
                    connection and connection.usable and connection.address == address
                ):
                    connection = await self._connected(address)
                if self._closed or connection is None:
                    raise ClientClosed
                greeting = connection.greeting
                cutoff = math.inf if retry is None else retry.before_sending()
                if log_id and (lost := greeting.foreign_lease(log_id)):
                    # Only a connection that is still alive tells which log is served now.
                    await connection.reply(connection.send("ping", {}))
                    sent = True  # this is the answer that the daemon would give
                    raise lost
                request = connection.send(op, args, cutoff)
                sent = True
                result = await connection.reply(request)
                if op == "take" and "lease" in result:
                    greeting.stamp(result)
                return result
            except (OSError, QdError) as error:
                retry = retry or Retry(self._settings, self._route, op, args, started, retry_for_s)
                pause_s = retry.pause_after(error, address, sent)
            await asyncio.sleep(pause_s)

    async def _connected(self, address: Address) -> _Connection:
        """All callers share one dial, which none of them can cancel for the others."""
        if address not in self._dialling:
            task = self._dialling[address] = asyncio.create_task(self._connect(address))
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # all may have left
        return await asyncio.shield(self._dialling[address])

    async def _connect(self, address: Address) -> _Connection:
        connection = _Connection(self._settings, address, self._gather, self._open_socket)
        try:
            await connection.connect()
        except asyncio.CancelledError:
            if self._closed:
                raise ClientClosed from None
            raise
        finally:
            del self._dialling[address]
        if self._connection is not None:
            self._connection.finish()
        self._connection = connection
        return connection

    async def close(self, at_once: bool = False) -> None:
        """Unless it is `at_once`, the requests in flight are answered first."""
        self._adopt()
        self._closed = True
        if self._dialling:
            await asyncio.sleep(0)  # a task cancelled before its first step would skip its own handler
            for task in self._dialling.values():
                task.cancel()
            await asyncio.gather(*self._dialling.values(), return_exceptions=True)
        if self._connection is not None:
            self._connection.finish()
            if at_once:
                self._connection._fail(ClientClosed())
            await self._connection.finished()
