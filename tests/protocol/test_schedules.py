"""Creating, replacing, pausing, triggering and listing schedules."""

from contextlib import closing

import pytest

from qd.settings.config import Limits
from tests.protocol.helpers import DAY, HOUR, MIB, MINUTE, Queue, be_down_for, listed, pages, refused
from tests.support.harness import Harness
from tests.support.wire import frame

OPTIONS = {"headers": {"a": "b"}, "priority": 7, "group": "g", "tenant": "t", "keep_ms": DAY}
UNFIRED = {"paused": False, "last_at_ms": None, "last_id": None, "skipped_total": 0}


def test_hello_names_both_features(wire):
    assert {"schedules", "topics"} <= set(wire.call("hello", version=1)["features"])


def test_real_clock_fires_to_a_waiting_take(queue):
    first = queue.plan(every_ms=1000)
    [message] = queue.take(wait_ms=30_000)["messages"]
    assert (message["schedule"], message["due_at_ms"], message["body"]) == ("tick", first, "b")
    assert message["put_at_ms"] >= first
    queue.delete()


def test_interval_first_fires_one_interval_from_now(harness, jobs):
    times = [harness.wall_ms + number * HOUR for number in range(1, 6)]
    assert jobs.schedule(name="tick", body="", every_ms=HOUR) == {"next_at_ms": times[0], "upcoming": times}
    assert jobs.exists() and jobs.counts() == {}


@pytest.mark.parametrize(
    "body", ["é", b"\xff", "", b"", bytes(range(256)) * 256], ids=lambda it: repr(it[:1])
)
def test_each_message_has_the_body_and_the_options(harness, jobs, body):
    jobs.plan(body=body, **OPTIONS)
    for _ in range(2):
        harness.advance(MINUTE)
        [message] = jobs.peek()["messages"]
        own = {"id": jobs.planned()["last_id"], "put_at_ms": harness.wall_ms, "due_at_ms": harness.wall_ms}
        assert message == {"body": body, "schedule": "tick", "attempt": 0, **OPTIONS, **own}
        jobs.pop()
    assert jobs.stats().items() >= {"put_total": 2, "done": 2, "bytes": 0}.items()


def test_row_shows_what_was_given_and_the_defaults(harness, jobs):
    defaults = {"queue": "jobs", "body": "b", "tz": "UTC", "missed": "once", "overlap": "allow", **UNFIRED}
    at = jobs.plan(headers={})
    assert jobs.planned() == {**defaults, "name": "tick", "every_ms": MINUTE, "next_at_ms": at}
    terms = {
        "cron": "@daily",
        "tz": "Asia/Tokyo",
        "missed": "skip",
        "overlap": "skip",
        "ttl_ms": 0,
        **OPTIONS,
    }
    terms["start_at_ms"] = harness.wall_ms + DAY
    at = jobs.plan("full", **terms)
    assert jobs.planned("full") == {**defaults, **terms, "name": "full", "next_at_ms": at}
    [bare] = jobs.schedules(prefix="f", bodies=False)["schedules"]
    assert bare | {"body": "b", "headers": {"a": "b"}} == jobs.planned("full")
    assert not bare.keys() & {"body", "headers"}


def test_nil_is_absent_and_a_whole_float_is_an_integer(harness, jobs):
    absent = dict.fromkeys([*OPTIONS, "cron", "tz", "missed", "overlap", "start_at_ms", "ttl_ms", "once"])
    jobs.schedule(name="lax", body="b", every_ms=60_000.0, **absent)
    jobs.plan()
    assert repr(jobs.planned("lax") | {"name": "tick"}) == repr(jobs.planned())


def test_settings_of_the_queue_apply_as_they_are_at_each_firing(harness, jobs):
    jobs.plan("inherits")
    jobs.plan("own", keep_ms=0, ttl_ms=0)
    jobs.set(keep_ms=HOUR, ttl_ms=1000)
    harness.advance(MINUTE)
    assert [it.get("keep_ms") for it in jobs.peek(max=9)["messages"]] == [HOUR, None]
    harness.advance(1000)
    assert jobs.fired("schedule") == ["own"]


def test_own_ttl_counts_from_the_put_and_not_from_the_time_that_it_stands_for(harness, jobs):
    jobs.plan(every_ms=HOUR, ttl_ms=MINUTE)
    be_down_for(harness, HOUR + 10 * MINUTE)
    harness.advance(MINUTE - 1)
    assert jobs.counts() == {"ready": 1}
    harness.advance(1)
    assert (jobs.counts(), jobs.stats()["expired_total"]) == ({}, 1)


