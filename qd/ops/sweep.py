"""A look at every message in one state of a queue: a part in each call, and that a slice at a time."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from time import perf_counter
from typing import NamedTuple
from zlib import crc32

from qd.engine.commands import reading
from qd.engine.commands.core import Result
from qd.engine.state.placement import Found
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run
from qd.errors import NoRoom, NotYet
from qd.ops.arguments import bad
from qd.ops.service import Call
from qd.records.parcel import Parcel, as_text, attachment_in
from qd.records.position import EXTENT_SHIFT, Ref
from qd.settings.config import KIB, MIB
from qd.writer.cache import decode

_SLICE_ROWS = 512
_SLICE_BYTES = MIB
_CALL_MESSAGES = 20_000
_CALL_S = 0.25
_TURN_S = 0.001
_REPLY_BYTES = 512 * KIB
_CURSOR = re.compile(r"([0-9]{1,16})-([0-9]{1,16})-([0-9]{1,16})-[0-9a-f]{8}")

Step = tuple[int, Found]
"""A run after its mark, which counts up through its messages."""


class Cursor(NamedTuple):
    mark: int
    end: int
    """The mark of the first message that came, or died, after the first call."""
    next_id: int
    """At the first call. A queue that is deleted and made again counts its deaths anew."""

    def text(self, queue: str, state: str) -> str:
        numbers = "-".join(map(str, self))
        return f"{numbers}-{crc32(f'{numbers} {state} {queue}'.encode()):08x}"

    @classmethod
    def parse(cls, text: str, queue: str, state: str) -> "Cursor":
        if parts := _CURSOR.fullmatch(text):
            cursor = cls(*map(int, parts.groups()))
            if cursor.text(queue, state) == text:
                return cursor
        raise bad("`cursor` must be that of the page before, unchanged, with the same `queue` and `state`")


class Stored:
    """Parcels as they were read. Each is verified when it is first used."""

    def __init__(self, found: dict[int, Parcel | bytes | None]) -> None:
        self._found = found

    def parcel(self, position: int) -> Parcel:
        if not isinstance(found := self._found[position], Parcel):
            found = self._found[position] = decode(position, found)
        return found

    def error_of(self, run: Run) -> str | None:
        error = run.error
        return as_text(attachment_in(self.parcel(error[0]))) if isinstance(error, tuple) else error


class Sweep:
    """One call. All share the lock, so that any number of them take the memory and the turns of one."""

    def __init__(
        self, call: Call, one_at_a_time: asyncio.Lock, name: str, state: str, cursor: str | None
    ) -> None:
        writer, self._session, _ = call
        self._writer, self._one_at_a_time, self._name, self._state = writer, one_at_a_time, name, state
        engine = writer.engine
        queue, next_id = engine.settled_queue(name), engine.state.next_id
        end = next_id if state != "dead" else queue.dead_total if queue else 0
        given = Cursor(0, end, next_id) if cursor is None else Cursor.parse(cursor, name, state)
        self.mark, self.end, self.next_id = given.mark, min(given.end, end), given.next_id
        writer.fetcher.check_room(self._session)
        self.reply_room = min(_REPLY_BYTES, engine.limits.frame // 4)
        """A reply may pass this by as much again."""
        if 2 * self.reply_room > engine.reply_room:
            raise NoRoom(2 * self.reply_room)
        self.scanned = self._skipped = 0
        self._is_stopped = False
        self._ends_at = perf_counter() + _CALL_S
        self._turn_ends_at = 0.0

    @property
    def now(self) -> int:
        return self._writer.engine.state.now

    @property
    def goes_on(self) -> bool:
        is_spent = self.scanned - self._skipped >= _CALL_MESSAGES or perf_counter() > self._ends_at
        return self.mark < self.end and not (self._is_stopped or is_spent)

    def stop_at(self, mark: int) -> None:
        """End the call, perhaps within the slice in hand."""
        self.mark, self._is_stopped = mark, True

    def skip_to(self, mark: int, count: int) -> None:
        """Past so many messages that need no reading."""
        self.mark = mark
        self.scanned += count
        self._skipped += count

    def turn_is_over(self) -> bool:
        return perf_counter() > self._turn_ends_at

    async def give_way(self) -> None:
        await asyncio.sleep(0)
        self._turn_ends_at = perf_counter() + _TURN_S

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Queue | None]:
        """The queue as it is now. If it is gone or out of order, the call ends."""
        async with self._one_at_a_time:
            await self.give_way()
            await self._writer.room_in_batch()
            try:
                queue, resume_at = self._writer.engine.settled_queue(self._name), self.end
            except NotYet:
                queue, resume_at = None, self.mark  # The next call is held until it is in order.
            if queue is None:
                self.stop_at(resume_at)
            yield queue

    @asynccontextmanager
    async def slice(self, needs: Callable[[Run], Iterable[Ref]], end: int) -> AsyncIterator[list[Step]]:
        """The next runs before the mark `end`. What each `needs` can be read until the slice is left."""
        async with self.turn() as queue:
            steps, refs, after = self._walk(queue, needs, end) if queue else ([], set(), self.mark)
            unpin = self._writer.cache.pin({position >> EXTENT_SHIFT for position, _ in refs})
            try:
                yield steps
            finally:
                unpin()
        if self._is_stopped:
            self.scanned += sum([min(found.run.n, max(0, self.mark - mark)) for mark, found in steps])
        else:
            self.mark = after
            self.scanned += sum([found.run.n for _, found in steps])

    def _walk(
        self, queue: Queue, needs: Callable[[Run], Iterable[Ref]], end: int
    ) -> tuple[list[Step], set[Ref], int]:
        steps: list[Step] = []
        refs: set[Ref] = set()
        size = 0
        for rows, (mark, found) in enumerate(reading.walk(queue, self._state, self.mark)):
            if mark >= end or ((rows >= _SLICE_ROWS or size >= _SLICE_BYTES) and mark > self.mark):
                return steps, refs, mark
            if found and found.run.id < self.next_id:
                steps.append((mark, found))
                for ref in needs(found.run):
                    if ref not in refs:
                        refs.add(ref)
                        size += ref[1]
        return steps, refs, self.end

    async def read(self, refs: Iterable[Ref]) -> Stored:
        return Stored(await self._writer.cache.read_without_keeping(refs))

    async def read_errors(self, steps: list[Step]) -> Stored:
        return await self.read([ref for _, found in steps for ref in error_on_disk(found.run)])

    def result(self, found: Result, size: int) -> Result:
        """`size` is about that of what was found."""
        self._writer.charge(size)
        self._writer.next_commit().add_done_callback(self._session.budget.promise(self._session, size))
        cursor = Cursor(self.mark, self.end, self.next_id).text(self._name, self._state)
        return found | {"scanned": self.scanned, "cursor": cursor if self.mark < self.end else None}


def error_on_disk(run: Run) -> tuple[Ref, ...]:
    return (run.error,) if isinstance(run.error, tuple) else ()
