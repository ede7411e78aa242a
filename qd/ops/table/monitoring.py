"""The rows that tell how queues are doing, and show no message."""

from qd.ops import arguments as a
from qd.ops import attention, ranking, rights, rules, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.writer.space import Effect


def of_monitoring(most: Check) -> dict[str, Operation]:
    queue: dict[str, Check] = {"queue": a.queue_name}
    return {
        "stats": Operation(
            service.stats, rights.monitor, Effect.READS, queue, by_service=True, resendable=True
        ),
        "queues": Operation(
            service.queues,
            rights.anyone,
            Effect.READS,
            {"prefix": a.text, "after": a.text, "max": most},
            by_service=True,
            resendable=True,
        ),
        "tenants": Operation(
            service.list_tenants,
            rights.monitor,
            Effect.READS,
            queue | {"order": a.choice("name", "ready"), "after": a.text, "contains": a.text, "max": most},
            ["queue"],
            rules.tenants_rule,
            by_service=True,
            resendable=True,
        ),
        "attention": Operation(
            attention.attention,
            rights.monitor,
            Effect.READS,
            queue | {"max": most},
            by_service=True,
            resendable=True,
        ),
        "activity": Operation(
            ranking.activity, rights.monitor, Effect.READS, queue, by_service=True, resendable=True
        ),
        "ranking": Operation(
            ranking.ranking,
            rights.anyone,
            Effect.READS,
            {"order": a.choice(*ranking.ORDERS), "reverse": a.flag, "offset": a.number, "max": most}
            | {"contains": a.text, "only": a.choice(*ranking.FEATURES)},
            by_service=True,
            resendable=True,
        ),
    }
