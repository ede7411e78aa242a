"""A put that replaces the holder of its key."""

import pytest

from tests.protocol.helpers import HOUR, Queue, bodies, ids, refused


@pytest.fixture
def queue(harness):
    queue = Queue(harness, "q")
    queue.set(keep_ms=HOUR)
    return queue


def trigger(queue, body, **options):
    return queue.keyed("k", body, replace=True, **options)


def outcome(queue, result):
    return queue.message(result["ids"][0]).get("outcome")


def test_each_trigger_replaces_the_last_and_postpones_the_job(harness, queue):
    first = trigger(queue, "first", delay_ms=100)
    harness.advance(99)
    second = trigger(queue, "second", delay_ms=100)
    assert "replaced" not in first and second["replaced"] == first["ids"][0]
    harness.advance(99)
    assert (outcome(queue, first), queue.counts()) == ("replaced", {"delayed": 1})
    harness.advance(1)
    assert bodies(queue.take(max=9)) == ["second"]


def test_constant_triggers_do_not_postpone_for_ever(harness, queue):
    began, ran_after = harness.wall_ms, []
    for step in range(24):
        trigger(queue, "b", delay_ms=100, max_delay_ms=500)
        if step == 3:
            harness.restart()
        harness.advance(50)
        if queue.pop()["messages"]:
            ran_after.append(harness.wall_ms - began)
    assert ran_after == [500, 1000]


def test_a_delivery_breaks_the_series(harness, queue):
    trigger(queue, "old")
    queue.settle("nack", queue.take(), dead=True)
    harness.advance(HOUR)
    queue.redrive(all=True)
    (new,) = trigger(queue, "new", delay_ms=100, max_delay_ms=500)["ids"]
    assert queue.message(new)["due_at_ms"] == harness.wall_ms + 100


@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.parametrize("ahead", [[], ["ahead"]])
def test_if_both_are_ready_the_new_one_has_the_place(queue, group, ahead):
    queue.fill(ahead, group=group)
    trigger(queue, "old", group=group)
    queue.fill(["behind"], group=group)
    trigger(queue, "new", group=group)
    assert [bodies(queue.pop())[0] for _ in range(len(ahead) + 2)] == [*ahead, "new", "behind"]


def test_it_does_not_overtake_the_members_of_another_group(queue):
    trigger(queue, "old")
    queue.fill(["first", "second"], group="g")
    trigger(queue, "new", group="g")
    assert [bodies(queue.pop())[0] for _ in range(3)] == ["first", "second", "new"]


def test_it_has_the_room_of_the_one_that_it_replaces(queue):
    queue.set(max_messages=1, max_bytes=10)
    trigger(queue, "0123456789")
    trigger(queue, "9876543210")
    with refused("queue_full"):
        trigger(queue, "one too long")
    assert queue.bodies() == ["9876543210"]


def test_a_key_that_only_dedup_holds_does_not_stop_it(queue):
    queue.put("done", key="k", dedup_ms=HOUR)
    queue.pop()
    again = trigger(queue, "again")
    assert again.keys() == {"ids"}
    assert queue.keyed("k") == again | {"duplicate": True}


def test_a_trigger_during_the_run_is_not_lost_and_does_not_run_beside_it(harness, queue):
    running, taken = trigger(queue, "running"), queue.take()
    first, second = trigger(queue, "first"), trigger(queue, "second")
    assert "replaced" not in first and second["replaced"] == first["ids"][0]
    harness.restart()
    assert (queue.counts(), queue.take()["messages"]) == ({"leased": 1, "delayed": 1}, [])
    assert queue.keyed("k") == {"ids": second["ids"], "duplicate": True}
    waiting = queue.wait()
    queue.settle("ack", taken)
    assert (bodies(harness.result(waiting)), outcome(queue, running)) == (["second"], "acked")


def test_a_follow_up_waits_for_its_own_time_too(harness, queue):
    trigger(queue, "running")
    taken = queue.take()
    trigger(queue, "follow-up", delay_ms=100)
    queue.settle("ack", taken)
    harness.advance(99)
    assert queue.counts() == {"delayed": 1}
    harness.advance(1)
    assert queue.bodies() == ["follow-up"]


LETTING_GO = {
    "nack": lambda queue, taken: queue.settle("nack", taken, delay_ms=0),
    "dead": lambda queue, taken: queue.settle("nack", taken, dead=True),
    "release": lambda queue, taken: queue.settle("release", taken),
    "snooze": lambda queue, taken: queue.settle("release", taken, delay_ms=5),
    "lease runs out": lambda queue, taken: queue.link.advance(taken["lease_ms"]),
}


@pytest.mark.parametrize("let_go", LETTING_GO.values(), ids=LETTING_GO)
def test_a_retry_does_not_collide_with_its_queued_twin(queue, let_go):
    running, taken = trigger(queue, "running", group="g"), queue.take()
    trigger(queue, "follow-up", group="g")
    let_go(queue, taken)
    assert (outcome(queue, running), queue.counts(), queue.bodies()) == (
        "replaced",
        {"ready": 1},
        ["follow-up"],
    )


@pytest.mark.parametrize("drop", [lambda it: it.cancel(key="k"), lambda it: it.purge(state="delayed")])
def test_without_its_follow_up_the_running_one_has_its_key_and_its_retry_again(queue, drop):
    running, taken = trigger(queue, "running"), queue.take()
    trigger(queue, "follow-up")
    drop(queue)
    assert queue.keyed("k") == running | {"duplicate": True}
    queue.settle("nack", taken, delay_ms=0)
    assert queue.bodies() == ["running"]


def test_rescheduling_a_follow_up_does_not_free_it(queue):
    trigger(queue, "running")
    taken = queue.take()
    trigger(queue, "follow-up", delay_ms=HOUR)
    assert queue.reschedule(key="k", delay_ms=0) == {"rescheduled": True, "state": "delayed"}
    assert queue.counts() == {"leased": 1, "delayed": 1}
    queue.settle("ack", taken)
    assert queue.bodies() == ["follow-up"]


def test_an_atomic_ack_frees_the_follow_up_ahead_of_its_own_puts(harness, queue):
    trigger(queue, "running")
    taken = queue.take()
    follow_up = trigger(queue, "follow-up")
    ops = [["ack", {"lease": taken["lease"], "all": True}], ["put", {"queue": "q", "body": "next"}]]
    put = harness.call("atomic", ops=ops)["results"][1]
    assert ids(queue.peek(max=9)) == follow_up["ids"] + put["ids"]
    assert queue.message(put["ids"][0])["body"] == "next"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"replace": True}, "`key`"), ({"key": "k", "max_delay_ms": 5}, "`replace`"), ({"replace": 1}, "bool")],
)
def test_options_that_would_do_nothing_are_refused(queue, options, cause):
    with refused("bad_request", cause):
        queue.put("b", **options)
