"""Operations on whole flows."""

from collections.abc import Callable, Generator
from itertools import islice, takewhile

from qd.engine.commands.core import Engine, Result
from qd.engine.state.flows import Flow, undone_in
from qd.engine.state.state import State
from qd.errors import NotYet, Refusal
from qd.records.flows import STAGE_NAMES, Stage
from qd.records.schema import WAITING

STATUSES = "running", "failed", "cancelled", "done"

_FLOWS_IN_SLICE = 256
_WEIGHT_OF_FLOW = 512
_FIELD_BYTES = 192


def look_up(state: State, name: str) -> Flow:
    flow = state.flows.look(name)
    if flow is None or flow.is_forgotten:
        raise Refusal("not_found", f"flow {name!r} is forgotten or never existed")
    return flow


def status_of(state: State, flow: Flow) -> str:
    may_change = undone_in(flow.counts) and (flow.is_busy or state.queues_in_flux(flow))
    return "running" if may_change else flow.status_by_counts


def has_ended(state: State, name: str) -> bool:
    flow = state.flows.look(name)
    return flow is None or status_of(state, flow) != "running"


def may_be_freeing(state: State, name: str) -> bool:
    """Whether members that wait in this queue may yet be freed with no further request. In doubt, true."""
    flows, queue = state.flows, state.queues.get(name)
    if not (queue and queue.tables[WAITING].count):
        return False
    busy = [flow for _, flow in islice(flows.busy.starting_at(), _FLOWS_IN_SLICE)]
    if len(busy) == _FLOWS_IN_SLICE or flows.sweeps.pages or any(map(flows.has_any_in, state.queues_to_tidy)):
        return True
    return any(flows.spans(flow, name) for flow in filter(None, map(flows.look, busy)))


def summary(state: State, flow: Flow) -> Result:
    counts = {"total": sum(flow.counts)} | dict(zip(STAGE_NAMES, flow.counts, strict=False))
    fields = {"status": status_of(state, flow), "counts": counts, "started_at_ms": flow.started_at}
    return fields | {"more": True} if flow.expects_more else fields


def listing(
    engine: Engine, is_shown: Callable[[Flow], bool], status: str | None, prefix: str, after: str, most: int
) -> Generator[None, None, Result]:
    """It yields wherever other requests should have a turn."""
    state, rows, room = engine.state, [], engine.limits.frame // 2
    while True:
        names = (name for name, _ in state.flows.names.starting_at((max(prefix, after),)) if name != after)
        some = list(islice(takewhile(lambda name: name.startswith(prefix), names), _FLOWS_IN_SLICE))
        for flow in filter(None, map(state.flows.look, some)):
            engine.batch.weight += _WEIGHT_OF_FLOW
            if not flow.is_forgotten and status in (None, status_of(state, flow)) and is_shown(flow):
                rows.append({"name": flow.name} | summary(state, flow))
                if (room := room - len(flow.name.encode()) - _FIELD_BYTES) < 0 or len(rows) == most:
                    return {"flows": rows}
        if len(some) < _FLOWS_IN_SLICE:
            return {"flows": rows}
        after = some[-1]
        yield


def cancel(engine: Engine, name: str, force: bool) -> Result:
    state = engine.state
    flow = look_up(state, name)
    if undone_in(flow.counts) and state.queues_in_flux(flow):
        raise NotYet  # Its counts lag.
    leased = flow.counts[Stage.LEASED]
    count = 0 if flow.cursor else undone_in(flow.counts) - leased
    if count or not flow.is_cancelled:
        engine.emit("cancel_flow", name)
    for queue in filter(None, map(state.queues.get, state.flows.queues_of(flow) if force and leased else ())):
        leases = queue.leased.leases.values()
        if spans := [run.span for lease in leases for run in lease.runs if run.flow == name]:
            engine.emit_large(("remove", queue.name, spans, engine.wall), len(spans))
    if count:
        engine.emit_slice("settle", name, engine.wall, engine.tuning.flow_rows)
    return {"count": count + force * leased}


def is_worked_off(state: State, name: str) -> bool:
    """Whether each member that a `cancel_flow` has counted shows as cancelled."""
    flow = state.flows.look(name)
    return flow is None or flow.is_forgotten or not flow.cursor
