"""The routes that work on queues: every operation as JSON, and the short forms for curl."""

from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import web

from qd.engine.commands.core import Result
from qd.ops.arguments import bad, quoted, unknown
from qd.ops.jsonform import PUT_OPTIONS
from qd.web import browsers, codec
from qd.web.calls import Caller
from qd_client._info import ENDED
from qd_client._lost_results import is_lost

_EXAMPLE = '{"payload": "hello"}'
_KEEP_BYTES = "surrogateescape"
_OF_FLOWS = ("flow", "after", "needs")
_PUBLISH_OPTIONS = [name for name in PUT_OPTIONS if name not in ("headers", "origin")]
_PUT_OPTIONS = [*_PUBLISH_OPTIONS, *_OF_FLOWS]
_TEXTS = ("name", "message", "key", "group", "tenant", *_OF_FLOWS, "state", "status", "prefix")
_FLAGS = ("replace", "must", "force")
"""The query parameters that are neither text nor flags are numbers."""
_MOST_DIGITS = 18


async def operation(request: web.Request, caller: Caller) -> Result:
    _query(request, ())
    return await caller.call(request.match_info["op"], codec.parse(await caller.read())[1])


async def enqueue(request: web.Request, caller: Caller) -> web.Response:
    args = _query(request, _PUT_OPTIONS) | {"queue": _name_in_path(request)}
    return await _put(caller, args | {"body": _payload(await caller.read())})


async def publish(request: web.Request, caller: Caller) -> Result:
    args = _query(request, [*_PUBLISH_OPTIONS, "must"]) | {"topic": _name_in_path(request)}
    return await caller.call("publish", args | {"body": _payload(await caller.read())})


async def trigger(request: web.Request, caller: Caller) -> web.Response:
    """The body is ignored, since whatever calls a webhook sends one of its own."""
    args = _query(request, ["name"]) | {"queue": _name_in_path(request)}
    await caller.read()
    return _stored(await caller.call("trigger", args))


def _payload(body: bytes) -> str:
    source, given = codec.parse(body)
    if stray := [key for key in given if key != "payload"]:
        raise bad(f"unknown key {quoted(stray[0])}; send {_EXAMPLE}, with any options in the URL's query")
    if (payload := given.get("payload")) is None:
        raise bad(f"`payload` is required: send {_EXAMPLE}")
    if isinstance(payload, str):
        return payload
    # As it was written, so that no number is rounded.
    return source[source.index(":") + 1 : source.rindex("}")].strip()


async def dequeue(request: web.Request, caller: Caller) -> web.Response:
    browsers.check_deliberate(request)
    return await _pop(caller, _name_in_path(request), _query(request, ["wait_ms"]))


async def length(request: web.Request, caller: Caller) -> web.Response:
    _query(request, ())
    return web.Response(text=str((await caller.call("stats", {"queue": _name_in_path(request)}))["ready"]))


async def by_query(request: web.Request, caller: Caller) -> web.Response:
    if request.method != "GET":
        raise web.HTTPMethodNotAllowed(request.method, ["GET"])
    browsers.check_deliberate(request)
    # A misspelt `message` must not pop.
    query = _query(request, ["name", "message", "wait_ms", *_PUT_OPTIONS])
    if (queue := query.pop("name", None)) is None:
        raise bad("`name` is required: /?name=QUEUE&message=TEXT puts, and /?name=QUEUE pops")
    if (text := query.pop("message", None)) is None:
        if options := query.keys() - {"wait_ms"}:
            raise bad(f"`{min(options)}` is an option of a put, so `message` is required")
        return await _pop(caller, queue, query)
    if "wait_ms" in query:
        raise bad("give either `message` or `wait_ms`, not both")
    body = _text_or_bytes(text.encode(errors=_KEEP_BYTES))
    return await _put(caller, query | {"queue": queue, "body": body})


async def message(request: web.Request, caller: Caller) -> Result:
    args = _query(request, ["id", "key", "wait_ms"])
    return await caller.call("get", args | {"queue": _name_in_path(request)})


async def result(request: web.Request, caller: Caller) -> web.Response:
    found = await message(request, caller)
    state, fields = found["state"], found["message"]
    headers = {"Qd-Id": str(fields["id"]), "Qd-State": state}
    if state not in ENDED:
        if "keep_ms" not in fields and "flow" not in fields:
            raise bad(f"message {fields['id']} was put without `keep_ms`, so it will have no result")
        return _bare("", headers, status=202)
    if state == "done":
        headers["Qd-Outcome"] = fields["outcome"]
    if fields.get("outcome") != "acked":
        return _bare(fields.get("error", ""), headers, status=410)
    if fields.get("result_lost"):
        return _bare("the result is damaged on disk", headers, status=410)
    result = fields.get("result", "")
    return _bare(result, headers, status=410 if is_lost(result) else 200)


