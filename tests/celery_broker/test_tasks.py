"""Celery's features, against one prefork worker."""

import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from celery import chain, group
from celery.exceptions import TaskRevokedError
from kombu import Exchange

from qd.testing import Daemon
from tests.celery_broker.site import open_site
from tests.support.environment import eventually
from tests.worker.processes import counts

NAME = "one@test"


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with (
        Daemon(tmp_path_factory.mktemp("data")) as daemon,
        open_site(
            daemon.url, tmp_path_factory.mktemp("marks"), broker_transport_options={"lease": 1}
        ) as site,
    ):
        site.worker("--hostname", NAME, "--task-events")
        site.processes.await_log(" ready.")
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    print(shared_site.processes.log[-5000:])
    eventually(lambda: "leased" not in counts(shared_site.client, "celery"))
    shared_site.client.delete("celery")


def dead_one(site):
    (message,) = eventually(lambda: site.client.peek("celery", 5, state="dead"))
    return message


@pytest.mark.parametrize("options", [{}, {"serializer": "msgpack"}, {"compression": "zlib"}], ids=str)
def test_a_task_runs_and_its_result_returns(site, options):
    assert site.send("add", "é", "\0☃", **options).get(30) == "é\0☃"


def test_a_result_can_be_polled(site):
    result = site.send("add", 1, 2)
    eventually(result.ready)
    assert result.result == 3


def test_a_queue_that_keeps_history_shows_the_task_that_ran(site):
    site.client.configure("celery", keep=3600)
    task = site.send("add", 2, 3)
    assert task.get(timeout=30) == 5
    [done] = eventually(lambda: list(site.client.scan("celery", state="done", headers={"task-id": task.id})))
    assert (done.outcome, done.attempt) == ("acked", 1)
    assert site.app.control.purge() == 0


def test_chains_and_groups(site):
    def add(*arguments):
        return site.app.signature("add", arguments)

    assert chain(add(1, 1), add(2), add(3), app=site.app)().get(30) == 7
    assert group([add(n, n) for n in range(20)], app=site.app)().get(30) == list(range(0, 40, 2))


def test_retry_republishes_under_the_same_id(site):
    assert site.send("third_time_lucky").get(30) == 2


def test_a_countdown_waits_in_the_daemon_and_not_in_the_worker(site):
    distant = site.send("add", 0, 0, countdown=3600)
    sent = time.monotonic()
    assert site.send("add", 1, 1, countdown=0.5).get(30) == 2
    assert time.monotonic() - sent >= 0.5
    (waiting,) = site.client.peek("celery", 5, state="delayed")
    assert waiting.headers == {"task": "add", "task-id": distant.id}
    assert site.app.control.inspect([NAME], timeout=30).scheduled() == {NAME: []}


def test_an_eta_is_the_due_time_in_any_zone(site):
    moment = datetime.now(UTC).replace(microsecond=0) + timedelta(days=2)
    for eta in (moment, moment.astimezone(timezone(timedelta(hours=-7))), moment.replace(tzinfo=None)):
        site.send("add", 0, 0, eta=eta)
    assert [message.due_at for message in site.client.peek("celery", 5, state="delayed")] == [moment] * 3
    assert site.send("add", 2, 2, eta=datetime(1990, 1, 1, tzinfo=UTC)).get(30) == 4


def test_a_task_that_expires_is_marked_as_revoked(site):
    with pytest.raises(TaskRevokedError):
        site.send("add", 1, 1, expires=0.001, countdown=0.05).get(30)


def test_a_late_acked_task_outlasts_its_lease_and_runs_once(site):
    site.send("gated", "long")
    site.processes.await_mark("start long")
    assert site.client.take("celery", wait=2) is None
    site.processes.open("long")
    eventually(lambda: counts(site.client, "celery") == {})
    assert site.processes.marks("start long") == ["start long"]


def test_a_task_that_kills_its_process_ends_up_dead(site):
    site.client.configure("celery", max_attempts=2, backoff=0)
    site.send("poison")
    assert dead_one(site).attempt == 2
    assert site.processes.marks("poison") == ["poison"] * 2
    assert site.send("add", 1, 1).get(30) == 2  # In a child forked beside the transport's threads.


