"""From a million dead letters to their causes, and to the cure of one."""

import time
import uuid
from collections import Counter
from collections.abc import Iterator
from hashlib import md5
from typing import Any

from bench.report import MB
from bench.scale.application import Application
from bench.scale.neighbour import Neighbour
from bench.scale.rig import Finding, Rig, expect

_MOST_IDS = 10_000
_FRAMES = (
    'Traceback (most recent call last):\n  File "/srv/app/jobs.py", line 88, in run\n    charge(order)\n'
)
_KINDS = (
    "HTTPError: 503 Server Error for url: https://api.example.com/v1/orders/{serial}?trace={id}",
    "KeyError: 'item-{serial}'",
    "CardDeclined: customer {id} can't pay {serial}.50 EUR",
    "TimeoutError: no answer from 10.0.3.7:5432 after {serial} ms",
)
_RARE, _ONE_IN = "PermissionError: order {serial} is locked", 100
_RARE_CAUSE = "PermissionError: order <n> is locked"


def _error(serial: int) -> str:
    kind = _KINDS[serial % len(_KINDS)] if serial % _ONE_IN else _RARE
    line = kind.format(serial=serial, id=uuid.UUID(bytes=md5(b"%d" % serial).digest()))
    return f"{line}\n{_FRAMES}{line}"


def causes(rig: Rig) -> Iterator[Finding]:
    app = Application(rig, lambda serial: {"error": _error(serial)})
    app.put(rig.million)
    app.bury(app.count)
    rig.restart_s()
    rig.evict()
    neighbour, before = Neighbour(rig, "neighbour"), rig.rss()
    page_s: list[float] = []

    def pages(op: str, **args: Any) -> Iterator[dict[str, Any]]:
        page_s.clear()
        with rig.daemon.client() as client:
            while not page_s or args["cursor"]:
                began = time.perf_counter()
                page = client.call(op, queue=app.queue, **args)
                page_s.append(time.perf_counter() - began)
                args["cursor"] = page["cursor"]
                yield page

    def group() -> None:
        counts: Counter[str] = Counter()
        for page in pages("errors"):
            counts.update({it["cause"]: it["count"] for it in page["errors"]})
        expect("causes and dead letters", (len(counts), counts.total()), (len(_KINDS) + 1, app.count))

    def search(wanted: int, **match: str) -> None:
        expect("found", sum(len(it["ids"]) for it in pages("search", state="dead", match=match)), wanted)

    def redrive() -> None:
        found = pages("search", state="dead", match={"cause": _RARE_CAUSE}, max=_MOST_IDS)
        count = sum(rig.call("redrive", queue=app.queue, ids=page["ids"])["count"] for page in found)
        expect("redriven", count, app.count // _ONE_IN)

    yield from neighbour.during(f"`errors` of {app.count:,} dead letters with distinct errors", group)
    yield Finding("its first page", page_s[0] * 1000, "ms", at_most=500)
    yield Finding("its calls", len(page_s))
    yield from neighbour.during("`errors` again", group)
    yield from neighbour.during("a search of their errors", lambda: search(1, error_text="'ITEM-4001'"))
    yield from neighbour.during("a search of their bodies", lambda: search(0, text='"name": "Müller"'))
    yield from neighbour.during(f"a redrive of the cause of one in {_ONE_IN}", redrive)
    yield Finding("memory added by all this", (rig.rss() - before) / MB, "MB")
