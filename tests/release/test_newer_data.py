"""A release that meets data of a newer format says so in one line, and changes nothing."""

import os
import signal

import pytest

from qd.records.schema import FORMAT_VERSION
from tests.release.logs import Directory, Schema
from tests.release.programs import CURRENT, RELEASES, unpack

OLDER = [release for release in RELEASES if release.format < FORMAT_VERSION]


@pytest.fixture(scope="module", params=OLDER, ids=lambda release: release.commit[:7])
def older(request, tmp_path_factory):
    return unpack(request.param, tmp_path_factory.mktemp("older"))


def put(program, log):
    with program.daemon(log) as daemon, daemon.connect() as wire:
        wire.call("put", queue="jobs", body="kept")


def assert_refuses(program, *command):
    last_line = program.qd(*command, codes=[1]).stderr.splitlines()[-1]
    assert f"has format version {FORMAT_VERSION}" in last_line and "upgrade qd" in last_line


@pytest.mark.parametrize("upgraded", [True, False], ids=["upgraded", "new"])
def test_a_directory_is_refused(older, upgraded, tmp_path):
    log = Directory(tmp_path / "data")
    for program in [older, CURRENT] if upgraded else [CURRENT]:
        put(program, log)
    before = log.fingerprint()
    assert_refuses(older, "serve", "--data", log.folder, "--listen", "127.0.0.1:0")
    if upgraded:
        assert_refuses(older, "put", "jobs", "more", "--data", log.folder)
        assert_refuses(older, "verify", log.folder)
        assert_refuses(older, "repair", log.folder, tmp_path / "repaired")
    assert log.fingerprint() == before


def test_a_postgres_log_is_refused(older, cluster):
    log = Schema(cluster)
    for program in older, CURRENT:
        put(program, log)
    before = log.fingerprint()
    assert_refuses(older, "serve", *log.flags, "--listen", "127.0.0.1:0")
    assert log.fingerprint() == before


def test_a_standby_that_was_left_behind_exits_and_never_leads(older, cluster):
    log = Schema(cluster, takeover_ms=20_000)
    with older.daemon(log) as leader, older.daemon(log) as standby, CURRENT.daemon(log) as successor:
        os.kill(standby.pid, signal.SIGSTOP)  # Or it might win the log.
        assert leader.stop() == 0
        with successor.connect() as wire:
            wire.call("put", queue="jobs", body="kept")
        assert successor.stop() == 0
        before = log.fingerprint()
        os.kill(standby.pid, signal.SIGCONT)
        assert standby.exit_code() == 1
        assert "upgrade qd" in standby.log and "Traceback" not in standby.log
    assert log.fingerprint() == before


def test_a_backup_is_refused(older, tmp_path):
    log, backup = Directory(tmp_path / "data"), tmp_path / "backup"
    with CURRENT.daemon(log) as daemon:
        CURRENT.qd("backup", backup, "--url", daemon.url)
        assert_refuses(older, "backup", tmp_path / "by the release", "--url", daemon.url)
    assert_refuses(older, "restore", backup, "--data", tmp_path / "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup", "data"]
