"""The transport as kombu drives it, without a worker."""

import os
from collections import deque
from datetime import UTC, datetime, timedelta

import pytest
from celery.exceptions import ImproperlyConfigured
from kombu import Connection, Queue
from kombu.exceptions import ChannelError, OperationalError

from qd_client import QueueFull
from qd_client._holding import take_and_keep
from qd_client.celery import _tables
from tests.celery_broker.plain import drain
from tests.celery_broker.site import open_site
from tests.support.environment import eventually
from tests.worker.processes import counts


@pytest.fixture
def site(prefixed_site):
    return prefixed_site


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("qd://a:7733,b:7733", "qd://a:7733,b:7733"),
        ("qd://[::1]:7733", "qd://[::1]:7733"),
        ("qd+unix:///run/qd@1.sock", "qd+unix:///run/qd@1.sock"),
        ("qds://:secret@a:1,b:2?ca=/etc/me@ca.pem", "qds://**@a:1,b:2?ca=/etc/me@ca.pem"),
    ],
)
def test_an_address_stays_whole_and_is_shown_without_its_token(url, shown):
    for connection in (Connection(url), Connection(url).clone(), Connection(url).Pool(1).acquire()):
        assert connection.as_uri(include_password=True) == url
        assert connection.as_uri() == shown


@pytest.mark.parametrize("listed", [";".join, list])
def test_a_failover_list_becomes_one_address(listed):
    connection = Connection(listed(["qds://:secret@a:1?ca=f", "qds://:secret@b:2,c:3/?ca=f"]))
    for each in (connection, connection.clone()):
        assert each.as_uri(include_password=True) == "qds://:secret@a:1,b:2,c:3?ca=f"
        assert each.info()["alternates"] == []


def test_settings_that_would_be_misread_are_refused(url):
    for other in ("amqp://b", "qds://b", "qd://:token@b", "qd+unix:///b"):
        with pytest.raises(ImproperlyConfigured, match="failover list"):
            Connection(f"{url};{other}").as_uri()
    with pytest.raises(ImproperlyConfigured, match="qds://"):
        Connection(url, ssl=True).connect()


def test_sending_fails_loudly_without_a_daemon(qd_daemon, tmp_path):
    qd_daemon.kill()
    options = {"retry_for": 0, "max_retries": 0}
    with (
        open_site(qd_daemon.url, tmp_path, broker_transport_options=options) as site,
        pytest.raises(OperationalError, match="cannot reach qd"),
    ):
        site.send("note", "lost", ignore_result=True)


def test_a_task_that_cannot_be_stored_fails_loudly(site, prefix):
    with pytest.raises(ChannelError, match="no queue is bound"):
        site.send("note", "lost", exchange="nowhere", routing_key="x")
    site.client.configure(f"{prefix}celery", max_messages=1)
    site.send("note", "kept")
    with pytest.raises(QueueFull):
        site.send("note", "refused")


def test_revoking_by_header_fails_loudly_without_a_worker(site):
    with pytest.raises(ChannelError, match="no worker is listening"):
        site.app.control.revoke_by_stamped_headers({"batch": "7"})


def test_a_revoke_outlasts_the_most_distant_task(site, prefix):
    eta = datetime.now(UTC) + timedelta(days=400)
    for days in (3, 30, 300):
        site.send("note", "sooner", eta=eta - timedelta(days=days))
    result = site.send("note", "distant", eta=eta)
    result.revoke()
    (row,) = site.client.peek(f"{prefix}celery.revoked", 5, state="delayed")
    assert row.body == result.id
    assert eta + timedelta(days=7) <= row.due_at <= eta + timedelta(days=9)


