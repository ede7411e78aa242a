"""The rows of schedules."""

from collections.abc import Mapping

from qd.engine.commands.schedules import unschedule
from qd.ops import arguments as a
from qd.ops import listing, rights, schedules
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.records.schema import OVERRIDES
from qd.writer.space import Effect


def of_schedules(of_put: Mapping[str, Check], most: Check) -> dict[str, Operation]:
    named: dict[str, Check] = {"queue": a.queue_name, "name": a.queue_name}
    timing = {"cron": schedules.cron, "every_ms": a.integer(1000, a.LONGEST_MS, hint=" milliseconds")}
    terms = {name: of_put[name] for name in ("headers", "priority", "group", "tenant", "ttl_ms", "keep_ms")}
    terms |= {name: of_put[name] for name in OVERRIDES}
    terms |= {"body": a.body, "tz": schedules.zone, "start_at_ms": a.moment}
    terms["origin"] = a.fields({"next_at_ms": a.moment, "paused": a.flag}, "key in `origin`")
    terms |= {"missed": a.choice("once", "skip"), "overlap": a.choice("allow", "skip")}
    return {
        "schedule": Operation(
            schedules.schedule,
            rights.admin,
            Effect.STORES,
            named | timing | terms,
            [*named, "body", tuple(timing)],
            once=True,
            by_service=True,
        ),
        "unschedule": Operation(unschedule, rights.admin, Effect.CLEARS, named, [*named], once=True),
        "trigger": Operation(
            schedules.trigger, rights.admin, Effect.STORES, named, [*named], once=True, by_service=True
        ),
        "pause_schedule": Operation(
            schedules.pause,
            rights.admin,
            Effect.DRAINS,
            named | {"paused": a.flag},
            [*named, "paused"],
            once=True,
            by_service=True,
        ),
        "schedules": Operation(
            schedules.list_schedules,
            rights.monitor,
            Effect.READS,
            {
                "queue": a.queue_name,
                "prefix": a.text,
                "bodies": a.flag,
                "cursor": listing.cursor,
                "max": most,
            },
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
    }
