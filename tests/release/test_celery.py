"""What the released Celery transport stored goes on working, also beside processes that still run it."""

import pytest
from kombu import Connection, Exchange, Queue
from kombu.common import Broadcast

from tests.celery_broker.plain import declared, emptied, lapse
from tests.celery_broker.site import open_site
from tests.support.environment import eventually
from tests.worker.processes import counts

OPTIONS = {"queue_prefix": "shop."}
PRELUDE = f"""
import sys
from celery import Celery
from kombu import Exchange, Queue
import qd_client.celery

app = Celery(broker=sys.argv[1], broker_transport_options={OPTIONS})
connection = app.connection()
channel, media = connection.default_channel, Exchange("me.dia", "topic")
"""
MEDIA = Exchange("me.dia", "topic")


@pytest.fixture
def run_released(released, qd_daemon):
    return lambda script: released.python("-c", PRELUDE + script, qd_daemon.url)


def test_a_new_worker_runs_the_stored_tasks_but_not_the_revoked(run_released, qd_daemon, tmp_path):
    run_released("""
for text in ("revoked", "queued"):
    app.send_task("note", [text], task_id=text)
app.send_task("note", ["delayed"], countdown=0.5)
app.control.revoke("revoked")
""")
    with open_site(qd_daemon.url, tmp_path, broker_transport_options=OPTIONS) as site:
        site.worker("--pool=solo")
        site.processes.await_mark("delayed")
        eventually(lambda: counts(site.client, "shop.celery") == {})
        assert sorted(site.processes.marks()) == ["delayed", "queued"]


def test_stored_bindings_become_subscriptions_and_still_serve_the_release(run_released, qd_daemon, qd_client):
    run_released("""
Queue("images", media, "image.*")(channel).declare()
Queue("unbound", media, "#")(channel).declare()
Queue("deleted", media, "#")(channel).declare()
Queue("timed", Exchange("plain"), "a.*", message_ttl=600)(channel).declare()
Queue("temporary", media, "#", auto_delete=True)(channel).declare()
""")
    with Connection(qd_daemon.url, transport_options=OPTIONS) as connection:
        channel, publish = connection.default_channel, connection.Producer().publish
        publish("new", exchange="me.dia", routing_key="image.png")
        for key in ("a.*", "a.b"):
            publish(key, exchange="plain", routing_key=key)
        channel.queue_unbind("unbound", "me.dia", "#")
        channel.queue_delete("deleted")
        assert qd_client.stats("shop.timed")["settings"]["ttl_ms"] == 600_000

        run_released("""
connection.Producer().publish("old", exchange=media, routing_key="image.png")
Queue("late", media, "#")(channel).declare()
""")
        qd_client.delete("shop.deleted")
        lapse(qd_client, "shop.")

    with Connection(qd_daemon.url, transport_options=OPTIONS) as connection:
        declared(connection, Queue("newest", MEDIA, "#"))
        qd_client.delete("shop.celery.bindings.me.dia")  # The last step of the upgrade.
        connection.Producer().publish("last", exchange=MEDIA, routing_key="image.png")
        expected = {
            "images": ["new", "old", "last"],
            "unbound": ["new"],
            "deleted": [],
            "timed": ["a.*"],
            "temporary": ["new", "old"],
            "late": ["last"],
        }
        assert {name: emptied(Queue(name)(connection.default_channel)) for name in expected} == expected


def test_an_adopted_temporary_queue_keeps_its_time_to_live_and_ends(run_released, qd_daemon, qd_client):
    run_released('Queue("monitor", media, "#", auto_delete=True, message_ttl=0.05)(channel).declare()')
    with Connection(qd_daemon.url, transport_options=OPTIONS) as connection:
        connection.Producer().publish("event", exchange=MEDIA, routing_key="key")
    eventually(lambda: qd_client.stats("shop.monitor")["expired_total"] == 1)
    lapse(qd_client, "shop.")
    assert qd_client.queues("shop.monitor") == []


def test_a_named_broadcast_queue_yields_what_the_release_sent_and_nothing_twice(run_released, qd_daemon):
    script = """
queue = Queue("bq", Exchange("b", "fanout"), auto_delete=True)
connection.Producer().publish("old", exchange="b", declare=[queue])
"""
    with Connection(qd_daemon.url, transport_options=OPTIONS) as connection:
        for _ in ("before the new reader starts", "beside it"):
            run_released(script)
            with connection.clone() as producer:
                (queue,) = declared(connection, Broadcast("b", queue="bq"))
                assert emptied(queue) == ["old"]
                producer.Producer().publish("new", exchange="b")
            assert emptied(queue) == ["new"]
