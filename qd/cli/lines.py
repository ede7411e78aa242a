"""Reading lines into entries, and those into batches that each fit one request."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import msgpack

from qd.cli.exits import Failure
from qd.settings.config import Limits
from qd.settings.sizes import show_size

# Small enough that the daemon's other clients barely wait for a batch.
BATCH_MESSAGES = 1000
_BATCH_BYTES = CHUNK_BYTES = 1 << 20
_LONGEST_JSON_ESCAPE = len(r"\u0000")
_ROOM_FOR_OPTIONS = 1 << 20
_BYTE_ORDER_MARK_BYTES = 3
# What a request takes beside its lines, the veto included, and what a put takes beside its line and queue.
_REQUEST_BYTES = 1024
_PUT_BYTES = 64
# An id takes up to 9 bytes. With this much for each, a batch also stays under the 100,000 that it may name.
_INPUT_BYTES = 11
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Entry(NamedTuple):
    line: int
    body: str | bytes
    options: dict[str, Any]
    """The other arguments of its put."""
    inputs: list[int] | None = None
    """For an exported member of a flow, the lines that it waits for, since they have no ids yet."""


Setup = Callable[[], object]
"""What a line that is no message does. That comes before any message is stored, and is safe to repeat."""
Parser = Callable[[int, str], Entry | None]
"""Given a line's number and text. Returns None if there is nothing to store yet, and raises ValueError."""


class Batch(NamedTuple):
    entries: list[Entry]
    packed: list[bytes]


def longest_json_line(allowed: Limits) -> int:
    return (allowed.body + allowed.headers) * _LONGEST_JSON_ESCAPE + _ROOM_FOR_OPTIONS


class LineReader:
    """Gives the same entries wherever the bytes are cut, and each as soon as its line has ended."""

    def __init__(self, parse: Parser, longest: int) -> None:
        self._parse, self._longest = parse, longest
        self._count = 0
        self._unfinished = bytearray()
        self._after_cr = False

    @property
    def unfinished_line(self) -> int | None:
        return self._count + 1 if self._unfinished else None

    def read(self, file: BinaryIO) -> Iterator[Entry]:
        while chunk := file.read(CHUNK_BYTES):
            yield from self.feed(chunk)
        yield from self.finish()

    def feed(self, chunk: bytes) -> Iterator[Entry]:
        if not chunk:
            return
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\r", b"\n")) else b""
        if lines:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        yield from self._entries(lines)
        if len(self._unfinished) > self._longest + _BYTE_ORDER_MARK_BYTES:  # Its end may never come.
            yield from self.finish()

    def finish(self) -> Iterator[Entry]:
        return self.feed(b"\n")

    def _entries(self, lines: list[bytes]) -> Iterator[Entry]:
        first, self._count = self._count + 1, self._count + len(lines)
        for number, raw in enumerate(lines, first):
            if len(raw) > self._longest + _BYTE_ORDER_MARK_BYTES:
                raise Failure(
                    f"line {number}: longer than {show_size(self._longest)}, which no message can be"
                )
            if entry := self._entry(number, raw):
                yield entry

    def _entry(self, number: int, raw: bytes) -> Entry | None:
        try:
            line = _decoded(raw)
            if "\0" in line:
                raise ValueError(
                    "it has a NUL byte, as binary data and UTF-16 have; if that is meant, write it as "
                    "\\u0000 in a line for 'qd import'"
                )
            return self._parse(number, line) if line.strip() else None
        except UnicodeDecodeError:
            raise Failure(f"line {number}: not UTF-8 text: save the file as UTF-8") from None
        except (ValueError, OverflowError) as error:
            raise Failure(f"line {number}: {error}") from None


class PipeReader(LineReader):
    """A pipe cannot be mended and read again, so a line that is not UTF-8 is kept, as a binary body."""

    def __init__(self, options: dict[str, Any], longest: int, remark: Callable[[str], None]) -> None:
        super().__init__(lambda number, line: Entry(number, line, options), longest)
        self._options, self._remark = options, remark
        self._has_met_binary = False

    def _entry(self, number: int, raw: bytes) -> Entry | None:
        if number == 1 and (b"\0" in raw or raw.startswith(_UTF16_MARKS)):
            return super()._entry(number, raw)  # No line of this stream would be right.
        try:
            return self._parse(number, line) if (line := _decoded(raw)).strip() else None
        except UnicodeDecodeError:
            if not self._has_met_binary:
                self._has_met_binary = True
                self._remark(f"Line {number} is not UTF-8; such lines are stored as binary.")
            return Entry(number, raw, self._options)


def _decoded(raw: bytes) -> str:
    return raw.decode().removeprefix("\ufeff")  # Files that were joined have one at each seam.


def in_batches(entries: Iterable[Entry], name: str, allowed: Limits) -> Iterator[Batch]:
    """Each batch fits one request, even with a put for every line and with the veto."""
    most = min(BATCH_MESSAGES, max(allowed.messages - 1, 1))
    room = min(_BATCH_BYTES, allowed.frame - _REQUEST_BYTES)
    put_bytes = _PUT_BYTES + len(os.fsencode(name))
    pack = msgpack.Packer().pack
    batch, size = Batch([], []), 0
    for entry in entries:
        try:
            packed = pack(entry)
        except (ValueError, OverflowError) as error:
            raise Failure(f"line {entry.line}: {error}") from None
        needed = len(packed) + put_bytes
        if (after := entry.inputs or entry.options.get("after")) and isinstance(after, list):
            needed += _INPUT_BYTES * len(after)
        if size and (len(batch.packed) == most or size + needed > room):
            yield batch
            batch, size = Batch([], []), 0
        batch.entries.append(entry)
        batch.packed.append(packed)
        size += needed
    if size:
        yield batch
