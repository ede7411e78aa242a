"""The way of the common job: a put, take or ack of one message, with or without `once`.

The table checks a request argument by argument and the engine is ready for anything, which costs several
times what a job needs. These functions know the usual requests by their shape, and serve them where no rule
could stand in the way. They refuse nothing: in any doubt they return False, and the table's row decides.

Each line here is paid for by every job. `python -m bench profile` shows what it costs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack

from qd.engine.commands.core import Result
from qd.engine.commands.producing import PARCEL_OVERHEAD, options_of
from qd.engine.state.queue import Queue
from qd.ops.table import Operation
from qd.records.parcel import BYTES_PER_BODY, Body
from qd.writer.fetching import SMALL_BYTES, message_of
from qd.writer.session import Session, Taker, Terms
from qd.writer.writer import Writer

_BYTES_IN_CHARACTER = 4
"""At most."""
_BYTES_AROUND_CHARACTER = 2
"""At most, in packed headers."""
_LONGEST_HEADERS = 1024
_JOB_ARGUMENTS = frozenset(("queue", "body", "headers", "key", "group", "once"))


class Express:
    def __init__(self, writer: Writer, operations: Mapping[str, Operation]) -> None:
        engine, limits = writer.engine, writer.engine.limits
        self._writer, self._engine, self._waiters, self._batch = writer, engine, writer.waiters, writer.batch
        self._state, self._queues, self._outcomes = engine.state, engine.state.queues, engine.state.outcomes
        self._gathered, self._take_row, self._packer = engine.gathered, operations["take"], msgpack.Packer()
        longest_headers = min(
            _LONGEST_HEADERS, limits.headers // _BYTES_IN_CHARACTER, engine.tuning.parcel_bytes // 4
        )
        self._longest_headers = longest_headers
        self._beside_body = (
            PARCEL_OVERHEAD + (_BYTES_IN_CHARACTER + _BYTES_AROUND_CHARACTER) * longest_headers
        )
        self._longest_key = limits.key // _BYTES_IN_CHARACTER
        self._largest_body = min(SMALL_BYTES, limits.body)
        self._offered_to: Terms | None = None
        self._offered_bodies: Sequence[Body | None] = ()
        self._offered_message: Result = {}
        self._offered_position = self._offered_weight = 0

    def put(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        try:
            queue = self._queues[args["queue"]]  # One that exists has a valid name.
            raw = body = args["body"]
        except (KeyError, TypeError):
            return False
        if type(body) is not bytes:
            if type(body) is not str:
                return False
            raw = body.encode()
        if len(args) == 2:
            id_ = self._put_bare(queue, body, raw)
        elif "once" not in args:
            id_ = self._put_job(queue, body, raw, args, 2)
        elif self._outcomes.is_next(args["once"]):
            id_ = (
                self._put_job(queue, body, raw, args, 3)
                if len(args) > 3
                else self._put_bare(queue, body, raw)
            )
        else:
            return False
        if not id_:
            return False
        result = {"ids": (id_,)}
        if "once" in args:
            self._engine.keep_outcome(args["once"], self._packer.pack((None, result, "put", queue.name)))
        self._writer.reply(session, (tag, None, result))
        return True

    def _put_bare(self, queue: Queue, body: Body, raw: bytes) -> int:
        """Those that come one after the other share a parcel and a record. Return the id, or 0."""
        gathered, size = self._gathered, len(raw) + BYTES_PER_BODY
        if queue is not gathered.put_queue or size > gathered.put_room:
            room = min(self._engine.tuning.parcel_bytes, self._engine.limits.body)
            if not queue.is_plain or queue.name in self._waiters.lines or 2 * size > room:
                return self._put_job(queue, body, raw, {}, 0)
            if gathered.put_queue or not self._batch.weight:
                self._writer.catch_up()
            if not self._engine.room.reserve(room + PARCEL_OVERHEAD, 0):
                return 0
            gathered.uses_numbers, gathered.put_queue, gathered.put_room = True, queue, room
        gathered.put_room -= size
        id_ = self._state.next_id + len(gathered.bodies)
        gathered.bodies.append(body)
        return id_

    def _put_job(self, queue: Queue, body: Body, raw: bytes, args: dict[str, Any], known: int) -> int:
        """It gets a parcel of its own, and goes straight to a waiter if it can. Return the id, or 0.

        `known` is how many of the arguments have been checked.
        """
        headers, size = None, len(raw)
        if "headers" in args:
            headers, known = args["headers"], known + 1
            try:
                if not 0 < len("".join([*headers, *headers.values()])) <= self._longest_headers:
                    return 0
            except (TypeError, AttributeError):
                return 0
        self._writer.keep_up()
        engine = self._engine
        if (
            not queue.is_plain
            or size > self._largest_body
            or not engine.room.reserve(size + self._beside_body, 0)
        ):
            return 0
        if len(args) == known and not queue.configured:
            options, taker = None, self._waiters.first_for(queue)
        elif self._has_free_key(queue, args):
            group = args.get("group")
            options = options_of(engine, queue, args.get("key"), group)
            is_blocked = group and queue.name in self._waiters.lines and queue.group_heads.find(group)
            taker = None if is_blocked else self._waiters.first_for(queue)
        else:
            return 0
        state, name, wall = self._state, queue.name, engine.wall
        id_ = state.next_id
        stored = self._batch.add_single((name, id_, wall, headers), body, raw, taker is None)
        if taker is None:
            engine.emit("put", name, id_, wall, stored, options)
            return id_
        session, lease, lease_ms = (
            taker.session,
            state.next_lease,
            taker.terms.lease_ms or queue.settings.lease_ms,
        )
        engine.emit(
            "hand_over", name, id_, wall, stored, options, lease, lease_ms, taker.holder, session.transient
        )
        message = message_of(state.leases[lease].runs[0], body, wall, headers)
        result = {"queue": name, "lease": lease, "lease_ms": lease_ms, "messages": (message,)}
        self._writer.reply(session, (taker.tag, None, result), size)
        return id_

    def _has_free_key(self, queue: Queue, args: dict[str, Any]) -> bool:
        """Whether its only options are a sound key and group, of which no message holds the key."""
        if not _JOB_ARGUMENTS.issuperset(args):
            return False
        key = args.get("key")
        for text in key, args.get("group"):
            if text is not None and (type(text) is not str or not 0 < len(text) <= self._longest_key):
                return False
        return not (key and queue.keys.find(key))

    def take(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        # A worker sends the same take again and again. Equal values are not enough, since True equals 1.
        shape = args, [*args, *map(type, args.values())]
        if shape != session.last_take:
            if "once" in args:
                return False
            session.terms, session.last_take = Terms(**self._take_row.check(args)), shape
        terms, gathered = session.terms, self._gathered
        if not gathered.offered or terms != self._offered_to or session.transient != gathered.transient:
            self._writer.keep_up()
            for name in terms.queue:
                queue = self._queues.get(name)
                if queue is not None and (queue.ready.pages or queue.detached or queue.expiring.pages):
                    break
            else:
                if not terms.wait_ms or session.ended:
                    return False
                self._waiters.enlist(
                    Taker(session, tag, terms, session.name, self._state.now + terms.wait_ms)
                )
                return True
            if not self._offer(session, terms, queue):
                self._writer.catch_up()
                self._waiters.take(session, tag, terms, session.name)
                return True
        taken, message = len(gathered.holders), self._offered_message.copy()
        message["id"], message["body"] = gathered.first_taken + taken, self._offered_bodies[taken]
        gathered.holders.append(session.name)
        gathered.offered -= 1
        if not gathered.offered:
            self._writer.cache.evict(self._offered_position)
        result = {
            "queue": gathered.take_queue,
            "lease": self._state.next_lease + taken,
            "lease_ms": gathered.lease_ms,
            "messages": (message,),
        }
        self._writer.reply(session, (tag, None, result), self._offered_weight)
        return True

    def _offer(self, session: Session, terms: Terms, queue: Queue) -> bool:
        """Let takes on these terms have the queue's first run, if nothing and nobody is in their way."""
        if terms.max != 1 or terms.expire_on_close or not queue.is_plain or queue.expiring.pages:
            return False
        if queue.name in self._waiters.lines or session.budget.tight:
            return False
        run, gathered = queue.ready.first(), self._gathered
        if (parcel := self._writer.fetcher.at_hand(run)) is None:
            return False
        _, _, put_at, headers = parcel.label
        self._offered_message = message_of(run, None, put_at, headers)
        self._offered_bodies = parcel.bodies[run.slot : run.slot + run.n]
        self._offered_position = run.position if run.slot + run.n == len(parcel.bodies) else 0
        self._offered_weight = run.size // run.n + run.label_bytes
        # A queue that it names earlier may get a message at any time.
        self._offered_to = terms if terms.queue[0] == queue.name else None
        gathered.uses_numbers, gathered.transient = True, session.transient
        gathered.take_queue, gathered.first_taken, gathered.offered = queue.name, run.id, run.n
        gathered.lease_ms = terms.lease_ms or queue.settings.lease_ms
        return True

    def ack(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        """Of a whole lease that holds one run."""
        state, acks = self._state, self._gathered.acks
        try:
            id_ = args["lease"]
            (run,) = self._queues[state.leases[id_].queue].leased.leases[id_].runs
            if "ids" in args:
                (only,) = ids = args["ids"]
                if type(ids) is not list or type(only) is not int or only != run.id or run.n != 1:
                    return False
            elif args["all"] is not True:
                return False
            if len(args) > 2 and (len(args) > 3 or not self._outcomes.is_next(args["once"])):
                return False
        except (KeyError, TypeError, ValueError):
            return False
        if type(id_) is not int or id_ in acks:
            return False
        if run.indexed or not self._batch.weight:
            self._writer.keep_up()
            if id_ not in state.leases:
                return False
        if state.now >= state.deadlines.soonest:
            return False
        if run.indexed:
            self._engine.emit("ack", id_, None)  # It may free a key, or the next of a group.
        else:
            acks[id_] = None
        result = {"count": run.n}
        if len(args) > 2:
            self._engine.keep_outcome(args["once"], self._packer.pack((None, result, "ack", None)))
        self._writer.reply(session, (tag, None, result))
        return True
