"""Schedules where clocks change. What is expected comes from the offsets below, and from no library."""

from datetime import datetime
from functools import cache
from typing import NamedTuple

import pytest

from tests.protocol.helpers import DAY, HOUR, MINUTE, Queue, be_down_for, moment, set_clock

QUARTER = 15 * MINUTE


class Change(NamedTuple):
    """One moment, as the zone's clocks show it before and after. They are past, so no law can move them."""

    tz: str
    before: str
    after: str

    @property
    def at(self):
        assert moment(self.before) == moment(self.after)
        return moment(self.after)

    def local(self, at):
        """What the zone's clocks show, in milliseconds."""
        offset = datetime.fromisoformat(self.before if at < self.at else self.after).utcoffset()
        return at + int(offset.total_seconds()) * 1000

    def expressions(self):
        """Around the first hour that is skipped or repeated."""
        first = min(self.before, self.after)
        hour, minute = int(first[11:13]), int(first[14:16])
        earlier, later = (hour - 1) % 24, (hour + 1) % 24
        fixed = [f"{minute} {hour}", f"{minute + 15} {hour}", f"0,15,30,45 {hour}", f"30 {earlier},{later}"]
        fixed += [f"0 {hour},{later}", "15 0-23"]
        wildcards = ["*/15 *", "0 *", "45 *", f"*/15 {hour}", "30 */2"]
        six_fields = [f"{seconds} {rest}" for seconds in ("0", "*/30", "20") for rest in (*fixed[:2], "45 *")]
        return [f"{times} * * *" for times in (*fixed, *wildcards, *six_fields, f"20 */15 {hour}")]


CHANGES = [
    Change("Europe/Berlin", "2024-03-31T02:00+01:00", "2024-03-31T03:00+02:00"),
    Change("Europe/Berlin", "2024-10-27T03:00+02:00", "2024-10-27T02:00+01:00"),
    Change("America/New_York", "2024-03-10T02:00-05:00", "2024-03-10T03:00-04:00"),
    Change("America/New_York", "2024-11-03T02:00-04:00", "2024-11-03T01:00-05:00"),
    Change("America/Santiago", "2024-09-08T00:00-04:00", "2024-09-08T01:00-03:00"),
    Change("America/Santiago", "2024-04-07T00:00-03:00", "2024-04-06T23:00-04:00"),
    Change("America/Havana", "2024-03-10T00:00-05:00", "2024-03-10T01:00-04:00"),
    Change("America/Havana", "2024-11-03T01:00-04:00", "2024-11-03T00:00-05:00"),
    Change("Asia/Beirut", "2024-03-31T00:00+02:00", "2024-03-31T01:00+03:00"),
    Change("Asia/Beirut", "2024-10-27T00:00+03:00", "2024-10-26T23:00+02:00"),
    Change("Australia/Lord_Howe", "2024-10-06T02:00+10:30", "2024-10-06T02:30+11:00"),
    Change("Australia/Lord_Howe", "2024-04-07T02:00+11:00", "2024-04-07T01:30+10:30"),
]
each_change = pytest.mark.parametrize(
    "change", CHANGES, ids=[f"{it.tz} {'gap' if it.after > it.before else 'repeat'}" for it in CHANGES]
)
STARTS = [-DAY, -61 * MINUTE, -20 * MINUTE, -1000, 0, 1000, 14 * MINUTE, 29 * MINUTE, 50 * MINUTE, HOUR]


def values(field, count):
    if field.startswith("*"):
        return range(0, count, int(field[2:] or 1))
    low, dash, high = field.partition("-")
    return range(int(low), int(high) + 1) if dash else [int(value) for value in field.split(",")]


@cache
def readings(change):
    return [(at, change.local(at)) for at in range(change.at - 2 * DAY, change.at + 7 * DAY, QUARTER)]


def times_of(cron, change):
    """Watch the zone's clocks for nine days, a quarter of an hour at a time."""
    second, minute, hour = ["0", *cron.split()][-6:-3]
    fixed = not minute.startswith("*") and not hour.startswith("*")
    wanted = {h * HOUR + m * MINUTE for h in values(hour, 24) for m in values(minute, 60)}
    times, latest = set(), readings(change)[0][1] - QUARTER
    for at, local in readings(change):
        if fixed and any(skipped % DAY in wanted for skipped in range(latest + QUARTER, local, QUARTER)):
            times.add(at)
        if local % DAY in wanted and not (fixed and local <= latest):
            times.update(at + 1000 * s for s in values(second, 60))
        latest = max(latest, local)
    return sorted(times)


def plan_all(harness, change):
    """A schedule for each expression, named by it. Returns the times of each that are still to come."""
    for cron in change.expressions():
        Queue(harness, "jobs").plan(cron, cron=cron, tz=change.tz)
    return {
        cron: [at for at in times_of(cron, change) if at > harness.wall_ms] for cron in change.expressions()
    }


def firings(queue):
    return sorted((it["schedule"], it["due_at_ms"]) for it in queue.pop(max=10_000)["messages"])


