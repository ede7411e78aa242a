"""A row of the table of operations, and the row of `atomic`, which is made from the others."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from qd.engine.commands import atomic
from qd.engine.state.state import State
from qd.errors import Refusal
from qd.ops import arguments as a
from qd.ops import rights, rules
from qd.ops.arguments import Check, bad
from qd.settings.access import Token
from qd.settings.config import Limits
from qd.writer.space import Effect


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
    queues_of         the queues in which it touches that, if its arguments name none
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
        queues_of: atomic.QueuesOf | None = None,
    ) -> None:
        self.run, self.right, self.checks, self.once = run, right, checks, once
        self.by_service, self.returns_bodies = by_service, returns_bodies
        self.resendable, self.needs_connection = resendable, needs_connection
        self.effect, self.touches, self.queues_of = effect, touches, queues_of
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
        is_put: list[bool] = []

        def checked(step: Any) -> atomic.Step:
            nonlocal messages
            operation, given = _step(table, is_step, step)
            args = operation.check(given)
            if "receipt" in args:
                raise bad("a put with a `receipt` cannot be one of `ops`")
            if (messages := messages + atomic.messages_in(args)) > limits.messages:
                raise Refusal("too_large", f"`{name}` name over {limits.messages} messages; split them")
            assert operation.touches
            named = rules.earlier_steps_named(args)
            if named and not all(position < len(is_put) and is_put[position] for position in named):
                raise bad("`after_ops` must be the positions, from 0, of earlier puts")
            is_put.append(operation is table["put"])
            return atomic.Step(operation.run, args, operation.touches, operation.queues_of, named is not None)

        steps = rules.each(checked, a.listing(name, value, limits.messages))
        rules.check_copies(limits, chain.from_iterable(step.args.get("messages", ()) for step in steps))
        return steps

    return check


def effects(table: Mapping[str, Operation], op: str, args: dict[str, Any]) -> set[Effect]:
    """Of a request whose arguments are not yet checked. `atomic` has those of its steps as well."""
    if op == "purge" and args.get("ids") is not None:
        return {Effect.DRAINS}  # Its record is as long as its list.
    steps = args["ops"] if op == "atomic" and type(args.get("ops")) is list else ()
    names = {step[0] for step in steps if type(step) is list and step and type(step[0]) is str}
    return {table[name].effect for name in {op, *names} & table.keys()}


def atomic_of(table: Mapping[str, Operation], limits: Limits) -> Operation:
    is_step = a.choice(*[name for name, operation in table.items() if operation.touches])
    return Operation(
        atomic.atomic,
        _right_to_each_step(table, is_step, limits),
        Effect.DRAINS,
        {"ops": _steps(table, is_step, limits)},
        ["ops"],
        once=True,
    )
