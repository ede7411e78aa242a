"""What became of a message: kept messages, their failures, progress and results."""

import pytest

from qd.settings.config import Limits, Tuning
from tests.protocol.helpers import HOUR, MIB, Queue, bodies, ids, refused
from tests.support.harness import Harness
from tests.support.wire import Wire

STORY = {"keep_ms", "outcome", "taken_at_ms", "ended_at_ms", "failures"}


@pytest.fixture
def kept(harness):
    """A queue that keeps its messages for an hour, on a clock that the test moves."""
    queue = Queue(harness, "kept")
    queue.set(keep_ms=HOUR)
    return queue


def finished(queue, body="b", result=None, **options):
    message_id = queue.put(body, **options)
    queue.settle("ack", queue.take(), result=result)
    return message_id


def test_hello_names_the_feature(wire):
    assert "history" in wire.call("hello", version=1)["features"]


def test_the_story_of_a_message_that_took_three_tries(harness, kept):
    began, long_error = harness.wall_ms, "Traceback " * 40
    message_id = kept.put("welcome", headers={"to": "ada"})
    kept.settle("nack", kept.take(), error=long_error, delay_ms=0)
    kept.take(lease_ms=500)
    harness.advance(500)
    taken = kept.take()
    assert taken["messages"][0]["taken_at_ms"] == began + 500
    harness.advance(70)
    kept.settle("ack", taken, result="sent")
    harness.restart()
    assert kept.get(id=message_id) == {
        "state": "done",
        "message": {
            "id": message_id,
            "body": "welcome",
            "headers": {"to": "ada"},
            "put_at_ms": began,
            "attempt": 3,
            "error": long_error,
            "outcome": "acked",
            "result": "sent",
            "keep_ms": HOUR,
            "taken_at_ms": began + 500,
            "ended_at_ms": began + 570,
            "failures": [
                {"attempt": 1, "at_ms": began, "holder": "harness", "error": long_error},
                {"attempt": 2, "at_ms": began + 500, "holder": "harness", "error": "the lease ran out"},
            ],
        },
    }


def test_a_message_that_is_not_kept_gains_no_field_and_leaves_no_trace(queue):
    message_id = queue.put("b")
    queue.settle("nack", queue.take(), dead=True)
    assert not STORY & queue.message(message_id).keys()
    queue.redrive(all=True)
    taken = queue.take()
    assert taken["messages"][0].keys() == {"id", "body", "attempt", "put_at_ms"}
    assert queue.settle("ack", taken, result="dropped") == 1
    with refused("not_found"):
        queue.get(id=message_id)


ENDS = {
    "ack": ("acked", 1, lambda queue: queue.settle("ack", queue.take())),
    "pop": ("acked", 1, lambda queue: queue.pop()),
    "cancel": ("cancelled", 0, lambda queue: queue.cancel(key="k")),
    "forced cancel": ("cancelled", 1, lambda queue: (queue.take(), queue.cancel(key="k", force=True))),
    "remove": ("cancelled", 0, lambda queue: queue.remove(offset=0)),
    "ttl": ("expired", 0, lambda queue: queue.link.advance(1000)),
    "replace": ("replaced", 0, lambda queue: queue.put("new", key="k", replace=True)),
}


@pytest.mark.parametrize(("outcome", "attempt", "end"), ENDS.values(), ids=ENDS)
def test_each_end_has_its_outcome_until_the_message_lapses(harness, kept, outcome, attempt, end):
    message_id = kept.put("b", key="k", ttl_ms=1000)
    end(kept)
    message = kept.message(message_id)
    assert (message["outcome"], message["attempt"]) == (outcome, attempt)
    assert (message["ended_at_ms"], "taken_at_ms" in message) == (harness.wall_ms, attempt > 0)
    harness.advance(HOUR - 1)
    assert kept.state(message_id) == "done"
    harness.advance(1)
    with refused("not_found"):
        kept.get(id=message_id)


@pytest.mark.parametrize("way", ["bare", "batch", "job", "handed over", "inserted"])
def test_every_way_in_and_out_keeps(harness, kept, way):
    waiting = way == "handed over" and kept.wait()
    kept.put("ahead") if way == "inserted" else None
    args = {"batch": {"bodies": ["b"]}, "job": {"body": "b", "headers": {"a": "b"}}}.get(way, {"body": "b"})
    put = kept.insert(offset=0, **args) if way == "inserted" else harness.call("put", queue=kept.name, **args)
    kept.settle("ack", harness.result(waiting) if waiting else kept.take())
    assert kept.message(put["ids"][0]).keys() >= STORY


