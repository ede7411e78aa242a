"""Every operation: the right that it needs, its arguments, and the function that carries it out."""

from collections.abc import Mapping
from functools import partial

from qd.engine.commands import atomic, consuming, control, producing, reading, topics
from qd.engine.commands.flows import STATUSES
from qd.engine.commands.members import MEMBER_FILTERS
from qd.engine.commands.schedules import unschedule
from qd.ops import arguments as a
from qd.ops import backup, flows, listing, rights, rules, schedules, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation, atomic_of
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
    state = {"state": a.choice(*reading.STATE_NAMES)}
    tenant: dict[str, Check] = {"tenant": a.queue_name}
    labels = tenant | {"headers": headers, "group": key, "key": key}
    match = a.fields(labels | {"error": a.text}, "key in `match`")
    settings: dict[str, Check] = {"lease_ms": a.positive_duration, "paused": a.flag}
    settings |= dict.fromkeys(("backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms", "keep_ms"), a.duration)
    settings |= dict.fromkeys(("max_attempts", "max_messages", "max_bytes", "rate_burst"), a.number)
    settings |= dict.fromkeys(("concurrency", "tenant_concurrency"), a.number)
    settings |= dict.fromkeys(("rate_per_s", "tenant_rate_per_s"), a.rate)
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
    contents = _contents(put_options, limits)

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
            queue | contents | put_options,
            ["queue", tuple(contents)],
            partial(rules.put_rule, limits),
            once=True,
            touches=atomic.its_queue_and_keys,
        ),
        "take": Operation(
            service.take,
            rights.consume,
            Effect.SPLITS,
            taking | {"lease_ms": a.positive_duration, "expire_on_close": a.flag},
            ["queue"],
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
            target | {"wait_ms": a.duration},
            ["queue", _TARGET],
            by_service=True,
            returns_bodies=True,
            resendable=True,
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
            queue | {"state": a.choice(*PURGED)},
            ["queue", "state"],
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
            queue | {"order": a.choice("name", "ready"), "after": a.text, "max": most},
            ["queue"],
            rules.tenants_rule,
            by_service=True,
            resendable=True,
        ),
        "compact": Operation(
            service.compact,
            rights.admin_of_all,
            Effect.CLEARS,
            {},
            once=True,
            by_service=True,
            resendable=True,
        ),
        "backup": Operation(
            backup.backup,
            rights.admin_of_all,
            Effect.CLEARS,
            {"position": a.tag, "length": a.integer(1, backup.LARGEST_READ)},
            by_service=True,
            needs_connection=True,
        ),
    }
    table |= _of_schedules(options, most) | _of_topics(options, most, limits) | _of_flows(limits)
    table["atomic"] = atomic_of(table, limits)
    return table


def _of_schedules(of_put: Mapping[str, Check], most: Check) -> dict[str, Operation]:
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


def _of_topics(options: Mapping[str, Check], most: Check, limits: Limits) -> dict[str, Operation]:
    named: dict[str, Check] = {"queue": a.queue_name, "topic": a.queue_name}
    contents = _contents(options, limits)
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


def _of_flows(limits: Limits) -> dict[str, Operation]:
    named: dict[str, Check] = {"name": a.queue_name}
    most = {"max": a.integer(1, limits.messages, "too_large")}
    members = {"state": a.choice(*MEMBER_FILTERS), "max": a.integer(0, limits.messages, "too_large")}
    return {
        "flow": Operation(
            flows.flow,
            rights.read_flow,
            Effect.READS,
            named | members | {"wait_ms": a.duration, "cursor": a.number},
            ["name"],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "flows": Operation(
            flows.list_flows,
            rights.anyone,
            Effect.READS,
            most | {"status": a.choice(*STATUSES), "prefix": a.text, "after": a.text},
            by_service=True,
            resendable=True,
        ),
        "inputs": Operation(
            flows.inputs,
            rights.results,
            Effect.READS,
            most | {"queue": a.queue_name, "id": a.number, "cursor": a.number},
            ["queue", "id"],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "cancel_flow": Operation(
            flows.cancel_flow,
            rights.cancel_flow,
            Effect.DRAINS,
            named | {"force": a.flag},
            ["name"],
            once=True,
            by_service=True,
        ),
    }


def _contents(options: Mapping[str, Check], limits: Limits) -> dict[str, Check]:
    return {"body": a.body, "bodies": a.bodies(limits), "messages": rules.messages(options, limits)}
