"""When schedules fire.

`cronsim` is asked only for readings of a wall clock that knows no zone. Given one, it misses times around a
shift of half an hour, treats six fields unlike five, and can return the past inside a repeated hour. So
`zoneinfo` turns its readings into times here. Within a Cron, times are in seconds.
"""

import logging
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache
from importlib import resources
from itertools import count, islice, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from qd.engine.tables.alarms import NEVER
from qd.engine.tables.schedules import Schedule

log = logging.getLogger(__name__)

NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
MOST_COUNTED = 1000
_SECOND = timedelta(seconds=1)
_LONGEST_SEARCH = 50 * 366 * 86_400
_REMEMBERED = 8192


@cache
def zone_names() -> frozenset[str]:
    """Those of the `tzdata` package, which a standby has too. A system adds such names as `localtime`."""
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split())


class Interval(NamedTuple):
    every_ms: int

    def first(self, start_at: int, now: int) -> int:
        return start_at or now + self.every_ms

    def after(self, known: int, at: int) -> int:
        return self.passed(known, at)[0] + self.every_ms

    def all_after(self, known: int, at: int) -> Iterator[int]:
        return count(self.after(known, at), self.every_ms)

    def passed(self, known: int, now: int) -> tuple[int, int]:
        steps = (now - known) // self.every_ms
        return known + steps * self.every_ms, steps + 1


class Cron(NamedTuple):
    expression: str
    tz: str

    def first(self, start_at: int, now: int) -> int:
        return self.after(0, max(start_at - 1, now))

    def after(self, known: int, at: int) -> int:
        time = _next(self, at // 1000)
        return NEVER if time is None else time * 1000

    def all_after(self, known: int, at: int) -> Iterator[int]:
        return (time * 1000 for time in _times_after(self, at // 1000))

    def passed(self, known: int, now: int) -> tuple[int, int]:
        if self.after(known, known) > now:
            return known, 1
        last, counted = _passed(self, known // 1000, now // 1000)
        return last * 1000, counted


def timetable_of(row: Schedule) -> Interval | Cron | None:
    """None if this machine lacks its zone, or cannot read it. Equal ones have the same times."""
    if row.every_ms:
        return Interval(row.every_ms)
    try:
        _zone(row.tz)
    except Exception as error:  # A damaged file raises all kinds.
        _report(row.tz, repr(error))
        return None
    return Cron(_one_spelling(row.cron), row.tz)


def check_syntax(expression: str) -> None:
    """Raises CronSimError."""
    if (fields := _one_spelling(expression)).startswith("@"):
        raise CronSimError("unknown nickname")
    CronSim(fields, datetime.min)


def _one_spelling(expression: str) -> str:
    fields = " ".join(expression.upper().split())
    return NICKNAMES.get(fields, fields)


@cache
def _zone(tz: str) -> ZoneInfo:
    """Its own cache holds only eight."""
    return ZoneInfo(tz)


@cache
def _report(tz: str, why: str) -> None:
    log.error("schedules in the zone %r cannot fire: %s; upgrade or reinstall tzdata, and restart", tz, why)


@lru_cache(_REMEMBERED)
def _next(cron: Cron, at: int) -> int | None:
    return next(_times_after(cron, at), None)


@lru_cache(_REMEMBERED)
def _passed(cron: Cron, known: int, now: int) -> tuple[int, int]:
    times = [known, *islice(takewhile(now.__ge__, _times_after(cron, known)), MOST_COUNTED - 1)]
    if len(times) < MOST_COUNTED:
        return times[-1], len(times)
    # The last time is the first second after which none has passed.
    seconds = range(times[-1], now)
    further = bisect_left(seconds, True, key=lambda at: cron.after(0, at * 1000) > now * 1000)
    return times[-1] + further, MOST_COUNTED


def _times_after(cron: Cron, at: int) -> Iterator[int]:
    zone = _zone(cron.tz)
    *_, minute, hour, _, _, _ = cron.expression.split()
    reading = _reading(zone, at)
    if minute.startswith("*") or hour.startswith("*"):
        return _wildcard_times(cron.expression, zone, reading, at)
    return _fixed_times(cron.expression, zone, reading, at)


def _fixed_times(expression: str, zone: ZoneInfo, reading: datetime, at: int) -> Iterator[int]:
    readings = CronSim(expression, reading)
    while reading_then := next(readings, None):
        time, second = _times_of(zone, reading_then)
        if time > second:
            time = _shift_between(zone, second, time)
            readings = CronSim(expression, _reading(zone, time))  # Past the rest of the gap.
        if time > at:
            yield (at := time)


def _wildcard_times(expression: str, zone: ZoneInfo, reading: datetime, at: int) -> Iterator[int]:
    readings, (first, second) = CronSim(expression, reading), _times_of(zone, reading)
    goes_back_at = _shift_between(zone, first, second) if first == at < second else NEVER

    def readings_from(shift: int) -> CronSim:
        return CronSim(expression, _reading(zone, shift) - _SECOND)

    # An expression may have readings for ever, and all of them in gaps.
    while (reading_then := next(readings, None)) and first < at + _LONGEST_SEARCH:
        first, second = _times_of(zone, reading_then)
        time = first if first > at else second
        if time >= goes_back_at:
            # Readings that have passed come again before this one does.
            readings, at, goes_back_at = readings_from(goes_back_at), goes_back_at - 1, NEVER
        elif first > second:
            readings = readings_from(_shift_between(zone, second, first))
        elif time > at:
            yield (at := time)
            if time < second and goes_back_at == NEVER:
                goes_back_at = _shift_between(zone, first, second)


def _reading(zone: ZoneInfo, at: int) -> datetime:
    return datetime.fromtimestamp(at, zone).replace(tzinfo=None, fold=0)


def _times_of(zone: ZoneInfo, reading: datetime) -> tuple[int, int]:
    """By the offset before a shift and by that after it. So they rise if it repeats, and fall in a gap."""
    before, after = reading.replace(tzinfo=zone), reading.replace(tzinfo=zone, fold=1)
    return int(before.timestamp()), int(after.timestamp())


@lru_cache(_REMEMBERED)
def _shift_between(zone: ZoneInfo, earlier: int, later: int) -> int:
    """The first second that has the offset of `later`."""

    def offset(at: int) -> timedelta | None:
        return datetime.fromtimestamp(at, zone).utcoffset()

    new = offset(later)
    return earlier + bisect_left(range(earlier, later), True, key=lambda at: offset(at) == new)
