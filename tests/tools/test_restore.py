import io
import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

import qd as embedded
from qd.engine.tables.runs import ID_LIMIT
from qd.errors import Fatal
from qd.tools.archive import Archive
from qd.writer.ids import fresh_start
from tests.golden.make import use_everything
from tests.support.wire import Refused
from tests.tools.rig import bodies_in, files_in, messages, no_progress, opened, with_leases_released

NOW_MS = 1_800_000_000_000
YEAR_MS = 365 * 86_400_000


@pytest.fixture
def restore(qd, tmp_path):
    logs = []

    def restore(backup):
        folder = tmp_path / f"restored-{len(logs)}"
        qd("restore", "-", "--data", folder, input=backup)
        logs.append(opened(folder))
        return logs[-1]

    yield restore
    for log in logs:
        log.close()


def test_everything_but_the_leases_is_as_it_was(log, restore):
    log.step_wall(-1000)
    use_everything(log, "in-checkpoint")
    log.call("compact")
    use_everything(log, "in-records")
    for name in "in-checkpoint-kept", "in-records-kept":
        log.call("cancel", queue=name, key="debounced")  # It would take over, at the time of the real clock.
    new = restore(log.backup())
    log.step_wall(new.wall_ms - log.wall_ms)
    assert messages(new.call) == with_leases_released(log)
    assert new.call("queues") == log.call("queues")
    assert new.call("configure", queue="in-records") == log.call("configure", queue="in-records")
    assert new.call("put", queue="in-records", body="again", key="remembered")["duplicate"]
    assert new.call("ack", lease=0, all=True, once=[b"in-records", 1, 1]) == {"count": 1}


def test_a_redrive_that_is_under_way_is_finished(log, restore):
    for number in range(100):
        log.put(str(number))
    log.call("nack", lease=log.take(100), all=True, dead=True)
    redrive = log.send("redrive", queue="jobs", all=True)
    log._loop.run_until_complete(log.writer.committed())
    assert redrive in log.caller.replies and log.writer.engine.state.queues_to_tidy
    begun = log.call("backup")
    new = restore(log.backup(lambda op, **args: log.call(op, **args) if args else begun))
    assert [it["body"] for it in messages(new.call)["jobs"]["ready"]] == list(map(str, range(100)))


def test_no_worker_from_an_earlier_life_can_settle_a_job(log, restore):
    leases, ids = [], []

    def work_on(life):
        for lease in leases:
            with pytest.raises(Refused, match="lease_lost"):
                life.call("ack", lease=lease, all=True)
        taken = life.call("take", queue="jobs")
        assert [(it["body"], it["attempt"]) for it in taken["messages"]] == [("first", 1)]
        leases.append(taken["lease"])
        ids.extend(life.put(*["more"] * 50))
        return life.backup()

    log.put("first", "second")
    backup = work_on(log)
    leases.append(log.take())
    ids += log.put("after the backup")
    chained = work_on(restore(backup))
    work_on(restore(backup))
    work_on(restore(work_on(restore(chained))))
    work_on(restore(backup))
    assert len(set(leases)) == len(leases) and len(set(ids)) == len(ids)
    assert min(leases[2:] + ids[51:]) > 1 << 39 and max(leases + ids) < ID_LIMIT


def test_a_restore_every_day_for_fifty_years_stays_ahead_and_below_the_limit():
    highest = 1
    for now_ms in range(NOW_MS, NOW_MS + 50 * YEAR_MS, 86_400_000):
        start = fresh_start(highest, now_ms)
        assert highest < start < ID_LIMIT
        highest = start + 86_400 * 2_000_000


@pytest.mark.parametrize("now_ms", [0, NOW_MS - YEAR_MS, NOW_MS + 200 * YEAR_MS])
def test_a_wrong_clock_still_moves_ids_far_ahead_and_apart(now_ms):
    highest = fresh_start(1, NOW_MS)
    starts = {fresh_start(highest, now_ms) for _ in range(5)}
    assert len(starts) == 5 and all(1 << 39 <= start - highest < 1 << 40 for start in starts)


def test_a_log_without_ids_to_spare_is_refused():
    with pytest.raises(Fatal, match="used up"):
        fresh_start(ID_LIMIT - (1 << 39), NOW_MS)


