import pickle
from datetime import UTC, datetime, timedelta

import pytest

from qd_client import BadRequest, Duplicate, LeaseLost, NotFound, QueueFull, TooLarge, UnknownOp
from tests.languages.peer import Peer


def bodies(messages):
    return [message.body for message in messages]


@pytest.mark.parametrize("body", [b"", "", b"\xff\x00", "žluť", b"x" * 3_000_000], ids=lambda b: repr(b[:4]))
def test_a_body_comes_back_as_it_was_put(client, queue, body):
    message_id = client.put(queue, body)
    message = client.take(queue)
    assert (message.id, message.body, message.queue, message.attempt) == (message_id, body, queue, 1)
    message.ack()
    assert client.take(queue) is None
    with pytest.raises(LeaseLost):
        message.ack()


def test_json_and_options_travel_with_the_message(client, queue):
    client.put(queue, json=None)
    client.put(queue, json={"a": [1]}, headers={"h": "v"}, priority=3, group="g", key="k", ttl=60)
    client.put_many(queue, json=[1, "two"])
    first, *rest = client.pop_many(queue, 10)
    assert (first.json(), first.headers) == ({"a": [1]}, {"h": "v"})
    assert (first.priority, first.group, first.key) == (3, "g", "k")
    assert [message.json() for message in rest] == [None, 1, "two"]
    assert client.pop(queue) is None


def test_times_are_seconds_timedeltas_or_datetimes(client, queue):
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    for when in [{"delay": 3600}, {"delay": timedelta(hours=1)}, {"at": due}, {"at": due.timestamp()}]:
        message = client.get(queue, client.put(queue, "x", **when))
        assert message.state == "delayed"
        assert abs(message.due_at - due) < timedelta(minutes=1)
    assert client.reschedule(queue, message.id, delay=0)
    assert client.length(queue) == 1
    assert client.configure(queue, ttl=0.0001, lease=timedelta(minutes=1))["ttl_ms"] == 1


