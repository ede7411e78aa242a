"""`attention`: what is wrong, among the queues and flows that a token can see.

Open pages ask all the time, so a queue costs a few comparisons unless it has changed or is among the worst.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from heapq import heappush, heappushpop, nlargest
from itertools import islice, takewhile

from qd.engine.commands.core import Engine, Result
from qd.engine.commands.flows import status_of
from qd.engine.state.flows import Flow, Flows
from qd.engine.state.queue import Queue
from qd.ops import rights
from qd.ops.service import Call, sees_all, taking_turns
from qd.records.flows import Stage
from qd.records.schema import DEAD
from qd.settings.access import Right
from qd.store.files import FileStore
from qd.writer.activity import OLD_MS, Slices
from qd.writer.trace import Trace
from qd.writer.writer import Writer

KINDS = ("disk", "no_consumer", "dead", "old", "late_schedule", "failed_flow")
LATE_MS = 10_000
_UNATTENDED_MS = 10_000
_AMPLE_BYTES = 10 << 30
"""A file system is nearly full with less than this free, and less than a tenth."""
_SCHEDULES_IN_READ = _FLOWS_IN_READ = 256
_WORK_OF_TROUBLE, _WORK_OF_FLOW = 3, 15


class _Findings:
    """Counts all, and keeps the worst of each kind. Of equals, the first stays."""

    def __init__(self, most: int) -> None:
        self.most, self.counts = most, Counter[str]()
        self._worst: defaultdict[str, list[tuple[int, int, Result]]] = defaultdict(list)

    def count(self, kind: str, severity: int) -> Result | None:
        """If it is among the worst so far, return the finding, to be filled in."""
        self.counts[kind] += 1
        worst = self._worst[kind]
        if len(worst) == self.most and severity <= worst[0][0]:
            return None
        finding = {"kind": kind}
        (heappush if len(worst) < self.most else heappushpop)(worst, (severity, -self.counts[kind], finding))
        return finding

    def result(self) -> Result:
        findings = [finding for kind in KINDS for *_, finding in sorted(self._worst[kind], reverse=True)]
        return {"findings": findings, "counts": {it: self.counts[it] for it in KINDS if self.counts[it]}}


def attention(call: Call, queue: str | None = None, max: int = 5) -> object:
    return taking_turns(call.writer, _survey(call, queue, _Findings(max)))


def _survey(call: Call, only: str | None, found: _Findings) -> Slices[Result]:
    writer, session, _ = call
    engine, activity, queues = writer.engine, writer.activity, writer.engine.state.queues
    _check_disk(call, found)
    served = yield from _queues_of_busy_workers(call)
    for name in list(queues) if only is None else [only]:
        if (queue := queues.get(name)) and session.may(Right.MONITOR, name):
            if (trace := activity.look(queue)).ready:
                _check_backlog(writer, queue, trace, name in served, found)
            if (dead := queue.tables[DEAD].count) and (finding := found.count("dead", dead)):
                finding |= {"queue": name, "dead": dead}
            if queue.schedules and queue.schedules.has_due(engine.wall - LATE_MS):
                yield from _check_schedules(writer, queue, found)
        if activity.is_slice_over(_WORK_OF_TROUBLE if queue and queue.size else 1):
            yield
    if engine.state.flows.failed:
        yield from _check_flows(call, only, found)
    return found.result()


def _check_disk(call: Call, found: _Findings) -> None:
    store, is_full = call.writer.store, call.writer.space.full
    figures, is_filling = {}, False
    if isinstance(store, FileStore) and sees_all(call.session):
        with suppress(OSError):
            free, total = store.room()
            figures = {"free_bytes": free, "total_bytes": total}
            is_filling = free < min(_AMPLE_BYTES, total // 10)
    if (is_full or is_filling) and (finding := found.count("disk", 0)):
        finding |= {"full": is_full} | figures


# Backlogs.


def _queues_of_busy_workers(call: Call) -> Slices[set[str]]:
    """A worker of several queues leaves no sign in one while it is kept busy by another."""
    writer, queues, served = call.writer, call.writer.engine.state.queues, set[str]()
    for sources in {peer.sources for peer in call.session.peers}:
        names = sources.split("\n")
        existing = filter(None, map(queues.get, names))
        if any(it.leased.count or _was_visited(writer, it, writer.activity.look(it)) for it in existing):
            served.update(filter(queues.__contains__, names))
        if writer.activity.is_slice_over(_WORK_OF_TROUBLE * len(names)):
            yield
    return served


def _check_backlog(writer: Writer, queue: Queue, trace: Trace, is_served: bool, found: _Findings) -> None:
    waited_ms = writer.engine.wall - trace.oldest_at
    if waited_ms >= _UNATTENDED_MS and not is_served and _is_unattended(writer, queue, trace):
        kind = "no_consumer"
    elif waited_ms >= OLD_MS:
        kind = "old"
    else:
        return
    if finding := found.count(kind, -trace.oldest_at):
        finding |= {"queue": queue.name, "ready": trace.ready, "oldest_ready_ms": waited_ms}
        if kind == "old":
            finding["reason"] = _why_old(writer.engine, queue)


def _was_visited(writer: Writer, queue: Queue, trace: Trace) -> bool:
    """The daemon's start counts as a visit, since consumers need time to come back."""
    latest = max(trace.excused_at, writer.waiters.visited_at.get(queue.name, 0))
    return writer.engine.state.now - latest < _UNATTENDED_MS


