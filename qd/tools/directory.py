"""A stopped daemon's directory, held so that none can start on it, and never written to."""

import errno
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qd.errors import Fatal
from qd.records.position import NO_CHECKPOINT, Damage, extent_of, offset_of, position_at
from qd.server.sockets import in_use
from qd.store import manifest, segments, strays
from qd.store.disk import Disk
from qd.store.manifest import Manifest
from qd.store.segments import LABEL_BYTES, Segments, name_of
from qd.tools.checkpoints import find_checkpoints
from qd.tools.source import Flaw, Progress, Source

# How a drive, and a file system that finds its own structures damaged, refuse a read.
_UNREADABLE = ("EIO", "EBADMSG", "EUCLEAN")


class _ReadOnlyDisk(Disk):
    def sync(self, file: int) -> None:
        """Nothing here depends on one, and a file system that has failed or is read-only may refuse it."""


@contextmanager
def stopped_directory(
    path: Path, progress: Progress, instead: str = "work on a copy from `qd backup`"
) -> Iterator[Source]:
    """`instead` is what to do about a process that holds it, other than to stop that."""
    disk = _ReadOnlyDisk(path)
    try:
        try:
            disk.lock(create=False, read_only=True)
        except BlockingIOError:
            raise in_use(path, f"stop it first, or {instead}") from None
        yield Directory(disk, progress)
    finally:
        disk.unlock()


class Directory(Source):
    def __init__(self, disk: Disk, progress: Progress) -> None:
        manifest.refuse_unfinished(disk)
        self._disk = disk
        present = {
            number: self._size(number) for number in segments.numbers_in(disk) if self._is_file(number)
        }
        copies = {name: self._manifest(name) for name in manifest.COPIES}
        newest = max(filter(None, copies.values()), key=lambda copy: copy.generation, default=None)
        log_id = newest.log_id if newest else self._log_id_by_labels(present)
        self._segments = Segments(disk, log_id)
        flaws = [Flaw(0, 0, "the file is missing or damaged", file=it) for it in copies if not copies[it]]
        if newest and self._is_outgrown(newest, present):
            what = "the file is too old to name every segment"
            newest, flaws = None, flaws + [Flaw(0, 0, what, file=it) for it in copies if copies[it]]
        if newest:
            sizes = {number: present.get(number, 0) for number in newest.segments}
            if newest.draft:
                # A start would erase it.
                last = extent_of(newest.durable)
                sizes = {number: size for number, size in sizes.items() if number <= last}
                sizes[last] = min(sizes[last], offset_of(newest.durable))
            super().__init__(log_id, newest.checkpoint, sizes, newest.durable)
        else:
            super().__init__(log_id, NO_CHECKPOINT, present, 0)
            self._do_without_manifest(progress)
        self.flaws = flaws + list(self._flaws_in_labels())
        for name in self._of_other_logs(copies, set(present).difference(self.sizes)):
            self.flaws.append(Flaw(0, 0, "the file is from another log", file=name))

    def _of_other_logs(self, copies: dict[str, Manifest | None], unlisted: set[int]) -> Iterator[str]:
        yield from (name for name, copy in copies.items() if copy and copy.log_id != self.log_id)
        for number in sorted(unlisted):
            with _unless_unreadable():
                if strays.is_of_another_log(self._disk, self.log_id, number):
                    yield name_of(number)

    def _is_file(self, number: int) -> bool:
        return not (self._disk.path / name_of(number)).is_dir()

    def _size(self, number: int) -> int:
        with _unless_unreadable(), self._disk.opened(name_of(number)) as file:
            return self._disk.size(file)
        return 0

    def _manifest(self, name: str) -> Manifest | None:
        with _unless_unreadable():
            return manifest.read_copy(self._disk, name)
        return None

    def _log_id_by_labels(self, present: dict[int, int]) -> bytes:
        votes: Counter[bytes | None] = Counter()
        for number in present:
            with _unless_unreadable():
                votes[segments.log_id_in(self._disk, number)] += 1
        for log_id, _ in votes.most_common():
            if log_id:
                return log_id
        raise Fatal(f"{self._disk.path} holds no manifest and no segment of a qd log; check the path")

    def _is_outgrown(self, found: Manifest, present: dict[int, int]) -> bool:
        last_named = max(found.segments, default=0)
        return any(self._begins_with_frame(number) for number in present if number > last_named)

    def _do_without_manifest(self, progress: Progress) -> None:
        self.has_manifest = False
        if checkpoints := find_checkpoints(self, progress):
            self.checkpoint = checkpoints[-1]
            # Nothing is dropped from a checkpoint's start on.
            last = max(filter(self._is_own, self.sizes), default=0)
            needed = range(extent_of(self.checkpoint.start.position), last)
            self.sizes = dict(sorted((dict.fromkeys(needed, 0) | self.sizes).items()))

    def _is_own(self, number: int) -> bool:
        """A name proves nothing: a stray file with a high number would make all below it look lost."""
        return not self._fault_in_label(number) or self._begins_with_frame(number)

    def _begins_with_frame(self, number: int) -> bool:
        with _unless_unreadable():
            return self._segments.header_at(position_at(number)) is not None
        return False

    def _fault_in_label(self, number: int) -> str | None:
        try:
            with _unless_unreadable():
                self._segments.checked_size(number)
                return None
        except Damage as damage:
            return str(damage)
        return "the file's label cannot be read"

    def _flaws_in_labels(self) -> Iterator[Flaw]:
        for number in filter(self.sizes.get, self.sizes):
            if what := self._fault_in_label(number):
                yield Flaw(position_at(number, 0), LABEL_BYTES, what)

    def _fetch(self, position: int, length: int) -> bytes | None:
        with _unless_unreadable():
            return self._segments.read(position, length)
        return None


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if errno.errorcode.get(error.errno or 0) not in _UNREADABLE:
            raise
