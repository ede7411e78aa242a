"""Time in which the daemon cannot serve costs no lease, since no worker can extend one then."""

import asyncio
import os
import select
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest

import qd
from qd.store.disk import Disk
from qd.testing import Daemon
from qd.writer.rescue import Rescue
from qd.writer.space import Space
from qd_client import Client
from tests.postgres.rig import Member
from tests.support.environment import eventually
from tests.support.postgres import new_log_name
from tests.support.wire import Wire

LEASE_MS = 2000
STALL_S = 2.5


@pytest.fixture(params=["files", "postgres"])
def daemon(request, tmp_path):
    if request.param == "files":
        with Daemon(tmp_path) as daemon:
            yield daemon
    else:
        with closing(Member([request.getfixturevalue("cluster").port], new_log_name(), 60_000)) as daemon:
            daemon.start()
            yield daemon


def freeze(daemon, seconds):
    with Wire(daemon.port) as wire:
        os.kill(daemon.pid, signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
            tag = wire.send("ping")
            assert not select.select([wire.socket], [], [], seconds)[0]
        finally:
            os.kill(daemon.pid, signal.SIGCONT)
        wire.result(tag)


def test_leases_that_workers_keep_alive_outlast_a_frozen_daemon(daemon):
    with Client(daemon.url) as client:
        client.put_many("jobs", ["a", "b", "c"])
        client.configure("jobs", max_attempts=1)
        workers = [client.consume("jobs", lease=LEASE_MS / 1000) for _ in range(3)]
        messages = [next(worker) for worker in workers]
        freeze(daemon, 4)
        for message in messages:
            message.ack()
        assert client.call("stats", queue="jobs")["dead"] == 0


def test_a_lease_from_before_a_restart_outlasts_a_freeze_and_then_runs_out_if_abandoned(qd_daemon):
    with Wire(qd_daemon.port) as wire:
        wire.call("put", queue="jobs", body="a")
        wire.call("configure", queue="jobs", settings={"backoff_ms": 0})
        wire.call("take", queue="jobs", lease_ms=LEASE_MS)
    qd_daemon.restart()
    freeze(qd_daemon, STALL_S)
    with Wire(qd_daemon.port) as wire:
        (held,) = wire.call("peek", queue="jobs", state="leased")["messages"]
        assert 0 < held["deadline_at_ms"] - time.time() * 1000 <= LEASE_MS
        (again,) = wire.call("take", queue="jobs", wait_ms=30_000)["messages"]
        assert again["attempt"] == 2


def test_a_hanging_disk_costs_no_lease(tmp_path, monkeypatch):
    disk_works, write_synced = threading.Event(), Disk.write_synced
    disk_works.set()
    monkeypatch.setattr(Disk, "write_synced", lambda *args: disk_works.wait() and write_synced(*args))

    @contextmanager
    def hanging_disk():
        disk_works.clear()
        try:
            yield
        finally:
            disk_works.set()

    with qd.open(tmp_path) as queues, ThreadPoolExecutor(1) as threads:
        queues.put("jobs", "a")
        lease = queues.call("take", queue="jobs", lease_ms=LEASE_MS)["lease"]
        # A quick disk is written from the loop, and one that has been slow from a thread.
        for _ in range(2):
            with hanging_disk():
                extending = threads.submit(queues.call, "extend", lease=lease, lease_ms=LEASE_MS)
                assert not wait([extending], STALL_S).done
            extending.result()
        assert queues.call("ack", lease=lease, all=True) == {"count": 1}


def test_a_pause_to_make_room_costs_no_lease_and_leaves_pings_answered(tmp_path, monkeypatch):
    paused, may_go_on = threading.Event(), threading.Event()

    async def slow_checkpoint(rescue, *_):
        paused.set()
        await asyncio.to_thread(may_go_on.wait, 60)

    with qd.open(tmp_path) as queues, ThreadPoolExecutor(2) as threads, monkeypatch.context() as patch:
        queues.put("jobs", "a")
        lease = queues.call("take", queue="jobs", lease_ms=LEASE_MS)["lease"]
        patch.setattr(Space, "full", True)
        patch.setattr(Rescue, "_reclaim", slow_checkpoint)
        compacting = threads.submit(queues.call, "compact")
        assert paused.wait(30) and queues.call("ping") == {}
        acking = threads.submit(queues.call, "ack", lease=lease, all=True)
        assert not wait([acking], STALL_S).done
        may_go_on.set()
        assert acking.result() == {"count": 1}
        compacting.result()


SLOW_TO_MAKE_ROOM = """
import asyncio, os
from qd.writer import rescue, space

async def reclaim(self, *_):
    open({paused!r}, "w").close()
    while not os.path.exists({done!r}):
        await asyncio.sleep(0.01)

space.Space.full, rescue.Rescue._reclaim = True, reclaim
"""


def test_pings_pass_requests_that_wait_for_a_pause_to_make_room(tmp_path):
    paused, done = tmp_path / "paused", tmp_path / "done"
    (tmp_path / "sitecustomize.py").write_text(SLOW_TO_MAKE_ROOM.format(paused=str(paused), done=str(done)))
    with Daemon(tmp_path / "data", env={"PYTHONPATH": str(tmp_path)}) as daemon, Wire(daemon.port) as wire:
        wire.call("put", queue="jobs", bodies=["a", "b"])
        wire.send("compact")
        eventually(paused.exists)
        first = wire.send("pop", queue="jobs")
        assert wire.call("ping") == {}
        second, stats = wire.send("pop", queue="jobs"), wire.send("stats", queue="jobs")
        last_ping = wire.send("ping")
        assert wire.receive() == [last_ping, None, {}]
        done.touch()
        assert [wire.result(tag)["messages"][0]["body"] for tag in (first, second)] == ["a", "b"]
        assert wire.result(stats)["ready"] == 0
