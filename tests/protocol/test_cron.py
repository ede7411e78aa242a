"""What expressions mean, and which are refused. The harness starts on Friday 15 January 2027, 08:00 UTC."""

import os

import pytest

from qd.testing import Daemon
from tests.protocol.helpers import DAY, HOUR, MINUTE, Queue, be_down_for, moment, refused, set_clock
from tests.support.wire import Wire


def upcoming(queue, cron, **terms):
    result = queue.schedule(name="tick", body="b", cron=cron, **terms)
    assert len(result["upcoming"]) == 5 and result["next_at_ms"] == result["upcoming"][0]
    return result["upcoming"]


def in_2027(times):
    return [moment(f"2027-{time}") for time in times.split()]


@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("* * * * *", "01-15T08:01 01-15T08:02 01-15T08:03 01-15T08:04 01-15T08:05"),
        ("*/25 * * * *", "01-15T08:25 01-15T08:50 01-15T09:00 01-15T09:25 01-15T09:50"),
        ("5 9-17/4 * * *", "01-15T09:05 01-15T13:05 01-15T17:05 01-16T09:05 01-16T13:05"),
        ("0 0 1,15 * *", "02-01 02-15 03-01 03-15 04-01"),
        ("0 0 31 * *", "01-31 03-31 05-31 07-31 08-31"),
        ("0 0 * * 1-5", "01-18 01-19 01-20 01-21 01-22"),
        ("0 0 * * Mon-WED", "01-18 01-19 01-20 01-25 01-26"),
        ("0 0 1 mar,JUN-sep *", "03-01 06-01 07-01 08-01 09-01"),
        *((f"0 0 * * {sunday}", "01-17 01-24 01-31 02-07 02-14") for sunday in ("0", "7", "sun")),
        ("0 0 * * 6-7", "01-16 01-17 01-23 01-24 01-30"),
        ("0 0 L * *", "01-31 02-28 03-31 04-30 05-31"),
        ("0 0 LW * *", "01-29 02-26 03-31 04-30 05-31"),
        ("0 0 * * 5L", "01-29 02-26 03-26 04-30 05-28"),
        ("0 0 * * 1#2", "02-08 03-08 04-12 05-10 06-14"),
        ("0 0 */2 * fri", "01-29 02-05 02-19 03-05 03-19"),
        ("*/20 1 8 * * *", "01-15T08:01:00 01-15T08:01:20 01-15T08:01:40 01-16T08:01:00 01-16T08:01:20"),
        ("* * * * * *", "01-15T08:00:01 01-15T08:00:02 01-15T08:00:03 01-15T08:00:04 01-15T08:00:05"),
        ("  0\t0  1 * * ", "02-01 03-01 04-01 05-01 06-01"),
        ("@hourly", "01-15T09:00 01-15T10:00 01-15T11:00 01-15T12:00 01-15T13:00"),
        *((daily, "01-16 01-17 01-18 01-19 01-20") for daily in ("@daily", "@midnight")),
        ("@weekly", "01-17 01-24 01-31 02-07 02-14"),
        ("@monthly", "02-01 03-01 04-01 05-01 06-01"),
    ],
)
def test_expression_has_these_times(harness, jobs, cron, times):
    harness.advance(1)
    assert upcoming(jobs, cron) == in_2027(times)
    assert jobs.planned()["cron"] == cron


@pytest.mark.parametrize(
    ("cron", "day", "years"),
    [
        ("@yearly", "01-01", range(2028, 2033)),
        ("@annually", "01-01", range(2028, 2033)),
        ("0 0 29 2 *", "02-29", range(2028, 2045, 4)),
    ],
)
def test_rare_expression_has_these_years(jobs, cron, day, years):
    assert upcoming(jobs, cron) == [moment(f"{year}-{day}") for year in years]


