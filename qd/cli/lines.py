"""Reading a file's lines into entries, and those into batches that each fit one request."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import msgpack

from qd.cli.exits import Failure
from qd.settings.config import Limits

# Small enough that the daemon's other clients barely wait for a batch.
BATCH_MESSAGES = 1000
_BATCH_BYTES = 1 << 20
_LONGEST_JSON_ESCAPE = len(r"\u0000")
_ROOM_FOR_OPTIONS = 1 << 20
# What a request takes beside its lines, the veto included, and what a put takes beside its line and queue.
_REQUEST_BYTES = 1024
_PUT_BYTES = 64
# An id takes up to 9 bytes. With this much for each, a batch also stays under the 100,000 that it may name.
_INPUT_BYTES = 11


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


def read_entries(source: BinaryIO, parse: Parser, allowed: Limits) -> Iterator[Entry]:
    longest = (allowed.body + allowed.headers) * _LONGEST_JSON_ESCAPE + _ROOM_FOR_OPTIONS
    # Latin-1 passes each byte through, so this only splits lines. Each is then decoded alone, which gives
    # an error its line, and drops the byte-order mark at each seam of files that were joined.
    lines = io.TextIOWrapper(source, encoding="latin-1")
    for number, raw in enumerate(iter(lambda: lines.readline(longest), ""), start=1):
        try:
            if len(raw) == longest:
                raise ValueError("longer than any message can be")
            line = raw.encode("latin-1").decode("utf-8-sig").removesuffix("\n")
            if "\0" in line:
                raise ValueError(
                    "it has a NUL byte, as binary data and UTF-16 have; if that is meant, write it as "
                    "\\u0000 in a line for 'qd import'"
                )
            if line.strip() and (entry := parse(number, line)):
                yield entry
        except UnicodeDecodeError:
            raise Failure(f"line {number}: not UTF-8 text: save the file as UTF-8") from None
        except (ValueError, OverflowError) as error:
            raise Failure(f"line {number}: {error}") from None


def in_batches(entries: Iterable[Entry], name: str, allowed: Limits) -> Iterator[list[bytes]]:
    """Packed entries. Each batch fits one request, even with a put for every line and with the veto."""
    most = min(BATCH_MESSAGES, max(allowed.messages - 1, 1))
    room = min(_BATCH_BYTES, allowed.frame - _REQUEST_BYTES)
    put_bytes = _PUT_BYTES + len(os.fsencode(name))
    pack = msgpack.Packer().pack
    batch: list[bytes] = []
    size = 0
    for entry in entries:
        try:
            packed = pack(entry)
        except (ValueError, OverflowError) as error:
            raise Failure(f"line {entry.line}: {error}") from None
        needed = len(packed) + put_bytes
        if (after := entry.inputs or entry.options.get("after")) and isinstance(after, list):
            needed += _INPUT_BYTES * len(after)
        if batch and (len(batch) == most or size + needed > room):
            yield batch
            batch, size = [], 0
        batch.append(packed)
        size += needed
    if batch:
        yield batch
