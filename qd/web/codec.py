"""Requests and results as JSON.

A request is turned into msgpack and decoded as a frame is, so the operations never meet a value that a
frame could not have carried.
"""

import json
import re
from typing import Any, NoReturn

import msgpack

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.ops import jsonform
from qd.ops.arguments import bad, quoted
from qd.ops.decoding import Undecodable, decode_request

_MOST_VALUES = 500_000
_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)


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


def as_on_the_wire(op: str, args: dict[str, Any]) -> dict[str, Any]:
    try:
        checked: dict[str, Any] = decode_request(msgpack.packb((0, op, args)))[2]
    except Undecodable as problem:
        raise Refusal(**problem.error) from None
    except UnicodeEncodeError:
        raise bad("a string in the request is not Unicode text; send raw bytes as `body_base64`") from None
    except OverflowError:
        raise bad("an integer in the request is beyond 64 bits") from None
    except (ValueError, RecursionError):
        raise bad("the request is nested too deeply") from None
    return checked


def with_bytes(args: dict[str, Any]) -> dict[str, Any]:
    """Replace the forms that JSON has for bytes by the bytes, in the steps of an `atomic` too."""
    args = _from_record(args)
    steps = args.get("ops")
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        match step:
            case [_, dict(given)]:
                step[1] = _from_record(given, index=index)
    return args


def _from_record(args: dict[str, Any], **details: int) -> dict[str, Any]:
    try:
        return jsonform.from_record(args)
    except ValueError as error:
        raise Refusal("bad_request", str(error), **details) from None


def dump(result: Result) -> bytes:
    return json.dumps(jsonform.to_records(result), ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
