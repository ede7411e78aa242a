"""Winning room back on a full disk: through crashes, beside a backup, and with no room kept."""

import dataclasses
import itertools
import random

import pytest

from qd.records.position import offset_of
from qd.store import manifest
from qd.store.directory import LogDirectory
from qd.tools.directory import stopped_directory
from qd.tools.salvage import Salvage
from qd.writer.rescue import Rescue
from qd.writer.space import Space
from tests.simulation.faults import Crash
from tests.store.rig import Rig
from tests.support.harness import TINY
from tests.support.wire import Refused
from tests.tools.rig import no_progress

KIB = 1 << 10
TUNING = dataclasses.replace(TINY, extent_bytes=64 * KIB, page_rows=8, checkpoint_bytes=192 * KIB)
MANIFESTS = 128 * KIB


def small_disk(segments):
    rig = Rig(tuning=TUNING)
    rig.medium.capacity = MANIFESTS + segments * TUNING.extent_bytes
    return rig.start()


def fill_with_keys(rig):
    rng = random.Random(1)
    with pytest.raises(Refused, match="disk_full"):
        for _ in range(10_000):
            rig.call("put", queue="q", body=bytes(200), key=rng.randbytes(100).hex())
    return rig.call("stats")["ready"]


def drain(rig, count):
    for _ in range(count):
        rig.call("ack", lease=rig.call("take", queue="q")["lease"], all=True)
    rig.pass_time(1001)
    rig.call("put", queue="q", body="again")
    assert rig.states() == {"ready": ["again"]}
    rig.kill()


def salvaged(rig, folder):
    folder.mkdir()
    for name, data in rig.medium.contents().items():
        (folder / name).write_bytes(data)
    with stopped_directory(folder, no_progress) as source:
        return Salvage(source, no_progress)


def test_crashes_at_every_step_of_a_rescue_cost_no_room_and_no_message(tmp_path):
    rig = small_disk(10)
    count, drafts = fill_with_keys(rig), 0
    for steps in itertools.count():
        rig.process.fuse.light(steps)
        try:
            rig.call("compact")
            break
        except Crash:
            rig.cut_power()
        if any(b'"draft":true' in rig.medium.files[name].cached for name in manifest.COPIES):
            drafts += 1
            found = salvaged(rig, tmp_path / str(steps))
            assert [flaw for flaw in found.flaws if not flaw.file] == []
            assert found.state.queues["q"].count == count
        rig.start()
    assert drafts > 10
    drain(rig.start(), count)


def test_a_backup_gives_way_only_when_draining_needs_its_room():
    rig = small_disk(5)
    count = fill_with_keys(rig)
    (extent, _), *_ = rig.call("backup")["extents"]
    piece = {"position": extent << 32 | 4096, "length": 100}
    rig.call("release", lease=rig.call("take", queue="q")["lease"], all=True)
    rig.call("compact")
    assert len(rig.call("backup", **piece)["data"]) == 100
    for _ in range(1000):
        rig.call("release", lease=rig.call("take", queue="q")["lease"], all=True)
    with pytest.raises(Refused, match=r"disk_full.*backup"):
        rig.call("backup", **piece)
    drain(rig, count)


