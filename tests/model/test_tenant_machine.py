"""The same random histories with an owner for most puts, under limits that change."""

import itertools

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from tests.model import drafts as d
from tests.model.queue import STATES
from tests.model.test_machine import LONGER_THAN_ANY_STEP_MS, Machine, explore, on_queue

disturbances = d.puts | d.settlements | d.edits | d.atomics | d.removals | d.holds | d.limitings | d.listings
pauses = d.one_of(400, 0, 9, 10, 100, 1000, 4000)
slots = d.one_of({"tenant_concurrency": 1}, {"tenant_concurrency": 3}, {"concurrency": 3})
rates = d.one_of({"tenant_rate_per_s": 2.5}, {"tenant_rate_per_s": 100, "rate_burst": 1}, {"rate_per_s": 0.7})


def states(model):
    return [(it.id, it.state) for queue in model.queues.values() for it in queue.messages]


class TenantMachine(Machine):
    @initialize(
        owners=st.permutations(["t", "t", "t", "u", "u", "v", "é", None, None]),
        how_many=d.one_of(3, 5, 9),
        limits=d.limits,
        weights=st.dictionaries(d.tenants, d.weights),
    )
    def set_up_tenants(self, owners, how_many, limits, weights):
        self.owners = itertools.cycle(owners[:how_many])
        own = [{"tenant": name, "settings": {"weight": weight}} for name, weight in weights.items()]
        self.run([("configure", {"queue": "a", **args}) for args in ({"settings": limits}, *own)])

    def request(self, op, fields):
        op, args = super().request(op, fields)
        if op == "put" and (owner := next(self.owners)):
            args["tenant"] = owner
        return [op, args]

    def flood(self, queue, sizes):
        self.run_drafts(*[("put", {"queue": queue, "bodies": [""] * size}) for size in sizes])

    @rule(
        queue=d.queues,
        sizes=st.lists(d.one_of(1, 3, 7), min_size=2, max_size=4),
        rounds=st.lists(st.tuples(d.takes, d.acks | disturbances, pauses), min_size=2, max_size=6),
        restart_in=d.picks,
    )
    def work_off_a_flood(self, queue, sizes, rounds, restart_in):
        self.flood(queue, sizes)
        for number, (take, (op, fields), ms) in enumerate(rounds):
            self.run_drafts(*on_queue(queue, [take]))
            self.run_drafts((op, fields | {"lease": -1} if "lease" in fields else fields))
            self.advance(ms)
            if number == restart_in % 8:
                self.restart()

    @rule(
        tenant=d.tenants, weights=st.lists(d.maybe(d.weights), min_size=2, max_size=3), most=d.one_of(1, 2, 4)
    )
    def change_a_weight_in_mid_turn(self, tenant, weights, most):
        self.run([("put", {"queue": "b", "tenant": it, "bodies": [""] * 6}) for it in (tenant, "w")])
        for weight in weights:
            change = {"settings": {"weight": weight}} if weight else {"reset": True}
            self.run([("configure", {"queue": "b", "tenant": tenant, **change})])
            self.run([("pop", {"queue": "b", "max": most})])

    @rule(
        take=d.takes,
        holds=st.lists(d.holds, min_size=1, max_size=2),
        lifted=d.maybe(d.tenants),
        once=st.booleans(),
    )
    def hold(self, take, holds, lifted, once):
        self.flood("a", [3, 3])
        self.run_drafts(take)
        for op, fields in holds:
            if once:
                self.send_once((op, fields | {"lease": -1}), "one")
            else:
                self.run_drafts(("atomic", {"ops": [(op, fields | {"lease": -1})]}), take)
        if lifted:
            self.run_drafts(("configure", {"queue": "a", "tenant": lifted, "lift_hold": True}), take)

    @rule(drafts=st.lists(d.limitings | d.listings | d.takes, min_size=1, max_size=4))
    def limit_and_list(self, drafts):
        self.run_drafts(*drafts)

    def reach(self, limit):
        self.flood("a", [4, 4, 4])
        self.run([("configure", {"queue": "a", "settings": limit}), ("take", {"queue": "a", "max": 100})])

    @rule(limit=slots | rates, take=d.takes, change=d.limitings | d.settlements | d.holds | d.cancels)
    def wait_for_a_limit_to_be_lifted(self, limit, take, change):
        self.reach(limit)
        self.wait_through_a_change(*on_queue("a", [take]), change)

    @rule(limit=rates, take=d.takes, hold=d.maybe(d.holds), steps=st.lists(pauses, min_size=2, max_size=4))
    def wait_for_a_limit_to_pass(self, limit, take, hold, steps):
        """Steps in which messages move by themselves are left out: the answer could come between any two."""
        self.reach(limit)
        if hold:
            self.run_drafts((hold[0], hold[1] | {"lease": -1}), ("purge", {"queue": "a", "state": "delayed"}))
        op, args = self.request(take[0], take[1] | {"queue": "a"})
        tag = self.send(op, {**args, "wait_ms": LONGER_THAN_ANY_STEP_MS})
        self.daemon.settle()
        for ms in steps:
            if tag in self.daemon.caller.replies:
                break
            self.model.compare(op, args, {"messages": []})
            (later := self.model.copy()).advance(ms)
            if states(later) == states(self.model):
                self.advance(ms)
        self.daemon.call("abort", tag=tag)
        self.compare(op, args, tag)

    @rule(
        queue=d.queues,
        state=d.one_of(None, *STATES),
        tenant=d.tenants,
        more=d.options(group=d.groups),
        most=d.counts,
    )
    def scan_a_tenant(self, queue, state, tenant, more, most):
        self.scan(queue, state, {"tenant": tenant, **more}, most)


def test_daemon_agrees_with_the_model_on_tenants():
    explore(TenantMachine, examples=20)
