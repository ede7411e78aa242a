"""A check that cannot fail proves nothing. Each bug here is patched in, and must be caught."""

import pytest

from qd.engine.commands.core import Engine
from qd.records.position import extent_of
from qd.store.files import FileStore
from qd.store.postgres.store import PostgresStore
from qd.store.postgres.tenure import Tenure
from qd.writer.writer import Writer
from tests.simulation.crashes import Crashes
from tests.simulation.disk import SimulatedDisk
from tests.simulation.seeds import Failure, kind_of, simulate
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
    make_segment = FileStore._make_segment

    def unsynced(store, number, size):
        with pytest.MonkeyPatch.context() as meanwhile:
            if number > 1:
                meanwhile.setattr(store._disk, "sync_directory", lambda: None)
            return make_segment(store, number, size)

    patch.setattr(FileStore, "_make_segment", unsynced)


def segment_dropped_too_early(patch):
    """Its file goes before the manifest stops naming it, so only a crash between the two shows."""
    publish = FileStore._publish

    def early(store, checkpoint, drop, recycled):
        for number in drop:
            store._disk.remove(f"{number:010}.log")
        with pytest.MonkeyPatch.context() as meanwhile:
            meanwhile.setattr(store._disk, "remove", lambda name: None)
            return publish(store, checkpoint, drop, [])

    patch.setattr(FileStore, "_publish", early)


def segment_dropped_with_live_bodies(patch):
    publish = FileStore.publish

    async def all_before_the_checkpoint(store, checkpoint, drop):
        old = [number for number in store.extents() if number < extent_of(checkpoint.start.position)]
        await publish(store, checkpoint, old)

    patch.setattr(FileStore, "publish", all_before_the_checkpoint)


def reply_before_the_sync(patch):
    commit = Writer._commit

    async def hasty(writer):
        while writer._replies:
            session, replies = writer._replies.popitem()
            session.send(replies)
        await commit(writer)

    patch.setattr(Writer, "_commit", hasty)


def half_applied_atomic(patch):
    """Memory gets all of it and the log half, so only a restart shows."""
    emit = Engine.emit

    def half_logged(engine, *record):
        emit(engine, *record)
        if record[0] == "atomic":
            engine.batch.records[-1] = "atomic", record[1][: (len(record[1]) + 1) // 2]

    patch.setattr(Engine, "emit", half_logged)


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
        (Takeovers, no_fence),
        (Takeovers, reads_answered_without_a_barrier),
        (Takeovers, unknown_outcome_settled_by_reading_back),
    ],
)
def test_planted_bug_is_caught_with_its_seed(kind, plant):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        with pytest.raises(Failure) as failure:
            for seed in [seed for seed in range(1000) if kind_of(seed) is kind][:MOST_SEEDS]:
                simulate(seed)
    print(failure.value)
    assert str(failure.value).endswith(f"--seed {seed}")
    # A patch that no longer fits the code fails in other ways, and proves nothing.
    assert not isinstance(failure.value.__cause__, AttributeError | TypeError | NameError)
    simulate(seed)
