"""Requests and results as JSON.

A request is turned into msgpack and decoded as a frame is, so the operations never meet a value that a
frame could not have carried.
"""

import json
import re
from collections.abc import Iterator
from sys import getsizeof
from typing import Any, NoReturn

import msgpack

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.ops import jsonform
from qd.ops.arguments import bad, quoted
from qd.ops.decoding import Undecodable, decode_request
from qd.settings.config import KIB

_MOST_VALUES = 500_000
_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_PART_BYTES = 32 * KIB

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def parse(data: bytes) -> tuple[str, dict[str, Any]]:
    """The text of a request's body, and the object in it. No body is an empty object."""
    try:
        source = data.decode("utf-8-sig")
        _check_size(source)
        value = json.loads(source.strip() or "{}", parse_constant=_no_constant, object_pairs_hook=_object)
    except UnicodeDecodeError:
        raise bad("the request's body is not UTF-8; send raw bytes as `body_base64`") from None
    except json.JSONDecodeError as error:
        raise bad(f"the request's body is not JSON: {error}") from None
    except ValueError:
        raise bad("a number in the request has too many digits") from None
    except RecursionError:
        raise bad("the request is nested too deeply") from None
    if value != [] and not isinstance(value, dict):
        raise bad("the request's body must be a JSON object")
    return source, value or {}


def _check_size(source: str) -> None:
    """Parsed, a long run of `[],` would take twenty times the room."""

    def values_in(json_text: str) -> int:
        return sum(map(json_text.count, ",[{"))

    if values_in(source) > _MOST_VALUES and values_in(_STRING.sub("", source, _MOST_VALUES)) > _MOST_VALUES:
        raise Refusal("too_large", f"the request holds over {_MOST_VALUES} values; split it")


def _no_constant(name: str) -> NoReturn:
    raise bad(f"{name} is not JSON")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise bad(f"the key {quoted(key)} is given twice")
        found[key] = value
    return found


def to_frame(op: str, args: dict[str, Any]) -> bytes:
    try:
        frame: bytes = msgpack.packb((0, op, args))
    except UnicodeEncodeError:
        raise bad("a string in the request is not Unicode text; send raw bytes as `body_base64`") from None
    except OverflowError:
        raise bad("an integer in the request is beyond 64 bits") from None
    except (ValueError, RecursionError):
        raise bad("the request is nested too deeply") from None
    return frame


def args_in(frame: bytes) -> dict[str, Any]:
    """With bytes in place of the forms that JSON has for them, also in `messages` and an `atomic`'s steps."""
    try:
        args = _with_bytes(decode_request(frame)[2])
    except Undecodable as problem:
        raise Refusal(**problem.error) from None
    steps = args.get("ops")
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        match step:
            case [_, dict(given)]:
                step[1] = _with_bytes(given, index)
    return args


def _with_bytes(record: dict[str, Any], step: int | None = None) -> dict[str, Any]:
    args = _from_record(record) if step is None else _from_record(record, index=step)
    messages = args.get("messages")
    if isinstance(messages, list):
        for index, message in enumerate(messages):
            if isinstance(message, dict):
                messages[index] = _from_record(message, index=index if step is None else step)
    return args


def _from_record(args: dict[str, Any], **details: int) -> dict[str, Any]:
    try:
        fields = jsonform.from_record(args)
        if isinstance(ended := fields.get("ended"), dict):
            fields["ended"] = jsonform.from_record(ended)
        return fields
    except ValueError as error:
        raise Refusal("bad_request", str(error), **details) from None


def footprint(value: Any) -> int:
    """The bytes of memory that a result takes."""
    if type(value) is dict:
        return getsizeof(value) + sum(map(footprint, value.values()))
    if type(value) is list:
        return getsizeof(value) + sum(map(footprint, value))
    return getsizeof(value)


def dump(records: Result) -> bytes:
    return f"{_encode(records)}\n".encode()


def dump_in_parts(records: Result) -> Iterator[bytes]:
    """The same bytes as `dump` gives. No part is large, whatever the size of a body."""
    yield from map(str.encode, _parts(records))
    yield b"\n"


def _parts(value: Any) -> Iterator[str]:
    if footprint(value) <= _PART_BYTES:
        yield _encode(value)
    elif isinstance(value, str):
        yield '"'
        for at in range(0, len(value), _PART_BYTES):
            yield _encode(value[at : at + _PART_BYTES])[1:-1]
        yield '"'
    elif isinstance(value, dict):
        for index, (name, item) in enumerate(value.items()):
            yield f"{',' if index else '{'}{_encode(name)}:"
            yield from _parts(item)
        yield "}"
    else:
        for index, item in enumerate(value):
            yield "," if index else "["
            yield from _parts(item)
        yield "]"
