"""Firing schedules. Their templates lie in the log, so this is a task that reads them a slice at a time."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol

from qd.engine.commands import firing, schedules
from qd.engine.commands.core import Engine
from qd.engine.tables.schedules import Schedule, Template, unpack_template
from qd.errors import NotYet, Refusal
from qd.records.parcel import attachment_in
from qd.records.position import extent_of
from qd.store.base import Store
from qd.writer.cache import Cache, decode
from qd.writer.fetching import Fetcher
from qd.writer.rescue import LOOK_AGAIN_S
from qd.writer.space import Effect, Space
from qd.writer.timetable import timetable_of

log = logging.getLogger(__name__)

# One commit carries this many slices of firings, whatever else goes on, since a time should not be late.
_SLICES = 16
_TIMES_COUNTED_FOR_ROW = 8


class _Log(Protocol):
    store: Store
    engine: Engine
    space: Space
    cache: Cache
    fetcher: Fetcher

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]": ...

    def wake(self) -> None: ...

    async def committed(self) -> None: ...

    async def give_way(self) -> None: ...

    async def room_in_batch(self) -> None: ...


class Scheduler:
    def __init__(self, writer: _Log) -> None:
        self._writer, self._engine, self._state = writer, writer.engine, writer.engine.state
        self._rows = _SLICES * writer.engine.tuning.slice_rows
        self._bytes = _SLICES * writer.engine.tuning.slice_bytes
        self._is_running = False
        self.room_changed = asyncio.Event()
        self.damaged: set[int] = set()
        """Templates that a read has failed for. This and the next three go by position."""
        self._unreadable: set[int] = set()
        """Those that the medium would not give just now. Their times stay due."""
        self._being_read: set[int] = set()
        self._at_hand: dict[int, Template | None] = {}
        """For requests that were held until these were read."""

    def start(self) -> None:
        """It runs for as long as there are queues to fire."""
        if not self._is_running:
            self._is_running = True
            self._writer.spawn(self._run())

    async def _run(self) -> None:
        writer, space = self._writer, self._writer.space
        while self._state.queues_to_fire:
            self.room_changed.clear()
            try:
                await self._fire_slice()
            except NotYet:
                await (self._wait_for_room() if space.paused else space.settled())
                await writer.give_way()
            except Refusal:
                writer.wake()
                await self._wait_for_room()
        self._is_running = False
        writer.wake()  # There are new alarms to set the timer by.

    async def _wait_for_room(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_AGAIN_S):
                await self.room_changed.wait()

    async def _fire_slice(self) -> None:
        writer, engine = self._writer, self._engine
        await writer.room_in_batch()
        self._check_room()
        if not (due := firing.choose(engine, self._rows, self._bytes, self._timetable_if_readable)):
            await asyncio.sleep(0)
            return
        templates = await self.read([row for _, row in due])
        self._check_room()
        changed: set[str] = set()
        counted: dict[tuple[firing.Timetable, int], int] = {}
        for (name, was), template in zip(due, templates, strict=True):
            row = self._state.schedule(name, was.name)
            if row != was or name in changed:
                changed.add(name)  # It is left to the next slice, and so is what comes after it.
            elif row.next_at_ms <= engine.wall and (timetable := self._timetable_if_readable(row)):
                count = firing.fire(engine, name, row, timetable, template)
                if template is None:
                    schedules.distrust(engine, name, row.name, self.damaged)
                if row.cron and count > 1:
                    counted[timetable, row.next_at_ms] = count  # Its like are not counted again.
                    if sum(counted.values()) > self._rows * _TIMES_COUNTED_FOR_ROW:
                        break
        await writer.give_way()

    def _timetable_if_readable(self, row: Schedule) -> firing.Timetable | None:
        return None if row.position in self._unreadable else timetable_of(row)

    def _check_room(self) -> None:
        """As for a put."""
        space = self._writer.space
        if space.paused:
            raise NotYet
        if space.guarded:
            space.admit(Effect.STORES)
            self._engine.require_room(0)

    async def read(self, rows: Sequence[Schedule]) -> list[Template | None]:
        """Return, caught up, once the batch has room. None stands for a damaged one."""
        unpin = self._writer.cache.pin([extent_of(row.position) for row in rows])
        parcels = await self._writer.fetcher.read([row.ref for row in rows])
        templates = [unpack_template(attachment_in(parcel)) for parcel in parcels]
        if None in templates:
            templates = [it or await self._read_again(row) for row, it in zip(rows, templates, strict=True)]
            await self._writer.room_in_batch()
        unpin()
        return templates

    async def _read_again(self, row: Schedule) -> Template | None:
        """From the store itself, which tells a failed read from damage."""
        store = self._writer.store
        (data,) = await store.read_many([row.ref])
        if template := unpack_template(attachment_in(decode(row.position, data))):
            return template
        if row.position not in self.damaged:
            self.damaged.add(row.position)
            what = "cannot be read" if data is None else "is damaged"
            log.error("the body of schedule %r %s, in %s", row.name, what, store.describe(row.position))
        if data is None:
            if not self._unreadable:
                self._writer.spawn(self._try_unreadable_again())
            self._unreadable.add(row.position)
        return None

    async def _try_unreadable_again(self) -> None:
        await asyncio.sleep(LOOK_AGAIN_S)
        self._unreadable.clear()
        self._state.queues_to_fire |= dict.fromkeys(sorted(self._state.too_full_to_fire))
        self._state.too_full_to_fire.clear()
        self._writer.wake()

    def template_of(self, row: Schedule) -> Template | None:
        """For a request, which must take effect in its order and so is held until the template is read."""
        if row.position in self._unreadable:
            raise Refusal("busy", f"the body of schedule {row.name!r} cannot be read just now; try again")
        if row.position in self._at_hand:
            return self._at_hand[row.position]
        if template := unpack_template(attachment_in(self._writer.cache.get(row.position))):
            return template
        if row.position not in self._being_read:
            self._being_read.add(row.position)
            self._writer.spawn(self._read_for_request(row))
        raise NotYet

    async def _read_for_request(self, row: Schedule) -> None:
        (self._at_hand[row.position],) = await self.read([row])
        for _ in range(2):
            await self._writer.committed()  # Held requests come again between these.
        del self._at_hand[row.position]
        self._being_read.remove(row.position)
        self._writer.wake()  # One that has not had its turn must ask anew.