def _is_unattended(writer: Writer, queue: Queue, trace: Trace) -> bool:
    if trace.is_excused or queue.name in writer.waiters.lines or _was_visited(writer, queue, trace):
        return False
    since = writer.engine.rate_time - _UNATTENDED_MS
    if (rate := queue.settings.rate_per_s) and queue.bucket.allows_at(1, rate, queue.burst) > since:
        return False
    return not _tenants_hold_all(queue, since)


def _tenants_hold_all(queue: Queue, rate_time: int) -> bool:
    if queue.ready.pages or not (queue.tenants and queue.tenanted.pages):
        return False
    rotation, wakes = queue.tenants.rotation, queue.tenants.wakes
    return not (rotation.pages or (wakes.pages and wakes.firsts[0][0] <= rate_time))


def _why_old(engine: Engine, queue: Queue) -> str:
    settings, burst = queue.settings, queue.burst
    if settings.paused:
        return "paused"
    if queue.leased.outgoing:
        return "forwarding"
    if 0 < settings.concurrency <= queue.leased.count:
        return "concurrency"
    # Consumers that want more than the rate never let its burst build up again.
    if (rate := settings.rate_per_s) and queue.bucket.allowance(rate, burst, engine.rate_time) <= burst / 2:
        return "rate"
    if _tenants_hold_all(queue, engine.rate_time):
        return "tenants"
    return "slow" if queue.has_deliverable or queue.redriving else "groups"


# Schedules.


def _check_schedules(writer: Writer, queue: Queue, found: _Findings) -> Slices[None]:
    engine, due_by = writer.engine, writer.engine.wall - LATE_MS
    is_full = queue.name in engine.state.too_full_to_fire and _is_at_a_limit(queue)
    reason = "queue_full" if is_full else "disk_full" if writer.space.full else None
    start: tuple[int, str] = (0, "")
    while queue.schedules:
        due = takewhile(lambda row: row[0] <= due_by, queue.schedules.times.starting_at(start))
        some = list(islice(due, _SCHEDULES_IN_READ))
        for at, name in some:
            if finding := found.count("late_schedule", -at):
                finding |= {"queue": queue.name, "name": name, "late_ms": engine.wall - at, "reason": reason}
        if writer.activity.is_slice_over(_WORK_OF_TROUBLE + len(some)):
            yield
        if len(some) < _SCHEDULES_IN_READ:
            return
        start = (some[-1][0], some[-1][1] + "\0")


def _is_at_a_limit(queue: Queue) -> bool:
    """A queue is also set aside while the body of its schedule cannot be read."""
    return bool(queue.settings.max_messages or queue.settings.max_bytes)


# Flows.


def _check_flows(call: Call, only: str | None, found: _Findings) -> Slices[None]:
    """The worst are those that began last."""
    writer, session, _ = call
    state, flows = writer.engine.state, writer.engine.state.flows
    token = session.guard.token if session.guard else None
    if token and Right.RESULTS not in token.somewhere:
        return
    yield from _find_failed(writer, flows)
    numbers: Iterable[int] = list(flows.known_failed)
    if only is None and (token is None or Right.RESULTS in token.everywhere):
        numbers = nlargest(found.most, numbers)
        found.counts["failed_flow"] = len(flows.known_failed) - len(numbers)
    for number in numbers:
        flow = _flow_numbered(flows, number)
        is_shown = (
            flow
            and (only is None or flows.spans(flow, only))
            and (token is None or rights.has_all_of(token, Right.RESULTS, flow, state))
            and status_of(state, flow) == "failed"
        )
        if flow and is_shown and (finding := found.count("failed_flow", number)):
            counts = flow.counts
            finding |= {"flow": flow.name, "dead": counts[Stage.DEAD], "waiting": counts[Stage.WAITING]}
        if writer.activity.is_slice_over(_WORK_OF_FLOW):
            yield


def _flow_numbered(flows: Flows, number: int) -> Flow | None:
    row = flows.rows.find(number)
    return flows.look(row.name) if row else None


def _find_failed(writer: Writer, flows: Flows) -> Slices[None]:
    """Once after a start: a checkpoint has the number of failed flows, but no list of them."""
    start = 0
    while len(flows.known_failed) < flows.failed:
        if not (rows := list(islice(flows.rows.starting_at((start,)), _FLOWS_IN_READ))):
            return
        # The row of a flow that has changed since may be out of date, but such a flow is known.
        for row in rows:
            if (
                row.counts[Stage.DEAD]
                and (flow := flows.look(row.name))
                and flow.status_by_counts == "failed"
            ):
                flows.known_failed.add(flow.number)
        start = rows[-1].number + 1
        if writer.activity.is_slice_over(_WORK_OF_TROUBLE * len(rows)):
            yield
