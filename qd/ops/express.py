"""The way of the common job: a put, take or ack of one message, with or without `once`.

The table checks a request argument by argument and the engine is ready for anything, which costs several
times what a job needs. These functions know the usual requests by their shape, and serve them where no rule
could stand in the way. They have no refusal of their own: in any doubt they return False, and the table's
row decides.

Each line here is paid for by every job. `python -m bench profile` shows what it costs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack

from qd.engine.commands.core import Result
from qd.engine.commands.producing import PARCEL_OVERHEAD, options_of
from qd.engine.commands.rotation import first_in_turn
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import ID_LIMIT
from qd.ops.arguments import LONGEST_MS, NAME_BYTES
from qd.ops.operation import Operation
from qd.records.parcel import BYTES_PER_BODY, Body
from qd.records.position import Ref
from qd.writer.delays import MOST_SINGLES
from qd.writer.fetching import SMALL_BYTES
from qd.writer.messages import message_of
from qd.writer.session import Session, Taker, Terms
from qd.writer.writer import Writer

_BYTES_IN_CHARACTER = 4
"""At most, as is the next."""
_BYTES_IN_PACKED_CHARACTER = 6
_LONGEST_HEADERS = 1024
_LONGEST_TENANT = NAME_BYTES // _BYTES_IN_CHARACTER
_MOST_QUEUES = 32
"""In a take that a connection remembers."""
_JOB_ARGUMENTS = frozenset(
    ("queue", "body", "headers", "key", "group", "keep_ms", "max_attempts", "tenant", "once")
)
_ACKED_ONE = {"count": 1}
_OUTCOME_OF_ACKED_ONE = msgpack.packb((None, _ACKED_ONE, "ack", None))


def _is_free(queue: Queue, name: str) -> bool:
    """Whether a new message of this tenant is its next, and needs no more than a slot that is there."""
    if (tenants := queue.tenants) is None or (tenant := tenants.by_name.get(name)) is None:
        return not queue.settings.tenant_rate_per_s
    return not (tenant.ready or tenants.rate_of(tenant) or tenants.held_by(tenant))


class Express:
    def __init__(self, writer: Writer, operations: Mapping[str, Operation]) -> None:
        engine, limits = writer.engine, writer.engine.limits
        self._writer, self._engine, self._waiters, self._batch = writer, engine, writer.waiters, writer.batch
        self._state, self._queues, self._outcomes = engine.state, engine.state.queues, engine.state.outcomes
        self._gathered, self._take_row, self._packer = engine.gathered, operations["take"], msgpack.Packer()
        self._delays, self._visited_at = writer.waiters.delays, writer.waiters.visited_at
        self._singles = self._delays.singles
        self._shared_bytes = min(engine.tuning.parcel_bytes, limits.body)
        self._largest_body = min(SMALL_BYTES, limits.body)
        self._longest_key = limits.key // _BYTES_IN_CHARACTER
        header_bytes = min(limits.headers, engine.tuning.parcel_bytes)
        self._longest_headers = min(_LONGEST_HEADERS, header_bytes // _BYTES_IN_CHARACTER)
        self._beside_body = PARCEL_OVERHEAD + _BYTES_IN_PACKED_CHARACTER * self._longest_headers
        self._offered_to: Terms | None = None
        self._offered_bodies: Sequence[Body | None] = ()
        self._offered_message: Result = {}
        self._offered_position = self._offered_weight = 0

    def put(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        once = None
        if "body" not in args or ("once" in args and not self._outcomes.is_next(once := args["once"])):
            return False
        further = len(args) - (3 if once else 2)
        if not (id_ := (not further and self._put_bare(args)) or self._put_job(args, further)):
            return False
        result = {"ids": (id_,)}
        if once:
            self._engine.keep_outcome(once, self._packer.pack((None, result, "put", args["queue"])))
        self._writer.reply(session, (tag, None, result))
        return True

    def _put_bare(self, args: dict[str, Any]) -> int:
        """Those that come one after the other share a parcel and a record. Return the id, or 0."""
        gathered, body = self._gathered, args["body"]
        if type(body) is bytes:
            size = len(body) + BYTES_PER_BODY
        elif type(body) is str:
            size = len(body.encode()) + BYTES_PER_BODY
        else:
            return 0
        name = args.get("queue")
        if (size > gathered.put_room or name != gathered.put_queue) and not self._begin_parcel(name, size):
            return 0
        gathered.put_room -= size
        id_ = self._state.next_id + len(gathered.bodies)
        gathered.bodies.append(body)
        return id_

    def _begin_parcel(self, name: object, size: int) -> bool:
        gathered = self._gathered
        if type(name) is not str or name in self._waiters.lines or 2 * size > self._shared_bytes:
            return False
        if gathered.bodies or not self._batch.weight:
            self._writer.catch_up()
        queue, room = self._queues.get(name), self._shared_bytes
        if queue is None or not queue.is_plain or not self._engine.room.reserve(room + PARCEL_OVERHEAD, 0):
            return False
        gathered.uses_numbers, gathered.put_queue, gathered.put_room = True, name, room
        return True

    def _put_job(self, args: dict[str, Any], further: int) -> int:
        """It gets a parcel of its own, and goes straight to a waiter if it can. Return the id, or 0.

        `further` is the number of its arguments beside queue, body and once.
        """
        self._writer.keep_up()
        headers = options = None
        try:
            queue = self._queues[name := args["queue"]]  # One that exists has a valid name.
            raw = body = args["body"]
            if type(body) is not bytes:
                raw = str.encode(body)
            if "headers" in args:
                headers, further = args["headers"], further - 1
                if not 0 < len("".join([*headers, *headers.values()])) <= self._longest_headers:
                    return 0
        except (KeyError, TypeError, AttributeError):
            return 0
        engine, batch, state, size = self._engine, self._batch, self._state, len(raw)
        if not queue.is_plain or size > self._largest_body:
            return 0
        if batch.end + size + self._beside_body > batch.reserved_to and not self._reserve(size):
            return 0
        is_awaited = name in state.watched
        if further or queue.configured:
            if further and not self._has_usual_options(queue, args):
                return 0
            key, group, tenant = args.get("key"), args.get("group"), args.get("tenant")
            options = options_of(
                engine, queue, key, group, args.get("keep_ms"), args.get("max_attempts"), tenant
            )
            if is_awaited and group:
                is_awaited = not queue.group_heads.find(group)
            if is_awaited and tenant:
                is_awaited = _is_free(queue, tenant)
        id_, wall = state.next_id, engine.wall
        taker = self._waiters.first_for(queue) if is_awaited else None
        stored = batch.add_single((name, id_, wall, headers), body, raw, taker is None)
        if taker is None:
            engine.emit("put", name, id_, wall, stored, options)
            return id_
        lease_ms = taker.terms.lease_ms or queue.settings.lease_ms
        session, lease = taker.session, state.next_lease
        run = engine.hand_over(name, id_, stored, options, lease, lease_ms, taker.holder, session.transient)
        self._delays.handed_over += 1
        messages = (message_of(run, body, wall, headers),)
        result = {"queue": name, "lease": lease, "lease_ms": lease_ms, "messages": messages}
        self._writer.reply(session, (taker.tag, None, result), size)
        return id_

    def _reserve(self, size: int) -> bool:
        """And enough for the next few jobs as well."""
        return self._engine.room.reserve(size + 2 * self._beside_body, 0)

    def _has_usual_options(self, queue: Queue, args: dict[str, Any]) -> bool:
        """Whether it has only those of a job, they are sound, and no message holds its key."""
        if not _JOB_ARGUMENTS.issuperset(args):
            return False
        if "keep_ms" in args and not (type(keep_ms := args["keep_ms"]) is int and 0 <= keep_ms <= LONGEST_MS):
            return False
        if "max_attempts" in args and not (
            type(most := args["max_attempts"]) is int and 0 <= most < ID_LIMIT
        ):
            return False
        if "group" in args and not (
            type(group := args["group"]) is str and 0 < len(group) <= self._longest_key
        ):
            return False
        if "tenant" in args and not (
            type(tenant := args["tenant"]) is str
            and 0 < len(tenant) <= _LONGEST_TENANT
            and tenant.isprintable()
        ):
            return False
        if "key" not in args:
            return True
        return (
            type(key := args["key"]) is str and 0 < len(key) <= self._longest_key and not queue.keys.find(key)
        )

    def take(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        # A worker sends the same take again and again.
        if (args != session.last_take or session.ambiguous_types) and not self._learn_take(session, args):
            return False
        terms, gathered = session.terms, self._gathered
        if not gathered.offered or terms != self._offered_to or session.transient != gathered.transient:
            if gathered.holders:
                self._engine.flush_takes()
            # Puts may go on gathering behind what is ready. Cutting their runs short would slow every take.
            queue = self._queues.get(terms.queue[0]) if gathered.bodies else None
            if not (queue and queue.ready.pages and not queue.tenanted.pages):
                self._writer.keep_up()
            for name in terms.queue:
                queue = self._queues.get(name)
                if queue is not None and (
                    queue.ready.pages or queue.tenanted.pages or queue.detached or queue.expiring.pages
                ):
                    break
            else:
                if not terms.wait_ms or session.ended:
                    return False
                self._waiters.enlist(
                    Taker(session, tag, terms, session.name, self._state.now + terms.wait_ms)
                )
                return True
            if queue.tenanted.pages and self._take_in_turn(session, tag, terms, queue):
                return True
            if queue.tenanted.pages or not self._offer(session, terms, queue):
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

    def _learn_take(self, session: Session, args: dict[str, Any]) -> bool:
        """Check it, unless it is the last one after all. Equal values do not tell, since True equals 1."""
        types = [*args, *map(type, args.values())]
        if types != session.ambiguous_types or args != session.last_take:
            if "once" in args or "forward" in args:
                return False
            if type(names := args.get("queue")) is list and len(names) > _MOST_QUEUES:
                return False
            session.terms, session.last_take = Terms(**self._take_row.check(args)), args
            session.ambiguous_types = types if 0 in args.values() or 1 in args.values() else None
            self._waiters.note_consumer(session, session.terms)
        return True

    def _is_unhindered(self, session: Session, terms: Terms, queue: Queue) -> bool:
        """Whether it takes one message, and nothing and nobody is in its way."""
        if terms.max != 1 or terms.expire_on_close or not queue.is_plain or queue.expiring.pages:
            return False
        return not (queue.name in self._waiters.lines or session.budget.tight)

    def _take_in_turn(self, session: Session, tag: int, terms: Terms, queue: Queue) -> bool:
        """Each of these has a record of its own, since the next is another tenant's."""
        engine, tenants, name = self._engine, queue.tenants, queue.name
        if not (tenants and self._is_unhindered(session, terms, queue)):
            return False
        run = first_in_turn(engine, queue, tenants)
        if run is None or (parcel := self._writer.fetcher.at_hand(run)) is None:
            return False
        engine.log_rate_time(queue)
        lease, lease_ms, wall = self._state.next_lease, terms.lease_ms or queue.settings.lease_ms, engine.wall
        engine.emit("take", name, ((run.id, 1),), lease, lease_ms, session.name, session.transient, wall)
        self._delays.note(wall - run.ready_at, 1)
        self._visited_at[name] = self._state.now
        if run.slot + 1 == len(parcel.bodies):
            self._writer.cache.evict(run.position)
        _, _, put_at, headers = parcel.label
        messages = (message_of(run.taken(wall), parcel.bodies[run.slot], put_at, headers),)
        result = {"queue": name, "lease": lease, "lease_ms": lease_ms, "messages": messages}
        self._writer.reply(session, (tag, None, result), run.size // run.n + run.label_bytes)
        return True

    def _offer(self, session: Session, terms: Terms, queue: Queue) -> bool:
        """Let takes on these terms have the queue's first run."""
        if not self._is_unhindered(session, terms, queue):
            return False
        run, gathered = queue.ready.first(), self._gathered
        if (parcel := self._writer.fetcher.at_hand(run)) is None:
            return False
        _, _, put_at, headers = parcel.label
        gathered.taken_at = wall = self._engine.wall
        self._offered_message = message_of(run.taken(wall) if run.indexed else run, None, put_at, headers)
        self._offered_bodies = parcel.bodies[run.slot : run.slot + run.n]
        self._offered_position = run.position if run.slot + run.n == len(parcel.bodies) else 0
        self._offered_weight = run.size // run.n + run.label_bytes
        # A queue that it names earlier may get a message at any time.
        self._offered_to = terms if terms.queue[0] == queue.name else None
        gathered.uses_numbers, gathered.transient = True, session.transient
        gathered.take_queue, gathered.first_taken, gathered.offered = queue.name, run.id, run.n
        gathered.lease_ms = terms.lease_ms or queue.settings.lease_ms
        if run.n > 1:
            self._delays.note_offer(wall - run.ready_at, gathered.holders)
        else:
            self._singles.append(wall - run.ready_at)
            if len(self._singles) == MOST_SINGLES:
                self._delays.count_singles()
        self._visited_at[queue.name] = self._state.now
        return True

    def ack(self, session: Session, tag: int, args: dict[str, Any]) -> bool:
        """Of a lease that holds one message."""
        state, acks, once = self._state, self._gathered.acks, None
        try:
            id_ = args["lease"]
            (run,) = self._queues[state.leases[id_].queue].leased.leases[id_].runs
            if "ids" in args:
                if args["ids"] != [run.id] or type(args["ids"][0]) is not int:
                    return False
            elif args["all"] is not True:
                return False
            further = len(args) - (3 if "result" in args else 2)
            if further and (further > 1 or not self._outcomes.is_next(once := args["once"])):
                return False
        except (KeyError, TypeError, ValueError):
            return False
        if type(id_) is not int or id_ in acks or run.n != 1:
            return False
        if (is_urgent := run.indexed) and run.flow:
            # Its dependants are freed later in any case.
            is_urgent = bool(run.key or run.group or run.tenant or "result" in args)
        if is_urgent or not self._batch.weight:
            if acks and run.keep_ms:
                self._engine.flush()  # Members that were acked before it come before it in the history.
            self._writer.keep_up()
            if id_ not in state.leases:
                return False
        if state.now >= state.deadlines.soonest:
            return False
        if "result" in args:
            if not (run.keep_ms and (result := self._attach(args["result"]))):
                return False
            self._engine.ack(id_, result)
        elif is_urgent:
            # It may free a key or the next of a group, or be awaited.
            self._engine.ack(id_, None)
        else:
            acks[id_] = None
        if once:
            self._engine.keep_outcome(once, _OUTCOME_OF_ACKED_ONE)
        self._writer.reply(session, (tag, None, _ACKED_ONE))
        return True

    def _attach(self, result: object) -> Ref | None:
        """Store a small result, if there is room."""
        if (
            not isinstance(result, str | bytes)
            or (size := _BYTES_IN_CHARACTER * len(result)) > self._largest_body
        ):
            return None
        batch = self._batch
        if batch.end + size + self._beside_body > batch.reserved_to and not self._reserve(size):
            return None
        return batch.add_attachment(result)
