"""Bugs in forwarding, each of which a seed must catch."""

import pytest

from qd.engine.commands.core import Engine
from qd.engine.state import leasing
from qd.engine.state.queue import Queue
from qd.records.schema import READY, RECEIPTS
from tests.simulation.crashes import Crashes
from tests.simulation.test_planted import check_caught, seeds_of

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def receipt_logged_apart_from_its_messages(patch):
    """With the next frame, so only a crash between the two shows."""
    emit, owed = Engine.emit, {}

    def late(engine, *record):
        frame, records = owed.get(engine, (None, []))
        if frame != engine.batch.position:
            engine.batch.records += records
            owed[engine] = engine.batch.position, []
        emit(engine, *record)
        if record[0] == "receipt":
            owed[engine][1].append(engine.batch.records.pop())

    patch.setattr(Engine, "emit", late)


def receipts_left_out_of_checkpoints(patch):
    stored_tables = Queue.stored_tables
    patch.setattr(
        Queue, "stored_tables", lambda queue: (it for it in stored_tables(queue) if it[0] != RECEIPTS)
    )


def batch_given_back_as_ready(patch):
    """Whatever the groups and the times of its messages."""
    patch.setattr(leasing, "give_back", lambda state, queue, run, at: queue.link(READY, run))


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (receipt_logged_apart_from_its_messages, "receipt"),
        (receipts_left_out_of_checkpoints, "receipt"),
        (batch_given_back_as_ready, ""),
    ],
)
def test_planted_bug_is_caught_with_its_seed(plant, complaint):
    check_caught(plant, seeds_of(Crashes, with_forwarding=True), complaint)