@pytest.mark.parametrize("timing", [{"every_ms": HOUR}, {"cron": "0 * * * *"}], ids=str)
def test_registering_again_neither_doubles_nor_resets_unlike_in_river_and_bullmq(harness, jobs, timing):
    harness.advance(1)
    first = jobs.plan(**timing)
    for _ in range(5):
        harness.advance(10 * MINUTE)
        written = harness.call("stats")["log_bytes"]
        assert jobs.plan(**timing) == first
        assert harness.call("stats")["log_bytes"] == written
    harness.advance(10 * MINUTE)
    jobs.plan(**timing)
    assert (jobs.fired(), jobs.stats()["schedules"]) == ([first], 1)


def test_same_timing_keeps_the_next_time_and_the_pause_and_takes_the_rest(harness, jobs):
    at = jobs.plan(**OPTIONS)
    jobs.pause_schedule(name="tick", paused=True)
    harness.advance(1000)
    assert jobs.plan(body="new", tz="UTC", overlap="skip") == at
    assert jobs.planned().items() >= {"paused": True, "body": "new", "overlap": "skip"}.items()
    assert not jobs.planned().keys() & OPTIONS.keys()
    jobs.pause_schedule(name="tick", paused=False)
    harness.advance(MINUTE)
    assert jobs.fired("body") == ["new"]


@pytest.mark.parametrize(
    "change", [{"body": "c"}, {"body": b"b"}, {"headers": {"a": "c"}}, {"priority": 8}], ids=str
)
def test_any_one_difference_is_stored(harness, jobs, change):
    jobs.plan(**OPTIONS)
    jobs.plan(**OPTIONS | change)
    harness.restart()
    assert jobs.planned().items() >= change.items()


@pytest.mark.parametrize(
    ("old", "new", "after_ms"),
    [
        ({"every_ms": HOUR}, {"every_ms": 2 * HOUR}, 2 * HOUR),
        ({"every_ms": HOUR}, {"cron": "30 * * * *"}, 29 * MINUTE),
        ({"cron": "@hourly"}, {"cron": "@hourly", "tz": "Asia/Kolkata"}, 29 * MINUTE),
        ({"every_ms": HOUR}, {"every_ms": HOUR, "start_at_ms": 1_800_000_000_000 + 3 * HOUR}, 59 * MINUTE),
    ],
    ids=str,
)
def test_new_timing_starts_anew_and_unpaused_and_keeps_the_record(harness, jobs, old, new, after_ms):
    harness.advance(1)
    jobs.plan(**old)
    harness.advance(2 * HOUR + MINUTE - 1)
    jobs.pause_schedule(name="tick", paused=True)
    record = {name: jobs.planned()[name] for name in ("last_at_ms", "last_id", "skipped_total")}
    assert all(record.values()) and len(jobs.fired()) == 1
    assert jobs.plan(**new) == harness.wall_ms + after_ms
    assert jobs.planned().items() >= {"paused": False, **record}.items()
    harness.advance(after_ms)
    assert (jobs.fired(), jobs.stats()["schedules_paused"]) == ([harness.wall_ms], 0)


def test_zone_is_no_part_of_the_timing_of_an_interval(harness, jobs):
    at = jobs.plan()
    harness.advance(1000)
    assert (jobs.plan(tz="Asia/Tokyo"), jobs.planned()["tz"]) == (at, "Asia/Tokyo")


def test_new_timing_repeats_no_time(harness, jobs):
    start = harness.wall_ms
    jobs.plan(every_ms=HOUR)
    harness.advance(HOUR)
    assert jobs.plan(every_ms=30 * MINUTE, start_at_ms=start) == start + 90 * MINUTE
    harness.step_wall(-10 * MINUTE)
    assert jobs.plan(cron="*/5 * * * *") == start + 65 * MINUTE
    assert jobs.fired() == [start + HOUR]


def test_unschedule_stops_it_and_leaves_its_messages(harness, jobs):
    assert jobs.unschedule(name="tick") == {"removed": False} and not jobs.exists()
    jobs.plan(body="stays")
    harness.advance(MINUTE)
    assert [jobs.unschedule(name="tick")["removed"] for _ in range(2)] == [True, False]
    harness.call("compact")
    be_down_for(harness, HOUR)
    assert (jobs.fired("body"), jobs.stats()["schedules"]) == (["stays"], 0)
    jobs.plan()
    assert jobs.planned().items() >= UNFIRED.items()


