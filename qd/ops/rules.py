"""Checks that concern several arguments, or the items of a list."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import msgpack

from qd.engine.commands.joining import MOST_INPUTS, Membership, too_many_inputs
from qd.errors import Refusal
from qd.ops import arguments as a
from qd.ops.arguments import Check, bad
from qd.ops.jsonform import FLOW_OPTIONS
from qd.records.flows import STAGE_NAMES, Stage
from qd.records.schema import SCHEDULE, STANDS_FOR, TOPIC
from qd.settings.config import Limits

T = TypeVar("T")

_WHEN = ("delay_ms", "at_ms")
QUEUE_SETTINGS: Mapping[str, Check] = {
    "lease_ms": a.positive_duration,
    "paused": a.flag,
    **dict.fromkeys(("backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms", "keep_ms"), a.duration),
    **dict.fromkeys(("max_attempts", "max_messages", "max_bytes", "rate_burst"), a.number),
    **dict.fromkeys(("concurrency", "tenant_concurrency"), a.number),
    **dict.fromkeys(("rate_per_s", "tenant_rate_per_s"), a.rate),
}
_FACTS_OF_ORIGIN = {"topic": TOPIC, "schedule": SCHEDULE, "due_at_ms": STANDS_FOR}


def _one_time(args: dict[str, Any]) -> None:
    if "delay_ms" in args and "at_ms" in args:
        raise bad("give either `delay_ms` or `at_ms`, not both")


def reschedule_rule(args: dict[str, Any]) -> None:
    _one_time(args)
    if args.keys().isdisjoint((*_WHEN, "priority")):
        raise bad("give either `delay_ms` or `at_ms`, or a `priority`")


def take_rule(args: dict[str, Any]) -> None:
    if "forward" in args and (len(args["queue"]) > 1 or "lease_ms" in args or args.get("expire_on_close")):
        raise bad("`forward` takes from one queue, under a lease that has no `lease_ms` or `expire_on_close`")


def release_rule(args: dict[str, Any]) -> None:
    if args.get("hold_tenant") and "delay_ms" not in args:
        raise bad("`hold_tenant` needs `delay_ms`, which says for how long")


def purge_rule(args: dict[str, Any]) -> None:
    if "ids" in args and args["state"] == "done":
        raise bad('`ids` does not go with the `state` "done", whose messages are purged all together')


def tenants_rule(args: dict[str, Any]) -> None:
    if args.get("order") == "ready" and "after" in args:
        raise bad('`after` pages by name, so it does not go with the `order` "ready"')


def configure_rule(of_queue: Check, of_tenant: Check, args: dict[str, Any]) -> None:
    """Which settings there are depends on whose they are."""
    for name in "reset", "lift_hold":
        if args.get(name) and "tenant" not in args:
            raise bad(f"`{name}` needs a `tenant`")
    if "settings" in args:
        args["settings"] = (of_tenant if "tenant" in args else of_queue)("settings", args["settings"])


_origin_fields = a.fields(
    {"topic": a.queue_name, "schedule": a.queue_name, "due_at_ms": a.moment}, "key in `origin`"
)


def origin(name: str, value: Any) -> dict[str, Any]:
    """As the facts that are stored."""
    given = _origin_fields(name, value)
    if given.keys() not in (set(), {"topic"}, {"schedule", "due_at_ms"}):
        raise bad(f"`{name}` must hold either `topic`, or `schedule` and `due_at_ms`")
    return {_FACTS_OF_ORIGIN[key]: fact for key, fact in given.items()}


def receipt(label: Check) -> Check:
    checks = {"source": label} | dict.fromkeys(("forwarder", "batch", "first", "last"), a.number)
    fields = a.fields(checks, "key in `receipt`")

    def check(name: str, value: Any) -> dict[str, Any]:
        given: dict[str, Any] = fields(name, value)
        if given.keys() != checks.keys() or given["first"] > given["last"]:
            raise bad(
                f"`{name}` needs `source`, `forwarder`, `batch`, `first`, and a `last` that is no lower"
            )
        return given

    return check


def put_rule(limits: Limits, args: dict[str, Any]) -> None:
    _one_time(args)
    if "receipt" in args and "messages" not in args:
        raise bad("`receipt` needs `messages`")
    if "key" in args and "body" not in args:
        several = "bodies" if "bodies" in args else "messages"
        raise bad(f"`key` names one message, so it needs `body` and not `{several}`")
    if "messages" in args:
        _merge_into_messages(limits, args)
        check_copies(limits, args["messages"])
    elif args.get("replace") and "key" not in args:
        raise bad("`replace` needs a `key`")
    elif "max_delay_ms" in args and not args.get("replace"):
        raise bad("`max_delay_ms` needs `replace`")
    elif not args.keys().isdisjoint(FLOW_OPTIONS):
        _gather_membership(args)


def _gather_membership(args: dict[str, Any]) -> None:
    given = {name: args.pop(name) for name in FLOW_OPTIONS if name in args}
    if "flow" not in given:
        raise bad(f"`{next(iter(given))}` needs a `flow`")
    args["membership"] = terms = Membership(**given)
    if terms.after == "flow" and terms.after_ops:
        raise bad('give either `after: "flow"` or `after_ops`, not both')
    if args.get("replace") and (terms.after or terms.after_ops or terms.ended):
        raise bad("`replace` does not go with `after`, `after_ops` or `ended`")
    if terms.ended and "body" not in args:
        raise bad("`ended` tells of one message, so it needs `body` and not `bodies`")


def after(name: str, value: Any) -> Sequence[int] | str:
    if value == "flow":
        return "flow"
    if type(value) is not list:
        raise bad(f'`{name}` must be a list of ids, or "flow"')
    if len(value) > MOST_INPUTS:
        raise too_many_inputs()
    return list(dict.fromkeys([a.number(name, item) for item in value]))


_ended_fields = a.fields(
    {"outcome": a.choice(*STAGE_NAMES[Stage.DEAD :]), "result": a.body, "error": a.text}, "key in `ended`"
)


def ended(name: str, value: Any) -> dict[str, Any]:
    given: dict[str, Any] = _ended_fields(name, value)
    if "outcome" not in given or ("result" in given and given["outcome"] != "acked"):
        raise bad(f'`{name}` needs an `outcome`, which must be "acked" if there is a `result`')
    return given


def earlier_steps_named(args: dict[str, Any]) -> set[int] | None:
    """By the `after_ops` of a put whose arguments are checked."""
    memberships = [it["membership"] for it in args.get("messages", [args]) if "membership" in it]
    # The messages of a list share what stood beside it.
    lists = {id(it.after_ops): it.after_ops for it in memberships if it.after_ops is not None}
    return set().union(*lists.values()) if lists else None


def _merge_into_messages(limits: Limits, args: dict[str, Any]) -> None:
    """Give each of them the options from beside the list that it does not override."""
    shared = {
        name: args.pop(name) for name in args.keys() - {"queue", "topic", "must", "messages", "receipt"}
    }
    timeless = {name: value for name, value in shared.items() if name not in _WHEN}

    def merged(own: dict[str, Any]) -> dict[str, Any]:
        if "body" not in own:
            raise bad("each of `messages` needs a `body`")
        message = (shared if own.keys().isdisjoint(_WHEN) else timeless) | own
        if own.get("replace") is False and "max_delay_ms" not in own:
            message.pop("max_delay_ms", None)
        put_rule(limits, message)
        return message

    args["messages"] = each(merged, args["messages"])


def check_copies(limits: Limits, messages: Iterable[dict[str, Any]]) -> None:
    """Each of them stores its own headers, so a small request could otherwise write a great deal."""
    sizes = (len(msgpack.packb(message.get("headers"))) for message in messages)
    if any(total > limits.frame for total in accumulate(sizes)):
        why = f"the headers of `messages`, counted for each, take over {limits.frame} bytes"
        raise Refusal("too_large", f"{why}; split the request")


def each(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """A refusal gets the position of its item."""
    results: list[T] = []
    try:
        for item in items:
            results.append(function(item))
    except Refusal as refusal:
        refusal.error["index"] = len(results)
        raise
    return results


def messages(options: Mapping[str, Check], limits: Limits) -> Check:
    is_message = partial(a.fields({"body": a.body, **options}, "key in `messages`"), "each of messages")
    return lambda name, value: each(is_message, a.listing(name, value, limits.messages))


def contents(options: Mapping[str, Check], limits: Limits) -> dict[str, Check]:
    return {"body": a.body, "bodies": a.bodies(limits), "messages": messages(options, limits)}
