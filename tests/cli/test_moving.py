"""Export and import of schedules, subscriptions and the messages that came of them."""

import json
import time

import pytest

from tests.support.command import Qd
from tests.support.environment import eventually

HOUR_MS = 3_600_000
BOTH = ("--schedules", "--subscriptions")
SCHEDULE = {"name": "n", "cron": "@yearly", "body": ""}


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_a_copy_keeps_its_topic_or_its_schedule_and_the_time_it_stands_for(qd, queue, new_queue):
    an_hour_ago = round(time.time() * 1000) - HOUR_MS
    queue.call("schedule", name="n", body="timed", every_ms=24 * HOUR_MS, start_at_ms=an_hour_ago)
    queue.call("take", wait_ms=30_000)
    queue.call("subscribe", topic=queue)
    queue.wire.call("publish", topic=queue, bodies=["a", "b"])
    queue.fill("plain")
    copy = new_queue()
    qd("import", copy, input=qd("export", queue).stdout)
    origins = [[it.get(name) for name in ("schedule", "due_at_ms", "topic")] for it in copy.messages()]
    assert origins == [["n", an_hour_ago, None], [None, None, queue], [None, None, queue], [None] * 3]


def test_a_copy_of_one_that_backs_off_waits_as_long_and_does_not_stand_for_its_retry(qd, queue, new_queue):
    an_hour_ago = round(time.time() * 1000) - HOUR_MS
    queue.call("schedule", name="n", body="", every_ms=24 * HOUR_MS, start_at_ms=an_hour_ago)
    queue.settle_next("nack", delay_ms=HOUR_MS)
    copy = new_queue()
    qd("import", copy, input=qd("export", queue).stdout)
    [delayed] = copy.messages("delayed")
    assert delayed["due_at_ms"] == queue.messages("delayed")[0]["due_at_ms"]
    copy.call("reschedule", id=delayed["id"], delay_ms=0)
    assert [(it["schedule"], it["due_at_ms"]) for it in copy.messages()] == [("n", an_hour_ago)]


def test_an_export_says_what_it_leaves_behind(qd, queue):
    queue.call("schedule", **SCHEDULE)
    queue.call("subscribe", topic=queue)
    plain = qd("export", queue)
    assert plain.stdout == ""
    assert plain.stderr.splitlines() == [
        "Left out 1 schedule; --schedules exports those.",
        "Left out 1 subscription; --subscriptions exports those.",
    ]
    assert qd("export", queue, *BOTH).stderr == ""


def test_another_daemon_gets_them_whole_and_a_second_import_changes_nothing(qd, queue, qd_daemon):
    terms = {
        "tz": "Asia/Tokyo",
        "missed": "skip",
        "overlap": "skip",
        "headers": {"binary": "é"},
        "priority": 2,
    }
    terms |= {"group": "g", "tenant": "t", "ttl_ms": 5, "keep_ms": 0, "start_at_ms": 2 * 10**12}
    for name, body in {"bytes": b"\xff\0", "text": "é", "valid bytes": b"x"}.items():
        queue.call("schedule", name=name, cron="@yearly", body=body, **terms)
    queue.call("pause_schedule", name="bytes", paused=True)
    queue.call("subscribe", topic=f"{queue}.#", when_full="skip")
    other, exported = Qd(qd_daemon.url), qd("export", queue, *BOTH).stdout
    for _ in range(2):
        told = other("import", queue, input=exported).stdout
        assert told == "Imported 0 messages, 3 schedules and 1 subscription.\n"
        assert other("export", queue, *BOTH).stdout == exported


@pytest.mark.parametrize("paused", [False, True])
def test_an_interval_keeps_its_rhythm_and_fires_no_time_again(qd, queue, new_queue, paused):
    start = round(time.time() * 1000) - 5 * HOUR_MS // 2
    queue.call("schedule", name="n", body="", every_ms=HOUR_MS, start_at_ms=start)
    eventually(queue.messages)
    queue.call("pause_schedule", name="n", paused=paused)
    [record], copy = qd.json("schedule", "ls", queue), new_queue()
    if paused:  # As in a file that is some hours old.
        record["next_at_ms"] -= 2 * HOUR_MS
    assert qd.json("import", copy, input=lines(record)) == [{"count": 0, "duplicates": 0, "schedules": 1}]
    [listed] = copy.call("schedules")["schedules"]
    assert (listed["next_at_ms"], listed["paused"], listed["last_id"]) == (start + 3 * HOUR_MS, paused, None)
    assert listed["start_at_ms"] == start


def test_a_program_that_declares_an_imported_interval_leaves_its_next_time(qd, queue):
    terms, soon = {"name": "n", "body": "", "every_ms": 24 * HOUR_MS}, round(time.time() * 1000) + HOUR_MS
    qd("import", queue, input=lines(terms | {"next_at_ms": soon}))
    assert queue.call("schedule", **terms)["next_at_ms"] == soon


def test_a_pause_is_carried_to_a_schedule_that_is_already_declared(qd, queue):
    queue.call("schedule", **SCHEDULE)
    qd("import", queue, input=lines(SCHEDULE | {"paused": True}))
    assert queue.call("stats")["schedules_paused"] == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (SCHEDULE | {"cron": "61 * * * *"}, "cron"),
        (SCHEDULE | {"tz": "Mars/Olympus"}, "Mars/Olympus"),
        (SCHEDULE | {"overlaps": "skip"}, "overlaps"),
        (SCHEDULE | {"paused": "no"}, "paused"),
        (SCHEDULE | {"queue": "another"}, "import each apart"),
        ({"name": "n", "cron": "@daily"}, "may consume"),
        ({"name": "n", "cron": "@daily", "damaged": True}, "damaged"),
        ({"topic": "t", "when_full": "drop"}, "when_full"),
        ({"body": "a message", "dealy_ms": 1}, "dealy_ms"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_stored(qd, queue, bad, cause):
    good = SCHEDULE | {"queue": "one"}, {"topic": queue, "when_full": "skip"}, {"body": "x"}
    error = qd("import", queue, input=lines(*good, bad), code=1).stderr
    assert error.startswith("qd: line 4: ")
    assert cause in error
    assert error.endswith("Nothing was stored.\n")
    assert qd.json("ls", queue) == []
