"""Records that change schedules. Each states the next time, so that replay needs no zone data."""

from typing import Any

from qd.engine.state.queue import Queue
from qd.engine.state.schedules import Schedules
from qd.engine.state.state import State
from qd.engine.tables.schedules import Schedule


def schedule(state: State, name: str, *fields: Any) -> None:
    queue, row = state.changing(name), Schedule(*fields)
    _swap(state, queue, queue.schedule(row.name), row)


def move_schedule(state: State, name: str, schedule_name: str, old_position: int, *fields: Any) -> None:
    """Compaction copied its template. The whole row comes along, so that a repair finds the two together."""
    schedule(state, name, schedule_name, *fields)


def unschedule(state: State, name: str, schedule_name: str) -> None:
    queue = state.changing(name)
    if old := queue.schedule(schedule_name):
        _swap(state, queue, old, None)


def advance(
    state: State, name: str, schedule_name: str, next_at: int, skipped: int, due_at: int, id_: int
) -> None:
    """`id_` is the message that was put for `due_at`, or 0."""
    queue = state.changing(name)
    queue.schedule_skipped_total += skipped
    if old := queue.schedule(schedule_name):
        # A new timing begins after the latest time, which a trigger must not lower if the clock went back.
        last = max(due_at, old.last_at_ms), id_ or old.last_id
        _swap(state, queue, old, old.advanced(next_at, *last, old.skipped_total + skipped))


def pause_schedule(state: State, name: str, schedule_name: str, paused: bool) -> None:
    queue = state.changing(name)
    if old := queue.schedule(schedule_name):
        _swap(state, queue, old, old._replace(paused=paused))


def drop_schedules(state: State, queue: Queue) -> None:
    if schedules := queue.schedules:
        state.schedule_count -= schedules.count
        state.freed_bytes += schedules.size
        queue.schedules = None
        state.queues_to_fire.pop(queue.name, None)
        state.too_full_to_fire.discard(queue.name)


def _swap(state: State, queue: Queue, old: Schedule | None, new: Schedule | None) -> None:
    schedules = queue.schedules = queue.schedules or Schedules(state.pool)
    state.schedule_count += (new is not None) - (old is not None)
    if old:
        schedules.remove(old)
        if new is None or new.position != old.position:
            state.freed_bytes += old.length
    if new:
        schedules.add(new)
        if not new.paused:
            state.wall_alarms.no_later_than(queue.name, new.next_at_ms)
    elif not schedules.count:
        drop_schedules(state, queue)
