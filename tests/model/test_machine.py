"""Random histories of every operation, with restarts and moving clocks, against the model.

For a longer hunt: QD_MODEL_EXAMPLES=2000 QD_MODEL_SEED=7 pytest tests/model --timeout 0
"""

import os

from hypothesis import HealthCheck, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.model.model import UNSEEN, Model, comparable, outcome, same
from tests.model.queue import STATES, Queue
from tests.model.verify import verify
from tests.support.harness import Harness

RESEND_WITHIN_MS = 14 * 60_000


def options(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def one_of(*values):
    return st.sampled_from(values)


# Few names and few times, so that requests meet each other and timers coincide.
queues = one_of("a", "a", "a", "b")
keys = one_of("k1", "k2", "k3")
groups = one_of("g1", "g2")
bodies = one_of("", b"", "é", b"\xff\x00", "text", b"x" * 300)
headers = one_of({}, {"h": "1"}, {"h": "2", "i": ""})
times = one_of(0, 10, 20, 100, 1000)
lease_times = one_of(10, 20, 100, 5000)
counts = one_of(1, 2, 3, 7, 100)
offsets = one_of(0, 1, 2, 3, 5, 11, 100)
errors = one_of("boom", "other boom", "boom, at such length that it lies on disk", "other " * 40)
picks = st.integers(0, 40)
traits = options(headers=headers, priority=one_of(0, 1, 255), group=groups, ttl_ms=times, dedup_ms=times)
contents = st.one_of(
    st.fixed_dictionaries({"body": bodies}, optional={"key": keys}),
    st.fixed_dictionaries({"body": bodies, "key": keys}),
    st.fixed_dictionaries({"bodies": st.lists(bodies, min_size=1, max_size=12)}),
)
whens = st.tuples(one_of("delay_ms", "at_ms"), times) | st.just(("at_ms", -50))
changes = options(
    lease_ms=lease_times,
    max_attempts=one_of(0, 1, 2, 3),
    backoff_ms=one_of(0, 16, 100),
    backoff_max_ms=one_of(0, 40, 1000),
    dedup_ms=times,
    ttl_ms=one_of(0, 0, 100, 1000),
    max_messages=one_of(0, 0, 5, 20),
    max_bytes=one_of(0, 0, 10, 1000),
    rate_per_s=one_of(0, 0, 2, 100),
    paused=one_of(False, False, False, True),
)


# A draft is a request whose picks the machine has yet to turn into live ids and leases.
def draft(ops, /, **fields):
    return st.tuples(one_of(*ops.split()), st.fixed_dictionaries(fields))


def maybe(strategy):
    return st.none() | strategy


targets = picks | keys
whiches = maybe(st.lists(picks, max_size=3))
sources = queues | one_of(["b", "a"], ["a", "b"])
puts = st.one_of(
    draft("put", queue=queues, body=bodies),
    draft("put", queue=queues, content=contents, traits=traits),
    draft("put", queue=queues, content=contents, traits=traits, when=whens),
)
takes = st.one_of(
    draft("take", queue=sources, max=counts, lease_ms=maybe(lease_times), expire_on_close=st.booleans()),
    draft("take pop", queue=sources, max=maybe(counts)),
)
settlements = st.one_of(
    draft("ack release", lease=picks, which=whiches),
    draft("nack", lease=picks, which=whiches, delay_ms=maybe(times), error=maybe(errors), dead=st.booleans()),
)
cancels = draft("cancel", queue=queues, target=targets, force=st.booleans(), must=st.booleans())
edits = st.one_of(
    cancels,
    draft("extend", lease=picks, lease_ms=lease_times),
    draft("reschedule", queue=queues, target=targets, when=whens),
    draft("insert", queue=queues, offset=offsets, body=bodies, headers=maybe(headers)),
    draft("redrive", queue=queues, which=whiches),
)
atomics = draft("atomic", ops=st.lists(puts | settlements | cancels, max_size=5))
configures = draft("configure", queue=queues, settings=changes)
purges = draft("purge", queue=queues, state=one_of("ready", "delayed", "dead", "all"))
removals = purges | draft("remove", queue=queues, offset=offsets, max=maybe(counts))
reads = st.one_of(
    draft("get", queue=queues, target=targets),
    draft("peek", queue=queues, state=maybe(one_of(*STATES)), offset=maybe(offsets), max=maybe(counts)),
    draft("stats", queue=queues),
)
acks = draft("ack", lease=picks, which=maybe(st.lists(picks, min_size=1, max_size=1)))
plain = st.one_of(
    draft("put", queue=queues, body=bodies),
    draft("put", queue=queues, bodies=st.lists(bodies, min_size=2, max_size=6), headers=maybe(headers)),
    draft("take", queue=queues),
    draft("take", queue=queues, lease_ms=lease_times),
    acks,
)
others = draft("compact ping") | draft("hello", version=one_of(1, 2))
anything = puts | takes | settlements | edits | atomics | configures | removals | reads | others


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.daemon = Harness()
        self.model = Model(self.daemon.wall_ms)
        self.sent_once = []

    def teardown(self):
        self.daemon.close()

    def messages(self, queue):
        return self.model.queues.get(queue, Queue()).messages

    def pick(self, index, live, stale):
        """Mostly one of `live`, and now and then something stale."""
        pool = live if live and index < 37 else sorted(stale) or [1]
        return pool[index % len(pool)]

    def pick_id(self, index, live):
        # Never one that is yet to be issued: the model cannot learn the ids in a refused `atomic`.
        issued = range(max(1, self.model.last_id - 8), self.model.last_id + 1)
        return self.pick(index, live, issued or [UNSEEN - 1])

    def request(self, op, fields):
        args = {}
        for name, value in fields.items():
            match name, value:
                case "content" | "traits", _:
                    args |= value
                case "when", (kind, ms):
                    args[kind] = self.model.wall + ms if kind == "at_ms" else ms
                case "target", str():
                    args["key"] = value
                case "target", _:
                    args["id"] = self.pick_id(
                        value, [message.id for message in self.messages(fields["queue"])]
                    )
                case "lease", _:
                    args["lease"] = self.pick(value, list(self.model.leases), self.model.past_leases)
                case "which", None:
                    args["all"] = True
                case "ops", _:
                    args["ops"] = [self.request(*inner) for inner in value]
                case _ if value is not None:
                    args[name] = value
        if "which" in args:
            args["ids"] = [self.pick_id(index, self.nameable(args)) for index in args.pop("which")]
        return [op, args]

    def nameable(self, args):
        if "queue" in args:
            return [message.id for message in self.messages(args["queue"]) if message.state == "dead"]
        return self.model.leases[args["lease"]].ids if args["lease"] in self.model.leases else []

    def send(self, op, args):
        note(f"h.send({op!r}, **{args})")
        return self.daemon.send(op, **args)

    def compare(self, op, args, tag, after=()):
        actual = outcome(self.daemon.result, tag)
        if "redrive" in [earlier for earlier, _ in after]:
            # While the daemon works through a redrive, a batch may be short and `blocked` may lag.
            if op in ("take", "pop") and actual["messages"]:
                args = {**args, "max": min(args.get("max", 1), len(actual["messages"]))}
            if op == "stats":
                actual["blocked"] = max(actual["blocked"], self.model.apply(op, args)["blocked"])
        self.model.compare(op, args, actual)

    def run(self, requests):
        """Send them all before the daemon commits any."""
        tags = [self.send(op, args) for op, args in requests]
        note("h.settle()")
        for index, (op, args) in enumerate(requests):
            self.compare(op, args, tags[index], after=requests[:index])
        self.model.learn_jitter(self.daemon.call)

    def run_drafts(self, *drafts):
        requests = [self.request(*each) for each in drafts]
        for request in requests[:-1]:
            for op, args in request[1].get("ops", [request]):
                if op == "nack":
                    # The model cannot ask for the jitter before the next request sees it.
                    args.setdefault("delay_ms", 16)
        self.run(requests)

    @rule(drafts=st.lists(puts, min_size=1, max_size=8))
    def put(self, drafts):
        self.run_drafts(*drafts)

    @rule(take=takes)
    def take(self, take):
        self.run_drafts(take)

    @rule(take=takes, settlement=settlements)
    def take_and_settle(self, take, settlement):
        self.run_drafts(take)
        self.run_drafts((settlement[0], {**settlement[1], "lease": -1}))

    @rule(change=settlements | edits | atomics)
    def change(self, change):
        self.run_drafts(change)

    @rule(change=configures | removals | draft("delete", queue=queues))
    def administer(self, change):
        self.run_drafts(change)

    @rule(drafts=st.lists(anything, min_size=2, max_size=8))
    def pipeline(self, drafts):
        self.run_drafts(*drafts)

    @rule(drafts=st.lists(plain, min_size=4, max_size=16), odd=st.lists(anything, max_size=2), at=picks)
    def plain_traffic(self, drafts, odd, at):
        """The daemon merges such requests, so they come in crowds with something else among them."""
        at %= len(drafts)
        self.run_drafts(*drafts[:at], *odd, *drafts[at:])

    @rule(queue=queues, most=counts)
    def bury(self, queue, most):
        self.run_drafts(("take", {"queue": queue, "max": most}))
        self.run_drafts(("nack", {"lease": -1, "which": None, "dead": True}))

    @rule(first=purges | draft("redrive", queue=queues, which=st.none()), rest=st.lists(anything, max_size=4))
    def follow_a_bulk_change_closely(self, first, rest):
        self.run_drafts(first, *rest)

    @rule(
        change=puts | acks | settlements | edits | atomics | configures | purges, client=one_of("one", b"two")
    )
    def send_once(self, change, client):
        op, args = self.request(*change)
        seq = len(self.sent_once)
        args["once"] = [client, seq, max(0, seq - 3)]
        self.sent_once.append((self.model.uptime, op, args))
        self.run([(op, args)])

    @precondition(lambda self: self.sent_once)
    @rule(back=st.integers(1, 6))
    def resend(self, back):
        sent_at, op, args = self.sent_once[-back:][0]
        if self.model.uptime - sent_at < RESEND_WITHIN_MS:
            self.run([(op, args)])

    @rule(take=takes, change=puts | settlements | edits | atomics | configures | removals)
    def wait_through_a_change(self, take, change):
        """A request that waits gets what one sent right after the change would get."""
        op, args = self.request(*take)
        tag = self.send(op, {**args, "wait_ms": 1000})
        self.daemon.settle()
        if tag not in self.daemon.caller.replies:
            self.model.compare(op, args, {"messages": []})
            self.run_drafts(change)
            self.daemon.call("abort", tag=tag)
        self.compare(op, args, tag, after=[change])

    @rule(
        queue=queues,
        state=one_of(None, *STATES),
        match=options(group=groups, headers=headers, error=one_of("boom", "other")),
        most=counts,
    )
    def scan(self, queue, state, match, most):
        found, page = {}, {"cursor": None}
        while "messages" not in page or page["cursor"] is not None:
            args = {"state": state, "match": match, "max": most, "cursor": page["cursor"]}
            page = self.daemon.call("scan", queue=queue, bodies=True, **args)
            assert len(page["messages"]) <= most
            assert not found.keys() & {message["id"] for message in page["messages"]}
            found |= {message["id"]: comparable(message) for message in page["messages"]}
        wanted = [m for m in self.messages(queue) if state in (None, m.state) and m.matches(**match)]
        same(found, {m.id: {**self.model.inspected(m), "state": m.state} for m in wanted}, "scan")

    @rule(ms=one_of(1, 9, 10, 10, 20, 80, 100, 1000, 30_000, 4_000_000))
    def advance(self, ms):
        note(f"h.advance({ms})")
        self.daemon.advance(ms)
        self.model.advance(ms)

    @rule(ms=one_of(10, -10, 100, -100, 3_600_000, -3_600_000))
    def step_wall(self, ms):
        note(f"h.step_wall({ms})")
        self.daemon.step_wall(ms)
        self.model.step_wall(ms)

    @rule()
    def restart(self):
        note("h.restart()")
        self.daemon.restart()
        self.model.restart()

    @rule(compact=st.booleans())
    def checkpoint(self, compact):
        note("h.call('compact')" if compact else "h.checkpoint()")
        if compact:
            self.daemon.call("compact")
        else:
            self.daemon.checkpoint()

    @invariant()
    def whole_state_agrees(self):
        verify(self.model, self.daemon.call)


def test_daemon_agrees_with_the_model():
    chosen = settings(
        max_examples=int(os.environ.get("QD_MODEL_EXAMPLES", "60")),
        stateful_step_count=60,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("QD_MODEL_SEED", "1")))(Machine), settings=chosen)
