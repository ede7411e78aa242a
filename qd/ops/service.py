"""Operations that need more than the engine: the connection, the waiters or the store.

Each returns a result or a Fetch, a coroutine that gives a result, or, if it has arranged its own reply, None
or a Promised.
"""

import dataclasses
from collections.abc import Generator, Iterable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from qd import __version__
from qd.engine.commands import reading, tenants
from qd.engine.commands.core import Fetch, Result
from qd.engine.commands.flows import may_be_freeing
from qd.engine.tables.runs import usage_of
from qd.errors import Refusal
from qd.ops import rights
from qd.records.schema import DEAD, DONE
from qd.settings.access import Right
from qd.writer.session import Session, Terms, Watcher
from qd.writer.writer import Writer
from qd_client._wire import VERSION

FEATURES = ("history", "tenants", "schedules", "topics", "flows")
"""The optional parts of the protocol that this daemon has."""

_QUEUES_IN_SLICE = 256
_WEIGHT_OF_QUEUE = 512
WEIGHT_OF_SLICE = 64 << 10


class Call(NamedTuple):
    writer: Writer
    session: Session
    tag: int


class Promised(NamedTuple):
    """A result that is certain, and whose reply has been arranged for later."""

    result: Result


def hello(call: Call, version: int, token: str | None = None, name: str | None = None) -> Result:
    if version != VERSION:
        raise Refusal("unsupported_version", f"this daemon speaks protocol version {VERSION}, not {version}")
    limits = dataclasses.asdict(call.writer.engine.limits)
    result = {"version": VERSION, "server": f"qd {__version__}", "limits": limits}
    result |= {"log_id": call.writer.log_id.hex(), "features": FEATURES}
    if guard := call.session.guard:
        known = guard.present(token)
        result["rights"] = {right.value: where for right, where in known.grants.items()}
        result["token_name"] = known.name
    call.session.name = name or call.session.name
    return result


def take(call: Call, **terms: Any) -> None:
    holder = None if "forward" in terms else call.session.name
    call.writer.waiters.take(call.session, call.tag, Terms(**terms), holder)


def pop(call: Call, **terms: Any) -> None:
    call.writer.waiters.take(call.session, call.tag, Terms(**terms), None)


def get(
    call: Call,
    queue: str,
    id: int | None = None,
    key: str | None = None,
    wait_ms: int = 0,
    bodies: bool = True,
) -> Fetch | None:
    writer, session, tag = call
    found = reading.look_up(writer.engine, queue, id, key)
    is_kept = found.run.keep_ms != 0
    if not is_kept and not session.may(Right.CONSUME, queue):
        assert session.guard and session.guard.token
        raise rights.forbidden(
            session.guard.token, Right.CONSUME, f"queue {queue!r}, to read what has no `keep_ms`"
        )
    if wait_ms and found.state not in (DEAD, DONE):
        if not is_kept:
            why = f"message {found.run.id} was put without `keep_ms`, so its end cannot be waited for"
            raise Refusal("bad_request", why)
        if not session.ended:
            id_ = found.run.id
            has_ended = partial(reading.has_ended, writer.engine, queue, id_)
            answer = partial(_get_after_wait, call, queue, id_, bodies)
            watcher = Watcher(session, tag, queue, id_, has_ended, answer)
            writer.watchers.enlist(watcher, wait_ms)
            return None
    writer.fetcher.check_room(session)
    return reading.get(writer.engine, queue, found, bodies)


def _get_after_wait(call: Call, queue: str, id_: int, bodies: bool) -> Fetch:
    writer, session, tag = call
    # A reload may have taken the right away.
    if not session.may(Right.RESULTS, queue):
        raise Refusal("forbidden", f"the token has lost the right `results` on {queue!r}")
    writer.fetcher.check_room(session)
    found = session.watching[tag].ending
    # It pins nothing, or a client that does not read could keep a full disk from making room.
    if not (found and all(map(writer.maintenance.keeps, usage_of([found.run])))):
        found = reading.look_up(writer.engine, queue, id_)
    return reading.get(writer.engine, queue, found, bodies)


def abort(call: Call, tag: int) -> Result:
    if taker := call.session.waiting.get(tag):
        call.writer.waiters.dismiss(taker)
    elif watcher := call.session.watching.get(tag):
        call.writer.watchers.end_wait(watcher)
        call.writer.watchers.serve()
    return {}


