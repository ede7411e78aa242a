"""A schedule's timing, as people type and read it."""

from datetime import UTC, datetime, tzinfo
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from qd.cli.output import counted
from qd.cli.units import show_duration, show_time
from qd.settings.parameter_types import Parsed

Schedule = dict[str, Any]

_LEAST_FIELDS = 5


def _parse_cron(text: str) -> str:
    """The daemon judges the expression. Only here is it known that a shell may have taken it apart."""
    fields = len(text.split())
    if fields < _LEAST_FIELDS and not text.lstrip().startswith("@"):
        raise ValueError(
            f"{text!r} has {counted(fields, 'field')}, but needs minute, hour, day, month and weekday. "
            "Quote the whole expression, as in --cron '30 9 * * mon-fri'"
        )
    return text


def _parse_zone(text: str) -> str:
    """The zone's exact name, from one in any case."""
    names = {name.lower(): name for name in available_timezones()}
    wanted = text.lower().replace(" ", "_")
    if wanted in names:
        return names[wanted]
    of_city = sorted(name for name in names if name.endswith(f"/{wanted}") and not name.startswith("etc/"))
    if close := of_city or get_close_matches(wanted, names, 1, cutoff=0.9):
        raise ValueError(f"{text!r} is not a time zone; did you mean {names[close[0]]}?")
    raise ValueError(f"{text!r} is not a time zone: give its IANA name, such as Europe/Berlin or UTC")


CRON = Parsed("expr", _parse_cron)
ZONE = Parsed("zone", _parse_zone)


def zone_of(schedule: Schedule) -> tzinfo:
    try:
        return ZoneInfo(schedule.get("tz", "UTC"))
    except ZoneInfoNotFoundError:  # The daemon's zone data may be newer. The offset is shown in any case.
        return UTC


def show_timing(schedule: Schedule) -> str:
    return schedule["cron"] if "cron" in schedule else f"every {show_duration(schedule['every_ms'])}"


def show_day_and_time(at_ms: int, zone: tzinfo) -> str:
    """With the day of the week, which is where an expression most often goes wrong."""
    return f"{datetime.fromtimestamp(at_ms / 1000, zone):%a} {show_time(at_ms, zone)}"
