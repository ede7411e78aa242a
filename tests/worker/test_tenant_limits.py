"""The worker under rates, concurrency limits, pauses and holds."""

import asyncio
import os
import signal

import pytest

from qd.testing import Daemon
from qd_client import Client
from qd_client.worker import job_headers
from tests.support.environment import eventually
from tests.worker.processes import counts
from tests.worker.secured import make_token
from tests.worker.test_hooks import WAYS
from tests.worker.test_tenants import APP

both_ways = pytest.mark.parametrize("way", [WAYS["run"], WAYS["drain"]], ids=["burst", "drain"])
RATES = {
    "queue": {"rate_per_s": 8},
    "every tenant": {"tenant_rate_per_s": 8},
    "one tenant": {"tenant": "acme", "rate_per_s": 8},
}


def put(client, tenant, count=1, type="note", **options):
    client.put_many("jobs", json=[None] * count, headers=job_headers(type), tenant=tenant, **options)


def pause(client, tenant):
    client.configure("jobs", tenant=tenant, paused=True)


def hold(client, tenant):
    put(client, tenant, priority=9)
    client.take("jobs").release(delay=600, hold_tenant=True)


@pytest.fixture
def ran(worker):
    jobs = []
    worker.job("note")(lambda job: jobs.append((job.tenant, job.attempt)))
    return jobs


@both_ways
@pytest.mark.parametrize("rate", RATES.values(), ids=RATES)
@pytest.mark.parametrize("stopped", [{}, {"count": 1}, {"count": 9, "group": "g"}], ids=str)
def test_what_a_rate_only_slows_is_run_with_no_attempt_spent(client, worker, ran, way, rate, stopped):
    client.configure("jobs", rate_burst=1)
    client.configure("jobs", **rate)
    if stopped:
        pause(client, "paused")
        put(client, "paused", **stopped)
    put(client, "acme", 3)
    way(worker, client)
    assert ran == [("acme", 1)] * 3


@both_ways
def test_jobs_without_a_tenant_are_waited_for_beside_a_paused_tenants_group(client, worker, ran, way):
    client.configure("jobs", rate_per_s=3, rate_burst=1)
    pause(client, "paused")
    put(client, "paused", 9, group="g")
    put(client, None, 3)
    way(worker, client)
    assert ran == [(None, 1)] * 3


@both_ways
@pytest.mark.parametrize("stop", [pause, hold])
def test_a_stopped_tenant_is_not_waited_for_however_slow_the_rate(client, worker, ran, way, stop):
    stop(client, "stopped")
    client.configure("jobs", rate_per_s=0.001, tenant_rate_per_s=0.001, concurrency=1)
    put(client, "stopped", 3, group="g")
    put(client, "acme")
    way(worker, client)
    assert (ran, counts(client, "jobs")["ready"]) == ([("acme", 1)], 3)


@both_ways
@pytest.mark.parametrize("stop", [pause, hold])
@pytest.mark.parametrize(
    "limits", [{}, {"rate_per_s": 5}, {"tenant_rate_per_s": 5, "concurrency": 1}], ids=str
)
def test_what_waits_in_a_group_behind_a_stopped_tenant_is_left(client, worker, ran, way, stop, limits):
    stop(client, "stopped")
    client.configure("jobs", rate_burst=1, **limits)
    for tenant in "stopped", "acme", None:
        put(client, tenant, group="g")
    put(client, "acme", 2)
    way(worker, client)
    assert (ran, counts(client, "jobs")["ready"]) == ([("acme", 1)] * 2, 3)


@both_ways
@pytest.mark.parametrize("limit", ["concurrency", "tenant_concurrency"])
@pytest.mark.parametrize("beside_a_pause", [False, True])
def test_a_slot_that_another_has_is_waited_for(client, worker, ran, way, limit, beside_a_pause):
    client.configure("jobs", **{limit: 1})
    if beside_a_pause:
        pause(client, "paused")
        put(client, "paused", 9, group="g")
    put(client, "acme", 3, max_attempts=1)
    client.take("jobs", lease=0.4)
    way(worker, client)
    assert ran == [("acme", 1)] * 2


