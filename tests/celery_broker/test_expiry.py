"""Messages, results and queues that end by themselves."""

from types import SimpleNamespace

import pytest
from celery import _state
from kombu import Exchange, Queue
from kombu.common import Broadcast

from qd_client.celery._lifetimes import Ending, Lifetimes
from tests.celery_broker.plain import declared, drain, emptied
from tests.support.environment import eventually
from tests.worker.processes import counts

NEWS = Exchange("news", "fanout")
BRIEF = {"lease": 0.2}


def names(client, prefix):
    return {each["name"].removeprefix(prefix) for each in client.queues(prefix)} - {"celery.temporary"}


@pytest.mark.parametrize("route", [{"routing_key": "q"}, {"exchange": NEWS}], ids=["by name", "by exchange"])
def test_a_message_expires_also_after_a_requeue(connection, client, prefix, route):
    (queue,) = declared(connection, Queue("q", NEWS))
    connection.Producer().publish("requeued", expiration=1, **route)
    queue.get().requeue()
    for expiration in (0, 0.2, 3600, None):
        connection.Producer().publish(expiration, expiration=expiration, **route)
    eventually(lambda: client.stats(f"{prefix}q")["expired_total"] == 3)
    assert emptied(queue) == [3600, None]


def test_a_queues_message_ttl_holds_for_a_publisher_that_does_not_know_it(connect, client, prefix):
    _, lasting = declared(connect(), Queue("brief", NEWS, message_ttl=0.1), Queue("lasting", NEWS))
    connect().Producer().publish("x", exchange="news")
    eventually(lambda: client.stats(f"{prefix}brief")["expired_total"] == 1)
    assert emptied(lasting) == ["x"]


@pytest.mark.parametrize("persistent", [False, True])
def test_an_unread_rpc_result_expires(prefixed_site, prefix, monkeypatch, persistent):
    app = prefixed_site.app
    app.conf.update(result_persistent=persistent)
    monkeypatch.setattr(_state._tls, "current_app", app)  # As in a worker.
    request = SimpleNamespace(reply_to=app.thread_oid, correlation_id=None, children=[])
    for task_id, expires in [("kept", None), ("gone", 0.2)]:
        app.conf.update(result_expires=expires)
        app.backend.store_result(task_id, 1, "SUCCESS", request=request)
    eventually(lambda: prefixed_site.client.stats(prefix + app.thread_oid)["expired_total"] == 1)
    assert [app.AsyncResult(each).state for each in ("kept", "gone")] == ["SUCCESS", "PENDING"]


@pytest.mark.parametrize(
    "queue",
    [Broadcast("news"), Queue("mine", NEWS, exclusive=True), Queue("", Exchange("news"), exclusive=True)],
)
def test_a_private_queue_goes_with_the_last_channel_that_uses_it(connection, client, prefix, queue):
    first, second, got = connection.channel(), connection.channel(), []
    queue = queue(first)
    queue.declare()
    connection.Consumer(Queue(queue.name), second, on_message=got.append, auto_declare=False).consume()
    first.close()
    connection.Producer().publish("hello", exchange="news")
    assert drain(connection, 30)
    second.close()
    assert names(client, prefix) == set()


def test_an_unused_queue_expires_and_one_that_is_consumed_or_declared_anew_does_not(connect, client, prefix):
    queues = [Queue(name, Exchange("x"), "key", expires=0.1) for name in ("consumed", "lasting", "unused")]
    connect(**BRIEF).Consumer(queues[0]).consume()
    with connect(**BRIEF) as producer:
        producer.Producer().publish("x", exchange="x", routing_key="key", declare=queues)
    declared(connect(), Queue("lasting", Exchange("x"), "key"))
    eventually(lambda: "unused" not in names(client, prefix))
    assert [client.length(prefix + name) for name in ("consumed", "lasting")] == [1, 1]


def test_an_auto_delete_queue_is_unbound_after_its_last_user_and_keeps_its_messages(connect, client, prefix):
    with connect(**BRIEF) as first:
        declared(first, Queue("mine", Exchange("x"), "key", auto_delete=True))
    producer = connect(**BRIEF).Producer()
    producer.publish("early", exchange="x", routing_key="key")
    eventually(lambda: producer.publish("", exchange="other") or not client.subscriptions(f"{prefix}mine"))
    assert counts(client, f"{prefix}mine") == {"ready": 1}


def test_a_sweep_gives_notice_so_that_an_outage_ends_no_living_queue(connection, client, prefix):
    lifetimes, ending = Lifetimes(client, prefix), Ending("q", "expires", notice_ms=3_600_000)
    connection.Producer().publish("waiting", routing_key="q")
    client.put(f"{prefix}celery.temporary", "a stray message")
    lifetimes.put_off(ending, 0)
    lifetimes.sweep(1)
    lifetimes.sweep(1)
    assert client.length(f"{prefix}q") == 1

    (notice,) = client.scan(f"{prefix}celery.temporary")
    client.reschedule(notice.queue, notice.id, delay=0)
    lifetimes.sweep(1)
    assert names(client, prefix) == set()


def test_a_broadcast_queue_collects_nothing_while_its_consumer_is_cancelled(connection):
    producer, got = connection.Producer(exchange=NEWS), []
    consumer = connection.Consumer(Broadcast("news"), on_message=got.append, no_ack=True)
    for body in ("first", "second"):
        with consumer:
            producer.publish(body)
            assert drain(connection, 30)
        producer.publish("missed")
    assert [message.payload for message in got] == ["first", "second"]
