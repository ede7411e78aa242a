"""From the bytes of one request to its tag, op and args, allocating no more than a real request needs."""

from contextlib import suppress
from typing import Any

import msgpack
from msgpack import unpackb

from qd.engine.commands.joining import MOST_INPUTS
from qd.errors import Refusal
from qd.ops import arguments
from qd_client._wire import PREFIX

Payload = bytes | bytearray | memoryview

# Empty maps grow 72-fold when decoded, so the values of a larger frame are counted first.
UNCOUNTED_BYTES = 512 << 10
# msgpack by itself lets no list or map announce more items than the frame has bytes.
_HARMLESS_BYTES = 2 << 10
_MOST_UNCOUNTED_ITEMS = 1 << 15
MOST_ITEMS = MOST_INPUTS
_MOST_VALUES = 500_000
_LONGEST_PING = 32
_ANY_LENGTH = 1 << 32
_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_SHAPE = "a request is a list of an unsigned integer tag, a str op and a map of args"


class Undecodable(Exception):
    """With a tag, the connection goes on. Without, it closes."""

    def __init__(self, tag: int | None, refusal: Refusal) -> None:
        self.tag, self.error = tag, refusal.error


def bad_frame(message: str) -> Undecodable:
    return Undecodable(None, Refusal("bad_frame", message))


def decode_request(payload: Payload) -> tuple[int, str, Any]:
    try:
        request = unpackb(payload) if len(payload) <= _HARMLESS_BYTES else _unpack_large(payload)
    except Exception as error:  # msgpack raises many kinds.
        raise _explained(payload, error) from None
    try:
        tag, op, args = request
    except (TypeError, ValueError):
        raise bad_frame(_SHAPE) from None
    if type(tag) is int and tag >= 0 and type(op) is str:
        return request  # type: ignore[no-any-return]
    if type(op) is not str:
        raise bad_frame(_SHAPE)
    return _tag(tag), op, args


def _unpack_large(payload: Payload) -> Any:
    if len(payload) <= UNCOUNTED_BYTES:
        # msgpack makes a list as long as it is announced, so only what is counted may have a very long one.
        with suppress(ValueError):
            most = _MOST_UNCOUNTED_ITEMS
            return unpackb(payload, max_ext_len=0, max_array_len=most, max_map_len=most)
    _count_values(payload)
    return unpackb(payload, max_ext_len=0, max_array_len=MOST_ITEMS, max_map_len=MOST_ITEMS)


def cut_pings(frames: bytearray) -> list[int]:
    """Remove every whole `ping` from frames that wait their turn, and return their tags."""
    tags, at = [], 0
    while at + PREFIX.size <= len(frames):
        start = at + PREFIX.size
        if (end := start + PREFIX.unpack_from(frames, at)[0]) > len(frames):
            break
        if end - start <= _LONGEST_PING:
            with suppress(Undecodable):
                tag, op, args = decode_request(frames[start:end])
                if op == "ping" and args in ({}, [], None):
                    tags.append(tag)
                    del frames[at:end]
                    continue
        at = end
    return tags


def _tag(value: Any) -> int:
    try:
        return int(arguments.tag("tag", value))
    except Refusal:
        raise bad_frame(_SHAPE) from None


def _unpacker(payload: Payload) -> msgpack.Unpacker:
    """For stepping over values. It has no limits, so it must build no list or map."""
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(payload) + 1, max_array_len=_ANY_LENGTH, max_map_len=_ANY_LENGTH
    )
    unpacker.feed(payload)
    return unpacker


def _count_values(payload: Payload) -> None:
    unpacker, read, announced = _unpacker(payload), 0, 1
    while read < announced:
        kind = payload[unpacker.tell()]
        if kind in _ARRAYS:
            announced += unpacker.read_array_header()
        elif kind in _MAPS:
            announced += 2 * unpacker.read_map_header()
        else:
            unpacker.skip()
        if announced > _MOST_VALUES:
            raise Refusal("too_large", f"the request holds over {_MOST_VALUES} values; split it")
        read += 1


def _explained(payload: Payload, error: Exception) -> Undecodable:
    """Sound msgpack in the shape of a request keeps its tag, even if a value in it cannot be used."""
    with suppress(Exception):
        unpacker = _unpacker(payload)
        if unpacker.read_array_header() == 3 and payload[unpacker.tell()] not in _ARRAYS | _MAPS:
            tag = _tag(unpacker.unpack())
            if isinstance(error, Refusal):
                return Undecodable(tag, error)
            unpacker.skip()
            unpacker.skip()
            if unpacker.tell() == len(payload):
                return Undecodable(tag, _refusal(error))
    return bad_frame(f"the frame does not hold one msgpack value that is a request; {_SHAPE}")


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, UnicodeDecodeError):
        return arguments.bad("a str in the request is not UTF-8; send raw bytes as bin")
    if "max_array_len" in str(error) or "max_map_len" in str(error):
        return Refusal("too_large", f"a list or map in the request has over {MOST_ITEMS} items; split it")
    return arguments.bad("the request holds an extension type, or a map key that is not a str")
