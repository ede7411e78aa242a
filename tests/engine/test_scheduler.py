"""Firing as background work: cold templates, slices, full queues and missing zone data."""

import dataclasses
from contextlib import closing
from zoneinfo import ZoneInfo

import pytest

from qd.writer import scheduler, timetable
from tests.protocol.helpers import HOUR, Queue, bodies, refused
from tests.support.harness import TINY, Harness


def add(queue, name, body="body", **terms):
    return queue.schedule(name=name, body=body, **({"every_ms": HOUR} | terms))


@pytest.fixture
def queue(harness):
    return Queue(harness, "jobs")


def test_a_trigger_of_a_template_too_large_to_cache_keeps_its_place_among_the_requests(harness, queue):
    add(queue, "large", body := "x" * 2 * TINY.cache_bytes)
    harness.restart()
    tags = [
        harness.send("trigger", queue="jobs", name="large", once=[b"client", 1, 1]),
        harness.send("trigger", queue="jobs", name="large", once=[b"client", 1, 1]),
        harness.send("put", queue="jobs", body="after"),
    ]
    first, again, _ = map(harness.result, tags)
    assert first == again
    assert bodies(queue.pop(max=9)) == [body, "after"]


@pytest.mark.parametrize(
    ("op", "args", "expected"),
    [
        ("unschedule", {}, []),
        ("pause_schedule", {"paused": True}, []),
        ("schedule", {"every_ms": HOUR, "body": "new"}, ["new"]),
    ],
)
def test_a_change_while_the_template_is_being_read_counts(harness, queue, monkeypatch, op, args, expected):
    add(queue, "it", "old")
    harness.restart()
    read = harness.writer.scheduler.read

    async def read_with_a_request_between(rows):
        monkeypatch.undo()
        harness.send(op, queue="jobs", name="it", **args)
        return await read(rows)

    monkeypatch.setattr(harness.writer.scheduler, "read", read_with_a_request_between)
    harness.advance(HOUR)
    assert bodies(queue.pop(max=9)) == expected


def test_a_schedule_from_another_log_goes_on_where_it_was_and_is_not_reset_by_its_declaration(harness, queue):
    origin = {"next_at_ms": harness.wall_ms + 5, "paused": True}
    add(queue, "it", origin=origin)
    add(queue, "it")
    add(queue, "it", origin={"next_at_ms": harness.wall_ms + 9})
    assert origin.items() <= queue.schedules()["schedules"][0].items()


def test_a_message_tells_the_time_that_it_stands_for_through_a_retry(harness, queue):
    due = add(queue, "it")["next_at_ms"]
    harness.advance(HOUR)
    queue.settle("nack", queue.take(), delay_ms=7)
    (delayed,) = queue.peek(state="delayed")["messages"]
    assert (delayed["scheduled_at_ms"], delayed["due_at_ms"]) == (due, due + 7)
    harness.advance(7)
    (retried,) = queue.take()["messages"]
    assert retried["due_at_ms"] == due and "scheduled_at_ms" not in retried


def test_a_crowd_fires_in_slices_and_holds_no_other_queue_up(harness, queue):
    for number in range(200):
        add(queue, f"{number:03}")
    add(quiet := Queue(harness, "quiet"), "alone")
    commits = harness.writer.totals.commits
    harness.advance(HOUR)
    crowd = queue.pop(max=999)["messages"]
    assert [it["schedule"] for it in crowd] == [f"{number:03}" for number in range(200)]
    assert harness.writer.totals.commits - commits > 6
    assert quiet.pop()["messages"][0]["id"] < crowd[70]["id"]


def test_a_body_that_can_never_fit_holds_up_no_other_and_costs_nothing_meanwhile(harness, queue):
    queue.set(max_bytes=10)
    add(queue, "a", "far too large for it")
    add(queue, "b", "fits")
    for _ in range(2):
        harness.advance(HOUR)
        assert bodies(queue.pop(max=9)) == ["fits"]
    state = harness.writer.engine.state
    assert queue.stats()["schedule_late_ms"] == HOUR
    assert not state.queues_to_fire and state.wall_alarms.times["jobs"] == harness.wall_ms + HOUR
    queue.set(max_bytes=0)
    assert [it["due_at_ms"] for it in queue.pop(max=9)["messages"]] == [harness.wall_ms]


def test_a_time_that_waits_for_room_while_the_clock_goes_back_waits_for_the_clock_again(harness, queue):
    queue.set(max_messages=1)
    queue.put("in the way")
    due = add(queue, "it")["next_at_ms"]
    harness.advance(HOUR)
    harness.step_wall(-HOUR)
    assert bodies(queue.pop()) + bodies(queue.pop()) == ["in the way"]
    harness.advance(HOUR)
    assert [it["due_at_ms"] for it in queue.pop()["messages"]] == [due]


