"""The same random histories with schedules that fire among them, and with puts that are published."""

import itertools
from dataclasses import replace
from datetime import datetime

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from tests.model import drafts as d
from tests.model.agreement import same
from tests.model.cron import EXPRESSIONS, ZONES
from tests.model.model import read_all
from tests.model.test_machine import LONGER_THAN_ANY_STEP_MS, Machine, explore, on_queue
from tests.support.harness import TINY

_OF_SCHEDULES = "schedule", "unschedule", "trigger", "pause_schedule"
_CHANGES_OF_THE_CLOCKS = [
    ("Europe/Berlin", "2027-03-28T01:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00Z"),
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
    ("America/Havana", "2027-03-14T05:00Z"),
    ("America/Havana", "2027-11-07T05:00Z"),
]
_HALF_AN_HOUR_MS = 1_800_000

names = d.one_of("s", "s", "s2", "é")
timings = st.fixed_dictionaries({"every_ms": d.one_of(1000, 1500, 90_000)}) | st.fixed_dictionaries(
    {"cron": d.one_of(*EXPRESSIONS)}, optional={"tz": d.one_of(*ZONES)}
)
terms = d.options(
    missed=d.one_of("once", "skip"),
    overlap=d.one_of("allow", "skip"),
    headers=d.headers,
    priority=d.priorities,
    group=d.groups,
    tenant=d.tenants,
    ttl_ms=d.times,
    keep_ms=d.keeps,
    max_attempts=d.one_of(0, 1),
    backoff_ms=d.one_of(0, 32),
)
starts = d.maybe(st.tuples(st.just("start_at_ms"), d.one_of(-200_000, -2500, 0, 20, 60_000)))
schedules = d.draft(
    "schedule", queue=d.queues, name=names, body=d.bodies, content=timings, traits=terms, when=starts
)
controls = st.one_of(
    d.draft("trigger trigger unschedule", queue=d.queues, name=names),
    d.draft("pause_schedule", queue=d.queues, name=names, paused=st.booleans()),
)
patterns = d.one_of("#", "x", "x.*", "x.#", "*.y", "#.y.#", "x*")
topics = d.one_of("x", "x.y", "x.y", "x.y.z", "y", "x*", "x.*", "x..y")
subscribers = d.one_of("a", "b", "c")
subscribes = d.draft(
    "subscribe", queue=subscribers, topic=patterns, when_full=d.one_of(None, "refuse", "skip", "skip")
)
origins = d.one_of({"topic": "x"}, {"schedule": "s", "due_at_ms": 1_700_000_000_000})
pauses = d.one_of(1000, 999, 1500, 20_000, 60_000, 61_000, 150_000)


def _has_due_schedule(machine):
    model = machine.model
    return any(it.is_due(model.wall) for queue in model.queues.values() for it in queue.schedules.values())


