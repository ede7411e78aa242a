"""The HTTP listener's routes, and what every request goes through."""

import asyncio
import logging
import mimetypes
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.server.hub import Hub
from qd.server.tcp import HELLO_S
from qd.settings.config import KIB
from qd.settings.options import Options
from qd.web import answers, browsers, routes
from qd.web.calls import Caller, Calls
from qd.web.connection import Connection
from qd.web.health import Health
from qd.web.metrics import Metrics

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_IDLE_S = 75.0
_CLOSING_S = 0.5
_MONITORING = ("/health", "/leader", "/metrics")
"""Served past the limit on connections too, or a daemon that is only busy would be taken for dead."""
_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "unknown_op": 404,
    "lease_lost": 409,
    "flow_cancelled": 409,
    "too_large": 413,
    "queue_full": 429,
    "outcome_unknown": 500,
    "busy": 503,
    "not_leader": 503,
    "disk_full": 507,
}
_HEADERS = {
    "Server": "qd",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_DATA_POLICY = f"{_NOTHING}; sandbox"
_PAGE_POLICY = f"{_NOTHING}; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'"

Route = Callable[[web.Request, Caller], Awaitable[web.Response | Result]]


def _not_about_bad_http(record: logging.LogRecord) -> bool:
    """aiohttp quotes what it cannot parse, which may be a token or a body. The client is told anyway."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)


log.addFilter(_not_about_bad_http)


class WebServer:
    def __init__(self, hub: Hub, options: Options) -> None:
        self._calls, self._most_connections = Calls(hub), options.max_http_connections
        self._metrics = Metrics(hub, options, lambda: len(self._server.connections))
        own = [place.host for place in (options.http, options.advertise) if place]
        self._hosts = {name.lower().rstrip(".") for name in ("localhost", *own, *options.http_host)}
        self._files = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*.*")}
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}
        """Connections that have yet to send a request."""
        self._by_query = self._guarded(routes.by_query)
        self._runner = web.AppRunner(
            self._application(),
            handler_cancellation=True,  # So that a request ends when its connection does.
            shutdown_timeout=_CLOSING_S,
        )
        self.refresh_tokens = self._calls.refresh_tokens

    def _application(self) -> web.Application:
        app, health = web.Application(middlewares=[self._admit]), Health(self._calls)
        app.on_response_prepare.append(_add_headers)
        app.add_routes(
            [
                web.post("/v1/{op}", self._guarded(routes.operation)),
                web.post("/enqueue/{queue:.*}", self._guarded(routes.enqueue)),
                web.post("/publish/{topic:.*}", self._guarded(routes.publish)),
                web.post("/trigger/{queue:.*}", self._guarded(routes.trigger)),
                web.get("/dequeue/{queue:.*}", self._guarded(routes.dequeue), allow_head=False),
                web.get("/length/{queue:.*}", self._guarded(routes.length)),
                web.get("/message/{queue:.*}", self._guarded(routes.message)),
                web.get("/result/{queue:.*}", self._guarded(routes.result)),
                web.post("/ack/{lease}", self._guarded(routes.ack)),
                web.post("/progress/{lease}", self._guarded(routes.progress)),
                web.get("/flows", self._guarded(routes.flows)),
                web.get("/flow/{name:.*}", self._guarded(routes.flow)),
                web.get("/inputs/{queue:.*}", self._guarded(routes.inputs)),
                web.post("/cancel_flow/{name:.*}", self._guarded(routes.cancel_flow)),
                web.get("/metrics", self._guarded(self._metrics.scrape)),
                web.get("/health", health.health),
                web.get("/leader", health.leader),
                web.get("/static/{name:.+}", self._file),
                web.get("/", self._root),
            ]
        )
        return app

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        assert self._runner.server is not None
        self._server = self._runner.server
        self._metrics.watch_writer()
        return self

    async def drain(self) -> None:
        """Accept no more requests, and return once all that were accepted are answered."""
        await self._calls.drain()

    async def __aexit__(self, *_: object) -> None:
        """Wait for the clients that still read their last answers, which may hold popped messages."""
        self._server.pre_shutdown()
        await self._calls.close()
        connections = cast(list[Connection], self._server.connections)
        await asyncio.gather(*(connection.all_arrived(self._calls.hub.output) for connection in connections))
        await self._runner.cleanup()

    def room(self) -> int:
        return self._most_connections - len(self._server.connections)

    def connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        connection = Connection(
            self._server,
            self._calls.hub.node.refusals,
            loop=loop,
            keepalive_timeout=_IDLE_S,
            auto_decompress=False,
            read_bufsize=64 * KIB,
            max_line_size=32 * KIB,
            max_field_size=32 * KIB,  # Browsers send the cookies of every application on the same host.
            access_log=None,
            logger=log,
        )
        # Twice the time, since a TLS handshake may take one.
        self._silent[connection] = loop.call_later(2 * HELLO_S, self._drop, connection)
        return connection

    def _drop(self, connection: web.RequestHandler) -> None:
        del self._silent[connection]
        connection.force_close()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if deadline := self._silent.pop(request.protocol, None):
                deadline.cancel()
                if self.room() < 0:
                    self._admit_past_limit(request)
            return await handler(request)
        except Refusal as refusal:
            return self._refused(refusal)
        except web.HTTPMethodNotAllowed as error:
            allowed = ", ".join(sorted(error.allowed_methods))
            response = self._refused(Refusal("bad_request", f"this route takes only {allowed}"), error.status)
            response.headers["Allow"] = allowed
            return response
        except web.HTTPNotFound:
            known = (
                "POST /v1/OP, /enqueue/QUEUE, /publish/TOPIC, /trigger/QUEUE, /ack/LEASE, /progress/LEASE "
                "and /cancel_flow/NAME, and GET /dequeue/QUEUE, /length/QUEUE, /message/QUEUE, "
                "/result/QUEUE, /inputs/QUEUE, /flow/NAME and /flows"
            )
            return self._refused(Refusal("not_found", f"no such route; those for queues are {known}"))

    def _refused(self, refusal: Refusal, status: int | None = None) -> web.Response:
        code = refusal.error["code"]
        self._calls.hub.node.refusals[code] += 1
        response = answers.json_response({"error": refusal.error}, status or _STATUS.get(code, 400))
        if code == "unauthorized":
            response.headers["WWW-Authenticate"] = "Bearer"
        if code in ("unauthorized", "busy"):
            response.force_close()
        return response

    def _admit_past_limit(self, request: web.Request) -> None:
        cast(Connection, request.protocol).past_limit = True
        if request.path not in _MONITORING:
            limit = self._most_connections
            raise Refusal("busy", f"the daemon has its limit of {limit} HTTP connections; try later")

    def _guarded(self, route: Route) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            browsers.check_host(request, self._hosts)
            browsers.check_site(request, self._hosts)
            with self._calls.caller(request) as caller:
                answer = await answers.of(await route(request, caller))
                await answers.send(request, answer, caller.note_unread)
            return answer.head

        return handle

    async def _root(self, request: web.Request) -> web.StreamResponse:
        return await (self._by_query if request.query_string else self._file)(request)

    async def _file(self, request: web.Request) -> web.StreamResponse:
        """A link from another site may lead here: the files hold no data and change nothing."""
        browsers.check_host(request, self._hosts)
        if (path := self._files.get(request.match_info.get("name", "index.html"))) is None:
            raise web.HTTPNotFound
        headers = {"Content-Security-Policy": _PAGE_POLICY}
        kind = mimetypes.guess_type(path)[0]
        return web.Response(body=path.read_bytes(), content_type=kind, charset="utf-8", headers=headers)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    if cast(Connection, request.protocol).past_limit:
        response.force_close()
        response.headers["Connection"] = "close"
    response.headers.update(_HEADERS)
    response.headers.setdefault("Content-Security-Policy", _DATA_POLICY)
