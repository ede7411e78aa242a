"""A schedule that is declared beside its handler: what is registered, and what its jobs see."""

import asyncio
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from qd.testing import Daemon
from qd_client import BadRequest, Client, Unreachable
from qd_client.worker import Retry, enqueue, job_headers
from tests.client.full_disk import FillableDaemon
from tests.support.environment import eventually
from tests.worker.processes import counts
from tests.worker.scheduled import DAY, YEARLY, application, deploy, serving, stored

REPORT = ("jobs", "worker:report")


def test_every_option_reaches_the_daemon(client):
    start = datetime(2090, 1, 1, tzinfo=UTC)
    timing = {"cron": YEARLY, "tz": ZoneInfo("Asia/Tokyo"), "start_at": start, "missed": "skip"}
    job = {"data": [1], "priority": 3, "group": "g", "tenant": "acme", "ttl": 60, "keep": timedelta(hours=1)}
    rest = {"overlap": "skip", "queue": "slow", "schedule": "yearly", "version": 2, "headers": {"a": "b"}}
    deploy(client, "jobs", "slow", report=timing | job | rest)

    (it,) = client.schedules()
    assert (it["queue"], it["name"], it["missed"], it["overlap"]) == ("slow", "worker:yearly", "skip", "skip")
    assert it["next_at_ms"] == datetime(2091, 1, 1, 3, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp() * 1000
    client.trigger("slow", "worker:yearly")
    message = client.take("slow")
    assert (message.json(), message.priority, message.group, message.tenant) == ([1], 3, "g", "acme")
    assert message.headers.items() >= {"a": "b", **job_headers("report", 2)}.items()
    assert (it["ttl_ms"], it["keep_ms"]) == (60_000, 3_600_000)


def test_a_job_knows_its_schedule_and_its_time_in_every_attempt(client, worker):
    seen, time = [], datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)

    @worker.job("report", every=DAY, start_at=time)
    def report(job):
        seen.append((job.attempt, job.schedule, job.due_at, job.topic))
        if job.attempt == 1:
            raise Retry(delay=0.05)

    with serving(worker, client):
        eventually(lambda: len(seen) == 2)
    assert seen == [(1, "worker:report", time, None), (2, "worker:report", time, None)]


def test_a_job_knows_its_topic(client, worker):
    seen = []
    worker.job("paid")(lambda job: seen.append((job.topic, job.schedule, job.due_at)))
    client.subscribe("jobs", "orders.*")
    client.publish("orders.paid", json=7, headers=job_headers("paid"))
    enqueue(client, "jobs", "paid")
    worker.run(client, burst=True)
    assert seen == [("orders.paid", None, None), (None, None, None)]


def test_registering_again_does_not_double_a_schedule(qd_client):
    def start(_):
        asyncio.run(application("jobs", report={"every": DAY, "start_at": time}).serve(qd_client, burst=True))

    time = datetime.now(UTC)
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(start, range(100)))

    assert list(stored(qd_client)) == [REPORT]
    eventually(lambda: qd_client.stats("jobs")["put_total"])
    assert qd_client.stats("jobs")["put_total"] == 1


def test_neither_a_restart_nor_a_deploy_resets_a_long_interval(qd_daemon, qd_client):
    deploy(qd_client, "jobs", report={"every": 30 * DAY})
    next_at_ms = stored(qd_client)[REPORT]["next_at_ms"]
    qd_daemon.restart()

    deploy(qd_client, "jobs", report={"every": timedelta(days=30)})
    deploy(qd_client, "jobs", "more", module="moved", report={"every": 30 * DAY, "version": 2, "data": 1})
    deploy(qd_client, "jobs", renamed={"every": 30 * DAY, "schedule": "report"})

    (it,) = qd_client.schedules()
    assert (it["next_at_ms"], it["headers"]["job-type"]) == (next_at_ms, "renamed")


@pytest.mark.parametrize("change", [{}, {"data": 2}, {"cron": "0 4 1 1 *"}, {"cron": None, "every": DAY}])
def test_a_pause_survives_a_deploy(client, change):
    deploy(client, "jobs", report={"cron": YEARLY})
    client.pause_schedule(*REPORT)
    deploy(client, "jobs", report={"cron": YEARLY} | change)
    it = stored(client)[REPORT]
    assert (it["paused"], it.get("cron")) == (True, change.get("cron", YEARLY))


