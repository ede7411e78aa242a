"""Copying a running daemon's log or a stopped directory, and checking that the copy can be restored."""

import os
import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import UnsupportedOperation
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from qd.engine.state.snapshot import pages_of
from qd.errors import Fatal
from qd.ops.backup import LARGEST_READ
from qd.records import parcel
from qd.records.position import FIRST_OFFSET, Damage, Ref, extent_of, offset_of
from qd.records.schema import FORMAT_VERSION
from qd.store.disk import Disk
from qd.tools.archive import ArchiveWriter, Described
from qd.tools.checkpoints import entries_of
from qd.tools.source import Advance, Cost, Flaw, Progress, Source
from qd.tools.walk import walk_over

Call = Callable[..., dict[str, Any]]
"""Sends an operation, always on the same connection."""


class Copied(NamedTuple):
    size: int
    flaws: list[Flaw]
    """Damage that costs no more than the bodies that it lies in."""


class _Remote(Described):
    def __init__(self, call: Call) -> None:
        super().__init__(call("backup"), "the daemon's log")
        self._call = call

    def _fetch(self, position: int, length: int) -> bytes | None:
        # The first block of an extent is its store's own.
        first, stop = position + max(0, FIRST_OFFSET - offset_of(position)), position + length
        pieces = [
            self._call("backup", position=at, length=min(LARGEST_READ, stop - at)).get("data")
            for at in range(first, stop, LARGEST_READ)
        ]
        return None if None in pieces else bytes(first - position) + b"".join(filter(None, pieces))


class _BeyondRestoring(Exception):
    """Its argument is the flaw."""


def copy_log(call: Call, file: BinaryIO, progress: Progress) -> Copied:
    source = _Remote(call)
    try:
        return _copy(source, source.description, file, progress)
    except _BeyondRestoring as flaw:
        raise Fatal(
            f"no backup was made, because of damage in the daemon's {flaw}; while it still runs, "
            "try again after `qd compact`, or else save its messages with `qd export`"
        ) from None


def copy_directory(source: Source, file: BinaryIO, progress: Progress) -> Copied:
    """A write that a crash tore is copied too. It lies past `end`, so a restore drops it as a start would."""
    description = {
        "format": FORMAT_VERSION,
        "log_id": source.log_id.hex(),
        "taken_at_ms": time.time_ns() // 1_000_000,
        "start": source.checkpoint.start,
        "parts": source.checkpoint.parts,
        "end": source.durable,
        "extents": list(source.sizes.items()),
    }
    try:
        if not source.has_manifest:
            raise _BeyondRestoring(source.flaws[0])
        copied = _copy(source, description, file, progress)
    except _BeyondRestoring as flaw:
        raise Fatal(
            f"no backup was made, because of damage in {flaw}; salvage the rest with `qd repair DIR NEW`"
        ) from None
    return copied._replace(flaws=source.flaws + copied.flaws)


def _copy(source: Source, description: dict[str, Any], file: BinaryIO, progress: Progress) -> Copied:
    archive, pages = ArchiveWriter(file, description), _pages_by_extent(source)

    def extents(advance: Advance) -> Iterator[tuple[int, bytes]]:
        for number in source.sizes:
            data = source.extent(number, advance)
            for position, length in pages.pop(number, ()):
                try:
                    parcel.decode_stored(position, data[offset_of(position) : offset_of(position) + length])
                except Damage:
                    raise _BeyondRestoring(Flaw(position, length, "the checkpoint is damaged")) from None
            archive.add_extent(number, data)
            yield number, data

    flaws = []
    with progress("Copying", sum(source.sizes.values())) as advance:
        for step in walk_over(source, extents(advance)):
            if isinstance(step, Flaw):
                if step.cost is not Cost.NOTHING and step.stop > source.checkpoint.start.position:
                    raise _BeyondRestoring(step)
                flaws.append(step)
    archive.finish()
    return Copied(archive.size, flaws)


def _pages_by_extent(source: Source) -> dict[int, list[Ref]]:
    pages = defaultdict(list)
    flaws: list[Flaw] = []
    for entry in entries_of(source, source.checkpoint, flaws):
        if entry is None:
            raise _BeyondRestoring(flaws[0])
        for ref in pages_of(entry):
            pages[extent_of(ref[0])].append(ref)
    return pages


@contextmanager
def passing_on(stream: BinaryIO) -> Iterator[BinaryIO]:
    """A stream that is flushed at the end, and synced if it leads to a file."""
    yield stream
    stream.flush()
    with suppress(UnsupportedOperation):
        if stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            os.fsync(stream.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that only its owner can read, and that takes this name once it is whole and on disk."""
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise Fatal(f"{path} is not a plain file; to write to a pipe or a device, give - and redirect")
    try:
        descriptor, unfinished = tempfile.mkstemp(".unfinished", f".{path.name[:40]}.", path.parent)
    except OSError as error:
        raise Fatal(f"cannot write in {path.parent}: {error.strerror}") from None
    disk = Disk(path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            disk.sync(descriptor)
        os.replace(unfinished, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(unfinished)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        disk.sync(directory)
    finally:
        os.close(directory)
