"""The log as files in one directory, with one segment file for each extent.

- Segments are made ahead of need, in the background: see `spares`.
- A small log grows in place: the segment in use and the spares are lengthened, and then filled ahead of
  the frames. Their sizes are the only record of that, and it counts once all have it.
- Each frame vouches for the one before it. Once the log is idle, the manifest vouches for the last.
"""

import asyncio
import errno
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from qd.errors import Fatal
from qd.records.frame import Frame
from qd.records.position import Checkpoint, Mark, Ref, extent_of, offset_of, position_at
from qd.settings.config import Tuning
from qd.store import manifest, segments
from qd.store.base import Head
from qd.store.directory import FILL_BYTES, LogDirectory
from qd.store.disk import BLOCK, NO_DESCRIPTOR, NO_ROOM, Disk
from qd.store.spares import Spares

T = TypeVar("T")

_RETRY_FULL_S = 1.0
_IDLE_S = 1.0
_PADDING = bytes(BLOCK)
# With frames this large, writing a segment twice costs more than the file system's bookkeeping saves.
_LARGE_FRAME = 64 << 10
_LARGEST_OFFSET = 1 << 31
# A small log grows once it uses up a segment in so short a time, or has so many.
_BUSY_S = 10.0
_MOST_SMALL_SEGMENTS = 20
# Filling all at once would compete with the very commits that made the log grow.
_FILLED_AHEAD_BYTES = 1 << 20


