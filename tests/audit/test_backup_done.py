"""The last form of `backup`, which says that the copy is safe."""

from qd.ops.dispatch import Dispatcher
from qd.writer.space import Space
from tests.store.test_rescue import fill_with_keys, small_disk
from tests.support.guarded import outcome
from tests.support.harness import Caller

PIECE = {"position": 1 << 32 | 4096, "length": 1}


def last_backup(harness):
    return harness.call("stats")["last_backup_at_ms"]


def test_it_stores_when_the_backup_began_and_lets_the_log_go(harness):
    for _ in range(10):
        harness.call("put", queue="q", body=bytes(10_000))
    taken_at = harness.call("backup")["taken_at_ms"]
    harness.call("delete", queue="q")
    harness.call("compact")
    harness.advance(5000)
    held = harness.call("stats")["disk_bytes"]
    assert last_backup(harness) is None
    assert harness.call("backup", done=True) == {}
    harness.call("compact")
    assert harness.call("stats")["disk_bytes"] < held
    assert outcome(harness, "backup", **PIECE) == outcome(harness, "backup", done=True) == "bad_request"
    harness.restart()
    assert last_backup(harness) == taken_at


def test_it_needs_a_backup_of_its_own_connection_and_no_other_argument(harness):
    Caller(Dispatcher(harness.writer)).submit(1, "backup", {})
    assert outcome(harness, "backup", done=True) == "bad_request"
    harness.call("backup")
    assert outcome(harness, "backup", done=True, **PIECE) == "bad_request"
    assert last_backup(harness) is None


def test_a_copy_that_was_complete_before_a_full_disk_ended_its_hold_counts():
    fill_with_keys(rig := small_disk(5))
    taken_at = rig.call("backup")["taken_at_ms"]
    rig.process.writer.maintenance.end_backups()
    assert outcome(rig, "backup", **PIECE) == "disk_full"
    assert (rig.call("backup", done=True), last_backup(rig)) == ({}, taken_at)
    rig.kill()


def test_a_disk_with_no_room_for_one_more_record_can_still_be_backed_up(harness, monkeypatch):
    monkeypatch.setattr(Space, "_is_jammed", lambda *_: True)
    monkeypatch.setattr(Space, "full", True)
    harness.writer.space.guarded, end = True, harness.writer.end
    assert outcome(harness, "delete", queue="q") == "disk_full"
    assert [outcome(harness, "backup", **args) for args in ({}, PIECE, {"done": True})] == ["ok"] * 3
    assert harness.writer.end == end


def test_it_waits_while_room_is_being_made(harness):
    harness.call("backup")
    harness.writer.space.paused = True
    tag = harness.send("backup", done=True)
    harness.settle()
    assert tag not in harness.caller.replies
    harness.writer.space.set_paused(False)
    assert harness.result(tag) == {}
