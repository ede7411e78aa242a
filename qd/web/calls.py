"""An HTTP request as a session of the dispatcher."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from aiohttp import web

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.ops.arguments import bad, unknown
from qd.ops.table import operations
from qd.server.hub import Hub
from qd.settings.access import Guard
from qd.web import codec
from qd.web.connection import Connection
from qd.web.uploads import Uploads
from qd.writer.output import NO_ROOM
from qd.writer.session import Reply, Session

_STOPPING = "the daemon is stopping; try again later"


class Calls:
    """What the requests of one listener share."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.uploads = Uploads(hub.node.limits.frame)
        self.open: set[Caller] = set()
        self.stopping = False
        self._idle = asyncio.Event()
        self.operations = operations(hub.node.limits)
        hub.node.on_change.append(self.abandon)

    def check_served(self, op: str, args: dict[str, Any]) -> None:
        if (operation := self.operations.get(op)) is None:
            served = [name for name, it in self.operations.items() if not it.needs_connection]
            raise Refusal("unknown_op", unknown("operation", op, served))
        until_close = "expire_on_close" in operation.checks and args.get("expire_on_close")
        if operation.needs_connection or until_close:
            what = op if operation.needs_connection else "expire_on_close"
            raise bad(f"`{what}` needs a connection; use the wire protocol for it")

    def abandon(self) -> None:
        for caller in self.open:
            caller.abandon()

    async def drain(self) -> None:
        """Begin no more requests, and return once all are answered."""
        self.stopping = True
        for caller in self.open:
            caller.stop_waiting()
            caller.resume()
        if self.open:
            self._idle.clear()
            await self._idle.wait()

    async def close(self) -> None:
        """As `drain`, but wait only for the answers that are already made."""
        self.abandon()
        for caller in self.open:
            caller.cut_body_short()
        self.hub.output.stop()
        await self.drain()

    def refresh_tokens(self) -> None:
        for caller in self.open:
            if caller.guard and caller.guard.refresh():
                caller.stop_waiting()

    @contextmanager
    def caller(self, request: web.Request) -> Iterator["Caller"]:
        """Refuses a request without a valid token, before any of its body is read."""
        caller = Caller(self, request)
        self.open.add(caller)
        try:
            yield caller
        finally:
            self.open.discard(caller)
            caller.leave()
            if not self.open:
                self._idle.set()


class Caller(Session):
    def __init__(self, calls: Calls, request: web.Request) -> None:
        super().__init__(f"http {request.remote}", budget=calls.hub.output, trail=calls.hub.node.trail)
        self._calls, self._request, self.peers = calls, request, calls.hub.connections
        self._connection = cast(Connection, request.protocol)
        self._dispatcher = calls.hub.node.dispatcher
        self._reply: asyncio.Future[Reply] | None = None
        self._held: tuple[str, bytes] | None = None
        """The op and frame of a request that awaits its turn. Decoded, it could be many times the size."""
        self._promises: list[Callable[[], None]] = []
        """Each ends the output budget's count of a result that is not being written yet."""
        if keyring := calls.hub.keyring:
            scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer":
                raise Refusal("unauthorized", "the daemon requires the header `Authorization: Bearer TOKEN`")
            self.guard = Guard(keyring)
            self.name = f"{self.guard.present(secret.strip()).name} at {self.name}"
        self._connection.on_end_of_input = self._end_of_input

    @property
    def given_name(self) -> None:
        """A `hello` is a request of its own."""

    async def read(self) -> bytes:
        if self._connection.input_ended:
            self.cut_body_short()
        try:
            return await self._calls.uploads.read(self._request, self)
        except Refusal:
            if self._calls.stopping:
                raise Refusal("busy", _STOPPING) from None
            raise

    def call(self, op: str, args: dict[str, Any]) -> Awaitable[Result]:
        """Not a coroutine, which would keep `args` in memory until the reply."""
        self._calls.check_served(op, args)
        self._dispatcher = self._calls.hub.node.dispatcher
        self._held = op, codec.to_frame(op, args)
        self._reply = asyncio.get_running_loop().create_future()
        self.resume()
        return self._result()

    async def _result(self) -> Result:
        assert self._reply is not None
        _, error, result = await self._reply
        self._reply = None
        self._calls.uploads.release(self)
        if self.guard and self.guard.token is None and not (result and any(result.values())):
            raise Refusal("unauthorized", "this request's token was revoked")
        if result is None:
            assert error is not None
            raise Refusal(**error)
        return result

    def resume(self) -> None:
        """A frame that cannot be decoded is refused the first time, which is from `call`."""
        if self._held is None:
            return
        op, frame = self._held
        if self._calls.stopping:
            self._fail("busy", _STOPPING)
        elif self._dispatcher.submit(self, 0, op, codec.args_in(frame)):
            self._held = None
            if self._connection.input_ended:
                self.stop_waiting()

    def send(self, replies: list[Reply]) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(replies[0])
            if result := replies[0][2]:
                self._promises.append(self.budget.promise(self, codec.footprint(result)))

    def note_unread(self, size: int) -> None:
        while self._promises:
            self._promises.pop()()
        if transport := self._request.transport:
            self.budget.note_unread(self, size, transport)

    def _fail(self, code: str, message: str) -> None:
        self._held = None
        self.send([(0, Refusal(code, message).error, None)])

    def abandon(self) -> None:
        """The dispatcher will send no more replies."""
        self.ended = bool(self._reply and not self._reply.done())
        if self._held:
            self._fail("busy", "this daemon stopped serving before it began the request; try again")
        else:
            self._fail("outcome_unknown", "this daemon stopped serving; the request may have taken effect")

    def _end_of_input(self) -> None:
        """The client may be gone altogether, so no message that comes later may be handed to it."""
        self.cut_body_short()
        self.stop_waiting()

    def cut_body_short(self) -> None:
        if not self._request.content.is_eof():
            self._request.content.set_exception(web.RequestPayloadError())

    def stop_waiting(self) -> None:
        if (self.waiting or self.watching) and not self.ended:
            if any(taker.no_room_since is not None for taker in self.waiting.values()):
                # It has messages to get, so it must not be told that there are none.
                self._fail("busy", NO_ROOM)
            self._dispatcher.end(self)

    def leave(self) -> None:
        self._held = self._reply = self._connection.on_end_of_input = None
        self._calls.uploads.release(self)
        self.stop_waiting()
        self._promises.clear()
        self.budget.leave(self)
        self.ended = True
