"""The frame that is being formed. Its position is fixed first, so a parcel's is known when it is added."""

import struct
from collections.abc import Callable, Sequence
from typing import Any
from zlib import crc32

import msgpack

from qd.records.frame import HEADER_BYTES, encode_header
from qd.records.parcel import LOST, Body, Contents, Parcel, contents_of, encode_head, encode_single_head
from qd.records.position import Mark, Ref
from qd.records.schema import Record, StoredBodies

_new = tuple.__new__


class Batch:
    __slots__ = (
        "_pack",
        "_pieces",
        "end",
        "parcels",
        "position",
        "records",
        "replay_bytes",
        "reserved_to",
        "uncached",
        "weight",
    )

    def __init__(self, position: int) -> None:
        self._pack = msgpack.Packer().pack
        self.reopen(position)

    def reopen(self, position: int) -> None:
        self.position = position
        self.end = position + HEADER_BYTES
        """Where the next parcel goes."""
        self.reserved_to = 0
        """Parcels that end before this position are known to have room."""
        self.records: list[Record] = []
        self.parcels: dict[int, tuple[Parcel, int]] = {}
        """Parcels of messages with their lengths, by position."""
        self.uncached: dict[int, tuple[Sequence[Any], Body | None]] = {}
        """The label and body of each attachment, and of each message that was delivered at once."""
        self.weight = 0
        """Roughly the bytes that this commit costs, replies included. Each id used adds at least 8."""
        self.replay_bytes = 0
        """The work of replaying it, in bytes of ordinary records."""
        self._pieces: list[bytes] = []
        """Three for each parcel: its checksum, its head and its bodies."""

    @property
    def empty(self) -> bool:
        return not self.records and not self._pieces

    def add_parcel(self, label: Sequence[Any], contents: Contents) -> StoredBodies:
        bodies, raw, sizes, _, kinds, size = contents
        position, packed, count = self.end, self._pack(label), len(sizes)
        checksum, head = encode_head(position, packed, contents)
        length = 4 + len(head) + size
        self._pieces += checksum, head, b"".join(raw)
        self.end += length
        self.weight += length
        if label:
            self.parcels[position] = _new(Parcel, (label, bodies, LOST not in kinds)), length
        each = b"" if count == 1 or sizes == sizes[:1] * count else struct.pack(f"<{count}I", *sizes)
        return _new(StoredBodies, (count, size, each, position, length, len(packed)))

    def add_single(self, label: Sequence[Any], body: Body, raw: bytes, stays: bool) -> tuple[Any, ...]:
        """As `add_parcel`, for one body, stored as `raw`. It is cached if it `stays` to be taken."""
        position, packed, size = self.end, self._pack(label), len(raw)
        checksum, head = encode_single_head(position, packed, raw, body is not raw)
        length = 4 + len(head) + size
        self._pieces += checksum, head, raw
        self.end = position + length
        self.weight += length
        if stays:
            self.parcels[position] = _new(Parcel, (label, (body,), True)), length
        else:
            self.uncached[position] = label, body
        return 1, size, b"", position, length, len(packed)

    def add_attachment(self, body: Body | None) -> Ref:
        """None keeps the place of one that was found damaged."""
        if body is None:
            stored: Sequence[Any] = self.add_parcel((), contents_of([None]))
            self.uncached[stored[3]] = (), None
        else:
            stored = self.add_single((), body, body.encode() if isinstance(body, str) else body, stays=False)
        _, _, _, position, length, _ = stored
        return position, length

    def savepoint(self) -> Callable[[], None]:
        """Return a function that takes back everything added from now on."""
        before = self.end, self.weight
        pieces, records, parcels = len(self._pieces), len(self.records), len(self.parcels)

        def roll_back() -> None:
            self.end, self.weight = before
            del self._pieces[pieces:], self.records[records:]
            while len(self.parcels) > parcels:
                self.parcels.popitem()

        return roll_back

    def seal(self, salt: int, epoch: int, previous: Mark) -> tuple[list[bytes], Mark]:
        """Return the frame's bytes, in pieces, and its end."""
        records = self._pack(self.records)
        self.replay_bytes += HEADER_BYTES + len(records)
        header, checksum = encode_header(
            salt,
            self.position,
            previous.position,
            epoch,
            previous.checksum,
            self.end - self.position - HEADER_BYTES,
            len(records),
            crc32(b"".join(self._pieces[::3])),
            crc32(records),
        )
        return [header, *self._pieces, records], _new(Mark, (self.end + len(records), checksum))
