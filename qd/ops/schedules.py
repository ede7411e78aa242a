"""The operations on schedules: what they need beyond the engine, which is time zones and the store."""

from typing import Any

from cronsim import CronSimError

from qd.engine.commands import schedules
from qd.engine.commands.core import Result
from qd.engine.tables.schedules import Schedule
from qd.errors import NoRoom
from qd.ops import arguments as a
from qd.ops import listing
from qd.ops.arguments import bad
from qd.ops.service import Call
from qd.settings.access import Right
from qd.writer.timetable import NICKNAMES, check_syntax, timetable_of, zone_names

_CRON_BYTES = 512
_FIELDS = "minute, hour, day of month, month and day of week"
_is_short = a.label(_CRON_BYTES, "bad_request")


def cron(name: str, value: Any) -> str:
    """Whether it ever fires depends on its zone and its start, so the operation finds that out."""
    try:
        check_syntax(_is_short(name, value))
    except CronSimError as error:
        nicknames = ", ".join(NICKNAMES).lower()
        how = f"give {_FIELDS}; six fields with the second first; or one of {nicknames}"
        raise bad(f"`{name}` {a.quoted(value)}: {str(error).lower()}; {how}") from None
    return value  # type: ignore[no-any-return]


def zone(name: str, value: Any) -> str:
    if a.text(name, value) not in zone_names():
        typed = value.lower().replace(" ", "_")
        meant = [it for it in sorted(zone_names()) if typed in (it.lower(), it.lower().rpartition("/")[2])]
        hint = (
            f"did you mean {min(meant, key=len)!r}?"
            if meant
            else "give an IANA name, such as 'Europe/Berlin'"
        )
        raise bad(f"`{name}` is the unknown zone {a.quoted(value)}; {hint}")
    return value  # type: ignore[no-any-return]


def schedule(call: Call, **args: Any) -> Result:
    if damaged := call.writer.scheduler.damaged:
        schedules.distrust(call.writer.engine, args["queue"], args["name"], damaged)
    return schedules.schedule(call.writer.engine, timetable_of, **args)


def trigger(call: Call, queue: str, name: str) -> Result:
    row = schedules.look_up(call.writer.engine, queue, name)
    return schedules.trigger(call.writer.engine, queue, row, call.writer.scheduler.template_of(row))


def pause(call: Call, queue: str, name: str, paused: bool) -> Result:
    row = schedules.look_up(call.writer.engine, queue, name)
    return schedules.pause(call.writer.engine, queue, row, timetable_of(row), paused)


def list_schedules(
    call: Call,
    queue: str | None = None,
    prefix: str = "",
    bodies: bool = True,
    cursor: str = "",
    max: int = 100,
) -> object:
    writer, session, _ = call

    def shows_template(name: str) -> bool:
        return bodies and session.may(Right.CONSUME, name)

    def bytes_of(name: str, row: Schedule) -> int:
        return row.record_bytes + (row.length if shows_template(name) else 0)

    rows, next_cursor = listing.page(
        call, queue, cursor, max, lambda source, after: schedules.named(source, prefix, after), bytes_of
    )
    listed = [schedules.as_listed(writer.engine, name, row, timetable_of(row)) for name, row in rows]
    result = {"schedules": listed, "cursor": next_cursor}
    unread = [(row, shown) for (name, row), shown in zip(rows, listed, strict=True) if shows_template(name)]
    if not unread:
        return result
    writer.fetcher.check_room(session)
    if (size := sum([bytes_of(*it) for it in rows])) > writer.engine.reply_room:
        raise NoRoom(size)
    return _with_templates(call, result, unread, size)


async def _with_templates(
    call: Call, result: Result, unread: list[tuple[Schedule, Result]], size: int
) -> Result:
    writer, session, _ = call
    withdraw = session.budget.promise(session, size)
    templates = await writer.scheduler.read([row for row, _ in unread])
    for (_, shown), template in zip(unread, templates, strict=True):
        body, headers = template or (None, None)
        shown |= {"damaged": True} if template is None else {"body": body}
        shown |= {"headers": headers} if headers else {}
    writer.charge(size)
    writer.next_commit().add_done_callback(withdraw)
    return result
