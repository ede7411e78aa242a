import re
import subprocess
import time

import pytest

from tests.support.environment import eventually

HOUR_MS = 3_600_000
YEARLY = ("--cron", "@yearly")


def listed(queue):
    return queue.call("schedules")["schedules"]


def table(result):
    titles, *rows = (re.split(r"  +", line) for line in result.stdout.splitlines())
    return {row[1]: dict(zip(titles, row, strict=True)) for row in rows}


def test_add_prints_five_times_in_its_own_zone_without_system_zone_data(queue, shell_env):
    command = (
        f"qd schedule add {queue} n --cron '0 9 * * *' --tz australia/lord_howe --start-at 2041-10-04T09:00"
    )
    env = shell_env | {"PYTHONTZPATH": "", "TZ": "EST5"}
    done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        f"Added schedule n to {queue}, with an empty body. Its next times, in Australia/Lord_Howe:",
        "  Fri 2041-10-04T09:00:00+10:30",
        "  Sat 2041-10-05T09:00:00+10:30",
        "  Sun 2041-10-06T09:00:00+11:00",
        "  Mon 2041-10-07T09:00:00+11:00",
        "  Tue 2041-10-08T09:00:00+11:00",
    ]


def test_every_option_reaches_the_schedule(qd, queue):
    flags = "--every=90m --start-at=2041-01-01T00:00Z --missed=skip --overlap=skip -H a=b --priority=3"
    flags += " --group=g --tenant=t --ttl=1s --keep=2s"
    [result] = qd.json("schedule", "add", queue, "n", "-", *flags.split(), input=b"\xff\0")
    start = 2_240_611_200_000
    assert result == {"next_at_ms": start, "upcoming": [start + n * 5_400_000 for n in range(5)]}
    expected = {"missed": "skip", "overlap": "skip", "headers": {"a": "b"}, "priority": 3, "group": "g"}
    expected |= {"tenant": "t", "ttl_ms": 1000, "keep_ms": 2000, "body_base64": "/wA="}
    assert qd.json("schedule", "ls", queue)[0].items() >= expected.items()


def test_without_a_body_standard_input_is_left_alone(qd, queue):
    qd("schedule", "add", queue, "n", *YEARLY, input="the rest of a script")
    assert listed(queue)[0]["body"] == ""


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ([], 2, "either --cron or --every"),
        ([*YEARLY, "--every=1h"], 2, "either --cron or --every"),
        (["--cron", "0", "9", "*", "*", "*"], 2, "Quote the whole expression"),
        (["--cron", "Makefile", "README.md", "docs"], 2, "Quote the whole expression"),
        (["--cron", "61 * * * *"], 1, "cron"),
        (["--cron", "0 0 30 2 *"], 1, "cron"),
        (["--every", "5"], 2, "give a unit"),
        (["--every", "500ms"], 2, "at least 1s"),
        ([*YEARLY, "--tz", "new york"], 2, "did you mean America/New_York?"),
        ([*YEARLY, "--tz", "Europe/Berln"], 2, "did you mean Europe/Berlin?"),
        ([*YEARLY, "--tz", "+02:00"], 2, "IANA name"),
        ([*YEARLY, "--tz", "GMT+2"], 2, "IANA name"),
        ([*YEARLY, "--start-at", "tomorrow"], 2, "--start-at"),
        ([*YEARLY, "--start-at", "9" * 30], 2, "--start-at"),
    ],
)
def test_a_mistake_is_named_and_adds_nothing(qd, queue, flags, code, cause):
    assert cause in qd("schedule", "add", queue, "n", *flags, code=code).stderr
    assert listed(queue) == []


