"""Segment files, one for each extent: making them, and reading a stopped log from them."""

import errno
import re
import struct
from collections.abc import Iterator, Sequence
from zlib import crc32

from qd.records.frame import HEADER_BYTES, Frame, Header, decode_header, find_headers, salt_of
from qd.records.position import FIRST_OFFSET, Damage, Mark, Ref, extent_of, offset_of, position_at
from qd.records.schema import FORMAT_VERSION
from qd.store.disk import Disk
from qd.store.manifest import unknown_version

_NAME = re.compile(r"(\d{10})\.log")
_LABEL = struct.Struct(">10sI16sI")
LABEL_BYTES = _LABEL.size + 4
_LARGEST_NUMBER = 2**32 - 1  # that a label can hold
_MAGIC = b"qd segment"
# Follows the label of a segment that was made new, not recycled: all that is not zero in it was appended.
_ZEROED = b"zeroed"
_READ_BYTES = 4 << 20
_SEARCHED_WHOLE = 7
# Reading over a gap this small is cheaper than another call.
_SMALL_GAP = 16 << 10


def name_of(number: int) -> str:
    return f"{number:010}.log"


def numbers_in(disk: Disk) -> list[int]:
    numbers = (int(found[1]) for name in disk.names() if (found := _NAME.fullmatch(name)))
    return sorted(number for number in numbers if number <= _LARGEST_NUMBER)


def label(log_id: bytes, number: int, zeroed: bool = False) -> bytes:
    """A segment's first block."""
    fields = _LABEL.pack(_MAGIC, FORMAT_VERSION, log_id, number)
    return (fields + crc32(fields).to_bytes(4, "big") + _ZEROED * zeroed).ljust(FIRST_OFFSET, b"\0")


def began_zeroed(disk: Disk, number: int) -> bool:
    with disk.opened(name_of(number)) as file:
        return disk.read(file, LABEL_BYTES, len(_ZEROED)) == _ZEROED


def end_of_data(disk: Disk, number: int, offset: int) -> int:
    """The offset, at or after the one given, from which the file holds only zeros."""
    end = offset
    with disk.opened(name_of(number)) as file:
        for at in range(offset, disk.size(file), _READ_BYTES):
            if (data := disk.read(file, at, _READ_BYTES)) != bytes(len(data)):
                end = at + len(data.rstrip(b"\0"))
    return end


def log_id_of(label: bytes) -> bytes | None:
    """Even of a label that was torn as its number was changed."""
    found = label.startswith(_MAGIC) and len(label) >= _LABEL.size
    return _LABEL.unpack_from(label)[2] if found else None


def log_id_in(disk: Disk, number: int) -> bytes | None:
    """That of a segment's label, if it is whole."""
    with disk.opened(name_of(number)) as file:
        fields = _whole_label(disk.read(file, 0, LABEL_BYTES))
    return fields[2] if fields else None


def _whole_label(data: bytes) -> tuple[bytes, int, bytes, int] | None:
    whole = len(data) == LABEL_BYTES and crc32(data[:-4]) == int.from_bytes(data[-4:], "big")
    return _LABEL.unpack_from(data) if whole else None


class Segments:
    """Reads a log's files and changes nothing."""

    def __init__(self, disk: Disk, log_id: bytes) -> None:
        self._disk, self._log_id, self._salt = disk, log_id, salt_of(log_id)

    def checked_size(self, number: int) -> int:
        """The file's size, once it is known to be this segment of this log."""
        try:
            with self._disk.opened(name_of(number)) as file:
                found, size = self._disk.read(file, 0, LABEL_BYTES), self._disk.size(file)
        except FileNotFoundError:
            raise Damage(position_at(number, 0), "the file is missing") from None
        whole = _whole_label(found)
        if whole and (version := whole[1]) > FORMAT_VERSION:
            raise unknown_version(self._disk.path / name_of(number), version)
        if whole and whole[2:] == (self._log_id, number):
            return size
        what = "the file is from another log or place" if whole else "the file's label is gone"
        raise Damage(position_at(number, 0), what)

    def read(self, position: int, length: int) -> bytes:
        with self._disk.opened(name_of(extent_of(position))) as file:
            return self._disk.read(file, offset_of(position), length)

    def read_many(self, refs: Sequence[Ref]) -> list[bytes | None]:
        found: dict[Ref, bytes | None] = {}
        for group in _neighbours(sorted(set(refs))):
            start, end = group[0][0], max(map(sum, group))
            try:
                data = self.read(start, end - start)
            except OSError as error:
                if error.errno not in (errno.EIO, errno.ENOENT):
                    raise
                # One bad sector must not cost its neighbours.
                found |= {ref: self.read_many([ref])[0] if len(group) > 1 else None for ref in group}
            else:
                found |= {ref: data[ref[0] - start : sum(ref) - start] for ref in group}
        return [found[ref] for ref in refs]

    def header_at(self, position: int) -> Header | None:
        return decode_header(self._salt, position, self.read(position, HEADER_BYTES))

    def chain(self, mark: Mark, numbers: Sequence[int]) -> Iterator[Frame]:
        """Verified frames from `mark`, for as long as each names the one before it."""
        window_at, window = 0, b""

        def read(position: int, length: int) -> bytes:
            nonlocal window_at, window
            if not window_at <= position <= window_at + len(window) - length:
                window_at, window = position, self.read(position, max(length, _READ_BYTES))
            return window[position - window_at : position - window_at + length]

        while True:
            for position in mark.position, position_at(extent_of(mark.position) + 1):
                if extent_of(position) in numbers:
                    header = decode_header(self._salt, position, read(position, HEADER_BYTES))
                    if header and header.previous == mark.checksum:
                        break
            else:
                return
            frame = Frame(header, read(position, header.length))
            try:
                frame.verify()
            except Damage:
                return
            yield frame
            mark = header.end

    def headers_from(self, position: int, numbers: Sequence[int]) -> Iterator[Header]:
        """Every sound header at or after `position`, whether or not a chain leads to it."""
        for number in numbers:
            # A large backlog has many spares. A segment that was used begins with a frame.
            if number > extent_of(position) + _SEARCHED_WHOLE and not self.header_at(position_at(number)):
                continue
            at = max(position, position_at(number))
            while extent_of(at) == number and (data := self.read(at, _READ_BYTES + HEADER_BYTES - 1)):
                yield from find_headers(self._salt, at, data)
                at += _READ_BYTES

    def torn_tail(self, end: Mark, numbers: Sequence[int], durable: int) -> list[Header]:
        """What an unfinished write left after the last whole frame.

        Raise Damage instead if the manifest or a later header shows that the log went further.
        """
        later = list(self.headers_from(end.position, numbers))
        if max([durable] + [header.durable for header in later]) <= end.position:
            return later
        broken = next((header for header in later if header.previous == end.checksum), None)
        if broken:
            Frame(broken, self.read(broken.position, broken.length)).verify()
        following = position_at(extent_of(end.position) + 1)
        if later and later[0].position > following:
            # Nothing tells whether the lost frame was the last of one segment or the first of the next.
            other = f"{name_of(extent_of(following))} at offset {FIRST_OFFSET}"
            raise Damage(end.position, f"a confirmed frame is damaged, here or in {other}")
        raise Damage(end.position, "a confirmed frame is damaged")


def _neighbours(refs: list[Ref]) -> Iterator[list[Ref]]:
    group: list[Ref] = []
    for ref in refs:
        if group and (ref[0] - sum(group[-1]) > _SMALL_GAP or ref[0] - group[0][0] > _READ_BYTES):
            yield group
            group = []
        group.append(ref)
    if group:
        yield group
