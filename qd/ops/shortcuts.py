"""The commonest requests, a put, take or ack of one plain message, at a fraction of the usual cost.

A shortcut returns the result that the operation would give, or None to leave the request to it. It
refuses nothing, so no rule lives here: only conditions under which no rule could apply.
"""

from collections.abc import Callable, Sequence
from typing import Any

from qd.engine.commands.core import Result
from qd.records.parcel import BYTES_PER_BODY, Body
from qd.writer.session import Session
from qd.writer.writer import Writer

Shortcut = Callable[[Session, dict[str, Any]], Result | None]

_LARGEST_LABEL = 512


class Shortcuts:
    def __init__(self, writer: Writer, check_take: Callable[[Any], dict[str, Any]]) -> None:
        self._writer, self._engine, self._check_take = writer, writer.engine, check_take
        self._state, self._gathered = writer.engine.state, writer.engine.gathered
        self._largest_body = writer.engine.limits.body
        self._take_args: dict[str, Any] | None = None
        """The last that were checked. Consumers send the same ones again and again."""
        self._take_checked: dict[str, Any] = {}
        self._offered_position = 0
        self._offered_bodies: Sequence[Body | None] = ()
        self._offered_message: Result = {}
        self.by_op: dict[str, Shortcut] = {"put": self.put, "take": self.take, "ack": self.ack}

    def put(self, _: Session, args: dict[str, Any]) -> Result | None:
        gathered, body = self._gathered, args.get("body")
        if type(body) is bytes:
            size = len(body) + BYTES_PER_BODY
        elif type(body) is str:
            size = (len(body) if body.isascii() else 4 * len(body)) + BYTES_PER_BODY
        else:
            return None
        if len(args) != 2 or size > self._largest_body:
            return None
        name = args.get("queue")
        if (name != gathered.put_queue or size > gathered.put_room) and not self._begin_puts(name, size):
            return None
        gathered.put_room -= size
        bodies = gathered.bodies
        id_ = self._state.next_id + len(bodies)
        bodies.append(body)
        return {"ids": (id_,)}

    def _begin_puts(self, name: object, size: int) -> bool:
        engine, gathered = self._engine, self._gathered
        queue = self._state.queues.get(name) if type(name) is str else None
        if queue is None or not queue.is_plain:
            return False
        if gathered.bodies:
            self._writer.read_clock()
            engine.flush_puts()
        room = max(size, engine.tuning.parcel_bytes)
        if not engine.room.reserve(room + _LARGEST_LABEL, 0):
            return False
        gathered.any, gathered.put_queue, gathered.put_room = True, name, room
        return True

    def take(self, session: Session, args: dict[str, Any]) -> Result | None:
        # True equals 1, but is no number.
        if (args != self._take_args or bool in map(type, args.values())) and not self._learn_take(args):
            return None
        gathered = self._gathered
        taken = len(gathered.holders)
        if taken >= gathered.offered or session.transient is not gathered.transient:
            if not self._begin_takes(session):
                return None
            taken = 0
        gathered.holders.append(session.name)
        if taken + 1 == gathered.offered:
            self._writer.cache.evict(self._offered_position)
        message = self._offered_message.copy()
        message["id"], message["body"] = gathered.first_taken + taken, self._offered_bodies[taken]
        lease = self._state.next_lease + taken
        return {
            "queue": gathered.take_queue,
            "lease": lease,
            "lease_ms": gathered.lease_ms,
            "messages": (message,),
        }

    def _learn_take(self, args: dict[str, Any]) -> bool:
        name = args.get("queue")
        if args.get("max", 1) != 1 or "expire_on_close" in args or type(name) is not str:
            return False
        queue = self._state.queues.get(name)
        if queue is None or not queue.ready.pages or queue.ready.first().indexed:
            return False  # Most likely the operation will have to do it, and check the arguments again.
        self._take_args, self._take_checked = args, self._check_take(args)
        self._gathered.offered = 0
        return True

    def _begin_takes(self, session: Session) -> bool:
        writer, state, gathered = self._writer, self._state, self._gathered
        timers_are_due = writer.read_clock()
        self._engine.flush_takes()
        (name,) = self._take_checked["queue"]
        queue = state.queues.get(name)
        if queue is None or not queue.ready.pages or timers_are_due or name in writer.waiters.lines:
            return False
        settings, run = queue.settings, queue.ready.first()
        if not queue.is_plain or run.indexed or run.deliver_alone:
            return False
        if session.budget.tight:
            return False
        parcel = writer.fetcher.at_hand(run.position)
        if parcel is None or run.label_bytes > _LARGEST_LABEL:
            return False
        _, _, put_at, headers = parcel.label
        self._offered_message = {"id": 0, "body": None, "attempt": run.attempt + 1, "put_at_ms": put_at}
        if headers:
            self._offered_message["headers"] = headers
        self._offered_position, self._offered_bodies = (
            run.position,
            parcel.bodies[run.slot : run.slot + run.n],
        )
        gathered.any, gathered.transient = True, session.transient
        gathered.take_queue, gathered.first_taken, gathered.offered = name, run.id, run.n
        gathered.lease_ms = self._take_checked.get("lease_ms") or settings.lease_ms
        return True

    def ack(self, _: Session, args: dict[str, Any]) -> Result | None:
        state, acks, id_ = self._state, self._gathered.acks, args.get("lease")
        if type(id_) is not int or len(args) != 2 or id_ in acks:
            return None
        lease = state.lease(id_)
        if lease is None or len(lease.runs) != 1 or (run := lease.runs[0]).indexed:
            return None
        if args.get("all") is not True and not (
            run.n == 1 and args.get("ids") == [run.id] and type(args["ids"][0]) is int
        ):
            return None
        if not acks:
            if self._writer.read_clock():
                return None
            self._gathered.any = True
        elif state.now >= state.deadlines.soonest:
            return None
        acks[id_] = None
        return {"count": run.n}