def test_any_flipped_cut_or_added_byte_is_refused(log):
    log.put("hello")
    backup = log.backup()
    spoilt = [backup[:at] + bytes([backup[at] ^ 1]) + backup[at + 1 :] for at in range(len(backup))]
    for data in [*spoilt, *(backup[:at] for at in range(len(backup))), backup + b"\n"]:
        with pytest.raises(Fatal):
            Archive(io.BytesIO(data), "backup", no_progress)
    assert Archive(io.BytesIO(backup), "backup", no_progress).log_id == log.writer.log_id


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-16], "cut short"),
        (lambda data: data.replace(b"hello", b"jello"), "damaged in the block at offset"),
        (lambda data: data.replace(b"backup 1", b"backup 2"), "version 2"),
        (lambda data: b"\x1f\x8b" + data, "not a qd backup"),
    ],
)
def test_a_bad_backup_is_refused_before_the_target_is_made(qd, log, tmp_path, spoil, cause):
    log.put("hello")
    (tmp_path / "backup").write_bytes(spoil(log.backup()))
    assert cause in qd("restore", tmp_path / "backup", "--data", tmp_path / "new", code=1).stderr
    assert not (tmp_path / "new").exists()


def test_a_target_with_anything_in_it_is_refused_and_left_alone(qd, log, qd_daemon, tmp_path):
    backup, old = log.backup(), log.save(tmp_path / "old")
    assert "not empty" in qd("restore", "-", "--data", old, input=backup, code=1).stderr
    assert files_in(old) == log.disk.files
    assert "in use" in qd("restore", "-", "--data", qd_daemon.data, input=backup, code=1).stderr


def test_a_fresh_file_system_counts_as_empty(qd, log, tmp_path):
    (tmp_path / "mount" / "lost+found").mkdir(parents=True)
    qd("restore", "-", "--data", tmp_path / "mount", input=log.backup())
    assert (tmp_path / "mount").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("where", [[], ["--data", "x", "--store", "postgresql://127.0.0.1:1/x"]])
def test_exactly_one_target_must_be_given(qd, where):
    assert "--data" in qd("restore", "-", *where, code=2).stderr


@pytest.mark.parametrize("step", ["append", "publish", "close"])
def test_a_restore_that_is_killed_is_not_served_and_can_be_run_again(qd, log, tmp_path, step):
    log.put("hello")
    (backup := tmp_path / "backup").write_bytes(log.backup())
    script = f"""if True:
        import os, qd.cli, qd.store.files
        qd.store.files.FileStore.{step} = lambda *_: os.kill(os.getpid(), {signal.SIGKILL.value})
        qd.cli.main()
    """
    command = ["restore", backup, "--data", new := tmp_path / "new"]
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode == -signal.SIGKILL
    with pytest.raises(Fatal, match="did not finish"):
        embedded.open(new)
    assert "did not finish" in qd("repair", new, tmp_path / "other", code=1).stderr
    qd(*command)
    assert bodies_in(new) == ["hello"]


def test_a_restore_that_fills_the_disk_gives_the_space_back_and_is_not_served(qd, log, tmp_path, monkeypatch):
    def allocate(_disk, _file, offset, length):
        if offset + length > 16 << 20:
            raise OSError(28, os.strerror(28))

    log.put(bytes(16 << 20))
    monkeypatch.setattr("qd.store.disk.Disk.allocate", allocate)
    assert "no room" in qd("restore", "-", "--data", tmp_path / "new", input=log.backup(), code=1).stderr
    assert list(files_in(tmp_path / "new")) == ["unfinished"]


def test_a_restored_log_survives_damage_to_its_first_checkpoint(qd, log, tmp_path):
    log.put("a", "b")
    qd("restore", "-", "--data", tmp_path / "new", input=log.backup())
    with closing(opened(tmp_path / "new")) as new:
        new.stop()
        new.flip(new.writer.maintenance.checkpoint.parts[0][0])
        [report] = qd.json("repair", new.save(tmp_path / "damaged"), tmp_path / "repaired", code=6)
    assert bodies_in(tmp_path / "repaired", state="dead") == ["a", "b"]
    assert report["lost_records"]
