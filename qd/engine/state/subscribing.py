"""Records that change subscriptions."""

from collections.abc import Iterable, Sequence

from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.state.topics import Subscriptions
from qd.records.schema import SubscriptionRow


def subscribe(state: State, name: str, topic: str, when_full: str) -> None:
    queue = state.changing(name)
    old = queue.subscription(topic)
    unsubscribe(state, name, topic)
    add_subscription(state, queue, SubscriptionRow(topic, when_full, old.skipped_total if old else 0))


def unsubscribe(state: State, name: str, topic: str) -> None:
    queue = state.changing(name)
    if (table := queue.subscriptions) and (row := table.find(topic)):
        table.discard(row)
        table.count -= 1
        state.topics.remove(name, topic)
        if not table.count:
            queue.subscriptions = None


def skip_copies(state: State, name: str, topics: Sequence[str], count: int) -> None:
    """The queue was full, and went without so many messages of a publish that these patterns matched."""
    queue = state.changing(name)
    queue.publish_skipped_total += count
    for topic in topics:
        if (table := queue.subscriptions) and (row := table.find(topic)):
            table.discard(row)
            table.add(row._replace(skipped_total=row.skipped_total + count))


def add_subscription(state: State, queue: Queue, row: SubscriptionRow) -> None:
    table = queue.subscriptions = queue.subscriptions or Subscriptions(state.pool)
    table.add(row)
    note_subscriptions(state, queue.name, table, [row])


def note_subscriptions(
    state: State, name: str, table: Subscriptions, rows: Iterable[SubscriptionRow]
) -> None:
    """For rows that are new in the table."""
    for row in rows:
        table.count += 1
        state.topics.add(name, row)


def drop_subscriptions(state: State, queue: Queue) -> None:
    for row in queue.subscriptions.starting_at() if queue.subscriptions else ():
        state.topics.remove(queue.name, row.topic)
    queue.subscriptions = None
