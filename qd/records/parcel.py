"""A parcel holds some bodies of one put, an attachment such as an error, or a piece of a checkpoint.
It is read and verified alone.

checksum  length  label length  count    u32 each; the checksum covers all up to the bodies
label                                    msgpack
sizes, checksums                         u32 for each body
kinds                                    u8 for each body
bodies
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from zlib import crc32

import msgpack

from qd.records.position import Damage

Body = bytes | str

PREFIX = struct.Struct("<IIII")
_PREFIX_BYTES = PREFIX.size
BYTES_PER_BODY = 9
_SINGLE_BYTES = _PREFIX_BYTES + BYTES_PER_BODY
# Compaction keeps the place of a body that it found damaged, as LOST.
BINARY, TEXT, LOST = range(3)

ATTACHMENT_OVERHEAD = _SINGLE_BYTES + len(msgpack.packb(()))
"""What the parcel of an attachment takes beside its one body."""
TEXT_LOST = "(not kept: damaged on disk)"

_new = tuple.__new__
_SINGLE_TABLE = struct.Struct("<IIB")
_pack_prefix = struct.Struct("<III").pack
_pack_single, _unpack_single = _SINGLE_TABLE.pack, _SINGLE_TABLE.unpack_from


class Parcel(NamedTuple):
    label: Sequence[Any]
    """For messages: queue, first id, put time and headers. Otherwise empty."""
    bodies: Sequence[Body | None]
    """None stands for a damaged body."""
    intact: bool = True


class Contents(NamedTuple):
    """Bodies beside their stored form."""

    bodies: Sequence[Body | None]
    raw: Sequence[bytes]
    sizes: list[int]
    checksums: list[int]
    kinds: bytes
    size: int

    def between(self, start: int, stop: int) -> "Contents":
        bodies, raw, sizes, checksums, kinds = (column[start:stop] for column in self[:5])
        return _new(Contents, (bodies, raw, sizes, checksums, kinds, sum(self.sizes[start:stop])))


def contents_of(bodies: Sequence[Any]) -> Contents:
    """Raises TypeError unless each body is bytes, str or None."""
    try:
        raw, checksums, kinds = bodies, list(map(crc32, bodies)), bytes(len(bodies))
    except TypeError:
        raw = [body.encode() if type(body) is str else b"" if body is None else body for body in bodies]
        checksums = list(map(crc32, raw))
        kinds = bytes([TEXT if type(body) is str else LOST if body is None else BINARY for body in bodies])
    sizes = list(map(len, raw))
    return _new(Contents, (bodies, raw, sizes, checksums, kinds, sum(sizes)))


def bytes_of_body(body: Body) -> int:
    return len(body.encode() if isinstance(body, str) else body)


def encode_head(position: int, label: bytes, contents: Contents) -> tuple[bytes, bytes]:
    """All that precedes the bodies: the checksum, and what it covers."""
    _, _, sizes, checksums, kinds, size = contents
    count, label_length = len(sizes), len(label)
    length = _PREFIX_BYTES + label_length + BYTES_PER_BODY * count + size
    covered = _head_layout(label_length, count)(length, label_length, count, label, *sizes, *checksums, kinds)
    return crc32(covered, _seed(position)).to_bytes(4, "little"), covered


def encode_single_head(position: int, label: bytes, raw: bytes, is_text: bool) -> tuple[bytes, bytes]:
    """As `encode_head`, for one body."""
    size = len(raw)
    prefix = _pack_prefix(_SINGLE_BYTES + len(label) + size, len(label), 1)
    covered = prefix + label + _pack_single(size, crc32(raw), is_text)
    return crc32(covered, _seed(position)).to_bytes(4, "little"), covered


@lru_cache(256)
def _head_layout(label_length: int, count: int) -> Callable[..., bytes]:
    return struct.Struct(f"<III{label_length}s{2 * count}I{count}s").pack


def _seed(position: int) -> int:
    # A recycled file holds sound parcels at the same offsets of an older extent.
    return (position ^ position >> 32) & 0xFFFFFFFF


def attachment_in(parcel: Parcel | None) -> Body | None:
    """None if it is damaged."""
    return parcel.bodies[0] if parcel and parcel.bodies else None


def as_text(attachment: Body | None) -> str:
    """That of an error or a progress."""
    return attachment if isinstance(attachment, str) else TEXT_LOST


def decode(position: int, data: bytes) -> Parcel:
    """Raise Damage if the head is unsound. Damage to a body costs that body alone."""
    return _decode(position, data)[0]


def decode_stored(position: int, data: bytes) -> Parcel:
    """As `decode`, but any byte that differs from what was written is Damage."""
    parcel, as_written = _decode(position, data)
    if not as_written:
        raise Damage(position, "a body fails its checksum")
    return parcel


def _decode(position: int, data: bytes) -> tuple[Parcel, bool]:
    if len(data) < PREFIX.size:
        raise Damage(position, "a parcel is cut short")
    checksum, _, label_length, count = PREFIX.unpack_from(data)
    table_at = PREFIX.size + label_length
    bodies_at = table_at + BYTES_PER_BODY * count
    if bodies_at > len(data) or crc32(data[4:bodies_at], _seed(position)) != checksum:
        raise Damage(position, "a parcel's head fails its checksum")
    label = msgpack.unpackb(data[_PREFIX_BYTES:table_at])
    if count == 1:  # A backlog of jobs has one of these for each.
        size, expected, kind = _unpack_single(data, table_at)
        body = data[bodies_at : bodies_at + size]
        if crc32(body) == expected and kind != LOST:
            return _new(Parcel, (label, [body.decode() if kind == TEXT else body], True)), True
    table = struct.unpack_from(f"<{2 * count}I", data, table_at)
    kinds = data[bodies_at - count : bodies_at]
    raw = [data[start:stop] for start, stop in pairwise(accumulate(table[:count], initial=bodies_at))]
    found, stored = tuple(map(crc32, raw)), table[count:]
    if found == stored and kinds.count(BINARY) == count:
        return _new(Parcel, (label, raw, True)), True
    bodies = [
        None if actual != expected or kind == LOST else body.decode() if kind == TEXT else body
        for body, kind, actual, expected in zip(raw, kinds, found, stored, strict=True)
    ]
    return Parcel(label, bodies, None not in bodies), found == stored
