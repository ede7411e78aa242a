"""The log as files in one directory.

- The manifest names a segment before a frame goes into it, and stops naming it before it is removed.
- Segments are made ahead of need, in the background. These spares are also the room that lets a full
  disk be drained: once they cannot be replaced, new messages are refused.
- Each frame vouches for the one before it. Once the log is idle, the manifest vouches for the last.
"""

import asyncio
import errno
import logging
import os
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from qd.errors import Fatal
from qd.records.frame import Frame
from qd.records.position import FIRST_OFFSET, Checkpoint, Damage, Mark, Ref, extent_of, offset_of, position_at
from qd.settings.config import Tuning
from qd.store import manifest, segments, strays, tail
from qd.store.base import Head
from qd.store.disk import BLOCK, NO_DESCRIPTOR, NO_ROOM, Disk
from qd.store.manifest import Manifest

log = logging.getLogger(__name__)

_SPARES = 2
# Enough to recycle all that is used between two checkpoints, so that steady traffic makes no new file.
_MOST_SPARES = 6
_RETRY_FULL_S = 1.0
_IDLE_S = 1.0
_PADDING = bytes(BLOCK)
_FILL_BYTES = 256 << 10
_SHRINK_BYTES = 256 << 10
# With frames this large, writing a segment twice costs more than the file system's bookkeeping saves.
_LARGE_FRAME = 64 << 10
_LARGEST_OFFSET = 1 << 31


