"""Ending all the members of a flow or of a queue. It takes effect at once, and is then worked off."""

from qd.engine.state import keeping
from qd.engine.state.ending import finish
from qd.engine.state.flows import Flow, undone_in
from qd.engine.state.state import State
from qd.engine.tables.flows import first_of_flow
from qd.records.flows import Stage
from qd.records.schema import LEASED


def cancel_flow(state: State, name: str) -> None:
    if flow := state.flows.get(name):
        state.flows.tally(flow, -1)
        flow.is_cancelled, flow.cursor = True, flow.number
        state.flows.tally(flow, 1)
        state.flows.wake(flow)


def cancel_next(state: State, flow: Flow, at: int) -> int:
    """One run, or one row of members that need nothing. Return how many rows that was."""
    if (member := next(state.flows.members.between(flow.number, flow.cursor), None)) is None:
        flow.cursor = 0
        return 1
    _, id_, n, stage, _, name = member
    queue = state.queues.get(name)
    if queue is None or stage == Stage.LEASED or stage >= Stage.ACKED:
        flow.cursor = id_ + n
    elif (found := queue.find(id_)) and found.state != LEASED:
        queue = state.changing(name)
        queue.keep_place(found)
        finish(state, queue, run := queue.cut(found, id_, n), "cancelled", at)
        flow.cursor = id_ + run.n
    else:
        flow.cursor = id_ + 1  # A purge or a delete has it.
    return 1


def forget_flow(state: State, name: str) -> None:
    """All its members are done."""
    flows = state.flows
    if (flow := flows.get(name)) and not flow.is_forgotten:
        flows.tally(flow, -1)  # It counts only where a repair lacks its last part.
        flow.is_forgotten, flow.cursor = True, flow.number
        flows.count -= 1
        flows.set_lapse(flow, 0)
        flows.wake(flow)


def forget_next(state: State, flow: Flow, at: int) -> int:
    """One done run, or else one row of the flow's own. Return how many rows that was."""
    flows, number = state.flows, flow.number
    if member := first_of_flow(flows.members, number):
        _, id_, n, _, _, name = member
        history = queue.history if (queue := state.queues.get(name)) else None
        run = history.first_from(max(id_, flow.cursor)) if history else None
        if run is None or run.id + run.n >= id_ + n:
            flows.members.discard(member)
        if run and run.id < id_ + n:
            flow.cursor = run.id + run.n
            if run.flow:
                keeping.outlive_flow(state, state.draining(name), run, at)
        return 1
    if spanned := first_of_flow(flows.queues, number):
        flows.queues.discard(spanned)
        flows.by_queue.discard((spanned[1], number))
        return 1
    for table in flows.tables_of_graph():
        if row := first_of_flow(table, number):
            table.discard(row)
            return 1
    flows.drop(flow)
    return 1


def sweep(state: State, name: str, rows: int) -> int:
    """Tell the flows of up to `rows` of the members of a deleted queue. Return how many rows it was."""
    flows = state.flows
    if (row := flows.sweeps.find(name)) is None:
        return 1
    _, below, number, id_ = row
    flows.sweeps.discard(row)
    for done in range(1, rows + 1):
        spanning = flows.by_queue.at_or_after((name, number))
        if spanning is None or spanning[0] != name or spanning[1] >= below:
            state.report_all_flows()
            return done
        if spanning[1] != number:
            number, id_ = spanning[1], 0
        flow = flows.get(flows.name_of(number))
        assert flow
        members = flows.members.between(number, id_, below if undone_in(flow.counts) else 0)
        if (member := next(members, None)) is None:
            number, id_ = number + 1, 0
            continue
        _, id_, n, _, _, queue = member
        if queue == name:
            flows.mark(flow.name, id_, n, Stage.CANCELLED)
        id_ += n
    flows.sweeps.add((name, below, number, id_))
    return rows