def test_keep_ms_is_fixed_at_the_put_and_each_message_lapses_at_its_own_time(harness, kept):
    made = [kept.put("hour"), kept.put("second", keep_ms=1000), kept.put("never", keep_ms=0)]
    kept.set(keep_ms=0)
    kept.put("too late")
    kept.pop(max=4)
    assert ids(kept.peek(state="done", max=9)) == [made[1], made[0]]
    harness.advance(1000)
    assert kept.bodies("done") == ["hour"]


def test_a_steady_stream_lapses_in_few_commits_and_never_early():
    harness = Harness(tuning=Tuning())
    queue = Queue(harness, "q")
    for _ in range(300):
        finished(queue, keep_ms=1000)
        harness.advance(1)
    harness.advance(699)
    commits = harness.writer.totals.commits
    for lapsed in range(1, 400):
        harness.advance(1)
        assert max(0, 300 - lapsed) <= queue.stats()["done"] <= max(0, 400 - lapsed)
    assert queue.stats()["done"] == 0
    assert harness.writer.totals.commits - commits < 300 / 5
    harness.close()


def test_done_messages_are_taken_by_name_alone(kept):
    kept.set(max_messages=2)
    done = [finished(kept, "done", "rs") for _ in range(3)]
    live = kept.fill(["a", "b"])
    assert ids(kept.scan()) == live
    assert ids(kept.scan(state="done")) == done
    assert kept.stats().items() >= {"done": 3, "done_bytes": 18, "bytes": 2}.items()
    assert kept.purge(state="all")["count"] == 2
    assert (kept.stats()["done"], kept.purge(state="done")["count"], kept.stats()["done"]) == (3, 3, 0)


def test_peek_lists_the_newest_first_at_any_offset_and_scan_pages_by_id(kept):
    made = [
        *kept.fill([""] * 200),
        *kept.fill(["a", "bb", "ccc"] * 2),
        *[kept.put("x", priority=n) for n in range(9)],
        *kept.fill("hij"),
    ]
    order = ids(kept.pop(max=1000))[::-1]
    for offset in range(len(made) + 1):
        assert ids(kept.peek(state="done", offset=offset, max=5)) == order[offset : offset + 5]
    found, cursor = [], 0
    while cursor is not None:
        page = kept.scan(state="done", max=2, cursor=cursor)
        found, cursor = found + ids(page), page["cursor"]
    assert found == made


def test_only_the_last_ten_failures_stay_also_through_a_redrive(kept):
    message_id = kept.put("b", max_attempts=12)
    for number in range(1, 13):
        kept.settle("nack", kept.take(), error=f"failure {number}" * number, delay_ms=0)
    dead = kept.message(message_id)
    assert [it["attempt"] for it in dead["failures"]] == list(range(3, 13))
    assert dead["failures"][0]["error"] == "failure 3" * 3
    assert "ended_at_ms" in dead and "outcome" not in dead
    assert "failures" not in kept.peek(state="dead")["messages"][0]
    kept.redrive(all=True)
    revived = kept.message(message_id)
    assert revived["failures"] == dead["failures"] and "ended_at_ms" not in revived


@pytest.mark.parametrize("result", ["", b"", "é", b"\xff\x00", "x" * MIB], ids=lambda it: repr(it[:3]))
def test_a_result_returns_as_it_was_given(queue, result):
    message_id = finished(queue, result=result, keep_ms=HOUR)
    assert queue.message(message_id)["result"] == result
    assert queue.scan(state="done")["messages"][0]["result"] == result


def test_a_result_that_cannot_be_taken_settles_nothing(queue, wire):
    first, _ = queue.fill("ab", keep_ms=HOUR)
    lease = queue.take(max=2)["lease"]
    with refused("bad_request", "exactly one"):
        wire.call("ack", lease=lease, all=True, result="r")
    with refused("bad_request", "exactly one"):
        wire.call("ack", lease=lease, ids=[], result="r")
    with refused("bad_request", "result"):
        wire.call("ack", lease=lease, ids=[first], result={"a": 1})
    with refused("too_large", "result"):
        wire.call("ack", lease=lease, ids=[first], result=bytes(16 * MIB + 1))
    assert queue.counts() == {"leased": 2}


def test_the_largest_result_of_the_largest_body_can_be_read():
    harness = Harness(limits=Limits(body=8000, frame=16_000))
    queue = Queue(harness, "q")
    message = queue.message(finished(queue, bytes(8000), "r" * 8000, keep_ms=HOUR))
    assert (message["result"], "body" in message) == ("r" * 8000, False)
    harness.close()


