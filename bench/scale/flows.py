"""What flows cost: a huge batch, a wide fan-out, a long chain, and very many small ones."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import mean

from bench.scale.application import HOUR_MS, MOST, Application, noise, random_key
from bench.scale.neighbour import Neighbour
from bench.scale.pipeline import Cost, Fields, pipeline
from bench.scale.rig import DRAIN, IN_BATCHES, PIPELINED, Finding, Rig, expect, wait_until
from bench.servers import PATIENCE_S
from bench.workloads import Workload

_SLICES = 10
_MOST_BYTES = 100
_DEPENDANTS = 100_000
_LINKS = 10_000
_FEW_FLOWS = 10_000
_DAEMONS_WITH_FEW = 4
_WORKERS = Workload("workers", "drain", connections=64)
_PATIENCE_MS = PATIENCE_S * 1000


class Summarised:
    """A flow with one final step, and the proof that this runs once and last."""

    def __init__(self, rig: Rig, name: str) -> None:
        self.rig, self.name, self.final_queue = rig, name, f"{name}-summary"

    def add(self, queue: str, **options: object) -> int:
        member: int = self.rig.call("put", queue=queue, body="", flow=self.name, **options)["ids"][0]
        return member

    def add_final_step(self, needs: str = "success") -> int:
        return self.add(self.final_queue, after="flow", needs=needs)

    def expect_final_steps(self, count: int) -> None:
        """Run them."""
        found = self.rig.call("pop", queue=self.final_queue, max=MOST)["messages"]
        expect("final steps that ran", len(found), count)

    def await_freeing(self, waiting: int = 0) -> None:
        """Until no more members than that wait."""
        with self.rig.daemon.client() as client:
            wait_until(
                "the dependants", lambda: client.call("flow", name=self.name)["counts"]["waiting"] <= waiting
            )

    def finish(self, queue: str, acked: int) -> None:
        """Run the one member that is left of the work, and then the final step."""
        self.expect_final_steps(0)
        expect("members left to run", len(self.rig.call("pop", queue=queue, max=MOST)["messages"]), 1)
        self.await_freeing()
        self.expect_final_steps(1)
        self.expect_end("done", acked=acked)

    def expect_end(self, status: str, **counts: int) -> None:
        found = self.rig.call("flow", name=self.name, wait_ms=_PATIENCE_MS)
        nonzero = {state: count for state, count in found["counts"].items() if count}
        expect("the flow", (found["status"], nonzero), (status, counts | {"total": sum(counts.values())}))
        self.expect_final_steps(0)


def _batch(rig: Rig, put: Workload, drain: Workload, **labels: int) -> Iterator[Finding]:
    """The two daemons alternate, so that drift favours neither."""
    flow, each, empty = Summarised(rig, "batch"), rig.million // _SLICES, rig.rss()
    firsts = range(0, rig.million, each)

    def gained(what: str) -> Finding:
        return Finding(what, (rig.rss() - empty) / rig.million, "bytes", _MOST_BYTES)

    def drain_s(one: Rig, first: int) -> float:
        return one.load.run(one.daemon, drain, flow.name, first=first, count=each, keep=1, **labels).seconds

    with rig.another() as plain:
        put_s = plain_put_s = flow_s = plain_s = 0.0
        for first in firsts:
            with plain.frozen():
                put_s += rig.fill(flow.name, each, first, put, flow=1, **labels).seconds
            with rig.frozen():
                plain_put_s += plain.fill(flow.name, each, first, put, **labels).seconds
        flow.add("last")
        flow.add_final_step()
        yield Finding(f"{rig.million:,} members put", rig.million / put_s, "a second")
        yield Finding("that ÷ the same plain messages", plain_put_s / put_s)
        yield gained("memory gained for each member")
        for first in firsts:
            with plain.frozen():
                flow_s += drain_s(rig, first)
            with rig.frozen():
                plain_s += drain_s(plain, first)
    how = f"by {drain.connections} connections, {drain.batch} at a time"
    yield Finding(f"drained {how}", rig.million / flow_s, "a second")
    yield Finding("that ÷ the same plain messages", plain_s / flow_s, at_least=0.5)
    yield gained("memory for each when they are done")
    yield Finding("serving again after kill -9", rig.restart_s(), "s", at_most=3)
    yield gained("memory for each after that")
    flow.finish("last", acked=rig.million + 2)


def batch(rig: Rig) -> Iterator[Finding]:
    return _batch(rig, IN_BATCHES, DRAIN)


def batch_singly(rig: Rig) -> Iterator[Finding]:
    return _batch(rig, PIPELINED, _WORKERS, spread=1, headers=1, once=1)


class _FanOut(Summarised):
    """Members that all wait for one. A key gives each a row of its own."""

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, "fan-out")
        self._input = self.add("input")
        self._dependants = Application(rig, random_key, flow=self.name, after=[self._input])
        self._count = rig.scaled(_DEPENDANTS)
        self._dependants.put(self._count)
        self.add_final_step(needs="end")
        expect("waiting", rig.call("stats")["pending"], self._count + 1)

    def _beside_a_neighbour(self, what: str, waiting: int, op: str, **args: object) -> Iterator[Finding]:
        def event() -> None:
            self.rig.call(op, **args)
            self.await_freeing(waiting)

        return Neighbour(self.rig, self._dependants.queue).during(f"{self._count:,} {what}", event)

    def free(self) -> Iterator[Finding]:
        self.add("last")
        lease = self.rig.call("take", queue="input", lease_ms=HOUR_MS)["lease"]
        yield from self._beside_a_neighbour("freed by an ack", 1, "ack", lease=lease, all=True)
        self._dependants.verify("ready", among_others=True)
        while self.rig.call("pop", queue=self._dependants.queue, max=MOST)["messages"]:
            pass
        self.finish("last", acked=self._count + 3)

    def cancel_input(self) -> Iterator[Finding]:
        what = "cancelled with their input"
        yield from self._beside_a_neighbour(what, 0, "cancel", queue="input", id=self._input)
        self._dependants.verify("done")
        self.expect_final_steps(1)
        self.expect_end("cancelled", cancelled=self._count + 1, acked=1)

    def cancel_flow(self) -> Iterator[Finding]:
        yield from self._beside_a_neighbour("cancelled by cancel_flow", 0, "cancel_flow", name=self.name)
        self.expect_end("cancelled", cancelled=self._count + 2)
        self._dependants.verify("done")


def dependants(rig: Rig) -> Iterator[Finding]:
    for event in _FanOut.free, _FanOut.cancel_input, _FanOut.cancel_flow:
        with rig.another() as fresh:
            yield from event(_FanOut(fresh))


def _put_chain(flow: Summarised, length: int) -> list[int]:
    link = {"queue": flow.name, "body": "", "flow": flow.name}
    ops = [["put", link | ({"after_ops": [index - 1]} if index else {})] for index in range(length)]
    links = [result["ids"][0] for result in flow.rig.call("atomic", ops=ops)["results"]]
    flow.add_final_step()
    return links


def chain(rig: Rig) -> Iterator[Finding]:
    flow, length, began = Summarised(rig, "run"), rig.scaled(_LINKS), time.perf_counter()
    links = _put_chain(flow, length)
    yield Finding(f"a chain of {length:,} put in one request", time.perf_counter() - began, "s")
    with rig.daemon.client() as client:
        began = time.perf_counter()
        for link in links[:-1]:
            taken = client.call("take", queue=flow.name, max=2, wait_ms=_PATIENCE_MS)
            expect("ready in the chain", [message["id"] for message in taken["messages"]], [link])
            client.call("ack", lease=taken["lease"], all=True)
        yield Finding("steps taken and acked", (length - 1) / (time.perf_counter() - began), "a second")
    flow.await_freeing(1)
    flow.finish(flow.name, acked=length + 1)

    doomed = Summarised(rig, "cancelled")
    head, *_ = _put_chain(doomed, length)

    def cancel() -> None:
        rig.call("cancel", queue=doomed.name, id=head)
        doomed.expect_end("cancelled", cancelled=length + 1)

    yield from Neighbour(rig, doomed.name).during("another cancelled from its head", cancel)


class _SmallFlows:
    """Each has a member in each of three queues, of which the last is its final step."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._empty = rig, rig.rss()
        self._count = 0
        self._cost = {"put": Cost(), "run": Cost()}
        self._gained = {"put": 0, "run": 0}

    def put(self, names: list[str]) -> None:
        def graph(name: str) -> Fields:
            steps = {"queue": "first"}, {"queue": "second"}, {"queue": "final", "after": "flow"}
            return {"ops": [["put", {"body": name, "flow": name} | step] for step in steps]}

        self._note("put", pipeline(self._rig, "atomic", map(graph, names)))
        self._count += len(names)

    def run(self, names: list[str]) -> None:
        """They must be the oldest that have not run."""
        self._pop("first", names)
        expect("final steps ready too early", self._rig.call("stats", queue="final")["ready"], 0)
        self._pop("second", names)
        self._pop("final", names)

    def figures(self) -> dict[tuple[str, str], float]:
        """For each flow, by what was measured and its unit."""
        stats = self._rig.call("stats")
        left = [stats[name] for name in ("flows", "flows_running", "ready", "pending")]
        expect("flows, those running, and members ready and waiting", left, [self._count, 0, 0, 0])
        return {
            ("CPU to put it", "µs"): self._cost["put"].cpu_s * 1e6 / self._count,
            ("CPU to run it", "µs"): self._cost["run"].cpu_s * 1e6 / self._count,
            ("memory once put", "bytes"): self._gained["put"] / self._count,
            ("memory once done", "bytes"): self._gained["run"] / self._count,
        }

    def _pop(self, queue: str, names: list[str]) -> None:
        found: list[Fields] = []
        requests = [{"queue": queue, "wait_ms": _PATIENCE_MS}] * len(names)
        self._note("run", pipeline(self._rig, "pop", requests, lambda it: found.extend(it["messages"])))
        expect(f"each flow ran once in {queue}", sorted(it["flow"] for it in found) == sorted(names), True)

    def _note(self, phase: str, cost: Cost) -> None:
        self._cost[phase] += cost
        self._gained[phase] = max(self._rig.rss() - self._empty, 1)


def small_flows(rig: Rig) -> Iterator[Finding]:
    """Daemons with few flows take their turns between the slices of the one with many."""
    few, many, of_few = rig.scaled(_FEW_FLOWS), _SmallFlows(rig), []
    slices = [[noise(number * few + it, 32) for it in range(few)] for number in range(_SLICES)]
    steps: list[Callable[[], None]] = [
        partial(act, names) for act in (many.put, many.run) for names in slices
    ]
    stride = len(steps) // max(rig.scaled(_DAEMONS_WITH_FEW), 1)
    for number, step in enumerate(steps):
        step()
        if number % stride == 0:
            with rig.frozen(), rig.another() as fresh:
                small = _SmallFlows(fresh)
                small.put(slices[0])
                small.run(slices[0])
                of_few.append(small.figures())
    for (what, unit), value in many.figures().items():
        yield Finding(f"each of {few * _SLICES:,} flows: {what}", value, unit)
        yield Finding(f"that ÷ each of {few:,}", value / mean(it[what, unit] for it in of_few), at_most=1)
