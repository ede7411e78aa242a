"""A job's tenant: in its handler and its lines, and on hold."""

import http.client
import json
import re
from contextlib import closing

import pytest

from qd_client.worker import GiveUp, Snooze, Worker, enqueue, job_headers
from tests.support.environment import eventually
from tests.support.proxy import Proxy
from tests.worker.processes import counts
from tests.worker.test_hooks import as_kind, every_kind, every_way

APP = "tests.worker.tenants:worker"
ODD = 'é "%s" $(x) \u2028'


def on_hold(client):
    return [tenant["name"] for tenant in client.tenants("jobs") if tenant["held_by"] == "hold"]


def metrics(processes):
    port = eventually(lambda: re.search(r"listening on http://127.0.0.1:(\d+)", processes.log))[1]
    with closing(http.client.HTTPConnection("127.0.0.1", int(port), timeout=30)) as link:
        link.request("GET", "/metrics")
        return link.getresponse().read().decode()


@every_way
@every_kind
def test_handlers_and_middleware_see_the_tenant(client, worker, way, kind):
    seen = []

    @worker.middleware
    def around(job):
        seen.append(job.tenant)
        yield

    worker.job("note")(as_kind(kind, lambda job: seen.append(job.tenant)))
    for tenant in ODD, None:
        enqueue(client, "jobs", "note", tenant=tenant)
    way(worker, client)
    assert seen == [ODD, ODD, None, None]


def test_a_job_keeps_its_tenant_however_it_comes_back(client, worker):
    endings, seen = [Snooze(0), KeyError("to"), GiveUp("no"), GiveUp("still no")], []

    @worker.job("stubborn")
    def stubborn(job):
        seen.append(job.tenant)
        if endings:
            raise endings.pop(0)

    job = enqueue(client, "jobs", "stubborn", tenant="acme", backoff=0)
    worker.run(client, burst=True)
    client.redrive("jobs", [job])
    worker.run(client, burst=True)
    client.redrive("jobs", [job])
    client.take("jobs").requeue()
    worker.run(client, burst=True)
    assert seen == ["acme"] * 5


def test_a_command_learns_of_its_own_tenant_and_of_no_inherited_one(qd_client, processes, start):
    ids = [qd_client.put("jobs", "", tenant=tenant) for tenant in (ODD, None)]
    script = 'printf %s "$QD_JOB_TENANT" > "$QD_JOB_ID"'
    assert start("jobs", "--burst", "--", "sh", "-c", script, QD_JOB_TENANT="outer").wait(30) == 0
    assert [(processes.directory / str(each)).read_text() for each in ids] == [ODD, ""]


def test_lines_name_the_tenant_and_metrics_do_not(qd_client, processes, start):
    enqueue(qd_client, "jobs", "note", tenant=f"acme {ODD}")
    enqueue(qd_client, "jobs", "note")
    start(APP, "--http", "127.0.0.1:0")
    processes.await_log("""(queue jobs, tenant acme é "%s" $(x) \\u2028, attempt 1)""")
    processes.await_log("(queue jobs, attempt 1)")
    done = 'qd_worker_jobs_total{outcome="done",queue="jobs",type="note"} 2.0'
    eventually(lambda: done in metrics(processes))
    assert not re.search("acme|tenant", metrics(processes))


def test_json_lines_have_a_tenant_where_the_job_has_one(qd_client, processes, start):
    qd_client.configure("jobs", max_attempts=1)
    for type, tenant in ("note", ODD), ("fail", "acme"), ("note", None):
        enqueue(qd_client, "jobs", type, tenant=tenant)
    assert start(APP, "--burst", "--log-format", "json").wait(30) == 0
    lines = [line for line in map(json.loads, processes.log.splitlines()) if "outcome" in line]
    assert [line.get("tenant", "absent") for line in lines] == [ODD, "acme", "absent"]


def test_the_applications_log_record_has_the_tenant(client, worker, caplog):
    worker.job("fail")(lambda job: 1 / 0)
    enqueue(client, "jobs", "fail", tenant=ODD, max_attempts=1)
    worker.run(client, burst=True)
    (record,) = [record for record in caplog.records if hasattr(record, "job")]
    assert record.job["tenant"] == ODD and f"tenant {ODD}, attempt 1" in record.getMessage()


@every_way
@pytest.mark.parametrize("variant", ["plain", "keyed", "with progress", "with a follow-up"])
def test_a_hold_arrives_before_the_next_take(client, worker, way, variant):
    key, seen = "k" if variant in ("keyed", "with a follow-up") else None, []

    @worker.job("send")
    def send(job):
        seen.append(job.tenant)
        if job.tenant == "acme":
            if variant == "with progress":
                job.report("refused")
            if variant == "with a follow-up":
                enqueue(job.client, "jobs", "send", tenant="acme", key=key, replace=True)
            raise Snooze(600, hold_tenant=True)

    client.configure("jobs", tenant="acme", weight=10)  # Its next job is the very next.
    first = enqueue(client, "jobs", "send", tenant="acme", key=key)
    second = enqueue(client, "jobs", "send", tenant="acme")
    enqueue(client, "jobs", "send", tenant="other")
    way(worker, client)

    assert (seen, on_hold(client)) == (["acme", "other"], ["acme"])
    assert client.cancel("jobs", second).undone
    if variant != "with a follow-up":
        assert (client.get("jobs", first).state, client.get("jobs", first).attempt) == ("delayed", 0)


