"""The rows that look at messages without taking them."""

from collections.abc import Mapping

from qd.engine.commands import reading
from qd.ops import arguments as a
from qd.ops import rights, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.writer.space import Effect


def of_looking(target: Mapping[str, Check], labels: Mapping[str, Check], most: Check) -> dict[str, Operation]:
    queue: dict[str, Check] = {"queue": a.queue_name}
    state = {"state": a.choice(*reading.STATE_NAMES)}
    match = a.fields({**labels, "error": a.text}, "key in `match`")
    return {
        "peek": Operation(
            reading.peek,
            rights.consume,
            Effect.READS,
            queue | state | {"offset": a.number, "max": most},
            ["queue"],
            returns_bodies=True,
            resendable=True,
        ),
        "scan": Operation(
            reading.scan,
            rights.consume,
            Effect.READS,
            queue | state | {"match": match, "cursor": a.number, "max": most, "bodies": a.flag},
            ["queue"],
            returns_bodies=True,
            resendable=True,
        ),
        "get": Operation(
            service.get,
            rights.results,
            Effect.READS,
            {**target, "wait_ms": a.duration},
            ["queue", ("id", "key")],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
    }
