"""The backup file, as `docs/backup-and-repair.md` describes it: a first line, then checksummed blocks."""

import json
import os
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, BinaryIO
from zlib import crc32

from qd.errors import Fatal
from qd.records.position import FIRST_OFFSET, Checkpoint, Mark, position_at
from qd.records.schema import FORMAT_VERSION
from qd.settings.config import MIB
from qd.store.manifest import unknown_version
from qd.tools.source import Progress, Source

VERSION = 1

_FIRST_LINE = re.compile(rb"qd backup (\d{1,9})\n")
_BLOCK_HEAD = struct.Struct(">QI")
_CHECKSUM_BYTES = 4
_LARGEST_BLOCK = 64 * MIB


class Described(Source):
    """A log as the `backup` operation describes it, which is also how a backup begins."""

    def __init__(self, description: dict[str, Any], name: str) -> None:
        if description["format"] > FORMAT_VERSION:
            raise unknown_version(name, description["format"])
        self.description = description
        checkpoint = Checkpoint(Mark(*description["start"]), tuple(map(tuple, description["parts"])))
        log_id, sizes = bytes.fromhex(description["log_id"]), dict(description["extents"])
        super().__init__(log_id, checkpoint, sizes, description["end"])


class ArchiveWriter:
    def __init__(self, file: BinaryIO, description: dict[str, Any]) -> None:
        line = b"qd backup %d\n" % VERSION
        file.write(line)
        self._file, self._checksum, self.size = file, crc32(line), len(line)
        self._block(0, json.dumps(description, separators=(",", ":")).encode())

    def add_extent(self, number: int, data: bytes) -> None:
        for offset in range(FIRST_OFFSET, len(data), MIB):
            if used := data[offset : offset + MIB].rstrip(b"\0"):
                self._block(position_at(number, offset), used)

    def finish(self) -> None:
        self._block(0, b"")

    def _block(self, position: int, data: bytes) -> None:
        head = _BLOCK_HEAD.pack(position, len(data))
        self._checksum = crc32(data, crc32(head, self._checksum))
        self._file.writelines([head, data, self._checksum.to_bytes(_CHECKSUM_BYTES, "big")])
        self.size += len(head) + len(data) + _CHECKSUM_BYTES


class Archive(Described):
    def __init__(self, file: BinaryIO, name: str, progress: Progress) -> None:
        """Checks every byte of the file, which must be seekable and stay open."""
        self._file, self._name = file, name
        self._blocks: list[tuple[int, int, int]] = []
        """Position, length, and offset in the file."""
        description = b""
        with progress("Checking the backup", file.seek(0, os.SEEK_END)) as advance:
            for position, data, offset in self._checked_blocks():
                if position:
                    self._blocks.append((position, len(data), offset))
                else:
                    description = data
                advance(len(data))
        try:
            super().__init__(json.loads(description), name)
        except (ValueError, KeyError, TypeError):
            raise self.refusal("does not say what it holds") from None

    def refusal(self, what: str) -> Fatal:
        return Fatal(f"{self._name} {what}, so it cannot be restored; use another backup")

    def _checked_blocks(self) -> Iterator[tuple[int, bytes, int]]:
        file = self._file
        file.seek(0)
        if not (line := _FIRST_LINE.fullmatch(file.readline(32))):
            raise Fatal(f"{self._name} is not a qd backup; if it is compressed, unpack it first")
        if int(line[1]) != VERSION:
            raise Fatal(f"{self._name} is a backup of version {int(line[1])}; this qd reads {VERSION}")
        checksum = crc32(line[0])
        while True:
            offset, head = file.tell(), self._exactly(_BLOCK_HEAD.size)
            position, length = _BLOCK_HEAD.unpack(head)
            data = self._exactly(length) if length <= _LARGEST_BLOCK else b""
            checksum = crc32(data, crc32(head, checksum))
            if len(data) != length or checksum != int.from_bytes(self._exactly(_CHECKSUM_BYTES), "big"):
                raise self.refusal(f"is damaged in the block at offset {offset}")
            if not length:
                break
            yield position, data, offset + len(head)
        if file.read(1):
            raise self.refusal(f"goes on after its end at offset {file.tell() - 1}")

    def _exactly(self, length: int) -> bytes:
        if len(data := self._file.read(length)) < length:
            raise self.refusal(f"is cut short at offset {self._file.tell()}")
        return data

    def _fetch(self, position: int, length: int) -> bytes:
        data, blocks = bytearray(length), self._blocks
        for index in range(max(0, bisect_right(blocks, (position + 1,)) - 1), len(blocks)):
            start, size, offset = blocks[index]
            if start >= position + length:
                break
            first, stop = max(start, position), min(start + size, position + length)
            if first < stop:
                self._file.seek(offset + first - start)
                data[first - position : stop - position] = self._exactly(stop - first)
        return bytes(data)
