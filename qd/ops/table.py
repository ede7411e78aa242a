"""Every operation: the right that it needs, its arguments, and the function that carries it out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from qd.engine.commands import atomic, consuming, control, producing, reading
from qd.engine.state.state import State
from qd.errors import Refusal
from qd.ops import arguments as a
from qd.ops import backup, rights, rules, service
from qd.ops.arguments import Check, bad
from qd.records.schema import OVERRIDES, PURGED
from qd.settings.access import Token
from qd.settings.config import Limits
from qd.writer.space import Effect

_WHICH = ("ids", "all")
_TARGET = ("id", "key")
_PROGRESS_BYTES = 1024
_MOST_WEIGHT = 1000


class Operation:
    """A row of the table.

    `run` takes the Engine and the arguments; with `by_service`, a Call and the arguments. Each of `needs`
    is an argument, or a tuple of which exactly one must be given. Transports derive what they know of an
    operation from these traits, and tests hold each client's own list to them:

    once              it accepts `once`, which makes a resend safe
    resendable        it may be sent again without `once`. For a `take` that spends an attempt
    waits             it may wait for `wait_ms`
    returns_bodies    its result may hold messages
    needs_connection  it means nothing outside a lasting connection
    effect            what it does to the room on a full disk
    touches           it may be a step of `atomic`, and this says what it reads or changes
    """

    def __init__(
        self,
        run: Callable[..., Any],
        right: rights.Rule,
        effect: Effect,
        checks: Mapping[str, Check],
        needs: Sequence[str | tuple[str, ...]] = (),
        rule: Callable[[dict[str, Any]], None] | None = None,
        once: bool = False,
        by_service: bool = False,
        returns_bodies: bool = False,
        resendable: bool = False,
        needs_connection: bool = False,
        touches: atomic.Touches | None = None,
    ) -> None:
        self.run, self.right, self.checks, self.once = run, right, checks, once
        self.by_service, self.returns_bodies = by_service, returns_bodies
        self.resendable, self.needs_connection = resendable, needs_connection
        self.effect, self.touches = effect, touches
        self.only_monitors = effect is Effect.READS and not returns_bodies
        self.waits = "wait_ms" in checks
        self._fields, self._rule = a.fields(checks, "argument"), rule
        self._required = [need for need in needs if isinstance(need, str)]
        self._choices = [need for need in needs if not isinstance(need, str)]

    def check(self, args: Any) -> dict[str, Any]:
        checked: dict[str, Any] = self._fields("args", args)
        if checked.get("all") is False:
            del checked["all"]
        for name in self._required:
            if name not in checked:
                raise bad(f"the argument `{name}` is required")
        for names in self._choices:
            if len(given := [name for name in names if name in checked]) != 1:
                one, other, *_ = given or names
                raise bad(f"give either `{one}` or `{other}`" + (", not both" if given else ""))
        # From here on, `all` is the absence of `ids`.
        checked.pop("all", None)
        if self._rule:
            self._rule(checked)
        return checked


def _step(table: Mapping[str, Operation], is_step: Check, step: Any) -> tuple[Operation, dict[str, Any]]:
    if type(step) is not list or len(step) != 2:
        raise bad("each of `ops` must be a list of an op and its args")
    return table[is_step("op", step[0])], a.mapping("args", step[1])


def _right_to_each_step(table: Mapping[str, Operation], is_step: Check, limits: Limits) -> rights.Rule:
    def rule(token: Token, args: dict[str, Any], state: State) -> None:
        def allow(step: Any) -> None:
            operation, given = _step(table, is_step, step)
            operation.right(token, given, state)

        rules.each(allow, a.listing("ops", args.get("ops"), limits.messages))

    return rule


def _steps(table: Mapping[str, Operation], is_step: Check, limits: Limits) -> Check:
    def check(name: str, value: Any) -> list[atomic.Step]:
        messages = 0

        def checked(step: Any) -> atomic.Step:
            nonlocal messages
            operation, given = _step(table, is_step, step)
            args = operation.check(given)
            named = args["bodies"].sizes if "bodies" in args else args.get("messages", args.get("ids", "1"))
            if (messages := messages + len(named)) > limits.messages:
                raise Refusal("too_large", f"`{name}` name over {limits.messages} messages; split them")
            assert operation.touches
            return atomic.Step(operation.run, args, operation.touches)

        steps = rules.each(checked, a.listing(name, value, limits.messages))
        rules.check_copies(limits, chain.from_iterable(step.args.get("messages", ()) for step in steps))
        return steps

    return check


def effects(table: Mapping[str, Operation], op: str, args: dict[str, Any]) -> set[Effect]:
    """Of a request whose arguments are not yet checked. `atomic` has those of its steps as well."""
    steps = args["ops"] if op == "atomic" and type(args.get("ops")) is list else ()
    names = {step[0] for step in steps if type(step) is list and step and type(step[0]) is str}
    return {table[name].effect for name in {op, *names} & table.keys()}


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
    contents = {"body": a.body, "bodies": a.bodies(limits), "messages": rules.messages(options, limits)}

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
            rights.produce,
            Effect.STORES,
            queue | contents | options,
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
            settling | {"result": a.body},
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
    is_step = a.choice(*[name for name, operation in table.items() if operation.touches])
    table["atomic"] = Operation(
        atomic.atomic,
        _right_to_each_step(table, is_step, limits),
        Effect.DRAINS,
        {"ops": _steps(table, is_step, limits)},
        ["ops"],
        once=True,
    )
    return table
