"""Records by which messages join a flow. A `join` comes directly before the puts of its members."""

from collections.abc import Mapping, Sequence
from typing import Any

from qd.engine.state.adding import admit
from qd.engine.state.ending import End, finish
from qd.engine.state.flow_drafts import DraftFlows
from qd.engine.state.flows import Flow, Flows, undone_in
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Span
from qd.engine.tables.spans import merged
from qd.records.flows import ALL_FOR_END, ALL_FOR_SUCCESS, DOOMED, FREED, FlowRow, Stage, WaitRow
from qd.records.position import Ref
from qd.records.schema import StoredBodies, Text

After = Sequence[Span] | str | None
"""The inputs in the order named, or "flow"."""


def join(
    state: State,
    name: str,
    number: int,
    queue: str,
    first: int,
    n: int,
    at: int,
    keep_ms: int,
    after: After,
    needs_end: bool,
) -> None:
    flows, new = state.flows, FlowRow(number, name, queue, at, keep_ms)
    if isinstance(flows, DraftFlows):
        flows.note_join(new, queue, range(first, first + n), waits=bool(after))
        return
    flow = flows.get(name) or flows.begin(new)
    if not after:
        flows.add_members(flow, queue, first, n, Stage.READY, is_final_step=False)
        return
    if isinstance(after, str):
        unmet, is_final_step = _wait_for_work(state, flow, first, needs_end), True
        work_below = ID_LIMIT if unmet > 0 else first
    else:
        unmet, is_final_step = wait_for_inputs(state, flow, first, after, needs_end)
        _note_inputs(flows, flow, first, after)
        work_below = 0
    flows.waits.append(WaitRow(flow.number, first, n, needs_end, unmet, work_below))
    flows.add_members(flow, queue, first, n, Stage.READY if unmet == FREED else Stage.WAITING, is_final_step)
    if unmet in (0, DOOMED):
        flows.due.add((flow.number, first))
        flows.wake(flow)


def expect(state: State, name: str, more: bool) -> None:
    flows = state.flows
    if not isinstance(flows, DraftFlows) and (flow := flows.get(name)):
        flows.tally(flow, -1)
        flow.expects_more = more
        flows.tally(flow, 1)
        flows.set_lapse(flow, 0)
        flows.review(flow)
        flows.wake(flow)


def put_ended(
    state: State,
    name: str,
    id_: int,
    at: int,
    stored: StoredBodies,
    options: Mapping[str, Any],
    outcome: End,
    result: Ref | None,
    error: Text | None,
) -> None:
    """The copy of a member that had ended. It never holds its key, and is in no table of the living."""
    queue = state.changing(name)
    run = admit(state, queue, id_, at, stored, options, holds_key=False)
    finish(state, queue, run.replace(error=error), outcome, at, result)


def _wait_for_work(state: State, flow: Flow, dependant: int, needs_end: bool) -> int:
    """Return the `unmet` of its wait."""
    flows = state.flows
    if flow.work_counts[Stage.CANCELLED] and not needs_end:
        return DOOMED
    if flow.has_done_its_work:
        return FREED
    if needs_end and flow.has_run_out_of_work:
        if not (flow.is_busy or state.queues_in_flux(flow)):
            return FREED  # Whatever waits is stuck behind the dead.
        flows.wake(flow)
    flows.edges.add((flow.number, ALL_FOR_END if needs_end else ALL_FOR_SUCCESS, dependant))
    flow.awaited_for_end |= needs_end
    flow.awaited_for_success |= not needs_end
    return 1


def wait_for_inputs(
    state: State, flow: Flow, dependant: int, inputs: Sequence[Span], needs_end: bool
) -> tuple[int, bool]:
    """Return the `unmet` of its wait, and whether it is a final step."""
    flows = state.flows
    by_stage, is_final_step, undone = [0] * (Stage.REPLACED + 1), False, []
    for first, n in merged(inputs):
        undone_before = undone_in(by_stage)
        for row in flows.members.between(flow.number, first, first + n):
            by_stage[row.stage] += row.n
            is_final_step |= row.is_final_step
        if undone_in(by_stage) > undone_before:
            undone.append((first, n))
    if not needs_end and any(by_stage[Stage.CANCELLED :]):
        return DOOMED, is_final_step
    unmet = undone_in(by_stage) - needs_end * by_stage[Stage.DEAD]
    # One that looks dead may be part of a redrive that has yet to come to it.
    if not (unmet or (undone and state.queues_in_flux(flow))):
        return FREED, is_final_step
    for first, n in undone:
        flow.levels |= flows.edges.connect(flow.number, first, n, dependant)
    return unmet, is_final_step


def _note_inputs(flows: Flows, flow: Flow, dependant: int, inputs: Sequence[Span]) -> None:
    offset = 0
    for first, n in inputs:
        flows.inputs.append((flow.number, dependant, offset, first, n))
        offset += n
