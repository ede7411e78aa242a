"""Small backlogs in shapes that can cost far more than their size suggests."""

import time
from collections.abc import Iterator

from bench.integrity import Ledger
from bench.report import MB
from bench.scale.application import HOUR_MS, MOST, Application, noise, random_key
from bench.scale.neighbour import Neighbour
from bench.scale.pipeline import Cost
from bench.scale.rig import Finding, Rig, expect
from bench.workloads import BODY_BYTES

_ERROR_BYTES = 4000
_LEASES = 64


def errors(rig: Rig) -> Iterator[Finding]:
    app, empty = Application(rig, lambda serial: {"error": noise(serial, _ERROR_BYTES)}), rig.rss()
    app.put(rig.scaled(50_000))
    app.bury(app.count)
    what = f"memory added by {app.count:,} dead letters with distinct 4 kB errors"
    yield Finding(what, (rig.rss() - empty) / MB, "MB", at_most=90)
    yield Finding("the same at its peak", (rig.peak_rss() - empty) / MB, "MB")
    yield Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3)
    yield Finding("memory added after that", (rig.rss() - empty) / MB, "MB", at_most=90)
    app.verify("dead")


def retried(rig: Rig) -> Iterator[Finding]:
    error, each = noise(0, _ERROR_BYTES), rig.scaled(1000)
    app = Application(rig, lambda _: {"error": error})
    app.put(_LEASES * each)
    for lease in [app.take(each)["lease"] for _ in range(_LEASES)]:
        rig.call("nack", lease=lease, all=True, delay_ms=0, error=error)
    for _ in range(_LEASES):
        app.take(each)
    yield Finding(f"RSS with {_LEASES} leases of {each:,} that share a 4 kB error", rig.rss() / MB, "MB")
    yield from Neighbour(rig, app.queue).during("`compact`", lambda: rig.call("compact"))
    yield Finding("peak RSS", rig.peak_rss() / MB, "MB")
    yield Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3)
    yield Finding("RSS after that", rig.rss() / MB, "MB")
    app.verify("leased")


def redrive(rig: Rig) -> Iterator[Finding]:
    app = Application(rig, random_key)
    app.put(rig.scaled(100_000))
    with rig.daemon.client() as client:
        while lease := client.call("take", queue=app.queue, max=MOST, lease_ms=HOUR_MS).get("lease"):
            client.call("nack", lease=lease, all=True, dead=True)

    def redrive_all() -> None:
        expect("redriven", rig.call("redrive", queue=app.queue, all=True)["count"], app.count)

    yield from Neighbour(rig, app.queue).during(f"a redrive of {app.count:,} with keys", redrive_all)
    app.verify("ready", among_others=True)


def inserts(rig: Rig) -> Iterator[Finding]:
    tenth, ledger = rig.scaled(400), Ledger(BODY_BYTES)
    order, costs = ledger.issue(2), []
    with rig.daemon.client() as client:
        client.put_many("middle", order)
        logged = client.call("stats")["log_bytes"]
        for _ in range(10):
            began, cpu_s = time.perf_counter(), rig.cpu_s()
            for body in ledger.issue(tenth):
                client.call("insert", queue="middle", offset=len(order) // 2, body=body)
                order.insert(len(order) // 2, body)
            costs.append(Cost(tenth, time.perf_counter() - began, rig.cpu_s() - cpu_s))
        logged = client.call("stats")["log_bytes"] - logged
        found = [message["body"] for message in client.call("peek", queue="middle", max=MOST)["messages"]]
    ledger.receive(found)
    ledger.close("qd")
    expect("in the order that the inserts asked for", found == order, True)
    first, last = costs[0], costs[-1]
    yield Finding(f"one of the first tenth of {10 * tenth:,} inserts at the middle", first.us / 1000, "ms")
    yield Finding("one of the last tenth", last.us / 1000, "ms")
    yield Finding("last ÷ first, in time", last.us / first.us, at_most=2)
    yield Finding("last ÷ first, in CPU", last.cpu_us / first.cpu_us, at_most=2)
    yield Finding("log written", logged / MB, "MB")
    yield Finding("the same for each insert", logged // (10 * tenth), "bytes")
