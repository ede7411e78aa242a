"""`origin` makes the copy of a published or scheduled message, or of a schedule."""

import pytest

from tests.protocol.helpers import HOUR, refused

TOPIC, SCHEDULE = {"topic": "orders.paid"}, {"schedule": "nightly", "due_at_ms": 1_700_000_000_000}


@pytest.mark.parametrize("origin", [TOPIC, SCHEDULE], ids=["topic", "schedule"])
def test_message_carries_its_origin_however_it_is_put(harness, jobs, origin):
    args = {"queue": "jobs", "body": "b", "origin": origin}
    harness.call("put", **args)
    harness.call("put", **args, key="k", headers={"a": "b"}, once=["client", 1, 1])
    harness.call("atomic", ops=[["put", args]])
    jobs.fill("bb", origin=origin)
    harness.call("put", queue="jobs", messages=[{"body": "b", "origin": origin}, {"body": "plain"}])
    for disturb in harness.restart, harness.checkpoint, harness.restart:
        disturb()
        *copies, plain = jobs.peek(max=9)["messages"]
        assert [it.items() >= origin.items() for it in copies] == [True] * 6
        assert plain.keys() == {"id", "body", "attempt", "put_at_ms"}


def test_origin_of_a_message_overrides_that_beside_the_list(harness, jobs):
    harness.call("put", queue="jobs", messages=[{"body": ""}, {"body": "", "origin": SCHEDULE}], origin=TOPIC)
    found = [(it.get("topic"), it.get("schedule")) for it in jobs.pop(max=9)["messages"]]
    assert found == [("orders.paid", None), (None, "nightly")]


def test_origin_reaches_no_subscriber_and_no_schedule(jobs):
    jobs.subscribe(topic="#")
    jobs.plan("nightly")
    before = jobs.planned("nightly")
    jobs.put("b", origin=TOPIC)
    jobs.put("b", origin=SCHEDULE)
    assert (jobs.counts(), jobs.planned("nightly")) == ({"ready": 2}, before)


def test_time_that_it_stands_for_delays_nothing_and_shows_once_it_is_not_delayed(harness, jobs):
    future = harness.wall_ms + 5 * HOUR
    jobs.put("b", origin=SCHEDULE | {"due_at_ms": future})
    delayed = jobs.put("b", origin=SCHEDULE, delay_ms=HOUR)
    assert (jobs.fired(), jobs.message(delayed)["due_at_ms"]) == ([future], harness.wall_ms + HOUR)
    harness.advance(HOUR)
    assert jobs.fired() == [SCHEDULE["due_at_ms"]]


@pytest.mark.parametrize(
    ("origin", "cause"),
    [
        *(({"topic": value}, "topic") for value in (1, "", "a\nb", "x" * 256)),
        *((SCHEDULE | {"schedule": value}, "schedule") for value in (1, "", None)),
        *((SCHEDULE | {"due_at_ms": value}, "due_at_ms") for value in (1_700_000_000, "1", None)),
        ({"queue": "a"}, "queue"),
        (TOPIC | SCHEDULE, "topic"),
    ],
    ids=lambda it: str(it)[:60],
)
def test_wrong_origin_of_a_message_is_refused(jobs, origin, cause):
    with refused("bad_request", cause):
        jobs.put("b", origin=origin)
    assert not jobs.exists()


@pytest.mark.parametrize("paused", [False, True])
def test_schedule_goes_on_from_its_origin_and_a_repeat_does_not_go_back_there(harness, jobs, paused):
    origin = {"next_at_ms": harness.wall_ms + 1234, "paused": paused}
    assert jobs.plan(every_ms=HOUR, origin=origin) == jobs.plan(every_ms=HOUR) == origin["next_at_ms"]
    harness.advance(1234)
    assert jobs.fired() == [harness.wall_ms] * (not paused)
    assert jobs.plan(every_ms=HOUR, origin=origin | {"paused": not paused}) == harness.wall_ms + HOUR
    assert (jobs.fired(), jobs.planned()["paused"]) == ([], paused)


@pytest.mark.parametrize("wrong", [{"next_at_ms": 1}, {"paused": 1}, {"last_id": 1}], ids=str)
def test_wrong_origin_of_a_schedule_is_refused(harness, jobs, wrong):
    with refused("bad_request", *wrong):
        jobs.plan(origin={"next_at_ms": harness.wall_ms, "paused": False} | wrong)
    assert not jobs.exists()


def test_each_of_a_delayed_batch_shows_both_its_times_however_it_is_read(harness, jobs):
    ids = harness.call("put", queue="jobs", bodies=list("abc"), origin=SCHEDULE, delay_ms=HOUR)["ids"]
    seen = [jobs.message(it) for it in ids]
    seen += [jobs.peek(state="delayed", offset=offset)["messages"][0] for offset in range(3)]
    seen += [harness.call("scan", queue="jobs", cursor=it, max=1)["messages"][0] for it in ids]
    times = [(it["due_at_ms"], it.get("scheduled_at_ms")) for it in seen]
    assert times == [(harness.wall_ms + HOUR, SCHEDULE["due_at_ms"])] * 9
