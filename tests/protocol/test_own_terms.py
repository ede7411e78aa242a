"""Terms that one message has for itself: a snooze, its retries, a new priority, its options in a list."""

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, refused


@pytest.fixture
def queue(harness):
    return Queue(harness, "q")


def put_each(queue, *messages, **options):
    return queue.link.call("put", queue=queue.name, messages=list(messages), **options)


def test_a_snooze_spends_no_attempt_and_stays_first_in_its_group(harness, queue):
    queue.fill(["first", "second"], group="g", max_attempts=1)
    for _ in range(3):
        taken = queue.take()
        assert [(it["body"], it["attempt"]) for it in taken["messages"]] == [("first", 1)]
        queue.settle("release", taken, delay_ms=100)
        harness.advance(99)
        assert queue.take()["messages"] == []
        harness.advance(1)
    assert queue.cancel(id=taken["messages"][0]["id"])["delivered"]


def test_a_snooze_of_no_time_is_a_release(queue):
    queue.fill("ab")
    queue.settle("release", queue.take(), delay_ms=0)
    assert queue.bodies() == ["a", "b"]


@pytest.mark.parametrize(("own", "deliveries"), [(None, 2), (1, 1), (4, 4), (0, 9)])
@pytest.mark.parametrize("failure", ["nack", "timeout"])
def test_max_attempts_of_a_message_overrides_the_queues(harness, queue, own, deliveries, failure):
    queue.set(max_attempts=2)
    queue.put("b", **({} if own is None else {"max_attempts": own}))
    count = 0
    while count < 9 and (taken := queue.take(lease_ms=10))["messages"]:
        count += 1
        queue.settle("nack", taken, delay_ms=0) if failure == "nack" else harness.advance(10)
    assert count == deliveries


def test_backoff_of_a_message_overrides_the_queues(harness, queue):
    message_id = queue.put("b", backoff_ms=40_000, backoff_max_ms=100_000)
    for full in 40_000, 80_000, 100_000:
        queue.settle("nack", queue.take())
        harness.restart()
        assert full * 3 / 4 <= queue.message(message_id)["due_at_ms"] - harness.wall_ms <= full
        harness.advance(full)
    assert queue.message(message_id).items() >= {"backoff_ms": 40_000, "backoff_max_ms": 100_000}.items()


def test_a_new_priority_sorts_a_message_by_its_old_arrival(harness, queue):
    made = queue.fill("abc")
    queue.put("urgent", priority=5)
    assert queue.reschedule(id=made[1], priority=5) == {"rescheduled": True, "state": "ready"}
    harness.restart()
    assert queue.bodies() == ["b", "urgent", "a", "c"]
    queue.reschedule(id=made[1], priority=0)
    assert queue.bodies() == ["urgent", "a", "b", "c"]


def test_a_new_priority_leaves_the_due_time(harness, queue):
    later = queue.put("later", delay_ms=100)
    queue.put("now")
    queue.reschedule(id=later, priority=1)
    harness.advance(99)
    assert queue.bodies() == ["now"]
    harness.advance(1)
    assert queue.bodies() == ["later", "now"]
    with refused("bad_request", "priority"):
        queue.reschedule(id=later)


def test_options_of_each_message_override_those_beside_the_list(harness, queue):
    own = {"body": b"own", "at_ms": harness.wall_ms + 5, "priority": 0, "headers": {}}
    result = put_each(queue, {"body": "shared"}, own, delay_ms=HOUR, priority=3, headers={"a": "b"})
    shared, own = map(queue.message, result["ids"])
    assert (shared["due_at_ms"], shared["priority"], shared["headers"]) == (
        harness.wall_ms + HOUR,
        3,
        {"a": "b"},
    )
    assert (own["due_at_ms"], own.keys() & {"priority", "headers"}) == (harness.wall_ms + 5, set())
    assert put_each(queue) == {"ids": [], "duplicates": []}


def test_duplicates_are_listed_by_position(queue):
    held = queue.put("held", key="held")
    keys = "new", "held", "new", "other"
    result = put_each(queue, *[{"body": str(n), "key": key} for n, key in enumerate(keys)])
    assert (result["duplicates"], result["ids"][1:3]) == ([1, 2], [held, result["ids"][0]])
    assert put_each(queue, {"body": "newer", "key": "held"}, replace=True)["replaced"] == [held]
    assert bodies(queue.take(max=9)) == ["newer", "0", "3"]


@pytest.mark.parametrize(
    ("code", "last"),
    [
        ("queue_full", {"body": "x" * 9}),
        ("bad_request", {"body": "x", "dealy_ms": 5}),
        ("bad_request", {"priority": 1}),
        ("bad_request", {"body": "x", "replace": True}),
        ("bad_request", {"body": "x", "queue": "another"}),
        ("bad_request", "a body"),
    ],
)
def test_one_refused_message_stores_none_and_is_named(queue, code, last):
    queue.set(max_bytes=10)
    queue.put("old", key="k")
    with refused(code) as caught:
        put_each(queue, {"body": "new", "key": "k", "replace": True}, last)
    assert (caught.value.error["index"], queue.bodies()) == (1, ["old"])


def test_a_message_can_opt_out_of_the_debounce_beside_the_list(queue):
    held = queue.put("held", key="k")
    result = put_each(queue, {"body": "b", "key": "k", "replace": False}, replace=True, max_delay_ms=5)
    assert result == {"ids": [held], "duplicates": [0]}


def test_shared_headers_count_for_each_message(harness, queue):
    put = {"queue": "q", "messages": [{"body": ""}] * 300, "headers": {"h": "x" * 60_000}}
    with refused("too_large", "headers"):
        put_each(queue, *put["messages"] * 2, headers=put["headers"])
    with refused("too_large", "headers"):
        harness.call("atomic", ops=[["put", put]] * 2)


def test_messages_count_towards_the_limit_of_an_atomic(harness):
    half = ["put", {"queue": "q", "messages": [{"body": ""}] * 5001}]
    with refused("too_large"):
        harness.call("atomic", ops=[half, half])