def test_a_zone_that_this_machine_lacks_is_late_and_stops_nothing_else(harness, queue, monkeypatch, caplog):
    queue.schedule(name="a", body="", cron="@hourly", tz="America/Nuuk")
    add(queue, "b")
    monkeypatch.setattr(timetable, "_zone", lambda _: ZoneInfo("America/Too_New"))
    harness.advance(2 * HOUR)
    assert [it["schedule"] for it in queue.pop(max=9)["messages"]] == ["b"]
    assert queue.stats()["schedule_late_ms"] >= HOUR and "'America/Nuuk' cannot fire" in caplog.text
    assert len(queue.schedules()["schedules"]) == 2
    with refused("bad_request"):
        queue.schedule(name="c", body="", cron="@hourly", tz="America/Nuuk")
    monkeypatch.undo()
    harness.restart()
    assert [it["schedule"] for it in queue.pop(max=9)["messages"]] == ["a"]


def test_a_time_whose_template_the_disk_will_not_give_stays_due_until_it_does(harness, queue, monkeypatch):
    due = add(queue, "it")["next_at_ms"]
    harness.restart()
    failures, read_many = [None] * 5, harness.writer.store.read_many

    async def failing_at_first(refs):
        return [failures.pop()] if failures else await read_many(refs)

    monkeypatch.setattr(harness.writer.store, "read_many", failing_at_first)
    monkeypatch.setattr(scheduler, "LOOK_AGAIN_S", 0)
    harness.advance(HOUR)
    assert not failures
    assert [(it["body"], it["due_at_ms"]) for it in queue.pop(max=9)["messages"]] == [("body", due)]


def test_a_trigger_after_the_clock_went_back_lets_no_new_timing_repeat_a_time(harness, queue):
    due = queue.schedule(name="it", body="", cron="0 * * * *")["next_at_ms"]
    harness.advance(due - harness.wall_ms)
    harness.step_wall(-HOUR // 6)
    queue.trigger(name="it")
    assert queue.schedule(name="it", body="", cron="0 */1 * * *")["next_at_ms"] == due + HOUR


def test_schedules_that_missed_the_same_times_catch_up_in_whole_slices(harness, queue):
    for number in range(96):
        queue.schedule(name=f"{number}", body="", cron="* * * * *")
    commits = harness.writer.totals.commits
    harness.advance(4 * HOUR)
    assert queue.stats()["ready"] == 96 and harness.writer.totals.commits - commits < 24


@pytest.mark.parametrize("nothing", [{"messages": []}, {"bodies": []}])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_an_atomic_may_publish_nothing(harness, names, nothing):
    for name in names:
        harness.call("subscribe", queue=name, topic="it")
    (result,) = harness.call("atomic", ops=[["publish", {"topic": "it", **nothing}]])["results"]
    assert result == {"queues": {name: [] for name in names}, "skipped": []}


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("atomic", {"ops": [["publish", {"topic": "wide", "body": "too large for the last"}]]}),
        ("publish", {"topic": "wide", "body": ""}),
        ("publish", {"topic": ".".join("a" * 128), "body": "", "must": False}),
        ("schedule", {"queue": "jobs", "name": "it", "body": "", "cron": "* 0-59 2 8-14 3 */7"}),
    ],
)
def test_a_pipeline_of_small_requests_that_are_much_work_takes_turns(harness, op, args):
    for number in range(100):
        harness.call("subscribe", queue=f"{number:02}", topic="wide")
    harness.call("subscribe", queue="00", topic="#." * 127 + "z")
    harness.call("configure", queue="99", settings={"max_bytes": 1})
    for _ in range(120):
        harness.send(op, **args)
        if harness.writer.batch_is_full:
            return
    pytest.fail("they all ran in one step")


def test_a_pipeline_that_fills_every_batch_holds_up_neither_firings_nor_checkpoints():
    with closing(Harness(tuning=dataclasses.replace(TINY, batch_weight=8 << 10))) as harness:
        queue = Queue(harness, "jobs")
        add(queue, "it")
        harness.wall_ms += HOUR
        for number in range(300):
            harness.send("schedule", queue="flood", name=f"{number}", body="", cron="@yearly")
        at_the_end = harness.result(harness.send("stats"))
        assert at_the_end["ready"] == 1 and at_the_end["checkpoints"] > 1


def test_an_atomic_whose_topics_would_take_minutes_to_match_is_refused(harness):
    harness.call("subscribe", queue="jobs", topic="#." * 127 + "z")
    with refused("too_large"):
        harness.call(
            "atomic", ops=[["publish", {"topic": ".".join("a" * 128), "body": "", "must": False}]] * 10_000
        )


def test_a_publish_that_is_refused_at_its_last_queue_leaves_no_parcel_behind():
    with closing(Harness(tuning=dataclasses.replace(TINY, checkpoint_bytes=1 << 30))) as harness:
        for name in "abc":
            harness.call("subscribe", queue=name, topic="#")
        harness.call("configure", queue="c", settings={"max_bytes": 1})
        written = harness.writer.totals.log_bytes
        with refused("queue_full"):
            harness.call("publish", topic="it", body="too large for c")
        assert harness.writer.totals.log_bytes == written
