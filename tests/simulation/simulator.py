"""One log through many lives of the daemon, all decided by one seed: what is the same for both stores.

Each life recovers, is compared whole with the model, serves bursts of requests, and ends badly. The end
may come at any point of that, so a life that is cut short leaves its comparison to the next.
"""

import random
from dataclasses import replace
from zlib import crc32

from qd.settings.config import KIB, MIB, Tuning
from tests.model.settling import FORGET, SETTLE, UNASKED
from tests.simulation.fanout import Fanout
from tests.simulation.firings import FIRE
from tests.simulation.graphs import Graphs
from tests.simulation.loop import Time
from tests.simulation.oracle import Oracle
from tests.simulation.process import Connection
from tests.simulation.relay import Relay, traits_of_forwarding
from tests.simulation.tenancy import Tenancy
from tests.simulation.workload import Workload

_COUNTED_AS = {FIRE: "firings", SETTLE: "slices of work on flows", FORGET: "flows forgotten"}
_PATTERNS = {
    "*b*": {"max_attempts": 2, "dedup_ms": 100, "max_messages": 40},
    "b": {"keep_ms": 60_000, "max_messages": 5},
}


def uses_history(seed):
    return seed % 3 != 0


def uses_tenants(seed):
    """By tens, since the last digit chooses the kind of simulation."""
    return seed // 10 % 4 == 3


def uses_schedules(seed):
    """And topics."""
    return seed // 10 % 5 == 4


def uses_flows(seed):
    return seed // 10 % 7 == 6


def uses_patterns(seed):
    """And purges by id."""
    return seed // 10 % 9 == 2


def uses_forwarding(seed):
    return seed // 10 % 11 in (5, 8)


def _tuning(rng):
    return Tuning(
        lapse_every_ms=0,
        extent_bytes=rng.choice([12, 16, 32]) * KIB,
        parcel_bytes=rng.choice([256, 2 * KIB]),
        batch_weight=rng.choice([2 * KIB, 16 * KIB, 2 * MIB]),
        cache_bytes=rng.choice([0, 4 * KIB, MIB]),
        page_rows=rng.choice([4, 8]),
        open_pages=rng.choice([8, 64]),
        slice_rows=2,
        slice_bytes=rng.choice([2, 8]) * KIB,
        checkpoint_bytes=rng.choice([6, 24]) * KIB,
        checkpoint_record_bytes=rng.choice([1, 2]) * KIB,
        garbage_bytes=rng.choice([4, 32]) * KIB,
    )


def _firings(requests):
    return [request for request in requests if request.op == FIRE]


def _traits(message):
    """What makes it worth finding after a crash."""
    traits = {
        f"done as {message.outcome}": message.state == "done",
        "results": message.result is not None,
        "progress": message.progress is not None,
        "failures": message.keep_ms and message.failures,
        "follow-ups": message.follows,
    }
    return [name for name, has_it in traits.items() if has_it]


def _traits_of_tenants(queue):
    if queue.allowance.owed().least:
        yield "spent rates of queues"
    for name, tenant in queue.tenants.named.items():
        yield from (
            f"tenants held by: {it}" for it, room in queue.tenants.limits(name).items() if not room.most
        )
        yield from ("turns under way" for turn in tenant.turns.values() if turn.used)


def _traits_of_schedules(queue, wall):
    yield from ("subscriptions that skipped" for it in queue.subscriptions.values() if it["skipped_total"])
    for schedule in queue.schedules.values():
        if schedule.paused:
            yield "paused schedules"
        elif schedule.is_due(wall):
            yield "due schedules" + ("" if queue.has_room([schedule.terms["body"]]) else " of full queues")