def test_mistakes_are_named_and_store_nothing(client, queue):
    for error, words, call in [
        (TypeError, "dealy", lambda: client.put(queue, "x", dealy=5)),
        (TypeError, "either", lambda: client.put(queue)),
        (TypeError, "either", lambda: client.put(queue, "x", json=1)),
        (TypeError, "list of messages", lambda: client.put_many(queue, "abc")),
        (TypeError, "duration", lambda: client.put(queue, "x", delay="5s")),
        (ValueError, "time zone", lambda: client.put(queue, "x", at=datetime(2040, 1, 1))),
        (TypeError, "duration", lambda: client.take(queue, wait=None)),
        (TypeError, "as json=", lambda: client.put(queue, {"a": 1})),
        (TypeError, "as json=", lambda: client.put_many(queue, [{"a": 1}])),
        (BadRequest, "body", lambda: client.put(queue, 5)),
        (BadRequest, "cannot send", lambda: client.put(queue, object())),
        (TooLarge, "send less", lambda: client.put_many(queue, [bytes(1 << 20)] * 33)),
        (UnknownOp, "nonsense", lambda: client.call("nonsense")),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert client.put_many(queue, []) == []
    assert client.length(queue) == 0


def test_a_batch_settles_whatever_is_still_open(client, queue):
    ids = client.put_many(queue, (str(n) for n in range(3)))
    batch = client.take_many([queue + "-empty", queue], 10)
    assert [message.id for message in batch] == ids
    batch[1].release()
    batch.extend(60)
    batch.ack()
    assert bodies(client.pop_many(queue, 10)) == ["1"]
    with client.take_many(queue, 10) as empty:
        assert not empty
        empty.ack()


def test_with_acks_on_success_and_nacks_on_an_exception(client, queue):
    client.configure(queue, max_attempts=1)
    client.put_many(queue, ["good", "settled early", "bad", "interrupted"])
    with client.take(queue):
        pass
    with client.take(queue) as message:
        message.ack()
    with pytest.raises(ValueError), client.take(queue):
        raise ValueError("no \udcff")
    with pytest.raises(KeyboardInterrupt), client.take(queue):
        raise KeyboardInterrupt
    assert [(m.body, m.error) for m in client.peek(queue, 9, state="dead")] == [
        ("bad", r"ValueError: no \udcff")
    ]
    assert [(m.body, m.attempt) for m in client.peek(queue, 9)] == [("interrupted", 0)]
    assert client.stats(queue)["leased"] == 0
    assert client.redrive(queue, []) == 0
    assert client.redrive(queue, all=True) == 1


def test_a_lost_lease_does_not_hide_the_handlers_exception(client, queue):
    client.put(queue, "x")
    with pytest.raises(ZeroDivisionError), client.take(queue) as message:
        client.cancel(queue, message.id, force=True)
        raise ZeroDivisionError


@pytest.mark.parametrize("options", [{}, {"key": "k", "dedup": 600}])
def test_release_reads_it_again_and_requeue_sends_it_to_the_back(client, queue, options):
    client.configure(queue, max_messages=2)
    client.put(queue, "first", headers={"h": "v"}, **options)
    client.put(queue, "second")
    client.take(queue).release()
    with client.take(queue) as message:
        assert (message.body, message.attempt) == ("first", 1)
        copy = message.requeue()
    second, first = client.peek(queue, 9)
    assert (second.body, first.id, first.headers, first.key) == (
        "second",
        copy,
        {"h": "v"},
        options.get("key"),
    )


def test_atomic_lands_whole_or_not_at_all(client, queue):
    client.put(queue, "job")
    client.configure(queue + "-next", max_messages=2)
    with client.take(queue) as message:
        with pytest.raises(ZeroDivisionError), client.atomic() as group:
            group.ack(message)
            raise ZeroDivisionError
        with pytest.raises(QueueFull) as refused, client.atomic() as group:
            group.ack(message)
            group.put_many(queue + "-next", ["a", "b", "c"])
        assert refused.value.index == 1
        with client.atomic() as group:
            group.ack(message)
            group.put(queue + "-next", "a")
            group.put(queue + "-next", json="b")
    assert [m.id for m in client.peek(queue + "-next", 9)] == group.ids
    assert client.stats(queue)["leased"] == 0
    with pytest.raises(RuntimeError, match="has ended"):
        group.put(queue, "late")


def test_cancel_says_who_won(client, queue):
    message_id = client.put(queue, "x", key="k")
    assert client.put(queue, "again", key="k") == message_id
    client.take(queue)
    lost = client.cancel(queue, key="k")
    assert not lost and (lost.state, lost.attempt) == ("leased", 1)
    assert client.cancel(queue, key="k", force=True)
    with pytest.raises(NotFound):
        client.get(queue, message_id)


def test_editing_listing_and_scanning(client, queue):
    client.put_many(queue, ["a", "c", "d"])
    client.insert(queue, 1, "b", headers={"h": "v"})
    assert bodies(client.remove(queue, 2)) == ["c"]
    assert bodies(client.peek(queue, 9, offset=1)) == ["b", "d"]
    assert bodies(client.scan(queue, headers={"h": "v"}, bodies=True)) == ["b"]
    assert client.purge(queue, "ready") == 3
    ids = client.put_many(queue + "-long", ["x"] * 2500)
    assert [message.id for message in client.scan(queue + "-long")] == ids
    assert [(row["name"], row["ready"]) for row in client.queues(queue)] == [
        (queue, 0),
        (queue + "-long", 2500),
    ]
    assert client.delete(queue + "-long") == 2500
    assert client.compact() >= 0


def test_hello_gives_the_limits(client):
    assert client.hello()["limits"]["messages"] == 10_000


def test_put_tells_a_duplicate_on_request(client, queue):
    first = client.put(queue, "x", key="k", raise_on_duplicate=True)
    with pytest.raises(Duplicate) as duplicate:
        client.put(queue, "again", key="k", raise_on_duplicate=True)
    assert pickle.loads(pickle.dumps(duplicate.value)).id == first
    assert type(first) is int and client.length(queue) == 1


def test_a_cancellation_is_still_a_tuple_of_three(client, queue):
    result = pickle.loads(pickle.dumps(client.cancel(queue, client.put(queue, "x"))))
    assert result == (True, "ready", 0)
    assert (result.undone, result.delivered) == (True, False)


def test_no_undo_is_claimed_where_the_daemon_does_not_say(connect):
    with Peer(lambda op, args: {"cancelled": True, "state": "ready", "attempt": 0}) as old:
        result = connect(old.address).cancel("q", key="k")
    assert result and (result.undone, result.delivered) == (False, None)
