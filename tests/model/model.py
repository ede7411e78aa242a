"""The protocol as plain lists and dicts, written to be obviously right. It shares no code with qd.

    model = Model(wall_ms)
    model.check(daemon.call, "put", queue="q", body="b")  # runs it on both and compares the outcomes
    model.advance(ms), model.step_wall(ms), model.restart()
    verify(model, daemon.call)                            # from verify.py: compares the whole state

Requests must be well formed, must not wait, and must fit one frame. What the daemon may choose (ids, leases,
jitter, how full a rate's bucket starts) is checked against its bounds and then adopted. For a request whose
reply was lost, `apply` it to a `copy`: the daemon must then pass `verify` against one of the two.
"""

import pickle
from dataclasses import dataclass, field

from tests.model.queue import STATES, Message, Queue
from tests.support.wire import Refused

UNSEEN = 2**53  # from here up, numbers stand in for the ids and leases of a lost reply


def refuse(code, **more):
    raise Refused({"code": code, "message": "as the model expects", **more})


def outcome(call, /, *args, **named):
    """A result, or an error less its wording."""
    try:
        return call(*args, **named)
    except Refused as refusal:
        return {"refused": refusal.code, "index": refusal.error.get("index")}


def same(actual, expected, what):
    assert actual == expected, f"{what}\n  daemon: {actual}\n  model:  {expected}"


def agree(actual, expected, what):
    """Like `same`, but a result may have further keys, and the daemon words some fields of a message."""
    if "messages" in expected and "messages" in actual:
        actual = {**actual, "messages": [comparable(message) for message in actual["messages"]]}
    if "message" in expected and "message" in actual:
        actual = {**actual, "message": comparable(actual["message"])}
    telling = {*expected, "refused", "duplicate", "lease"}
    same({key: value for key, value in actual.items() if key in telling}, expected, what)


def comparable(message):
    message = {key: value for key, value in message.items() if key not in ("holder", "lease")}
    if "lease" in message.get("error", ""):
        message["error"] = "lease"
    return message


@dataclass
class Lease:
    queue: str
    ids: list
    length_ms: int
    deadline: int


@dataclass
class Client:
    floor: int = 0
    outcomes: dict = field(default_factory=dict)
    requests: dict = field(default_factory=dict)  # the op and the queue of each seq


