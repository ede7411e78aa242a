"""The times of a few cron expressions, found by trying every moment. Nothing is parsed."""

import itertools
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

_QUARTER_S = 15 * 60
ZONES = "UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"
# The seconds between the moments worth trying, whether the time is fixed, and what a local time must meet.
EXPRESSIONS = {
    "* * * * * *": (1, False, lambda at: True),
    "*/20 * * * * *": (20, False, lambda at: True),
    "* * * * *": (60, False, lambda at: True),
    "*/2 * * * *": (60, False, lambda at: at.minute % 2 == 0),
    "@hourly": (_QUARTER_S, False, lambda at: at.minute == 0),
    "*/30 0-2,9 * * *": (_QUARTER_S, False, lambda at: at.minute in (0, 30) and at.hour in (0, 1, 2, 9)),
    "15,45 0-2 * * *": (_QUARTER_S, True, lambda at: at.minute in (15, 45) and at.hour <= 2),
    "0 9 15 * sun": (
        _QUARTER_S,
        True,
        lambda at: (at.hour, at.minute) == (9, 0) and (at.day == 15 or at.isoweekday() == 7),
    ),
}


def _fires(cron, zone, second):
    stride, is_fixed, matches = EXPRESSIONS[cron]
    local = datetime.fromtimestamp(second, zone)
    if not is_fixed:
        return matches(local)
    # Every local time that is reached for the first time now, which after a gap is several.
    step, before = timedelta(seconds=stride), datetime.fromtimestamp(second - stride, zone)
    return not local.fold and any(matches(local - step * n) for n in range((local - before) // step))


@lru_cache(maxsize=50_000)
def first_after(cron, tz, ms):
    stride, zone = EXPRESSIONS[cron][0], ZoneInfo(tz)
    seconds = itertools.count((ms // 1000 // stride + 1) * stride, stride)
    return 1000 * next(second for second in seconds if _fires(cron, zone, second))
