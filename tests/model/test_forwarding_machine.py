"""The same random histories, with outgoing batches held through them and parts sent under receipts."""

from hypothesis import strategies as st
from hypothesis.stateful import rule

from tests.model import drafts as d
from tests.model.test_machine import Machine, explore, on_queue
from tests.model.test_tenant_machine import TenantMachine

forwards = d.draft("take", queue=d.queues, forward=d.one_of("one", "é"), max=d.maybe(d.counts))
members = st.fixed_dictionaries(
    {"content": d.singles, "group": d.groups}, optional={"priority": d.priorities, "when": d.whens}
)
grouped = d.draft("put", queue=d.queues, messages=st.lists(members, min_size=2, max_size=6))
meanwhile = d.puts | d.takes | d.settlements | d.edits | d.atomics | d.removals | forwards
endings = d.draft("release release ack", lease=d.picks, which=d.whiches)
few = st.integers(1, 3)
receipts = st.builds(
    lambda first, more, **rest: {"first": first, "last": first + more, **rest},
    source=d.one_of("here", "there"),
    forwarder=d.one_of(1, 1, 2**53 - 1),
    batch=few,
    first=few,
    more=d.one_of(0, 1),
)
parts = d.draft("put", queue=d.queues, messages=st.lists(d.entries, max_size=3), receipt=receipts)


class ForwardingMachine(Machine):
    def on_batch(self, queue, op, fields):
        if "lease" in fields and (lease := self.model.outgoing(queue)):
            fields = fields | {"lease": list(self.model.leases).index(lease)}
        return op, fields | {"queue": queue} if "queue" in fields else fields

    @rule(
        queue=d.queues,
        puts=st.lists(grouped | d.puts | d.inserts, min_size=1, max_size=3),
        take=forwards,
        rounds=st.lists(
            st.tuples(meanwhile, d.times, d.one_of(None, None, "restart", "compact")), max_size=3
        ),
        ending=endings,
    )
    def hold_a_batch(self, queue, puts, take, rounds, ending):
        self.run_drafts(*on_queue(queue, [*puts, take]))
        for change, ms, upset in rounds:
            self.run_drafts(self.on_batch(queue, *change))
            self.advance(ms)
            if upset == "compact":
                self.checkpoint(compact=True)
            if upset:
                self.restart()
            self.whole_state_agrees()
        self.run_drafts(self.on_batch(queue, *ending))
        self.whole_state_agrees()
        self.run_drafts(("pop", {"queue": queue, "max": 2}))

    @rule(drafts=st.lists(parts | forwards, min_size=1, max_size=5))
    def forward_and_receive(self, drafts):
        self.run_drafts(*drafts)

    @rule(part=parts)
    def receive_once(self, part):
        self.send_once(part, "one")


class ForwardingTenantMachine(ForwardingMachine, TenantMachine):
    pass


def test_daemon_agrees_with_the_model_on_forwarding():
    explore(ForwardingMachine, examples=6)


def test_daemon_agrees_with_the_model_on_forwarding_among_tenants():
    explore(ForwardingTenantMachine, examples=3)
