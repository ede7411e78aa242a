"""Shorthand that keeps the contract's tests close to its sentences."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tests.support.environment import eventually
from tests.support.wire import Refused

MIB = 1 << 20
MINUTE = 60_000
HOUR = 3_600_000
DAY = 24 * HOUR
STATES = ("ready", "delayed", "leased", "dead")


def now_ms():
    return time.time_ns() // 1_000_000


def moment(text):
    """The Unix milliseconds of an ISO time, which is in UTC unless it has an offset."""
    parsed = datetime.fromisoformat(text)
    return round((parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp() * 1000)


def pages(link, op, **args):
    """Each page of `schedules` or `subscriptions`."""
    while True:
        page = link.call(op, **args)
        yield page[op]
        if page["cursor"] is None:
            return
        args["cursor"] = page["cursor"]


def listed(link, op, **args):
    return [row for page in pages(link, op, **args) for row in page]


def bodies(result):
    return [message["body"] for message in result["messages"]]


def ids(result):
    return [message["id"] for message in result["messages"]]


def whose(result):
    """The tenants of the messages, as one string, with `_` for none."""
    return "".join(message.get("tenant", "_") for message in result["messages"])


@contextmanager
def refused(code, *causes):
    """Expect an error with this code, whose message names every cause."""
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message
    for cause in causes:
        assert cause in caught.value.message


class Queue:
    """One queue, over a `Wire` or a `Harness`. Any operation that takes `queue` is a method."""

    def __init__(self, link, name):
        self.link, self.name = link, name

    def __getattr__(self, op):
        return lambda **args: self.link.call(op, queue=self.name, **args)

    def put(self, body, **options):
        (message_id,) = self.link.call("put", queue=self.name, body=body, **options)["ids"]
        return message_id

    def fill(self, many, **options):
        return self.link.call("put", queue=self.name, bodies=list(many), **options)["ids"]

    def keyed(self, key, body="again", **options):
        """Put with a key, and return the whole result."""
        return self.link.call("put", queue=self.name, body=body, key=key, **options)

    def set(self, **settings):
        return self.configure(settings=settings)["settings"]

    def settle(self, op, taken, **options):
        """Ack, nack or release everything that a take's lease still holds."""
        return self.link.call(op, lease=taken["lease"], all=True, **options)["count"]

    def bury(self, body, error="broken", **options):
        """Make a dead message, in a queue with nothing else to deliver."""
        message_id = self.put(body, **options)
        taken = self.take()
        assert ids(taken) == [message_id]
        self.settle("nack", taken, dead=True, error=error)
        return message_id

    def one_in_each_state(self):
        """Four messages whose bodies and keys name their states. Returns their ids by state, and the take."""
        made = {"dead": self.bury("dead", key="dead"), "leased": self.put("leased", key="leased")}
        taken = self.take(lease_ms=HOUR)
        made["ready"] = self.put("ready", key="ready")
        made["delayed"] = self.put("delayed", key="delayed", delay_ms=HOUR)
        return made, taken

    def wait(self, op="take", **args):
        """Leave a take or pop waiting on this connection, and return its tag."""
        before = self.stats()["waiting"]
        tag = self.link.send(op, queue=self.name, **{"wait_ms": HOUR, **args})
        assert self.stats()["waiting"] == before + 1
        return tag

    def until(self, **counts):
        eventually(lambda: counts.items() <= self.stats().items())

    def bodies(self, state="ready"):
        return bodies(self.peek(state=state, max=10_000))

    def message(self, message_id):
        return self.get(id=message_id)["message"]

    def state(self, message_id):
        return self.get(id=message_id)["state"]

    def counts(self):
        """The counts that are not zero."""
        stats = self.stats()
        return {name: stats[name] for name in (*STATES, "blocked") if stats[name]}

    def contents(self):
        """Every message by state, less the deadlines, which a restart moves."""
        found = {state: self.peek(state=state, max=10_000)["messages"] for state in STATES}
        for message in found["leased"]:
            del message["deadline_at_ms"]
        return found

    def exists(self):
        rows = self.link.call("queues", prefix=self.name)["queues"]
        return self.name in [row["name"] for row in rows]

    def flood(self, **counts):
        """So many messages for each tenant in turn, with the bodies a0, a1, ... `_` is no tenant."""
        for name, count in counts.items():
            self.fill((f"{name}{number}" for number in range(count)), tenant=None if name == "_" else name)

    def set_tenant(self, name, **settings):
        return self.configure(tenant=name, settings=settings)["settings"]

    def roster(self, field="ready"):
        """One field of the listing, by tenant."""
        return {row["name"]: row.get(field) for row in self.tenants(max=10_000)["tenants"]}

    def served(self, most=10_000, op="take"):
        """Whose messages one take delivers."""
        return whose(self.link.call(op, queue=self.name, max=most))

    def hold(self, taken, delay_ms):
        return self.settle("release", taken, delay_ms=delay_ms, hold_tenant=True)

    def plan(self, name="tick", body="b", **terms):
        """Send a schedule, by default for each minute from now, and return its next time."""
        timing = {} if "cron" in terms else {"every_ms": MINUTE}
        return self.schedule(name=name, body=body, **timing | terms)["next_at_ms"]

    def planned(self, name="tick"):
        [row] = [row for row in listed(self.link, "schedules", queue=self.name) if row["name"] == name]
        return row

    def fired(self, field="due_at_ms"):
        """Pop all that is ready, and return one field of each."""
        return [message.get(field) for message in self.pop(max=10_000)["messages"]]

    def skips(self):
        """The `skipped_total` of each subscription, by its pattern."""
        rows = listed(self.link, "subscriptions", queue=self.name)
        return {row["topic"]: row["skipped_total"] for row in rows}


def subscribed(link, topic, *names, **terms):
    queues = [Queue(link, name) for name in names]
    for queue in queues:
        queue.subscribe(topic=topic, **terms)
    return queues


def set_clock(harness, at_ms):
    harness.step_wall(at_ms - harness.wall_ms)


def be_down_for(harness, ms):
    harness.crash()
    harness.wall_ms += ms
    harness.start()


def hold_by_every_limit(queue):
    """Stop four tenants, each by another limit. Returns the check that they are all still stopped."""
    queue.set(tenant_concurrency=1)
    queue.set_tenant("p", paused=True, weight=7)
    queue.set_tenant("r", rate_per_s=0.0001)
    queue.flood(c=3, h=3, r=3, p=3)
    slot = queue.take(lease_ms=HOUR)
    queue.hold(queue.take(), HOUR)
    assert queue.served(op="pop") == "r"
    before = queue.roster("settings"), queue.roster("hold_ends_at_ms")

    def check():
        assert queue.served() == ""
        assert queue.roster("held_by") == {"c": "concurrency", "h": "hold", "p": "paused", "r": "rate"}
        assert (queue.roster("settings"), queue.roster("hold_ends_at_ms")) == before
        queue.settle("ack", slot)
        assert queue.served() == "c"

    return check
