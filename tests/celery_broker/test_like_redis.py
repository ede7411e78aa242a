"""Each scenario runs on kombu's Redis transport as well, which shows that it expects the right thing."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kombu import Connection, Exchange, Producer, Queue, binding
from kombu.common import Broadcast
from kombu.exceptions import ChannelError
from kombu.pidbox import Mailbox
from kombu.transport.virtual.base import UndeliverableWarning

from tests.celery_broker.plain import declared, drain, emptied
from tests.support.environment import eventually, require

DIRECT, TOPIC = Exchange("direct"), Exchange("topic", "topic")
JOBS = Queue("jobs", DIRECT, "jobs")


@pytest.fixture(scope="module")
def redis_url():
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        command = [require("redis-server"), "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                eventually(socket.exists)
                yield f"redis+socket://{socket}"
            finally:
                server.kill()


@pytest.fixture(params=["qd", "redis"])
def url(request, shared_daemon):
    if request.param == "qd":
        return shared_daemon.url
    url = request.getfixturevalue("redis_url")
    with Connection(url) as connection:
        connection.default_channel.client.flushall()
    return url


@pytest.fixture
def connect(connect, url):
    # Redis sits out a poll at each close, and under a prefix its passive declarations find no queue.
    for_redis = {"polling_interval": 0.05, "global_keyprefix": ""} if url.startswith("redis") else {}
    return lambda **options: connect(**for_redis | options)


def settle(connection):
    """Redis subscribes to a fanout exchange only as it drains."""
    while drain(connection, 0.05):
        pass


def send(connection, *bodies, queue=JOBS, **options):
    for body in bodies:
        route = {"exchange": queue.exchange, "routing_key": queue.routing_key}
        connection.Producer().publish(body, declare=[queue], **route, **options)
    return queue(connection.default_channel)


def receive(connection, got, count):
    while len(got) < count:
        assert drain(connection, 30)
    return [message.payload for message in got]


def test_a_simple_queue_counts_clears_and_keeps_order(connection):
    with connection.SimpleQueue("simple") as queue:
        for number in range(4):
            queue.put(number)
        assert queue.qsize() == 4
        assert queue.get_nowait().payload == 0
        assert queue.clear() == 3
        queue.put("last")
        assert queue.get(timeout=30).payload == "last"
        with pytest.raises(queue.Empty):
            queue.get(timeout=0.05)


def test_a_simple_buffer_outlasts_its_producer_and_needs_no_ack(connect):
    with connect() as producer:
        producer.SimpleBuffer("buffer").put("hello")
    with connect() as consumer:
        assert consumer.SimpleBuffer("buffer").get(timeout=30).payload == "hello"
    with pytest.raises((buffer := connect().SimpleBuffer("buffer")).Empty):
        buffer.get_nowait()


@pytest.mark.parametrize(
    ("body", "options"), [(b"\0\xff", {}), (b"", {}), ({"é": 1}, {"compression": "zlib"})]
)
def test_a_message_arrives_as_it_was_sent(connection, body, options):
    properties = {"correlation_id": "7", "reply_to": "me", "priority": 3}
    message = send(connection, body, headers={"n": [1]}, **properties, **options).get()
    assert (message.payload, message.headers["n"]) == (body, [1])
    assert message.properties.items() >= properties.items()
    assert message.delivery_info.items() >= {"exchange": "direct", "routing_key": "jobs"}.items()


def test_closing_restores_what_was_not_settled(connect):
    with connect() as first:
        queue = send(first, "acked", "rejected", "no ack", "open")
        queue.get().ack()
        queue.get().reject()
        queue.get(no_ack=True)
        assert queue.get().payload == "open"
    assert emptied(JOBS(connect().default_channel)) == ["open"]


def test_recover_restores_what_was_not_settled(connection):
    queue = send(connection, "open")
    assert queue.get().payload == "open"
    connection.default_channel.basic_recover(requeue=True)
    assert emptied(queue) == ["open"]


def test_a_requeued_message_is_back_at_once_behind_the_others_and_never_dies(connection):
    queue = send(connection, "again", "other")
    first = queue.get()
    assert not first.delivery_info.get("redelivered")
    first.requeue()
    assert queue.get(no_ack=True).payload == "other"
    for _ in range(30):
        message = queue.get()
        assert (message.payload, message.delivery_info["redelivered"]) == ("again", True)
        message.requeue()


def test_a_consumer_gets_what_it_requeues_at_once(connection):
    got = []
    with connection.Consumer(send(connection, "again"), on_message=got.append):
        for count in range(1, 30):
            assert receive(connection, got, count) == ["again"] * count
            got[-1].requeue()


def test_prefetch_bounds_what_is_unacked(connection):
    got = []
    with connection.Consumer(send(connection, 0, 1, 2), on_message=got.append, prefetch_count=2):
        assert receive(connection, got, 2) == [0, 1]
        assert not drain(connection, 0.05)
        got[0].ack()
        assert receive(connection, got, 3) == [0, 1, 2]


def test_one_drain_serves_several_channels(connection):
    got, other = [], Queue("other", DIRECT, "other")
    with (
        connection.Consumer(JOBS, connection.channel(), on_message=got.append),
        connection.Consumer(other, connection.channel(), on_message=got.append),
    ):
        send(connection, 1, 2)
        send(connection, 3, queue=other)
        assert sorted(receive(connection, got, 3)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("strategy", "order"), [("round_robin", "baba"), ("priority", "bbaa"), ("sorted", "aabb")]
)
def test_the_queue_order_strategy(connect, strategy, order):
    connection, got = connect(queue_order_strategy=strategy), []
    queues = [send(connection, name, name, queue=Queue(name, DIRECT, name)) for name in "ba"]
    with connection.Consumer(queues, on_message=got.append, no_ack=True):
        assert "".join(receive(connection, got, 4)) == order


def test_a_passive_declaration_counts_and_refuses_a_missing_queue(connect):
    send(connect(), 1, 2)
    channel = connect().default_channel
    assert channel.queue_declare("jobs", passive=True) == ("jobs", 2, 0)
    for _ in range(2):
        with pytest.raises(ChannelError, match="NOT_FOUND"):
            channel.queue_declare("job", passive=True)


def test_a_queue_without_a_name_gets_one(connection):
    (queue,) = declared(connection, Queue("", DIRECT, "key"))
    connection.Producer().publish("x", exchange=DIRECT, routing_key="key")
    assert queue.name.startswith("amq.gen-")
    assert emptied(queue) == ["x"]


def test_purge_keeps_the_binding_and_delete_does_not(connection):
    queue = send(connection, 1, 2)
    queue.delete(if_empty=True)
    assert queue.purge() == 2
    send(connection, 3)
    assert queue.queue_declare().message_count == 1
    queue.delete()
    connection.Producer().publish(4, exchange=DIRECT, routing_key="jobs")
    assert emptied(queue) == []


def test_deleting_an_exchange_ends_its_bindings(connection):
    (queue,) = declared(connection, JOBS)
    assert list(connection.default_channel.list_bindings()) == [("jobs", "direct", "jobs")]
    queue.exchange.delete()
    connection.Producer().publish("x", exchange=DIRECT, routing_key="jobs")
    assert emptied(queue) == []


def test_a_topic_exchange_gives_each_matching_queue_one_copy(connection):
    twice = [binding(TOPIC, "eu.*"), binding(TOPIC, "#.paid")]
    some, every = declared(connection, Queue("some", bindings=twice), Queue("every", TOPIC, "#"))
    keys = ["eu.paid", "eu.new.late", "us.big.paid"]
    for key in keys:
        connection.Producer().publish(key, exchange=TOPIC, routing_key=key)
    assert (emptied(some), emptied(every)) == (["eu.paid", "us.big.paid"], keys)


def test_consumers_of_one_broadcast_queue_each_get_every_message(connect):
    listeners = [(connect(), []) for _ in range(2)]
    for connection, got in listeners:
        connection.Consumer(Broadcast("news", queue="same"), on_message=got.append, no_ack=True).consume()
        settle(connection)
    connect().Producer(exchange=Exchange("news", "fanout")).publish("hello")
    assert [receive(connection, got, 1) for connection, got in listeners] == [["hello"], ["hello"]]


def test_a_mailbox_answers_a_call(connect):
    mailbox, node = Mailbox("app", type="fanout"), connect()
    mailbox(node).Node("one", channel=node.channel(), handlers={"ping": lambda state: "pong"}).listen()
    settle(node)
    with ThreadPoolExecutor() as pool:
        pool.submit(drain, node, 30)
        assert mailbox(connect()).multi_call("ping", limit=1, timeout=30) == [{"one": "pong"}]


def test_a_global_key_prefix_keeps_apps_apart(connect, prefix):
    ours, theirs = connect(global_keyprefix=prefix), connect(global_keyprefix=f"other{prefix}")
    queues = send(ours, "ours"), send(theirs, "theirs")
    assert list(map(emptied, queues)) == [["ours"], ["theirs"]]


def test_what_no_queue_would_get_goes_to_the_deadletter_queue(connect):
    connection = connect(deadletter_queue="lost")
    with pytest.warns(UndeliverableWarning):
        connection.Producer().publish("x", exchange=DIRECT, routing_key="nobody")
    assert emptied(Queue("lost")(connection.default_channel)) == ["x"]


def test_ensure_revives_a_producer_whose_connection_was_closed(connection):
    producer = connection.Producer()
    connection.collect()
    connection.ensure_connection(max_retries=1)
    producer.revive(connection.default_channel)
    connection.ensure(producer, producer.publish, max_retries=1)("x", routing_key="jobs")
    assert emptied(JOBS(connection.default_channel)) == ["x"]


@pytest.mark.skipif(not hasattr(Producer, "batch"), reason="needs kombu 5.7")
def test_a_batch_is_sent_at_its_end_or_not_at_all(connection):
    (queue,), producer = declared(connection, JOBS), connection.Producer(exchange=DIRECT)
    with producer.batch():
        for body, key in enumerate(["jobs", "nobody", "jobs", "jobs"]):
            producer.publish(body, routing_key=key)
        assert emptied(queue) == []
    with pytest.raises(ZeroDivisionError), producer.batch():
        producer.publish("dropped", routing_key="jobs")
        raise ZeroDivisionError
    assert emptied(queue) == [0, 2, 3]
