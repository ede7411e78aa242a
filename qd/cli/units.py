"""Durations and times, as people type and read them. Values are milliseconds."""

import json
from datetime import UTC, datetime, tzinfo

from qd.settings.parameter_types import Parsed
from qd.settings.sizes import show_size
from qd_client._units import MS, parse_duration


def parse_time(text: str, zone: tzinfo | None = None) -> int:
    """A time without an offset is in `zone`, or else local."""
    if text.isdecimal():
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
        return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time such as 2031-05-04T09:00+02:00, or Unix ms") from None


def show_duration(ms: int, terms: int | None = None) -> str:
    """Exact, so that it can be typed back, unless cut to its largest `terms`."""
    parts: list[str] = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, ms = divmod(ms, MS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:terms]) or "0"


def show_time(at_ms: int, zone: tzinfo | None = None) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).astimezone(zone).isoformat(timespec="seconds")


def show_field(name: str, value: object) -> tuple[str, str]:
    """A label and a text for any field of a result, going by the unit in its name."""
    match value:
        case bool() | dict() | list():
            return name, json.dumps(value, ensure_ascii=False, default=repr)
        case int() if name.endswith("_at_ms"):
            return name.removesuffix("_ms"), show_time(value)
        case int() if name.endswith("_ms") and name != "lease_ms":
            return name.removesuffix("_ms"), show_duration(value, terms=2)
        case int() if name == "lease_ms":
            return "leased_for", show_duration(value)
        case int() if name.endswith("bytes"):
            return name, show_size(value)
        case None if name.endswith("_at_ms"):
            return name.removesuffix("_ms"), "never"
    return name, "-" if value is None else str(value)


DURATION = Parsed("duration", parse_duration)
TIME = Parsed("time", parse_time)