async def ack(request: web.Request, caller: Caller) -> web.Response:
    query = _query(request, ["id"])
    args = _lease_in_path(request) | ({"ids": [query["id"]]} if query else {"all": True})
    await caller.call("ack", args | {"result": _text_or_bytes(await caller.read()) or None})
    return web.Response(text="OK")


async def progress(request: web.Request, caller: Caller) -> web.Response:
    args = _lease_in_path(request) | _query(request, ["id"])
    await caller.call("progress", args | {"value": _text_or_bytes(await caller.read())})
    return web.Response(text="OK")


async def flows(request: web.Request, caller: Caller) -> Result:
    return await caller.call("flows", _query(request, ["status", "prefix", "after", "max"]))


async def flow(request: web.Request, caller: Caller) -> Result:
    args = _query(request, ["wait_ms", "state", "cursor", "max"])
    return await caller.call("flow", args | {"name": _name_in_path(request)})


async def inputs(request: web.Request, caller: Caller) -> Result:
    args = _query(request, ["id", "cursor", "max"])
    return await caller.call("inputs", args | {"queue": _name_in_path(request)})


async def cancel_flow(request: web.Request, caller: Caller) -> Result:
    args = _query(request, ["force"]) | {"name": _name_in_path(request)}
    if await caller.read():
        raise bad("this route takes no body; give `force=true` in the URL's query")
    return await caller.call("cancel_flow", args)


async def _put(caller: Caller, args: dict[str, Any]) -> web.Response:
    # An empty `after` is refused: from an unset shell variable, it would start the step at once.
    if (after := args.get("after", "flow")) != "flow":
        if not all(map(_is_number, ids := after.split(","))):
            raise bad(f"`after` must be `flow`, or ids with commas between them, not {quoted(after)}")
        args["after"] = [int(id_) for id_ in ids]
    return _stored(await caller.call("put", args))


def _stored(put: Result) -> web.Response:
    headers = {"Qd-Id": str(put["ids"][0])}
    if put.get("duplicate"):
        headers["Qd-Duplicate"] = "true"
    if replaced := put.get("replaced"):
        headers["Qd-Replaced"] = str(replaced)
    return web.Response(text="OK", headers=headers)


async def _pop(caller: Caller, queue: str, query: dict[str, Any]) -> web.Response:
    if not (messages := (await caller.call("pop", query | {"queue": queue}))["messages"]):
        return web.Response(text="")
    return _bare(messages[0]["body"], {"Qd-Id": str(messages[0]["id"])})


def _bare(content: str | bytes, headers: dict[str, str], status: int = 200) -> web.Response:
    if isinstance(content, str):
        return web.Response(text=content, headers=headers, status=status)
    return web.Response(body=content, content_type="application/octet-stream", headers=headers, status=status)


def _text_or_bytes(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _name_in_path(request: web.Request) -> str:
    # From the raw path, so that bytes which are not UTF-8 are refused and not replaced.
    return unquote(request.rel_url.raw_path.split("/", 2)[2], errors=_KEEP_BYTES)


def _lease_in_path(request: web.Request) -> dict[str, Any]:
    return {"lease": _typed("lease", request.match_info["lease"])}


def _query(request: web.Request, known: Collection[str]) -> dict[str, Any]:
    query: dict[str, Any] = {}
    raw = request.rel_url.raw_query_string
    for name, value in parse_qsl(raw, keep_blank_values=True, errors=_KEEP_BYTES):
        if name not in known:
            raise bad(unknown("query parameter", name, known))
        if name in query:
            raise bad(f"the query parameter `{name}` is given twice")
        query[name] = _typed(name, value)
    return query


def _typed(name: str, text: str) -> str | bool | int:
    if name in _TEXTS:
        return text
    if name in _FLAGS:
        if text not in ("true", "false"):
            raise bad(f"`{name}` must be true or false, not {quoted(text)}")
        return text == "true"
    if not _is_number(text):
        kind = "a number of milliseconds" if name.endswith("_ms") else "a whole number"
        raise bad(f"`{name}` must be {kind}, not {quoted(text)}")
    return int(text)


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MOST_DIGITS
