"""A real directory, and what people, programs and kernels do to it."""

import asyncio
import errno
import fcntl
import os
import shutil
import threading

import pytest

import qd
from qd.errors import Fatal
from qd.records.position import extent_of
from qd.settings.config import Tuning
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.store.segments import Segments, name_of
from qd.testing import Daemon
from qd.tools.directory import stopped_directory
from qd.tools.targets import new_directory
from tests.store.log import Log, on_a_loop, until
from tests.store.test_contract import roll
from tests.store.test_daemon import SEGMENT, contents, refusal
from tests.support.environment import eventually
from tests.tools.rig import no_progress

TUNING = Tuning(extent_bytes=64 << 10)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


async def lead(data, **options):
    log = Log(FileStore(Disk(data), TUNING, **options))
    try:
        return await log.lead()
    except BaseException:
        await log.store.close()
        raise


async def make_log(data):
    await (await lead(data)).store.close()


def replace_by_copy(path):
    moved = path.rename(path.with_name("moved"))
    (shutil.copytree if moved.is_dir() else shutil.copy)(moved, path)


LOSSES = {
    "rm -rf": shutil.rmtree,
    "rm *.log": lambda data: [path.unlink() for path in data.glob("*.log")],
    "directory moved": lambda data: data.rename(data.with_name("moved")),
    "directory replaced": replace_by_copy,
    "segment in use replaced": lambda data: replace_by_copy(data / "0000000002.log"),
    "segment in use emptied": lambda data: os.truncate(data / "0000000002.log", 0),
    "old segment removed": lambda data: (data / SEGMENT).unlink(),
    "manifest removed": lambda data: (data / "manifest-b").unlink(),
    "lock removed": lambda data: (data / "lock").unlink(),
}


@pytest.mark.parametrize("loss", LOSSES)
@on_a_loop
async def test_an_idle_store_reports_the_loss_of_its_files(data, loss):
    log, failures = await lead(data), []
    log.store.on_failure = failures.append
    await roll(log)
    LOSSES[loss](data)
    await until(lambda: failures)
    assert str(data) in str(failures[0]) and "while the log was in use" in str(failures[0])
    with pytest.raises(Fatal):
        await log.add("unconfirmed")
    await log.store.close()


@pytest.mark.parametrize("loss", ["rm -rf", "rm *.log", "directory moved"])
@on_a_loop
async def test_a_commit_into_a_lost_file_is_not_confirmed(data, loss):
    log = await lead(data)
    LOSSES[loss](data)
    with pytest.raises(Fatal, match="removed or moved"):
        await log.add("unconfirmed")
    await log.store.close()


@on_a_loop
async def test_a_segment_that_is_removed_while_it_is_made_is_not_blamed_on_the_disk(data, monkeypatch):
    log, failures = await lead(data), []
    log.store.on_failure = failures.append
    monkeypatch.setattr(Disk, "uncache", lambda *_: max(data.glob("*.log")).unlink())
    await roll(log)
    await until(lambda: failures)
    assert "removed or moved while the log was in use" in str(failures[0])
    await log.store.close()


@on_a_loop
async def test_a_segment_that_was_moved_away_makes_no_message_look_damaged(data):
    log = await lead(data)
    ref = await log.add("first")
    (data / SEGMENT).rename(data / "moved")
    with pytest.raises(Fatal, match=SEGMENT):
        await log.bodies([ref])
    await log.store.close()


def test_an_idle_daemon_exits_when_its_directory_is_removed(data):
    with Daemon(data) as daemon:
        assert f"made a new, empty log in {data}, with id " in daemon.log
        shutil.rmtree(data)
        eventually(lambda: "while the log was in use" in daemon.log)
        assert daemon.stop() != 0 and "Traceback" not in daemon.log


@on_a_loop
async def test_a_log_that_must_exist_is_not_made(data):
    for _ in range(2):
        before = list(data.parent.rglob("*"))
        with pytest.raises(Fatal, match="holds no log"):
            await lead(data, must_exist=True)
        assert list(data.parent.rglob("*")) == before
        data.mkdir(exist_ok=True)
    await make_log(data)
    await (await lead(data, must_exist=True)).store.close()


@pytest.mark.parametrize("copied", ["*", "manifest-a"])
@on_a_loop
async def test_another_logs_files_copied_over_stop_the_start_and_are_named_by_the_tools(data, copied):
    log = await lead(data)
    await roll(log)
    await until(lambda: 4 in log.store.extents())
    await log.store.close()
    await make_log(other := data.with_name("other"))
    for path in other.glob(copied):
        shutil.copy(path, data)
    (data / "lock").unlink()
    name = "0000000004.log" if copied == "*" else copied
    assert name in refusal(data)
    with stopped_directory(data, no_progress) as source:
        assert f"{name}: the file is from another log" in map(str, source.flaws)


