"""Checks of single arguments. Each takes a name and a value, and returns the value to use."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

from qd.engine.tables.runs import ID_LIMIT
from qd.errors import Refusal
from qd.records.parcel import LOST, Contents, contents_of
from qd.settings.config import Limits

Check = Callable[[str, Any], Any]

LONGEST_MS = 36_525 * 86_400_000
_EARLIEST_AT_MS = 10**12
_LATEST_AT_MS = 10**13
NAME_BYTES = 255
_CLIENT_BYTES = 32
_MOST_QUEUES_IN_TAKE = 1000
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TYPE_NAMES = {
    bool: "bool",
    int: "integer",
    float: "float",
    str: "str",
    bytes: "bin",
    list: "list",
    dict: "map",
}


def bad(message: str) -> Refusal:
    return Refusal("bad_request", message)


def wrong_type(name: str, wanted: str, value: object) -> Refusal:
    found = "nil" if value is None else _TYPE_NAMES.get(type(value), "an extension type")
    return bad(f"`{name}` must be {wanted}, not {found}")


def quoted(text: object) -> str:
    """A name that a client sent, cut short and with nothing in it that could drive a terminal."""
    return repr(text[:60]) if isinstance(text, str | bytes) else "(not a str)"


def unknown(what: str, name: object, known: Collection[str]) -> str:
    close = get_close_matches(name[:60].lower(), known, 1) if isinstance(name, str) else []
    hint = f"did you mean `{close[0]}`?" if close else f"known are: {', '.join(known) or 'none'}"
    return f"unknown {what} {quoted(name)}; {hint}"


def integer(low: int, high: int, too_high: str = "bad_request", hint: str = "") -> Check:
    def check(name: str, value: Any) -> int:
        if type(value) is not int:
            if type(value) is not float or not value.is_integer():
                raise wrong_type(name, "an integer", value)
            value = int(value)
        if not low <= value <= high:
            code = too_high if value > high else "bad_request"
            shown = value if abs(value) < 1 << 64 else float(value)
            raise Refusal(code, f"`{name}` must be from {low} to {high}{hint}, not {shown}")
        return value  # type: ignore[no-any-return]

    return check


number = integer(0, ID_LIMIT - 1)
tag = integer(0, (1 << 64) - 1)
duration = integer(0, LONGEST_MS, hint=" milliseconds (100 years)")
positive_duration = integer(1, LONGEST_MS, hint=" milliseconds (100 years)")
moment = integer(_EARLIEST_AT_MS, _LATEST_AT_MS, hint=" (Unix time in milliseconds, never seconds)")


def rate(name: str, value: Any) -> float:
    if type(value) is not int and type(value) is not float:
        raise wrong_type(name, "a number", value)
    if not 0 <= value < ID_LIMIT:
        raise bad(f"`{name}` must be from 0 to {ID_LIMIT - 1}, not {value}")
    return int(value) if value == int(value) else value


def flag(name: str, value: Any) -> bool:
    if type(value) is not bool:
        raise wrong_type(name, "a bool", value)
    return value


def text(name: str, value: Any) -> str:
    if type(value) is not str:
        raise wrong_type(name, "a str", value)
    return value


def label(most_bytes: int, too_long: str = "too_large") -> Check:
    def check(name: str, value: Any) -> Any:
        if not text(name, value):
            raise bad(f"`{name}` must not be empty")
        if len(value) > most_bytes or len(value.encode()) > most_bytes:
            raise Refusal(too_long, f"`{name}` is longer than {most_bytes} bytes; shorten it")
        return value

    return check


def short_text(most_bytes: int) -> Check:
    """As `label`, but it may be empty."""
    is_label = label(most_bytes)
    return lambda name, value: text(name, value) and is_label(name, value)


_name = label(NAME_BYTES, "bad_request")


def queue_name(name: str, value: Any) -> str:
    if type(value) is str and 0 < len(value) <= NAME_BYTES // 4 and value.isprintable():
        return value
    if _CONTROL.search(_name(name, value)):
        raise bad(f"`{name}` must not hold control characters")
    return value  # type: ignore[no-any-return]


def queue_names(name: str, value: Any) -> list[str]:
    if type(value) is not list:
        return [queue_name(name, value)]
    if not value:
        raise bad(f"`{name}` must name at least one queue")
    return list(dict.fromkeys(queue_name(name, item) for item in listing(name, value, _MOST_QUEUES_IN_TAKE)))


def choice(*choices: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if text(name, value) not in choices:
            raise bad(f"`{name}` must be one of {', '.join(choices)}, not {quoted(value)}")
        return value

    return check


def body(name: str, value: Any) -> Any:
    if type(value) is not bytes and type(value) is not str:
        raise wrong_type(name, "bin or str", value)
    return value


def listing(name: str, value: Any, most: int) -> list[Any]:
    if type(value) is not list:
        raise wrong_type(name, "a list", value)
    if len(value) > most:
        raise Refusal(
            "too_large", f"`{name}` has {len(value)} items and the limit is {most}; split the request"
        )
    return value


def mapping(name: str, value: Any) -> dict[Any, Any]:
    if type(value) is dict:
        return value
    if type(value) is list and not value:
        return {}
    raise wrong_type(name, "a map", value)


def bodies(limits: Limits) -> Check:
    def check(name: str, value: Any) -> Contents:
        try:
            contents = contents_of(listing(name, value, limits.messages))
            if LOST not in contents.kinds:
                return contents
        except TypeError:
            pass
        index, item = next(pair for pair in enumerate(value) if type(pair[1]) not in (bytes, str))
        raise wrong_type(f"{name}[{index}]", "bin or str", item)

    return check


def ids(limits: Limits) -> Check:
    return lambda name, value: [number(name, item) for item in listing(name, value, limits.messages)]


def headers(limits: Limits) -> Check:
    def check(name: str, value: Any) -> dict[str, str] | None:
        value = mapping(name, value)
        try:
            size = len("".join([*value, *value.values()]).encode())
        except TypeError:
            raise bad(f"`{name}` must map str to str") from None
        if size > limits.headers:
            raise Refusal(
                "too_large", f"`{name}` take {size} bytes and the limit is {limits.headers}; use the body"
            )
        return value or None

    return check


def fields(checks: Mapping[str, Check], what: str) -> Check:
    """A map with known keys, in which nil means absent."""

    def check(name: str, value: Any) -> dict[str, Any]:
        checked = {}
        for key, item in (value if type(value) is dict else mapping(name, value)).items():
            if (check_item := checks.get(key)) is None:
                raise bad(unknown(what, key, checks))
            if item is not None:
                checked[key] = check_item(key, item)
        return checked

    return check


def once(value: Any) -> tuple[bytes | str, int, int]:
    if type(value) is not list or len(value) != 3:
        raise bad("`once` must be a list of client, seq and floor")
    client, seq, floor = value
    if type(client) is bytes and type(seq) is type(floor) is int and 0 <= floor <= seq < ID_LIMIT:
        size = len(client)
    else:
        size = len(body("once client", client) if type(client) is not str else client.encode())
        seq, floor = number("once seq", seq), number("once floor", floor)
    if not 0 < size <= _CLIENT_BYTES:
        raise bad(f"the client in `once` must have 1 to {_CLIENT_BYTES} bytes")
    return client, seq, floor
