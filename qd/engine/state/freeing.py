"""The record that works off what a flow has left for later, above all the freeing of dependants.

It names no member. The state and a number of rows decide what it does, so a replay does the same, and a
crash between two of them neither loses nor repeats a step. Nothing recurses: a member that is cancelled
leaves a notice like any other.
"""

from collections.abc import Sequence
from itertools import islice, takewhile

from qd.engine.state import dissolving
from qd.engine.state.adding import end_wait
from qd.engine.state.ending import finish
from qd.engine.state.flows import Flow, Flows
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.flows import blocks_over, first_of_flow, holding, overlap
from qd.engine.tables.runs import Run
from qd.records.flows import ALL_FOR_END, DOOMED, FREED, NoticeRow, Stage
from qd.records.schema import WAITING

# So many messages count as one row more, which bounds the arrivals that a record draws.
_MESSAGES_IN_ROW = 64


def settle(state: State, name: str, at: int, rows: int) -> int:
    """Work off about so many rows, and return how many it was."""
    flows, done = state.flows, 0
    if flow := flows.get(name):
        flows.in_hand, in_flux = flow, state.queues_in_flux(flow)
        while done < rows and flow.is_busy and not (in_flux and must_wait(state, flow, in_flux)):
            done += _step(state, flow, at, rows - done)
        flows.in_hand = None
    return max(1, done)


def must_wait(state: State, flow: Flow, in_flux: Sequence[str]) -> bool:
    """Whether its next step depends on what is yet to be tidied or swept in these of its queues."""
    flows = state.flows
    if flow.counts[Stage.DEAD] and any(map(state.is_redriving, in_flux)):
        return True  # Members that are ready may still look dead.
    has_more = (
        flow.cursor or first_of_flow(flows.notices, flow.number) or first_of_flow(flows.due, flow.number)
    )
    return not has_more and _is_stuck(flow)


def _is_stuck(flow: Flow) -> bool:
    """With nothing else to do: whether a final step waits only for work that is behind the dead."""
    return flow.awaited_for_end and flow.has_run_out_of_work


def _step(state: State, flow: Flow, at: int, rows: int) -> int:
    """Return how many rows it was."""
    flows = state.flows
    if flow.is_forgotten:
        return dissolving.forget_next(state, flow, at)
    if flow.cursor:
        return dissolving.cancel_next(state, flow, at)
    # All notices come first, so that dependants which are freed together arrive by id.
    if notice := first_of_flow(flows.notices, flow.number):
        return _pass_on(flows, flow, notice, rows)
    if due := first_of_flow(flows.due, flow.number):
        return _release_next(state, flow, due[1], at)
    if _is_stuck(flow):
        flows.notify_final_steps(flow, ALL_FOR_END, Stage.ACKED)
        return 1
    flows.rest(flow)
    if flow.is_over and not flow.lapses_at:
        flows.set_lapse(flow, at + flow.keep_ms)
        state.set_flow_alarm()
    state.report_flow(flow.name)
    return 1


def _pass_on(flows: Flows, flow: Flow, notice: NoticeRow, rows: int) -> int:
    """Along up to `rows` of its edges."""
    number, done = flow.number, 0
    flows.notices.discard(notice)
    blocks = blocks_over(notice.first, notice.n, flow.levels) if notice.n else [(notice.block, notice.block)]
    for lowest, highest in blocks:
        start = max((number, lowest, 0), (number, notice.block, notice.dependant))
        stop = number, highest + 1
        for edge in list(islice(takewhile(stop.__gt__, flows.edges.starting_at(start)), rows - done + 1)):
            _, block, dependant = edge
            if done == rows:
                flows.notices.add(notice._replace(block=block, dependant=dependant))
                return done
            done += 1
            if dependant < notice.below:
                _tell(flows, notice, dependant, overlap(block, notice.first, notice.n) if notice.n else 1)
                if not notice.n:
                    flows.edges.discard(edge)  # The work may run out again, for later final steps.
    return max(1, done)


def _tell(flows: Flows, notice: NoticeRow, dependant: int, inputs: int) -> None:
    """So many of its inputs have changed their stage."""
    wait = holding(flows.waits, notice.flow, dependant)
    assert wait
    if wait.unmet in (FREED, DOOMED):
        return
    if notice.after > Stage.ACKED and not wait.needs_end:
        unmet = DOOMED
    else:
        counts_from = Stage.DEAD if wait.needs_end else Stage.ACKED
        unmet = wait.unmet + inputs * ((notice.before >= counts_from) - (notice.after >= counts_from))
    flows.waits.update(wait, wait._replace(unmet=unmet, work_below=wait.work_below and notice.below))
    if unmet <= 0 and first_of_flow(flows.due, wait.flow, dependant) != (wait.flow, dependant):
        flows.due.add((wait.flow, dependant))


def _release_next(state: State, flow: Flow, dependant: int, at: int) -> int:
    """Free or cancel the next run of a wait that is due."""
    flows = state.flows
    wait = holding(flows.waits, flow.number, dependant)
    member = holding(flows.members, flow.number, dependant)
    assert wait and member
    if wait.unmet == 0:
        flows.waits.update(wait, wait._replace(unmet=FREED))
    queue, end = state.queues.get(member.queue), dependant + wait.n
    # A redrive may have undone what made it due.
    run = queue.tables[WAITING].at_or_after((dependant,)) if queue and wait.unmet <= 0 else None
    if run is None or run.id + run.n >= end:
        flows.due.discard((flow.number, dependant))
    if run is None or run.id >= end:
        return 1
    queue = state.changing(member.queue)
    queue.unlink(WAITING, run)
    if wait.unmet == DOOMED:
        finish(state, queue, run, "cancelled", at)
    else:
        _free(state, queue, run, at)
    return 1 + run.n // _MESSAGES_IN_ROW


def _free(state: State, queue: Queue, run: Run, at: int) -> None:
    end_wait(state, queue, run, at)
    if run.due_at or run.ttl_ms:
        state.set_alarm(queue)