@on_a_loop
async def test_a_folder_named_like_a_segment_is_left_alone(data):
    (data / "1798283941.log").mkdir(parents=True)
    for _ in range(2):
        await make_log(data)
    with stopped_directory(data, no_progress) as source:
        assert not source.flaws and (data / "1798283941.log").is_dir()


@pytest.mark.parametrize("added", ["1798283941.log", "0000000001.log", "lock", "unfinished", "a log"])
@on_a_loop
async def test_a_second_restore_removes_nothing_that_was_put_in_its_target(data, added):
    with pytest.raises(InterruptedError):
        async with new_directory(data):
            raise InterruptedError
    if added == "a log":
        await make_log(data.with_name("other"))
        shutil.copytree(data.with_name("other"), data, dirs_exist_ok=True)
    else:
        (data / added).write_text("a user's")
    before = contents(data)
    with pytest.raises(Fatal, match="not empty"):
        async with new_directory(data):
            pass
    assert contents(data) == before


@pytest.mark.parametrize("names_the_log", [True, False])
@on_a_loop
async def test_a_second_restore_clears_what_a_killed_one_left(data, names_the_log):
    log = await lead(data)
    await log.store.close()
    (data / "unfinished").write_text(f"{log.head.log_id.hex()}\n" * names_the_log)
    (data / "0000000004.log").write_bytes(bytes(9000))
    async with new_directory(data) as (_, log_id):
        assert log_id != log.head.log_id
    assert not {"unfinished", "0000000004.log"} & contents(data).keys()


@on_a_loop
async def test_a_lock_on_the_file_alone_keeps_daemons_and_tools_out(data):
    """That is all that another host sees of the locks over NFS."""
    log = await lead(data)
    with (data / "lock").open("r+") as file:
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        await log.store.close()
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(Fatal, match="in use by another qd"):
            await lead(data)
        with pytest.raises(Fatal, match="in use by another qd"), stopped_directory(data, no_progress):
            pass


@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="needs Linux")
@pytest.mark.parametrize("lacking", ["Python", "the kernel"])
def test_without_the_sync_flag_each_write_is_followed_by_a_sync(data, monkeypatch, lacking):
    calls, pwritev, fdatasync = [], os.pwritev, os.fdatasync

    def write(file, pieces, offset, flags):
        if flags:
            raise OSError(errno.EOPNOTSUPP, "refused")
        calls.append("write")
        return pwritev(file, pieces, offset)

    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "refused")

    monkeypatch.setattr(os, "RWF_DSYNC", 2, raising=False)
    if lacking == "Python":
        monkeypatch.delattr(os, "RWF_DSYNC")
    monkeypatch.setattr(os, "pwritev", write)
    monkeypatch.setattr(os, "posix_fallocate", refuse)
    monkeypatch.setattr(os, "fdatasync", lambda file: (fdatasync(file), calls.append("sync")))
    with qd.open(data) as queues:
        queues.put("q", "kept")
    assert calls and calls == ["write", "sync"] * (len(calls) // 2)
    with qd.open(data) as queues:
        assert queues.pop("q").body == "kept"


@on_a_loop
async def test_commits_and_housekeeping_wait_for_no_read(data, monkeypatch):
    log, disk_answers = await lead(data), threading.Event()
    ref = await log.add("first")
    monkeypatch.setattr(Segments, "read_many", lambda *_: disk_answers.wait(60))
    monkeypatch.setattr("qd.store.disk._SLOW_WRITE_S", 0)
    reads = [asyncio.create_task(log.store.read_many([ref])) for _ in range(64)]
    await log.checkpoint()
    for _ in range(4):
        await roll(log)
    assert not any(read.done() for read in reads)
    disk_answers.set()
    await asyncio.gather(*reads)
    await log.store.close()


@pytest.mark.parametrize("housekeeping", ["manifest-a", "0000000004.log"])
@on_a_loop
async def test_a_lack_of_file_descriptors_is_waited_out(data, monkeypatch, housekeeping):
    log, refused = await lead(data), set()
    ref = await log.add("first", b"first")
    checkpoint = await log.checkpoint()

    def refuse(name, *_, **__):
        refused.add(name)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    with monkeypatch.context() as patch:
        if housekeeping.endswith(".log"):
            log.position = log.store.position_after(log.position, 0, roll=True)  # Calls for a spare.
        patch.setattr(os, "open", refuse)
        waiting = asyncio.gather(log.bodies([ref]), log.store.publish(checkpoint, ()))
        await until(lambda: housekeeping in refused)
        for number in range(10):
            await log.add(number, bytes(20_000), roll=True)
        await until(lambda: {SEGMENT, name_of(extent_of(log.position) + 1)} <= refused)
    assert (await waiting)[0] == [b"first"]
    await roll(log)
    await log.store.close()
    log = await lead(data)
    assert [note for note in log.notes if type(note) is int] == list(range(10))
    await log.store.close()
