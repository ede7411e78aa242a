"""Operations on topics. A publish is an ordinary put for each subscriber, all in one record."""

from collections.abc import Iterator
from typing import Any

from qd.engine.commands import atomic, producing
from qd.engine.commands.core import Engine, Result
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.state.topics import Match, Subscribers
from qd.errors import Refusal
from qd.records.schema import TOPIC, SubscriptionRow

_ROWS_OF_SUBSCRIPTION = 2
_WEIGHT_OF_COPY = 2048


def subscribe(engine: Engine, queue: str, topic: str, when_full: str = "refuse") -> Result:
    target = engine.state.queues.get(queue)
    if (old := target.subscription(topic) if target else None) is None:
        if engine.state.topics.count >= (limit := engine.limits.subscriptions):
            raise Refusal("busy", f"the daemon has its limit of {limit} subscriptions; remove some first")
        engine.check_if_new(queue)
        engine.require_room(0)
        engine.start_if_new(queue)
    if old is None or old.when_full != when_full:
        engine.emit_large(("subscribe", queue, topic, when_full), _ROWS_OF_SUBSCRIPTION)
    return {}


def unsubscribe(engine: Engine, queue: str, topic: str) -> Result:
    target = engine.state.queues.get(queue)
    if removed := bool(target and target.subscription(topic)):
        engine.emit("unsubscribe", queue, topic)
    return {"removed": removed}


def subscriptions_of(queue: Queue, after: str) -> Iterator[SubscriptionRow]:
    rows = queue.subscriptions.starting_at((after,)) if queue.subscriptions else ()
    return (row for row in rows if row.topic != after)


def its_subscribers(state: State, args: dict[str, Any]) -> Match:
    return state.topics.match(args["topic"])


def publish(engine: Engine, topic: str, must: bool = True, **put: Any) -> Result:
    subscribers, _ = match = engine.state.topics.match(topic)
    atomic.Load(engine).add(put, match)
    if must and not subscribers:
        raise Refusal("not_found", f"no queue subscribes to the topic {topic!r}, so nothing was stored")
    puts = len(put["messages"]) if "messages" in put else 1
    engine.batch.weight += _WEIGHT_OF_COPY * len(subscribers) * max(1, puts)
    origin = {"origin": {TOPIC: topic}}
    put = {"messages": [it | origin for it in put["messages"]]} if "messages" in put else put | origin
    queues = [engine.state.queues[name] for name in subscribers]
    # Planning against an overlay more than doubles the work, and is needed only if a later copy may fail.
    if len(queues) <= 1 or producing.has_room_in_each(engine, queues, put):
        records = engine.batch.records
        start, result = len(records), _put_copies(engine, subscribers, put)
        if len(records) > start + 1:
            records[start:] = [("atomic", records[start:])]
        return result
    touched = atomic.in_each(subscribers, atomic.its_queue_and_keys, put)
    return atomic.all_or_none(engine, touched, lambda trial: _put_copies(trial, subscribers, put))


def _put_copies(engine: Engine, subscribers: Subscribers, put: dict[str, Any]) -> Result:
    queues, skipped = {}, []
    for name, patterns in sorted(subscribers.items()):
        try:
            ids = producing.put(engine, name, **put)["ids"]
        except Refusal as refusal:
            if refusal.error["code"] != "queue_full":
                raise
            if "refuse" in patterns.values():
                refusal.error["queue"] = name
                raise
            engine.require_room(0)
            engine.emit("skip_copies", name, sorted(patterns), atomic.messages_in(put))
            skipped.append(name)
        else:
            queues[name] = ids
    return {"queues": queues, "skipped": skipped}
