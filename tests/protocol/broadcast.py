"""Schedules and a publisher that go on through a fault, and the check that each did its work once."""

import itertools

from tests.protocol.helpers import Queue, listed, subscribed
from tests.support.environment import eventually

SECOND = 1000
_TIMINGS = {"interval": {"every_ms": SECOND}, "cron": {"cron": "* * * * * *", "tz": "Australia/Lord_Howe"}}
_IN_FLIGHT = 20


class Broadcast:
    def __init__(self, link):
        self._first = {name: Queue(link, "ticks").plan(name, name, **it) for name, it in _TIMINGS.items()}
        self._names = [queue.name for queue in subscribed(link, "orders.#", "billing", "mail", "search")]
        self._serials, self._outcomes = itertools.count(), {}
        self._await_firings(link)

    def run_until(self, link, fault):
        """The fault finds publishes in flight."""
        tags = {serial: link.send("publish", **self._args(serial)) for serial in self._next_serials()}
        self._outcomes |= {serial: link.result(tag) for serial, tag in tags.items()}
        for serial in self._next_serials():
            link.send("publish", **self._args(serial))
            self._outcomes[serial] = None
        fault()

    def check(self, link):
        stored = [Queue(link, name).bodies() for name in self._names]
        assert stored == [stored[0]] * len(stored), "a publish is not whole"
        for serial, outcome in self._outcomes.items():
            self._outcomes[serial] = link.call("publish", **self._args(serial))
            assert outcome in (None, self._outcomes[serial])
        for name in self._names:
            assert Queue(link, name).bodies() == [self._args(serial)["body"] for serial in self._outcomes]
        self._check_firings(link)

    def _await_firings(self, link):
        ticks = Queue(link, "ticks")
        before = {name: ticks.planned(name)["last_id"] for name in _TIMINGS}
        eventually(lambda: all(ticks.planned(name)["last_id"] != last for name, last in before.items()))

    def _check_firings(self, link):
        self._await_firings(link)
        rows = listed(link, "schedules", queue="ticks")
        messages = Queue(link, "ticks").peek(max=10_000)["messages"]
        assert [row["name"] for row in rows] == sorted(_TIMINGS)
        for row in rows:
            own = [it for it in messages if it["schedule"] == it["body"] == row["name"]]
            times = [it["due_at_ms"] for it in own if it["id"] <= row["last_id"]]
            passed = range(self._first[row["name"]], row["next_at_ms"], SECOND)
            assert times == sorted(set(times) & set(passed))
            assert (len(times) + row["skipped_total"], times[-1]) == (len(passed), row["last_at_ms"])

    def _next_serials(self):
        return itertools.islice(self._serials, _IN_FLIGHT)

    def _args(self, serial):
        return {"topic": f"orders.{serial}", "body": str(serial).ljust(3000), "once": ["shop", serial, 0]}
