"""The routes that work on queues: every operation as JSON, and the short forms for curl."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from qd.engine.commands.core import Result
from qd.ops.arguments import bad, quoted, unknown
from qd.web import browsers, codec
from qd.web.calls import Caller

_EXAMPLE = '{"payload": "hello"}'
_KEEP_BYTES = "surrogateescape"


async def operation(request: web.Request, caller: Caller) -> Result:
    _query(request, ())
    return await caller.call(request.match_info["op"], codec.parse(await caller.read())[1])


async def enqueue(request: web.Request, caller: Caller) -> web.Response:
    _query(request, ())
    queue = _queue_in_path(request)
    return _stored(await caller.call("put", {"queue": queue, "body": _payload(await caller.read())}))


def _payload(body: bytes) -> str:
    source, given = codec.parse(body)
    if stray := [key for key in given if key != "payload"]:
        raise bad(f"unknown key {quoted(stray[0])}; send {_EXAMPLE}, or use /v1/put for options")
    if (payload := given.get("payload")) is None:
        raise bad(f"`payload` is required: send {_EXAMPLE}")
    if isinstance(payload, str):
        return payload
    # As it was written, so that no number is rounded.
    return source[source.index(":") + 1 : source.rindex("}")].strip()


async def dequeue(request: web.Request, caller: Caller) -> web.Response:
    browsers.check_deliberate(request)
    return await _pop(caller, _queue_in_path(request), _query(request, ["wait_ms"]))


async def length(request: web.Request, caller: Caller) -> web.Response:
    _query(request, ())
    return web.Response(text=str((await caller.call("stats", {"queue": _queue_in_path(request)}))["ready"]))


async def by_query(request: web.Request, caller: Caller) -> web.Response:
    if request.method != "GET":
        raise web.HTTPMethodNotAllowed(request.method, ["GET"])
    browsers.check_deliberate(request)
    # A misspelt `message` must not pop.
    query = _query(request, ["name", "message", "wait_ms"])
    if "name" not in query:
        raise bad("`name` is required: /?name=QUEUE&message=TEXT puts, and /?name=QUEUE pops")
    if "message" not in query:
        return await _pop(caller, query["name"], query)
    if "wait_ms" in query:
        raise bad("give either `message` or `wait_ms`, not both")
    message: str | bytes = query["message"].encode(errors=_KEEP_BYTES)
    with suppress(UnicodeDecodeError):
        message = query["message"].encode(errors=_KEEP_BYTES).decode()
    return _stored(await caller.call("put", {"queue": query["name"], "body": message}))


def _stored(result: Result) -> web.Response:
    return web.Response(text="OK", headers={"Qd-Id": str(result["ids"][0])})


async def _pop(caller: Caller, queue: str, query: dict[str, str]) -> web.Response:
    args: dict[str, Any] = {"queue": queue}
    if (wait_ms := query.get("wait_ms")) is not None:
        if not wait_ms.isdecimal() or len(wait_ms) > 18:
            raise bad(f"`wait_ms` must be a number of milliseconds, not {quoted(wait_ms)}")
        args["wait_ms"] = int(wait_ms)
    if not (messages := (await caller.call("pop", args))["messages"]):
        return web.Response(text="")
    body, headers = messages[0]["body"], {"Qd-Id": str(messages[0]["id"])}
    if isinstance(body, str):
        return web.Response(text=body, headers=headers)
    return web.Response(body=body, content_type="application/octet-stream", headers=headers)


def _queue_in_path(request: web.Request) -> str:
    # From the raw path, so that bytes which are not UTF-8 are refused and not replaced.
    return unquote(request.rel_url.raw_path.split("/", 2)[2], errors=_KEEP_BYTES)


def _query(request: web.Request, known: Collection[str]) -> dict[str, str]:
    query: dict[str, str] = {}
    raw = request.rel_url.raw_query_string
    for name, value in parse_qsl(raw, keep_blank_values=True, errors=_KEEP_BYTES):
        if name not in known:
            raise bad(unknown("query parameter", name, known))
        if name in query:
            raise bad(f"the query parameter `{name}` is given twice")
        query[name] = value
    return query
