"""When a schedule fires, and when it does not: downtime, clock steps, overlap, and no room."""

from contextlib import closing

import pytest

from tests.protocol.helpers import DAY, HOUR, MINUTE, Queue, be_down_for, refused, set_clock
from tests.support.harness import Harness
from tests.support.memory_disk import MemoryDisk

each_timing = pytest.mark.parametrize("timing", [{"every_ms": HOUR}, {"cron": "@hourly"}], ids=str)


def hourly(queue, timing, **terms):
    """The harness starts on the hour, so both timings have the same times. Returns the first."""
    return queue.plan(start_at_ms=queue.link.wall_ms + HOUR, **timing, **terms)


@each_timing
def test_it_fires_at_its_time_and_never_drifts(harness, jobs, timing):
    first = hourly(jobs, timing)
    for number, late_ms in enumerate([0, 1, 999, 59 * MINUTE, 0]):
        set_clock(harness, (at := first + number * HOUR) - 1)
        assert jobs.fired() == []
        harness.advance(1 + late_ms)
        assert jobs.fired() == [at]
        assert (
            jobs.planned().items() >= {"last_at_ms": at, "next_at_ms": at + HOUR, "skipped_total": 0}.items()
        )


@pytest.mark.parametrize("checkpoint", [False, True], ids=["replayed", "from a checkpoint"])
def test_restarts_do_not_reset_a_long_interval_unlike_in_river_and_bullmq(harness, jobs, checkpoint):
    first = jobs.plan(every_ms=7 * DAY)
    for _ in range(14):
        if checkpoint:
            harness.checkpoint()
        harness.advance(DAY - MINUTE)
        be_down_for(harness, MINUTE)
        jobs.plan(every_ms=7 * DAY)
    assert jobs.fired() == [first, first + 7 * DAY]


@each_timing
@pytest.mark.parametrize("pass_time", [be_down_for, Harness.step_wall], ids=["downtime", "clock step"])
def test_downtime_ends_in_one_message_and_no_flood_unlike_in_river_and_bullmq(
    harness, jobs, timing, pass_time
):
    first = hourly(jobs, timing)
    pass_time(harness, 100 * HOUR + 30 * MINUTE)
    harness.restart()
    assert jobs.fired() == [first + 99 * HOUR]
    assert jobs.planned().items() >= {"next_at_ms": first + 100 * HOUR, "skipped_total": 99}.items()


@each_timing
@pytest.mark.parametrize(("late_ms", "fires"), [(0, True), (MINUTE, True), (MINUTE + 1, False)])
def test_missed_skip_fires_nothing_that_is_over_a_minute_late(harness, jobs, timing, late_ms, fires):
    first = hourly(jobs, timing, missed="skip")
    be_down_for(harness, 3 * HOUR + late_ms)
    assert jobs.fired() == [first + 2 * HOUR] * fires
    assert jobs.planned().items() >= {"next_at_ms": first + 3 * HOUR, "skipped_total": 3 - fires}.items()
    assert (jobs.planned()["last_id"] is not None) == fires


@pytest.mark.parametrize(("missed", "fires"), [("once", True), ("skip", False)])
def test_interval_that_started_in_the_past_begins_with_its_latest_time(harness, jobs, missed, fires):
    latest = harness.wall_ms - 10 * MINUTE
    for _ in range(2):
        jobs.plan(every_ms=HOUR, start_at_ms=latest - 1000 * HOUR, missed=missed)
    assert jobs.fired() == [latest] * fires
    assert jobs.planned().items() >= {"next_at_ms": latest + HOUR, "skipped_total": 0}.items()


@each_timing
def test_clock_that_goes_back_repeats_no_time(harness, jobs, timing):
    first = hourly(jobs, timing)
    harness.advance(HOUR)
    harness.advance(HOUR)
    harness.step_wall(-90 * MINUTE)
    for disturb in harness.settle, harness.restart, harness.checkpoint, harness.restart, harness.settle:
        disturb()
        jobs.pause_schedule(name="tick", paused=True)
        jobs.pause_schedule(name="tick", paused=False)
        harness.advance(30 * MINUTE)
    assert jobs.fired() == [first, first + HOUR, first + 2 * HOUR]


def test_message_keeps_its_schedule_and_its_time_through_every_attempt(harness, jobs):
    at = jobs.plan(every_ms=DAY, keep_ms=HOUR)
    be_down_for(harness, DAY + MINUTE)
    own, message_id = {"schedule": "tick", "due_at_ms": at}.items(), jobs.planned()["last_id"]

    def take():
        taken = jobs.take(lease_ms=1000)
        assert taken["messages"][0].items() >= own and "scheduled_at_ms" not in taken["messages"][0]
        return taken

    jobs.settle("nack", take(), delay_ms=500)
    assert jobs.message(message_id)["scheduled_at_ms"] == at
    assert (
        jobs.message(message_id).items() >= {"schedule": "tick", "due_at_ms": harness.wall_ms + 500}.items()
    )
    harness.advance(500)
    take()
    harness.advance(1000)
    jobs.settle("nack", take(), dead=True)
    assert jobs.scan(state="dead")["messages"][0].items() >= own
    harness.checkpoint()
    harness.restart()
    jobs.redrive(all=True)
    jobs.settle("ack", take())
    assert jobs.state(message_id) == "done" and jobs.message(message_id).items() >= own


