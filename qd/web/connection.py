"""An HTTP connection that ends only when its client has every answer."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import Any

from aiohttp import web

from qd.writer.output import OutputBudget, in_transit

_ARRIVAL_CHECK_S = 0.05


class Connection(web.RequestHandler):
    """aiohttp's own closes as soon as the client stops sending, as `nc -N` does right after its request."""

    def __init__(self, server: web.Server, refusals: Counter[str], **settings: Any) -> None:
        super().__init__(server, **settings)
        self.name, self._refusals = "http", refusals
        self.past_limit = False
        """Whether it came when the listener was full. If so, it gets one answer and is closed."""
        self.input_ended = False
        self.on_end_of_input: Callable[[], None] | None = None
        self._answered = 0
        self._link: asyncio.Transport | None = None
        """Unlike `transport`, it stays while a closing connection writes its last bytes."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._link = self.transport
        if peer := transport.get_extra_info("peername"):
            self.name = f"http {peer[0]}"

    def connection_lost(self, exc: BaseException | None) -> None:
        self._link = None
        super().connection_lost(exc)

    async def all_arrived(self, budget: OutputBudget) -> None:
        """Return once the client has all that was written, or the budget has cut it off."""
        while self._link and (size := in_transit(self._link)):
            budget.note_unread(self, size, self._link)
            await asyncio.sleep(_ARRIVAL_CHECK_S)
        budget.leave(self)

    @property
    def _owes_answers(self) -> bool:
        return self._answered < self._request_count

    def eof_received(self) -> bool:  # type: ignore[override]
        """Return whether the connection stays open. TLS has no half-closed connections."""
        self.input_ended = True
        if self.on_end_of_input:
            self.on_end_of_input()
        return self._owes_answers and self.transport is not None and self.transport.can_write_eof()

    def handle_error(self, request: web.BaseRequest, status: int = 500, *args: Any, **more: Any) -> Any:
        """What cannot be parsed is refused here, and reaches no route."""
        if status == web.HTTPBadRequest.status_code:
            self._refusals["bad_request"] += 1
        return super().handle_error(request, status, *args, **more)

    async def finish_response(self, *args: Any) -> Any:
        finished = await super().finish_response(*args)
        self._answered += 1
        if self.input_ended and not self._owes_answers:
            self.force_close()
        return finished
