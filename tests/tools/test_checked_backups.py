"""`qd verify` of a backup, `qd backup --data`, and telling the daemon that a backup is safe."""

import os
from contextlib import closing

import pytest

from qd.store.disk import Disk
from qd_client import BadRequest, Client
from tests.golden.make import use_everything
from tests.support.harness import TINY
from tests.tools.rig import Log, bodies_in, files_in, messages_in


def test_verify_says_of_a_backup_what_a_restore_then_does(qd, log, tmp_path):
    log.put("whole", "rotten")
    (file := tmp_path / "backup").write_bytes(log.backup())
    assert qd("verify", file).stdout == "No damage: 2 messages in 1 queue.\n"
    assert qd.json("verify", "-", input=log.backup()) == qd.json("restore", file, "--data", tmp_path / "a")
    log.flip_text(b"rotten")
    file.write_bytes(log.backup())
    assert "can be restored, but" in qd("verify", file, code=1).stderr
    assert qd.json("verify", file, code=1) == qd.json("restore", file, "--data", tmp_path / "b", code=6)


def test_verify_names_what_is_wrong_with_a_file(qd, log, tmp_path):
    log.put("hello")
    good, file = log.backup(), tmp_path / "backup"
    qd("verify", file, code=2)
    for data, cause in [
        (good[:-16], "is cut short"),
        (good.replace(b"hello", b"jello"), "is damaged in the block"),
        (good + good, "goes on after its end"),
        (b"", "is not a qd backup"),
        (b'{"body": "an export"}\n', "is not a qd backup"),
    ]:
        file.write_bytes(data)
        assert f"{file} {cause}" in qd("verify", file, code=1).stderr


def test_a_stopped_directory_is_backed_up_whole_and_not_changed(qd, tmp_path):
    with closing(Log(tuning=TINY)) as log:
        use_everything(log, "in-checkpoint")
        log.call("compact")
        use_everything(log, "in-records")
        for name in "in-checkpoint-kept", "in-records-kept":
            log.call("cancel", queue=name, key="debounced")  # It would take over, by the real clock.
        data, file = log.save(tmp_path / "data"), tmp_path / "backup"
    before = files_in(data)
    qd("backup", file, "--data", data)
    assert "outside" in qd("backup", data / "manifest", "--data", data, code=2).stderr
    assert files_in(data) == before
    assert qd.json("restore", file, "--data", tmp_path / "a") == qd.json("repair", data, tmp_path / "b")
    assert messages_in(tmp_path / "a") == messages_in(tmp_path / "b")


def test_a_torn_write_is_dropped_and_damage_before_it_fails_the_backup(qd, log, tmp_path):
    frames = [log.frame_of("put", queue="jobs", body=body) for body in ("confirmed", "torn")]
    log.flip(sum(frames[1]) - 1)
    qd("backup", file := tmp_path / "backup", "--data", log.save(tmp_path / "torn"))
    qd("restore", file, "--data", tmp_path / "new")
    assert bodies_in(tmp_path / "new") == ["confirmed"]
    earlier = file.read_bytes()
    log.flip(sum(frames[0]) - 1)
    assert "qd repair" in qd("backup", file, "--data", log.save(tmp_path / "damaged"), code=1).stderr
    for position, length in frames:
        log.flip(position + length - 1)
    log.lose_manifests()
    assert "qd repair" in qd("backup", file, "--data", log.save(tmp_path / "headless"), code=1).stderr
    assert file.read_bytes() == earlier


def test_the_daemon_counts_a_backup_only_once_it_is_in_place(qd, qd_daemon, qd_client, tmp_path):
    file, call = tmp_path / "backup", Client.call
    assert "--url in place of --data" in qd("backup", file, "--data", qd_daemon.data, code=1).stderr

    def fail_to_sync_the_name(_disk, _descriptor):
        if file.exists():
            raise OSError(5, os.strerror(5))

    def as_an_older_daemon(client, op, **args):
        if "done" in args:
            raise BadRequest("unknown argument 'done'")
        return call(client, op, **args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Disk, "sync", fail_to_sync_the_name)
        qd("backup", file, "--url", qd_daemon.url, code=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "call", as_an_older_daemon)
        assert "The backup is good" in qd("backup", file, "--url", qd_daemon.url).stderr
    qd("verify", file)
    assert qd_client.stats()["last_backup_at_ms"] is None
    assert qd("backup", file, "--url", qd_daemon.url).stderr == ""
    assert qd_client.stats()["last_backup_at_ms"]