def sees_all(session: Session) -> bool:
    return session.may_everywhere(Right.MONITOR)


def visible(session: Session, names: Iterable[str]) -> Iterable[str]:
    if sees_all(session):
        return names
    token = session.guard and session.guard.token
    return filter(token.may[Right.MONITOR], names) if token else ()


def queue_stats(writer: Writer, name: str) -> Result:
    return reading.stats_of(writer.engine, name) | {"waiting": len(writer.waiters.lines.get(name, ()))}


def stats(call: Call, queue: str | None = None) -> object:
    writer = call.writer
    queues = writer.engine.state.queues
    if queue is not None:
        settings = writer.engine.settings_of(queue)
        freeing = {"freeing": True} if may_be_freeing(writer.engine.state, queue) else {}
        return queue_stats(writer, queue) | freeing | {"settings": settings._asdict()}
    names = list(visible(call.session, queues))
    if len(names) > _QUEUES_IN_SLICE:
        return _stats_in_slices(call, names)
    return _add_up(writer, reading.no_stats(), names) | _daemon_stats(call, names)


async def _stats_in_slices(call: Call, names: list[str]) -> Result:
    writer, total = call.writer, reading.no_stats()
    for start in range(0, len(names), _QUEUES_IN_SLICE):
        await writer.committed()
        total = _add_up(writer, total, names[start : start + _QUEUES_IN_SLICE])
    return total | _daemon_stats(call, names)


def _add_up(writer: Writer, total: Result, names: list[str]) -> Result:
    writer.charge(_WEIGHT_OF_QUEUE * len(names))
    for name in names:
        total = reading.add_stats(total, reading.stats_of(writer.engine, name))
    return total


def _daemon_stats(call: Call, names: list[str]) -> Result:
    writer, session, _ = call
    figures: Result = {
        "queues": len(names),
        "disk_full": writer.space.full,
        "uptime_ms": writer.engine.state.now,
    }
    if not sees_all(session):
        # The other figures would tell of queues that are not its business.
        lines = writer.waiters.lines
        return figures | {"waiting": len(set().union(*[lines[name] for name in visible(session, lines)]))}
    figures["waiting"], figures["connections"] = len(writer.waiters.all), len(session.peers)
    figures["disk_bytes"] = sum(writer.store.extents().values())
    figures["last_backup_at_ms"] = writer.engine.state.last_backup_at or None
    flows = writer.engine.state.flows
    figures |= {"flows": flows.count, "flows_running": flows.running, "flows_failed": flows.failed}
    return dataclasses.asdict(writer.totals) | figures


def queues(call: Call, prefix: str = "", after: str = "", max: int = 1000) -> Result:
    names = islice(visible(call.session, reading.names(call.writer.engine, prefix, after)), max)
    rows = [{"name": name} | queue_stats(call.writer, name) for name in names]
    call.writer.charge(_WEIGHT_OF_QUEUE * len(rows))
    return {"queues": rows}


def list_tenants(
    call: Call, queue: str, order: str = "name", after: str = "", max: int = 100, contains: str = ""
) -> object:
    return in_slices(call.writer, tenants.listing(call.writer.engine, queue, order, after, max, contains))


def in_slices(writer: Writer, slices: Generator[None, None, Result]) -> object:
    """Other requests have a turn wherever it yields."""
    return _next_slice(slices) or _further_slices(writer, slices)


def taking_turns(writer: Writer, slices: Generator[None, None, Result]) -> object:
    """As `in_slices`, for work that adds no weight of its own. A pipeline of it would shut others out."""

    def charged() -> Generator[None, None, Result]:
        while True:
            writer.charge(WEIGHT_OF_SLICE)
            if result := _next_slice(slices):
                return result
            yield

    return in_slices(writer, charged())


def _next_slice(slices: Generator[None, None, Result]) -> Result | None:
    try:
        return next(slices)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def _further_slices(writer: Writer, slices: Generator[None, None, Result]) -> Result:
    while True:
        await writer.committed()
        if result := _next_slice(slices):
            return result


async def compact(call: Call) -> Result:
    return {"reclaimed_bytes": await call.writer.maintenance.compact()}
