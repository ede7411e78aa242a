"""What a repair does for flows, so that no member runs before its inputs and none waits for ever.

A flow stays as it is if none of its records can be lost, and the queues agree with it. Any other is made anew
from the messages. A waiting member of that goes on waiting only if all its inputs are known; the rest become
dead letters, for an operator to judge.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from qd.engine.state import dissolving, ending, joining
from qd.engine.state.flows import Flow
from qd.engine.state.placement import STAGE_IN
from qd.engine.state.state import State
from qd.engine.tables.flows import holding, rows_of_flow
from qd.engine.tables.runs import ID_LIMIT, Span
from qd.engine.tables.spans import merged, without
from qd.engine.tables.table import Table
from qd.records.flows import FREED, KEEP_MS, NO_MEMBERS, STAGE_NAMES, FlowRow, Stage
from qd.records.schema import DONE, OUTCOME
from qd.tools.replay import Replay, drop, forget_now

_INPUTS_LOST = "a repair could not tell whether all that it waits for has ended; a redrive runs it at once"


class _Messages(NamedTuple):
    """A run of members, as its queue has it."""

    id: int
    n: int
    stage: int
    queue: str


class Mended(NamedTuple):
    flows: list[str]
    buried: dict[str, list[Span]]
    """By queue."""


def distrust_flows(state: State) -> None:
    """They come from older records than the queues, so a later flow may have taken the name of any."""
    for name, _ in list(state.flows.names.starting_at()):
        if (flow := state.flows.get(name)) and not flow.is_forgotten:
            flow.is_cancelled, flow.cursor, flow.keep_ms = False, 0, max(flow.keep_ms, KEEP_MS)


def mend_flows(replay: Replay, at: int) -> Mended:
    """No message is leased, and no queue has anything left to tidy."""
    state, flows = replay.state, replay.state.flows
    while flows.sweeps.pages:
        dissolving.sweep(state, flows.sweeps.firsts[0][0], ID_LIMIT)
    for _, name in list(flows.busy.starting_at()):
        if (flow := flows.look(name)) and flow.is_forgotten:
            forget_now(state, name, at)
    found, mended = _messages_by_flow(state), Mended([], defaultdict(list))
    for name in sorted(found.keys() | {name for name, _ in flows.names.starting_at()}):
        messages, flow = sorted(found[name]), flows.get(name)
        if flow:
            # These belong to an earlier flow of that name, which was forgotten.
            earlier = bisect_left(messages, (flow.number,))
            for it in messages[:earlier]:
                drop(state, it.queue, [(it.id, it.n)])
            del messages[:earlier]
        if flow and not replay.doubts(flow) and _agree(state, flow, messages):
            continue
        if flow and replay.doubts(flow) and not messages:
            forget_now(state, name, at, have_ended=False)  # Most likely a lost record did.
            continue
        flow = flow or flows.begin(FlowRow(messages[0].id, name, messages[0].queue, at, KEEP_MS))
        flows.in_hand = flow
        for it in _reconnect(state, flow, messages, _recount(state, flow, messages)):
            mended.buried[it.queue].append((it.id, it.n))
            for id_ in range(it.id, it.id + it.n):
                ending.bury(state, it.queue, id_, _INPUTS_LOST, None, at)
        flows.in_hand = None
        mended.flows.append(name)
    return Mended(mended.flows, {name: merged(spans) for name, spans in sorted(mended.buried.items())})


def _messages_by_flow(state: State) -> defaultdict[str, list[_Messages]]:
    found = defaultdict(list)
    for name, queue in state.queues.items():
        for which in (*queue.tables, DONE):
            for run in queue.table_of(which).starting_at():
                if run.flow:
                    stage = STAGE_NAMES.index(run.fact(OUTCOME)) if which == DONE else STAGE_IN[which]
                    found[run.flow].append(_Messages(run.id, run.n, stage, name))
    return found


def _agree(state: State, flow: Flow, messages: list[_Messages]) -> bool:
    """A done member may be gone from its queue, as after a purge."""
    in_queues, in_flow = defaultdict(list), defaultdict(list)
    for it in messages:
        in_queues[it.stage, it.queue].append((it.id, it.n))
    for _, id_, n, stage, _, queue in state.flows.members.between(flow.number, 0):
        in_flow[stage, queue].append((id_, n))
    return not any(
        without(in_queues[key], in_flow[key])
        or (key[0] < Stage.ACKED and without(in_flow[key], in_queues[key]))
        for key in in_queues.keys() | in_flow.keys()
    )


def _recount(state: State, flow: Flow, messages: list[_Messages]) -> set[int]:
    """Give it these members, and those it had that are gone. Return the ids of those whose end is unknown."""
    flows, number = state.flows, flow.number
    old = list(flows.members.between(number, 0))
    present = {id_ for it in messages for id_ in range(it.id, it.id + it.n)}
    final_steps = {id_ for _, first, n, _, is_final, _ in old if is_final for id_ in range(first, first + n)}
    tables: list[Table[Any]] = [flows.members, flows.edges, flows.notices, flows.due]
    for table in tables:
        for row in list(rows_of_flow(table, number)):
            table.discard(row)
    flows.tally(flow, -1)
    flow.counts, flow.work_counts, flow.levels = list(NO_MEMBERS), list(NO_MEMBERS), 0
    flow.awaited_for_success = flow.awaited_for_end = False
    flow.expects_more &= flow.is_cancelled  # Any other would wait for ever if its last part is lost.
    flow.cursor = number if flow.is_cancelled else 0
    for it in messages:
        flows.add_members(flow, it.queue, it.id, it.n, it.stage, it.id in final_steps)
    lost = set()
    for _, first, n, stage, is_final_step, queue in old:
        for id_ in filter(lambda id_: id_ not in present, range(first, first + n)):
            flows.add_members(
                flow, queue, id_, 1, Stage.CANCELLED if stage < Stage.ACKED else stage, is_final_step
            )
            if stage < Stage.ACKED:
                lost.add(id_)
    flows.wake(flow)
    return lost


def _reconnect(state: State, flow: Flow, messages: list[_Messages], lost: set[int]) -> Iterator[_Messages]:
    """Let members wait again for their inputs. Yield those that cannot, to be buried."""
    flows, number = state.flows, flow.number
    buried: set[int] = set()
    connected = 0
    for it in messages if not flow.is_cancelled else ():
        wait = holding(flows.waits, number, it.id)
        if it.stage != Stage.WAITING or (wait and wait.id == connected):
            continue
        inputs = list(flows.inputs_of(flow, wait.id)) if wait else []
        ids = [id_ for first, n in inputs for id_ in range(first, first + n)]
        known = sum([row.n for first, n in inputs for row in flows.members.between(number, first, first + n)])
        # With `needs: "end"`, an input that was buried would count.
        if (
            wait
            and 0 < len(ids) == known
            and lost.isdisjoint(ids)
            and (not wait.needs_end or buried.isdisjoint(ids))
        ):
            connected = wait.id
            unmet, _ = joining.wait_for_inputs(state, flow, connected, inputs, wait.needs_end)
            flows.waits.update(wait, wait._replace(unmet=0 if unmet == FREED else unmet))
            if unmet <= 0:
                flows.due.add((number, connected))
        else:
            buried.update(range(it.id, it.id + it.n))
            yield it
