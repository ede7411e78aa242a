"""The same random histories with most puts in flows, and with graphs that are worked off in every way."""

import itertools
from collections import deque
from dataclasses import replace
from types import SimpleNamespace

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from tests.model import drafts as d
from tests.model.agreement import outcome, same
from tests.model.flow import A_DAY_MS, COUNTED, SHAPES
from tests.model.settling import UNASKED, Settling
from tests.model.test_machine import LONGER_THAN_ANY_STEP_MS, Machine, explore
from tests.model.verify import compare_pages
from tests.support.harness import TINY

names = d.one_of("f", "f", "f2", "é")
needs = d.one_of(None, "end", "success")
afters = st.lists(d.picks, min_size=1, max_size=3) | d.one_of("flow", "flow", [])
contents = st.one_of(
    st.fixed_dictionaries({"body": d.bodies}, optional={"key": d.keys}),
    st.fixed_dictionaries({"bodies": st.lists(d.one_of("", "x"), min_size=2, max_size=11)}),
)
steps = st.fixed_dictionaries(
    {"queue": d.queues, "content": contents, "needs": needs},
    optional={"traits": d.traits, "overrides": d.overrides, "when": d.whens, "tenant": d.tenants},
)
tangles = st.tuples(st.just([]), *[st.lists(st.integers(0, last), max_size=2) for last in range(4)])
shapes = d.one_of(*SHAPES) | tangles
ends = st.one_of(
    st.fixed_dictionaries({"outcome": st.just("acked")}, optional={"result": d.one_of("", b"r" * 50)}),
    st.fixed_dictionaries(
        {"outcome": d.one_of("dead", "cancelled", "expired", "replaced")}, optional={"error": d.errors}
    ),
)
joinings = st.one_of(
    d.draft("put", queue=d.queues, flow=names, content=contents, after=afters, needs=needs, traits=d.traits),
    d.draft("put", queue=d.queues, flow=names, body=d.bodies, after=afters, when=d.whens),
    d.draft("put", queue=d.queues, flow=names, content=contents, more=st.booleans()),
    d.draft("put", queue=d.queues, flow=names, body=d.bodies, after=d.maybe(afters), ended=ends),
    d.draft(
        "put",
        queue=d.queues,
        flow=names,
        messages=st.lists(
            st.fixed_dictionaries({"body": d.bodies, "after": d.maybe(afters)}, optional={"key": d.keys}),
            max_size=4,
        ),
    ),
)
cancellings = d.draft("cancel_flow", name=names, force=st.booleans())
readings = st.one_of(
    d.draft("flow", name=names, state=d.one_of(None, "done", *COUNTED), max=d.maybe(d.counts)),
    d.draft("inputs", queue=d.queues, member=d.picks, max=d.maybe(d.counts)),
    d.draft(
        "flows",
        status=d.one_of(None, "running", "failed", "cancelled", "done"),
        prefix=d.maybe(names),
        max=d.maybe(d.one_of(1, 2)),
    ),
)
acks_with_more = d.draft("ack", lease=d.picks, which=st.none(), more=st.booleans())
ways_to_end = st.one_of(
    acks_with_more,
    d.draft("ack", which=st.just([0]), result=d.results),
    d.draft("nack", which=st.none(), dead=st.just(True), error=d.maybe(d.errors)),
    d.settlements,
)
upsets = st.one_of(
    d.draft("redrive", queue=d.queues, which=d.whiches),
    d.draft("purge", queue=d.queues, state=st.just("waiting"), some=d.maybe(st.lists(d.picks, max_size=4))),
    d.draft("delete", queue=d.queues),
    d.cancels,
    d.removals,
    d.debounces,
    cancellings,
    joinings,
)