@pytest.mark.parametrize(
    ("tz", "cron", "times"),
    [
        ("Europe/Berlin", "30 2 * * *", "03-30T02:30+01 03-31T03:00+02 04-01T02:30+02"),
        ("Europe/Berlin", "30 2 * * *", "10-26T02:30+02 10-27T02:30+02 10-28T02:30+01"),
        ("Europe/Berlin", "15 30 2 * * *", "03-30T02:30:15+01 03-31T03:00+02 04-01T02:30:15+02"),
        ("Europe/Berlin", "15 30 2 * * *", "10-26T02:30:15+02 10-27T02:30:15+02 10-28T02:30:15+01"),
        ("Europe/Berlin", "*/30 2 * * *", "03-30T02:30+01 04-01T02:00+02"),
        ("Europe/Berlin", "@hourly", "10-27T01:00+02 10-27T02:00+02 10-27T02:00+01 10-27T03:00+01"),
        ("America/Santiago", "@daily", "09-07T00:00-04 09-08T01:00-03 09-09T00:00-03"),
        ("America/Santiago", "@weekly", "09-01T00:00-04 09-08T01:00-03 09-15T00:00-03"),
        ("America/Santiago", "@daily", "04-06T00:00-03 04-07T00:00-04 04-08T00:00-04"),
        ("America/Santiago", "30 23 * * sat", "03-30T23:30-03 04-06T23:30-03 04-13T23:30-04"),
        ("America/Havana", "0 0 10 * *", "02-10T00:00-05 03-10T01:00-04 04-10T00:00-04"),
        ("America/Havana", "@daily", "11-02T00:00-04 11-03T00:00-04 11-04T00:00-05"),
        ("America/Havana", "*/30 0 3 11 *", "11-03T00:00-04 11-03T00:30-04 11-03T00:00-05 11-03T00:30-05"),
        ("Asia/Beirut", "30 0 L * *", "02-29T00:30+02 03-31T01:00+03 04-30T00:30+03"),
        ("Asia/Beirut", "0 * * * sun", "03-24T23:00+02 03-31T01:00+03 03-31T02:00+03"),
        ("Asia/Beirut", "30 * * * sat", "10-26T23:30+03 10-26T23:30+02 11-02T00:30+02"),
        ("Australia/Lord_Howe", "15 2 * * *", "10-05T02:15+10:30 10-06T02:30+11 10-07T02:15+11"),
        ("Australia/Lord_Howe", "45 1 * * *", "04-06T01:45+11 04-07T01:45+11 04-08T01:45+10:30"),
        ("Australia/Lord_Howe", "0 * * * *", "10-06T01:00+10:30 10-06T03:00+11"),
        ("Australia/Lord_Howe", "45 * * * *", "04-07T01:45+11 04-07T01:45+10:30 04-07T02:45+10:30"),
    ],
)
def test_fixed_time_is_neither_skipped_nor_doubled_unlike_in_node_cron_and_sidekiq(
    harness, jobs, tz, cron, times
):
    """And wildcards go by the clock's face."""
    times = [moment(f"2024-{time}") for time in times.split()]
    set_clock(harness, times[0] - 1)
    assert jobs.schedule(name="tick", body="", cron=cron, tz=tz)["upcoming"][: len(times)] == times
    for at in times:
        set_clock(harness, at - 1)
        assert jobs.fired() == []
        harness.advance(1)
        assert jobs.fired() == [at]
    assert jobs.planned()["skipped_total"] == 0


@each_change
def test_minutely_job_goes_on_through_the_change_unlike_in_node_cron_and_sidekiq(harness, jobs, change):
    minutes = range(change.at - 65 * MINUTE, change.at + 65 * MINUTE, MINUTE)
    set_clock(harness, minutes[0] - 1)
    jobs.plan(cron="* * * * *", tz=change.tz)
    for at in minutes:
        set_clock(harness, at)
    assert jobs.fired() == list(minutes)


@each_change
def test_upcoming_times_are_right_from_any_start(harness, jobs, change):
    set_clock(harness, change.at - 30 * DAY)
    for cron in change.expressions():
        times = times_of(cron, change)
        for start in STARTS:
            found = jobs.schedule(
                name="tick", body="", cron=cron, tz=change.tz, start_at_ms=change.at + start
            )
            assert found["upcoming"] == [at for at in times if at >= change.at + start][:5], (cron, start)


@each_change
@pytest.mark.parametrize(
    "start", [-2 * HOUR, -20 * MINUTE, 5 * MINUTE], ids=["before", "just before", "after"]
)
def test_each_time_fires_once_and_on_time(harness, jobs, change, start):
    """Where time repeats, the later two starts lie in its first and in its second pass."""
    set_clock(harness, change.at + start + 1)
    times = plan_all(harness, change)
    for now in sorted({at for own in times.values() for at in own if at < change.at + 2 * HOUR}):
        set_clock(harness, now)
        assert firings(jobs) == sorted((cron, now) for cron in times if now in times[cron])
    for cron, row in zip(sorted(times), jobs.schedules()["schedules"], strict=True):
        assert (row["next_at_ms"], row["skipped_total"]) == (min(at for at in times[cron] if at > now), 0), (
            cron
        )


@each_change
@pytest.mark.parametrize("end", [0, 20 * MINUTE, 3 * HOUR])
def test_downtime_over_the_change_fires_the_latest_time_and_counts_the_rest(harness, jobs, change, end):
    set_clock(harness, change.at - DAY - 2 * HOUR + 1)
    times = plan_all(harness, change)
    be_down_for(harness, change.at + end - harness.wall_ms)
    missed = {cron: [at for at in own if at <= harness.wall_ms] for cron, own in times.items()}
    assert firings(jobs) == sorted((cron, own[-1]) for cron, own in missed.items())
    for row in jobs.schedules()["schedules"]:
        cron, count = row["name"], len(missed[row["name"]])
        assert (row["next_at_ms"], row["skipped_total"]) == (times[cron][count], count - 1), cron


@each_change
def test_summer_time_does_not_move_an_interval(harness, jobs, change):
    set_clock(harness, start := change.at - 30 * HOUR)
    found = jobs.schedule(name="tick", body="", every_ms=DAY, tz=change.tz)
    assert found["upcoming"] == [start + days * DAY for days in range(1, 6)]
