"""Which operations leave an event in the audit trail and what it says, and the operation that lists them."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from itertools import islice
from typing import Any, NamedTuple

from qd.engine.commands.core import Engine, Fetch, Result
from qd.ops.operation import Operation
from qd.ops.service import Call, Promised
from qd.settings.access import Right
from qd.writer.trail import KEPT_EVENTS, Event

Args = dict[str, Any]

_IDS_SHOWN = 10
_TERMS_OF_SCHEDULE = ("cron", "every_ms", "tz", "start_at_ms", "missed", "overlap")
_WEIGHT_OF_LINE = 8192
_WEIGHT_OF_LISTED = 256


def _settings(engine: Engine, args: Args) -> Result:
    """A tenant has only those that it was given."""
    if "tenant" not in args:
        return engine.settings_of(args["queue"])._asdict()
    queue = engine.state.queues.get(args["queue"])
    tenant = queue.tenants.by_name.look(args["tenant"]) if queue and queue.tenants else None
    return dict(tenant.own.given) if tenant else {}


def _schedule(engine: Engine, args: Args) -> Result:
    if (row := engine.state.schedule(args["queue"], args["name"])) is None:
        return {}
    terms = {name: value for name in _TERMS_OF_SCHEDULE if (value := getattr(row, name))}
    return terms | dict(row.options) | {"body_and_headers": row.digest}


def _subscription(engine: Engine, args: Args) -> Result:
    queue = engine.state.queues.get(args["queue"])
    row = queue.subscription(args["topic"]) if queue else None
    return {"when_full": row.when_full} if row else {}


class _Done(NamedTuple):
    """A request that was carried out."""

    args: Args
    result: Result
    changed_state: bool


class _Audited(NamedTuple):
    """What the event of an operation holds. Nothing is in it unless it is named here."""

    details: tuple[str, ...] = ()
    """Keys of the arguments or of the result."""
    when: Callable[[_Done], bool] = lambda _: True
    values: Callable[[Engine, Args], Result] = lambda *_: {}
    """Read before and after. Those that differ are the details `old` and `new`."""


def _changed_state(done: _Done) -> bool:
    """Applications send their settings, schedules and subscriptions again at every start."""
    return done.changed_state


def _cancelled_leased_or_dead(done: _Done) -> bool:
    """To withdraw a message that still waits is an application's daily business."""
    return done.result["cancelled"] and done.result["state"] in ("leased", "dead")


AUDITED = {
    "purge": _Audited(("state", "ids")),
    "redrive": _Audited(("ids",)),
    "remove": _Audited(("offset",)),
    "delete": _Audited(),
    "cancel": _Audited(("id", "key", "state"), _cancelled_leased_or_dead),
    "cancel_flow": _Audited(("name", "force")),
    "configure": _Audited(("tenant", "reset", "lift_hold"), _changed_state, _settings),
    "schedule": _Audited(("name",), _changed_state, _schedule),
    "unschedule": _Audited(("name",), _changed_state, _schedule),
    "pause_schedule": _Audited(("name", "paused"), _changed_state),
    "trigger": _Audited(("name", "ids")),
    "subscribe": _Audited(("topic",), _changed_state, _subscription),
    "unsubscribe": _Audited(("topic",), _changed_state, _subscription),
    "compact": _Audited(("reclaimed_bytes",)),
    "backup": _Audited(("taken_at_ms", "done")),
}


class _Pending:
    """The event of a request that is about to be carried out."""

    def __init__(self, op: str, call: Call, args: Args) -> None:
        self._op, self._audited, self._call, self._args = op, AUDITED[op], call, args
        engine = call.writer.engine
        self._token_name = call.session.token_name  # It may be revoked during a compaction.
        self._queue = args.get("queue") or _only_queue_of_flow(engine, args.get("name"))
        self._before, self._records = self._audited.values(engine, args), len(engine.batch.records)

    def finish(self, result: Result) -> None:
        (writer, session, _), audited = self._call, self._audited
        if not audited.when(_Done(self._args, result, len(writer.batch.records) > self._records)):
            return
        known = self._args | result
        details = {name: known[name] for name in audited.details if name in known}
        if "ids" in details:
            details["ids"] = list(details["ids"][:_IDS_SHOWN])
        details |= _differences(self._before, audited.values(writer.engine, self._args))
        count = 1 if result.get("cancelled") else result.get("count")
        who = {"token_name": self._token_name, "address": session.address, "client": session.given_name}
        fields = {"queue": self._queue, "count": count, **who, "details": details}
        writer.charge(_WEIGHT_OF_LINE)
        writer.once_durable(partial(session.trail.add, self._op, **fields))


def _only_queue_of_flow(engine: Engine, name: str | None) -> str | None:
    """The count of a flow in several queues is not for the admin of just one of them to see."""
    flow = engine.state.flows.look(name) if name else None
    return flow.first_queue if flow and flow.queue_count == 1 else None


def _differences(before: Result, after: Result) -> Result:
    old = {name: _shown(value) for name, value in before.items() if after.get(name) != value}
    new = {name: _shown(value) for name, value in after.items() if before.get(name) != value}
    return {"old": old, "new": new} if old or new else {}


def _shown(value: object) -> object:
    """Even a digest would let a short body be guessed."""
    return "(not shown)" if isinstance(value, bytes) else value


def _leaving_event(op: str, operation: Operation) -> Operation:
    def run(call: Call, /, **args: Any) -> object:
        writer, pending = call.writer, _Pending(op, call, args)
        if operation.returns_bodies:
            writer.fetcher.check_room(call.session)
        outcome = operation.run(call if operation.by_service else writer.engine, **args)
        if isinstance(outcome, Fetch):
            pending.finish({"count": sum(run.n for run in outcome.runs)})
        elif isinstance(outcome, Promised):
            pending.finish(outcome.result)
        elif isinstance(outcome, dict):  # A read of a backup's bytes is none of these, and no event.
            removed_nothing = outcome == {"messages": []}
            pending.finish({"count": 0} if removed_nothing else outcome)
        return outcome

    async def run_later(call: Call, /, **args: Any) -> object:
        pending = _Pending(op, call, args)
        pending.finish(result := await operation.run(call, **args))
        return result

    wrapped = copy(operation)
    wrapped.run, wrapped.by_service = run_later if iscoroutinefunction(operation.run) else run, True
    return wrapped


def with_events(table: Mapping[str, Operation]) -> dict[str, Operation]:
    """The other rows stay as they are, so they pay nothing. So do the steps of `atomic`."""
    return {op: _leaving_event(op, it) if op in AUDITED else it for op, it in table.items()}


def events(call: Call, queue: str | None = None, before: int | None = None, max: int = 100) -> Result:
    session = call.session

    def is_listed(event: Event) -> bool:
        if (before is not None and event["number"] >= before) or queue not in (None, event.get("queue")):
            return False
        if "queue" in event:
            return session.may(Right.ADMIN, event["queue"])
        return session.may_everywhere(Right.ADMIN)

    call.writer.charge(_WEIGHT_OF_LISTED * KEPT_EVENTS)
    return {"events": list(islice(filter(is_listed, session.trail.newest_first()), max))}
