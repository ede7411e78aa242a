"""From Python's arguments to the wire's. The daemon judges the values; this only converts them."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, TypedDict

Args = dict[str, Any]
Body = bytes | bytearray | memoryview | str
Duration = float | timedelta
Moment = float | datetime
Queues = str | Sequence[str]
State = Literal["waiting", "ready", "delayed", "leased", "dead", "done"]
Purgeable = Literal["waiting", "ready", "delayed", "dead", "done", "all"]
Outcome = Literal["acked", "cancelled", "expired", "replaced"]
TenantOrder = Literal["name", "ready"]
Needs = Literal["success", "end"]

NO_JSON: Any = object()  # None is a JSON value
WHOLE_FLOW = "flow"  # as `after`
POLL_S = 60  # one wait of an endless `consume`
_ERROR_CHARS = 4096
_TENANTS_PER_PAGE = 1000
_STRUCTURED = (dict, list)
_USE_JSON = "a {} is bytes or str; give structured data as json="


class HasId(Protocol):
    """A member, a handle, a job or a message."""

    @property
    def id(self) -> int: ...


After = Literal["flow"] | int | HasId | Iterable[int | HasId]


class MessageOptions(TypedDict, total=False):
    headers: Mapping[str, str] | None
    delay: Duration | None
    at: Moment | None
    priority: int | None
    ttl: Duration | None
    group: str | None
    tenant: str | None
    key: str | None
    dedup: Duration | None
    keep: Duration | None
    max_attempts: int | None
    backoff: Duration | None
    backoff_max: Duration | None
    replace: bool | None
    max_delay: Duration | None


class PutOptions(MessageOptions, total=False):
    flow: str | None
    after: After | None
    needs: Needs | None


class NewMessage(PutOptions, total=False):
    """One of `put_many`'s `messages`: a `body` or `json`, and options of its own."""

    body: Body
    json: Any


class QueueSettings(TypedDict, total=False):
    lease: Duration
    max_attempts: int
    backoff: Duration
    backoff_max: Duration
    dedup: Duration
    ttl: Duration
    keep: Duration
    max_messages: int
    max_bytes: int
    concurrency: int
    rate_per_s: float
    tenant_concurrency: int
    tenant_rate_per_s: float
    rate_burst: int
    paused: bool


class TenantSettings(TypedDict, total=False):
    concurrency: int
    rate_per_s: float
    weight: int
    paused: bool


_DURATIONS = frozenset(
    {"delay", "max_delay", "ttl", "dedup", "keep", "lease", "wait", "backoff", "backoff_max", "every"}
)


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, (int, float)):
        raise TypeError(f"a duration is seconds or a timedelta, not {duration!r}")
    return duration


def milliseconds(duration: Duration) -> int:
    value = seconds(duration)
    if not math.isfinite(value):
        raise ValueError(f"a duration must be finite, not {value}")
    # To the daemon 0 often means "no limit", so a tiny duration must not round down to it.
    return round(value * 1000) or int(value > 0)


def _unix_ms(name: str, moment: Moment) -> int:
    if not isinstance(moment, datetime):
        return milliseconds(moment)
    if moment.utcoffset() is None:
        raise ValueError(f"{name}= needs a datetime with a time zone, such as datetime.now(UTC)")
    return milliseconds(moment.timestamp())


def to_wire(**options: Any) -> Args:
    """Leave out what is None, and give times their wire names and units."""
    args: Args = {}
    for name, value in options.items():
        if value is None:
            continue
        if name in _DURATIONS:
            args[name + "_ms"] = milliseconds(value)
        elif name in ("at", "start_at"):
            args[name + "_ms"] = _unix_ms(name, value)
        elif name == "headers" and isinstance(value, Mapping):
            args[name] = dict(value)
        else:
            args[name] = value
    return args


def _json_body(value: Any) -> str:
    import json

    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def refuse_unknown(options: Mapping[str, Any], known: type, op: str) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}; a {op} takes {', '.join(known.__annotations__)}")


