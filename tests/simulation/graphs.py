"""The workload of the seeds that have flows: most puts join one, and some requests build whole graphs."""

from tests.model.flow import COUNTED, SHAPES
from tests.simulation.process import Request
from tests.simulation.workload import Workload

_WEIGHTS = {
    "graph_atomic": 5,
    "growing_atomic": 3,
    "dependant_put": 4,
    "final_put": 2,
    "urgent_put": 2,
    "ended_put": 0.7,
    "replacing_put": 1,
    "member_take": 12,
    "ack": 10,
    "result_ack": 3,
    "pop": 2,
    "fatal_nack": 5,
    "redrive": 2,
    "member_cancel": 1,
    "purge": 0.5,
    "cancel_flow": 0.7,
    "flow": 1,
    "flows": 0.5,
    "inputs": 1,
    "compact": 2,
}
_NAMES = "f", "f", "f2", "é"
# Most are soon forgotten, so that names come round again.
_KEEP_TIMES = 20, 20, 100, 1000, 60_000
_ENDS = "acked", "acked", "cancelled", "expired", "replaced", "dead"
_MOST_FLOWS = 5


class Graphs(Workload):
    def __init__(self, rng, model, with_history=True):
        super().__init__(rng, model, with_history)
        self._queues = rng.choice(["aab", "ab"])
        self._crowd = max(self._crowd, 20)
        self._joining_share = rng.choice([0.1, 0.5, 0.9])
        self._own_weights = {kind: it * rng.choice([0.2, 1, 1, 2]) for kind, it in _WEIGHTS.items()}

    def _kinds(self):
        rng = self._rng
        first = ["growing_atomic"] if self._last_jobs() and rng.random() < 0.6 else []
        if rng.random() < 0.4:
            return first + super()._kinds()
        return first + rng.choices(list(_WEIGHTS), list(self._own_weights.values()), k=rng.randint(2, 8))

    def _requests(self, kind):
        if kind == "cancel_flow":
            return [self._perhaps_once(kind, {"name": self._name()} | self._some(0.5, force=[True]))]
        return super()._requests(kind)

    def _upkeep(self):
        """The model is slow with many members."""
        yield from super()._upkeep()
        for name, flow in self._model.flows.items():
            if len(flow.members) > 2 * self._crowd and not flow.is_over():
                yield Request("cancel_flow", {"name": name, "force": True})

    def traits(self):
        """What is worth finding after a crash."""
        model = self._model
        for flow in model.flows.values():
            yield f"flows that are {flow.status()}"
            owed = "the rest of a cancelled flow" if flow.is_cancelled else "dependants yet to be {}"
            yield from {owed.format(verdict) for verdict in flow.owed().values()}
            inputs = [it for member in flow.members for it in flow.inputs(member)]
            ends = {"erased" if it.is_erased else it.message.outcome or it.state for it in inputs}
            yield from (f"inputs that are {end}" for end in ends)
        if {it.flow for queue in model.queues.values() for it in queue.everything()} - {None, *model.flows}:
            yield "half-forgotten flows"

    def _perhaps_once(self, op, args):
        for inner, its_args in args.get("ops", [(op, args)]):
            if inner == "ack" and its_args["lease"] % 2:
                its_args["more"] = True
            if inner == "put" and "flow" not in its_args and self._rng.random() < self._joining_share:
                its_args |= self._membership(self._name())
                for options in its_args.get("messages", [its_args]):
                    if not options.get("replace") and self._rng.random() < 0.3:
                        options |= self._edges(its_args["flow"])
        return super()._perhaps_once(op, args)

    # Arguments.

    def _name(self):
        flows = self._model.flows
        names = [name for name, flow in flows.items() if not flow.is_cancelled and not flow.is_over()]
        if len(flows) < _MOST_FLOWS or not names:
            names.append(f"f{self._rng.randrange(_MOST_FLOWS)}")
        return self._pick(*names * 4, self._pick(*_NAMES))

    def _membership(self, name):
        if name in self._model.flows:
            return {"flow": name} | self._some(0.06, more=(True, False, False))
        return {"flow": name} | self._some(0.9, keep_ms=_KEEP_TIMES)

    def _members(self, name):
        return self._model.flows[name].members if name in self._model.flows else []

    def _member(self, *states):
        members = [it for name in self._model.flows for it in self._members(name) if it.state in states]
        if not members:
            return self._queue() | {"id": self._pick(*self._ids("a"))}
        member = self._pick(*members)
        return {"queue": member.queue, "id": member.id}

    def _needs(self):
        return self._some(0.5, needs=("end", "end", "success"))

    def _edges(self, name):
        members = self._members(name)
        live = [it.id for it in members if it.message.state != "done"]
        ids = [it.id for it in members[-4:]] + live * 2
        if self._rng.random() < 0.03:
            ids = self._ids("a")
        after = self._rng.choices(ids, k=self._pick(0, 1, 1, 1, 2, 2, 4)) if ids else []
        return {"after": self._pick(after, after, after, "flow")} | self._needs()

    def _step(self, name):
        """A put that is seldom refused."""
        args = self._queue() | self._options() | self._membership(name)
        if self._rng.random() < 0.3:
            return args | {"bodies": [self._rng.randbytes(2) for _ in range(self._pick(2, 3, 5, 11))]}
        return args | {"body": self._body()} | self._some(0.15, key=("k3", "k4"))

    # Requests.

    def _graph_atomic(self):
        name, ops = self._name(), []
        tangle = [self._rng.sample(range(at), self._rng.randint(0, min(at, 2))) for at in range(5)]
        for after in self._pick(*SHAPES, tangle, tangle):
            edges = {"after" if after == "flow" else "after_ops": after}
            ops.append(["put", self._step(name) | (edges | self._needs() if after else {})])
        return {"ops": ops}

    def _growing_atomic(self):
        """The last job of a flow adds to it as it ends."""
        lease, name = self._pick(*self._last_jobs() or [(self._lease(), self._name())])
        ops = [["ack", {"lease": lease, "all": True}], ["put", self._step(name)]]
        ops[1][1] |= self._pick({}, {}, self._edges(name))
        self._rng.shuffle(ops)
        return {"ops": ops}

    def _last_jobs(self):
        """Each lease that holds all that final steps still wait for, with the name of their flow."""
        found = []
        for name, flow in self._model.flows.items():
            left = {it.id for it in flow.work() if it.message.state != "done"}
            if any(it.after == "flow" and it.state == "waiting" for it in flow.members):
                found += [(lease, name) for lease in self._leases if left <= set(self._held(lease))]
        return found

    def _urgent_put(self):
        """A flow that is next in its queue, and so is likely to succeed."""
        messages = [{"body": self._body()}, {"body": "", "after": "flow"} | self._needs()]
        name = next((it for it in _NAMES if it not in self._model.flows), self._name())
        return self._queue() | self._membership(name) | {"priority": 255, "messages": messages}

    def _dependant_put(self):
        name = self._name()
        return self._step(name) | self._edges(name)

    def _final_put(self):
        return self._step(self._name()) | {"after": "flow"} | self._needs()

    def _ended_put(self):
        name, ended = self._name(), {"outcome": self._pick(*_ENDS)}
        ended |= self._some(0.6, **{"result" if ended["outcome"] == "acked" else "error": [self._error()]})
        args = self._queue() | self._membership(name) | {"body": self._body(), "ended": ended}
        return args | self._pick({}, self._edges(name))

    def _replacing_put(self):
        members = [it for name in self._model.flows for it in self._members(name) if it.message.holds_key]
        if not members:
            return self._debounce_put()
        old = self._pick(*members)
        own_flow = self._some(0.5, flow=[old.message.flow or self._name()])
        return {"queue": old.queue, "key": old.message.key, "body": self._body(), "replace": True} | own_flow

    def _member_take(self):
        return self._take() | {"queue": self._member("ready")["queue"]}

    def _fatal_nack(self):
        return self._nack() | {"dead": True}

    def _member_cancel(self):
        return self._member("waiting", "ready", "leased", "dead") | self._some(0.5, force=[True])

    def _purge(self):
        return super()._purge() | self._some(0.25, state=["waiting"])

    def _flow(self):
        return {"name": self._name()} | self._some(0.6, max=(1, 3, 100), state=(*COUNTED, "done"))

    def _flows(self):
        statuses = "running", "failed", "cancelled", "done"
        return self._some(0.4, status=statuses, prefix=_NAMES, after=_NAMES, max=(1, 2))

    def _inputs(self):
        return self._member(*COUNTED) | self._some(0.5, max=(1, 3))
