"""What happens by itself: leases run out, messages fall due or expire, holds end, detached tables are tidied.

Each call does a bounded number of rows. What is left stays due, and the writer calls again. Schedules are
only noticed here, since firing one needs a read.
"""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from qd.engine.commands.core import Engine
from qd.engine.state import freeing
from qd.engine.state.queue import Queue
from qd.engine.state.state import IDLE_QUEUE_MS, OF_FLOWS
from qd.engine.state.tenants import Tenants
from qd.engine.tables.table import Table
from qd.records.schema import DELAYED

_ROWS_BEFORE_DELIVERY = 256
_ROWS_TO_SHED = 32
_SWEEP_EVERY_MS = 2000


def run(engine: Engine, rows: int) -> int:
    """Do up to about `rows` of what is due, and return how many of them went unused."""
    batch, full = engine.batch, engine.tuning.batch_weight
    # Mass work of one kind must not starve the others, so each kind has the whole allowance.
    left = rows
    for step in _time_out, _wake_queue, _tidy, _forget_idle, _forget_clients:
        allowed = rows
        while allowed > 0 and batch.weight < full and (done := step(engine, allowed)):
            allowed -= done
        left = min(left, allowed)
    return left


def _time_out(engine: Engine, _: int) -> int:
    state = engine.state
    if (id_ := state.deadlines.pop_due(state.now)) is None:
        return 0
    if (lease := state.lease(id_)) is None:
        del state.leases[id_]
        return 1
    rows = len(lease.runs)
    engine.emit_large(("timeout", id_, engine.wall), rows)
    return rows


def _wake_queue(engine: Engine, rows: int) -> int:
    state = engine.state
    if (name := state.wall_alarms.pop_due(engine.wall)) is None:
        return 0
    if name == OF_FLOWS:
        return _forget_flows(engine, rows)
    queue = state.queues[name]
    if queue.schedules and queue.schedules.has_due(engine.wall):
        queue.schedules.noticed_until, state.queues_to_fire[name] = engine.wall, None
    if queue.is_reordering:
        return 1  # Tidying sets the alarm again.
    done = _expire(engine, queue, rows) + _lapse(engine, queue, rows)
    spans, ids = [], 0
    for due in _due(queue.tables[DELAYED], engine.wall, rows):
        spans.append(due.span)
        if (ids := ids + due.n) >= engine.limits.messages:
            break
    if spans:
        engine.emit_large(("due", name, spans), len(spans), ids)
    if keys := list(_due(queue.key_deadlines, engine.wall, rows)):
        engine.emit_large(("free_keys", name, keys), len(keys))
    if queue.tenants:
        done += _wake_tenants(engine, queue.name, queue.tenants, rows)
    state.set_alarm(queue)
    return max(1, done + len(spans) + len(keys))


def _forget_flows(engine: Engine, rows: int) -> int:
    state = engine.state
    # A flow that has just ended may be due to lapse already, and a watcher must see it first.
    lapsed = [] if state.ends_to_report else list(_due(state.flows.lapses, engine.wall, rows))
    for _, number in lapsed:
        engine.emit_large(("forget_flow", state.flows.name_of(number)), 1)
    state.set_flow_alarm()
    return max(1, len(lapsed))