def test_same_name_in_another_queue_is_another_schedule(harness, jobs):
    other = Queue(harness, "other")
    jobs.plan(body="mine")
    other.plan(body="theirs")
    jobs.unschedule(name="tick")
    harness.advance(MINUTE)
    assert (jobs.fired("body"), other.fired("body")) == ([], ["theirs"])


def test_trigger_fires_now_whatever_stops_the_schedule_and_keeps_the_next_time(harness, jobs):
    at = jobs.plan(overlap="skip", **OPTIONS)
    jobs.pause_schedule(name="tick", paused=True)
    harness.advance(5)
    first, second = (jobs.trigger(name="tick")["ids"] for _ in range(2))
    wanted = {"schedule": "tick", "due_at_ms": harness.wall_ms, "body": "b", **OPTIONS}
    assert jobs.message(*first).items() >= wanted.items()
    row = {"next_at_ms": at, "last_at_ms": harness.wall_ms, "last_id": second[0], "paused": True}
    assert jobs.planned().items() >= row.items()
    jobs.pause_schedule(name="tick", paused=False)
    harness.advance(MINUTE)
    assert (jobs.stats()["put_total"], jobs.planned()["skipped_total"]) == (2, 1)


def test_trigger_is_refused_by_a_full_queue(jobs):
    jobs.plan()
    jobs.set(max_messages=1)
    jobs.put("fills it")
    with refused("queue_full"):
        jobs.trigger(name="tick")
    assert jobs.planned().items() >= UNFIRED.items()


@pytest.mark.parametrize(("op", "args"), [("trigger", {}), ("pause_schedule", {"paused": False})])
def test_missing_schedule_is_not_found(harness, jobs, op, args):
    for exists in False, True:
        with refused("not_found", "absent"):
            harness.call(op, queue="jobs", name="absent", **args)
        assert jobs.exists() == exists
        jobs.plan()


@pytest.mark.parametrize("timing", [{"every_ms": MINUTE}, {"cron": "* * * * *"}], ids=str)
def test_times_that_pass_in_a_pause_are_skipped(harness, jobs, timing):
    at = jobs.plan(start_at_ms=harness.wall_ms + MINUTE, **timing)
    assert [jobs.pause_schedule(name="tick", paused=True) for _ in range(2)] == [{"next_at_ms": at}] * 2
    be_down_for(harness, 3 * MINUTE + 1)
    assert jobs.planned()["next_at_ms"] == at + 3 * MINUTE
    assert jobs.stats().items() >= {"schedules": 1, "schedules_paused": 1, "schedule_late_ms": 0}.items()
    for _ in range(2):
        assert jobs.pause_schedule(name="tick", paused=False) == {"next_at_ms": at + 3 * MINUTE}
    assert (jobs.fired(), jobs.planned()["skipped_total"], jobs.stats()["schedule_skipped_total"]) == (
        [],
        3,
        3,
    )
    harness.advance(MINUTE)
    assert jobs.fired() == [at + 3 * MINUTE]


def test_paused_queue_does_not_stop_its_schedules(harness, jobs):
    jobs.plan()
    jobs.set(paused=True)
    harness.advance(MINUTE)
    assert jobs.counts() == {"ready": 1}


def test_purge_leaves_schedules_and_delete_drops_them(harness, jobs):
    jobs.plan()
    jobs.plan("paused")
    jobs.pause_schedule(name="paused", paused=True)
    jobs.purge(state="all")
    harness.advance(MINUTE)
    assert jobs.delete() == {"count": 1}
    harness.advance(HOUR)
    assert not jobs.exists() and listed(harness, "schedules") == []
    assert harness.call("stats").items() >= {"schedules": 0, "schedules_paused": 0}.items()


@pytest.mark.parametrize(
    ("add", "drop", "args"),
    [("plan", "unschedule", {"name": "tick"}), ("subscribe", "unsubscribe", {"topic": "t"})],
)
def test_idle_queue_is_forgotten_an_hour_after_its_last_schedule_or_subscription(
    harness, jobs, add, drop, args
):
    def exists_after(minutes):
        for _ in range(minutes):
            harness.advance(MINUTE)
        return jobs.exists()

    getattr(jobs, add)(**args | ({"every_ms": DAY} if add == "plan" else {}))
    assert exists_after(130)
    harness.restart()
    assert exists_after(130)
    assert getattr(jobs, drop)(**args) == {"removed": True}
    assert [exists_after(59), exists_after(11)] == [True, False]