@pytest.mark.parametrize("value", ["", "40%", "é" * 512], ids=["empty", "short", "longest"])
@pytest.mark.parametrize("keep_ms", [0, HOUR])
def test_progress_belongs_to_one_message_until_its_next_attempt(harness, value, keep_ms):
    queue = Queue(harness, "q")
    made = queue.fill("abc", keep_ms=keep_ms)
    taken = queue.take(max=3)
    harness.call("progress", lease=taken["lease"], id=made[1], value=value)
    harness.restart()
    assert [it.get("progress") for it in queue.peek(state="leased", max=3)["messages"]] == [None, value, None]
    queue.settle("release", taken)
    assert queue.message(made[1])["progress"] == value
    assert not any("progress" in it for it in queue.take(max=3)["messages"])
    assert "progress" not in queue.message(made[1])


def test_progress_needs_the_lease_and_has_a_limit(queue, wire):
    first, second = queue.fill("ab")
    taken = queue.take()
    with refused("lease_lost"):
        wire.call("progress", lease=taken["lease"], id=second, value="1")
    with refused("too_large", "1024"):
        wire.call("progress", lease=taken["lease"], id=first, value="é" * 513)
    queue.settle("ack", taken)
    with refused("lease_lost"):
        wire.call("progress", lease=taken["lease"], id=first, value="1")


def test_get_by_key_finds_the_holder_and_else_the_kept_message_that_was_put_last(kept):
    finished(kept, "first", key="k")
    finished(kept, "other", key="other")
    kept.bury("second", key="k")
    assert (kept.get(key="k")["state"], kept.get(key="k")["message"]["body"]) == ("dead", "second")
    kept.bury("dead, and not kept", key="k", keep_ms=0)
    assert kept.get(key="k")["message"]["body"] == "second"
    finished(kept, "third", key="k")
    finished(kept, "not kept", key="k", keep_ms=0)
    assert kept.get(key="k")["message"]["body"] == "third"
    kept.put("live", key="k")
    assert kept.get(key="k")["state"] == "ready"
    assert bodies(kept.scan(state="done", match={"key": "k"}, bodies=True)) == ["first", "third"]
    assert bodies(kept.scan(match={"key": "k"}, bodies=True)) == ["second", "dead, and not kept", "live"]


def test_a_done_message_cannot_be_changed(kept):
    message_id = finished(kept)
    expected = {"cancelled": False, "state": "done", "attempt": 1, "delivered": True}
    assert kept.cancel(id=message_id, force=True) == expected
    with refused("not_found", "is done"):
        kept.cancel(id=message_id, must=True)
    assert kept.reschedule(id=message_id, delay_ms=0) == {"rescheduled": False, "state": "done"}
    assert kept.redrive(ids=[message_id])["count"] == 0
    assert kept.message(message_id)["outcome"] == "acked"


def test_past_the_budget_the_oldest_go_early(harness, kept):
    kept.set(max_bytes=100)
    kept.fill([f"{n:010}" for n in range(10)])
    kept.pop(max=10)
    finished(kept, "x" * 5, "r" * 20)
    assert kept.bodies("done") == ["x" * 5, *[f"{n:010}" for n in range(9, 2, -1)]]
    kept.set(max_bytes=1000)
    for _ in range(200):
        finished(kept, "y")
    kept.set(max_bytes=3)
    harness.restart()
    assert (kept.stats()["done_bytes"], kept.bodies("done")) == (3, ["y"] * 3)


def test_a_result_beyond_the_whole_budget_still_reaches_its_waiter(harness, kept):
    kept.set(max_bytes=100)
    finished(kept)
    tag = watch(kept, id=kept.put("b"))
    kept.settle("ack", kept.take(), result="r" * 500)
    assert (harness.result(tag)["message"]["result"], kept.stats()["done"]) == ("r" * 500, 1)


def test_a_queue_with_done_messages_is_not_forgotten_until_they_lapse(harness):
    queue = Queue(harness, "q")
    finished(queue, keep_ms=5 * HOUR)
    for _ in range(4):
        harness.advance(HOUR + 1)
    assert queue.stats()["done"] == 1
    for _ in range(3):
        harness.advance(HOUR + 1)
    assert not queue.exists()


def test_delete_keeps_nothing(kept):
    message_id = finished(kept)
    kept.put("live")
    assert kept.delete()["count"] == 1
    kept.set(keep_ms=HOUR)
    with refused("not_found"):
        kept.get(id=message_id)


