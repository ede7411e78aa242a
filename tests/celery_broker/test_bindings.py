"""Exchanges, as subscriptions to qd's topics."""

import itertools

import pytest
from kombu import Connection, Exchange, Queue
from kombu.exceptions import ChannelError

from qd.testing import Daemon
from qd_client import Client, Forbidden
from qd_client.celery._topics import Topics
from tests.celery_broker.plain import declared, emptied
from tests.celery_broker.site import open_site
from tests.worker.secured import make_token

LONG = "é." * 200
ODD = ["", ".", "a", "a.", "a.b", "a..b", "*", "#", "a.*", "%", "%2A", "\n", f"{LONG}a", f"{LONG}b"]


def routed(connect, type, binding_keys, routing_keys):
    """What each binding gets from a publisher that knows only the exchange's name."""
    exchange = Exchange("x", type)
    queues = declared(connect(), *(Queue(f"q{n}", exchange, key) for n, key in enumerate(binding_keys)))
    producer = connect().Producer()
    for key in routing_keys:
        producer.publish([key], exchange="x", routing_key=key)
    return [[key for (key,) in emptied(queue)] for queue in queues]


def test_a_binding_is_a_subscription(connection, client, prefix):
    declared(connection, Queue("eu", Exchange("shop.orders", "topic"), "eu.*"))
    (subscription,) = client.subscriptions(f"{prefix}eu")
    assert subscription["topic"] == f"{prefix}celery.exchange.shop%2Eorders.eu.*"
    assert [each["name"] for each in client.queues(prefix)] == [f"{prefix}eu"]


def test_a_hash_matches_no_word_too(connect):
    keys = ["orders", "orders.paid", "orders.eu.paid", "ordersx", ""]
    assert routed(connect, "topic", ["orders.#", "*", "#"], keys) == [keys[:3], ["orders", "ordersx"], keys]


def test_a_direct_exchange_takes_every_key_literally(connect):
    assert routed(connect, "direct", ODD, ODD) == [[key] for key in ODD]


def test_a_fanout_exchange_ignores_every_key(connect):
    assert routed(connect, "fanout", ["", LONG], ODD) == [ODD, ODD]


def test_patterns_match_keys_that_are_too_long_for_a_topic(connect):
    keys = [f"{LONG}paid", f"{LONG}new"]
    got = routed(connect, "topic", ["#.paid", "é.#", "é.*", keys[1]], keys)
    assert got == [keys[:1], keys, [], keys[1:]]
    with pytest.raises(ChannelError, match="too long"):
        routed(connect, "topic", [f"{LONG}*"], [])


def test_the_client_matches_as_the_daemon_does(client, prefix):
    def spellings(words):
        return [".".join(each) for size in range(4) for each in itertools.product(words, repeat=size)]

    topics = Topics(prefix, "x")
    patterns = {f"{prefix}{key}": topics.of_binding("topic", key) for key in spellings("a*#")}
    for queue, pattern in patterns.items():
        client.subscribe(queue, pattern)
    for key in spellings(["a", ""]):
        matching = {queue for queue, pattern in patterns.items() if topics.matches(pattern, key)}
        assert set(client.publish(topics.of_message(key), "").queues) == matching


def test_no_name_of_an_exchange_reaches_another(connection):
    names = ["a", "a.b", "a%2Eb", "*", "#", f"{LONG}a", f"{LONG}b"]
    queues = declared(connection, *(Queue(f"q{n}", Exchange(it, "fanout")) for n, it in enumerate(names)))
    for name in names:
        connection.Producer().publish(name, exchange=name, routing_key="b")
    assert list(map(emptied, queues)) == [[name] for name in names]


def test_an_unbound_queue_gets_no_more_whoever_unbinds_it(connect):
    news = Exchange("news", type="fanout")
    stays, leaves = declared(connect(), Queue("stays", news), Queue("leaves", news))
    connect().Producer().publish("first", exchange=news)
    connect().default_channel.queue_unbind("leaves", "news")
    connect().Producer().publish("second", exchange=news)
    assert (emptied(stays), emptied(leaves)) == (["first", "second"], ["first"])


def test_what_is_in_use_is_not_deleted_if_unused(connection):
    (queue,) = declared(connection, Queue("q", Exchange("x"), "q"))
    with connection.Consumer(queue):
        queue.delete(if_unused=True)
        queue.exchange.delete(if_unused=True)
    connection.Producer().publish("x", exchange="x", routing_key="q")
    assert queue.delete(if_unused=True) == 1


def test_more_bindings_and_revoked_ids_than_a_request_holds_all_count(tmp_path):
    limits = ["--max-messages", "3", "--max-body", "16KiB", "--max-headers", "1KiB", "--max-frame", "64KiB"]
    with Daemon(tmp_path / "data", *limits) as daemon, open_site(daemon.url, tmp_path) as site:
        with Connection(daemon.url) as connection:
            queues = declared(connection, *(Queue(f"q{n}", Exchange("x", "fanout")) for n in range(10)))
            connection.Producer().publish("hello", exchange="x")
            assert list(map(emptied, queues)) == [["hello"]] * 10

            (mailbox,) = declared(connection, site.app.control.mailbox.get_queue("worker"))
            mailbox.get()
            task_ids = [f"{number:0500}" for number in range(40)]
            site.app.control.revoke(task_ids, terminate=True)
            commands = [command["arguments"] for command in emptied(mailbox)]
        assert len(commands) > 1 and all(command["terminate"] for command in commands)
        assert [each for command in commands for each in command["task_id"]] == task_ids
        assert [row.body for row in site.client.scan("celery.revoked", bodies=True)] == task_ids


def test_a_token_that_may_only_produce_sends_tasks_and_cannot_lose_one_for_want_of_a_binding(tmp_path):
    tokens = tmp_path / "tokens"
    producing = make_token(tokens, "--produce", "shop.*")
    tokens.write_text(tokens.read_text().replace("[tests]", "[web]"))
    administering = make_token(tokens, "--admin", "shop.*")
    options, media = {"queue_prefix": "shop."}, Exchange("media", "topic")
    images = Queue("images", media, "image.*")
    with (
        Daemon(tmp_path / "data", "--token-file", str(tokens)) as daemon,
        open_site(
            daemon.url.replace("//", f"//{producing}@"), tmp_path, broker_transport_options=options
        ) as web,
        Connection(daemon.url, password=administering, transport_options=options) as worker,
        Client(daemon.url, token=administering) as admin,
    ):
        web.send("note", "by name")
        assert admin.length("shop.celery") == 1
        with pytest.raises(Forbidden):
            web.send("note", "unbound", queue=images, routing_key="image.new")
        declared(worker, images)
        web.send("note", "bound", queue=images, routing_key="image.new")
        assert admin.length("shop.images") == 1
