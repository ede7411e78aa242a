"""Backlogs as applications make them. Each is filled once, and then serves for every figure."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from bench.integrity import WrongAnswer
from bench.scale.application import MOST, SLICE, Application, Labels, noise, random_key
from bench.scale.clock import clock_to_step
from bench.scale.neighbour import Neighbour
from bench.scale.pipeline import Cost, Fields
from bench.scale.rig import Finding, Rig, expect, wait_until

_DAY_S = 86_400
_Step = Callable[[Application, int], Cost]
_Steps = Mapping[str, _Step]
_PUT: _Steps = {"put": Application.put}


def _fill(app: Application, labels: Labels, steps: _Steps) -> Iterator[Finding]:
    """The last tenth alternates with empty queues in a second daemon, so that drift favours neither."""
    rig, tenth = app.rig, app.rig.million // 10
    size = min(SLICE, tenth // 4)
    whole, full, empty = (defaultdict[str, Cost](Cost) for _ in range(3))

    def add(to: Application, count: int, costs: dict[str, Cost]) -> None:
        for name, step in steps.items():
            costs[name] += step(to, count)

    def add_to_empty(other: Rig, costs: dict[str, Cost]) -> None:
        with rig.frozen():
            add(Application(other, labels), size, costs)
            other.call("delete", queue=app.queue)

    while left := rig.million - tenth - app.count:
        add(app, min(SLICE, left), whole)
    checkpoints = rig.call("stats")["checkpoints"]
    with rig.another() as other:
        add_to_empty(other, defaultdict(Cost))  # to warm it up
        while left := rig.million - app.count:
            add_to_empty(other, empty)
            with other.frozen():
                add(app, min(size, left), full)
    for name in steps:
        whole[name] += full[name]
        target = 2 if name == "put" else None
        yield Finding(f"{rig.million:,} single {name}s", 1e6 / whole[name].us, "a second")
        yield Finding(f"CPU for a {name}, over all of them", whole[name].cpu_us, "µs")
        yield Finding(f"CPU for a {name} in the last tenth", full[name].cpu_us, "µs")
        yield Finding(f"CPU for a {name} on an empty queue", empty[name].cpu_us, "µs")
        yield Finding("last tenth ÷ empty, in CPU", full[name].cpu_us / empty[name].cpu_us, at_most=target)
        yield Finding("last tenth ÷ empty, in time", full[name].us / empty[name].us, at_most=target)
    yield Finding("checkpoints in the last tenth", rig.call("stats")["checkpoints"] - checkpoints)


def _hold(rig: Rig, labels: Labels, state: str, steps: _Steps = _PUT) -> tuple[Application, list[Finding]]:
    """Fill a backlog, crash, and check it."""
    app, empty = Application(rig, labels), rig.rss()

    def gained(what: str, rss: int, at_most: int | None = None) -> Finding:
        return Finding(what, (rss - empty) / rig.million, "bytes", at_most)

    found = list(_fill(app, labels, steps))
    found.append(gained("memory gained for each message", rig.rss(), 150))
    found.append(gained("the same at its peak", rig.peak_rss()))
    found.append(Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3))
    found.append(gained("memory for each message after that", rig.rss(), 150))
    app.verify(state)
    return app, [*found, Finding("read back, each once and unaltered", app.count)]


def _purge(app: Application, neighbour: Neighbour, left: int) -> Iterator[Finding]:
    def purge() -> None:
        count = app.rig.call("purge", queue=app.queue, state="all")["count"]
        if count < left:  # the neighbour's come on top
            raise WrongAnswer(f"purged {count} of {left}")

    return neighbour.during(f"a purge of {left:,}", purge)


def _ready(rig: Rig, labels: Labels) -> Iterator[Finding]:
    app, found = _hold(rig, labels, "ready")
    yield from found
    neighbour, most = Neighbour(rig, app.queue), min(MOST, rig.million // 20)
    taken: Fields = {}
    yield from neighbour.during(f"a take of up to {most:,}", lambda: taken.update(app.take(most)))
    ids = [message["id"] for message in taken["messages"]]

    def ack() -> None:
        expect("acked", rig.call("ack", lease=taken["lease"], ids=ids)["count"], len(ids))

    yield from neighbour.during(f"an ack of {len(ids):,}", ack)
    yield from _purge(app, neighbour, app.count - len(ids))


def keys(rig: Rig) -> Iterator[Finding]:
    return _ready(rig, random_key)


def groups(rig: Rig) -> Iterator[Finding]:
    count = rig.million // 10
    return _ready(rig, lambda serial: {"group": f"customer-{int(noise(serial, 12), 16) % count}"})


def delays(rig: Rig) -> Iterator[Finding]:
    """Due all through tomorrow. The daemon's clock then jumps a fifth into that, as after an outage."""
    tomorrow_ms, jump_s = (int(time.time()) + _DAY_S) * 1000, _DAY_S * 6 // 5

    def labels(serial: int) -> Fields:
        return {"due_at_ms": tomorrow_ms + int(noise(serial, 12), 16) % (_DAY_S * 1000)}

    with clock_to_step(rig) as step_clock:
        app, found = _hold(rig, labels, "delayed")
        yield from found

        def fall_due() -> None:
            step_clock(jump_s)
            now_ms = (time.time() + jump_s) * 1000
            with rig.daemon.client() as client:

                def next_due_ms() -> float:
                    [first] = client.call("peek", queue=app.queue, state="delayed")["messages"]
                    return float(first["due_at_ms"])

                wait_until("them to fall due", lambda: next_due_ms() > now_ms)

        neighbour = Neighbour(rig, app.queue)
        yield from neighbour.during("a fifth of them falling due", fall_due)
        yield from _purge(app, neighbour, app.count)


def dead(rig: Rig) -> Iterator[Finding]:
    def labels(serial: int) -> Fields:
        return {
            "error": f"TimeoutError: no answer about order {serial} in 30 s (request {noise(serial, 32)})"
        }

    app, found = _hold(rig, labels, "dead", {**_PUT, "nack": Application.bury})
    yield from found
    yield from _purge(app, Neighbour(rig, app.queue), app.count)