class Model:
    def __init__(self, wall_ms):
        self.wall = wall_ms
        self.uptime = 0
        self.queues = {}
        self.leases = {}
        self.clients = {}
        self.last_id = -1
        self.past_leases = set()
        self.next_unseen = UNSEEN

    def copy(self):
        return pickle.loads(pickle.dumps(self))

    def check(self, call, op, /, **args):
        """Run a request on the daemon and the model, compare, and return the daemon's `outcome`."""
        actual = outcome(call, op, **args)
        self.compare(op, args, actual)
        self.learn_jitter(call)
        return actual

    def compare(self, op, args, actual):
        """Apply a request whose `outcome` on the daemon is known."""
        if op == "atomic" and "refused" not in actual:
            same(len(actual["results"]), len(args["ops"]), "results of atomic")
        agree(actual, outcome(self.apply, op, args, None if "refused" in actual else actual), f"{op} {args}")

    def apply(self, op, args, reply=None):
        """Return the right result or raise `Refused`, taking the daemon's choices from its `reply`."""
        args = {name: value for name, value in args.items() if value is not None}
        try:
            if "once" in args:
                return self._once(*args.pop("once"), op, args, reply)
            return getattr(self, f"op_{op}")(reply, **args)
        finally:
            self._run_timers()

    def _once(self, name, seq, floor, op, args, reply):
        client = self.clients.setdefault(name, Client())
        if seq < client.floor:
            refuse("outcome_unknown")
        if client.requests.setdefault(seq, (op, args.get("queue"))) != (op, args.get("queue")):
            refuse("bad_request")
        if seq not in client.outcomes:
            client.outcomes[seq] = outcome(self.apply, op, args, reply)
            client.floor = max(client.floor, floor)
        first = client.outcomes[seq]
        if "refused" in first:
            refuse(first["refused"], index=first["index"])
        return first

    def learn_jitter(self, call):
        for name, queue in self.queues.items():
            for message in queue.messages:
                if message.state == "delayed" and message.jitter:
                    due = (
                        outcome(call, "get", queue=name, id=message.id).get("message", {}).get("due_at_ms", 0)
                    )
                    assert message.due - message.jitter <= due <= message.due, f"backoff to {due}: {message}"
                    message.due, message.jitter = due, 0

    # Time

    def advance(self, ms):
        self.uptime += ms
        for queue in self.queues.values():
            queue.refill(ms)
        self.step_wall(ms)

    def step_wall(self, ms):
        self.wall += ms
        self._run_timers()

    def restart(self):
        for lease in self.leases.values():
            lease.deadline = self.uptime + lease.length_ms
        for queue in self.queues.values():
            queue.forget_allowance()

    def _run_timers(self):
        for number, lease in sorted(self.leases.items(), key=lambda item: (item[1].deadline, item[0])):
            if lease.deadline <= self.uptime:
                for message in self._settle(number, all=True):
                    self.queues[lease.queue].time_out(message)
        for queue in self.queues.values():
            queue.run_timers(self.wall)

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
        return self.queues.get(name) or Queue()

    def _add(self, reply, name, bodies, **fields):
        queue = self._read(name)
        if not queue.has_room(bodies):
            refuse("queue_full")
        self.queues[name] = queue
        fields = {"ttl_ms": queue.settings["ttl_ms"], "dedup_ms": queue.settings["dedup_ms"], **fields}
        numbers = self._new_ids(reply, len(bodies))
        added = [Message(n, body, self.wall, **fields) for n, body in zip(numbers, bodies, strict=True)]
        queue.messages += added
        return queue, added

    def op_put(self, reply, queue, body=None, bodies=None, delay_ms=0, at_ms=None, **fields):
        holder = self._read(queue).holder(fields.get("key"))
        if holder:
            return {"ids": [holder.id], "duplicate": True}
        queue, added = self._add(reply, queue, [body] if bodies is None else bodies, **fields)
        for message in added:
            queue.claim_key(message)
            queue.schedule(message, at_ms or self.wall + delay_ms, self.wall)
            message.due = at_ms or message.due
        return {"ids": [message.id for message in added]}

    def op_insert(self, reply, queue, offset, body, headers=None):
        displaced = self._read(queue).listed("ready")[offset:][:1]
        queue, (message,) = self._add(reply, queue, [body], headers=headers)
        queue.make_ready(message, self.wall)
        if displaced:
            message.priority = displaced[0].priority
            queue.messages.remove(message)
            queue.messages.insert(queue.messages.index(displaced[0]), message)
        return {"ids": [message.id]}

    def _deliver(self, reply, names, most):
        for name in [names] if isinstance(names, str) else names:
            seen = None if reply is None else len(reply["messages"]) * (reply.get("queue") == name)
            if batch := self._read(name).deliver(most, seen):
                return name, batch
        return None, []

    def op_take(self, reply, queue, max=1, lease_ms=None, expire_on_close=False):
        name, batch = self._deliver(reply, queue, max)
        if not batch:
            return {"messages": []}
        lease, lease_ms = self._new_lease(reply), lease_ms or self.queues[name].settings["lease_ms"]
        self.leases[lease] = Lease(name, [message.id for message in batch], lease_ms, self.uptime + lease_ms)
        return {"messages": [m.shown() for m in batch], "queue": name, "lease": lease, "lease_ms": lease_ms}

    def op_pop(self, reply, queue, max=1):
        name, batch = self._deliver(reply, queue, max)
        for message in batch:
            self.queues[name].finish(message)
        return {"messages": [message.shown() for message in batch], **({"queue": name} if batch else {})}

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

    def op_ack(self, reply, lease, **which):
        queue, settled = self.queues[self._lease(lease).queue], self._settle(lease, **which)
        for message in settled:
            queue.finish(message)
        return {"count": len(settled)}

    def op_nack(self, reply, lease, delay_ms=None, error=None, dead=False, **which):
        queue, settled = self.queues[self._lease(lease).queue], self._settle(lease, **which)
        for message in settled:
            message.error = error or message.error
            if dead or queue.is_spent(message):
                queue.kill(message)
            else:
                wait = queue.backoff(message) if delay_ms is None else delay_ms
                queue.schedule(message, self.wall + wait, self.wall)
                message.jitter = wait // 4 if delay_ms is None else 0
        return {"count": len(settled)}

    def op_release(self, reply, lease, **which):
        settled = self._settle(lease, **which)
        for message in settled:
            message.state = "ready"
            message.attempt -= 1
        return {"count": len(settled)}

    def op_extend(self, reply, lease, lease_ms):
        lease = self._lease(lease)
        lease.length_ms, lease.deadline = lease_ms, self.uptime + lease_ms
        return {"lease_ms": lease_ms}

    def _lease_over(self, message):
        return next(number for number, lease in self.leases.items() if message.id in lease.ids)

    def op_cancel(self, reply, queue, force=False, must=False, **target):
        message = self._read(queue).find(**target)
        cancelled = message is not None and (force or message.state != "leased")
        if must and not cancelled:
            refuse("not_found")
        if cancelled:
            if message.state == "leased":
                self._settle(self._lease_over(message), [message.id])
            self.queues[queue].messages.remove(message)
        return {
            "cancelled": cancelled,
            "state": message and message.state,
            "attempt": message and message.attempt,
            "delivered": message is not None and message.delivered,
        }

    def op_reschedule(self, reply, queue, delay_ms=0, at_ms=None, **target):
        message = self._read(queue).find(**target)
        state = message and message.state
        if state in ("ready", "delayed"):
            self.queues[queue].reschedule(message, at_ms or self.wall + delay_ms, self.wall)
        return {"rescheduled": state in ("ready", "delayed"), "state": state}

    def op_atomic(self, reply, ops):
        draft, results = self.copy(), []
        for index, (op, args) in enumerate(ops):
            try:
                results.append(getattr(draft, f"op_{op}")(reply and reply["results"][index], **args))
            except Refused as refusal:
                refuse(refusal.code, index=index)
            for queue in draft.queues.values():
                queue.forget_keys(self.wall)
        vars(self).update(vars(draft), clients=self.clients)
        return {"results": results}

    def inspected(self, message):
        if message.state != "leased":
            return message.shown()
        left = self.leases[self._lease_over(message)].deadline - self.uptime
        return {**message.shown(), "deadline_at_ms": self.wall + left}

    def op_peek(self, reply, queue, state="ready", offset=0, max=1):
        return {"messages": [self.inspected(m) for m in self._read(queue).listed(state)[offset:][:max]]}

    def op_get(self, reply, queue, **target):
        message = self._read(queue).find(**target) or refuse("not_found")
        return {"message": self.inspected(message), "state": message.state}

    def op_remove(self, reply, queue, offset, max=1):
        removed = self._read(queue).listed("ready")[offset:][:max]
        for message in removed:
            self.queues[queue].messages.remove(message)
        return {"messages": [message.shown() for message in removed]}

    def op_purge(self, reply, queue, state):
        states = ("ready", "delayed", "dead") if state == "all" else (state,)
        purged = [message for message in self._read(queue).messages if message.state in states]
        for message in purged:
            self.queues[queue].messages.remove(message)
        return {"count": len(purged)}

    def op_redrive(self, reply, queue, ids=(), all=False):
        revived = [message for message in self._read(queue).listed("dead") if all or message.id in ids]
        for message in revived:
            self.queues[queue].revive(message, self.wall)
        return {"count": len(revived)}

    def op_configure(self, reply, queue, settings=None):
        queue = self.queues.setdefault(queue, Queue())
        queue.configure(settings or {})
        return {"settings": dict(queue.settings)}

    def op_delete(self, reply, queue):
        self.leases = {number: lease for number, lease in self.leases.items() if lease.queue != queue}
        return {"count": len(self.queues.pop(queue, Queue()).messages)}

    def op_stats(self, reply, queue=None):
        each = [found.stats() for found in (self.queues.values() if queue is None else [self._read(queue)])]
        return {name: sum(stats[name] for stats in each) for name in (*STATES, "blocked", "bytes")}

    def op_hello(self, reply, version, name=None):
        return {"version": 1} if version == 1 else refuse("unsupported_version")

    def op_ping(self, reply):
        return {}

    def op_compact(self, reply):
        return {}
