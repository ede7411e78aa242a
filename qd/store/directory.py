"""The files of a log, changed in an order that a crash cannot spoil. Every call here blocks.

The manifest names a segment before a frame goes into it, and stops naming it before it is removed.
"""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from qd.errors import Fatal
from qd.records.frame import Frame
from qd.records.position import FIRST_OFFSET, Checkpoint, Damage, Mark, extent_of, offset_of, position_at
from qd.store import manifest, segments, strays, tail
from qd.store.disk import NO_ROOM, Disk
from qd.store.manifest import Manifest

log = logging.getLogger(__name__)

FILL_BYTES = 256 << 10
_SHRINK_BYTES = 256 << 10


class LogDirectory:
    def __init__(self, disk: Disk, new_log_id: bytes | None, must_exist: bool) -> None:
        self._disk, self._must_exist = disk, must_exist
        self.manifest = Manifest(new_log_id or os.urandom(16))
        self.segments: segments.Segments
        self._expects_new_log = new_log_id is not None
        self._write_order: tuple[str, ...] = manifest.COPIES

    def no_log(self) -> Fatal:
        return Fatal(
            f"{self._disk.path} holds no log, and one must exist; check the path and that it is mounted"
        )

    def unusable(self, error: OSError) -> Fatal:
        if isinstance(error, BlockingIOError):
            return Fatal(f"{self._disk.path} is in use by another qd; stop it, or choose another directory")
        return Fatal(f"cannot use the data directory {self._disk.path}: {error.strerror}")

    def open(self, first_size: int) -> dict[int, int]:
        """Return the size of each segment."""
        disk = self._disk
        manifest.refuse_unfinished(disk)
        disk.sync_directory()
        found, self._write_order = manifest.read(disk)
        present = segments.numbers_in(disk)
        if found:
            self.manifest = found
        else:
            self._begin_log(present)
        known = self.manifest
        unlisted = sorted(set(present).difference(known.segments))
        strays.refuse_other_logs(disk, known.log_id, unlisted)
        self.segments = segments.Segments(disk, known.log_id)
        sizes = {number: self.segments.checked_size(number) for number in known.segments}
        for number in unlisted:
            later = number > max(known.segments, default=0) and strays.beginning_of(disk, number)
            if later and self.segments.header_at(position_at(number)):
                raise Damage(
                    position_at(number), "the file holds frames, but the manifest is too old to name it"
                )
        if not sizes:
            disk.make_lock_file()
            if found:
                self.update()  # After a failed sync it may be in the cache alone, and a segment needs it.
            self._remove_leftovers()
            self._make_segment(1, first_size, lambda: True)
            self.update(segments=(1,))
        return sizes or {1: first_size}

    def _begin_log(self, present: list[int]) -> None:
        disk = self._disk
        if manifest.was_written(disk) or any(strays.may_be_segment(disk, number) for number in present):
            raise Damage(0, "both copies of the manifest are missing or damaged")
        if self._must_exist:
            raise self.no_log()
        disk.make_lock_file()
        disk.make_private()
        manifest.write(disk, self.manifest)
        if not self._expects_new_log:
            log.warning("made a new, empty log in %s, with id %s", disk.path, self.manifest.log_id.hex())

    def mend(self, end: Mark, last_frame: Frame | None) -> None:
        """Remove all that follows the log's end, and begin a new epoch."""
        disk, known = self._disk, self.manifest
        # If the log ends short of its draft, a confirmed frame is damaged, and `find` says so.
        has_draft = known.draft and end.position >= known.durable
        pieces = [] if has_draft else tail.find(disk, known, end)
        disk.make_lock_file()
        if has_draft:
            tail.erase_draft(disk, known)
        for piece in pieces:
            tail.cut_off(disk, known, piece)
        if last := last_frame:
            # Written again, not just synced: after a failed sync the cache counts lost pages as clean.
            with disk.opened(segments.name_of(extent_of(last.header.position)), write=True) as file:
                disk.write_synced(file, offset_of(last.header.position), [last.data], len(last.data))
        self.update(epoch=known.epoch + 1, durable=end.position, draft=False)
        # Only now: after a failed sync, the manifest that no longer named them was in the cache alone.
        self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        disk, known = self._disk, self.manifest
        for number in sorted(set(segments.numbers_in(disk)).difference(known.segments)):
            if strays.is_leftover(disk, known.log_id, number, max(known.segments, default=0)):
                disk.remove(segments.name_of(number))
                disk.sync_directory()

    def update(self, **changes: Any) -> None:
        changed = replace(self.manifest, generation=self.manifest.generation + 1, **changes)
        manifest.write(self._disk, changed, self._write_order)
        self.manifest = changed

    def vouch(self, durable: int, **changes: Any) -> None:
        """Record that the log reaches this position, unless what it ends with is a draft."""
        self.update(durable=self.manifest.durable if self.manifest.draft else durable, **changes)

    def add_segment(self, size: int, durable: int, worth_filling: Callable[[], bool]) -> bool:
        """Return whether there was room."""
        number = self.manifest.segments[-1] + 1
        try:
            self._make_segment(number, size, worth_filling)
            manifest.keep_headroom(self._disk, self.manifest)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            if strays.is_leftover(self._disk, self.manifest.log_id, number, number - 1):
                self._disk.remove(segments.name_of(number))
            return False
        self.vouch(durable, segments=(*self.manifest.segments, number))
        return True

    def remove_last_segment(self) -> None:
        *kept, last = self.manifest.segments
        self.update(segments=tuple(kept))
        self._remove_gently(segments.name_of(last))
        self._disk.sync_directory()

    def _make_segment(self, number: int, size: int, worth_filling: Callable[[], bool]) -> None:
        disk = self._disk
        strays.make_way(disk, number)
        with disk.opened(segments.name_of(number), write=True) as file:
            disk.allocate(file, 0, size)
            for offset in range(0, size, FILL_BYTES):
                # A sync into blocks that were written before has no metadata to wait for.
                if worth_filling():
                    length = min(FILL_BYTES, size - offset)
                    disk.write_synced(file, offset, [bytes(length)], length)
            self._label(file, number, zeroed=True)
        disk.sync_directory()

    def lengthen(self, sizes: Mapping[int, int], size: int) -> bool:
        """Return whether there was room for all. It writes nothing, so frames may go into them meanwhile."""
        try:
            for number, old in sizes.items():
                with self._disk.opened(segments.name_of(number), write=True) as file:
                    self._disk.allocate(file, old, size - old)
                    self._disk.sync(file)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            return False
        return True

    def shorten(self, number: int, size: int) -> None:
        with self._disk.opened(segments.name_of(number), write=True) as file:
            self._disk.truncate(file, size)

    def fill(self, position: int, length: int) -> None:
        """Write zeros where `lengthen` has allocated, as a new segment has them."""
        with self._disk.opened(segments.name_of(extent_of(position)), write=True) as file:
            try:
                self._disk.write_synced(file, offset_of(position), [bytes(length)], length)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
            self._disk.uncache(file)

    def _label(self, file: int, number: int, zeroed: bool = False) -> None:
        label = segments.label(self.manifest.log_id, number, zeroed)
        self._disk.write_synced(file, 0, [label], FIRST_OFFSET)
        self._disk.sync(file)
        self._disk.uncache(file)
        self._disk.watch(segments.name_of(number))

    def publish(
        self, checkpoint: Checkpoint, durable: int, drop: Collection[int], recycled: list[int], size: int
    ) -> range:
        """Return the numbers that the recycled segments now have."""
        disk = self._disk
        kept = tuple(number for number in self.manifest.segments if number not in drop)
        self.update(checkpoint=checkpoint, segments=kept, durable=durable, draft=False)
        renamed = range(kept[-1] + 1, kept[-1] + 1 + len(recycled))
        for old, new in zip(recycled, renamed, strict=True):
            strays.make_way(disk, new)
            disk.rename(segments.name_of(old), segments.name_of(new))
            with disk.opened(segments.name_of(new), write=True) as file:
                disk.truncate(file, size)
                self._label(file, new)
        for number in drop:
            if number not in recycled:
                self._remove_gently(segments.name_of(number))
        if drop:
            disk.sync_directory()
        if renamed:
            self.update(segments=(*kept, *renamed))
        return renamed

    def _remove_gently(self, name: str) -> None:
        """Where freed blocks are discarded, commits wait for that, so few are freed at a time."""
        with self._disk.opened(name, write=True) as file:
            for size in reversed(range(_SHRINK_BYTES, self._disk.size(file), _SHRINK_BYTES)):
                self._disk.truncate(file, size)
        self._disk.remove(name)
