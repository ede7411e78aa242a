"""Operations on schedules."""

from collections.abc import Callable, Container, Iterator
from hashlib import blake2b
from itertools import islice, takewhile
from typing import Any

from qd.engine.commands.core import Engine, Headers, Result
from qd.engine.commands.firing import Timetable, is_too_late, put_for
from qd.engine.state.queue import Queue
from qd.engine.tables.alarms import NEVER
from qd.engine.tables.schedules import Schedule, Template, pack_template
from qd.errors import Refusal
from qd.records.parcel import ATTACHMENT_OVERHEAD, Body, bytes_of_body

_BODY_BYTES = 64 << 10
_DIGEST_BYTES = 16
_UPCOMING = 5
# Its own row and that of its time, each with long names.
_ROWS_OF_CHANGE = 4
_WEIGHT_OF_LOOK_UP = 4096
_WEIGHT_OF_CRON_TIME = 4096
# A rare time is searched for day by day.
_MS_SEARCHED_FOR_WEIGHT = 86_400_000 // 32


def schedule(
    engine: Engine,
    timetable_of: Callable[[Schedule], Timetable | None],
    queue: str,
    name: str,
    body: Body,
    cron: str = "",
    every_ms: int = 0,
    tz: str = "UTC",
    start_at_ms: int = 0,
    missed: str = "once",
    overlap: str = "allow",
    headers: Headers = None,
    origin: Result | None = None,
    **options: Any,
) -> Result:
    size, limit = bytes_of_body(body), min(_BODY_BYTES, engine.limits.body)
    if size > limit:
        why = f"a schedule's body of {size} bytes is over the limit of {limit}; send a reference"
        raise Refusal("too_large", why)
    engine.batch.weight += _WEIGHT_OF_LOOK_UP + bool(cron) * _UPCOMING * _WEIGHT_OF_CRON_TIME
    old, template = engine.state.schedule(queue, name), pack_template((body, headers))
    row = (old or Schedule(name))._replace(
        size=size,
        digest=blake2b(template, digest_size=_DIGEST_BYTES).digest(),
        cron=cron,
        every_ms=every_ms,
        tz=tz,
        start_at_ms=start_at_ms,
        missed=missed,
        overlap=overlap,
        options=options,
    )
    if (timetable := timetable_of(row)) is None:
        raise Refusal("bad_request", f"the daemon cannot read its data of the zone {tz!r}; see its log")
    if not (old and old.start_at_ms == start_at_ms and timetable_of(old) == timetable):
        origin = origin or {}
        # Under its old timing it has missed nothing, so a change does not make it fire.
        terms = row._replace(missed="skip") if old else row
        first = _first_time(terms, timetable, engine.wall, origin.get("next_at_ms"))
        row = row._replace(next_at_ms=first, paused=origin.get("paused", False))
    if row != old:
        if old is None:
            _check_another(engine, queue)
        engine.require_room(ATTACHMENT_OVERHEAD + len(template))
        if old is None or old.digest != row.digest:
            position, length = engine.batch.add_attachment(template)
            row = row._replace(position=position, length=length)
        engine.start_if_new(queue)
        engine.emit_large(("schedule", queue, *row), _ROWS_OF_CHANGE)
    upcoming = _upcoming(row, timetable, engine.wall)
    if cron and upcoming:
        engine.batch.weight += (upcoming[-1] - upcoming[0]) // _MS_SEARCHED_FOR_WEIGHT
    return {"next_at_ms": upcoming[0] if upcoming else None, "upcoming": upcoming}


def _check_another(engine: Engine, queue: str) -> None:
    if engine.state.schedule_count >= engine.limits.schedules:
        why = f"the daemon has its limit of {engine.limits.schedules} schedules; remove some first"
        raise Refusal("busy", why)
    engine.check_if_new(queue)


