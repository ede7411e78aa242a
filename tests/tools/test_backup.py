import itertools
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from qd.errors import Fatal
from qd.store.segments import name_of
from qd.tools.archive import ArchiveWriter
from qd_client import Client
from tests.support.environment import eventually
from tests.support.harness import TINY
from tests.support.wire import Refused, Wire
from tests.tools.rig import Log, bodies_in, messages_in, with_leases_released


def test_a_backup_is_the_state_at_its_start_whatever_is_compacted_meanwhile(qd, tmp_path):
    def churn():
        log.put(*["churn" * 100] * 20)
        log.call("pop", queue="jobs", max=19)

    def call_amid_churn(op, **args):
        result = log.call(op, **args)
        churn()
        log.call("compact")
        return result

    with closing(Log(tuning=TINY)) as log:
        for _ in range(12):
            log.put(*["old" * 100] * 10, queue="old")
            churn()
        truth, checkpoints = with_leases_released(log), log.writer.totals.checkpoints
        backup = log.backup(call_amid_churn)
        assert log.writer.totals.checkpoints > checkpoints + 3
    qd("restore", "-", "--data", tmp_path / "new", input=backup)
    assert messages_in(tmp_path / "new") == truth


def test_a_backup_that_begins_while_segments_are_being_dropped_leaves_them_out(log, monkeypatch):
    publish, holds = log.writer.store.publish, []

    async def hold_and_publish(checkpoint, drop):
        if drop:
            holds.append((drop, log.writer.maintenance.hold_still()))
        await publish(checkpoint, drop)

    log.put(*["x" * 900] * 60)
    log.call("pop", queue="jobs", max=55)
    monkeypatch.setattr(log.writer.store, "publish", hold_and_publish)
    log.call("compact")
    dropped, held = holds[0]
    assert not {name_of(number) for number in dropped} & log.disk.files.keys()
    assert {name_of(number) for number in held.sizes} <= log.disk.files.keys()


def test_a_backup_under_load_restores_to_a_consistent_prefix(qd, qd_daemon, qd_client, tmp_path):
    """Each step moves a token on and logs its number, so any state but one between steps shows."""
    stop, confirmed = threading.Event(), []

    def step_on():
        for number in itertools.count():
            token = [["cancel", {"queue": "token", "key": str(number - 1)}]]
            token += [["put", {"queue": "token", "key": str(number), "body": str(number).ljust(20_000)}]]
            qd_client.call("atomic", ops=[*token, ["put", {"queue": "steps", "body": str(number)}]])
            confirmed.append(number)
            if stop.is_set():
                return

    def compact():
        while not stop.is_set():
            qd_client.compact()

    with ThreadPoolExecutor() as pool:
        work = [pool.submit(step_on), pool.submit(compact)]
        try:
            eventually(lambda: len(confirmed) > 50 and qd_client.call("stats")["checkpoints"] > 1)
            before = len(confirmed)
            qd("backup", tmp_path / "backup", "--url", qd_daemon.url)
        finally:
            stop.set()
        for it in work:
            it.result()
    qd("restore", tmp_path / "backup", "--data", tmp_path / "new")
    steps, [token] = (bodies_in(tmp_path / "new", queue) for queue in ("steps", "token"))
    assert steps == list(map(str, range(int(token) + 1)))
    assert before <= len(steps) <= len(confirmed)


def test_segments_are_kept_until_the_connection_ends(qd_daemon, qd_client):
    def compacted_away():
        qd_client.compact()
        return not (qd_daemon.data / name_of(1)).exists()

    qd_client.put("jobs", "x")
    with Wire(qd_daemon.port) as wire:
        wire.call("backup")
        wire.call("backup")
        assert not compacted_away()
    eventually(compacted_away)


def test_what_was_kept_for_a_backup_is_dropped_unasked_when_it_ends():
    with closing(Log(tuning=TINY)) as log:
        for _ in range(20):
            log.put(*["x" * 1000] * 20)
        log.call("backup")
        log.call("purge", queue="jobs", state="all")
        kept = len(log.disk.files)
        log.caller._dispatcher.end(log.caller)
        log.settle()
        assert len(log.disk.files) < kept / 2