LAST_MESSAGE = {
    "ready": (True, lambda queue: None),
    "leased": (True, lambda queue: queue.take(lease_ms=DAY)),
    "delayed": (True, lambda queue: queue.settle("nack", queue.take(), delay_ms=DAY)),
    "redriven": (
        True,
        lambda queue: (queue.settle("nack", queue.take(), dead=True), queue.redrive(all=True)),
    ),
    "dead": (False, lambda queue: queue.settle("nack", queue.take(), dead=True)),
    "acked": (False, lambda queue: queue.settle("ack", queue.take())),
    "cancelled": (False, lambda queue: queue.cancel(id=queue.planned()["last_id"])),
    "purged": (False, lambda queue: queue.purge(state="all")),
}


@pytest.mark.parametrize("terms", [{}, {"keep_ms": DAY, "group": "g", "tenant": "t", "priority": 3}], ids=len)
@pytest.mark.parametrize("state", LAST_MESSAGE)
def test_overlap_skip_passes_a_time_over_while_the_last_message_is_live(harness, jobs, state, terms):
    skips, bring_about = LAST_MESSAGE[state]
    first = jobs.plan(overlap="skip", **terms)
    harness.advance(MINUTE)
    bring_about(jobs)
    jobs.put("another's", delay_ms=DAY)
    be_down_for(harness, MINUTE)
    last = first if skips else first + MINUTE
    row = {"last_at_ms": last, "next_at_ms": first + 2 * MINUTE, "skipped_total": int(skips)}
    assert jobs.planned().items() >= row.items()
    assert jobs.stats().items() >= {"put_total": 3 - skips, "schedule_skipped_total": int(skips)}.items()


def test_skipped_time_does_not_fire_when_the_overlap_ends(harness, jobs):
    first = jobs.plan(overlap="skip")
    harness.advance(MINUTE)
    harness.advance(MINUTE)
    assert (jobs.fired(), jobs.fired()) == ([first], [])
    harness.advance(MINUTE)
    assert jobs.fired() == [first + 2 * MINUTE]


WAYS_TO_ROOM = {
    "pop": lambda queue: queue.pop(),
    "ack": lambda queue: queue.settle("ack", queue.take()),
    "purge": lambda queue: queue.purge(state="all"),
    "cancel": lambda queue: queue.cancel(key="filler"),
    "expiry": lambda queue: queue.link.advance(MINUTE),
    "configure": lambda queue: queue.set(max_messages=0, max_bytes=0),
}


@pytest.mark.parametrize("limit", ["max_messages", "max_bytes"])
@pytest.mark.parametrize("way", WAYS_TO_ROOM)
def test_time_stays_due_in_a_full_queue_and_fires_once_there_is_room(harness, jobs, way, limit):
    first = jobs.plan(every_ms=HOUR)
    jobs.set(**{limit: 1})
    jobs.put("x", key="filler", ttl_ms=3 * HOUR + MINUTE)
    harness.advance(HOUR)
    be_down_for(harness, 2 * HOUR)
    assert jobs.planned().items() >= {"next_at_ms": first, "last_id": None}.items()
    assert jobs.stats()["schedule_late_ms"] == harness.call("stats")["schedule_late_ms"] == 2 * HOUR
    WAYS_TO_ROOM[way](jobs)
    assert [at for at in jobs.fired() if at] == [first + 2 * HOUR]
    assert jobs.stats().items() >= {"schedule_late_ms": 0, "schedule_skipped_total": 2}.items()


def test_time_that_waited_over_a_minute_for_room_is_missed(harness, jobs):
    first = jobs.plan(every_ms=HOUR, missed="skip")
    jobs.set(max_messages=1)
    jobs.put("x")
    harness.advance(HOUR)
    harness.advance(MINUTE + 1)
    assert (jobs.fired("body"), jobs.fired()) == (["x"], [])
    assert jobs.planned().items() >= {"next_at_ms": first + HOUR, "skipped_total": 1}.items()


def test_waiting_for_room_writes_nothing_and_holds_no_other_queue_up(harness, jobs):
    jobs.plan()
    jobs.set(max_messages=1)
    jobs.put("x")
    other = Queue(harness, "other")
    at = other.plan(every_ms=HOUR)
    harness.advance(2 * MINUTE)
    written = harness.call("stats")["log_bytes"]
    for _ in range(10):
        harness.advance(MINUTE)
    assert harness.call("stats")["log_bytes"] == written
    set_clock(harness, at)
    assert other.fired() == [at]