class FileStore:
    def __init__(
        self, disk: Disk, tuning: Tuning, new_log_id: bytes | None = None, *, must_exist: bool = False
    ) -> None:
        self._disk, self._full_bytes, self._must_exist = disk, tuning.extent_bytes, must_exist
        self._directory = LogDirectory(disk, new_log_id, must_exist)
        self._sizes: dict[int, int] = {}
        self._last_frame: Frame | None = None
        self._files: dict[int, int] = {}
        """Open for writing: the segment in use, and the next once a frame is being formed for it."""
        self._forming_in = 0
        self._allocated_to = 0
        self._durable = 0
        self._drafting = False
        self._usual_frame = 0.0
        self._used_up_at = -math.inf
        self._written_to = 0
        """No frame that was begun reaches beyond this position."""
        self._unfilled: deque[Ref] = deque()
        self._filling: tuple[int, asyncio.Event] | None = None
        """The position from which zeros are being written, and the end of that."""
        self._housekeeping = asyncio.Lock()
        self._preparer: asyncio.Task[None] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._vouching: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._closing = False
        self.spares = Spares(tuning, self._has_room_to_grow)
        self.on_failure: Callable[[BaseException], None] = lambda error: None

    async def open(self) -> Head:
        directory = self._directory
        try:
            self._disk.lock(create=not self._must_exist)
            self._sizes = directory.open(self.spares.extent_bytes)
            self._disk.start(self._fail)
        except OSError as error:
            missing = self._must_exist and error.errno == errno.ENOENT
            raise (directory.no_log() if missing else directory.unusable(error)) from error
        return Head(directory.manifest.log_id, directory.manifest.checkpoint)

    async def scan(self, start: Mark) -> AsyncIterator[Frame]:
        known = self._directory.manifest
        for frame in self._directory.segments.chain(start, known.segments):
            if known.draft and frame.header.position >= known.durable:
                return
            self._last_frame = frame
            yield frame

    async def acquire(self, end: Mark) -> int:
        try:
            self._directory.mend(end, self._last_frame)
            for name in *manifest.COPIES, *map(segments.name_of, self._sizes):
                self._disk.watch(name)
            self._form_in(extent_of(end.position))
        except OSError as error:
            raise self._directory.unusable(error) from error
        self._durable, self._last_frame = end.position, None
        self._written_to = end.position
        if not self._short_segments():
            self.spares.resize(self._full_bytes)
        self.spares.add(max(self._sizes) - self._forming_in)
        # Before serving, since preparing them would slow the first commits.
        await self._adjust_spares()
        self._preparer = asyncio.create_task(self._keep_spares())
        return self._directory.manifest.epoch

    # Appending.

    def position_after(self, end: int, length: int, roll: bool = False) -> int:
        number, usual, offset = self._forming_in, self.spares.extent_bytes, offset_of(end)
        if offset < usual // 2 and not roll:
            return end
        self.spares.expect_demand()
        # A frame starts only where another like it has room. What a segment was lengthened by does not
        # count, or steady frames could lengthen it for ever.
        used_up = offset + usual // 32 + min(length, usual // 4) > min(self._sizes[number], usual)
        # While the next spare is being made, lengthening this segment keeps no put waiting for it.
        can_wait = self.spares.count == self.spares.needed and not self.spares.exhausted
        if (roll or (used_up and not can_wait)) and self.spares.count:
            try:
                self._form_in(number + 1)
            except OSError as error:
                if error.errno not in NO_DESCRIPTOR:
                    raise
                return end  # The segment in use is lengthened until the next can be opened.
            self._sizes[number] = max(self._sizes[number], offset)
            self.spares.use_one(outgrown=used_up and self._note_used_up())
            return position_at(number + 1)
        return end

    def _note_used_up(self) -> bool:
        """Return whether the log has outgrown small segments."""
        before, self._used_up_at = self._used_up_at, asyncio.get_running_loop().time()
        return self._used_up_at - before < _BUSY_S or len(self._sizes) > _MOST_SMALL_SEGMENTS

    def _form_in(self, number: int) -> None:
        name = segments.name_of(number)
        self._files[number] = self._disk.open(name, write=True)
        self._disk.watch_commits(name, self._directory.manifest.log_id)
        self._forming_in, self._allocated_to = number, position_at(number, self._sizes[number])

    def reserve(self, end: int) -> bool:
        # Not up to the very end: even a frame with no records has a byte that says so.
        return end < self._allocated_to or self._lengthen(end)

    def _lengthen(self, end: int) -> bool:
        """A frame never spans segments, so a large one, or one that finds no spare, lengthens its own."""
        number = self._forming_in
        size, wanted = self._sizes[number], end - position_at(number, 0) + self.spares.extent_bytes // 16
        if wanted > _LARGEST_OFFSET:
            return False
        try:
            self._disk.allocate(self._files[number], size, wanted - size)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            return False
        self._sizes[number], self._allocated_to = wanted, position_at(number, wanted)
        return True

    async def append(self, position: int, pieces: Sequence[bytes], end: Mark, draft: bool = False) -> None:
        if draft is not self._drafting:
            await self._set_draft(draft)
        self._written_to = end.position
        if self._unfilled and self._is_due_to_fill(_FILLED_AHEAD_BYTES // 2):
            self.spares.work_wanted.set()
        if self._filling and end.position > self._filling[0]:
            await self._filling[1].wait()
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

    async def _set_draft(self, draft: bool) -> None:
        async with self._housekeeping:
            await self._change_files(lambda: self._directory.update(durable=self._durable, draft=draft))
            self._drafting = draft

    async def _change_files(self, change: Callable[[], T], doing: str = "updating") -> T:
        """The caller holds the housekeeping lock."""
        if self._failure:
            raise self._failure
        try:
            return await self._disk.offload(change)
        except (OSError, Fatal) as error:
            raise self._stopped(f"{doing} {self._disk.path}", error) from None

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
            if self._directory.manifest.durable < self._durable:
                with suppress(Fatal):  # `on_failure` has been told.
                    await self._change_files(lambda: self._directory.vouch(self._durable))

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
        return await self._disk.offload_read(self._directory.segments.read_many, refs)

    # Segments come and go.

    async def _keep_spares(self) -> None:
        spares = self.spares
        while not self._closing and not self._failure:
            while self._unfilled and self._is_due_to_fill(_FILLED_AHEAD_BYTES):
                await self._fill_a_piece()
                if spares.work_wanted.is_set():
                    break
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_FULL_S if spares.exhausted else None):
                    await spares.work_wanted.wait()
            spares.work_wanted.clear()
            await self._adjust_spares()

    async def _adjust_spares(self) -> None:
        spares = self.spares
        with suppress(Fatal):  # `on_failure` has been told.
            await self._grow_if_due()
            while spares.count < spares.wanted and not self._closing:
                spares.set_exhausted(not await self._add_spare())
                if spares.exhausted:
                    return
                await self._grow_if_due()
            spares.set_exhausted(False)
            while spares.need_is_known and spares.count > spares.most and not self._closing:
                await self._remove_spare()

    async def _add_spare(self) -> bool:
        directory = self._directory

        def add() -> bool:
            return directory.add_segment(size, self._durable, self._is_worth_filling)

        async with self._housekeeping:
            if self.spares.count >= self.spares.wanted:
                return True  # Some were recycled meanwhile.
            size = self.spares.extent_bytes
            has_room = self._disk.free_bytes() >= size
            if made := has_room and await self._change_files(add, "preparing a segment in"):
                self._sizes[directory.manifest.segments[-1]] = size
                self.spares.add(1)
            return made

    def _is_worth_filling(self) -> bool:
        return self._usual_frame < _LARGE_FRAME and not self._closing

    async def _remove_spare(self) -> None:
        async with self._housekeeping:
            if self.spares.count > self.spares.most:
                del self._sizes[self._directory.manifest.segments[-1]]
                self.spares.add(-1)
                await self._change_files(self._directory.remove_last_segment)

    async def publish(self, checkpoint: Checkpoint, drop: Collection[int]) -> None:
        async with self._housekeeping:
            spares, sizes = self.spares, {number: self._sizes.pop(number) for number in drop}
            # Old frames in a recycled file are harmless: each names a position in its former segment.
            usual = spares.extent_bytes
            usable = [number for number, size in sizes.items() if size >= usual]
            recycled = usable[: max(0, spares.most - spares.count)]
            renamed = await self._change_files(
                lambda: self._directory.publish(checkpoint, self._durable, sizes, recycled, usual)
            )
            self._drafting = False
            self._sizes |= dict.fromkeys(renamed, usual)
            spares.add(len(renamed))
        if spares.exhausted:
            await self._adjust_spares()  # So that the caller can tell whether the disk is still full.
        spares.work_wanted.set()

    # Small, or of full size.

    def _short_segments(self) -> dict[int, int]:
        """Of the spares and, last, the segment in use, whose size any commit makes durable."""
        ahead = range(max(self._sizes), self._forming_in - 1, -1)
        return {number: size for number in ahead if (size := self._sizes[number]) < self._full_bytes}

    def _has_room_to_grow(self) -> bool:
        return self._disk.free_bytes() >= sum(
            [self._full_bytes - it for it in self._short_segments().values()]
        )

    async def _grow_if_due(self) -> None:
        if not self.spares.should_grow:
            return
        async with self._housekeeping:
            if self._closing or not self.spares.should_grow:
                return
            short, full = self._short_segments(), self._full_bytes
            if not await self._change_files(lambda: self._directory.lengthen(short, full), "growing"):
                self._shorten_spares()
                return
            self._sizes |= {number: max(self._sizes[number], full) for number in short}
            self._unfilled = deque(
                (position_at(number, offset), min(FILL_BYTES, full - offset))
                for number, size in sorted(short.items())
                for offset in range(size + -size % BLOCK, full, FILL_BYTES)
            )
            self._allocated_to = position_at(self._forming_in, self._sizes[self._forming_in])
            self.spares.resize(full)

    def _is_due_to_fill(self, within: int) -> bool:
        """Whether the frames are so near to the next piece."""
        piece, end = self._unfilled[0][0], self._written_to
        extents = extent_of(piece) - extent_of(end)
        return extents * self._full_bytes + offset_of(piece) - offset_of(end) < within

    async def _fill_a_piece(self) -> None:
        """A frame that catches up waits for this one piece, and those that it has reached are left out."""
        async with self._housekeeping:
            piece = position, _ = self._unfilled.popleft()
            is_ahead = position >= self._written_to and extent_of(position) in self._sizes
            if is_ahead and self._is_worth_filling() and not self.spares.are_small:
                self._filling = position, (filled := asyncio.Event())
                try:
                    with suppress(Fatal):  # `on_failure` has been told.
                        await self._change_files(lambda: self._directory.fill(*piece), "growing")
                finally:
                    self._filling = None
                    filled.set()

    async def trim_spares(self) -> None:
        self._used_up_at = -math.inf
        await self._adjust_spares()
        async with self._housekeeping:
            with suppress(Fatal):  # `on_failure` has been told.
                self._shorten_spares()

    def _shorten_spares(self) -> None:
        """On the loop, so that none comes into use meanwhile. The caller holds the housekeeping lock."""
        if self._failure:
            raise self._failure
        try:
            for number in range(self._forming_in + 1, max(self._sizes) + 1):
                size = min(self._sizes[number], self.spares.extent_bytes)
                self._directory.shorten(number, size)
                self._sizes[number] = size
        except (OSError, Fatal) as error:
            if isinstance(error, Fatal) or error.errno not in NO_DESCRIPTOR:
                raise self._stopped(f"shortening a segment in {self._disk.path}", error) from None

    def extents(self) -> dict[int, int]:
        return dict(self._sizes)

    def room(self) -> tuple[int, int]:
        """The free bytes of the file system, and all of them."""
        return self._disk.free_bytes(), self._disk.total_bytes()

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
                self.spares.work_wanted.set()
                await self._preparer
                if self._vouching:
                    await self._vouching
                async with self._housekeeping:
                    if not self._failure:
                        # Now even the last frame is vouched for, and rot in it cannot pass for a tear.
                        await self._disk.offload(self._directory.vouch, self._durable)
        finally:
            self._disk.stop()
            while self._files:
                self._disk.close(self._files.popitem()[1])
            self._disk.unlock()
