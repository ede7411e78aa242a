"""What diagnosis reads, and `purge` by id, through restarts, repairs, backups and a full disk."""

import dataclasses
import io

import pytest

from qd.records.schema import DEAD
from qd.tools.archive import Archive
from qd.tools.salvage import Salvage
from tests.store.rig import Rig
from tests.store.test_space import fill
from tests.support.command import Qd
from tests.support.wire import Refused
from tests.tools.rig import QUIET, Log, no_progress, opened

HOUR_MS = 3_600_000


@pytest.fixture
def log():
    log = Log(tuning=QUIET, defaults={"jobs": {"max_attempts": 2}})
    yield log
    log.close()


def bury(log, count):
    log.call("nack", lease=log.take(count), all=True, dead=True)


def deaths(log):
    runs = log.writer.engine.state.queues["jobs"].tables[DEAD].starting_at()
    return [run.ended_at for whole in runs for run in whole.singles()]


def ids_in(log, state):
    return [it["id"] for it in log.call("peek", queue="jobs", state=state, max=10_000)["messages"]]


def note_backup(log, taken_at):
    log.writer.engine.emit("backed_up", taken_at)
    log.call("ping")


def facts(log):
    stats = log.call("stats", queue="jobs")
    counts = [stats[name] for name in ("nacked_total", "lease_expired_total", "dead")]
    return counts, deaths(log), log.writer.engine.state.last_backup_at, stats["settings"]["max_attempts"]


def test_counts_times_and_defaults_survive_a_replay_a_checkpoint_and_a_repair(log, tmp_path):
    began = log.wall_ms
    ids = log.put("a", "b", "c", "d")
    bury(log, 3)
    for _ in range(2):
        log.take()
        log.advance(HOUR_MS)
    log.call("redrive", queue="jobs", ids=ids[:1])
    bury(log, 1)
    log.call("purge", queue="jobs", state="dead", ids=ids[1:2])
    for taken_at in began + 5, began + 4:
        note_backup(log, taken_at)
    expected = [4, 2, 3], [began, log.wall_ms, log.wall_ms], began + 5, 2
    assert facts(log) == expected
    assert "ended_at_ms" not in log.call("get", queue="jobs", id=ids[0])["message"]

    listed = {it["op"]: it for it in Qd(None).json("log", log.save(tmp_path / "listed"))}
    assert listed["defaults"]["settings"] == {"max_attempts": 2}
    assert listed["purge_ids"]["spans"] == [[ids[1], 1]] and listed["backed_up"]["taken_at_ms"] == began + 4

    log.defaults = None
    for _ in range(2):
        log.restart()
        assert facts(log) == expected
        log.checkpoint()
    Qd(None)("repair", log.save(tmp_path / "old"), tmp_path / "new")
    repaired = opened(tmp_path / "new")
    assert facts(repaired) == expected
    repaired.close()


def test_the_last_backup_of_a_restored_log_is_the_one_that_it_came_from(log):
    note_backup(log, log.wall_ms)
    log.advance(HOUR_MS)
    archive = Archive(io.BytesIO(log.backup()), "backup", no_progress)
    assert Salvage(archive, no_progress).state.last_backup_at == log.wall_ms


def test_a_repair_goes_on_purging_by_id_after_lost_records(log, tmp_path):
    ids = log.put("popped", "purged")
    position, length = log.frame_of("pop", queue="jobs")
    log.call("purge", queue="jobs", state="ready", ids=log.put("purged too", "left")[:1] + ids[1:])
    log.stop()
    log.flip(position + length - 1)
    Qd(None)("repair", log.save(tmp_path / "old"), tmp_path / "new", code=6)
    repaired = opened(tmp_path / "new")
    assert [it["body"] for it in repaired.call("peek", queue="jobs", max=9)["messages"]] == ["popped", "left"]
    repaired.close()


def test_a_purge_by_id_takes_only_those_in_the_state_and_leaves_no_history(log):
    dead, leased, ready = log.put("dead", "leased", "ready", keep_ms=HOUR_MS)
    bury(log, 1)
    log.take()
    (elsewhere,) = log.put("elsewhere", queue="other")
    everyone = [ready, dead, dead, leased, elsewhere, 999]
    watching = log.send("get", queue="jobs", id=ready, wait_ms=HOUR_MS)
    counts = [
        log.call("purge", queue=queue, state=state, ids=ids)["count"]
        for queue, state, ids in (
            ("jobs", "all", []),
            ("missing", "all", everyone),
            ("jobs", "delayed", everyone),
            ("jobs", "dead", everyone),
            ("jobs", "all", everyone),
        )
    ]
    assert counts == [0, 0, 0, 1, 1]
    stats = log.call("stats", queue="jobs")
    assert [stats[it] for it in ("ready", "dead", "done", "leased", "bytes")] == [0, 0, 0, 1, len("leased")]
    with pytest.raises(Refused, match="not_found"):
        log.result(watching)
    with pytest.raises(Refused, match="bad_request"):
        log.call("purge", queue="jobs", state="done", ids=everyone)


def test_a_purge_by_id_frees_the_key_and_the_group_and_cancels_what_depends_on_it(log):
    head = log.call("put", queue="jobs", body="head", key="k", group="g", flow="f", dedup_ms=HOUR_MS)["ids"]
    log.put("next", group="g")
    log.put("dependant", flow="f", after=head)
    waiting = log.send("get", queue="jobs", id=head[0] + 2, wait_ms=HOUR_MS)
    log.call("purge", queue="jobs", state="ready", ids=head)
    assert log.result(waiting)["message"]["outcome"] == "cancelled"
    assert [it["body"] for it in log.call("pop", queue="jobs")["messages"]] == ["next"]
    assert "duplicate" not in log.call("put", queue="jobs", body="again", key="k")


def test_scattered_dead_letters_are_purged_from_a_full_disk_unless_the_pieces_would_not_fit():
    rig = Rig(tuning=dataclasses.replace(QUIET, extent_bytes=256 << 10, parcel_bytes=1 << 10, page_rows=128))
    rig.medium.capacity = 1200 << 10
    rig.start()
    ids = rig.call("put", queue="jobs", bodies=["b"] * 4000)["ids"]
    rig.call("nack", lease=rig.call("take", queue="jobs", max=4000)["lease"], all=True, dead=True)
    fill(rig, body=bytes(3000))
    with pytest.raises(Refused, match="too full to split"):
        rig.call("purge", queue="jobs", state="dead", ids=ids[::2])
    assert rig.call("purge", queue="jobs", state="dead", ids=ids[::40]) == {"count": 100}
    rig.cut_power()
    assert ids_in(rig.start(), "dead") == sorted(set(ids) - set(ids[::40]))
    assert rig.call("purge", queue="jobs", state="dead", ids=ids) == {"count": 3900}
    rig.kill()
