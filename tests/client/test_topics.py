from datetime import timedelta

import pytest

from qd_client import BadRequest, NotFound, Published, QueueFull
from tests.support.proxy import Proxy


@pytest.fixture
def topic(queue):
    return f"{queue}.paid"


@pytest.fixture
def both(client, queue, topic):
    """Two subscribed queues, of which the second goes without when it is full."""
    client.subscribe(queue + "-a", topic)
    client.subscribe(queue + "-b", queue + ".#", when_full="skip")
    return queue + "-a", queue + "-b"


def bodies(client, queue):
    return [message.body for message in client.peek(queue, 99)]


def test_each_queue_gets_a_copy_with_the_options_of_a_put(client, topic, both):
    sent = client.publish(topic, json={"order": 9}, headers={"h": "v"}, tenant="t", keep=timedelta(hours=1))
    copies = [client.take(name) for name in both]
    assert sent == Published({copy.queue: [copy.id] for copy in copies}, [])
    for copy in copies:
        assert (copy.json(), copy.topic, copy.schedule) == ({"order": 9}, topic, None)
        assert (copy.headers, copy.tenant, copy.keep) == ({"h": "v"}, "t", timedelta(hours=1))


def test_many_are_published_in_each_of_the_ways_to_put_them(client, topic, both):
    sent = [
        client.publish_many(topic, iter(["a", b"b"])),
        client.publish_many(topic, json=[1, None]),
        client.publish_many(topic, messages=[{"body": "c", "key": "k"}, {"json": 2, "key": "k"}]),
    ]
    for name in both:
        assert bodies(client, name) == ["a", b"b", "1", "null", "c"]
        ids = [message.id for message in client.peek(name, 9)]
        assert [each.queues[name] for each in sent] == [ids[:2], ids[2:4], [ids[4], ids[4]]]
    assert client.publish_many(topic, []) == Published({}, [])


def test_no_subscriber_is_an_error_unless_that_is_allowed(client, topic):
    for publish, content in [(client.publish, "x"), (client.publish_many, ["x"])]:
        with pytest.raises(NotFound):
            publish(topic, content)
        assert publish(topic, content, must=False) == Published({}, [])


def test_a_full_queue_goes_without_or_refuses_for_all(client, topic, both):
    strict, lenient = both
    client.configure(strict, max_messages=2)
    client.configure(lenient, max_messages=1)
    client.publish(topic, "1")
    sent = client.publish(topic, "2")
    assert (list(sent.queues), sent.skipped) == ([strict], [lenient])
    assert client.subscriptions(lenient)[0]["skipped_total"] == 1
    client.purge(lenient, "all")
    with pytest.raises(QueueFull):
        client.publish(topic, "3")
    assert [bodies(client, name) for name in both] == [["1", "2"], []]


def test_a_subscription_is_listed_and_ended_by_its_pattern(client, queue, topic, both):
    strict, lenient = both
    listed = [it for it in client.subscriptions() if it["queue"] in both]
    assert [(it["topic"], it["when_full"]) for it in listed] == [(topic, "refuse"), (queue + ".#", "skip")]
    assert [client.unsubscribe(name, topic) for name in (strict, strict, lenient)] == [True, False, False]
    assert list(client.publish(topic, "x").queues) == [lenient]


@pytest.mark.parametrize("options", [{}, {"key": "k", "keep": 60}])
def test_a_requeue_keeps_the_topic_and_reaches_no_other_queue(client, topic, both, options):
    client.publish(topic, "x", **options)
    copy = client.take(both[0]).requeue()
    assert client.get(both[0], copy).topic == topic
    assert [client.length(name) for name in both] == [1, 1]


def test_an_atomic_block_publishes_with_its_ack_or_does_neither(client, queue, topic, both):
    client.put(queue, "job")
    message = client.take(queue)
    with pytest.raises(NotFound) as refusal, client.atomic() as group:
        group.ack(message)
        group.publish(topic, "lost")
        group.publish("nobody", "lost")
    assert refusal.value.index == 2
    with client.atomic() as group:
        group.ack(message)
        group.publish(topic, "1")
        group.put(queue, "next")
        group.publish_many("nobody", ["lost"], must=False)
        group.publish_many(topic, json=[2, 3])
    assert group.ids == [client.peek(queue)[0].id]
    first, nowhere, more = group.published
    assert nowhere == Published({}, [])
    for name in both:
        assert bodies(client, name) == ["1", "2", "3"]
        assert first.queues[name] + more.queues[name] == [it.id for it in client.peek(name, 9)]


def test_mistakes_are_named_and_store_nothing(client, topic, both):
    with pytest.raises(TypeError, match="unknown option 'dealy'; a publish takes"):
        client.publish(topic, "x", dealy=5)
    with pytest.raises(TypeError, match="json="):
        client.publish(topic, {"order": 9})
    with pytest.raises(TypeError, match="for one, use publish"):
        client.publish_many(topic, "text")
    with pytest.raises(BadRequest) as refusal:
        client.publish_many(topic, messages=[{"body": "x"}, {"body": "x", "priority": 999}])
    assert refusal.value.index == 1
    with pytest.raises(BadRequest, match="when_full"):
        client.subscribe(both[0], topic, when_full="drop")
    assert [client.length(name) for name in both] == [0, 0]


def test_changes_whose_replies_are_dropped_happen_once(connect, proxy, client, queue, topic, both):
    def losing_its_reply(method, *args):
        proxy.drop_reply(to=method.encode())
        return getattr(flaky, method)(*args)

    flaky = connect(proxy.url)
    losing_its_reply("subscribe", queue, topic)
    sent = losing_its_reply("publish", topic, "x")
    assert len(losing_its_reply("subscriptions", queue)) == 1
    assert losing_its_reply("unsubscribe", queue, topic) is True
    assert proxy.dropped_replies == 4
    assert sent.queues == {name: [it.id for it in client.peek(name, 9)] for name in (queue, *both)}


def test_a_publish_across_a_crash_is_stored_once(qd_daemon, connect):
    with Proxy(qd_daemon.port) as proxy:
        client = connect(proxy.url)
        for name in "ab":
            client.subscribe(name, "#")
        proxy.drop_reply(to=b"publish", then=qd_daemon.restart)
        sent = client.publish("orders", "x")
        assert proxy.dropped_replies == 1
        assert sent.queues == {name: [it.id for it in client.peek(name, 9)] for name in "ab"}