@pytest.mark.parametrize(
    "timing", [{"cron": "61 * * * *"}, {"cron": YEARLY, "tz": "Mars/Base"}, {"every": 0.5}]
)
def test_what_the_daemon_refuses_fails_the_start_with_its_words_and_runs_no_job(client, timing):
    with pytest.raises(BadRequest) as by_hand:
        client.schedule("jobs", "x", **timing)
    enqueue(client, "jobs", "report")
    with pytest.raises(BadRequest, match="schedule 'worker:report' of queue 'jobs'") as refusal:
        application("jobs", report=timing).run(client)
    assert by_hand.value.message in refusal.value.message
    assert client.peek("jobs")[0].attempt == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cron": YEARLY, "every": 60}, "either cron= or every="),
        ({"tz": "UTC"}, "tz= belongs to a schedule"),
        ({"priority": 1}, "needs cron= or every="),
        ({"every": "5m"}, "seconds or a timedelta"),
        ({"every": 60, "start_at": datetime(2090, 1, 1)}, "time zone"),
        ({"every": 60, "queue": "other"}, "does not serve 'other'"),
        ({"every": 60, "schedule": ""}, "schedule= is a name"),
        ({"corn": YEARLY}, "unknown option 'corn'"),
        ({"cron": object()}, "object"),
    ],
)
def test_a_mistake_fails_where_it_is_written(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        application("jobs", report=options)


def test_two_versions_cannot_share_a_schedule(client):
    worker = application("jobs", report={"every": DAY})
    with pytest.raises(ValueError, match="'worker:report' is declared already"):
        worker.job("report", version=2, every=DAY)(print)
    worker.job("report", version=2, every=DAY, schedule="second")(print)
    worker.run(client, burst=True)
    assert list(stored(client)) == [REPORT, ("jobs", "worker:second")]


def test_data_that_its_handler_cannot_decode_fails_the_start(client):
    with pytest.raises(ValueError, match="cannot decode the data= of its schedule"):
        deploy(client, "jobs", report={"every": DAY, "decode": lambda body: json.loads(body)["id"]})
    assert not client.schedules()


def test_a_timing_of_none_declares_nothing(client):
    deploy(client, "jobs", report={"cron": None, "tz": "Europe/Berlin"})
    assert not client.schedules()


def test_a_start_up_hook_may_declare_and_a_later_declaration_is_reported(client, caplog):
    worker = application("jobs", other={})
    worker.on_startup(lambda: worker.job("report", every=DAY)(print))
    worker.job("late")(lambda job: worker.job("too-late", every=DAY)(print))
    enqueue(client, "jobs", "late")
    worker.run(client, burst=True)
    assert list(stored(client)) == [REPORT]
    assert "'worker:too-late' is not registered" in caplog.text


def test_a_drain_registers_nothing_and_a_test_can_put_the_job_of_any_time(client, worker):
    seen, time = [], datetime(2031, 5, 4, 3, tzinfo=UTC)
    worker.job("report", every=1, data=5)(lambda job: seen.append((job.data, job.schedule, job.due_at)))
    worker.enqueue_scheduled("report", client, due_at=time)
    assert (worker.drain(client), asyncio.run(worker.drain_async(client))) == (1, 0)
    assert seen == [(5, "worker:report", time)]
    assert not client.schedules()
    with pytest.raises(LookupError, match="there are: worker:report"):
        worker.enqueue_scheduled("reprot", client)


def test_it_registers_when_the_daemon_comes_up_and_again_in_a_new_log(qd_daemon, tmp_path, caplog):
    qd_daemon.kill()
    worker = application("jobs", report={"cron": YEARLY})
    with Client(qd_daemon.url, retry_for=0.1) as client:
        with pytest.raises(Unreachable):
            worker.run(client, burst=True)
        with serving(worker, client):
            eventually(lambda: "cannot take jobs" in caplog.text)
            for data in qd_daemon.data, tmp_path / "empty":
                qd_daemon.kill()
                qd_daemon.data = data
                qd_daemon.start()
                assert list(eventually(lambda: stored(client))) == [REPORT]


def test_on_a_full_disk_it_drains_and_registers_once_there_is_room(tmp_path, caplog):
    worker = application("jobs", report={"cron": YEARLY})
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        enqueue(client, "jobs", "report")
        daemon.fill()
        worker.run(client, burst=True)
        assert counts(client, "jobs") == stored(client) == {}

        caplog.clear()
        with serving(worker, client):
            eventually(lambda: "cannot register schedule 'worker:report'" in caplog.text)
            (tmp_path / "full").unlink()
            assert list(eventually(lambda: stored(client))) == [REPORT]
        assert caplog.text.count("cannot register") == 1


def test_a_second_start_finds_all_its_schedules_within_a_low_limit(tmp_path, caplog):
    code = {
        f"job{number}": {"every": DAY, "tz": "Asia/Tokyo", "priority": 0, "keep": 0, "ttl": 0}
        for number in range(25)
    }
    caplog.set_level(logging.INFO)
    with Daemon(tmp_path / "data", "--max-messages", "10") as daemon, Client(daemon.url) as client:
        deploy(client, "jobs", **code)
        deploy(client, "jobs", **code)
    assert (caplog.text.count("registered schedule"), caplog.text.count("updated schedule")) == (25, 0)
