"""A message in JSON, which has no bytes: the one form for HTTP and the command line, in both directions.

A *record* is a message, or the arguments of a request, in that form. A field NAME that holds bytes is
written as text with `NAME_binary: true` if the bytes are valid UTF-8, and as `NAME_base64` otherwise. For
`body`, the mark is plain `binary`.

The command line imports this module, so it imports nothing of the daemon.
"""

import base64
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

PUT_OPTIONS = (
    *("headers", "priority", "tenant", "group", "key", "replace", "max_delay_ms", "delay_ms", "at_ms"),
    *("ttl_ms", "dedup_ms", "keep_ms", "max_attempts", "backoff_ms", "backoff_max_ms", "origin"),
)
"""The arguments of `put` beside its queue, bodies and flow. A message's other fields tell of its past."""
FLOW_OPTIONS = ("flow", "after", "after_ops", "needs", "ended", "more")
"""Those by which it joins a flow."""

_BASE64, _BINARY, _BODY_MARK = "_base64", "_binary", "binary"
# Between `dealy_ms` and `delay_ms` it is 0.88, and between `due_at_ms` and `at_ms` 0.71.
_SIMILARITY_OF_A_TYPO = 0.8


def to_record(message: dict[str, Any]) -> dict[str, Any]:
    binary = [name for name, value in message.items() if isinstance(value, bytes)]
    record = dict(message) if binary else message
    for name in binary:
        value = record.pop(name)
        try:
            record[name] = value.decode()
            record[_BODY_MARK if name == "body" else name + _BINARY] = True
        except UnicodeDecodeError:
            record[name + _BASE64] = base64.b64encode(value).decode()
    return record


def to_records(result: dict[str, Any]) -> dict[str, Any]:
    """An operation's result, with each message in it as a record, whatever its field is called."""

    def converted(value: Any) -> Any:
        return to_record(value) if isinstance(value, dict) else value

    return {
        name: [converted(item) for item in value] if isinstance(value, list) else converted(value)
        for name, value in to_record(result).items()
    }


def from_record(record: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `to_record`. `NAME_base64` may also hold a list. Raises ValueError."""
    fields = dict(record)
    for encoded in [key for key in record if key.endswith(_BASE64)]:
        if (value := fields.pop(encoded)) is None:
            continue
        name = encoded.removesuffix(_BASE64)
        if fields.get(name) is not None:
            raise ValueError(f"give either `{name}` or `{encoded}`, not both")
        many = isinstance(value, list)
        fields[name] = [_decoded(encoded, it) for it in value] if many else _decoded(encoded, value)
    for mark in [key for key in fields if key == _BODY_MARK or key.endswith(_BINARY)]:
        name = "body" if mark == _BODY_MARK else mark.removesuffix(_BINARY)
        match fields.pop(mark), fields.get(name):
            case (None | False, _) | (True, bytes()):
                pass
            case True, str(text):
                fields[name] = text.encode()
            case True, _:
                raise ValueError(f"`{mark}` needs a string in `{name}`")
            case _:
                raise ValueError(f"`{mark}` must be true or false")
    return fields


def _decoded(name: str, value: Any) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise ValueError(f"`{name}` is not base64") from None


def is_message(fields: dict[str, Any]) -> bool:
    """Whether the daemon returned these fields. If not, they are the arguments of a put."""
    return "put_at_ms" in fields


def put_options(message: dict[str, Any]) -> dict[str, Any]:
    """The options that put a copy of a message, whatever fields the daemon gave it.

    A misspelt option that was added by hand stays among them, so that the daemon refuses it by name.
    """
    return _origin(message) | {name: value for name, value in message.items() if _is_meant_as_option(name)}


def _origin(message: dict[str, Any]) -> dict[str, Any]:
    if message.get("schedule") is not None:
        due_at_ms = message.get("scheduled_at_ms", message.get("due_at_ms"))
        return {"origin": {"schedule": message["schedule"], "due_at_ms": due_at_ms}}
    return {} if message.get("topic") is None else {"origin": {"topic": message["topic"]}}


@lru_cache(maxsize=256)
def _is_meant_as_option(name: str) -> bool:
    options = PUT_OPTIONS + FLOW_OPTIONS
    if any(option.startswith(name) for option in options):
        return True
    return bool(get_close_matches(name.lower(), options, 1, _SIMILARITY_OF_A_TYPO))