def test_day_of_month_or_day_of_week_is_enough_unlike_in_celery(harness, jobs):
    times = in_2027("01-15T09:00 01-22T09:00 01-29T09:00 02-05T09:00 02-12T09:00 02-13T09:00 02-19T09:00")
    assert upcoming(jobs, "0 9 13 * fri") == times[:5]
    while harness.wall_ms < times[-1]:
        harness.advance(DAY // 2)
    assert jobs.fired() == times


def test_impossible_day_of_month_leaves_the_day_of_week(jobs):
    assert upcoming(jobs, "0 0 30 2 mon")[:4] == in_2027("02-01 02-08 02-15 02-22")


@pytest.mark.parametrize(
    ("tz", "offset"),
    [("Asia/Kathmandu", "+05:45"), ("Pacific/Kiritimati", "+14:00"), ("Etc/GMT+5", "-05:00")],
)
def test_hour_and_day_are_those_of_the_zone(jobs, tz, offset):
    assert upcoming(jobs, "0 1 * * mon", tz=tz)[0] == moment(f"2027-01-18T01:00{offset}")


def test_no_time_comes_before_start_at(harness, jobs):
    start = moment("2027-03-01")
    assert upcoming(jobs, "@daily", start_at_ms=start)[0] == start
    assert upcoming(jobs, "@daily", start_at_ms=start + 1)[0] == start + DAY
    set_clock(harness, start + DAY - 1)
    assert jobs.fired() == []
    harness.advance(1)
    assert (jobs.fired(), jobs.planned()["skipped_total"]) == ([start + DAY], 0)


def test_start_at_in_the_past_fires_no_past_time(harness, jobs):
    assert upcoming(jobs, "@daily", start_at_ms=moment("2020-01-01"))[0] == moment("2027-01-16")
    assert jobs.fired() == []


@pytest.mark.parametrize(
    "cron",
    [
        *("@reboot", "@often", "daily", "* * * *", "* * * * * * *", "@daily *", "0 0 * * * /bin/backup"),
        *("60 * * * *", "* 24 * * *", "* * 0 * *", "* * 32 * *", "* * * 13 *", "* * * * 8", "60 * * * * *"),
        *("*/0 * * * *", "5-1 * * * *", "-1 * * * *", "1,,2 * * * *", "1- * * * *", "* * * * 1#6"),
        *("* * * mon *", "* * * * jan", "² * * * *", "* * * * \x00", "* * * * L", "1/2/3 * * * *"),
        *("0 0 30 2 *", "0 0 31 apr,jun *", "0 0 */31 * 1#2", "* * * */31 * 1#2"),
    ],
)
def test_expression_that_is_wrong_or_never_fires_is_refused(jobs, cron):
    with refused("bad_request", "cron"):
        jobs.plan(cron=cron)
    assert not jobs.exists()


def test_wildcard_whose_only_times_lie_in_gaps_is_refused(jobs):
    with refused("bad_request", "cron"):
        jobs.plan(cron="* 2 * 3 0L", tz="Europe/Berlin")


def test_expression_may_have_512_bytes(jobs):
    longest = "0," * 251 + "30 * * * *"
    assert len(longest) == 512 and upcoming(jobs, longest)[1] % (30 * MINUTE) == 0
    with refused("bad_request", "cron"):
        jobs.plan(cron="0" + longest)


@pytest.mark.parametrize("tz", ["../UTC", "/UTC", "Europe/../UTC", "Europe/Berlin ", "Europe//Berlin"])
def test_zone_is_a_name_and_no_path(jobs, tz):
    with refused("bad_request", "tz"):
        jobs.plan(cron="@daily", tz=tz)


def test_long_downtime_fires_the_latest_time_and_counts_1000_at_most(harness, jobs):
    harness.advance(1)
    jobs.plan(cron="* * * * * *")
    be_down_for(harness, 3650 * DAY + HOUR)
    assert jobs.fired() == [harness.wall_ms - 1]
    assert jobs.planned()["next_at_ms"] == harness.wall_ms + 999
    assert jobs.planned()["skipped_total"] in (999, 1000)  # The time that fired may be one of the 1,000.


def test_daemon_needs_no_zone_data_from_the_system(tmp_path):
    times = [moment(f"2060-0{month}-01T09:00+09:00") for month in range(1, 6)]
    start = moment("2059-12-15")
    with (
        Daemon(tmp_path / "data", env=os.environ | {"PYTHONTZPATH": ""}) as daemon,
        Wire(daemon.port) as link,
    ):
        queue = Queue(link, "jobs")
        assert upcoming(queue, "0 9 1 * *", tz="Asia/Tokyo", start_at_ms=start) == times
        for tz in "Mars/Olympus", "Europe", "__init__.py":
            with refused("bad_request", "tz"):
                queue.plan(cron="@daily", tz=tz)
        queue.plan("each second", cron="* * * * * *", tz="Europe/Berlin")
        assert queue.pop(wait_ms=30_000)["messages"][0]["schedule"] == "each second"
