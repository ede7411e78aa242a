"""Requests and results as JSON.

A request is turned into msgpack and decoded as a frame is, so the operations never meet a value that a
frame could not have carried.
"""

import base64
import json
import re
from typing import Any, NoReturn

import msgpack

from qd.engine.commands.core import Result
from qd.errors import Refusal
from qd.ops.arguments import bad, body, listing, mapping, quoted, text
from qd.ops.decoding import MOST_ITEMS, Undecodable, decode_request
from qd.ops.jsonform import to_record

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


def decode_bodies(op: str, args: dict[str, Any]) -> None:
    """Replace the forms that JSON has for bytes by the bytes."""
    if op in ("put", "insert"):
        _decode_message(args)
    elif op == "atomic" and isinstance(steps := args.get("ops"), list):
        for index, step in enumerate(steps):
            if isinstance(step, list) and len(step) == 2 and step[0] == "put":
                try:
                    _decode_message(mapping("args", step[1]))
                except Refusal as refusal:
                    refusal.error["index"] = index
                    raise


def _decode_message(args: dict[str, Any]) -> None:
    for name in "body", "bodies":
        if (given := args.pop(f"{name}_base64", None)) is None:
            continue
        if args.get(name) is not None:
            raise bad(f"give either `{name}` or `{name}_base64`, not both")
        if name == "body":
            args[name] = _from_base64("body_base64", given)
        else:
            args[name] = [_from_base64("bodies_base64", it) for it in listing(name, given, MOST_ITEMS)]
    if isinstance(args.get("binary"), bool) and args.pop("binary"):
        given = body("body", args.get("body"))
        args["body"] = given.encode() if isinstance(given, str) else given


def _from_base64(name: str, value: Any) -> bytes:
    try:
        return base64.b64decode(text(name, value), validate=True)
    except ValueError:
        raise bad(f"`{name}` is not base64") from None


def dump(result: Result) -> bytes:
    if "messages" in result:
        result = result | {"messages": [to_record(message) for message in result["messages"]]}
    elif "message" in result:
        result = result | {"message": to_record(result["message"])}
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"), default=_to_base64).encode() + b"\n"


def _to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()
