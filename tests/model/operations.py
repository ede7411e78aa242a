"""What each operation does to the queues and leases of the model. `reply` is the daemon's, if it is known."""

import pickle
import re
from dataclasses import dataclass

from tests.model.agreement import refuse, same
from tests.model.allowance import Bounds
from tests.model.message import Message
from tests.model.queue import Queue
from tests.support.wire import Refused

UNSEEN = 2**53  # from here up, numbers stand in for the ids and leases of a lost reply
_TIMES = {"delay_ms", "at_ms"}
_UNLEASED = "waiting", "ready", "delayed", "dead"
_COUNTS = tuple(Queue().stats())


@dataclass
class Lease:
    queue: str
    ids: list
    length_ms: int
    deadline: int


def _with_ids_of_ops(args, results):
    if "after_ops" not in args:
        return args
    earlier = [number for at in args["after_ops"] for number in results[at]["ids"]]
    rest = {name: value for name, value in args.items() if name != "after_ops"}
    return rest | {"after": [*args.get("after", ()), *earlier]}


class Operations:
    def __init__(self, wall_ms, caller):
        self.wall, self.uptime, self.caller = wall_ms, 0, caller
        self.queues = {}
        self.patterns = {}  # the `queues` of the configuration file
        self.leases = {}
        self.flows = {}
        self.sources = set()  # each queue and source that a receipt was ever sent for
        self.last_id = -1
        self.past_leases = set()
        self.next_unseen = UNSEEN

    # What the daemon chooses

    def _unseen(self):
        self.next_unseen += 1
        return self.next_unseen

    def _new_ids(self, reply, count):
        if reply is None:
            return [self._unseen() for _ in range(count)]
        same(len(reply["ids"]), count, "number of ids")
        for number in reply["ids"]:
            assert self.last_id < number < UNSEEN, f"id {number} follows {self.last_id}"
            self.last_id = number
        return list(reply["ids"])

    def _new_lease(self, reply):
        if reply is None or "lease" not in reply:
            return self._unseen()
        assert 0 <= reply["lease"] < UNSEEN and reply["lease"] not in self.past_leases, reply
        self.past_leases.add(reply["lease"])
        return reply["lease"]

    # Operations

    def _read(self, name):
        return self.queues.get(name) or Queue(self._defaults_of(name))

    def _made(self, name):
        return self.queues.setdefault(name, self._read(name))

    def _defaults_of(self, name):
        found = [it for it in self.patterns if re.fullmatch(".*".join(map(re.escape, it.split("*"))), name)]
        found.sort(key=lambda it: ("*" not in it, len(it) - it.count("*")))
        return {setting: value for it in found for setting, value in self.patterns[it].items()}

    def _save(self):
        return pickle.dumps((self.queues, self.leases, self.flows))

    def _restore(self, saved):
        self.queues, self.leases, self.flows = pickle.loads(saved)

    def _all_or_none(self, steps, results):
        """Each step is the name of a method, its reply and its arguments. Add to `results`, and return it."""
        before = self._save()
        for index, (method, reply, args) in enumerate(steps):
            try:
                results.append(getattr(self, method)(reply, **args))
            except Refused as refusal:
                self._restore(before)
                refuse(refusal.code, index=index)
            for queue in self.queues.values():
                queue.forget_keys(self.wall)
        return results

    def _add(self, reply, name, bodies, replaced=None, needs_room=True, **fields):
        queue = self._read(name)
        if bodies and needs_room and not queue.has_room(bodies, replaced):
            refuse("queue_full")
        self.queues[name] = queue
        fields = {name: queue.settings[name] for name in ("ttl_ms", "dedup_ms", "keep_ms")} | fields
        numbers = self._new_ids(reply, len(bodies))
        added = [Message(n, body, self.wall, **fields) for n, body in zip(numbers, bodies, strict=True)]
        queue.messages += added
        if added:
            queue.tenants.admit(fields.get("tenant"), self.wall)
        return queue, added

    def op_put(self, reply, queue, messages=None, replace=False, **options):
        if messages is not None:
            return self._put_each(reply, messages, {"queue": queue, "replace": replace, **options})
        origin = options.pop("origin", {})
        options |= {"stands_for" if name == "due_at_ms" else name: value for name, value in origin.items()}
        return (self._debounce if replace else self._put)(reply, queue, **options)

    def _put(self, reply, queue, body=None, bodies=None, delay_ms=0, at_ms=None, **fields):
        holder = self._read(queue).holder(fields.get("key"))
        if holder:
            return {"ids": [holder.id], "duplicate": True}
        queue, added = self._add(reply, queue, [body] if bodies is None else bodies, **fields)
        for message in added:
            queue.claim_key(message)
            queue.schedule(message, at_ms or self.wall + delay_ms, self.wall)
            message.due = at_ms or message.due
        return {"ids": [message.id for message in added]}

    def _debounce(self, reply, queue, body, delay_ms=0, at_ms=None, max_delay_ms=None, **fields):
        old = self._read(queue).find(key=fields["key"])
        old = old if old and old.state != "leased" else None
        queue, (message,) = self._add(reply, queue, [body], old, **fields)
        message.series_began = old.start_of_series() if old and not old.was_delivered else self.wall
        due = at_ms or self.wall + delay_ms
        if max_delay_ms is not None:
            due = min(due, message.series_began + max_delay_ms)
        queue.take_key_over(message)
        queue.schedule(message, due, self.wall)
        message.due = due if at_ms or delay_ms else None
        if old:
            queue.replace(old, message, self.wall)
        return {"ids": [message.id], **({"replaced": old.id} if old else {})}

    def _put_each(self, reply, messages, shared):
        if reply:
            same(len(reply["ids"]), len(messages), "number of ids")
        timeless = {name: value for name, value in shared.items() if name not in _TIMES}
        steps = (
            ("op_put", reply and {"ids": [reply["ids"][at]]}, (timeless if _TIMES & {*own} else shared) | own)
            for at, own in enumerate(messages)
        )
        results = self._all_or_none(steps, [])
        replaced = [result["replaced"] for result in results if "replaced" in result]
        return {
            "ids": [result["ids"][0] for result in results],
            "duplicates": [at for at, result in enumerate(results) if "duplicate" in result],
            **({"replaced": replaced} if replaced else {}),
        }

    def op_insert(self, reply, queue, offset, body, headers=None):
        displaced = self._read(queue).listed("ready")[offset:][:1]
        queue, (message,) = self._add(reply, queue, [body], headers=headers)
        queue.make_ready(message, self.wall)
        if displaced:
            message.priority = displaced[0].priority
            queue.move_before(message, displaced[0])
            message.is_inserted = True
        return {"ids": [message.id]}

    def _deliver(self, reply, names, most, takes_slots):
        for name in [names] if isinstance(names, str) else names:
            seen = reply and [it["id"] for it in reply["messages"] if reply["queue"] == name]
            if batch := self._read(name).deliver(most, takes_slots, seen, self.caller, self.wall):
                for queue in self.queues.values():
                    for allowance in queue.allowances():
                        allowance.note_delivery(self.wall)
                return name, batch
        return None, []

    def op_take(self, reply, queue, max=1, lease_ms=None, expire_on_close=False):
        name, batch = self._deliver(reply, queue, max, takes_slots=True)
        if not batch:
            return {"messages": []}
        lease, lease_ms = self._new_lease(reply), lease_ms or self.queues[name].settings["lease_ms"]
        self.leases[lease] = Lease(name, [message.id for message in batch], lease_ms, self.uptime + lease_ms)
        return {"messages": [m.shown() for m in batch], "queue": name, "lease": lease, "lease_ms": lease_ms}

    def op_pop(self, reply, queue, max=1):
        name, batch = self._deliver(reply, queue, max, takes_slots=False)
        return {"messages": self._hand_out(name, batch, "acked"), **({"queue": name} if batch else {})}

    def _hand_out(self, name, messages, outcome):
        """End them, and return what they were."""
        shown = [message.shown() for message in messages]
        for message in messages:
            self.queues[name].withdraw(message, outcome, self.wall)
        return shown

    def _lease(self, number):
        return self.leases.get(number) or refuse("lease_lost")

    def _settle(self, number, ids=None, all=False):
        """Take messages out of a lease, and return them by id."""
        lease = self._lease(number)
        named = set(lease.ids if all else ids)
        if not named <= set(lease.ids):
            refuse("lease_lost")
        settled = [self.queues[lease.queue].find(id=n) for n in sorted(named)]
        lease.ids = [n for n in lease.ids if n not in named]
        if not lease.ids:
            del self.leases[number]
        return settled

    def op_ack(self, reply, lease, result=None, **which):
        if result is not None and len(which.get("ids", self._lease(lease).ids)) != 1:
            refuse("bad_request")
        queue, settled = self.queues[self._lease(lease).queue], self._settle(lease, **which)
        for message in settled:
            message.result = result
            queue.end(message, "acked", self.wall)
        return {"count": len(settled)}

    def op_nack(self, reply, lease, delay_ms=None, error=None, dead=False, **which):
        queue, settled = self.queues[self._lease(lease).queue], self._settle(lease, **which)
        for message in settled:
            queue.nacked_total += 1
            message.error = error or message.error
            message.note_failure(error, self.wall)
            if queue.gives_way(message, self.wall):
                continue
            if dead or queue.is_spent(message):
                queue.kill(message, self.wall)
            else:
                wait = queue.backoff(message) if delay_ms is None else delay_ms
                queue.schedule(message, self.wall + wait, self.wall)
                message.jitter = wait // 4 if delay_ms is None else 0
        return {"count": len(settled)}

    def op_release(self, reply, lease, delay_ms=0, hold_tenant=False, **which):
        queue, settled = self.queues[self._lease(lease).queue], self._settle(lease, **which)
        for message in settled:
            self._hand_back(queue, message, delay_ms, hold_tenant)
        return {"count": len(settled)}

    def _hand_back(self, queue, message, delay_ms, hold_tenant):
        """Return whether it lives on."""
        message.attempt -= 1
        if hold_tenant and delay_ms:
            queue.tenants.hold(message.tenant, self.wall + delay_ms)
        if queue.gives_way(message, self.wall):
            return False
        message.state = "ready"
        if delay_ms:
            queue.schedule(message, self.wall + delay_ms, self.wall)
        return True

    def op_progress(self, reply, lease, id, value):
        if id not in self._lease(lease).ids:
            refuse("lease_lost")
        self.queues[self._lease(lease).queue].find(id=id).progress = value
        return {}

    def op_extend(self, reply, lease, lease_ms):
        lease = self._lease(lease)
        lease.length_ms, lease.deadline = lease_ms, self.uptime + lease_ms
        return {"lease_ms": lease_ms}

    def _lease_over(self, message):
        return next(number for number, lease in self.leases.items() if message.id in lease.ids)

    def op_cancel(self, reply, queue, force=False, must=False, **target):
        message = self._read(queue).find(**target)
        state = message and message.state
        cancelled = state in _UNLEASED or (force and state == "leased")
        if must and not cancelled:
            refuse("not_found")
        if cancelled:
            if state == "leased":
                self._settle(self._lease_over(message), [message.id])
            self.queues[queue].withdraw(message, "cancelled", self.wall)
        return {
            "cancelled": cancelled,
            "state": state,
            "attempt": message and message.attempt,
            "delivered": message is not None and message.was_delivered,
        }

    def op_reschedule(self, reply, queue, delay_ms=None, at_ms=None, priority=None, **target):
        message = self._read(queue).find(**target)
        state = message and message.state
        if state in ("ready", "delayed"):
            if (at_ms or self.wall + (delay_ms or 0)) > self.wall or priority not in (None, message.priority):
                self.queues[queue].keep_place(message)
            if priority is not None:
                message.priority = priority
            if at_ms or delay_ms is not None:
                self.queues[queue].reschedule(message, at_ms or self.wall + delay_ms, self.wall)
        return {"rescheduled": state in ("ready", "delayed"), "state": state}

    def op_atomic(self, reply, ops):
        results = []
        steps = (
            (f"op_{op}", reply and reply["results"][at], _with_ids_of_ops(args, results))
            for at, (op, args) in enumerate(ops)
        )
        return {"results": self._all_or_none(steps, results)}

    def inspected(self, message):
        if message.state != "leased":
            return message.shown()
        left = self.leases[self._lease_over(message)].deadline - self.uptime
        return {**message.shown(), "holder": message.holder, "deadline_at_ms": self.wall + left}

    def op_peek(self, reply, queue, state="ready", offset=0, max=1):
        return {"messages": [self.inspected(m) for m in self._read(queue).listed(state)[offset:][:max]]}

    def op_get(self, reply, queue, wait_ms=0, id=None, key=None):
        queue = self._read(queue)
        message = queue.find(id, key) or (key and queue.last_kept(key)) or refuse("not_found")
        if wait_ms and not message.is_kept and message.state != "dead":
            refuse("bad_request")
        return {"message": self.inspected(message) | message.story(), "state": message.state}

    def op_remove(self, reply, queue, offset, max=1):
        removed = self._read(queue).listed("ready")[offset:][:max]
        return {"messages": self._hand_out(queue, removed, "cancelled")}

    def op_purge(self, reply, queue, state, ids=None):
        if ids is not None and state == "done":
            refuse("bad_request")
        queue, states = self._read(queue), _UNLEASED if state == "all" else (state,)
        purged = [message for message in queue.everything() if message.state in states]
        if ids is not None:
            purged = sorted((message for message in purged if message.id in ids), key=lambda it: it.id)
        for message in purged:
            if state == "done":
                queue.history.messages.remove(message)
            elif ids is not None:
                queue.keep_place(message)
                queue.drop(message, self.wall)
            else:
                queue.purge(message, self.wall)
        return {"count": len(purged)}

    def op_redrive(self, reply, queue, ids=(), all=False):
        revived = [message for message in self._read(queue).listed("dead") if all or message.id in ids]
        for message in revived:
            self.queues[queue].revive(message, self.wall)
        return {"count": len(revived)}

    def op_configure(self, reply, queue, settings=None, tenant=None, reset=False, lift_hold=False):
        queue = self._made(queue)
        return {"settings": queue.configure(settings or {}, tenant, reset, lift_hold, self.wall)}

    def op_tenants(self, reply, queue, order="name", after="", max=100):
        seen = reply["tenants"] if reply else []
        return {"tenants": self._read(queue).tenants.listing(order, after, max, seen, self.wall)}

    def op_delete(self, reply, queue):
        self.leases = {number: lease for number, lease in self.leases.items() if lease.queue != queue}
        return {"count": len(self.queues.pop(queue, Queue()).messages)}

    def op_stats(self, reply, queue=None):
        queues = self.queues.values() if queue is None else [self._read(queue)]
        each, counts = [it.stats() for it in queues], [it.tenants.count() for it in queues]
        tenants = Bounds(sum(it.least for it in counts), sum(it.most for it in counts))
        sums = {name: sum(stats[name] for stats in each) for name in _COUNTS}
        late = max([it.late_ms(self.wall) for queue in queues for it in queue.schedules.values()], default=0)
        return sums | {"tenants": tenants.adopt(reply and reply["tenants"]), "schedule_late_ms": late}

    def op_hello(self, reply, version, name=None):
        if version != 1:
            refuse("unsupported_version")
        self.caller = name or self.caller
        return {"version": 1}

    def op_ping(self, reply):
        return {}

    def op_compact(self, reply):
        return {}