def test_a_task_of_protocol_1_that_is_always_requeued_ends_up_dead(site):
    site.client.configure("celery", max_attempts=2, backoff=0)
    with site.app.producer_or_acquire() as producer:
        producer.publish({"task": "refuse", "id": "old", "args": [True], "kwargs": {}}, routing_key="celery")
    assert dead_one(site).attempt == 2


@pytest.mark.parametrize("task", ["refuse", "not_registered"])
def test_a_rejected_task_is_kept_as_dead(site, task):
    site.send(task, ignore_result=True)
    dead = dead_one(site)
    assert (dead.headers["task"], dead.attempt) == (task, 1)
    assert dead.error.startswith(f"{task} was rejected")


def test_what_is_no_celery_message_goes_dead(site):
    site.client.put("celery", b"\xff")
    assert dead_one(site).error.startswith("not a Celery message")
    assert site.send("add", 1, 1).get(30) == 2


def test_a_task_whose_body_cannot_be_decoded_goes_dead(site):
    with site.app.producer_or_acquire() as producer:
        headers = {"task": "add", "id": "1"}
        producer.publish("{", routing_key="celery", content_type="application/json", headers=headers)
    assert dead_one(site).error.startswith("cannot decode the body")


def test_a_producer_routes_by_the_bindings_that_the_worker_declared(site):
    assert site.send("add", 1, 1, queue="second").get(30) == 2
    media = {"exchange": Exchange("media", type="topic"), "exchange_type": "topic"}
    assert site.send("add", 2, 2, routing_key="image.resize", **media).get(30) == 4
    site.send("note", "to everyone", exchange="everyone", exchange_type="fanout")
    site.processes.await_mark("to everyone")


def test_inspect_and_control_reach_the_worker(site):
    inspect = site.app.control.inspect([NAME], timeout=30)
    result = site.send("gated", "watched")
    eventually(lambda: [task["id"] for task in inspect.active()[NAME]] == [result.id])
    site.processes.open("watched")
    assert site.app.control.ping(limit=1, timeout=30) == [{NAME: {"ok": "pong"}}]

    site.app.control.add_consumer("extra", destination=[NAME], reply=True, timeout=30)
    assert site.send("add", 3, 3, queue="extra").get(30) == 6
    site.app.control.cancel_consumer("extra", destination=[NAME], reply=True, timeout=30)
    site.send("note", "unwanted", queue="extra")
    eventually(lambda: site.client.take("extra"))
    assert site.processes.marks("unwanted") == []


def test_revoke_stops_a_countdown_task(site):
    result = site.send("add", 1, 1, countdown=3600)
    result.revoke()
    site.client.reschedule("celery", site.client.peek("celery", state="delayed")[0].id, delay=0)
    with pytest.raises(TaskRevokedError):
        result.get(30)


def test_revoke_can_terminate_a_running_task(site):
    result = site.send("gated", "never")
    site.processes.await_mark("start never")
    result.revoke(terminate=True)
    eventually(lambda: counts(site.client, "celery") == {})
    assert site.processes.marks("end never") == []


def test_a_monitor_receives_events(site):
    seen = []
    with site.app.connection() as connection:
        receiver = site.app.events.Receiver(connection, handlers={"task-succeeded": seen.append})
        events = receiver.itercapture(timeout=30)
        next(events)  # The heartbeat that it asks for.
        result = site.send("add", 4, 4)
        while result.id not in [event["uuid"] for event in seen]:
            next(events)
        events.close()
    assert seen[-1]["result"] == "8"


def test_beat_sends_periodic_tasks(site):
    beat = site.celery("beat", beat_schedule={"tick": {"task": "note", "args": ["tick"], "schedule": 0.1}})
    site.processes.await_mark("tick", times=3)
    site.processes.kill(beat)


def test_a_new_worker_mingles_and_gossips_with_the_others(site):
    site.app.control.revoke("told to one", destination=[NAME], reply=True, timeout=30)
    second = site.worker("--hostname=two@test", "--pool=solo", "--queues=unused", mingle=True)
    site.processes.await_log("two@test ready.")
    assert "told to one" in site.app.control.inspect(["two@test"], timeout=30).revoked()["two@test"]
    site.processes.await_log("sync with two@test")
    listening = [each for each in site.client.subscriptions() if each["topic"].endswith("celeryev.worker.#")]
    assert len(listening) == 2
    for each in listening:
        eventually(lambda queue=each["queue"]: site.client.stats(queue)["done_total"])
    site.processes.kill(second)