@pytest.mark.parametrize(("op", "args"), [("purge", {"state": "all"}), ("delete", {})])
def test_a_log_that_kept_no_room_for_its_checkpoint_can_still_be_emptied(op, args):
    """As format 1 could leave one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Space, "_spares_for", lambda space, footprint: 2)
        rig = small_disk(12)
        count = fill_with_keys(rig)
    rig.start()
    with pytest.raises(Refused, match="too full to drain; purge or delete"):
        for _ in range(10_000):
            rig.call("release", lease=rig.call("take", queue="q")["lease"], all=True)
    rig.start().pass_time(60_000)
    assert rig.call(op, queue="q", **args) == {"count": count}
    drain(rig, 0)


def test_batches_that_fail_in_part_cannot_outgrow_the_room_for_draining():
    rig = small_disk(4)
    rig.call("configure", queue="q", settings={"max_attempts": 1})
    with pytest.raises(Refused, match="disk_full"):
        for _ in range(1000):
            rig.call("put", queue="q", bodies=[b"x"] * 25)
    for _ in range(10):
        taken = rig.call("take", queue="q", max=1000, lease_ms=10)
        rig.call("ack", lease=taken["lease"], ids=[message["id"] for message in taken["messages"]][::2])
        rig.pass_time(20)
    with pytest.raises(Refused, match="split a batch"):
        for message in rig.call("peek", queue="q", max=2000)["messages"][::2]:
            rig.call("cancel", queue="q", id=message["id"])
    for _ in range(2000):
        rig.call("release", lease=rig.call("take", queue="q")["lease"], all=True)
    while rig.call("pop", queue="q", max=1000)["messages"]:
        pass
    rig.call("purge", queue="q", state="dead")
    drain(rig, 0)


def test_draining_a_full_disk_of_kept_messages_gives_up_the_oldest_done_ones():
    rig = small_disk(4)
    rig.call("configure", queue="q", settings={"keep_ms": 10**9})
    with pytest.raises(Refused, match="disk_full"):
        for _ in range(10_000):
            rig.call("put", queue="q", bodies=[b"x"] * 20)
    acked = []
    while (taken := rig.call("take", queue="q"))["messages"]:
        rig.call("ack", lease=taken["lease"], all=True)
        acked.append(taken["messages"][0]["id"])
    rig.cut_power()
    done = [it["id"] for it in rig.start().call("peek", queue="q", state="done", max=10_000)["messages"]]
    assert 0 < len(done) < len(acked) == rig.call("stats")["put_total"]
    assert done[::-1] == acked[-len(done) :]
    rig.call("purge", queue="q", state="done")
    drain(rig, 0)


def test_a_start_gives_up_no_spare_that_the_backlog_needs(monkeypatch):
    rig, removed = small_disk(40), []
    fill_with_keys(rig)
    assert rig.process.writer.store.spares.count > 6
    monkeypatch.setattr(LogDirectory, "remove_last_segment", removed.append)
    rig.start().kill()
    assert not removed


def test_a_lengthened_last_segment_still_has_room_for_a_delete():
    """Format 1 lengthened it until the disk was all but full."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Space, "admit", lambda space, effect: None)
        patch.setattr(Space, "last_chance", False)
        patch.setattr(Rescue, "is_worth_a_pause", False)
        rig = small_disk(3)
        count = fill_with_keys(rig)
        rig.medium.capacity += TUNING.extent_bytes // 2
        while offset_of(rig.process.writer.batch.position) < TUNING.extent_bytes + 8 * KIB:
            rig.call("release", lease=rig.call("take", queue="q")["lease"], all=True)
    assert rig.start().call("delete", queue="q") == {"count": count}
    rig.call("compact")
    assert "0000000001.log" not in rig.medium.files
    rig.kill()


def test_repair_finds_the_puts_of_a_frame_whose_records_went_apart(tmp_path):
    rig = Rig(tuning=TUNING).start()
    rig.call("put", queue="q", body="first")
    store = rig.process.writer.store
    answers = iter([True, False])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "reserve", lambda end: next(answers))
        rig.call("put", queue="q", body="apart", group="its record")
    assert rig.process.counts["frames whose records went apart"] == 1
    rig.call("put", queue="q", body="last")
    assert rig.start().bodies() == ["first", "apart", "last"]
    rig.kill()
    for file in rig.medium.files.values():
        file.cached[:] = file.cached.replace(b"its record", b"its r3cord")
    assert salvaged(rig, tmp_path / "data").losses.options == {"q": [(2, 1)]}


def test_spares_that_a_purged_backlog_needed_are_given_back():
    rig, rng = Rig(tuning=TUNING).start(), random.Random(1)
    for _ in range(600):
        rig.call("put", queue="q", body="b", key=rng.randbytes(100).hex())
    assert rig.process.writer.store.spares.count > 12
    rig.call("purge", queue="q", state="all")
    rig.call("compact")
    assert rig.medium.used_bytes() <= MANIFESTS + 7 * TUNING.extent_bytes
    rig.cut_power()
    drain(rig.start(), 0)