def settle_flows(engine: Engine, rows: int) -> int:
    """Work off about `rows` of what flows have left for later. Return how many more this batch may have."""
    state, batch, full = engine.state, engine.batch, engine.tuning.batch_weight
    flows = state.flows
    if flows.sweeps.pages:
        rows -= engine.emit_slice("sweep", flows.sweeps.firsts[0][0], (rows + 1) // 2)
    visited = set()
    while rows > 0 and flows.busy.pages and batch.weight < full:
        # Flows take turns, so that a small one does not wait for all of a large one.
        flows.last_settled, name = flows.busy.at_or_after((flows.last_settled + 1,)) or flows.busy.first()
        if name in visited:
            return 0  # It waits for a queue to be tidied.
        visited.add(name)
        flow = flows.get(name)
        if flow and (in_flux := state.queues_in_flux(flow)) and freeing.must_wait(state, flow, in_flux):
            rows -= 1
        else:
            rows -= engine.emit_slice("settle", name, engine.wall, rows)
    flows.has_work = bool(flows.busy.pages or flows.sweeps.pages)
    return rows


def _wake_tenants(engine: Engine, name: str, tenants: Tenants, rows: int) -> int:
    if holds := list(_due(tenants.holds, engine.wall, rows)):
        engine.emit_large(("end_holds", name, holds), len(holds))
    if (refiled := tenants.catch_up(engine.rate_time, rows)) == rows:
        return len(holds) + refiled
    if gone := [tenant for _, tenant in _due(tenants.leaving, engine.rate_time, rows)]:
        engine.emit_large(("forget_tenants", name, gone), len(gone))
    if len(gone) < rows:
        tenants.sweeps_at = engine.wall + _SWEEP_EVERY_MS
    return len(holds) + refiled + len(gone)


def _due(table: Table[Any], now: int, rows: int) -> Iterator[Any]:
    if not table.pages or table.firsts[0][0] > now:
        return iter(())
    return islice(takewhile(lambda row: row[0] <= now, table.starting_at()), rows)


def _expire(engine: Engine, queue: Queue, rows: int) -> int:
    if entries := list(_due(queue.expiring, engine.wall, rows)):
        engine.emit_large(("expire", queue.name, entries), len(entries))
    return len(entries)


def _lapse(engine: Engine, queue: Queue, rows: int) -> int:
    if queue.history is None:
        return 0
    history, next_batch = queue.history, engine.wall + engine.tuning.lapse_every_ms
    history.rests_until = min(history.rests_until, next_batch)  # The clock may have gone back.
    if not queue.bytes_over_budget:
        due = len(list(_due(history.lapses, engine.wall, rows)))
        if 0 < due < rows:
            history.rests_until = next_batch
        rows = due
    if rows:
        engine.emit_large(("lapse", queue.name, engine.wall, rows, False), rows)
    return rows


def shed_history(engine: Engine, of_flows: bool = False) -> str | None:
    """Let a few done messages of one queue lapse early, and return its name. Queues take turns."""
    waiting, queues = engine.state.queues_with_history, engine.state.queues

    def has_any(name: str) -> object:
        return (done := queues[name].history) and (
            done.expendable_member() if of_flows else done.ordinary_count
        )

    if name := next(filter(has_any, waiting), None):
        waiting[name] = waiting.pop(name)
        engine.emit_large(("lapse", name, engine.wall, _ROWS_TO_SHED, True), _ROWS_TO_SHED)
    return name


def shed_flow(engine: Engine) -> bool:
    """Forget early the flow that is next to be, if there is one."""
    flows = engine.state.flows
    if not flows.lapses.pages:
        return False
    engine.emit("forget_flow", name := flows.name_of(flows.lapses.firsts[0][1]))
    engine.emit_slice("settle", name, engine.wall, _ROWS_TO_SHED)
    return True


def expire_before_delivery(engine: Engine, queue: Queue) -> bool:
    """A delivery cannot rely on the timers, which may be far behind. Return whether none is left."""
    return _expire(engine, queue, _ROWS_BEFORE_DELIVERY) < _ROWS_BEFORE_DELIVERY


def _tidy(engine: Engine, rows: int) -> int:
    waiting = engine.state.queues_to_tidy
    if not waiting:
        return 0
    name = next(iter(waiting))
    waiting[name] = waiting.pop(name)  # Queues take turns.
    engine.emit_large(("tidy", name, rows), rows)
    return rows


def _forget_idle(engine: Engine, _: int) -> int:
    state = engine.state
    if (name := state.idle_alarms.pop_due(state.now)) is None:
        return 0
    queue = state.queues[name]
    if queue.own_settings is not None:
        return 1
    # Made anew, it would have a whole burst again.
    if queue.is_in_use or not queue.has_full_burst(engine.rate_time):
        state.idle_alarms.set(name, state.now + IDLE_QUEUE_MS)
    elif queue.active_at + IDLE_QUEUE_MS > state.now:
        state.idle_alarms.set(name, queue.active_at + IDLE_QUEUE_MS)
    else:
        engine.emit("delete", name)
    return 1


def _forget_clients(engine: Engine, rows: int) -> int:
    if clients := engine.state.outcomes.to_forget(engine.state.now, rows):
        engine.emit("forget", clients)
    return len(clients)