def named_by(after: Any) -> Iterable[int | HasId]:
    if isinstance(after, (str, bytes)):
        raise ValueError(f'after= is a member, a list of members, or "flow", not {after!r}')
    return after if isinstance(after, Iterable) else [after]


def id_of(member: int | HasId) -> int:
    found = getattr(member, "id", member)
    if type(found) is not int:
        raise TypeError(f"after= names members, handles or ids, not {member!r}")
    if not 0 <= found < 2**64:
        raise ValueError(f"after= names {found}, which cannot be an id")
    return found


def resolved(after: After) -> Literal["flow"] | list[int]:
    return "flow" if after == WHOLE_FLOW else list(map(id_of, named_by(after)))


def _with_options(args: Args, options: Mapping[str, Any], op: str = "put") -> Args:
    refuse_unknown(options, PutOptions if op == "put" else MessageOptions, op)
    args = args | to_wire(**options)
    if "after" in args:
        args["after"] = resolved(args["after"])
    return args


def content(what: str, given: Body | None, json: Any) -> Body:
    if (given is None) == (json is NO_JSON):
        raise TypeError(f"give either a {what} or json=")
    if isinstance(given, _STRUCTURED):
        raise TypeError(_USE_JSON.format(what))
    return _json_body(json) if given is None else given


def put(queue: str, body: Body | None, json: Any, options: PutOptions) -> Args:
    args = {"queue": queue, "body": content("body", body, json)}
    return _with_options(args, options) if options else args


def member(queue: str, options: MessageOptions) -> Args:
    """A put without its body, and without its place in the flow."""
    return _with_options({"queue": queue}, options, "member") if options else {"queue": queue}


def publish(topic: str, body: Body | None, json: Any, must: bool, options: MessageOptions) -> Args:
    return _with_options(
        {"topic": topic, "must": must, "body": content("body", body, json)}, options, "publish"
    )


def _new_message(op: str, index: int, message: NewMessage) -> Args:
    try:
        if not isinstance(message, Mapping):
            raise TypeError('each of messages= is a dict with "body" or "json", and its options')
        options: Args = dict(message)
        body = content("body", options.pop("body", None), options.pop("json", NO_JSON))
        return _with_options({"body": body}, options, op)
    except (TypeError, ValueError) as error:
        error.add_note(f"in messages[{index}]")
        raise


def put_many(
    queue: str,
    bodies: Iterable[Body] | None,
    json: Iterable[Any] | None,
    messages: Iterable[NewMessage] | None,
    options: PutOptions,
) -> Args | None:
    return _many("put", {"queue": queue}, bodies, json, messages, options)


def members(
    queue: str,
    bodies: Iterable[Body] | None,
    json: Iterable[Any] | None,
    messages: Iterable[NewMessage] | None,
    options: MessageOptions,
) -> Args | None:
    return _many("member", {"queue": queue}, bodies, json, messages, options)


def publish_many(
    topic: str,
    bodies: Iterable[Body] | None,
    json: Iterable[Any] | None,
    messages: Iterable[NewMessage] | None,
    must: bool,
    options: MessageOptions,
) -> Args | None:
    return _many("publish", {"topic": topic, "must": must}, bodies, json, messages, options)


def _many(
    op: str,
    args: Args,
    bodies: Iterable[Body] | None,
    json: Iterable[Any] | None,
    messages: Iterable[NewMessage] | None,
    options: MessageOptions,
) -> Args | None:
    """None if there is nothing to send."""
    given = [each for each in (bodies, json, messages) if each is not None]
    if len(given) != 1:
        raise TypeError("give either bodies, json= or messages=")
    if isinstance(given[0], (str, bytes, bytearray, memoryview, dict)):
        method = "put" if op == "member" else op
        raise TypeError(f"{method}_many takes a list of messages; for one, use {method}")
    listed: list[Any]
    if messages is not None:
        name, listed = "messages", [_new_message(op, *each) for each in enumerate(messages)]
    else:
        name, listed = "bodies", list(map(_json_body, given[0]) if bodies is None else bodies)
        if listed and isinstance(listed[0], _STRUCTURED):
            raise TypeError(_USE_JSON.format("body"))
    args[name] = listed
    if options:
        args = _with_options(args, options, op)
    return args if listed else None