def test_adding_again_says_what_became_of_the_pause(qd, queue):
    qd("schedule", "add", queue, "nightly-too", *YEARLY)
    assert qd("schedule", "add", queue, "nightly", *YEARLY).stdout.startswith("Added")
    qd("schedule", "pause", queue, "nightly")
    same = qd("schedule", "add", queue, "nightly", "new body", *YEARLY)
    assert same.stdout.startswith("Replaced")
    assert "still paused" in same.stderr
    assert "no longer" in qd("schedule", "add", queue, "nightly", "--every=1h").stderr


def test_an_interval_that_started_long_ago_fires_when_added_unless_it_is_paused_or_only_changed(qd, queue):
    began = time.strftime("--start-at=%Y-%m-%dT%H:%MZ", time.gmtime(time.time() - 36 * 3600))
    qd("schedule", "add", queue, "paused", "--every=1d", began, "--paused")
    qd("schedule", "add", queue, "changed", *YEARLY)
    qd("schedule", "add", queue, "changed", "--every=1d", began)
    assert "due now" in qd("schedule", "add", queue, "new", "--every=1d", began).stdout
    eventually(lambda: any(it["last_id"] for it in listed(queue)))
    assert [it["name"] for it in listed(queue) if it["last_id"]] == ["new"]


def test_the_name_of_a_declared_schedule_is_suggested(qd, queue):
    qd("schedule", "add", queue, "worker:report", *YEARLY)
    assert "did you mean worker:report?" in qd("schedule", "run", queue, "report", code=4).stderr


def test_ls_shows_late_paused_and_skipped(qd, queue):
    qd("schedule", "add", queue, "skipping", "--every=1s", "--overlap=skip")
    eventually(lambda: listed(queue)[0]["skipped_total"])
    qd("schedule", "pause", queue, "skipping")
    qd("config", queue, "max_messages=1")
    qd("schedule", "add", queue, "stuck", "--every=1d", "--start-at", round(time.time() * 1000) - HOUR_MS)
    qd("schedule", "add", queue, "fine", *YEARLY, "--tz=Asia/Kolkata")
    rows = table(qd("schedule", "ls", queue))
    assert [row["STATE"] for row in rows.values()] == ["on time", "paused", "late 1h"]
    assert rows["fine"]["NEXT"].endswith("-01-01T00:00:00+05:30")
    assert int(rows["skipping"]["SKIPPED"]) > 0
    assert re.search(r"schedule_late +1h", qd("stats", queue).stdout)


def test_run_pause_resume_and_rm(qd, queue):
    qd("schedule", "add", queue, "n", "hello", *YEARLY, "--tz=Asia/Tokyo")
    qd("schedule", "pause", queue, "n")
    id_ = qd("schedule", "run", queue, "n").stdout.strip()
    assert re.search(r"^schedule +n$", qd("get", queue, id_).stdout, re.MULTILINE)
    assert "-01-01T00:00:00+09:00" in qd("schedule", "resume", queue, "n").stdout
    assert not listed(queue)[0]["paused"]
    assert qd.json("schedule", "rm", queue, "n") == [{"removed": True}]
    assert (qd("schedule", "ls", queue).stdout, queue.bodies()) == ("", ["hello"])
    assert "schedule" not in qd("stats", queue).stdout


@pytest.mark.parametrize("command", ["rm", "run", "pause", "resume"])
def test_a_missing_schedule_is_exit_code_4(qd, queue, command):
    assert "nightly" in qd("schedule", command, queue, "nightly", code=4).stderr
    assert "--verbose" in qd("schedule", command, "-h").stdout


def test_delete_tells_of_the_schedules_and_subscriptions_that_go(qd, queue):
    queue.fill(*"abcdefgh")
    queue.call("subscribe", topic=queue)
    for name in "ab":
        qd("schedule", "add", queue, name, *YEARLY)
    assert "8 messages, 2 schedules, 1 subscription and the settings" in qd("delete", queue, code=1).stderr
    told = qd("delete", queue, "--force").stdout
    assert told == f"Deleted {queue} with 8 messages, 2 schedules and 1 subscription.\n"
