"""What kept messages cost: memory, disk, and the rate of jobs."""

from collections.abc import Iterator
from dataclasses import replace

from bench.report import MB
from bench.scale.application import SLICE, Application, Fields, Labels, noise, random_key
from bench.scale.clock import clock_to_step
from bench.scale.neighbour import Neighbour
from bench.scale.rig import Finding, Rig, expect, wait_until
from bench.servers import Qd
from bench.workloads import AT_THE_WIRE

_DAY_MS = 86_400_000
_MOST_BYTES = 100
_JOBS = next(workload for workload in AT_THE_WIRE if workload.name == "job-64")
_RUN_MS = 15_000
_WAYS_TO_KEEP: dict[str, dict[str, float]] = {
    "kept for a day": {"keep_ms": _DAY_MS},
    "kept for a day, with results": {"keep_ms": _DAY_MS, "results": 1},
    "kept for a second, so lapsing as fast": {"keep_ms": 1000},
}


def _result(serial: int) -> Fields:
    return {"keep_ms": _DAY_MS, "result": f'{{"sent":true,"receipt":"{noise(serial, 32)}"}}'}


def _history(rig: Rig, labels: Labels) -> Iterator[Finding]:
    app, empty = Application(rig, labels), rig.rss()

    def gained(what: str) -> Finding:
        return Finding(what, (rig.rss() - empty) / rig.million, "bytes", _MOST_BYTES)

    while left := rig.million - app.count:
        app.put(min(SLICE, left))
        app.finish(min(SLICE, left))
    yield gained("memory gained for each message")
    yield Finding("disk for each message", rig.disk_use() / rig.million, "bytes")
    with clock_to_step(rig) as step_clock:
        yield Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3)
        yield gained("memory for each message after that")
        app.verify("done")
        yield Finding("read back, each once and unaltered", app.count)

        def lapse() -> None:
            step_clock(2 * _DAY_MS // 1000)
            with rig.daemon.client() as client:
                wait_until("them to lapse", lambda: not client.stats(app.queue)["done"])

        yield from Neighbour(rig, app.queue).during("all of them lapsing", lapse)
        yield Finding("disk after that, unasked", rig.disk_use() / MB, "MB", at_most=256)


def kept(rig: Rig) -> Iterator[Finding]:
    return _history(rig, _result)


def kept_with_keys(rig: Rig) -> Iterator[Finding]:
    return _history(rig, lambda serial: _result(serial) | random_key(serial))


def keeping(rig: Rig) -> Iterator[Finding]:
    """Each way of keeping runs between two plain runs, so that drift favours neither."""
    seconds = rig.scaled(_RUN_MS) / 1000

    def rate(**options: float) -> float:
        with Qd().turn(rig.daemon.data.parent) as daemon:
            run = rig.load.run(daemon, _JOBS, "jobs", seconds=seconds, **options)
            if options.get("keep_ms") == _DAY_MS:
                stats = replace(rig, daemon=daemon).call("stats")
                expect("done", stats["done"], stats["put_total"])
            return run.rate

    before = rate()
    yield Finding(f"jobs for {seconds:g} s, none kept", before, "a second")
    for way, options in _WAYS_TO_KEEP.items():
        kept_rate, after = rate(**options), rate()
        yield Finding(f"{way} ÷ none kept", 2 * kept_rate / (before + after), at_least=0.667)
        before = after
