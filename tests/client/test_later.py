"""Later, again, instead: snoozing, a message's own settings, messages that differ, and debounce."""

from datetime import UTC, datetime, timedelta

import pytest

from qd_client import BadRequest, QueueFull


def seconds_until_due(message):
    return (message.due_at - datetime.now(UTC)).total_seconds()


def test_a_snooze_spends_no_attempt(client, queue):
    job = client.put(queue, "x", max_attempts=1)
    with client.take(queue) as message:
        message.release(delay=timedelta(minutes=10))
    assert 500 < seconds_until_due(client.get(queue, job)) <= 600
    client.reschedule(queue, job, delay=0)
    client.take_many(queue, 9).release(delay=0.01)
    assert client.take(queue, wait=30).attempt == 1


def test_a_message_overrides_its_queues_retries(client, queue):
    job = client.put(queue, "x", max_attempts=2, backoff=3600, backoff_max=600)
    client.take(queue).nack()
    assert 400 < seconds_until_due(client.get(queue, job)) <= 600
    client.reschedule(queue, job, delay=0)
    client.take(queue).nack()
    assert client.get(queue, job).state == "dead"


def test_reschedule_changes_a_priority_without_a_time(client, queue):
    _, urgent = client.put_many(queue, ["usual", "urgent"])
    assert client.reschedule(queue, urgent, priority=9)
    assert [(it.body, it.priority) for it in client.peek(queue, 9)] == [("urgent", 9), ("usual", 0)]


def test_messages_have_options_of_their_own_over_those_of_the_call(client, queue):
    messages = [{"body": b"a"}, {"json": None, "priority": 0, "keep": 5}, {"body": "", "delay": 600}]
    ids = client.put_many(queue, messages=iter(messages), priority=3, keep=60)
    stored = [client.get(queue, job) for job in ids]
    assert [(it.body, it.priority, it.keep.seconds, it.state) for it in stored] == [
        (b"a", 3, 60, "ready"),
        ("null", 0, 5, "ready"),
        ("", 3, 60, "delayed"),
    ]
    assert (ids.duplicates, ids.replaced, messages[0]) == ([], [], {"body": b"a"})


def test_the_ids_tell_what_was_replaced_and_what_was_a_duplicate(connect, proxy, client, queue):
    old, held = client.put(queue, "old", key="a"), client.put(queue, "held", key="b")
    messages = [{"body": "new", "key": "a"}, {"body": "twin", "key": "b", "replace": False}]
    proxy.drop_reply(to=b"put")
    ids = connect(proxy.url).put_many(queue, messages=messages, replace=True)
    assert (proxy.dropped_replies, ids.replaced, ids.duplicates, ids[1]) == (1, [old], [1], held)
    assert [it.body for it in client.peek(queue, 9)] == ["new", "held"]


def test_no_messages_are_no_request(connect):
    ids = connect("qd+unix:///dev/null", retry_for=0).put_many("q", messages=[])
    assert (ids, ids.duplicates, ids.replaced) == ([], [], [])


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        ("text", "is a dict"),
        ({"key": "k"}, "either a body or json"),
        ({"body": "x", "json": 1}, "either a body or json"),
        ({"body": {"to": "ada"}}, "json="),
        ({"body": "x", "delay_ms": 5}, "unknown option 'delay_ms'"),
        ({"body": "x", "keep": "1h"}, "duration"),
    ],
)
def test_one_misused_message_is_named_and_stops_them_all(client, queue, bad, text):
    with pytest.raises(TypeError, match=text) as raised:
        client.put_many(queue, messages=[{"body": "good"}, bad])
    assert (raised.value.__notes__, client.length(queue)) == (["in messages[1]"], 0)


def test_one_refused_message_is_named_and_stops_them_all(client, queue):
    with pytest.raises(BadRequest) as raised:
        client.put_many(queue, messages=[{"body": "good"}, {"body": "x", "priority": 256}])
    assert raised.value.index == 1
    client.configure(queue, max_messages=1)
    with pytest.raises(QueueFull):
        client.put_many(queue, messages=[{"body": "a"}, {"body": "b"}])
    with pytest.raises(TypeError, match="either"):
        client.put_many(queue, ["a"], messages=[{"body": "b"}])
    assert client.length(queue) == 0


def test_an_atomic_group_puts_messages(client, queue):
    with client.atomic() as group:
        group.put_many(queue, messages=[])
        group.put_many(queue, messages=[{"json": 1, "key": "k"}, {"json": 2, "key": "k"}])
    assert (group.ids, group.results[0]["duplicates"]) == ([client.get(queue, key="k").id] * 2, [1])


def test_constant_edits_leave_one_job_that_max_delay_keeps_near(client, queue):
    for draft in range(5):
        last = client.put(queue, json=draft, key="page", replace=True, delay=3600, max_delay=60)
    [waiting] = client.scan(queue, bodies=True)
    assert (waiting.id, waiting.json()) == (last, 4)
    assert 0 < seconds_until_due(waiting) <= 60