@pytest.mark.parametrize("most", [1, 2, 7, 100])
def test_listing_goes_by_queue_and_then_name(harness, most):
    every = [(queue, name) for queue in ("a", "a.b", "b", "é") for name in ("Z", "x", "x.1", "x.2", "y")]
    for queue, name in reversed(every):
        Queue(harness, queue).plan(name, body=queue + name)
    Queue(harness, "a.c").put("no schedules")

    def found(**args):
        every_page = list(pages(harness, "schedules", max=most, **args))
        assert max(map(len, every_page)) <= most
        assert all(row["body"] == row["queue"] + row["name"] for page in every_page for row in page)
        return [(row["queue"], row["name"]) for page in every_page for row in page]

    assert found() == found(prefix="") == every
    assert found(queue="a") == every[:5]
    assert found(prefix="x.") == [it for it in every if it[1].startswith("x.")]
    assert found(queue="b", prefix="x") == every[11:14]
    assert found(queue="missing") == found(prefix="z") == []


def test_listing_goes_on_though_the_place_of_its_cursor_is_gone(harness):
    for queue in "abc":
        for name in "xyz":
            Queue(harness, queue).plan(name)
    first = harness.call("schedules", max=2)
    harness.call("delete", queue="a")
    harness.restart()
    rest = listed(harness, "schedules", cursor=first["cursor"])
    assert [row["queue"] + row["name"] for row in rest] == ["bx", "by", "bz", "cx", "cy", "cz"]


def test_page_has_100_by_default_and_always_fits_a_frame(wire, queue):
    large = {"body": bytes(65_536), "headers": {"h": "x" * 65_000}, "every_ms": DAY}
    for tag in [wire.send("schedule", queue=queue.name, name=f"{n:03}", **large) for n in range(270)]:
        wire.result(tag)
    assert len(queue.schedules(bodies=False)["schedules"]) == 100
    every_page = list(pages(wire, "schedules", queue=queue.name, max=10_000))
    assert all(len(frame(page)) < 32 * MIB for page in every_page)
    assert [row["name"] for page in every_page for row in page] == [f"{n:03}" for n in range(270)]
    queue.delete()


@pytest.mark.parametrize(
    "terms",
    [{"body": bytes(65_537)}, {"body": "é" * 32_769}, {"headers": {"h": "x" * 65_537}}, {"group": "g" * 256}],
    ids=lambda terms: next(iter(terms)),
)
def test_what_is_too_large_is_refused(jobs, terms):
    with refused("too_large", *terms):
        jobs.plan(**terms)
    assert not jobs.exists()


@pytest.mark.parametrize("op", ["schedules", "subscriptions"])
def test_page_has_10000_at_most(harness, op):
    assert harness.call(op, max=10_000) == {op: [], "cursor": None}
    with refused("too_large", "max"):
        harness.call(op, max=10_001)


@pytest.mark.parametrize(
    ("limit", "add", "drop"),
    [
        ("schedules", lambda it, name: it.plan(name), lambda it, name: it.unschedule(name=name)),
        (
            "subscriptions",
            lambda it, name: it.subscribe(topic=name),
            lambda it, name: it.unsubscribe(topic=name),
        ),
    ],
    ids=["schedules", "subscriptions"],
)
def test_one_past_the_limit_of_the_daemon_is_refused(limit, add, drop):
    with closing(Harness(limits=Limits(queues=3, **{limit: 3}))) as link:
        a, b, c, d = (Queue(link, name) for name in "abcd")
        for queue, name in (a, "x"), (a, "y"), (b, "x"), (b, "x"):
            add(queue, name)
        for disturb in link.settle, link.restart, link.checkpoint, link.restart:
            disturb()
            with refused("busy", limit):
                add(c, "x")
        assert not c.exists()
        drop(b, "x")
        add(c, "x")
        a.delete()
        add(c, "y")
        add(a, "x")
        drop(a, "x")
        with refused("busy", "queues"):
            add(d, "x")


def test_resends_change_nothing_and_get_the_first_outcome(harness, jobs):
    requests = [
        ("schedule", {"body": "b", "every_ms": HOUR}),
        ("trigger", {}),
        ("pause_schedule", {"paused": True}),
        ("unschedule", {}),
    ]

    def send_all():
        return [
            harness.call(op, queue="jobs", name="tick", once=["client", seq, 0], **args)
            for seq, (op, args) in enumerate(requests)
        ]

    first = send_all()
    jobs.plan(body="newer", every_ms=DAY)
    before = jobs.planned()
    for disturb in harness.settle, harness.restart, harness.checkpoint, harness.restart:
        disturb()
        harness.advance(MINUTE)
        assert send_all() == first
    assert (jobs.planned(), jobs.fired("body")) == (before, ["b"])
