"""What schedules and topics promise, checked on what a client can read. It knows nothing of the model.

The audited queues are left alone by the rest of the workload, so nothing leaves them before it is seen here.
"""

from collections import Counter

from tests.model.model import ALL
from tests.model.promises import require
from tests.simulation.process import Request

CLOCK, SUBSCRIBERS = "audit of times", ("audit of copies", "audit of few copies")
QUEUES = CLOCK, *SUBSCRIBERS
TOPIC = "audited"
# The terms of each, and the milliseconds between its times.
_SCHEDULES = {
    "steady": ({"every_ms": 1000}, 1000),
    "choosy": ({"every_ms": 1500, "missed": "skip", "overlap": "skip"}, 1500),
    "cron": ({"cron": "*/2 * * * *", "tz": "Europe/Berlin"}, 120_000),
}
_FEW = 6
_LIES = ("confirmed", "absent"), ("refused", "whole")


class Audit:
    def __init__(self):
        self._set_up = []
        self._ids = {name: {} for name in _SCHEDULES}
        """By schedule and time, the message that stood for it."""
        self._balances = {}
        """By schedule: its next time, less an interval for each one fired or skipped. It never changes."""
        self._copies = {queue: {} for queue in SUBSCRIBERS}
        """By queue and body, the id."""
        self._published, self._unchecked = [], []
        """The bodies of each publish; and the requests since the last check, with theirs."""
        self._seen = {}

    @property
    def is_set_up(self):
        return bool(self._set_up) and all(it.reply and not it.reply[0] for it in self._set_up)

    def upkeep(self):
        """The requests that set the queues up, and that clear them of what was seen."""
        if not self.is_set_up:
            self._set_up = [
                *[Request("schedule", self.schedule(name, f"the body of {name}")) for name in _SCHEDULES],
                *[Request("subscribe", {"queue": queue, "topic": TOPIC}) for queue in SUBSCRIBERS],
                Request("configure", {"queue": SUBSCRIBERS[-1], "settings": {"max_messages": _FEW}}),
            ]
            yield from self._set_up
        seen, self._seen = self._seen, {}
        yield from (Request("remove", {"queue": it, "offset": 0, "max": n}) for it, n in seen.items() if n)

    def schedule(self, name, body):
        return {"queue": CLOCK, "name": name, "body": body, **_SCHEDULES[name][0]}

    def has_seen_time_after(self, wall):
        return any(time > wall for times in self._ids.values() for time in times)

    def new_bodies(self, count):
        self._published.append([f"{len(self._published)}.{at}" for at in range(count)])
        return self._published[-1]

    def expect(self, request, bodies):
        self._unchecked.append((request, bodies))

    def check(self, call):
        """While no request is under way and nothing fires. Return counts of what it found."""
        found = {queue: call("peek", queue=queue, max=ALL)["messages"] for queue in QUEUES}
        self._seen = {queue: len(messages) for queue, messages in found.items()}
        counts = Counter({"audited times": self._check_once(found[CLOCK])})
        self._check_none_lost(call("schedules", queue=CLOCK, bodies=False)["schedules"])
        counts.update(self._check_publishes(found))
        return counts

    def _check_once(self, messages):
        before = sum(map(len, self._ids.values()))
        for message in messages:
            name, time = message["schedule"], message["due_at_ms"]
            first = self._ids[name].setdefault(time, message["id"])
            require(first == message["id"], f"{name} fired twice for {time}: {first} and {message['id']}")
        return sum(map(len, self._ids.values())) - before

    def _check_none_lost(self, listed):
        missing = self._balances.keys() - {it["name"] for it in listed}
        require(not missing, f"the schedules {missing} are lost")
        for schedule in listed:
            name, next_time = schedule["name"], schedule["next_at_ms"]
            (terms, interval), fired = _SCHEDULES[name], self._ids[name]
            require(all(time < next_time for time in fired), f"{name} is set to fire twice for {next_time}")
            require(all((next_time - time) % interval == 0 for time in fired), f"{name} has drifted")
            accounted = len(fired) + schedule["skipped_total"]
            balance = next_time - interval * accounted
            lost = (balance - self._balances.setdefault(name, balance)) / interval
            require(not lost, f"{lost:g} times of {name} are lost: neither fired nor skipped")
            if accounted and "missed" not in terms:
                require(next_time - interval in fired, f"the latest time of {name} is lost")

    def _check_publishes(self, found):
        for queue, ids in self._copies.items():
            for message in found[queue]:
                first = ids.setdefault(message["body"], message["id"])
                require(first == message["id"], f"{queue} has two copies of {message['body']}")
        for bodies in self._published:
            present = {body in ids for body in bodies for ids in self._copies.values()}
            require(len(present) == 1, f"the publish of {bodies} is not whole")
        unchecked, self._unchecked = self._unchecked, []
        for request, bodies in unchecked:
            told, fate = _told(request), "whole" if bodies[0] in self._copies[SUBSCRIBERS[0]] else "absent"
            require((told, fate) not in _LIES, f"the {told} publish of {bodies} is {fate}")
            yield f"audited publishes: {told} and {fate}"


def _told(request):
    if not request.reply:
        return "unanswered"
    if not (error := request.reply[0]):
        return "confirmed"
    # A full disk may not have recorded its refusal, so that a resend was carried out.
    return "put off" if error["code"] == "disk_full" and "once" in request.args else "refused"