class FileStore:
    def __init__(
        self, disk: Disk, tuning: Tuning, new_log_id: bytes | None = None, *, must_exist: bool = False
    ) -> None:
        self._disk, self._segment_bytes, self._must_exist = disk, tuning.extent_bytes, must_exist
        self._manifest = Manifest(new_log_id or os.urandom(16))
        self._expects_new_log = new_log_id is not None
        self._write_order: tuple[str, ...] = manifest.COPIES
        self._segments: segments.Segments
        self._sizes: dict[int, int] = {}
        self._last_frame: Frame | None = None
        self._files: dict[int, int] = {}
        """Open for writing: the segment in use, and the next once a frame is being formed for it."""
        self._forming_in = 0
        self._reserved_to = 0
        self._cramped = False
        """The segment in use could not be lengthened, so what was refused needs the next."""
        self._durable = 0
        self._usual_frame = 0.0
        self._housekeeping = asyncio.Lock()
        self._spare_wanted = asyncio.Event()
        self._preparer: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._vouching: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._closing = False
        self.full = False
        self.on_failure: Callable[[BaseException], None] = lambda error: None

    async def open(self) -> Head:
        try:
            self._disk.lock(create=not self._must_exist)
            self._open()
            self._disk.start(self._fail)
        except OSError as error:
            missing = self._must_exist and error.errno == errno.ENOENT
            raise (self._no_log() if missing else self._unusable(error)) from error
        return Head(self._manifest.log_id, self._manifest.checkpoint)

    def _no_log(self) -> Fatal:
        return Fatal(
            f"{self._disk.path} holds no log, and one must exist; check the path and that it is mounted"
        )

    def _unusable(self, error: OSError) -> Fatal:
        if isinstance(error, BlockingIOError):
            return Fatal(f"{self._disk.path} is in use by another qd; stop it, or choose another directory")
        return Fatal(f"cannot use the data directory {self._disk.path}: {error.strerror}")

    def _open(self) -> None:
        disk = self._disk
        manifest.refuse_unfinished(disk)
        disk.sync_directory()
        found, self._write_order = manifest.read(disk)
        present = segments.numbers_in(disk)
        if found:
            self._manifest = found
        else:
            self._begin_log(present)
        known = self._manifest
        unlisted = sorted(set(present).difference(known.segments))
        strays.refuse_other_logs(disk, known.log_id, unlisted)
        self._segments = segments.Segments(disk, known.log_id)
        self._sizes = {number: self._segments.checked_size(number) for number in known.segments}
        for number in unlisted:
            later = number > max(known.segments, default=0) and strays.beginning_of(disk, number)
            if later and self._segments.header_at(position_at(number)):
                raise Damage(
                    position_at(number), "the file holds frames, but the manifest is too old to name it"
                )
        if not self._sizes:
            disk.make_lock_file()
            self._remove_leftovers()
            self._sizes[1] = self._make_segment(1, self._segment_bytes)
            self._update(segments=(1,))

    def _begin_log(self, present: list[int]) -> None:
        disk = self._disk
        if manifest.was_written(disk) or any(strays.may_be_segment(disk, number) for number in present):
            raise Damage(0, "both copies of the manifest are missing or damaged")
        if self._must_exist:
            raise self._no_log()
        disk.make_lock_file()
        disk.make_private()
        manifest.write(disk, self._manifest)
        if not self._expects_new_log:
            log.warning("made a new, empty log in %s, with id %s", disk.path, self._manifest.log_id.hex())

    async def scan(self, start: Mark) -> AsyncIterator[Frame]:
        for frame in self._segments.chain(start, self._manifest.segments):
            self._last_frame = frame
            yield frame

    async def acquire(self, end: Mark) -> int:
        try:
            self._mend(end)
            for name in *manifest.COPIES, *map(segments.name_of, self._sizes):
                self._disk.watch(name)
            self._form_in(extent_of(end.position))
        except OSError as error:
            raise self._unusable(error) from error
        self._durable = end.position
        # Before serving, since preparing them would slow the first commits.
        await self._add_spares()
        self._preparer = asyncio.create_task(self._keep_spares())
        return self._manifest.epoch

    def _mend(self, end: Mark) -> None:
        disk, known = self._disk, self._manifest
        pieces = tail.find(disk, known, end)
        disk.make_lock_file()
        self._remove_leftovers()
        for piece in pieces:
            tail.cut_off(disk, known, piece)
        if last := self._last_frame:
            # Written again, not just synced: after a failed sync the cache counts lost pages as clean.
            with disk.opened(segments.name_of(extent_of(last.header.position)), write=True) as file:
                disk.write_synced(file, offset_of(last.header.position), [last.data], len(last.data))
        self._last_frame = None
        self._update(epoch=known.epoch + 1, durable=end.position)

    def _remove_leftovers(self) -> None:
        disk, known = self._disk, self._manifest
        for number in sorted(set(segments.numbers_in(disk)).difference(known.segments)):
            if strays.is_leftover(disk, known.log_id, number, max(known.segments, default=0)):
                disk.remove(segments.name_of(number))
                disk.sync_directory()

    def _update(self, **changes: Any) -> None:
        changed = replace(self._manifest, generation=self._manifest.generation + 1, **changes)
        manifest.write(self._disk, changed, self._write_order)
        self._manifest = changed

    # Appending.

    def position_after(self, end: int, length: int, roll: bool = False) -> int:
        number, usual = self._forming_in, self._segment_bytes
        # Records are never refused, so a frame starts only where there is room for a good many.
        room = usual // 4 if self.full else usual // 32 + min(length, usual // 4)
        # What a segment was lengthened by does not count, or steady frames could lengthen it for ever.
        used_up = self._cramped or offset_of(end) + room > min(self._sizes[number], usual)
        if (roll or used_up) and number + 1 in self._sizes:
            try:
                self._form_in(number + 1)
            except OSError as error:
                if error.errno not in NO_DESCRIPTOR:
                    raise
                return end  # The segment in use is lengthened until the next can be opened.
            self._sizes[number] = max(self._sizes[number], offset_of(end))
            self._spare_wanted.set()
            return position_at(number + 1)
        return end

    def _form_in(self, number: int) -> None:
        name = segments.name_of(number)
        self._files[number] = self._disk.open(name, write=True)
        self._disk.watch_commits(name, self._manifest.log_id)
        self._forming_in, self._cramped = number, False
        self._reserved_to = position_at(number, self._sizes[number] - self._segment_bytes // 64)

    def reserve(self, end: int, draining: bool = False) -> bool:
        return (draining or not self.full) and (end <= self._reserved_to or self._grow(end))

    def _grow(self, end: int) -> bool:
        """A frame never spans segments, so a large one, or one that finds no spare, lengthens its own."""
        number, margin = self._forming_in, self._segment_bytes // 64
        size, wanted = self._sizes[number], end - position_at(number, 0) + 4 * margin
        if wanted > _LARGEST_OFFSET:
            return False
        try:
            self._disk.allocate(self._files[number], size, wanted - size)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self._cramped = True
            return False
        self._sizes[number], self._reserved_to = wanted, position_at(number, wanted - margin)
        return True

    async def append(self, position: int, pieces: Sequence[bytes], end: Mark) -> None:
        if self._failure:
            raise self._failure
        number, offset, length = extent_of(position), offset_of(position), end.position - position
        if len(self._files) > 1 and (previous := self._files.pop(number - 1, None)) is not None:
            self._disk.close(previous)
        self._usual_frame += (length - self._usual_frame) / 16
        padding = -end.position % BLOCK
        if padding + length >= BLOCK and offset + length + padding <= self._sizes[number]:
            # The frame ends in a block that is not cached, which the kernel would first read.
            pieces, length = [*pieces, _PADDING[:padding]], length + padding
        try:
            await self._disk.commit(self._files[number], offset, pieces, length)
        except (OSError, Fatal) as error:
            raise self._stopped(f"writing {self.describe(position)}", error) from None
        self._durable = end.position
        if not self._idle_timer:
            self._await_idleness()

    def _await_idleness(self) -> None:
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_S, self._vouch_if_idle, self._durable)

    def _vouch_if_idle(self, earlier_end: int) -> None:
        if self._durable != earlier_end or (self._vouching and not self._vouching.done()):
            self._await_idleness()
        else:
            self._idle_timer, self._vouching = None, asyncio.create_task(self._vouch())

    async def _vouch(self) -> None:
        """Record where the log ends, so that damage in the last frame cannot pass for a tear."""
        async with self._housekeeping:
            if not self._failure and self._manifest.durable < self._durable:
                try:
                    await self._disk.offload(lambda: self._update(durable=self._durable))
                except (OSError, Fatal) as error:
                    self._stopped(f"updating {self._disk.path}", error)

    def _stopped(self, doing: str, error: OSError | Fatal) -> Fatal:
        """Fail for this reason, and return what to raise."""
        if isinstance(error, OSError):
            way_out = "nothing confirmed is lost, so mend the disk and restart"
            error = Fatal(f"{doing} failed: {error.strerror}; {way_out}")
        self._fail(error)
        return error

    def _fail(self, error: Fatal) -> None:
        if not self._failure:
            self._failure = error
            self.on_failure(error)

    async def barrier(self) -> None:
        """The locks leave no doubt about who writes."""
        if self._failure:
            raise self._failure

    async def read_many(self, refs: Sequence[Ref]) -> list[bytes | None]:
        return await self._disk.offload_read(self._segments.read_many, refs)

    # Segments come and go.

    def _spares(self) -> int:
        return self._manifest.segments[-1] - self._forming_in

    async def _keep_spares(self) -> None:
        while not self._closing and not self._failure:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_FULL_S if self.full else None):
                    await self._spare_wanted.wait()
            self._spare_wanted.clear()
            await self._add_spares()

    async def _add_spares(self) -> None:
        try:
            while self._spares() < _SPARES and not self._closing and await self._add_spare():
                pass
        except (OSError, Fatal) as error:
            self._stopped(f"preparing a segment in {self._disk.path}", error)

    async def _add_spare(self) -> bool:
        async with self._housekeeping:
            number, size = self._manifest.segments[-1] + 1, self._segment_bytes
            made = self._disk.free_bytes() >= size and await self._disk.offload(
                self._name_new_segment, number
            )
            if made:
                self._sizes[number] = size
            self._set_full(not made or (self.full and self._spares() < _SPARES))
            return made

    def _set_full(self, full: bool) -> None:
        if full != self.full:
            log.warning("the disk is full: refusing new messages" if full else "the disk has room again")
        self.full = full

    def _name_new_segment(self, number: int) -> bool:
        try:
            self._make_segment(number, self._segment_bytes)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            if strays.is_leftover(self._disk, self._manifest.log_id, number, number - 1):
                self._disk.remove(segments.name_of(number))
            return False
        self._update(segments=(*self._manifest.segments, number), durable=self._durable)
        return True

    def _make_segment(self, number: int, size: int) -> int:
        disk, size = self._disk, max(size, 2 * FIRST_OFFSET)
        strays.make_way(disk, number)
        with disk.opened(segments.name_of(number), write=True) as file:
            disk.allocate(file, 0, size)
            for offset in range(0, size, _FILL_BYTES):
                # A sync into blocks that were written before has no metadata to wait for.
                if self._usual_frame < _LARGE_FRAME and not self._closing:
                    length = min(_FILL_BYTES, size - offset)
                    disk.write_synced(file, offset, [bytes(length)], length)
            self._label(file, number, zeroed=True)
        disk.sync_directory()
        return size

    def _label(self, file: int, number: int, zeroed: bool = False) -> None:
        label = segments.label(self._manifest.log_id, number, zeroed)
        self._disk.write_synced(file, 0, [label], FIRST_OFFSET)
        self._disk.sync(file)
        self._disk.uncache(file)
        self._disk.watch(segments.name_of(number))

    async def publish(self, checkpoint: Checkpoint, drop: Collection[int]) -> None:
        async with self._housekeeping:
            sizes = {number: self._sizes.pop(number) for number in drop}
            # Old frames in a recycled file are harmless: each names a position in its former segment.
            usable = [number for number, size in sizes.items() if size >= self._segment_bytes]
            recycled = usable[: _MOST_SPARES - self._spares()]
            try:
                renamed = await self._disk.offload(self._publish, checkpoint, sizes, recycled)
            except (OSError, Fatal) as error:
                raise self._stopped(f"updating {self._disk.path}", error) from None
            self._sizes |= dict.fromkeys(renamed, self._segment_bytes)
            self._set_full(self.full and self._spares() < _SPARES)
            self._spare_wanted.set()

    def _publish(self, checkpoint: Checkpoint, drop: Collection[int], recycled: list[int]) -> range:
        disk = self._disk
        kept = tuple(number for number in self._manifest.segments if number not in drop)
        self._update(checkpoint=checkpoint, segments=kept, durable=self._durable)
        renamed = range(kept[-1] + 1, kept[-1] + 1 + len(recycled))
        for old, new in zip(recycled, renamed, strict=True):
            strays.make_way(disk, new)
            disk.rename(segments.name_of(old), segments.name_of(new))
            with disk.opened(segments.name_of(new), write=True) as file:
                disk.truncate(file, self._segment_bytes)
                self._label(file, new)
        for number in drop:
            if number not in recycled:
                self._remove_gently(segments.name_of(number))
        if drop:
            disk.sync_directory()
        if renamed:
            self._update(segments=(*kept, *renamed))
        return renamed

    def _remove_gently(self, name: str) -> None:
        """Where freed blocks are discarded, commits wait for that, so few are freed at a time."""
        with self._disk.opened(name, write=True) as file:
            for size in reversed(range(_SHRINK_BYTES, self._disk.size(file), _SHRINK_BYTES)):
                self._disk.truncate(file, size)
        self._disk.remove(name)

    def extents(self) -> dict[int, int]:
        return dict(self._sizes)

    def describe(self, position: int) -> str:
        if not position:
            return str(self._disk.path)
        return f"{self._disk.path / segments.name_of(extent_of(position))} at offset {offset_of(position)}"

    async def close(self) -> None:
        self._closing = True
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            if self._preparer:
                self._spare_wanted.set()
                await self._preparer
                if self._vouching:
                    await self._vouching
                async with self._housekeeping:
                    if not self._failure:
                        # Now even the last frame is vouched for, and rot in it cannot pass for a tear.
                        await self._disk.offload(lambda: self._update(durable=self._durable))
        finally:
            self._disk.stop()
            while self._files:
                self._disk.close(self._files.popitem()[1])
            self._disk.unlock()
