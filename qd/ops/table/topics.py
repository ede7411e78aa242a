"""The rows of topics."""

from collections.abc import Mapping
from functools import partial

from qd.engine.commands import atomic, topics
from qd.ops import arguments as a
from qd.ops import listing, rights, rules
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.settings.config import Limits
from qd.writer.space import Effect


def of_topics(options: Mapping[str, Check], most: Check, limits: Limits) -> dict[str, Operation]:
    named: dict[str, Check] = {"queue": a.queue_name, "topic": a.queue_name}
    contents = rules.contents(options, limits)
    return {
        "subscribe": Operation(
            topics.subscribe,
            rights.subscribe,
            Effect.STORES,
            named | {"when_full": a.choice("refuse", "skip")},
            [*named],
            once=True,
        ),
        "unsubscribe": Operation(
            topics.unsubscribe, rights.subscribe, Effect.CLEARS, named, [*named], once=True
        ),
        "subscriptions": Operation(
            listing.subscriptions,
            rights.monitor,
            Effect.READS,
            {"queue": a.queue_name, "cursor": listing.cursor, "max": most},
            by_service=True,
            resendable=True,
        ),
        "publish": Operation(
            topics.publish,
            rights.publish,
            Effect.STORES,
            {"topic": a.queue_name, "must": a.flag, **contents, **options},
            ["topic", tuple(contents)],
            partial(rules.put_rule, limits),
            once=True,
            touches=atomic.its_queue_and_keys,
            queues_of=topics.its_subscribers,
        ),
    }
