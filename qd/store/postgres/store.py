"""The store: `scan` follows whoever leads, and ends once this process has won the log.

- A follower applies only frames that the leader has marked durable. The rest it reads after winning.
- It claims the log when the leader has let go, or when the head has stood still for the leader's takeover
  time. That time only decides when to try: safety rests on the fence, and on no clock.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from qd.errors import Fatal
from qd.records.frame import Frame
from qd.records.position import (
    FIRST_OFFSET,
    NO_CHECKPOINT,
    Checkpoint,
    Damage,
    Mark,
    Ref,
    extent_of,
    offset_of,
    position_at,
)
from qd.settings.config import Tuning
from qd.store.base import Head
from qd.store.postgres import losses
from qd.store.postgres.database import Database, HeadRow, Manifest, Pace, StartOver, Uncertain, Witness
from qd.store.postgres.reader import Reader
from qd.store.postgres.tenure import Tenure

log = logging.getLogger(__name__)

# A value in PostgreSQL stays below 1 GiB, and records follow what was reserved.
_LARGEST_OFFSET = 768 << 20
_EXTENTS_BETWEEN_MANIFESTS = 256


class PostgresStore:
    spares = None
    """The server's disk is not ours to measure. If it fills up, commits wait as in any outage."""

    def __init__(
        self,
        database: Database,
        tuning: Tuning,
        *,
        witness: Witness | None = None,
        must_exist: bool = False,
        random_bytes: Callable[[int], bytes] = os.urandom,
    ) -> None:
        """`witness` is that of this process's previous store. With `must_exist`, no log is created."""
        self._database, self._extent_bytes = database, tuning.extent_bytes
        self._must_exist, self._random_bytes = must_exist, random_bytes
        self._pace = Pace(database)
        self._reader = Reader(database, self._pace, witness)
        self._owner = random_bytes(16)
        self._tenure: Tenure | None = None
        self._manifest = Manifest(NO_CHECKPOINT, {})
        self._sizes: dict[int, int] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._dropped = asyncio.Event()
        self.address = ""
        """What standbys tell clients once this store leads."""
        self.on_follow: Callable[[str | None], None] = lambda _: None
        """Told the leader's address, or None, each time this store has caught up and stays a standby."""
        self.on_failure: Callable[[BaseException], None] = lambda _: None
        """Told what ended the heartbeat, so that an idle leader too learns that it was replaced."""

    @property
    def witness(self) -> Witness | None:
        return self._reader.witness

    @property
    def checkpoint(self) -> Checkpoint:
        """The published one, which after a time of following is newer than the one from `open`."""
        return self._manifest.checkpoint

    @property
    def stalled_s(self) -> float:
        return self._tenure.stalled_s if self._tenure else 0

    @property
    def unreplicated(self) -> bool:
        return self._database.unreplicated

    @property
    def must_skip_ids(self) -> bool:
        """Whether clients may hold ids and leases from lost commits, which this log would issue again."""
        return not all(loss.ids_skipped for loss in self._reader.losses)

    async def mark_ids_skipped(self) -> None:
        await self._leading.write(self._database.mark_ids_skipped)

    # Opening.

    async def open(self) -> Head:
        if self.witness is None:
            new_id = self._random_bytes(16)
            head = await self._find_log(new_id, epoch=0, restoring=False)
            if head.log_id == new_id:
                log.warning("made a new, empty log, since there was no %s", self._database.name)
            if head.restoring:
                raise Fatal(f"a restore into {self._database.name} has not finished; wait, or run it again")
            self._reader.log_id = head.log_id
        await self._reader.check_witness()
        await self._read_manifest()
        return Head(self._reader.log_id, self.checkpoint)

    async def _find_log(self, log_id: bytes, epoch: int, restoring: bool) -> HeadRow:
        """A wrong address must not look like an outage, so this first contact is not tried for ever."""
        database, time = self._database, asyncio.get_running_loop().time
        deadline = time() + self._pace.takeover_s
        while True:
            try:
                extents = await database.extents()
                if head := await database.head():
                    return head
                losses.refuse_if_open(database, await database.losses())
                if extents:
                    raise Damage(0, "it has frames but no head row")
                if self._must_exist:
                    way_out = "check the name and the database, or start once without --must-exist"
                    raise Fatal(f"there is no {database.name}; {way_out}")
                await database.create(log_id, epoch, restoring)
            except Uncertain as error:
                if time() > deadline:
                    raise Fatal(f"cannot open {database.name}: {error}") from None
                await asyncio.sleep(self._pace.poll_s)

    async def _read_manifest(self) -> None:
        self._manifest = manifest = await self._reader.manifest()
        self._sizes = {n: size for n, size in self._sizes.items() if manifest.needs(n)} | {**manifest.kept}

    # Following.

    async def scan(self, start: Mark) -> AsyncIterator[Frame]:
        reader = self._reader
        reader.mark = start
        self._sizes[extent_of(start.position)] = offset_of(start.position)
        async for frame in self._follow():
            yield frame
        end = self._leading.end
        while reader.mark.position < end.position:
            async for frame in self._frames(end.position):
                yield frame
        if reader.mark.checksum != end.checksum:
            await reader.broken()

    async def _follow(self) -> AsyncIterator[Frame]:
        reader, silence = self._reader, _Silence(self._pace)
        while (head := await reader.head()).owner != self._owner:
            abandoned = silence.is_too_long(head)
            if reader.mark.position < head.durable:
                async for frame in self._frames(head.durable):
                    yield frame
            if reader.mark.position < head.durable:
                continue
            if head.owner is None or abandoned:
                await self._claim(head)
            else:
                self.on_follow(head.address if head.address not in ("", self.address) else None)
                await asyncio.sleep(self._pace.poll_s)
        await self._lead(head)

    async def _frames(self, limit: int) -> AsyncIterator[Frame]:
        """Each read is short, so a long replay leaves the loop time for heartbeats and clients."""
        async for frame in self._reader.frames(limit):
            extent = extent_of(frame.header.position)
            if extent not in self._sizes and extent % _EXTENTS_BETWEEN_MANIFESTS == 0:
                await self._read_manifest()  # Forgets the extents that the leader has dropped.
            self._sizes[extent] = offset_of(frame.header.end.position)
            yield frame

    async def _claim(self, seen: HeadRow) -> None:
        """The next look at the head tells whether it landed."""
        try:
            await self._database.claim(seen, self._owner, self.address)
        except Uncertain as error:
            await self._pace.after_failure(error)

    async def _lead(self, claimed: HeadRow) -> None:
        self._tenure = Tenure(self._database, self._pace, claimed)
        await self._tenure.barrier()
        self._spawn(self._tenure.beat())

    async def acquire(self, end: Mark) -> int:
        await self._read_manifest()
        self._dropped.set()  # The previous leader may have left tables to drop.
        self._spawn(self._sweep())
        return self._leading.epoch

    @property
    def _leading(self) -> Tenure:
        assert self._tenure is not None, "`scan` has not won the log"
        return self._tenure

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def report(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self.on_failure(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(report)

    # Restoring, in place of `open`, `scan` and `acquire`.

    async def begin_restore(self, log_id: bytes, epoch: int = 0) -> None:
        """Make a log to `append` old frames to and `publish`. No daemon opens it until `finish_restore`."""
        database, self._reader.log_id = self._database, log_id
        head = await self._find_log(log_id, epoch, restoring=True)
        if head.restoring and (head.epoch != epoch or head.turn or head.log_id != log_id):
            await self._pace.insist(database.erase_unfinished)
            head = await self._find_log(log_id, epoch, restoring=True)
        while head.restoring and head.owner is None:
            await self._claim(head)
            head = await self._reader.head()
        if head.owner != self._owner:
            raise Fatal(f"{database.name} already exists; restore under another name, or drop its schema")
        await self._lead(head)

    async def finish_restore(self) -> None:
        await self._leading.write(self._database.finish_restore)

    # Leading.

    def position_after(self, end: int, length: int, roll: bool = False) -> int:
        extent = extent_of(end)
        self._sizes[extent] = offset_of(end)
        if not roll and offset_of(end) < self._extent_bytes:
            return end
        self._sizes[extent + 1] = FIRST_OFFSET
        return position_at(extent + 1)

    def reserve(self, end: int) -> bool:
        return offset_of(end) <= _LARGEST_OFFSET

    async def append(self, position: int, pieces: Sequence[bytes], end: Mark, draft: bool = False) -> None:
        await self._leading.append((position, b"".join(pieces)), end)
        self._sizes[extent_of(position)] = offset_of(end.position)
        self._reader.witness = Witness(self._reader.log_id, self._leading.epoch, position, end)

    async def barrier(self) -> None:
        await self._leading.barrier()

    async def read_many(self, refs: Sequence[Ref]) -> list[bytes | None]:
        found = await self._slices(refs)
        if missing := [ref for ref, data in found.items() if len(data) < ref[1]]:
            # Unless this process is up to date, a newer leader may just have dropped them.
            if self._tenure:
                await self._tenure.barrier()
            elif (await self._reader.manifest()).checkpoint != self.checkpoint:
                raise StartOver(f"{self._database.name} has replaced the checkpoint that was being read")
            found |= await self._slices(missing)
        return [found[ref] or None for ref in refs]

    async def _slices(self, refs: Sequence[Ref]) -> dict[Ref, bytes]:
        found: dict[Ref, bytes] = {}
        for _, group in groupby(sorted(set(refs)), key=lambda ref: extent_of(ref[0])):
            some = list(group)
            found |= zip(some, await self._pace.insist(partial(self._database.slices, some)), strict=True)
        return found

    async def publish(self, checkpoint: Checkpoint, drop: Collection[int]) -> None:
        for extent in drop:
            del self._sizes[extent]
        first = extent_of(checkpoint.start.position)
        manifest = Manifest(checkpoint, {n: size for n, size in self._sizes.items() if n < first})
        await self._leading.write(lambda fence: self._database.publish(fence, manifest))
        self._manifest = manifest
        if drop:
            self._dropped.set()

    async def _sweep(self) -> None:
        """Drop the tables of dropped extents, late enough for the standbys to have read them."""
        while True:
            await self._dropped.wait()
            self._dropped.clear()
            manifest = self._manifest
            await asyncio.sleep(self._pace.takeover_s / 2)
            try:
                for extent in await self._database.extents():
                    if not manifest.needs(extent):
                        await self._database.drop_extent(extent)
            except Uncertain as error:
                log.debug("old extents stay for now: %s", error)  # A dump may be reading them.
                self._dropped.set()

    async def trim_spares(self) -> None:
        """It has none."""

    def extents(self) -> dict[int, int]:
        return dict(self._sizes)

    def describe(self, position: int) -> str:
        if not position:
            return self._database.name
        return f"table extent_{extent_of(position)} of {self._database.name} at position {position}"

    async def close(self) -> None:
        tasks, self._tasks, tenure, self._tenure = self._tasks, [], self._tenure, None
        for task in tasks:
            task.cancel()
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
            if tenure:
                await tenure.release()
        finally:
            self._database.disconnect()


class _Silence:
    """How long the head has stood still, counting only time in which this process could see it."""

    def __init__(self, pace: Pace) -> None:
        self._pace, self._time = pace, asyncio.get_running_loop().time
        self._seen: tuple[int, int] | None = None
        self._seen_at = self._still_s = 0.0
        self._failures = 0

    def is_too_long(self, head: HeadRow) -> bool:
        now, seen, failures = self._time(), (head.epoch, head.turn), self._pace.failures
        if seen != self._seen:
            self._still_s = 0
        elif failures != self._failures:
            # An outage has probably kept the leader away too, which then needs time to come back.
            self._still_s = max(0, self._still_s - (now - self._seen_at))
        else:
            self._still_s += min(now - self._seen_at, self._pace.beat_s)
        self._seen, self._seen_at, self._failures = seen, now, failures
        return self._still_s * 1000 >= head.takeover_ms