def test_the_disk_comes_back_unasked_when_they_lapse(harness, kept):
    for _ in range(100):
        finished(kept, bytes(3000), bytes(3000))
    full = harness.call("stats")["disk_bytes"]
    harness.advance(HOUR)
    assert harness.call("stats")["disk_bytes"] < full / 3


# Waiting.


def watch(queue, **target):
    tag = queue.link.send("get", queue=queue.name, wait_ms=HOUR, **target)
    queue.link.call("ping")
    return tag


@pytest.mark.parametrize(("outcome", "_", "end"), ENDS.values(), ids=ENDS)
def test_a_waiting_get_answers_at_each_end_even_if_that_is_kept_for_an_instant(
    harness, kept, outcome, _, end
):
    message_id = kept.put("b", key="k", ttl_ms=1000, keep_ms=1)
    tags = [watch(kept, id=message_id), watch(kept, key="k")]
    assert not harness.caller.replies
    end(kept)
    assert [harness.result(tag)["message"]["outcome"] for tag in tags] == [outcome] * 2


def test_a_waiting_get_sees_an_expiry_that_is_noticed_late(harness, kept):
    tag = watch(kept, id=kept.put("b", ttl_ms=10, keep_ms=10))
    harness.advance(500)
    assert harness.result(tag)["message"]["outcome"] == "expired"
    assert kept.stats()["done"] == 0


def test_a_waiting_get_outlasts_retries_and_answers_at_death(harness, kept):
    made = kept.fill("ab", max_attempts=2)
    tag = watch(kept, id=made[1])
    kept.settle("ack", kept.take())
    kept.settle("nack", kept.take(), delay_ms=0)
    assert not harness.caller.replies
    kept.take(lease_ms=10)
    harness.advance(10)
    assert harness.result(tag)["state"] == "dead"


@pytest.mark.parametrize("how", ["time", "abort"])
def test_a_wait_that_ends_first_gives_the_state_then(harness, kept, how):
    tag = watch(kept, id=kept.put("b"))
    kept.take(lease_ms=2 * HOUR)
    harness.advance(HOUR - 1)
    assert not harness.caller.replies
    harness.advance(1) if how == "time" else harness.call("abort", tag=tag)
    assert harness.result(tag)["state"] == "leased"


@pytest.mark.parametrize("wipe", [lambda it: it.purge(state="ready"), lambda it: it.delete()])
def test_a_wait_for_a_message_that_is_wiped_ends_in_not_found(harness, kept, wipe):
    tag = watch(kept, id=kept.put("b"))
    wipe(kept)
    with refused("not_found"):
        harness.result(tag)


def test_a_wait_for_a_message_that_is_not_kept_fails_at_once(queue):
    dead, live = queue.bury("dead"), queue.put("live")
    with refused("bad_request", "keep_ms"):
        queue.get(id=live, wait_ms=HOUR)
    assert queue.get(id=dead, wait_ms=HOUR)["state"] == "dead"


def test_a_result_reaches_a_waiter_on_another_connection(queue, elsewhere):
    message_id, there = queue.put("b", keep_ms=HOUR), elsewhere()
    tag = watch(there, id=message_id)
    queue.settle("ack", queue.take(), result=b"answer")
    assert there.link.result(tag)["message"]["result"] == b"answer"


def test_waiting_gets_and_takes_share_the_limit_of_a_connection():
    harness = Harness(limits=Limits(waiting=2))
    queue, empty = Queue(harness, "q"), Queue(harness, "empty")
    message_id = queue.put("b", keep_ms=HOUR)
    watch(queue, id=message_id)
    empty.wait()
    with refused("busy"):
        queue.get(id=message_id, wait_ms=HOUR)
    with refused("busy"):
        empty.take(wait_ms=HOUR)
    harness.close()


def test_many_waiters_for_one_large_result_all_get_it(qd_daemon, queue):
    message_id, result = queue.put("b", keep_ms=HOUR), bytes(8 * MIB)
    with Wire(qd_daemon.port) as slow:
        tags = [watch(Queue(slow, queue.name), id=message_id) for _ in range(40)]
        queue.settle("ack", queue.take(), result=result)
        assert queue.stats()["done"] == 1
        assert all(slow.result(tag)["message"]["result"] == result for tag in tags)


def test_a_daemon_that_stops_answers_a_waiting_get(own_daemon):
    with Wire(own_daemon.port) as wire:
        queue = Queue(wire, "q")
        tag = watch(queue, id=queue.put("b", keep_ms=HOUR))
        own_daemon.stop()
        assert wire.result(tag)["state"] == "ready"
