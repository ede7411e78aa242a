"""Very many tenants against ten: what a take costs when most are at their limit, and the memory of each."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice

from bench.integrity import Ledger
from bench.scale.application import HOUR_MS, MOST, SLICE, noise
from bench.scale.pipeline import Cost, Fields, pipeline
from bench.scale.rig import BATCH, Finding, Rig, expect
from bench.workloads import BODY_BYTES

_QUEUE = "crowd"
_MANY, _FEW = 100_000, 10
_SLICES = 10
_TAKE = {"queue": _QUEUE, "lease_ms": 24 * HOUR_MS}
_ONE_A_DAY = 1 / 86_400
_OUT_OF_REACH = {"concurrency": {"concurrency": 1_000_000}, "rate": {"rate_per_s": 1_000_000}}


class Crowd:
    """One queue and its tenants, whose names have nothing to do with the order of their arrival."""

    def __init__(self, rig: Rig, count: int) -> None:
        self.rig = rig
        self.names = [f"customer-{noise(number, 12)}" for number in range(count)]
        self._ledger = Ledger(BODY_BYTES)

    def put(self, tenants: Sequence[str], count: int, checked: bool = False) -> None:
        """That many messages, dealt out to the tenants. Those that are `checked` must all be delivered."""
        bodies = self._ledger.issue(count) if checked else [bytes(BODY_BYTES)] * count
        messages = ({"body": body, "tenant": name} for body, name in zip(bodies, cycle(tenants)))
        batches = iter(lambda: list(islice(messages, BATCH)), [])
        with self.rig.daemon.client() as client:
            for batch in batches:
                client.call("put", queue=_QUEUE, messages=batch)

    def configure(self, tenants: Sequence[str], **args: object) -> None:
        pipeline(self.rig, "configure", ({"queue": _QUEUE, "tenant": name, **args} for name in tenants))

    def saturate(self, limit: str, count: int, each: int) -> None:
        """Allow a tenant `each` deliveries, and make all `count` that this allows."""
        settings = {
            "concurrency": {"tenant_concurrency": each},
            # A burst of 1 would bind the tenants with a rate of their own too.
            "rate": {"tenant_rate_per_s": _ONE_A_DAY, "rate_burst": each if each > 1 else 0},
        }
        delivered = 0
        with self.rig.daemon.client() as client:
            client.call("configure", queue=_QUEUE, settings=settings[limit])
            while (taken := client.call("take", **_TAKE, max=BATCH))["messages"]:
                delivered += len(taken["messages"])
                if limit == "rate":
                    client.call("ack", lease=taken["lease"], all=True)
        expect(f"deliveries within the {limit} limit", delivered, count)

    def take_pipelined(self, count: int) -> Cost:
        results: list[Fields] = []
        cost = pipeline(self.rig, "take", [_TAKE] * count, results.append)
        pipeline(self.rig, "ack", map(self._ack_for, results))
        return cost

    def take_and_ack(self, count: int) -> Cost:
        with self.rig.daemon.client() as client:
            began, cpu_s = time.perf_counter(), self.rig.cpu_s()
            for _ in range(count):
                client.call("ack", **self._ack_for(client.call("take", **_TAKE)))
            return Cost(count, time.perf_counter() - began, self.rig.cpu_s() - cpu_s)

    def verify(self, held_by: str | None, count: int) -> None:
        """That many tenants have messages waiting, and that holds them."""
        self._ledger.close("qd")
        found, page = Counter[str | None](), {"queue": _QUEUE, "max": MOST}
        while rows := self.rig.call("tenants", **page)["tenants"]:
            found.update(row["held_by"] for row in rows if row["ready"])
            page["after"] = rows[-1]["name"]
        expect("waiting tenants, by what holds them", dict(found), {held_by: count})

    def _ack_for(self, taken: Fields) -> Fields:
        expect("messages in a take", len(taken["messages"]), 1)
        self._ledger.receive([taken["messages"][0]["body"]])
        return {"lease": taken["lease"], "all": True}


def _many(rig: Rig) -> int:
    return rig.scaled(_MANY) // 100 * 100


def _free_and_held(crowd: Crowd) -> tuple[list[str], list[str]]:
    """One in a hundred is free. Of ten that is one, since a take must have something to deliver."""
    return crowd.names[::100], [name for number, name in enumerate(crowd.names) if number % 100]


def _compare(
    crowds: Sequence[Crowd], what: str, measure: Callable[[Crowd, int], Cost], count: int
) -> Iterator[Finding]:
    """The daemons alternate, so that drift favours neither. The first slice only warms them up."""
    costs = [Cost() for _ in crowds]
    for number in range(1 + _SLICES):
        for index, crowd in enumerate(crowds):
            with crowds[1 - index].rig.frozen():
                crowd.put(_free_and_held(crowd)[0], count, checked=True)
                cost = measure(crowd, count)
            costs[index] += cost if number else Cost()
    few, many = costs
    yield Finding(f"CPU for {what}, with {_FEW} tenants", few.cpu_us, "µs")
    yield Finding(f"with {len(crowds[1].names):,} ÷ with {_FEW}", many.cpu_us / few.cpu_us, at_most=2)


def _takes_past(rig: Rig, limit: str) -> Iterator[Finding]:
    with rig.another() as small, rig.another() as large:
        crowds = Crowd(small, _FEW), Crowd(large, _many(rig))
        for crowd in crowds:
            free, held = _free_and_held(crowd)
            crowd.put(held, 2 * len(held))
            crowd.saturate(limit, len(held), each=1)
            # Takes can be pipelined only if the one free tenant of ten has room for them all.
            crowd.configure(free, settings=_OUT_OF_REACH[limit])
            crowd.rig.call("compact")  # so that no checkpoint is owed for the setting up
        what = f"a pipelined take past {limit} limits"
        yield from _compare(crowds, what, Crowd.take_pipelined, rig.scaled(SLICE))
        if limit == "concurrency":
            for crowd in crowds:
                crowd.configure(_free_and_held(crowd)[0], reset=True)
            what = "a take that fills a tenant's only slot, and its ack"
            yield from _compare(crowds, what, Crowd.take_and_ack, rig.scaled(SLICE // 10))
        for crowd in crowds:
            crowd.verify(limit, len(_free_and_held(crowd)[1]))


def takes(rig: Rig) -> Iterator[Finding]:
    """The ten have a queue as small as they are, so the ratio also bears the cost of a larger one."""
    for limit in "concurrency", "rate":
        yield from _takes_past(rig, limit)


def _rss(rig: Rig, count: int, limit: str | None, own_settings: bool) -> tuple[int, int]:
    """With two messages for each of the many, dealt out to `count` tenants: now, and after a restart."""
    many = _many(rig)
    with rig.another() as fresh:
        crowd = Crowd(fresh, count)
        crowd.put(crowd.names, 2 * many)
        if own_settings:
            crowd.configure(crowd.names, settings={"weight": 2})
        if limit:
            crowd.saturate(limit, many, each=many // len(crowd.names))
        running = fresh.rss()
        fresh.restart_s()
        restarted = fresh.rss()
        crowd.verify(limit, len(crowd.names))
    return running, restarted


def memory(rig: Rig) -> Iterator[Finding]:
    """What the same messages and leases take under many tenants, less what they take under ten."""
    many = _many(rig)
    for state, rss in {
        "with messages waiting": partial(_rss, limit=None, own_settings=False),
        "at its concurrency limit": partial(_rss, limit="concurrency", own_settings=False),
        "at its rate limit": partial(_rss, limit="rate", own_settings=False),
        "with a weight of its own": partial(_rss, limit=None, own_settings=True),
    }.items():
        names = f"memory for each of {many:,} tenants, {state}", "the same after kill -9"
        for what, large, small in zip(names, rss(rig, many), rss(rig, _FEW), strict=True):
            yield Finding(what, (large - small) / (many - _FEW), "bytes", at_most=500)