class ScheduleMachine(Machine):
    # The model's timers take no time, so the daemon's must all have run before it fires.
    tuning = replace(TINY, slice_rows=10_000)

    @initialize(
        topics=st.lists(d.maybe(topics), min_size=1, max_size=4),
        drafts=st.lists(subscribes, max_size=4),
        first=st.lists(schedules, max_size=2),
    )
    def set_up(self, topics, drafts, first):
        self.topics = itertools.cycle([None, *topics])
        self.musts = itertools.cycle([True, False, True])
        self.run_drafts(*drafts, *first)

    def request(self, op, fields):
        op, args = super().request(op, fields)
        if op == "put" and "queue" in args and "origin" not in args and (topic := next(self.topics)):
            del args["queue"]
            return ["publish", args | {"topic": topic, "must": next(self.musts)}]
        return [op, args]

    def run(self, requests):
        """One at a time where a firing might come between them, which no reply would show."""
        apart = _has_due_schedule(self) or any(op in _OF_SCHEDULES for op, _ in requests)
        for together in [[it] for it in requests] if apart else [requests]:
            super().run(together)
            self.model.learn_firings(self.daemon.call)

    @precondition(lambda self: not _has_due_schedule(self))
    @rule(take=d.takes, change=d.puts | d.atomics | controls)
    def wait_through_a_change(self, take, change):
        super().wait_through_a_change(take, change)

    @rule(drafts=st.lists(schedules | controls, min_size=1, max_size=4), ms=pauses)
    def change_schedules(self, drafts, ms):
        self.run_drafts(*drafts)
        self.advance(ms)

    @rule(first=schedules, paused=st.booleans(), ms=pauses, body=d.bodies, terms=terms)
    def schedule_again(self, first, paused, ms, body, terms):
        op, args = self.request(*first)
        which = {"queue": args["queue"], "name": args["name"]}
        self.run([(op, args), ("pause_schedule", which | {"paused": paused})])
        self.advance(ms)
        self.run([(op, args), (op, args | terms | {"body": body})])
        self.run([("pause_schedule", which | {"paused": False})])

    @rule(
        limit=d.one_of({"max_messages": 1}, {"max_messages": 3}, {"max_bytes": 10}, {"max_bytes": 400}),
        drafts=st.lists(schedules, min_size=1, max_size=3),
        rounds=st.lists(st.tuples(pauses, d.takes | d.acks | d.removals | d.puts), min_size=2, max_size=4),
    )
    def fill_a_queue(self, limit, drafts, rounds):
        self.run_drafts(("configure", {"queue": "a", "settings": limit}), *on_queue("a", drafts))
        for ms, change in rounds:
            self.advance(ms)
            self.run_drafts(change)

    @rule(change=schedules | controls | subscribes, client=d.one_of("one", b"two"))
    def send_once_and_again(self, change, client):
        self.send_once(change, client)
        self.resend(1)

    @rule(ms=pauses)
    def be_down(self, ms):
        self.daemon.crash()
        self.daemon.wall_ms += ms
        self.daemon.start()
        self.model.step_wall(ms)
        self.model.restart()
        self.model.caller = self.daemon.caller.name
        self.model.learn_order_of_ends(self.daemon.call)
        self.model.learn_firings(self.daemon.call)

    @rule(body=d.bodies)
    def wait_for_a_firing(self, body):
        self.run([("schedule", {"queue": "w", "name": "s", "body": body, "every_ms": 1000})])
        tag = self.send("take", {"queue": "w", "wait_ms": LONGER_THAN_ANY_STEP_MS})
        self.advance(1000)
        self.compare("take", {"queue": "w"}, tag)
        self.run([("delete", {"queue": "w"})])

    @rule(change=d.one_of(*_CHANGES_OF_THE_CLOCKS), cron=d.one_of(*list(EXPRESSIONS)[4:]))
    def pass_a_change_of_summer_time(self, change, cron):
        # The model would walk through every time in the months between.
        listed = read_all(self.daemon.call, "schedules")
        self.run([("unschedule", {"queue": it["queue"], "name": it["name"]}) for it in listed])
        tz, moment = change
        at_ms = int(datetime.fromisoformat(moment).timestamp() * 1000)
        self.step_wall(at_ms - 3 * _HALF_AN_HOUR_MS - self.model.wall)
        self.run([("schedule", {"queue": "b", "name": "s", "body": "", "cron": cron, "tz": tz})])
        for _ in range(7):
            self.step_wall(_HALF_AN_HOUR_MS)

    @rule(
        changes=st.lists(subscribes | d.draft("unsubscribe", queue=subscribers, topic=patterns), max_size=3),
        full=d.maybe(subscribers),
        drafts=st.lists(d.puts | d.atomics, min_size=1, max_size=4),
    )
    def change_subscriptions(self, changes, full, drafts):
        if full:
            self.run([("configure", {"queue": full, "settings": {"max_messages": 2}})])
        self.run_drafts(*changes, *drafts)

    @rule(put=d.draft("put", queue=d.queues, content=d.contents, origin=origins, when=d.maybe(d.whens)))
    def put_a_copy(self, put):
        self.run_drafts(put)

    @rule(
        listing=st.tuples(st.just("subscriptions"), d.options(queue=subscribers))
        | st.tuples(st.just("schedules"), d.options(queue=d.queues, prefix=names, bodies=st.booleans())),
        most=d.counts,
    )
    def page_through(self, listing, most):
        op, args = listing
        self.run([(op, args | {"max": most})])
        same(read_all(self.daemon.call, op, max=most, **args), self.model.apply(op, args)[op], op)


def test_daemon_agrees_with_the_model_on_schedules_and_topics():
    explore(ScheduleMachine, examples=20)