def test_a_revoke_ends_though_its_queue_keeps_history(client, prefix):
    revoked = f"{prefix}celery.revoked"
    client.configure(revoked, keep=3600)
    revocations = _tables.Revocations(client, prefix)
    revocations.add(["old", "new"])
    revocations.add(["new"])
    [old] = [row for row in client.scan(revoked, bodies=True) if row.body == "old"]
    client.reschedule(revoked, old.id, delay=0)
    assert client.get(revoked, old.id, wait=30).outcome == "expired"
    assert revocations.among({"old", "new"}) == {"new"}


def test_purge_removes_waiting_and_delayed_tasks(site, prefix):
    site.send("note", "now")
    site.send("note", "later", countdown=60)
    assert site.app.control.purge() == 2
    assert counts(site.client, f"{prefix}celery") == {}


def test_a_prefix_keeps_all_of_an_apps_queues_apart(qd_daemon, tmp_path):
    with open_site(qd_daemon.url, tmp_path, broker_transport_options={"queue_prefix": "shop."}) as site:
        site.send("note", "x", countdown=1_000_000).revoke()
        names = {queue["name"] for queue in site.client.queues()}
    assert "shop.celery" in names
    assert all(name.startswith("shop.") for name in names)


def test_closing_gives_back_the_message_itself_and_no_copy(client, connection, prefix):
    with connection.SimpleQueue("plain") as queue:
        queue.put({"n": 1})
        (before,) = client.peek(f"{prefix}plain")
        assert queue.get(timeout=30).payload == {"n": 1}
    connection.close()
    assert [(each.id, each.attempt) for each in client.peek(f"{prefix}plain", 5)] == [(before.id, 0)]


def test_a_forked_child_that_closes_leaves_the_leases_alone(client, connection, prefix):
    with connection.SimpleQueue("plain") as queue:
        queue.put("x")
        message = queue.get(timeout=30)
        if (child := os.fork()) == 0:
            try:
                connection.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert counts(client, f"{prefix}plain") == {"leased": 1}
        message.ack()
    assert counts(client, f"{prefix}plain") == {}


def test_without_an_event_loop_prefetch_holds_and_an_outage_is_sat_out(qd_daemon, qd_client):
    got = []
    with Connection(qd_daemon.url, transport_options={"retry_for": 0}) as connection:
        for number in range(3):
            connection.Producer().publish(number, routing_key="plain")
        with connection.Consumer(Queue("plain"), on_message=got.append, prefetch_count=2):
            assert [drain(connection, timeout) for timeout in (30, 30, 0.1)] == [True, True, False]
            qd_daemon.kill()
            got[1].ack(multiple=True)
            assert not drain(connection, 0.1)
            qd_daemon.start()
            assert drain(connection, 30)
            assert [message.payload for message in got] == [0, 1, 2]
            assert counts(qd_client, "plain") == {"leased": 1}


def test_a_cancelled_consumer_gives_back_what_it_read_ahead(client, connection, prefix):
    client.put_many(f"{prefix}plain", json=[{"body": "x", "properties": {}}] * 3)
    with connection.Consumer(Queue("plain"), on_message=lambda message: message.ack(), prefetch_count=3):
        assert drain(connection, 30)
    assert counts(client, f"{prefix}plain") == {"ready": 2}


def test_messages_whose_lease_ran_out_before_the_reply_was_read_are_left_to_others(
    client, prefix, monkeypatch
):
    def read_late(*arguments, **options):
        batch = take_many(*arguments, **options)
        eventually(lambda: client.length(prefix))
        return batch

    take_many = client.take_many
    monkeypatch.setattr(client, "take_many", read_late)
    client.put(prefix, "x")
    assert take_and_keep(client, deque([prefix]), 1, 0, 0.05) == []


def test_an_event_that_nobody_listens_to_costs_no_commit(qd_daemon, qd_client, tmp_path):
    with open_site(qd_daemon.url, tmp_path) as site, site.app.events.default_dispatcher() as events:
        before = qd_client.stats()["commits"]
        events.send("task-started", uuid="1")
        assert qd_client.stats()["commits"] == before
