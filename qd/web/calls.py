"""An HTTP request as a session of the dispatcher, and the bounds on what all requests may hold."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.ops.arguments import bad, unknown
from qd.ops.table import operations
from qd.server.tcp import Hub
from qd.settings.access import Guard
from qd.settings.config import KIB, MIB
from qd.web import codec
from qd.writer.session import Reply, Session

_NEED_CONNECTION = ("abort", "backup")
# A request may hold this much by itself. Beyond that it draws on a budget that all share.
_OWN_BYTES = 64 * KIB
_BUDGET = 128 * MIB
TRANSFER_S = 60.0


class Budget:
    def __init__(self) -> None:
        self._used = 0

    @property
    def spent(self) -> bool:
        return self._used >= _BUDGET

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        size = size if size > _OWN_BYTES else 0
        self._used += size
        try:
            yield
        finally:
            self._used -= size


class Calls:
    """What the requests of one listener share."""

    def __init__(self, hub: Hub) -> None:
        self.hub = hub
        self.input, self.output = Budget(), Budget()
        self.open: set[Caller] = set()
        self.stopping = False
        self._idle = asyncio.Event()
        table = operations(hub.node.limits)
        self.served = [op for op in table if op not in _NEED_CONNECTION]
        self.returning_bodies = {"take", "pop", *(op for op, row in table.items() if row.returns_bodies)}
        hub.node.on_change.append(self.abandon)

    def abandon(self) -> None:
        for caller in self.open:
            caller.abandon()

    async def drain(self) -> None:
        self.stopping = True
        for caller in self.open:
            caller.stop_waiting()
        if self.open:
            self._idle.clear()
            await self._idle.wait()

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
        super().__init__(f"http {request.remote}")
        self._calls, self._request, self.peers = calls, request, calls.hub.connections
        self._dispatcher = calls.hub.node.dispatcher
        self._reply: asyncio.Future[Reply] | None = None
        self._held: tuple[str, dict[str, Any]] | None = None
        self._holding = ExitStack()
        if keyring := calls.hub.keyring:
            scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer":
                raise Refusal("unauthorized", "the daemon requires the header `Authorization: Bearer TOKEN`")
            self.guard = Guard(keyring)
            self.name = f"{self.guard.present(secret.strip()).name} at {self.name}"

    async def read(self) -> bytes:
        request, limit = self._request, self._calls.hub.node.limits.frame
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise bad("the request's body must not be compressed")
        too_large = Refusal("too_large", f"the request's body is over the limit of {limit} bytes; split it")
        size = request.content_length
        if size is None:
            size = limit if request.body_exists else 0
        if size > limit:
            raise too_large
        if size > _OWN_BYTES and self._calls.input.spent:
            raise Refusal("busy", "too many large requests are arriving; try again later")
        self._holding.enter_context(self._calls.input.holding(size))
        try:
            async with asyncio.timeout(TRANSFER_S):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except (TimeoutError, web.RequestPayloadError, HttpProcessingError):
            raise bad(f"the request's body did not arrive whole within {TRANSFER_S:g} seconds") from None

    async def call(self, op: str, args: dict[str, Any]) -> Result:
        if op in _NEED_CONNECTION or (op == "take" and args.get("expire_on_close")):
            what = "expire_on_close" if op == "take" else op
            raise bad(f"`{what}` needs a connection; use the wire protocol for it")
        if op not in self._calls.served:
            raise Refusal("unknown_op", unknown("operation", op, self._calls.served))
        args = codec.with_bytes(codec.as_on_the_wire(op, args))
        self._dispatcher = self._calls.hub.node.dispatcher
        self._held, self._reply = (op, args), asyncio.get_running_loop().create_future()
        self.resume()
        _, error, result = await self._reply
        if self.guard and self.guard.token is None and not (result and any(result.values())):
            raise Refusal("unauthorized", "this request's token was revoked")
        if result is None:
            assert error is not None
            raise Refusal(**error)
        return result

    def resume(self) -> None:
        if self._held is None:
            return
        op, args = self._held
        if self._calls.stopping:
            self._fail("busy", "the daemon is stopping; try again later")
        elif op in self._calls.returning_bodies and self._calls.output.spent:
            self._fail("busy", "too many large replies are not yet read; try again later")
        elif self._dispatcher.submit(self, 0, op, args):
            self._held = None

    def send(self, replies: list[Reply]) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result(replies[0])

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

    def stop_waiting(self) -> None:
        if self.waiting and not self.ended:
            self._dispatcher.end(self)

    def leave(self) -> None:
        self._held = None
        self._holding.close()
        self.stop_waiting()
        self.ended = True
