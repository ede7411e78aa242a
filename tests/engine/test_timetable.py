"""Cron times against a clock that is watched minute by minute, around the shifts of awkward zones."""

import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from qd.engine.tables.alarms import NEVER
from qd.writer.timetable import MOST_COUNTED, Cron

MINUTE, HOUR, DAY = 60, 3600, 86_400
YEAR_BEGINS = int(datetime(2027, 1, 1, tzinfo=UTC).timestamp())
# An hour, at midnight either way, half an hour, at a quarter to, two hours, and a winter time.
ZONES = "Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe"
ZONES += "Pacific/Chatham", "Antarctica/Troll", "Europe/Dublin"
SECONDS = {"": [0], "20": [20], "*/30": [0, 30]}
MINUTES = {"*": range(60), "*/20": [0, 20, 40], "0": [0], "15,45": [15, 45], "30": [30], "59": [59]}
HOURS = {
    "*": range(24),
    "*/2": range(0, 24, 2),
    "0": [0],
    "1": [1],
    "2": [2],
    "3": [3],
    "0-3,23": [0, 1, 2, 3, 23],
}


def reading(zone, at):
    return datetime.fromtimestamp(at, zone).replace(tzinfo=None)


def shifts(zone):
    hours = range(YEAR_BEGINS, YEAR_BEGINS + 365 * DAY, HOUR)
    return [b for a, b in pairwise(hours) if reading(zone, b) - reading(zone, a) != timedelta(hours=1)]


def watched(readings, second, minute, hour):
    """As cron does it: a fixed time runs when the clock first reaches or passes it."""

    def matches(it):
        return it.minute in MINUTES[minute] and it.hour in HOURS[hour]

    times, furthest, step = set(), readings[0][1], timedelta(minutes=1)
    for at, now in readings[1:]:
        if "*" in minute + hour:
            times |= {at + it for it in SECONDS[second] if matches(now)}
        while "*" not in minute + hour and furthest < now:
            furthest += step
            times |= {at + it * (furthest == now) for it in SECONDS[second] if matches(furthest)}
    return sorted(times)


@pytest.mark.parametrize("tz", ZONES)
def test_times_around_a_shift_are_those_of_a_watched_clock_wherever_one_starts(tz):
    zone, rng = ZoneInfo(tz), random.Random(tz)
    found = shifts(zone)
    assert len(found) == 2
    for shift in found:
        readings = [(at, reading(zone, at)) for at in range(shift - 30 * HOUR, shift + 54 * HOUR, MINUTE)]
        for minute, hour in ((minute, hour) for minute in MINUTES for hour in HOURS):
            second = rng.choice(list(SECONDS))
            cron = Cron(f"{second} {minute} {hour} * * *".strip(), tz)
            expected = watched(readings, second, minute, hour)
            for at in [shift + rng.randrange(-3 * HOUR, 3 * HOUR) for _ in range(8)] + [shift - 1, shift]:
                assert cron.after(0, at * 1000) == 1000 * next(it for it in expected if it > at), (cron, at)
            passed = [it for it in expected if it <= shift + 5 * HOUR][-500:]
            if passed:
                assert cron.passed(passed[0] * 1000, (shift + 5 * HOUR) * 1000) == (
                    passed[-1] * 1000,
                    len(passed),
                )


def test_the_latest_of_very_many_missed_times_is_found_without_counting_them():
    begins = YEAR_BEGINS * 1000
    for days in 1, 3650:
        now = begins + (days * DAY + 47) * 1000 + 999
        assert Cron("*/10 * * * * *", "UTC").passed(begins, now) == (now - 7999, MOST_COUNTED)


def test_times_that_always_lie_in_the_gap_never_come():
    assert Cron("* * 2 * 3 0#2", "America/New_York").first(0, YEAR_BEGINS * 1000) == NEVER
