"""What the end of a temporary queue spares, and what nobody is left to read."""

import time

import pytest
from celery import Celery
from kombu import Exchange, Queue
from kombu.common import Broadcast

from qd_client import Client
from tests.celery_broker.plain import declared, drain, emptied, lapse
from tests.support.environment import eventually
from tests.worker.processes import counts

X = Exchange("x")
DAY_S = 86_400


def send_task(connection, queue, protocol=2, **options):
    with Celery(set_as_current=False) as app:
        app.conf.task_protocol = protocol
        app.send_task("t", queue=queue, connection=connection, **options)


@pytest.mark.parametrize("protocol", [1, 2])
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_queue_with_tasks_is_only_unbound_at_its_end(connect, client, prefix, exclusive, protocol):
    with connect() as connection:
        (queue,) = declared(connection, Queue("work", X, "work", expires=1, exclusive=exclusive))
        queue.get()
        send_task(connection, queue, protocol, countdown=3600)
    lapse(client, prefix)
    assert sum(counts(client, f"{prefix}work").values()) == 1
    assert client.subscriptions(f"{prefix}work") == []


@pytest.mark.parametrize("use", ["waiting", "leased"])
def test_a_queue_does_not_expire_under_a_consumer_that_renews_nothing(connect, client, prefix, use):
    with connect() as producer:
        declared(producer, Queue("work", X, "work", expires=1))
    with connect() as consumer:
        if use == "leased":
            consumer.Producer().publish("x", routing_key="work")
        consumer.Consumer(Queue("work"), auto_declare=False).consume()
        consumer.default_channel.start_feeder(for_event_loop=False)
        eventually(lambda: client.stats(f"{prefix}work")[use])
        lapse(client, prefix)
        assert client.subscriptions(f"{prefix}work")
    lapse(client, prefix)
    assert client.subscriptions(f"{prefix}work") == []


def test_a_consumer_of_a_lasting_queue_calls_off_the_end_that_another_set(connect, client, prefix):
    connect(lease=0.2).Consumer(Queue("work", X, "work")).consume()
    with connect() as outgoing:
        declared(outgoing, Queue("work", X, "work", expires=3600))
    eventually(lambda: counts(client, f"{prefix}celery.temporary") == {})
    assert client.subscriptions(f"{prefix}work")


def test_a_broadcast_queue_gets_what_is_sent_by_name_and_leaves_it_for_the_next(connect):
    with connect() as first:
        (queue,) = declared(first, Broadcast("news", queue="bq"))
        queue.get()
        for sender in (first, connect()):
            sender.Producer().publish("by name", routing_key="bq")
        assert queue.queue_declare(passive=True).message_count == 2
    second, got = connect(), []
    second.Consumer(Broadcast("news", queue="bq"), on_message=got.append, no_ack=True).consume()
    assert drain(second, 30) and drain(second, 30)
    assert [message.payload for message in got] == ["by name"] * 2


def test_a_producer_that_declares_a_broadcast_queue_stores_nothing(connection, client, prefix):
    connection.Producer().publish("x", exchange="news", declare=[Broadcast("news")])
    assert client.queues(prefix) == []


def test_a_sender_that_declares_an_exclusive_queue_leaves_it_to_its_reader(connect, client, prefix):
    replies = Queue("replies", X, "replies", exclusive=True, expires=60)
    with connect() as caller:
        (queue,) = declared(caller, replies)
        with connect() as sender:
            sender.Producer().publish("reply", exchange=X, routing_key="replies", declare=[replies])
        assert emptied(queue) == ["reply"]
    assert client.queues(f"{prefix}replies") == []


def test_a_sender_does_not_keep_alive_an_exclusive_queue_that_expires(connect, client, prefix):
    replies = Queue("replies", X, "replies", exclusive=True, expires=0.05)
    connect(lease=0.2).Producer().publish("late", exchange=X, routing_key="replies", declare=[replies])
    eventually(lambda: client.queues(f"{prefix}replies") == [])


def test_a_transient_message_sent_by_name_lasts_a_day_unless_its_queue_says_otherwise(
    connect, client, prefix, monkeypatch
):
    monkeypatch.setattr("qd_client.celery._publishing.DISPOSABLE_MS", 50)
    (patient,) = declared(connect(), Queue("patient", X, message_ttl=7 * DAY_S))
    sender = connect()
    sender.Producer().publish("waits", routing_key="patient", delivery_mode=1)
    send_task(sender, "amq.gen-gone", delivery_mode=1)
    for mode in (2, 1):
        sender.Producer().publish("reply", routing_key="amq.gen-gone", delivery_mode=mode)
    eventually(lambda: client.stats(f"{prefix}amq.gen-gone")["expired_total"])
    assert counts(client, f"{prefix}amq.gen-gone") == {"ready": 2}
    assert emptied(patient) == ["waits"]


def test_transient_messages_outlast_their_auto_delete_queue_by_a_day(connect, client, prefix, monkeypatch):
    with connect() as caller:
        queue = Queue("replies", X, "replies", auto_delete=True)
        caller.Producer().publish("x", exchange=X, routing_key="replies", declare=[queue], delivery_mode=1)
    lapse(client, prefix)
    assert client.length(f"{prefix}replies") == 1
    (row,) = client.scan(f"{prefix}celery.temporary")
    assert row.due_at.timestamp() == pytest.approx(time.time() + DAY_S, abs=60)
    monkeypatch.setattr("qd_client.celery._lifetimes.DISPOSABLE_MS", 0)
    lapse(client, prefix)
    assert client.queues(f"{prefix}replies") == []


@pytest.mark.parametrize("until", ["a heartbeat", "time passes"])
def test_events_that_nobody_hears_are_not_sent_for_a_moment(connection, monkeypatch, until):
    def send(key):
        connection.Producer().publish(key, exchange="events", routing_key=key, delivery_mode=1)

    ops, call = [], Client.call
    monkeypatch.setattr(Client, "call", lambda self, op, **args: ops.append(op) or call(self, op, **args))
    monkeypatch.setattr("qd_client.celery._publishing._REMEMBERED_S", 3600)
    for _ in range(10):
        send("task.started")
    assert ops.count("publish") == 1

    (monitor,) = declared(connection, Queue("monitor", Exchange("events", "topic"), "task.#"))
    if until == "a heartbeat":
        send("worker.heartbeat")
    else:
        monkeypatch.setattr("qd_client.celery._publishing._REMEMBERED_S", 0)
    send("task.started")
    assert emptied(monitor) == ["task.started"]
