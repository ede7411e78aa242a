"""A log that is only read: a stopped directory, a backup, or what a daemon holds still for one."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import NamedTuple

from qd.records import parcel
from qd.records.parcel import PREFIX, Parcel
from qd.records.position import Checkpoint, Damage, extent_of, offset_of, position_at
from qd.settings.config import MIB
from qd.store.segments import name_of

Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]
"""Begins a step, given its name and how many bytes it has."""

_SECTOR = 4096
# A parcel's label is a list of four or of none, and follows two numbers whose top bytes are zero.
_LABEL = re.compile(rb"[\x90\x94](?<=\x00...\x00.)", re.DOTALL)


class Cost(Enum):
    """What damage takes from the history of the queues."""

    NOTHING = auto()
    RECORDS = auto()
    """Those of one frame, whose parcels still tell what was put."""
    FRAMES = auto()


class Flaw(NamedTuple):
    position: int
    length: int
    """0 for a whole file."""
    what: str
    cost: Cost = Cost.NOTHING
    file: str = ""
    """Where it is no segment."""

    @property
    def file_name(self) -> str:
        return self.file or name_of(extent_of(self.position))

    @property
    def stop(self) -> int:
        return self.position + self.length if self.length else position_at(extent_of(self.position) + 1, 0)

    def __str__(self) -> str:
        where = f" at offset {offset_of(self.position)}, {self.length} bytes" if self.length else ""
        return f"{self.file_name}{where}: {self.what}"


class Source:
    def __init__(self, log_id: bytes, checkpoint: Checkpoint, sizes: dict[int, int], durable: int) -> None:
        self.log_id, self.checkpoint = log_id, checkpoint
        self.sizes = dict(sorted(sizes.items()))
        """Of each extent that belongs to the log; 0 if it is missing."""
        self.durable = durable
        """The log is known to reach this position."""
        self.has_manifest = True
        """If so, an extent that `sizes` lacks was dropped, and held nothing that was still needed."""
        self.flaws: list[Flaw] = []
        """In what lies around the frames."""

    def _fetch(self, position: int, length: int) -> bytes | None:
        """None if the medium cannot give all of these bytes."""
        raise NotImplementedError

    def read(self, position: int, length: int) -> bytes:
        """Zeros stand for whatever is missing or unreadable, and then fail their checksum."""
        there = min(length, self.sizes.get(extent_of(position), 0) - offset_of(position))
        data = self._fetch(position, there) if there > 0 else b""
        if data is None and there > _SECTOR:
            half = (position + there // 2 + _SECTOR - 1) // _SECTOR * _SECTOR - position
            half = half if half < there else half - _SECTOR
            data = self.read(position, half) + self.read(position + half, there - half)
        return (data or b"").ljust(length, b"\0")

    def extent(self, number: int, advance: Advance) -> bytes:
        """All of it, so that an offset is an index."""
        size, pieces = self.sizes[number], []
        for offset in range(0, size, MIB):
            pieces.append(self.read(position_at(number, offset), min(MIB, size - offset)))
            advance(len(pieces[-1]))
        return b"".join(pieces)

    def parcel(self, position: int, length: int) -> Parcel | None:
        return _sound(position, self.read(position, length))

    def all_parcels(self, progress: Progress, step: str) -> Iterator[tuple[int, int, Parcel]]:
        with progress(step, sum(self.sizes.values())) as advance:
            for number in self.sizes:
                yield from parcels_in(position_at(number, 0), self.extent(number, advance))


def _sound(position: int, data: bytes) -> Parcel | None:
    try:
        return parcel.decode(position, data)
    except Damage:
        return None


def parcels_in(position: int, data: bytes) -> Iterator[tuple[int, int, Parcel]]:
    """Position, length and contents of each parcel with a sound head. This needs no frame around it."""
    at = 0
    while label := _LABEL.search(data, at + PREFIX.size):
        at = label.start() - PREFIX.size
        _, length, label_length, count = PREFIX.unpack_from(data, at)
        fits = label_length + count < length <= len(data) - at
        if fits and (found := _sound(position + at, data[at : at + length])):
            yield position + at, length, found
            at += length
        else:
            at += 1
