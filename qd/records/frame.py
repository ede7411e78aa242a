"""A frame is one commit: a header that verifies alone, then parcels, then records."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import msgpack

from qd.records import parcel
from qd.records.position import Damage, Mark, extent_of
from qd.records.schema import Record, decode_records

MAGIC = b"qdF1"

_FIELDS = struct.Struct(">4sQQIIIIII")
HEADER_BYTES = _FIELDS.size + 4


class Header(NamedTuple):
    position: int
    durable: int
    """Where the log was known to end on stable storage when this frame was written."""
    epoch: int
    previous: int
    parcel_bytes: int
    record_bytes: int
    parcel_checksum: int
    """Over the checksums of the parcels' heads, which in turn cover the bodies' checksums."""
    record_checksum: int
    checksum: int

    @property
    def length(self) -> int:
        return HEADER_BYTES + self.parcel_bytes + self.record_bytes

    @property
    def end(self) -> Mark:
        return Mark(self.position + self.length, self.checksum)


def salt_of(log_id: bytes) -> int:
    """Seeds each header's checksum, so that no message body or other log can pass for a frame."""
    return crc32(log_id)


def encode_header(salt: int, *fields: int) -> tuple[bytes, int]:
    """Encode a Header's fields, all but the last; return the bytes and that checksum."""
    covered = _FIELDS.pack(MAGIC, *fields)
    checksum = crc32(covered, salt)
    return covered + checksum.to_bytes(4, "big"), checksum


def decode_header(salt: int, position: int, data: bytes, at: int = 0) -> Header | None:
    """The header at `data[at:]`, if it is sound and was written for this position."""
    if len(data) - at < HEADER_BYTES:
        return None
    magic, *fields = _FIELDS.unpack_from(data, at)
    checksum = int.from_bytes(data[at + _FIELDS.size : at + HEADER_BYTES], "big")
    if magic != MAGIC or fields[0] != position or crc32(data[at : at + _FIELDS.size], salt) != checksum:
        return None
    return Header._make((*fields, checksum))


def find_headers(salt: int, position: int, data: bytes) -> Iterator[Header]:
    """Every sound header in `data`, which was read from `position`."""
    prefix = MAGIC + extent_of(position).to_bytes(4, "big")
    # Among zeros, `bytes.find` is five times slower.
    for found in re.finditer(re.escape(prefix), data):
        if header := decode_header(salt, position + found.start(), data, found.start()):
            yield header


class Frame(NamedTuple):
    header: Header
    data: bytes
    """The whole frame, header included."""

    def parcels(self) -> Iterator[tuple[int, bytes]]:
        """The position and bytes of each parcel, unverified."""
        at, end = HEADER_BYTES, HEADER_BYTES + self.header.parcel_bytes
        while at < end:
            length = int.from_bytes(self.data[at + 4 : at + 8], "little")
            if not parcel.PREFIX.size <= length <= end - at:
                raise Damage(self.header.position + at, "a parcel has an impossible length")
            yield self.header.position + at, self.data[at : at + length]
            at += length

    def verify(self) -> None:
        checksum = 0
        for position, data in self.parcels():
            parcel.decode_stored(position, data)
            checksum = crc32(data[:4], checksum)
        if checksum != self.header.parcel_checksum:
            raise Damage(self.header.position, "a frame holds parcels that are not its own")
        self._record_bytes()

    def records(self) -> list[Record]:
        return decode_records(msgpack.unpackb(self._record_bytes(), use_list=False))

    def _record_bytes(self) -> bytes:
        at = HEADER_BYTES + self.header.parcel_bytes
        data = self.data[at:]
        if len(data) != self.header.record_bytes or crc32(data) != self.header.record_checksum:
            raise Damage(self.header.position + at, "a frame's records fail their checksum")
        return data
