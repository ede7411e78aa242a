"""The protocol as plain lists and dicts, written to be obviously right. It shares no code with qd.

    model = Model(wall_ms, caller)                        # the name of the connection that sends requests
    model.check(daemon.call, "put", queue="q", body="b")  # runs it on both and compares the outcomes
    model.advance(ms), model.step_wall(ms), model.restart()
    model.learn_firings(daemon.call)                      # once the daemon has fired all that is due
    model.apply("settle", steps)                          # for flows, as settling.py tells
    verify(model, daemon.call)                            # from verify.py: compares the whole state

Requests must be well formed and fit one frame. Only a `get` may wait, from `begin_wait` to `end_wait`. What
the daemon may choose (ids, leases, jitter, what a changed rate has left, the order of timers that ring
together) is checked against its bounds and then adopted. For a request whose reply was lost, `apply` it to a
`copy`: the daemon must then pass `verify` against one of the two.
"""

import pickle
from dataclasses import dataclass, field

from tests.model.agreement import agree, outcome, refuse, same
from tests.model.flowing import Flowing
from tests.model.forwarding import Forwarding
from tests.model.publishing import Publishing
from tests.model.scheduling import Scheduling

ALL = 10_000


def read_all(call, op, /, max=ALL, **args):
    """Every page of `schedules` or `subscriptions`."""
    pages = [call(op, max=max, **args)]
    while (cursor := pages[-1]["cursor"]) is not None:
        pages.append(call(op, max=max, cursor=cursor, **args))
    return [entry for page in pages for entry in page[op]]


@dataclass
class Client:
    floor: int = 0
    outcomes: dict = field(default_factory=dict)
    requests: dict = field(default_factory=dict)  # the op, and the queue or topic, of each seq


@dataclass
class Wait:
    queue: str
    id: int | None = None
    answer: dict | None = None


class Model(Forwarding, Flowing, Scheduling, Publishing):
    def __init__(self, wall_ms, caller=None):
        super().__init__(wall_ms, caller)
        self.clients = {}
        self.waits = {}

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
        agree(actual, outcome(self.apply, op, args, None if "refused" in actual else actual), (op, args))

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
        request = op, args.get("queue", args.get("topic"))
        if client.requests.setdefault(seq, request) != request:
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

    def learn_order_of_ends(self, call):
        """After the clock has moved, and before the next request."""
        for name, queue in self.queues.items():
            if queue.history.unordered:
                seen = call("peek", queue=name, state="done", offset=0, max=ALL)["messages"]
                queue.history.adopt_order([it["id"] for it in seen[::-1]], queue.settings["max_bytes"])

    def learn_firings(self, call):
        """Fire all that can. Between queues the order is the daemon's, which its ids tell."""
        if not self.next_to_fire():
            return
        listed = read_all(call, "schedules", bodies=False)
        last_ids = {(it["queue"], it["name"]): it["last_id"] or 0 for it in listed}
        while firsts := self.next_to_fire():
            queue, name = min(firsts.items(), key=last_ids.get)
            self.apply("fire", {"queue": queue, "name": name}, {"ids": [last_ids[queue, name]]})

    # A `get` that waits

    def begin_wait(self, tag, queue, wait_ms, **target):
        wait = self.waits[tag] = Wait(queue)
        found = outcome(self.op_get, None, queue, wait_ms, **target)
        if "refused" in found:
            wait.answer = found
        else:
            wait.id = found["message"]["id"]
            self._answer_waits()

    def _answer_waits(self):
        for wait in self.waits.values():
            if wait.answer is None:
                answer = outcome(self.op_get, None, wait.queue, id=wait.id)
                if answer.get("state") in ("done", "dead", None):
                    wait.answer = answer

    def cut_wait_short(self, tag):
        """Unless it has seen its message end."""
        wait = self.waits[tag]
        wait.answer = wait.answer or self.op_get(None, wait.queue, id=wait.id)

    def end_wait(self, tag, actual):
        self.cut_wait_short(tag)
        wait = self.waits.pop(tag)
        agree(actual, wait.answer, f"a get that waited for {wait.id} of {wait.queue}")

    # Time

    def would_race(self, ms):
        """Whether `advance` might free a follow-up while others fall due, which may arrive in either order.

        No reply shows that order across priorities, so it cannot be adopted. Move one clock at a time then.
        """
        return any(
            any(message.follows for message in queue.messages)
            and any(not it.follows and it.due <= self.wall + ms for it in queue.listed("delayed"))
            for queue in self.queues.values()
        )

    def advance(self, ms, with_wall=True):
        self.move_clocks(ms, ms if with_wall else 0)

    def step_wall(self, ms):
        self.move_clocks(0, ms)

    def move_clocks(self, monotonic_ms, wall_ms):
        self.uptime += monotonic_ms
        self.wall += wall_ms
        for queue in self.queues.values():
            queue.advance(monotonic_ms, wall_ms)
        self._run_timers(in_any_order=True)

    def restart(self):
        for lease in self.leases.values():
            lease.deadline = self.uptime + lease.length_ms
        for queue in self.queues.values():
            queue.restart(self.wall)

    def change_patterns(self, patterns):
        """Right after a restart. None stands for a file without any, which leaves the queues as they are."""
        self.patterns = patterns or {}
        for name, queue in () if patterns is None else self.queues.items():
            queue.change_defaults(self._defaults_of(name))
        self._run_timers()

    def _run_timers(self, in_any_order=False):
        rung = []
        for number, lease in sorted(self.leases.items(), key=lambda item: (item[1].deadline, item[0])):
            if lease.deadline <= self.uptime:
                queue, settled = self.queues[lease.queue], self._settle(number, all=True)
                for message in settled:
                    queue.time_out(message, self.wall)
                rung.append((queue, settled))
        for queue in self.queues.values():
            queue.fall_due(self.wall)
            rung += [(queue, [message]) for message in queue.expire(self.wall)]
        for queue, messages in rung:
            if in_any_order and (ids := [m.id for m in messages if m.state == "done" and m.is_kept]):
                queue.history.unordered.append(ids)
        for flow in self.flows.values():
            flow.note_moment(self.wall)
        self._answer_waits()
        for queue in self.queues.values():
            queue.lapse(self.wall)