class FlowMachine(Machine):
    # The take could be served between any two steps. The simulator sees which.
    wait_through_a_change = None

    def __init__(self):
        super().__init__()
        self._watch()

    def _watch(self):
        """`events` has what the daemon did, in its order: unasked steps, and each request's tag and lag."""
        self.events = deque()
        self.settling = Settling(self.daemon.writer, lambda op, args: self.events.append((op, args)))
        dispatcher = self.daemon.caller._dispatcher

        def submit(session, tag, op, args):
            if is_accepted := dispatcher.submit(session, tag, op, args):
                self.events.append((tag, self.settling.lag()))
                self.settling.end_request()
            return is_accepted

        self.daemon.caller._dispatcher = SimpleNamespace(submit=submit)

    def follow(self, up_to_tag=None):
        """Return the lag of that request."""
        self.daemon.settle()
        while self.events:
            what, details = self.events.popleft()
            if what == up_to_tag:
                return details
            if what in UNASKED:
                self.model.apply(what, details)
        return None

    def compare(self, op, args, tag, after=()):
        self.model.lag = self.follow(up_to_tag=tag)
        super().compare(op, args, tag, after)
        self.model.lag = None

    def catch_up(self):
        self.follow()
        self.model.check_settled()
        super().catch_up()

    def after_timers(self):
        self.model.learn_order_of_ends(self.daemon.call)
        self.settling.release()
        self.catch_up()

    def before_timers(self):
        self.settling.hold()

    @rule()
    def restart(self):
        super().restart()
        self._watch()

    @initialize(flows=st.permutations(["f", "f", "f", "f2", "é", None, None]), how_many=d.one_of(1, 3, 7))
    def choose_flows(self, flows, how_many):
        self.flows = itertools.cycle(flows[:how_many])

    def members(self, name):
        return [it.id for it in self.model.flows[name].members] if name in self.model.flows else []

    def request(self, op, fields):
        op, args = super().request(op, fields)
        if "member" in args:
            args["id"] = self.pick_id(args.pop("member"), [it.id for it in self.messages(args["queue"])])
        if op != "put" or "queue" not in args:  # The latter is one of `messages`.
            return [op, args]
        if "flow" not in args and (name := next(self.flows)):
            args["flow"] = name
        for options in args, *args.get("messages", ()):
            if isinstance(options.get("after"), list):
                latest_first = self.members(args["flow"])[::-1]
                options["after"] = [self.pick_id(index, latest_first) for index in options["after"]]
        return [op, args]

    @rule(name=names, shape=shapes, steps=st.lists(steps, min_size=5, max_size=5))
    def build_a_graph(self, name, shape, steps):
        edges = [{"after" if after == "flow" else "after_ops": after} for after in shape]
        ops = [
            ("put", step | its_edges | {"flow": name}) for step, its_edges in zip(steps, edges, strict=False)
        ]
        self.run_drafts(("atomic", {"ops": ops}))

    @rule(drafts=st.lists(joinings, min_size=1, max_size=4))
    def join(self, drafts):
        for draft in drafts:
            self.run_drafts(draft)

    @rule(
        name=names,
        shape=shapes,
        steps=st.lists(steps, min_size=5, max_size=5),
        rounds=st.lists(
            st.tuples(
                d.takes, ways_to_end, st.lists(upsets | readings, max_size=2), d.one_of(0, 0, 20, 1000)
            ),
            min_size=2,
            max_size=6,
        ),
    )
    def work_off_a_graph(self, name, shape, steps, rounds):
        self.build_a_graph(name, shape, steps)
        for take, (op, fields), others, ms in rounds:
            self.run_drafts(take)
            self.run_drafts((op, fields | {"lease": -1}), *others)
            self.advance(ms)

    @rule(name=names, step=steps, final=needs, more=joinings, acks_first=st.booleans())
    def grow_with_an_ack(self, name, step, final, more, acks_first):
        put = {"queue": "b", "flow": name, "body": "", "priority": 255}
        self.run([("put", put), ("put", put | {"after": "flow", "needs": final})])
        for joining in ("put", step), more:
            self.run_drafts(("take", {"queue": ["b", "a"], "max": 100}))
            ops = [(joining[0], joining[1] | {"flow": name}), ("ack", {"lease": -1, "which": None})]
            self.run_drafts(("atomic", {"ops": ops[::-1] if acks_first else ops}))

    @rule(
        take=d.takes,
        cancel=cancellings,
        rest=st.lists(d.settlements | acks_with_more | joinings | d.takes, max_size=3),
    )
    def cancel_a_flow(self, take, cancel, rest):
        self.run_drafts(take)
        self.run_drafts(cancel, *rest)

    @rule(drafts=st.lists(upsets | readings | d.acks | d.takes, min_size=2, max_size=8))
    def pipeline_with_flows(self, drafts):
        self.run_drafts(*drafts)

    @precondition(lambda self: self.model.flows)
    @rule(pick=d.picks, state=d.one_of(None, "done", *COUNTED), most=d.counts)
    def page_through_a_flow(self, pick, state, most):
        name = self.pick(pick % 37, sorted(self.model.flows), ())
        listings = [("flow", {"name": name, "state": state})]
        members = [it for it in self.model.flows[name].members if it.after and not it.is_erased]
        listings += [("inputs", {"queue": it.queue, "id": it.id}) for it in members[-3:]]
        for op, args in listings:
            compare_pages(self.model, self.daemon.call, op, most, **args)

    @rule(name=names, take=d.takes, change=ways_to_end | upsets)
    def wait_for_a_flow(self, name, take, change):
        def is_running():
            return outcome(self.model.apply, "flow", {"name": name}).get("status") == "running"

        self.run_drafts(take)
        if not is_running():
            return
        op, fields = change
        tag = self.send("flow", {"name": name, "wait_ms": LONGER_THAN_ANY_STEP_MS})
        self.run_drafts((op, fields | {"lease": -1} if op in ("ack", "nack", "release") else fields))
        same(tag in self.daemon.caller.replies, not is_running(), "the wait is over")
        self.daemon.call("abort", tag=tag)
        self.model.compare("flow", {"name": name}, outcome(self.daemon.result, tag))

    @rule(name=names, ms=d.one_of(20, 1000, A_DAY_MS - 1, A_DAY_MS))
    def end_a_flow_and_use_its_name_again(self, name, ms):
        self.run([("cancel_flow", {"name": name, "force": True})])
        self.advance(ms)
        self.run([("put", {"queue": "a", "flow": name, "body": "", "keep_ms": 20})])


class Lagging(FlowMachine):
    tuning = replace(TINY, flow_rows=1)


def test_daemon_agrees_with_the_model_on_flows():
    explore(FlowMachine, examples=8)


def test_daemon_agrees_with_the_model_while_freeing_lags():
    explore(Lagging, examples=6)
