"""Temporary files, for work that may not fit in memory."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import msgpack

from qd.cli.output import progress

_MEMORY_BYTES = 16 << 20


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(_MEMORY_BYTES) as file:
        yield file


class Spool:
    """Batches of packed rows, to go through in order as often as needed."""

    def __init__(self, file: IO[bytes], batches: Iterable[list[bytes]]) -> None:
        self._file = file
        self._total = 0
        self.sizes: list[int] = []
        with progress("Reading"):
            for batch in batches:
                self.sizes.append(
                    file.write(msgpack.Packer().pack_array_header(len(batch)) + b"".join(batch))
                )
                self._total += len(batch)

    def replay(self, label: str, handle: Callable[[list[Any]], None]) -> None:
        self._file.seek(0)
        with progress(label, self._total) as advance:
            for size in self.sizes:
                rows = msgpack.unpackb(self._file.read(size))
                handle(rows)
                advance(len(rows))


class Shelf:
    """Values that came before their turn, each under a number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int]] = {}  # Its offset and length.

    def __contains__(self, number: int) -> bool:
        return number in self._places

    def numbers(self) -> list[int]:
        """In the order in which they were put here."""
        return list(self._places)

    def put(self, number: int, value: object) -> None:
        self._places[number] = self._file.seek(0, os.SEEK_END), self._file.write(msgpack.packb(value))

    def take(self, number: int) -> Any:
        offset, length = self._places.pop(number)
        self._file.seek(offset)
        return msgpack.unpackb(self._file.read(length))
