"""Random histories of every operation, with restarts and moving clocks, against the model.

For a longer hunt: QD_MODEL_EXAMPLES=2000 QD_MODEL_SEED=7 pytest tests/model --timeout 0
"""

import os

from hypothesis import HealthCheck, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.model import drafts as d
from tests.model.agreement import comparable, outcome, same
from tests.model.model import Model
from tests.model.operations import UNSEEN
from tests.model.queue import STATES, Queue
from tests.model.verify import verify
from tests.support.harness import TINY, Harness

RESEND_WITHIN_MS = 14 * 60_000
LONGER_THAN_ANY_STEP_MS = 10**9
OVER_AN_HOUR_MS = 4_000_000


def on_queue(queue, drafts):
    return [(op, fields | {"queue": queue}) for op, fields in drafts]


class Machine(RuleBasedStateMachine):
    tuning = TINY

    def __init__(self):
        super().__init__()
        self.daemon = Harness(tuning=self.tuning)
        self.model = Model(self.daemon.wall_ms, self.daemon.caller.name)
        self.sent_once = []

    def teardown(self):
        self.daemon.close()

    def messages(self, queue):
        return self.model.queues.get(queue, Queue()).everything()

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
                case "content" | "traits" | "overrides", _:
                    args |= value
                case "messages", _:
                    args["messages"] = [self.request(op, entry)[1] for entry in value]
                case "when", (kind, ms):
                    args[kind] = self.model.wall + ms if kind.endswith("at_ms") else ms
                case "target", str():
                    args["key"] = value
                case "target", _:
                    args["id"] = self.pick_id(
                        value, [message.id for message in self.messages(fields["queue"])]
                    )
                case "lease", _:
                    args["lease"] = self.pick(value, list(self.model.leases), self.model.past_leases)
                case "some", list():
                    ids = [message.id for message in self.messages(fields["queue"])]
                    args["ids"] = [self.pick_id(index, ids) for index in value]
                case "which", None:
                    args["all"] = True
                case "ops", _:
                    args["ops"] = [self.request(*inner) for inner in value]
                case _ if value is not None:
                    args[name] = value
        if "held" in args:
            args["id"] = self.pick_id(args.pop("held"), self.nameable(args))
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
        self.catch_up()

    def catch_up(self):
        self.model.learn_jitter(self.daemon.call)

    def before_timers(self):
        pass

    def after_timers(self):
        self.model.learn_order_of_ends(self.daemon.call)
        self.model.learn_firings(self.daemon.call)

    def run_drafts(self, *drafts):
        requests = [self.request(*each) for each in drafts]
        for request in requests[:-1]:
            for op, args in request[1].get("ops", [request]):
                if op == "nack":
                    # The model cannot ask for the jitter before the next request sees it.
                    args.setdefault("delay_ms", 16)
        self.run(requests)

    @initialize(keep_ms=d.keeps, max_bytes=d.one_of(0, 0, 400, 1000))
    def perhaps_keep_everything(self, keep_ms, max_bytes):
        if keep_ms:
            settings = {"keep_ms": keep_ms, "max_bytes": max_bytes}
            self.run([("configure", {"queue": "a", "settings": settings})])

    @rule(drafts=st.lists(d.puts, min_size=1, max_size=8))
    def put(self, drafts):
        self.run_drafts(*drafts)

    @rule(take=d.takes)
    def take(self, take):
        self.run_drafts(take)

    @rule(take=d.takes, settlement=d.settlements)
    def take_and_settle(self, take, settlement):
        self.run_drafts(take)
        self.run_drafts((settlement[0], {**settlement[1], "lease": -1}))

    @rule(take=d.takes, progress=d.progresses, result=d.results)
    def report_and_finish(self, take, progress, result):
        self.run_drafts(take)
        ack = "ack", {"lease": -1, "which": [progress[1]["held"]], "result": result}
        self.run_drafts(("progress", {**progress[1], "lease": -1}), ack)

    @rule(key=d.keys, errors=st.lists(d.maybe(d.errors), min_size=2, max_size=4), rounds=d.one_of(1, 4))
    def fail_again_and_again(self, key, errors, rounds):
        job = {"queue": "b", "body": "", "key": key, "keep_ms": 1000, "priority": 255, "max_attempts": 0}
        self.run([("put", job)])
        for error in errors * rounds:
            self.run_drafts(("take", {"queue": "b"}))
            self.run_drafts(("nack", {"lease": -1, "which": None, "delay_ms": 0, "error": error}))

    @rule(key=d.keys, drafts=st.lists(d.debounces, min_size=2, max_size=4), ms=d.one_of(0, 9, 20))
    def debounce(self, key, drafts, ms):
        for op, put in on_queue("a", drafts):
            self.run_drafts((op, put | {"content": put["content"] | {"key": key}}))
            self.advance(ms)

    @rule(
        queue=d.queues,
        lease_ms=d.lease_times,
        puts=st.lists(d.debounces, min_size=1, max_size=3),
        moves=st.lists(d.reprioritisations, max_size=1),
        rest=st.lists(d.settlements | d.cancels | d.edits | d.atomics | d.purges, max_size=3),
    )
    def follow_up_running_jobs(self, queue, lease_ms, puts, moves, rest):
        jobs = [{"body": "", "key": put["content"]["key"], "priority": 255} for _, put in puts]
        take = {"queue": queue, "max": len(jobs), "lease_ms": lease_ms}
        self.run([("put", {"queue": queue, "messages": jobs, "replace": True}), ("take", take)])
        rest = [(op, fields | {"lease": -1} if "lease" in fields else fields) for op, fields in rest]
        moves = [(op, move | {"target": jobs[0]["key"]}) for op, move in moves]
        self.run_drafts(*on_queue(queue, puts + moves), *rest)

    @rule(
        queue=d.queues,
        puts=st.lists(d.puts, min_size=1, max_size=3),
        inserts=st.lists(d.inserts, max_size=2),
        moves=st.lists(d.reprioritisations, min_size=1, max_size=4),
    )
    def reprioritise(self, queue, puts, inserts, moves):
        self.run_drafts(*on_queue(queue, puts + inserts))
        self.run_drafts(*on_queue(queue, moves))

    @rule(
        queue=d.queues,
        bodies=st.lists(d.bodies, min_size=2, max_size=9),
        key=d.maybe(d.keys),
        most=d.counts,
        purge=st.booleans(),
    )
    def look_through_history(self, queue, bodies, key, most, purge):
        self.run([("put", {"queue": queue, "bodies": bodies, "keep_ms": 1000})])
        self.run([("pop", {"queue": queue, "max": 7})])
        self.scan(queue, "done", {"key": key} if key else {}, most)
        self.run([("peek", {"queue": queue, "state": "done", "offset": most, "max": 2})])
        if purge:
            self.run([("purge", {"queue": queue, "state": "done"})])

    @rule(bodies=st.lists(d.bodies, min_size=4, max_size=9), budget=d.one_of(3, 10, 400))
    def shrink_the_budget(self, bodies, budget):
        self.run([("put", {"queue": "b", "bodies": bodies, "keep_ms": 1000})])
        self.run([("pop", {"queue": "b", "max": 100})])
        for max_bytes in budget, 0:
            self.run([("configure", {"queue": "b", "settings": {"max_bytes": max_bytes}})])

    @rule(change=d.settlements | d.edits | d.atomics)
    def change(self, change):
        self.run_drafts(change)

    @rule(change=d.configures | d.removals | d.draft("delete", queue=d.queues))
    def administer(self, change):
        self.run_drafts(change)

    @rule(drafts=st.lists(d.anything, min_size=2, max_size=8))
    def pipeline(self, drafts):
        self.run_drafts(*drafts)

    @rule(drafts=st.lists(d.plain, min_size=4, max_size=16), odd=st.lists(d.anything, max_size=2), at=d.picks)
    def plain_traffic(self, drafts, odd, at):
        """The daemon merges such requests, so they come in crowds with something else among them."""
        at %= len(drafts)
        self.run_drafts(*drafts[:at], *odd, *drafts[at:])

    @rule(queue=d.queues, most=d.counts)
    def bury(self, queue, most):
        self.run_drafts(("take", {"queue": queue, "max": most}))
        self.run_drafts(("nack", {"lease": -1, "which": None, "dead": True}))

    @rule(
        first=d.purges | d.draft("redrive", queue=d.queues, which=st.none()),
        rest=st.lists(d.anything, max_size=4),
    )
    def follow_a_bulk_change_closely(self, first, rest):
        self.run_drafts(first, *rest)

    @rule(
        change=d.puts | d.acks | d.settlements | d.edits | d.atomics | d.configures | d.purges,
        client=d.one_of("one", b"two"),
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

    @rule(take=d.takes, change=d.puts | d.settlements | d.edits | d.atomics | d.configures | d.removals)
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
        queue=d.queues,
        whom=d.targets,
        take=d.takes,
        changes=st.lists(d.settlements | d.cancels | d.atomics | d.removals | d.debounces, max_size=3),
        ms=d.one_of(0, 100, 30_000),
    )
    def wait_for_an_end(self, queue, whom, take, changes, ms):
        fields = {"queue": queue, "target": whom, "wait_ms": LONGER_THAN_ANY_STEP_MS}
        op, args = self.request("get", fields)
        tag = self.send(op, args)
        self.model.begin_wait(tag, **args)
        self.run_drafts(take)
        self.run_drafts(*changes)
        self.advance(ms)
        same(tag in self.daemon.caller.replies, self.model.waits[tag].answer is not None, "the wait is over")
        self.daemon.call("abort", tag=tag)
        self.model.end_wait(tag, outcome(self.daemon.result, tag))

    @rule(queue=d.queues, whom=d.targets, ms=d.one_of(1, 9))
    def wait_until_time_is_up(self, queue, whom, ms):
        op, args = self.request("get", {"queue": queue, "target": whom, "wait_ms": ms})
        tag = self.send(op, args)
        self.model.begin_wait(tag, **args)
        self.daemon.settle()
        self.advance(ms)
        self.model.end_wait(tag, outcome(self.daemon.result, tag))

    @rule(
        queue=d.queues,
        state=d.one_of(None, *STATES),
        match=d.options(group=d.groups, key=d.keys, headers=d.headers, error=d.one_of("boom", "other")),
        most=d.counts,
    )
    def scan(self, queue, state, match, most):
        found, page = {}, {"cursor": None}
        while "messages" not in page or page["cursor"] is not None:
            args = {"state": state, "match": match, "max": most, "cursor": page["cursor"]}
            page = self.daemon.call("scan", queue=queue, bodies=True, **args)
            assert len(page["messages"]) <= most
            assert not found.keys() & {message["id"] for message in page["messages"]}
            found |= {message["id"]: comparable(message) for message in page["messages"]}
        states = [state] if state else set(STATES) - {"done"}
        wanted = [m for m in self.messages(queue) if m.state in states and m.matches(**match)]
        same(found, {m.id: {**self.model.inspected(m), "state": m.state} for m in wanted}, "scan")

    @rule(ms=d.one_of(1, 9, 10, 10, 20, 80, 100, 1000, 30_000, OVER_AN_HOUR_MS))
    def advance(self, ms):
        with_wall = not self.model.would_race(ms)
        note(f"h.advance({ms}, {with_wall=})")
        self.before_timers()
        self.daemon.advance(ms, with_wall)
        self.model.advance(ms, with_wall)
        self.after_timers()
        if not with_wall:
            self.step_wall(ms)

    @rule()
    def go_quiet(self):
        idle = {name for name, queue in self.model.queues.items() if queue.is_idle()}
        self.advance(OVER_AN_HOUR_MS)
        self.advance(OVER_AN_HOUR_MS)
        assert not idle & {entry["name"] for entry in self.daemon.call("queues")["queues"]}

    @rule(ms=d.one_of(10, -10, 100, -100, 3_600_000, -3_600_000))
    def step_wall(self, ms):
        note(f"h.step_wall({ms})")
        self.before_timers()
        self.daemon.step_wall(ms)
        self.model.step_wall(ms)
        self.after_timers()

    @rule()
    def restart(self):
        note("h.restart()")
        self.daemon.restart()
        self.model.restart()
        self.model.change_patterns(self.daemon.defaults)
        self.model.caller = self.daemon.caller.name

    @rule(patterns=d.maybe(d.patterns))
    def restart_with_another_file(self, patterns):
        note(f"h.defaults = {patterns}")
        self.daemon.defaults = patterns
        self.restart()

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


def explore(machine, examples):
    chosen = settings(
        max_examples=int(os.environ.get("QD_MODEL_EXAMPLES", examples)),
        stateful_step_count=60,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(os.environ.get("QD_MODEL_SEED", "1")))(machine), settings=chosen)


def test_daemon_agrees_with_the_model():
    explore(Machine, examples=60)