def test_only_the_bytes_of_a_backup_that_was_begun_can_be_read(log):
    def refusal(**args):
        with pytest.raises(Refused) as refused:
            log.call("backup", **args)
        assert refused.value.code == "bad_request"
        return refused.value.message

    first = (1 << 32) + 4096
    assert "no backup was begun" in refusal(position=first, length=4)
    end = log.call("backup")["end"]
    log.put("later")
    assert log.call("backup", position=first, length=4) == {"data": b"qdF1"}
    assert "both" in refusal(position=first)
    assert "1048576" in refusal(position=first, length=(1 << 20) + 1)
    for position in first - 1, end - 3, first + (1 << 32), 0, (1 << 64) - 1:
        assert "outside" in refusal(position=position, length=4)


def test_a_damaged_body_is_warned_of_and_restored_as_a_dead_letter(qd, qd_daemon, qd_client, tmp_path):
    qd_client.put_many("jobs", ["whole", "rotten"])
    with open(qd_daemon.data / name_of(1), "r+b") as file:
        os.pwrite(file.fileno(), b"R", file.read().index(b"rotten"))
    result = qd("backup", "-", "--url", qd_daemon.url)
    assert name_of(1) in result.stderr
    [report] = qd.json("restore", "-", "--data", tmp_path / "new", input=result.stdout_bytes, code=6)
    assert report["lost_bodies"] == {"jobs": [[2, 2]]}
    assert bodies_in(tmp_path / "new") == ["whole"]


def test_damaged_records_fail_a_backup_until_a_compaction_passes_them(log, qd, tmp_path):
    position, length = log.frame_of("put", queue="jobs", body="x")
    log.flip(position + length - 1)
    with pytest.raises(Fatal, match=r"0000000001\.log at offset.*qd compact"):
        log.backup()
    log.call("compact")
    qd("restore", "-", "--data", tmp_path / "new", input=log.backup())
    assert bodies_in(tmp_path / "new") == ["x"]


@pytest.mark.parametrize("piece", ["part", "page"])
def test_a_damaged_checkpoint_fails_a_backup(log, piece):
    log.put("x")
    log.checkpoint()
    page = log.writer.engine.state.queues["jobs"].ready.pages[0].image.saved
    log.flip(sum(page if piece == "page" else log.writer.maintenance.checkpoint.parts[0]) - 1)
    with pytest.raises(Fatal, match="checkpoint is damaged"):
        log.backup()


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_cut_backup_leaves_the_earlier_one_as_it_was(qd, qd_daemon, tmp_path, monkeypatch, comes_back):
    (folder := tmp_path / "backups").mkdir()
    file = folder / "latest"
    qd("backup", file, "--url", qd_daemon.url)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    earlier, begin = file.read_bytes(), ArchiveWriter.__init__

    def begin_and_crash(*args):
        begin(*args)
        qd_daemon.restart() if comes_back else qd_daemon.kill()

    monkeypatch.setattr(ArchiveWriter, "__init__", begin_and_crash)
    qd("backup", file, "--url", qd_daemon.url, code=3)
    assert (list(folder.iterdir()), file.read_bytes()) == ([file], earlier)


def test_a_place_that_cannot_take_a_backup_is_named(qd, qd_daemon, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a plain file" in qd("backup", tmp_path / "pipe", "--url", qd_daemon.url, code=1).stderr
    assert "typo" in qd("backup", tmp_path / "typo" / "file", "--url", qd_daemon.url, code=1).stderr


def test_bodies_larger_than_a_read_and_a_segment_come_through(qd, qd_daemon, tmp_path):
    bodies = [os.urandom(3 << 20), bytes(2 << 20), b"", os.urandom(16 << 20)]
    with Client(qd_daemon.url) as client:
        client.put_many("jobs", bodies)
    qd("backup", tmp_path / "backup", "--url", qd_daemon.url)
    qd("restore", tmp_path / "backup", "--data", tmp_path / "new")
    assert bodies_in(tmp_path / "new") == bodies
