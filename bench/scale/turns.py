"""Tenants taking turns: a newcomer behind a flood, a deep backlog, and job traffic."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from bench.integrity import WrongAnswer
from bench.report import MB
from bench.scale import jobs
from bench.scale.rig import BATCH, DRAIN, IN_BATCHES, PIPELINED, Finding, Rig, expect
from qd_client import Client

_TENANTS = 1000
_NEWCOMERS = 50
_SHALLOW = 1000
_MOST_AHEAD = 10  # so that the newcomers together cannot empty the shallow queue
_FLOODS = {"one tenant's": 1, "untenanted": 0}


def _first_delivery(client: Client, queue: str, tenant: str) -> tuple[int, float]:
    """How many deliveries came between a new tenant's put and its own, and the milliseconds for it all."""
    began = time.perf_counter()
    [own] = client.call("put", queue=queue, body=tenant, tenant=tenant)["ids"]
    for ahead in range(_MOST_AHEAD):
        [message] = client.call("take", queue=queue, lease_ms=3_600_000)["messages"]
        if message["id"] == own:
            expect("the newcomer's message", (message["body"], message.get("tenant")), (tenant, tenant))
            return ahead, (time.perf_counter() - began) * 1000
    raise WrongAnswer(f"a newcomer to {queue} still waited after {_MOST_AHEAD} deliveries")


def _newcomers(rig: Rig, whose: str, tenants: int) -> Iterator[Finding]:
    depths = {"shallow": _SHALLOW, "deep": rig.million}
    found: dict[str, list[tuple[int, float]]] = {queue: [] for queue in depths}
    with rig.daemon.client() as client:
        for queue, depth in depths.items():
            rig.fill(queue, depth, tenants=tenants)
            stats = client.call("stats", queue=queue)
            expect("messages and tenants", (stats["ready"], stats["tenants"]), (depth, tenants))
        for number in range(_NEWCOMERS):
            for queue, waits in found.items():
                waits.append(_first_delivery(client, queue, f"newcomer-{number}"))
    shallow, deep = ([ms for _, ms in waits] for waits in found.values())
    most = max(ahead for ahead, _ in found["deep"])
    yield Finding(f"behind {whose} {rig.million:,}: most deliveries before a newcomer's", most, at_most=1)
    yield Finding("from put to delivery, for the first newcomer", deep[0], "ms")
    yield Finding(f"the median of {_NEWCOMERS}", median(deep), "ms")
    yield Finding(f"that ÷ the same behind {_SHALLOW:,}", median(deep) / median(shallow))


def newcomer(rig: Rig) -> Iterator[Finding]:
    """A round is one delivery here, since the flood is the only other tenant."""
    for whose, tenants in _FLOODS.items():
        with rig.another() as fresh:
            yield from _newcomers(fresh, whose, tenants)


def _cold_drain(rig: Rig, tenants: int, in_a_row: int) -> tuple[float, int]:
    """The rate, and the bytes read from the disk."""
    singly = in_a_row == 1
    labels = {"tenants": tenants, "tenant_run": in_a_row, "spread": int(singly)}
    with rig.another() as fresh:
        fresh.fill("backlog", rig.million, 0, PIPELINED if singly else IN_BATCHES, **labels)
        fresh.restart_s()  # which empties the daemon's own cache
        fresh.evict()
        before = fresh.process.io_counters().read_bytes
        run = rig.load.run(fresh.daemon, DRAIN, "backlog", count=rig.million, keep=1, **labels)
        expect("ready after the drain", fresh.call("stats")["ready"], 0)
        return run.rate, fresh.process.io_counters().read_bytes - before


def drain(rig: Rig) -> Iterator[Finding]:
    """Turns read the log out of order, and the more so where a tenant's messages lie together."""
    tenants = rig.scaled(_TENANTS)
    for how, in_a_row in ("singly", 1), (f"in batches of {BATCH}", BATCH):
        plain, plain_read = _cold_drain(rig, 0, in_a_row)
        rate, read = _cold_drain(rig, tenants, in_a_row)
        yield Finding(f"{rig.million:,} put {how}, drained from cold caches", plain, "a second")
        yield Finding("read from the disk meanwhile", plain_read / MB, "MB")
        yield Finding(f"with {tenants:,} tenants ÷ without", rate / plain)
        yield Finding("read from the disk with them", read / MB, "MB")


def _rate_with_tenants(rig: Rig, concurrency: int) -> float:
    for queue in jobs.QUEUES:
        rig.call("configure", queue=queue, settings={"tenant_concurrency": concurrency})
    rate = jobs.job_rate(rig, tenants=_TENANTS)
    for queue in jobs.QUEUES:
        stats = rig.call("stats", queue=queue)
        expect(f"jobs went through {queue}", stats["done_total"] > 0, True)
    return rate


def traffic(rig: Rig) -> Iterator[Finding]:
    ways = {
        f"one of {_TENANTS:,} tenants on each": partial(_rate_with_tenants, concurrency=0),
        "the same with a tenant_concurrency of 1": partial(_rate_with_tenants, concurrency=1),
    }
    return jobs.against_plain_jobs(rig, "no tenants", ways, at_least=0.6)