def _first_time(row: Schedule, timetable: Timetable, now: int, carried_over: int | None) -> int:
    time = timetable.first(row.start_at_ms, now)
    if time == NEVER:
        raise Refusal("bad_request", f"`cron` never fires: {row.cron!r} has no time in the next 50 years")
    if carried_over and carried_over >= row.start_at_ms:
        time = carried_over
    elif time <= now:
        time, _ = timetable.passed(time, now)
        time = timetable.after(time, now) if is_too_late(row, time, now) else time
    return timetable.after(time, row.last_at_ms) if time <= row.last_at_ms else time


def _next_time(row: Schedule, timetable: Timetable | None, now: int) -> int:
    if timetable and row.paused and row.next_at_ms <= now:
        return timetable.after(row.next_at_ms, now)
    return row.next_at_ms


def _upcoming(row: Schedule, timetable: Timetable, now: int) -> list[int]:
    if (first := _next_time(row, timetable, now)) == NEVER:
        return []
    return [first, *islice(timetable.all_after(first, max(first, now)), _UPCOMING - 1)]


def distrust(engine: Engine, queue: str, name: str, damaged: Container[int]) -> None:
    """If its template lies at one of these positions, one that is sent again is stored anew."""
    if (row := engine.state.schedule(queue, name)) and row.digest and row.position in damaged:
        engine.emit("schedule", queue, *row.as_damaged())


def unschedule(engine: Engine, queue: str, name: str) -> Result:
    engine.batch.weight += _WEIGHT_OF_LOOK_UP
    if removed := engine.state.schedule(queue, name) is not None:
        engine.emit("unschedule", queue, name)
    return {"removed": removed}


def look_up(engine: Engine, queue: str, name: str) -> Schedule:
    if (row := engine.state.schedule(queue, name)) is None:
        raise Refusal("not_found", f"queue {queue!r} has no schedule {name!r}")
    return row


def trigger(engine: Engine, queue: str, row: Schedule, template: Template | None) -> Result:
    engine.batch.weight += _WEIGHT_OF_LOOK_UP
    id_ = put_for(engine, engine.state.queues[queue], row, template, engine.wall, row.next_at_ms, 0)
    return {"ids": [id_]}


def pause(engine: Engine, queue: str, row: Schedule, timetable: Timetable | None, paused: bool) -> Result:
    wall = engine.wall
    engine.batch.weight += _WEIGHT_OF_LOOK_UP
    if paused != row.paused:
        if timetable and not paused and row.next_at_ms <= wall:
            time, count = timetable.passed(row.next_at_ms, wall)
            engine.emit("advance", queue, row.name, timetable.after(time, time), count, 0, 0)
            engine.batch.weight += bool(row.cron) * count * _WEIGHT_OF_CRON_TIME
        engine.emit_large(("pause_schedule", queue, row.name, paused), _ROWS_OF_CHANGE)
    return {"next_at_ms": _shown(_next_time(look_up(engine, queue, row.name), timetable, wall))}


def _shown(time: int) -> int | None:
    return None if time == NEVER else time


def named(queue: Queue, prefix: str, after: str) -> Iterator[Schedule]:
    rows = queue.schedules.rows.starting_at((max(prefix, after),)) if queue.schedules else iter(())
    return (row for row in takewhile(lambda row: row.name.startswith(prefix), rows) if row.name != after)


def as_listed(engine: Engine, queue: str, row: Schedule, timetable: Timetable | None) -> Result:
    given = {"cron": row.cron, "every_ms": row.every_ms, "start_at_ms": row.start_at_ms}
    return {
        "queue": queue,
        "name": row.name,
        **{term: value for term, value in given.items() if value},
        "tz": row.tz,
        "missed": row.missed,
        "overlap": row.overlap,
        **row.options,
        "paused": row.paused,
        "next_at_ms": _shown(_next_time(row, timetable, engine.wall)),
        "last_at_ms": row.last_at_ms or None,
        "last_id": row.last_id or None,
        "skipped_total": row.skipped_total,
    }
