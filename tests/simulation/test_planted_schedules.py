"""Bugs planted in schedules and topics. The audit must catch those that break a promise, unaided."""

import pytest

from qd.engine.commands import atomic, firing
from qd.engine.commands.core import Engine
from qd.engine.tables import schedules
from qd.writer.writer import Writer
from tests.simulation.crashes import Crashes
from tests.simulation.takeovers import Takeovers
from tests.simulation.test_planted import check_caught, seeds_of, table_left_out_of_checkpoints

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def log_otherwise(patch, change):
    """Memory gets the steps of each atomic record and the log gets others, so only a restart shows."""
    emit = Engine.emit

    def changed(engine, *record):
        emit(engine, *record)
        if record[0] == "atomic":
            engine.batch.records[-1] = "atomic", change(engine, record[1])

    patch.setattr(Engine, "emit", changed)


def advance_logged_a_frame_after_its_put(patch):
    seal, owed = Writer._seal, {}

    def put_alone(engine, steps):
        owed.setdefault(engine, []).extend(it for it in steps if it[0] == "advance")
        return [it for it in steps if it[0] != "advance"]

    def late(writer):
        sealed = seal(writer)
        writer.batch.records += owed.pop(writer.engine, [])
        return sealed

    log_otherwise(patch, put_alone)
    patch.setattr(Writer, "_seal", late)


def advance_left_out_of_the_log(patch):
    log_otherwise(patch, lambda engine, steps: [it for it in steps if it[0] != "advance"])


def firing_logged_without_its_put(patch):
    log_otherwise(patch, lambda engine, steps: [it for it in steps if it[0] == "advance"] or steps)


def times_that_follow_the_clock_back(patch):
    catch_up = Writer.catch_up

    def rewinding(writer):
        engine, before = writer.engine, writer.engine.wall
        catch_up(writer)
        for name, queue in engine.state.queues.items() if engine.wall < before else ():
            for row in list(queue.schedules.rows.starting_at()) if queue.schedules else ():
                if row.every_ms and row.last_id:
                    back = (before - engine.wall) // row.every_ms * row.every_ms
                    engine.emit("advance", name, row.name, row.next_at_ms - back, 0, 0, 0)

    patch.setattr(Writer, "catch_up", rewinding)


def missed_times_left_uncounted(patch):
    put_for = firing.put_for
    patch.setattr(firing, "put_for", lambda *args: put_for(*args[:-1], 0))


def last_copy_left_out_of_the_log(patch):
    def all_but_the_last(engine, steps):
        is_audited = len(steps) > 1 and all(it[0] == "put" and "audit" in it[1] for it in steps)
        return steps[:-1] if is_audited else steps

    log_otherwise(patch, all_but_the_last)


def copies_kept_when_a_later_queue_refuses(patch):
    all_or_none = atomic.all_or_none

    def direct(engine, touched, work):
        is_audited = all("audit" in str(it) for it in touched)
        return work(engine) if is_audited else all_or_none(engine, touched, work)

    patch.setattr(atomic, "all_or_none", direct)


def subscriptions_left_out_of_checkpoints(patch):
    table_left_out_of_checkpoints(patch, "subscriptions")


def schedule_bodies_taken_for_garbage(patch):
    patch.setattr(schedules, "_usage_of", lambda rows: {})


def full_queue_never_looked_at_again(patch):
    rest = firing._rest

    def for_good(engine, queue):
        rest(engine, queue)
        engine.state.too_full_to_fire.discard(queue.name)

    patch.setattr(firing, "_rest", for_good)


@pytest.mark.parametrize(
    ("kind", "plant", "complaint"),
    [
        (Crashes, advance_logged_a_frame_after_its_put, "Broken: .* twice"),
        (Takeovers, advance_left_out_of_the_log, "Broken: .* twice"),
        (Crashes, times_that_follow_the_clock_back, "Broken: .* twice"),
        (Crashes, firing_logged_without_its_put, "Broken: .* lost"),
        (Crashes, missed_times_left_uncounted, "Broken: .* lost"),
        (Takeovers, last_copy_left_out_of_the_log, "Broken: .* not whole"),
        (Crashes, copies_kept_when_a_later_queue_refuses, "Broken: .* not whole"),
        (Crashes, subscriptions_left_out_of_checkpoints, ""),
        (Crashes, schedule_bodies_taken_for_garbage, ""),
        (Crashes, full_queue_never_looked_at_again, "do not fire"),
    ],
)
def test_planted_bug_is_caught_with_its_seed(kind, plant, complaint):
    check_caught(plant, seeds_of(kind, with_schedules=True), complaint)