@every_way
def test_a_job_without_a_tenant_is_just_snoozed(client, worker, way, caplog):
    @worker.job("send")
    def send(job):
        raise Snooze(600, hold_tenant=True)

    caplog.set_level("INFO")
    for _ in range(2):
        enqueue(client, "jobs", "send")
    way(worker, client)
    assert [(it.state, it.attempt) for it in client.scan("jobs")] == [("delayed", 0)] * 2
    assert "on hold" not in caplog.text


def test_a_subclass_of_snooze_that_knows_nothing_of_holds_still_snoozes(client, worker):
    class Later(Snooze):
        def __init__(self):
            self.delay = 600

    @worker.job("send")
    def send(job):
        raise Later

    job = enqueue(client, "jobs", "send", tenant="acme")
    worker.run(client, burst=True)
    assert (client.get("jobs", job).attempt, on_hold(client)) == (0, [])


def test_a_hold_does_not_spread_within_a_lease_and_none_is_dropped(qd_client, processes, start):
    for tenant, holds in ("a", True), ("b", False), ("c", True), (None, True):
        enqueue(qd_client, "jobs", "snooze", holds, tenant=tenant)
    enqueue(qd_client, "jobs", "gated", tenant="d")
    running = start(APP, "-c", 5, "--burst")
    eventually(lambda: len(processes.marks("start")) == 5)
    processes.open("gate")

    assert running.wait(30) == 0
    assert (on_hold(qd_client), counts(qd_client, "jobs")) == (["a", "c"], {"delayed": 4})
    assert processes.log.count("it runs again in 600 s, and its tenant is on hold") == 2


def test_a_hold_is_for_one_queue(client):
    worker, seen = Worker("jobs", "other"), []

    @worker.job("send")
    def send(job):
        seen.append(job.queue)
        raise Snooze(600, hold_tenant=job.queue == "jobs")

    for queue in ("jobs", "other") * 2:
        enqueue(client, queue, "send", tenant="acme")
    worker.run(client, burst=True)
    assert seen == ["jobs", "other", "other"]


def test_a_job_that_crosses_the_hold_on_its_way_is_handed_back(qd_daemon, qd_client, processes):
    enqueue(qd_client, "jobs", "snooze", True, tenant="acme")
    with Proxy(qd_daemon.port) as proxy:
        flags = "-c", 3, "--http", "127.0.0.1:0"
        processes.start("qd", "worker", APP, *flags, QD_URL=f"qd://127.0.0.1:{proxy.port}")
        processes.await_mark("start acme 1")
        eventually(lambda: qd_client.stats("jobs")["waiting"])
        proxy.freeze()
        messages = [{"body": "null", "tenant": tenant} for tenant in ("acme", "other")]
        qd_client.put_many("jobs", messages=messages, headers=job_headers("note"))
        assert counts(qd_client, "jobs") == {"leased": 3}
        processes.open("gate")
        eventually(lambda: not re.search(r"qd_worker_jobs_running\S+ 1", metrics(processes)))
        proxy.thaw()
        eventually(lambda: counts(qd_client, "jobs") == {"ready": 1, "delayed": 1})
    assert processes.marks("start") == ["start acme 1", "start other 1"]
    assert [it.attempt for it in qd_client.scan("jobs")] == [0, 0]


def test_a_hold_outlasts_an_outage_and_still_comes_first(qd_daemon, qd_client, processes, start):
    enqueue(qd_client, "jobs", "snooze", True, tenant="acme")
    second = enqueue(qd_client, "jobs", "note", tenant="acme")
    start(APP, "--retry", "100ms")
    processes.await_mark("start acme 1")
    qd_daemon.kill()
    processes.open("gate")
    processes.await_log("cannot settle jobs")
    qd_daemon.start()
    enqueue(qd_client, "jobs", "note", tenant="other")
    processes.await_mark("start other 1")
    assert on_hold(qd_client) == ["acme"]
    assert qd_client.cancel("jobs", second).undone


def test_the_worker_goes_on_after_a_hold_that_the_daemon_refuses(qd_client, processes, start):
    first = enqueue(qd_client, "jobs", "snooze", True, tenant="acme")
    enqueue(qd_client, "jobs", "note", tenant="acme")
    running = start(APP, "--burst")
    processes.await_mark("start acme 1")
    qd_client.cancel("jobs", first, force=True)
    processes.open("gate")
    assert running.wait(30) == 0
    assert counts(qd_client, "jobs") == {}