def test_schedules_of_a_queue_get_room_by_time_and_then_name(harness, jobs):
    jobs.set(max_messages=1)
    for name, after_ms in ("a", 3), ("d", 2), ("c", 2), ("e", 1), ("b", 2):
        jobs.plan(name, every_ms=DAY, start_at_ms=harness.wall_ms + after_ms)
    harness.advance(3)
    assert [jobs.fired("schedule") for _ in range(6)] == [["e"], ["b"], ["c"], ["d"], ["a"], []]


def test_body_that_does_not_fit_holds_no_other_schedule_up(harness, jobs):
    jobs.set(max_bytes=10)
    for number in range(63):
        jobs.plan(f"large-{number}", body="x" * 11)
    jobs.plan("small")
    for _ in range(2):
        harness.advance(MINUTE)
        assert jobs.fired("schedule") == ["small"]
    assert jobs.stats()["schedule_late_ms"] == MINUTE


def test_full_disk_keeps_the_time_due_and_lets_schedules_be_stopped():
    with closing(Harness(MemoryDisk(capacity=600 << 10))) as harness:
        jobs, filler = Queue(harness, "jobs"), Queue(harness, "filler")
        for name in "tick", "paused", "removed":
            first = jobs.plan(name, body=bytes(4000), every_ms=HOUR)
        with refused("disk_full"):
            while True:
                filler.put(bytes(1000))
        for refusable in lambda: jobs.trigger(name="tick"), lambda: jobs.plan("new", body=bytes(4000)):
            with refused("disk_full"):
                refusable()
        jobs.pause_schedule(name="paused", paused=True)
        jobs.unschedule(name="removed")
        harness.advance(2 * HOUR)
        assert (jobs.counts(), jobs.stats()["schedule_late_ms"]) == ({}, HOUR)
        filler.delete()
        for _ in range(10):
            harness.advance(1000)
        assert jobs.fired() == [first + HOUR]


def test_many_that_are_due_together_each_fire_once_from_a_cold_start(harness):
    queues, names = [Queue(harness, name) for name in "abc"], [f"{number:02}" for number in range(40)]
    for queue in queues:
        for name in names:
            queue.plan(name, body=name * 100)
    harness.checkpoint()
    be_down_for(harness, MINUTE)
    harness.restart()
    assert [queue.fired("body") for queue in queues] == [[name * 100 for name in names]] * 3


def test_body_outlives_compaction_and_the_messages_made_from_it(harness, jobs):
    jobs.plan(body="old" * 100)
    harness.advance(MINUTE)
    jobs.plan(body="new" * 100, headers={"a": "b"})
    churn = Queue(harness, "churn")
    for _ in range(3):
        churn.fill([bytes(1000)] * 100)
        churn.delete()
        harness.call("compact")
        assert harness.call("stats")["moved_bytes"]
        be_down_for(harness, MINUTE)
    assert jobs.fired("body") == ["old" * 100] + ["new" * 100] * 3
    harness.call("compact")
    be_down_for(harness, MINUTE)
    assert jobs.fired("headers") == [{"a": "b"}]


def test_damaged_body_makes_dead_letters_until_the_schedule_is_sent_again(harness, jobs):
    terms = {"body": b"precious" * 10, "headers": {"a": "b"}}
    jobs.plan(**terms)
    harness.checkpoint()
    harness.stop()
    for content in harness.disk.files.values():
        content[:] = content.replace(b"precious", b"precioux")
    harness.start()
    row = jobs.planned()
    assert row["damaged"] is True and not row.keys() & terms.keys()
    harness.advance(MINUTE)
    assert (jobs.fired(), jobs.counts()) == ([], {"dead": 1})
    assert jobs.peek(state="dead")["messages"][0].items() >= {"damaged": True, "schedule": "tick"}.items()
    jobs.plan(**terms)
    harness.advance(MINUTE)
    assert jobs.fired("body") == [terms["body"]] and "damaged" not in jobs.planned()


def test_totals_sum_the_counts_and_take_the_longest_lateness(harness):
    for number, name in enumerate("ab", 1):
        queue = Queue(harness, name)
        queue.set(max_bytes=1)
        queue.plan("late", body="too large", every_ms=number * MINUTE)
        queue.plan("skips", body="", every_ms=2 * MINUTE)
        queue.plan("paused")
        queue.pause_schedule(name="paused", paused=True)
    harness.advance(5 * MINUTE)
    totals = {
        "schedules": 6,
        "schedules_paused": 2,
        "schedule_late_ms": 4 * MINUTE,
        "schedule_skipped_total": 2,
    }
    assert harness.call("stats").items() >= totals.items()
    assert [row["schedule_late_ms"] for row in harness.call("queues")["queues"]] == [4 * MINUTE, 3 * MINUTE]
    queue.unschedule(name="skips")
    assert queue.stats()["schedule_skipped_total"] == 1
    assert Queue(harness, "missing").stats().items() >= dict.fromkeys(totals, 0).items()
