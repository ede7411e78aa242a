"""A check that cannot fail proves nothing. Each bug here is patched in, and must be caught."""

import re
from functools import cache

import pytest

from qd.engine.commands import consuming, rotation
from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.engine.state.rates import RateClock
from qd.engine.state.tenants import Tenants
from qd.engine.state.turns import Tenant
from qd.engine.tables.runs import Run
from qd.records.position import extent_of
from qd.store.directory import LogDirectory
from qd.store.files import FileStore
from qd.store.postgres.store import PostgresStore
from qd.store.postgres.tenure import Tenure
from qd.writer import compaction
from qd.writer.space import Space
from qd.writer.watchers import Watchers
from qd.writer.writer import Writer
from tests.simulation.crashes import Crashes
from tests.simulation.disk import SimulatedDisk
from tests.simulation.pressure import Pressure
from tests.simulation.seeds import Failure, kind_of, simulate
from tests.simulation.simulator import uses_flows, uses_forwarding, uses_history, uses_schedules, uses_tenants
from tests.simulation.takeovers import Takeovers
from tests.support.memory_database import Contents

MOST_SEEDS = 40
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def no_sync(patch):
    async def commit(disk, file, offset, pieces, length):
        disk.last_commit = file, offset, length
        file.write(offset, b"".join(pieces))

    patch.setattr(SimulatedDisk, "commit", commit)


def no_directory_sync(patch):
    """Only that after making a segment, so that every other sync of the directory can hide it."""
    make_segment = LogDirectory._make_segment

    def unsynced(directory, number, *how):
        with pytest.MonkeyPatch.context() as meanwhile:
            if number > 1:
                meanwhile.setattr(directory._disk, "sync_directory", lambda: None)
            return make_segment(directory, number, *how)

    patch.setattr(LogDirectory, "_make_segment", unsynced)


def segment_dropped_too_early(patch):
    """Its file goes before the manifest stops naming it, so only a crash between the two shows."""
    publish = LogDirectory.publish

    def early(directory, checkpoint, durable, drop, recycled, size):
        for number in drop:
            directory._disk.remove(f"{number:010}.log")
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(directory, "_remove_gently", lambda name: None)
            return publish(directory, checkpoint, durable, drop, [], size)

    patch.setattr(LogDirectory, "publish", early)


def segment_dropped_with_live_bodies(patch):
    publish = FileStore.publish

    async def all_before_the_checkpoint(store, checkpoint, drop):
        old = [number for number in store.extents() if number < extent_of(checkpoint.start.position)]
        await publish(store, checkpoint, old)

    patch.setattr(FileStore, "publish", all_before_the_checkpoint)


def reply_before_the_sync(patch):
    commit = Writer._commit

    async def hasty(writer, **how):
        while writer._replies:
            session, replies = writer._replies.popitem()
            session.send(replies)
        await commit(writer, **how)

    patch.setattr(Writer, "_commit", hasty)