def test_two_drains_on_one_loop_share_one_slot(client, worker):
    @worker.job("note")
    async def note(job):
        await asyncio.sleep(0.01)

    async def both():
        return await asyncio.gather(worker.drain_async(client), worker.drain_async(client))

    client.configure("jobs", tenant_concurrency=1)
    put(client, "acme", 3)
    assert sum(asyncio.run(both())) == 3


@both_ways
def test_the_slowed_tenant_is_found_beyond_the_first_page(tmp_path, worker, ran, way):
    with Daemon(tmp_path / "data", "--max-messages", "3") as daemon, Client(daemon.url) as client:
        client.configure("jobs", tenant_rate_per_s=5, rate_burst=1)
        for tenant in "abcdefg":
            pause(client, tenant)
            put(client, tenant, 3, group=tenant)
        put(client, "z", 3)
        way(worker, client)
    assert ran == [("z", 1)] * 3


def test_a_burst_needs_only_the_right_to_consume(tmp_path, processes):
    token = make_token(tmp_path / "tokens.toml", "--consume", "jobs")
    with Daemon(tmp_path / "data") as daemon, Client(daemon.url) as client:
        client.configure("jobs", tenant_rate_per_s=5, rate_burst=1)
        pause(client, "paused")
        for tenant in "paused", "acme":
            put(client, tenant, 3)
    with Daemon(tmp_path / "data", "--token-file", str(tmp_path / "tokens.toml")) as daemon:
        running = processes.start("qd", "worker", APP, "--burst", QD_URL=daemon.url, QD_TOKEN=token)
        assert running.wait(30) == 0
    assert processes.marks("start") == ["start acme 1"] * 3


def test_a_tenants_slots_are_counted_over_all_workers(qd_client, processes, start):
    qd_client.configure("jobs", tenant_concurrency=2)
    put(qd_client, "acme", 6, "gated")
    workers = [start(APP, "-c", 3, "--burst") for _ in range(2)]
    eventually(lambda: processes.log.count("serving jobs") == 2)
    put(qd_client, "other")
    processes.await_mark("start other 1")
    processes.await_mark("start acme 1", 2)
    eventually(lambda: counts(qd_client, "jobs") == {"ready": 4, "leased": 2})
    processes.open("gate")
    assert [each.wait(30) for each in workers] == [0, 0]
    assert processes.marks("start acme") == ["start acme 1"] * 6


@pytest.mark.parametrize("limit", ["concurrency", "tenant_concurrency"])
def test_a_killed_child_gives_its_slot_back_before_the_lease_ends(qd_client, processes, start, limit):
    qd_client.configure("jobs", lease=600, max_attempts=1, **{limit: 1})
    put(qd_client, "acme", 1, "gated")
    put(qd_client, "acme", 2)
    running = start(APP, "-c", 2, "--burst")
    os.kill(eventually(lambda: processes.numbers("pid"))[0], signal.SIGKILL)
    assert running.wait(30) == 0
    assert (processes.marks("start"), counts(qd_client, "jobs")) == (["start acme 1"] * 3, {"dead": 1})
    assert "(queue jobs, tenant acme, attempt 1): its process" in processes.log


@pytest.mark.parametrize("limit", ["concurrency", "tenant_concurrency"])
def test_a_killed_worker_gives_its_slots_back_when_the_lease_ends(qd_client, processes, start, limit):
    qd_client.configure("jobs", **{limit: 2})
    put(qd_client, "acme", 5, "gated")
    doomed = start(APP, "-c", 4, "--lease", "2s")
    processes.await_mark("start acme 1", 2)
    processes.kill(doomed)
    processes.open("gate")
    assert start(APP, "-c", 4, "--burst").wait(30) == 0
    assert sorted(processes.marks("start")) == ["start acme 1"] * 5 + ["start acme 2"] * 2
    assert counts(qd_client, "jobs") == {}
