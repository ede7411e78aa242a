"""Very many schedules: what they cost while none is due, and what a tenth of them falling due does."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from bench.integrity import Ledger, serial_of
from bench.report import MB
from bench.scale.application import MOST, headers_of, noise
from bench.scale.clock import clock_to_step
from bench.scale.neighbour import KEY_PREFIX, Neighbour
from bench.scale.pipeline import Cost, Fields, pipeline
from bench.scale.rig import Finding, Rig, expect, wait_until
from bench.scale.upkeep import at_rest

_SCHEDULES = 100_000
_ONE_DUE_IN = 10
_BODY_BYTES = 1024
_HOUR_S, _DAY_S = 3600, 86_400
# None of them changes to or from summer time between 08:00 and 14:00 UTC.
_ZONES = (
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "America/Sao_Paulo",
    "Asia/Kolkata",
    "Asia/Tokyo",
    "Australia/Lord_Howe",
)


class Timetable:
    """Cron schedules for a day whose clock starts at 08:00 UTC. A tenth are due at noon, none before."""

    def __init__(self, rig: Rig, count: int, queues: int) -> None:
        self.rig, self.count = rig, count
        self.queues = [f"reports-{number:05}" for number in range(queues)]
        self.noon_s = (int(time.time()) // _DAY_S + 1) * _DAY_S + 12 * _HOUR_S
        self._ledger = Ledger(_BODY_BYTES)
        self._due_bodies = self._ledger.issue(count // _ONE_DUE_IN)

    def register(self) -> Cost:
        return pipeline(self.rig, "schedule", map(self.schedule_args, range(self.count)))

    def verify(self) -> int:
        """Empty the queues. Return how many milliseconds after noon the last message was put."""
        fired: list[Fields] = []

        def receive(popped: Fields) -> None:
            for message in popped["messages"]:
                if not message.get("key", "").startswith(KEY_PREFIX):
                    fired.append(message | {"queue": popped["queue"]})

        while self.rig.call("stats")["ready"]:
            pipeline(self.rig, "pop", ({"queue": queue, "max": MOST} for queue in self.queues), receive)
        self._ledger.receive(map(self._body_if_intact, fired))
        self._ledger.close("qd")
        return int(max(message["put_at_ms"] for message in fired)) - self.noon_s * 1000

    def _labels(self, number: int) -> Fields:
        queue = self.queues[number // _ONE_DUE_IN % len(self.queues)]
        return {"queue": queue, "name": f"digest-{noise(number, 12)}", "headers": headers_of(number)}

    def schedule_args(self, number: int) -> Fields:
        """Each runs on weekdays of its own, so that there are hundreds of expressions for one moment."""
        serial, place = divmod(number, _ONE_DUE_IN)
        chance, zone = int(noise(number, 12), 16), _ZONES[serial % len(_ZONES)]
        after_noon_s = 2 * _HOUR_S + chance % 600 * 60 if place else 0
        local = datetime.fromtimestamp(self.noon_s + after_noon_s, ZoneInfo(zone))
        days = ",".join(str(day) for day in range(1, 8) if day == local.isoweekday() or chance >> day & 1)
        body = bytes.fromhex(noise(number, 2 * _BODY_BYTES)) if place else self._due_bodies[serial]
        timing = {"cron": f"{local.minute} {local.hour} * * {days}", "tz": zone}
        return self._labels(number) | timing | {"body": body}

    def _body_if_intact(self, message: Fields) -> bytes:
        body: bytes = message["body"]
        wanted = self._labels(serial_of(body) * _ONE_DUE_IN) | {"due_at_ms": self.noon_s * 1000}
        wanted["schedule"] = wanted.pop("name")
        return body if wanted.items() <= message.items() else b""


def _at_noon(table: Timetable, step_clock: Callable[[int], None]) -> Iterator[Finding]:
    rig, due = table.rig, table.count // _ONE_DUE_IN

    def fall_due() -> None:
        ahead_s = table.noon_s - int(time.time()) - 1
        step_clock(ahead_s)
        time.sleep(max(0, table.noon_s - ahead_s - time.time()) + 0.01)
        with rig.daemon.client() as client:
            # The totals of all queues would be a load of their own.
            last = table.queues[-1]
            wait_until("them to fire", lambda: not client.call("stats", queue=last)["schedule_late_ms"])

    rig.evict()
    read_bytes = rig.process.io_counters().read_bytes
    _, longest_wait = Neighbour(rig, table.queues[0]).during("firing", fall_due)
    read_bytes = rig.process.io_counters().read_bytes - read_bytes
    wait_until("all to have fired", lambda: not rig.call("stats")["schedule_late_ms"])
    rig.restart_s()  # after which none may fire again
    wait_until("any that are still due", lambda: not rig.call("stats")["schedule_late_ms"])
    yield Finding(f"{due:,} due in one second: until the last was put", table.verify() / 1000, "s")
    yield longest_wait
    yield Finding("read from the disk meanwhile", read_bytes / MB, "MB")
    yield Finding("fired, each once and unaltered, after kill -9", due)


def _schedules(rig: Rig, spread: bool) -> Iterator[Finding]:
    count = rig.scaled(_SCHEDULES) // _ONE_DUE_IN * _ONE_DUE_IN
    table = Timetable(rig, count, count // _ONE_DUE_IN if spread else 1)
    pipeline(rig, "configure", ({"queue": queue} for queue in table.queues))
    with clock_to_step(rig) as step_clock:
        step_clock(table.noon_s - 4 * _HOUR_S - int(time.time()))
        rig.restart_s()
        empty = rig.rss()
        where = f"{len(table.queues):,} queues" if spread else "one queue"
        yield Finding(f"{count:,} schedules created in {where}", 1e6 / table.register().us, "a second")
        yield Finding("memory gained for each schedule", (rig.rss() - empty) / count, "bytes")
        yield Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3)
        yield Finding("memory for each schedule after that", (rig.rss() - empty) / count, "bytes")
        with rig.daemon.client() as client:
            stats = client.call("stats")
            expect("schedules and firings", (stats["schedules"], stats["put_total"]), (count, 0))
            yield from at_rest(rig)
        yield from _at_noon(table, step_clock)


def in_one_queue(rig: Rig) -> Iterator[Finding]:
    return _schedules(rig, spread=False)


def in_many_queues(rig: Rig) -> Iterator[Finding]:
    """Each queue has ten schedules, of which one falls due."""
    return _schedules(rig, spread=True)