def half_applied_atomic(patch):
    """Memory gets all of it and the log half, so only a restart shows."""
    emit = Engine.emit

    def half_logged(engine, *record):
        emit(engine, *record)
        if record[0] == "atomic":
            engine.batch.records[-1] = "atomic", record[1][: (len(record[1]) + 1) // 2]

    patch.setattr(Engine, "emit", half_logged)


def result_left_out_of_the_log(patch):
    emit = Engine.emit

    def without_result(engine, *record):
        emit(engine, *record)
        if record[0] == "ack":
            engine.batch.records[-1] = *record[:-1], None

    patch.setattr(Engine, "emit", without_result)


def errors_of_earlier_failures_taken_for_garbage(patch):
    """Only `get` shows them."""
    attachments = Run.attachments
    patch.setattr(Run, "attachments", lambda run, of_failures=False: attachments(run, of_failures))


def table_left_out_of_checkpoints(patch, name):
    stored_tables = Queue.stored_tables

    def all_others(queue):
        return (it for it in stored_tables(queue) if it[1] is not getattr(queue, name))

    patch.setattr(Queue, "stored_tables", all_others)


def follow_ups_left_out_of_checkpoints(patch):
    table_left_out_of_checkpoints(patch, "follow_ups")


def gets_that_never_wait(patch):
    enlist = Watchers.enlist

    def ended_at_once(watchers, watcher, wait_ms):
        enlist(watchers, watcher, wait_ms)
        watchers.end_wait(watcher)

    patch.setattr(Watchers, "enlist", ended_at_once)


def results_outside_the_budget(patch):
    def of_bodies(queue):
        budget = queue.settings.max_bytes
        return max(0, queue.history.runs.size - budget) if budget and queue.history else 0

    patch.setattr(Queue, "bytes_over_budget", property(of_bodies))


def early_lapse_left_out_of_the_log(patch):
    emit = Engine.emit

    def unlogged(engine, *record):
        emit(engine, *record)
        if record[0] == "lapse" and record[-1]:
            engine.batch.records.pop()

    patch.setattr(Engine, "emit", unlogged)


def left_out_of_checkpoints(patch, **blank):
    row = Tenant.row
    patch.setattr(Tenant, "row", lambda tenant: row(tenant)._replace(**blank))


def turns_left_out_of_checkpoints(patch):
    left_out_of_checkpoints(patch, turns=[])


def spent_rates_left_out_of_checkpoints(patch):
    left_out_of_checkpoints(patch, spent=0)


def holds_left_out_of_checkpoints(patch):
    left_out_of_checkpoints(patch, held_until=0)


def hold_shortened_by_a_later_one(patch):
    def latest(tenants, name, until):
        tenant = tenants.ensure(name)
        tenants._set_terms(tenant, tenant.own.given, until)

    patch.setattr(Tenants, "hold", latest)


def slots_counted_only_between_batches(patch):
    allowance = Tenants.allowance
    patch.setattr(
        Tenants, "allowance", lambda tenants, tenant, needs_slots: allowance(tenants, tenant, False)
    )


def turns_begun_anew_by_each_take(patch):
    turn = Tenant.turn
    patch.setattr(Tenant, "turn", lambda tenant, priority: (turn(tenant, priority)[0], None))


def place_lost_with_an_undelivered_message(patch):
    patch.setattr(Tenants, "begin_turn", lambda tenants, leaving, table: None)


def no_turns_within_a_batch(patch):
    patch.setattr(rotation, "after", lambda turn, delivered, weight, now: turn)


def rates_refilled_by_a_restart(patch):
    start = RateClock.start
    patch.setattr(RateClock, "start", lambda clock, wall: start(clock, wall + 60_000))


def downtime_not_counted_for_rates(patch):
    start = RateClock.start
    patch.setattr(RateClock, "start", lambda clock, wall: start(clock, clock.logged_at))


def no_room_kept_for_checkpoints(patch):
    patch.setattr(Space, "_spares_for", lambda space, footprint: 2)


def errors_kept_on_a_full_disk(patch):
    patch.setattr(consuming, "_error_to_keep", lambda engine, error, rows: error)
    patch.setattr(Space, "admit", lambda space, effect: None)


def moves_reserved_by_the_square_of_the_batch(patch):
    patch.setattr(
        compaction, "_cost_of_move", lambda name, run, ref: run.size + run.n * (run.stored_bytes - run.size)
    )


def records_that_outgrow_their_segment(patch):
    seal = Writer._seal

    def unchecked(writer):
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(writer.store, "reserve", lambda end: True)
            return seal(writer)

    patch.setattr(Writer, "_seal", unchecked)


def no_fence(patch):
    def unconditional(contents, fence, **changes):
        contents.row = contents.row._replace(turn=fence.turn, **changes)
        return True

    patch.setattr(Contents, "_fenced", unconditional)


def reads_answered_without_a_barrier(patch):
    async def barrier(store):
        pass

    patch.setattr(PostgresStore, "barrier", barrier)


def unknown_outcome_settled_by_reading_back(patch):
    settle = Tenure._settle

    async def trusting(tenure):
        if tenure._unsettled and (await tenure._pace.insist(tenure._database.head)).end == tenure._unsettled:
            tenure.end, tenure._unsettled = tenure._unsettled, None
        else:
            await settle(tenure)

    patch.setattr(Tenure, "_settle", trusting)


@pytest.mark.parametrize(
    ("kind", "plant"),
    [
        (Crashes, no_sync),
        (Crashes, no_directory_sync),
        (Crashes, segment_dropped_too_early),
        (Crashes, segment_dropped_with_live_bodies),
        (Crashes, reply_before_the_sync),
        (Crashes, half_applied_atomic),
        (Pressure, no_room_kept_for_checkpoints),
        (Pressure, moves_reserved_by_the_square_of_the_batch),
        (Takeovers, no_fence),
        (Takeovers, reads_answered_without_a_barrier),
        (Takeovers, unknown_outcome_settled_by_reading_back),
    ],
)
def test_planted_bug_is_caught_with_its_seed(kind, plant):
    check_caught(plant, [seed for seed in seeds_of(kind) if not uses_history(seed)])


def test_records_that_outgrow_their_segment_are_caught_with_their_seed():
    """About one seed in twenty meets this, so those that are known to come first."""
    check_caught(records_that_outgrow_their_segment, [978, 1038, *seeds_of(Pressure)])


@pytest.mark.parametrize(
    ("kind", "plant"),
    [
        (Crashes, result_left_out_of_the_log),
        (Crashes, errors_of_earlier_failures_taken_for_garbage),
        (Crashes, follow_ups_left_out_of_checkpoints),
        (Crashes, results_outside_the_budget),
        (Crashes, gets_that_never_wait),
        (Pressure, early_lapse_left_out_of_the_log),
    ],
)
def test_planted_bug_in_history_is_caught_with_its_seed(kind, plant):
    check_caught(plant, [seed for seed in seeds_of(kind) if uses_history(seed)])


@pytest.mark.parametrize(
    ("kind", "plant"),
    [
        (Crashes, turns_left_out_of_checkpoints),
        (Crashes, spent_rates_left_out_of_checkpoints),
        (Crashes, holds_left_out_of_checkpoints),
        (Crashes, hold_shortened_by_a_later_one),
        (Crashes, slots_counted_only_between_batches),
        (Crashes, turns_begun_anew_by_each_take),
        (Crashes, place_lost_with_an_undelivered_message),
        (Crashes, no_turns_within_a_batch),
        (Crashes, downtime_not_counted_for_rates),
        (Takeovers, rates_refilled_by_a_restart),
    ],
)
def test_planted_bug_in_tenants_is_caught_with_its_seed(kind, plant):
    check_caught(plant, seeds_of(kind, with_tenants=True))


def test_planted_bug_in_errors_is_caught_where_workers_fail_at_length():
    """Other seeds seldom catch it, and are slow."""
    seeds = (seed for seed in seeds_of(Pressure) if not uses_history(seed))
    check_caught(errors_kept_on_a_full_disk, [it for it in seeds if Pressure(it).workload.is_full_of_errors])


def seeds_of(kind, with_tenants=False, with_schedules=False, with_flows=False, with_forwarding=False):
    wanted = [kind, with_tenants, with_schedules, with_flows, with_forwarding]
    questions = kind_of, uses_tenants, uses_schedules, uses_flows, uses_forwarding
    return [seed for seed in range(2500) if [ask(seed) for ask in questions] == wanted]


@cache
def check_passes_unplanted(seed):
    simulate(seed)


def check_caught(plant, seeds, complaint=""):
    """A seed that fails with another complaint is passed over."""
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        with pytest.raises(Failure) as failure:
            for seed in seeds[:MOST_SEEDS]:
                try:
                    simulate(seed)
                except Failure as any_failure:
                    if re.search(complaint, str(any_failure)):
                        raise
    print(failure.value)
    assert str(failure.value).endswith(f"--seed {seed}")
    # A patch that no longer fits the code fails in other ways, and proves nothing.
    assert not isinstance(failure.value.__cause__, AttributeError | TypeError | NameError)
    check_passes_unplanted(seed)
