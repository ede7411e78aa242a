"""The way in for every request: allow it, check it, recognise a repeat, run it, and queue its reply."""

import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

import msgpack

from qd.engine.commands import timers
from qd.engine.commands.core import Fetch, Result
from qd.errors import NoRoom, NotYet, Refusal
from qd.ops import arguments, audit, rights
from qd.ops.express import Express
from qd.ops.operation import Operation, effects
from qd.ops.service import Call, Promised
from qd.ops.table import operations
from qd.records.schema import Outcome, decode
from qd.settings.access import Token
from qd.writer.session import Session
from qd.writer.space import Effect
from qd.writer.writer import Writer

log = logging.getLogger(__name__)

_WEIGHT_OF_DEFERRED = 64 << 10
_MOST_DEFERRED = 64
# A malformed request may have been slow to decode, and a flood of them must take turns with the rest.
_WEIGHT_OF_MALFORMED = 256 << 10
_MAY_PUBLISH = ("publish", "atomic")
_MALFORMED = ("bad_request", "too_large", "unknown_op")


class Dispatcher:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.operations = audit.with_events(operations(writer.engine.limits))
        express = Express(writer, self.operations)
        self._express = {"put": express.put, "take": express.take, "ack": express.ack}
        self._engine, self._batch = writer.engine, writer.batch
        self._state, self._space = writer.engine.state, writer.space
        self._pack = msgpack.Packer().pack
        self._deferred = 0
        self._warned_of: set[str] = set()

    def submit(self, session: Session, tag: int, op: str, args: Any) -> bool:
        """Exactly one reply will reach `session.send`.

        Or return False: nothing has happened, and the session is to submit this request again, before any
        other, when its `resume` is called. For a request that could not be decoded, `args` is the Refusal.
        """
        if self._batch.weight >= self._space.batch_weight:
            self.writer.hold(session)
            return False
        try:
            if type(args) is not dict:
                if type(args) is Refusal:
                    raise Refusal(**args.error)
                args = {} if args is None else arguments.mapping("args", args)
            if session.guard is not None:
                self._check_right(session.guard.token, op, args)
            if self._space.guarded:
                self._admit(op, args)
            if op in self._express and self._express[op](session, tag, args):
                return True
            if "once" in args:
                self._run_once(session, tag, op, args)
            else:
                operation = self._operation(op)
                self._answer(session, tag, op, self._run(session, tag, operation, operation.check(args)))
        except Refusal as refusal:
            weight = _WEIGHT_OF_MALFORMED if refusal.error["code"] in _MALFORMED else 0
            self._reply(session, tag, op, refusal.error, None, weight)
        except NoRoom as lack:
            session.budget.wait(session, session, lack.size, partial(self.caught_up, session))
            return False
        except NotYet:
            self.writer.hold(session, for_the_pause=self._space.paused)
            return False
        except Exception as bug:
            # The state may be half changed. The log is not, so the way on is a restart.
            self.writer.fail(bug)
        return True

    def end(self, session: Session, by_client: bool = True) -> None:
        """The session will submit no more. Its waits end now, and its other requests finish."""
        writer, session.ended = self.writer, True
        self.dismiss_waiters(session)
        if session.backup:
            session.backup.release()
            session.backup = None
        if by_client and session.leases_to_expire:
            # They run out by the usual timer, in slices.
            for lease in sorted(session.leases_to_expire & self._state.leases.keys()):
                self._state.deadlines.set(lease, self._state.now)
            session.leases_to_expire = set()
            writer.wake()

    def dismiss_waiters(self, session: Session) -> None:
        for taker in list(session.waiting.values()):
            self.writer.waiters.dismiss(taker)
        for watcher in session.watching.values():
            self.writer.watchers.end_wait(watcher)

    @property
    def is_making_room(self) -> bool:
        """Whether requests are held for a full disk, which may last for seconds."""
        return self._space.paused

    def refuse(self, session: Session, tag: int | None, error: Result) -> None:
        """Answer something that never became a request."""
        self.writer.reply(session, (tag, error, None))

    def caught_up(self, session: Session) -> None:
        """The session can be sent bodies again: serve its waiters, and resume it."""
        self.writer.waiters.reconsider(session)
        self.writer.watchers.reconsider(session)
        self.writer.hold(session)
        self.writer.wake()

    def _check_right(self, token: Token | None, op: str, args: Any) -> None:
        if token is not None:
            self._operation(op).right(token, args, self._state)
        elif op != "hello":
            raise Refusal("unauthorized", "the daemon requires a token; send it in `hello` first")

    def _admit(self, op: str, args: dict[str, Any]) -> None:
        """The disk is full, or may turn out to be. A refusal here is not logged, even with `once`."""
        operation = self._operation(op)
        if self._space.paused and not operation.only_monitors:
            raise NotYet
        if operation.once and (given := args.get("once")) is not None:
            client, seq, floor = arguments.once(given)
            if self._state.outcomes.recall(client, seq, floor) is not None:
                return
        if operation.effect in (Effect.DRAINS, Effect.SPLITS) and self._space.is_outgrown:
            self._shed_history()
        for effect in effects(self.operations, op, args):
            self._space.admit(effect)

    def _shed_history(self) -> None:
        """Draining adds to the history, which must give way if the state is ever to fit again."""
        self.writer.catch_up()
        if name := timers.shed_history(self._engine):
            self._warn_once(f"the oldest of {name!r} lapse early")
        elif timers.shed_flow(self._engine):
            self._warn_once("flows that have ended are forgotten early")
        elif name := timers.shed_history(self._engine, of_flows=True):
            self._warn_once(f"members of flows in {name!r} that have no result lapse early")

    def _warn_once(self, consequence: str) -> None:
        if consequence not in self._warned_of:
            self._warned_of.add(consequence)
            log.warning("the disk is too full to keep track of all that is done; %s", consequence)

    def _operation(self, op: str) -> Operation:
        operation = self.operations.get(op)
        if operation is None:
            raise Refusal("unknown_op", arguments.unknown("operation", op, self.operations))
        return operation

    def _run(self, session: Session, tag: int, operation: Operation, args: dict[str, Any]) -> Any:
        writer = self.writer
        writer.catch_up()
        if operation.by_service:
            return operation.run(Call(writer, session, tag), **args)
        if operation.returns_bodies:
            writer.fetcher.check_room(session)
        return operation.run(self._engine, **args)

    def _reply(self, session: Session, tag: int, op: str, error: Any, result: Any, weight: int = 0) -> None:
        if (guard := session.guard) and op in _MAY_PUBLISH:
            error = error and rights.error_as_seen_by(guard.token, error)
            result = result and rights.result_as_seen_by(guard.token, result)
        self.writer.reply(session, (tag, error, result), weight)

    def _answer(self, session: Session, tag: int, op: str, outcome: Any) -> None:
        if type(outcome) is dict:
            self._reply(session, tag, op, None, outcome)
        elif type(outcome) is Fetch:
            self.writer.fetcher.answer(session, tag, outcome)
        elif outcome is not None and type(outcome) is not Promised:
            if self._deferred >= _MOST_DEFERRED:
                outcome.close()
                raise NotYet
            self._deferred += 1
            self.writer.charge(_WEIGHT_OF_DEFERRED)
            self.writer.spawn(self._answer_later(session, tag, outcome))

    async def _answer_later(self, session: Session, tag: int, work: Coroutine[Any, Any, Result]) -> None:
        try:
            self.writer.reply(session, (tag, None, await work))
        except Refusal as refusal:
            self.writer.reply(session, (tag, refusal.error, None))
        self._deferred -= 1

    def _run_once(self, session: Session, tag: int, op: str, args: dict[str, Any]) -> None:
        operation, given = self.operations.get(op) or self._operation(op), args["once"]
        # A request that is held comes again, so its own args must stay whole.
        args = args.copy()
        del args["once"]
        if given is None:
            self._answer(session, tag, op, self._run(session, tag, operation, operation.check(args)))
            return
        if not operation.once:
            raise arguments.bad(f"`{op}` takes no `once`: only what changes state and returns no bodies does")
        client, seq, floor = arguments.once(given)
        outcomes = self._state.outcomes
        if (first := outcomes.recall(client, seq, floor)) is not None:
            self.writer.catch_up()
            outcomes.hear(client, self._state.now)
            self._reply(session, tag, op, *_first_outcome(first, seq, op, args))
            return
        checked, error = operation.check(args), None
        result: Any = None
        try:
            result = self._run(session, tag, operation, checked)
        except Refusal as refusal:
            error = refusal.error
            if error["code"] == "disk_full" and not self._space.may_grow:
                raise  # There is no room even to remember that.
        if is_promised := type(result) is Promised:
            result = result.result
        elif error is None and type(result) is not dict:
            self._answer(session, tag, op, result)  # Compacting again is harmless.
            return
        # In the same frame as its effect.
        self._engine.keep_outcome((client, seq, floor), self._pack((error, result, op, _subject(args))))
        if not is_promised:
            self._reply(session, tag, op, error, result)


def _subject(args: dict[str, Any]) -> Any:
    return args.get("queue") or args.get("topic") or args.get("name")


def _first_outcome(stored: bytes, seq: int, op: str, args: dict[str, Any]) -> tuple[Any, Any]:
    first: Outcome = decode(Outcome, msgpack.unpackb(stored))
    if first.op is not None and (first.op, first.queue) != (op, _subject(args)):
        # The queue is not named, since this token may have no right to know of it.
        what = f"`{first.op}`" + (" on another queue, topic or flow" if first.op == op else "")
        raise arguments.bad(f"seq {seq} in `once` was already used for {what}; give each request its own")
    return first.error, first.result
