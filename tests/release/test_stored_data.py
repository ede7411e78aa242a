"""What a release stored opens whole, and gives the answers that the release itself gives on a copy."""

import re

import pytest

from tests.release.logs import Directory, Schema
from tests.release.programs import CURRENT
from tests.release.serving import answers, assert_same
from tests.release.writing import MANY

DAMAGED, LOSS = 1, 6


def answers_of(program, log, life, restart=False):
    with program.daemon(log) as daemon:
        return answers(daemon, life, restart)


def test_the_released_program_is_not_this_checkout(released):
    paths = released.python("-c", "import qd, qd_client; print(qd.__file__, qd_client.__file__)").stdout
    assert [path.startswith(str(released.tree)) for path in paths.split()] == [True, True]


def test_the_release_wrote_every_kind_of_record_and_qd_log_reads_them(released, in_files):
    folder = in_files.log.folder
    expected = released.json("log", folder, codes=[DAMAGED])
    table = (released.tree / "docs" / "storage.md").read_text().split("## Records")[1].split("\n## ")[0]
    kinds = {kind for cell in re.findall(r"^\| (`.*?) \|", table, re.M) for kind in re.findall(r"\w+", cell)}
    # These show as their parts.
    assert kinds - {it["op"] for it in expected} == {"atomic", "take_each", "ack_each"}
    stored = b"".join(path.read_bytes() for path in folder.glob("*.log"))
    assert all(kind in stored for kind in (b"atomic", b"take_each", b"ack_each"))
    for queue in "in-checkpoint-purged", "in-checkpoint-redriven", "in-records-purged", "in-records-redriven":
        worked_off = sum(it["rows"] for it in expected if it["op"] == "tidy" and it["queue"] == queue)
        assert 0 < worked_off < MANY
    assert_same(CURRENT.json("log", folder, codes=[DAMAGED]), expected)


@pytest.fixture(scope="session")
def expected_of_files(released, in_files, tmp_path_factory):
    return answers_of(released, in_files.log.copy(tmp_path_factory.mktemp("files") / "copy"), in_files)


def test_a_directory_serves_on_after_a_crash(in_files, expected_of_files, tmp_path):
    log = in_files.log.copy(tmp_path / "data")
    assert_same(answers_of(CURRENT, log, in_files, restart=True), expected_of_files)


def test_a_directory_serves_on_after_a_clean_stop(released, in_files, expected_of_files, tmp_path):
    log = in_files.log.copy(tmp_path / "data")
    with released.daemon(log) as daemon:
        assert daemon.stop() == 0
    assert_same(answers_of(CURRENT, log, in_files), expected_of_files)


def test_a_postgres_log_serves_on(released, in_postgres, tmp_path):
    expected = answers_of(released, in_postgres.log.copy(tmp_path), in_postgres)
    assert_same(answers_of(CURRENT, in_postgres.log.copy(tmp_path), in_postgres, restart=True), expected)


def restored_by(program, life, log):
    """The report, and the answers of a daemon on the new log."""
    return [
        program.json("restore", life.backup, *log.as_target, codes=[0, LOSS]),
        answers_of(program, log, life),
    ]


@pytest.fixture(scope="session")
def expected_of_backup(released, in_files, tmp_path_factory):
    return restored_by(released, in_files, Directory(tmp_path_factory.mktemp("restored")))


def test_a_backup_restores(in_files, expected_of_backup, cluster):
    assert_same(restored_by(CURRENT, in_files, Schema(cluster)), expected_of_backup)


def test_a_backup_of_a_postgres_log_restores(released, in_postgres, tmp_path):
    expected = restored_by(released, in_postgres, Directory(tmp_path / "old"))
    assert_same(restored_by(CURRENT, in_postgres, Directory(tmp_path / "new")), expected)


def test_a_repair_keeps_all_that_the_backup_has(in_files, expected_of_backup, tmp_path):
    old, new = in_files.log, Directory(tmp_path / "new")
    before = old.fingerprint()
    [report] = CURRENT.json("repair", old.folder, new.folder, codes=[LOSS])
    assert not report["lost_records"] and list(report["lost_bodies"]) == ["damaged-in-records"]
    assert old.fingerprint() == before
    assert_same(answers_of(CURRENT, new, in_files), expected_of_backup[1])


def test_a_log_of_two_formats_can_be_verified_and_backed_up(released, in_files, tmp_path):
    log = in_files.log.copy(tmp_path / "data")
    [expected] = released.json("verify", log.folder, codes=[DAMAGED])
    assert_same(CURRENT.json("verify", log.folder, codes=[DAMAGED]), [expected])
    with CURRENT.daemon(log) as daemon, daemon.connect() as wire:
        wire.call("put", queue="in-records", body="new", key="new", delay_ms=10**9)
        CURRENT.qd("backup", tmp_path / "backup", "--url", daemon.url)
    expected["messages"] += 1
    assert_same(CURRENT.json("verify", log.folder, codes=[DAMAGED]), [expected])
    restored = CURRENT.json("restore", tmp_path / "backup", "--data", tmp_path / "new", codes=[LOSS])
    assert_same(restored, [expected])
