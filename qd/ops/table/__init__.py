"""Every operation: the right that it needs, its arguments, and the function that carries it out."""

from functools import partial

from qd.engine.commands import atomic, consuming, control, producing
from qd.ops import arguments as a
from qd.ops import rights, rules, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation, atomic_of
from qd.ops.table.daemon import of_daemon
from qd.ops.table.flows import of_flows
from qd.ops.table.looking import of_looking
from qd.ops.table.monitoring import of_monitoring
from qd.ops.table.schedules import of_schedules
from qd.ops.table.topics import of_topics
from qd.records.schema import OVERRIDES, PURGED
from qd.settings.config import Limits
from qd.writer.space import Effect

_WHICH = ("ids", "all")
_TARGET = ("id", "key")
_PROGRESS_BYTES = 1024
_MOST_WEIGHT = 1000


def operations(limits: Limits) -> dict[str, Operation]:
    most, key, headers = a.integer(1, limits.messages, "too_large"), a.label(limits.key), a.headers(limits)
    queue: dict[str, Check] = {"queue": a.queue_name}
    which = {"ids": a.ids(limits), "all": a.flag}
    settling = {"lease": a.number} | which
    target = queue | {"id": a.number, "key": key}
    when = {"delay_ms": a.duration, "at_ms": a.moment}
    taking: dict[str, Check] = {"queue": a.queue_names, "max": most, "wait_ms": a.duration}
    tenant: dict[str, Check] = {"tenant": a.queue_name}
    labels = tenant | {"headers": headers, "group": key, "key": key}
    settings = rules.QUEUE_SETTINGS
    of_tenant = {name: settings[name] for name in ("concurrency", "rate_per_s", "paused")}
    of_tenant["weight"] = a.integer(1, _MOST_WEIGHT)
    priority = {"priority": a.integer(0, 255)}
    options = when | priority | labels | {"replace": a.flag, "max_delay_ms": a.duration}
    options |= {name: settings[name] for name in ("ttl_ms", "dedup_ms", "keep_ms", *OVERRIDES)}
    put_options = options | {
        "origin": rules.origin,
        "flow": a.queue_name,
        "after": rules.after,
        "more": a.flag,
    }
    put_options |= {"after_ops": a.ids(limits), "needs": a.choice("success", "end"), "ended": rules.ended}
    contents = rules.contents(put_options, limits)

    table = {
        "hello": Operation(
            service.hello,
            rights.anyone,
            Effect.READS,
            {"version": a.number, "token": a.text, "name": key},
            ["version"],
            by_service=True,
            resendable=True,
        ),
        "ping": Operation(lambda _: {}, rights.anyone, Effect.READS, {}, resendable=True),
        "put": Operation(
            producing.put,
            rights.put,
            Effect.STORES,
            queue | contents | put_options | {"receipt": rules.receipt(key)},
            ["queue", tuple(contents)],
            partial(rules.put_rule, limits),
            once=True,
            touches=atomic.its_queue_and_keys,
        ),
        "take": Operation(
            service.take,
            rights.consume,
            Effect.SPLITS,
            taking | {"lease_ms": a.positive_duration, "expire_on_close": a.flag, "forward": key},
            ["queue"],
            rules.take_rule,
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "pop": Operation(
            service.pop,
            rights.consume,
            Effect.DRAINS,
            taking,
            ["queue"],
            by_service=True,
            returns_bodies=True,
        ),
        "ack": Operation(
            consuming.ack,
            rights.consume_lease,
            Effect.DRAINS,
            settling | {"result": a.body, "more": a.flag},
            ["lease", _WHICH],
            once=True,
            touches=atomic.its_lease,
        ),
        "nack": Operation(
            consuming.nack,
            rights.consume_lease,
            Effect.GROWS,
            settling | {"delay_ms": a.duration, "error": a.text, "dead": a.flag},
            ["lease", _WHICH],
            once=True,
            touches=atomic.its_lease,
        ),
        "release": Operation(
            consuming.release,
            rights.consume_lease,
            Effect.DRAINS,
            settling | {"delay_ms": a.duration, "hold_tenant": a.flag},
            ["lease", _WHICH],
            rules.release_rule,
            once=True,
            touches=atomic.its_lease,
        ),
        "extend": Operation(
            consuming.extend,
            rights.consume_lease,
            Effect.DRAINS,
            {"lease": a.number, "lease_ms": a.positive_duration},
            ["lease", "lease_ms"],
            once=True,
        ),
        "progress": Operation(
            consuming.progress,
            rights.consume_lease,
            Effect.STORES,
            {"lease": a.number, "id": a.number, "value": a.short_text(_PROGRESS_BYTES)},
            ["lease", "id", "value"],
            once=True,
        ),
        "abort": Operation(
            service.abort,
            rights.anyone,
            Effect.READS,
            {"tag": a.tag},
            ["tag"],
            by_service=True,
            needs_connection=True,
        ),
        "cancel": Operation(
            control.cancel,
            rights.produce,
            Effect.DRAINS,
            target | {"force": a.flag, "must": a.flag},
            ["queue", _TARGET],
            once=True,
            touches=atomic.its_target,
        ),
        "reschedule": Operation(
            control.reschedule,
            rights.produce,
            Effect.GROWS,
            target | when | priority,
            ["queue", _TARGET],
            rules.reschedule_rule,
            once=True,
        ),
        "insert": Operation(
            producing.insert,
            rights.produce,
            Effect.STORES,
            queue | {"offset": a.number, "body": a.body, "headers": headers},
            ["queue", "offset", "body"],
            once=True,
        ),
        "remove": Operation(
            control.remove,
            rights.admin,
            Effect.DRAINS,
            queue | {"offset": a.number, "max": most},
            ["queue", "offset"],
            returns_bodies=True,
        ),
        "purge": Operation(
            control.purge,
            rights.admin,
            Effect.CLEARS,
            queue | {"state": a.choice(*PURGED), "ids": which["ids"]},
            ["queue", "state"],
            rules.purge_rule,
            once=True,
        ),
        "redrive": Operation(
            control.redrive, rights.admin, Effect.GROWS, queue | which, ["queue", _WHICH], once=True
        ),
        "configure": Operation(
            control.configure,
            rights.admin,
            Effect.STORES,
            queue | tenant | {"settings": a.mapping, "reset": a.flag, "lift_hold": a.flag},
            ["queue"],
            partial(
                rules.configure_rule,
                a.fields(settings, "setting"),
                a.fields(of_tenant, "setting of a tenant"),
            ),
            once=True,
        ),
        "delete": Operation(control.delete, rights.admin, Effect.CLEARS, queue, ["queue"], once=True),
    }
    table |= of_looking(target, labels, most) | of_monitoring(most) | of_daemon(most)
    table |= of_schedules(options, most) | of_topics(options, most, limits) | of_flows(limits)
    table["atomic"] = atomic_of(table, limits)
    return table
