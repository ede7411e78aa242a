"""Bugs planted in flows, which the model must catch."""

import pytest

from qd.engine.commands import consuming
from qd.engine.commands.core import Engine
from qd.engine.state import freeing
from qd.engine.state.flows import Flows
from qd.engine.tables.flows import first_of_flow
from qd.records.flows import Stage
from tests.simulation.crashes import Crashes
from tests.simulation.takeovers import Takeovers
from tests.simulation.test_planted import check_caught, seeds_of

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def freeing_left_out_of_the_log(patch):
    """So the next daemon frees the same dependants again."""
    emit_slice = Engine.emit_slice

    def unlogged(engine, *record):
        arrivals_before = engine.state.next_id
        rows = emit_slice(engine, *record)
        if engine.state.next_id > arrivals_before:
            engine.batch.records.pop()
        return rows

    patch.setattr(Engine, "emit_slice", unlogged)


def rest_of_a_notice_dropped_with_its_slice(patch):
    pass_on = freeing._pass_on

    def only_one_slice(flows, flow, notice, rows):
        done = pass_on(flows, flow, notice, rows)
        if (rest := first_of_flow(flows.notices, flow.number)) and rest[:2] == notice[:2]:
            flows.notices.discard(rest)
        return done

    patch.setattr(freeing, "_pass_on", only_one_slice)


def pending_work_left_out_of_checkpoints(patch):
    stored_tables = Flows.stored_tables

    def all_others(flows):
        return (it for it in stored_tables(flows) if it[1] is not flows.notices and it[1] is not flows.due)

    patch.setattr(Flows, "stored_tables", all_others)


def atomic_taken_for_several_moments(patch):
    """Final steps then run between the ack of the last job and the put of the next."""
    patch.setattr(Flows, "begin_atomic", lambda flows: None)
    patch.setattr(Flows, "end_atomic", lambda flows: None)


def dead_input_taken_for_acked(patch):
    tell = freeing._tell

    def lenient(flows, notice, dependant, inputs):
        tell(flows, notice._replace(after=max(notice.after, Stage.ACKED)), dependant, inputs)

    patch.setattr(freeing, "_tell", lenient)


def cancelled_flow_delivered_until_it_is_worked_off(patch):
    patch.setattr(consuming, "_is_wanted", lambda engine, run: True)


@pytest.mark.parametrize(
    ("kind", "plant", "complaint"),
    [
        (Takeovers, freeing_left_out_of_the_log, "freed twice"),
        (Crashes, rest_of_a_notice_dropped_with_its_slice, "never freed"),
        (Crashes, pending_work_left_out_of_checkpoints, ""),
        (Crashes, atomic_taken_for_several_moments, "freed early"),
        (Crashes, dead_input_taken_for_acked, "freed early"),
        (Crashes, cancelled_flow_delivered_until_it_is_worked_off, "its flow is cancelled"),
    ],
)
def test_planted_bug_is_caught_with_its_seed(kind, plant, complaint):
    lagging = [seed for seed in seeds_of(kind, with_flows=True) if kind(seed).tuning.flow_rows <= 2]
    check_caught(plant, lagging, complaint)
