"""What a repair does for schedules and subscriptions, which stand until somebody removes them."""

from collections.abc import Iterable

from qd.engine.state import scheduling, subscribing
from qd.engine.state.queue import Queue
from qd.engine.tables.schedules import Schedule
from qd.records.schema import SCHEDULE_TIMES, SCHEDULES, SUBSCRIPTIONS, ScheduleTimeRow, SubscriptionRow
from qd.tools.checkpoints import SavedQueue
from qd.tools.replay import Replay


def schedules_of(queue: Queue) -> list[Schedule]:
    return list(queue.schedules.rows.starting_at()) if queue.schedules else []


def subscriptions_of(queue: Queue) -> list[SubscriptionRow]:
    return list(queue.subscriptions.starting_at()) if queue.subscriptions else []


def rebuild(
    replay: Replay,
    queue: Queue,
    saved: SavedQueue,
    schedules: Iterable[Schedule],
    subscriptions: Iterable[SubscriptionRow],
) -> None:
    """From the pages that can be read. Those of the replay that are given fill the holes."""
    _rebuild_schedules(replay, queue, saved, schedules)
    may_be_lost = saved.holes_in(SUBSCRIPTIONS)
    rows = {row.topic: row for row in subscriptions if may_be_lost(row.topic)}
    rows |= {row.topic: row for row in saved.rows(SUBSCRIPTIONS, SubscriptionRow)}
    for row in rows.values():
        subscribing.add_subscription(replay.state, queue, row)
    # Where entries are lost, the report already says so of the queue's settings.
    if any(label == SUBSCRIPTIONS and not page for label, _, page in saved.pages()):
        replay.unsure_subscribers.add(queue.name)


def _rebuild_schedules(replay: Replay, queue: Queue, saved: SavedQueue, replayed: Iterable[Schedule]) -> None:
    """One from the replay may since have been changed or removed, so it is paused, for an operator."""
    state = replay.state
    expected = queue.schedules.count if queue.schedules else 0
    scheduling.drop_schedules(state, queue)
    rows = {row.name: row for row in saved.rows(SCHEDULES, Schedule)}
    times = {row.name: row.next_at_ms for row in saved.rows(SCHEDULE_TIMES, ScheduleTimeRow)}
    may_be_lost = saved.holes_in(SCHEDULES)
    for row in replayed if len(rows) < expected else ():
        if row.name not in rows and may_be_lost(row.name):
            rows[row.name] = row._replace(paused=True, next_at_ms=times.get(row.name, row.next_at_ms))
            replay.paused_schedules[queue.name].add(row.name)
    for row in rows.values():
        scheduling.schedule(state, queue.name, *row)
    replay.named_schedules[queue.name] = set(times)
    replay.nameless_schedules += max(0, expected - len(rows.keys() | times.keys()))