def take(
    queue: Queues, max: int, wait: Duration, lease: Duration | None = None, expire_on_close: bool = False
) -> Args:
    args: Args = {"queue": queue if isinstance(queue, str) else list(queue)}
    if max != 1:
        args["max"] = max
    if wait != 0:  # None is refused: to `consume` it means no end
        args["wait_ms"] = milliseconds(wait)
    if lease is not None:
        args["lease_ms"] = milliseconds(lease)
    if expire_on_close:
        args["expire_on_close"] = True
    return args


def ack(result: Body | None, json: Any) -> Args:
    return {} if result is None and json is NO_JSON else {"result": content("result", result, json)}


def release(delay: Duration | None, hold_tenant: bool = False) -> Args:
    return to_wire(delay=delay, hold_tenant=hold_tenant or None)


def nack(error: str | BaseException | None, delay: Duration | None, dead: bool) -> Args:
    if isinstance(error, BaseException):
        error = f"{type(error).__name__}: {error}"
    if error is not None:
        # A lone surrogate, as from a file name, must not keep a failure from being reported.
        error = error[:_ERROR_CHARS].encode(errors="backslashreplace").decode()
    return to_wire(error=error, delay=delay, dead=dead or None)


def gets(queue: str, id: int | None, key: str | None, wait: Duration) -> Iterator[Args]:
    """One request after another, for as long as some of `wait` is left.

    A daemon that stops answers its waits early, and that answer looks just like the one at their end.
    """
    wait_ms = milliseconds(wait)
    deadline = time.monotonic() + wait_ms / 1000
    while True:
        yield to_wire(queue=queue, id=id, key=key, wait_ms=wait_ms or None)
        wait_ms = math.ceil((deadline - time.monotonic()) * 1000)
        if wait_ms <= 0:
            return


def scan(
    queue: str,
    state: State | None,
    group: str | None,
    key: str | None,
    tenant: str | None,
    headers: Mapping[str, str] | None,
    error: str | None,
    bodies: bool,
) -> Args:
    match = to_wire(group=group, key=key, tenant=tenant, headers=headers, error=error)
    most = 1000 if headers else None  # Headers are compared after `max` is applied.
    return to_wire(queue=queue, state=state, match=match or None, bodies=bodies, max=most)


def purge(queue: str, state: Purgeable, ids: Iterable[int] | None) -> Args:
    return to_wire(queue=queue, state=state, ids=None if ids is None else list(ids))


def redrive(queue: str, ids: Iterable[int] | None, all: bool) -> Args:
    return to_wire(queue=queue, ids=None if ids is None else list(ids), all=all or None)


def configure(queue: str, reset: bool, lift_hold: bool, settings: Args) -> Args:
    if settings.get("tenant", "") is None:  # As from a message that has none.
        raise ValueError("tenant=None names no tenant; to configure the whole queue, leave `tenant` out")
    of_tenant = to_wire(tenant=settings.pop("tenant", None), reset=reset or None, lift_hold=lift_hold or None)
    return to_wire(queue=queue, settings=to_wire(**settings) or None) | of_tenant


def queues(prefix: str | None, listed: list[Args]) -> Args:
    """The page that follows those listed."""
    return to_wire(prefix=prefix or None, after=listed[-1]["name"] if listed else None)


def tenants(
    queue: str, order: TenantOrder, after: str | None, max: int | None, listed: list[Args]
) -> Iterator[Args]:
    """One request after another, while the caller adds each page to `listed`."""
    if order != "name":  # only names give a place to go on from
        yield to_wire(queue=queue, order=order, after=after, max=max)
        return
    while True:
        before = len(listed)
        page = _TENANTS_PER_PAGE if max is None else min(max - before, _TENANTS_PER_PAGE)
        yield to_wire(queue=queue, after=after, max=page)
        if len(listed) in (before, max):  # a short page is not the end: the daemon's limit may be lower
            return
        after = listed[-1]["name"]
