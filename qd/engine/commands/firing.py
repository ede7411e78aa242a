"""Putting the messages of schedules. The writer's scheduler brings their templates from the log."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Protocol

from qd.engine.commands import producing
from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.engine.tables.schedules import Schedule, Template
from qd.records.parcel import contents_of
from qd.records.schema import DEAD, SCHEDULE, STANDS_FOR

_LATEST_MS = 60_000
"""How late a time may fire with `missed: "skip"`."""
_MOST_PASSED_OVER = 64
# The row of the schedule, that of its time, and that of the message.
_ROWS_OF_FIRING = 3


class Timetable(Protocol):
    """The times of a schedule. NEVER stands for one that does not come."""

    def first(self, start_at: int, now: int) -> int:
        """Of a new schedule. `start_at` is 0 if none was given."""

    def after(self, known: int, at: int) -> int:
        """The first that is later than `at`. `known` is one of the times, and no later than `at`."""

    def all_after(self, known: int, at: int) -> Iterator[int]:
        """That one and the rest."""

    def passed(self, known: int, now: int) -> tuple[int, int]:
        """The last of the times from `known` up to `now`, and how many they are."""


def is_too_late(row: Schedule, time: int, now: int) -> bool:
    return row.missed == "skip" and now - time > _LATEST_MS


def choose(
    engine: Engine, rows: int, size: int, can_fire: Callable[[Schedule], object]
) -> list[tuple[str, Schedule]]:
    """Up to so many due schedules that have room, with about so many bytes of templates. Queues take turns.

    A queue that has none is left to its alarm, or to its next change.
    """
    state = engine.state
    chosen: list[tuple[str, Schedule]] = []
    for name in list(islice(state.queues_to_fire, rows)):
        queue, before = state.queues[name], len(chosen)
        del state.queues_to_fire[name]
        for row in _due_with_room(queue, engine.wall, can_fire):
            chosen.append((name, row))
            if (size := size - row.length) <= 0 or len(chosen) == rows:
                state.queues_to_fire[name] = None
                return chosen
        if len(chosen) > before:
            state.queues_to_fire[name] = None
        else:
            _rest(engine, queue)
    return chosen


def _due_with_room(queue: Queue, wall: int, can_fire: Callable[[Schedule], object]) -> Iterator[Schedule]:
    assert queue.schedules
    passed_over, most = 0, queue.settings.max_messages
    room = max(0, most - queue.count) if most else queue.schedules.count
    for row in queue.schedules.due(wall):
        if not room or passed_over == _MOST_PASSED_OVER:
            return
        if can_fire(row) and not producing.exceeded_limit(queue, 1, row.size):
            room -= 1
            yield row
        else:
            passed_over += 1


def _rest(engine: Engine, queue: Queue) -> None:
    assert queue.schedules
    if queue.schedules.has_due(engine.wall):
        queue.schedules.noticed_until = engine.wall
        engine.state.too_full_to_fire.add(queue.name)
    else:
        queue.schedules.noticed_until = 0
    engine.state.set_alarm(queue)


def fire(engine: Engine, name: str, row: Schedule, timetable: Timetable, template: Template | None) -> int:
    """Fire or skip the latest of its times that have come, and return how many those were.

    With no room in its queue nothing happens, and with none on disk this raises.
    """
    queue, wall = engine.state.queues[name], engine.wall
    if producing.exceeded_limit(queue, 1, row.size):
        return 0
    time, count = timetable.passed(row.next_at_ms, wall)
    next_at = timetable.after(time, time)
    if is_too_late(row, time, wall) or (row.overlap == "skip" and _is_under_way(queue, row.last_id)):
        engine.require_room(0)
        engine.emit_large(("advance", name, row.name, next_at, count, 0, 0), _ROWS_OF_FIRING)
    else:
        put_for(engine, queue, row, template, time, next_at, count - 1)
    return count


def _is_under_way(queue: Queue, id_: int) -> bool:
    if found := queue.find(id_):
        return found.state != DEAD
    # One that a redrive has yet to come to already counts as ready.
    return bool(queue.redriving and (location := queue.location_of(id_)) and location[2] == DEAD)


def put_for(
    engine: Engine,
    queue: Queue,
    row: Schedule,
    template: Template | None,
    time: int,
    next_at: int,
    skipped: int,
) -> int:
    """Put the message for a time and advance, in one record. Return its id.

    A damaged template gives a message with a damaged body, which dies when it would be delivered.
    """
    body, headers = template or (None, None)
    contents, name, id_ = contents_of([body]), queue.name, engine.state.next_id
    origin = {SCHEDULE: row.name, STANDS_FOR: time}
    options = producing.options_of(engine, queue, None, origin=origin, **row.options)
    producing.make_room(engine, queue, contents, headers, options)
    stored = engine.batch.add_parcel((name, id_, engine.wall, headers), contents)
    records = [
        ("put", name, id_, engine.wall, stored, options),
        ("advance", name, row.name, next_at, skipped, time, id_),
    ]
    engine.emit_large(("atomic", records), _ROWS_OF_FIRING)
    return id_