class Simulation:
    client_name = "client"

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.time, self.tuning = Time(), _tuning(rng)
        self.oracle = Oracle(self.time)
        self.oracle.model.patterns = _PATTERNS if uses_patterns(seed) else {}
        self.with_history, self.with_tenants = uses_history(seed), uses_tenants(seed)
        self.with_schedules, self.with_flows = uses_schedules(seed), uses_flows(seed)
        self.with_forwarding = uses_forwarding(seed)
        if self.with_flows:
            self.tuning = replace(self.tuning, flow_rows=rng.choice([1, 2, 8, 1024]))
        self.workload = self._workload(Workload)
        self.counts, self._upsets = self.oracle.counts, set()
        """The latter has what has befallen the daemon since a message was last fired."""
        self.digest = 0
        """Of each request's place in the log, and of where each recovery found the log's end."""

    def _workload(self, base):
        layers = [Tenancy] * self.with_tenants + [Fanout] * self.with_schedules + [Graphs] * self.with_flows
        layers += [Relay] * self.with_forwarding
        return type("Mixed", (*layers, base), {})(self.rng, self.oracle.model, self.with_history)

    def _settle_doubts(self, requests, end):
        """Recovery has decided that the log ends at `end`. Return the requests that this loses."""
        self._note(requests)
        self.digest = crc32(repr(end).encode(), self.digest)
        lost = self.oracle.follow_survivors(requests, end.position)
        self.counts.update(
            f"firings in doubt: {'lost' if it in lost else 'kept'}" for it in _firings(requests)
        )
        self.counts.update(
            f"steps of flows in doubt: {'lost' if it in lost else 'kept'}"
            for it in requests
            if it.op in UNASKED
        )
        self.counts.update(
            f"{what} in doubt: {'lost' if it in lost else 'kept'}"
            for it in requests
            for argument, what in (("forward", "forwarders' takes"), ("receipt", "parts"))
            if argument in it.args and not it.reply
        )
        self.counts["unanswered requests: lost"] += len(lost)
        self.counts["unanswered requests: kept"] += sum(not it.reply for it in requests) - len(lost)
        return lost

    def _compare(self, process):
        self.oracle.follow_restart(process.writer.engine.state.lease)
        process.finish_timers()
        if self.with_flows:
            self.counts.update(f"recovered: {it}" for it in self.workload.traits())
        self._settle_flows(process)
        self._audit(process)
        self.oracle.verify(process)
        self.counts["whole states compared"] += 1
        for name, queue in self.oracle.model.queues.items():
            self.counts.update(f"recovered: {it}" for it in traits_of_forwarding(self.oracle.model, name))
            self.counts.update(
                f"recovered: {it}" for message in queue.everything() for it in _traits(message)
            )
            self.counts["recovered: defaults by pattern"] += bool(queue.defaults)
            self.counts.update(f"recovered: {it}" for it in _traits_of_tenants(queue))
            self.counts.update(f"recovered: {it}" for it in _traits_of_schedules(queue, self.time.wall_ms))
        self._resume_firing(process)

    def _audit(self, process):
        if self.with_schedules:
            self.counts.update(self.workload.audit.check(process.call))

    def _settle_flows(self, process):
        """Once the model has followed the clocks."""
        if self.with_flows:
            self.oracle.model.learn_order_of_ends(process.call)
            if process.writer.settling.has_work and self.rng.random() < 0.7:
                # Left to chance, few would fall in the midst of it.
                process.call("compact")
                self.counts["checkpoints with work on flows left"] += 1
            process.writer.settling.release()
            self._hold_firing(process)

    def _hold_firing(self, process):
        """Bring the model up to the daemon, and keep it there until `_resume_firing`."""
        process.writer.scheduler.hold()
        settles = self.with_flows and not process.writer.settling.is_held
        if settles:
            process.finish_timers()
            process.writer.settling.hold()
        if any(request.op in (FIRE, *UNASKED) for request in process.accepted):
            process.call("ping")  # Until they are durable, a crash may undo them.
        answered, process.accepted = process.accepted, []
        self._note(answered)
        self.oracle.follow(answered)
        if settles:
            if any(it.is_over() and not it.settled_at_ms for it in self.oracle.model.flows.values()):
                process.call("ping")  # If a crash undid the record of its end, it would be kept for longer.
            self.oracle.model.check_settled()
        for firing in _firings(answered):
            self._note_firing(**firing.unsent_reply[1])

    def _resume_firing(self, process):
        """Half the time, what is due fires among the next requests."""
        writer = process.writer
        process.release()
        if self.with_schedules and self.rng.random() < 0.5:
            process.finish_timers()
            process.run_until(lambda: not writer.engine.state.queues_to_fire or writer.space.full)
            is_excused = writer.space.full and self.oracle.disk_may_be_full
            writer.scheduler.hold()
            self._audit(process)
            self._hold_firing(process)
            left = self.oracle.model.next_to_fire()
            assert is_excused or not left, f"{left} are due and have room, yet do not fire"
            self.counts["schedules held up by a full disk"] += len(left)
            process.release()

    def _reconnect(self, process):
        self._connections = [
            Connection(process, f"{self.client_name} {n}") for n in range(self.rng.randint(1, 3))
        ]
        if resends := self.workload.resends():
            self.counts["resends"] += len(resends)
            self._burst(process, resends)

    def _burst(self, process, requests=None):
        if self.with_schedules and requests is None and self.rng.random() < 0.3:
            self._pass_time(process, 1000)
        requests = list(self.workload.burst()) if requests is None else requests
        turn, gaps = 1, self.rng.choice([(0,), (0, 0, 1), (0, 1, 4)])
        for request in requests:
            turn += self.rng.choice(gaps)
            process.loop.after(turn, self.rng.choice(self._connections).request, request)
        process.run_until(lambda: all(request.reply or process.is_waiting(request) for request in requests))
        process.dismiss_waiters()
        process.run_until(lambda: all(request.reply for request in requests))
        self._hold_firing(process)
        process.release()

    def _note(self, requests):
        for request in requests:
            self.counts[_COUNTED_AS.get(request.op, "requests")] += 1
            if request.op == FORGET and request.args["for_room"]:
                self.counts["flows given up by a full disk"] += 1
            elif request.op == SETTLE:
                self.counts.update(f"members {step}" for step, _, ids in request.args["steps"] for _ in ids)
            if request.reply and (error := request.reply[0]):
                self.counts[f"refused by a full disk: {request.op}"] += error["code"] == "disk_full"
            elif request.reply and request.op == "get" and "wait_ms" in request.args:
                self.counts[f"waiting gets that found: {request.reply[1]['state']}"] += 1
            elif request.reply and request.op == "purge" and "ids" in request.args:
                self.counts["messages purged by id"] += request.reply[1]["count"]
            elif request.reply and request.op in ("take", "pop"):
                owners = {message.get("tenant") for message in request.reply[1]["messages"]}
                self.counts["batches of several tenants"] += len(owners) > 1
            self.digest = crc32(f"{request.op} {request.frame} {not request.reply}".encode(), self.digest)

    def _note_firing(self, ids):
        if ids:
            self.counts.update(f"firings after: {upset}" for upset in self._upsets)
            self._upsets.clear()
        else:
            self.counts["firings that skipped"] += 1

    def _move_clocks(self, process):
        rng = self.rng
        if rng.random() < 0.7:
            times = (100, 1000, 1000, 2500, 70_000) if self.with_schedules else (1, 10, 20, 100, 1000, 30_000)
            self._pass_time(process, rng.choice(times))
            return
        self._hold_firing(process)
        # Whatever has fallen due is logged first: a step back and a crash would rightly undo it.
        process.finish_timers()
        process.call("ping")
        # Schedules are silent for as long as the clock is behind, so their steps back are mostly short.
        short = [1500, -1500, -2500, -70_000, 130_000] * self.with_schedules
        self.time.wall_ms += (step := rng.choice([100, -100, 3_600_000, -3_600_000, *short]))
        self.counts["clock steps"] += 1
        if step > 0:
            self._upsets.add("a step forward")
        elif self.with_schedules and self.workload.audit.has_seen_time_after(self.time.wall_ms):
            self._upsets.add("a step back over a time that had fired")
        self._pass_time(process, 0)

    def _pass_time(self, process, ms):
        self._hold_firing(process)
        if ms and self.oracle.model.would_race(ms):
            self._step(process, ms, 0)
            self._settle_flows(process)
            self._step(process, 0, ms)
        else:
            self._step(process, ms, ms)
        self._resume_firing(process)

    def _step(self, process, monotonic_ms, wall_ms):
        self.time.wall_ms += wall_ms
        self.time.monotonic_ms += monotonic_ms
        self.oracle.note_step()
        process.finish_timers()
        self.oracle.follow_clocks()
        self.oracle.model.learn_order_of_ends(process.call)
