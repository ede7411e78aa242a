"""What kept messages cost: memory, disk, and the rate of jobs."""

from collections.abc import Iterator
from functools import partial

from bench.report import MB
from bench.scale.application import SLICE, Application, Labels, noise, random_key
from bench.scale.clock import clock_to_step
from bench.scale.jobs import against_plain_jobs, job_rate
from bench.scale.neighbour import Neighbour
from bench.scale.pipeline import Fields
from bench.scale.rig import Finding, Rig, expect, wait_until

_DAY_MS = 86_400_000
_MOST_BYTES = 100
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


def _rate_when_kept(rig: Rig, options: dict[str, float]) -> float:
    rate = job_rate(rig, **options)
    if options["keep_ms"] == _DAY_MS:
        stats = rig.call("stats")
        expect("done", stats["done"], stats["put_total"])
    return rate


def keeping(rig: Rig) -> Iterator[Finding]:
    ways = {way: partial(_rate_when_kept, options=options) for way, options in _WAYS_TO_KEEP.items()}
    return against_plain_jobs(rig, "none kept", ways, at_least=0.667)
