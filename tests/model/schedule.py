"""One schedule of the model: its times, and what a client is shown of it."""

from dataclasses import dataclass

from tests.model import cron

DEFAULT_TERMS = {"tz": "UTC", "missed": "once", "overlap": "allow"}
_TIMING = "cron", "tz", "every_ms", "start_at_ms"
_OF_A_PUT = "body", "headers", "priority", "group", "tenant", "ttl_ms", "keep_ms"
_OF_A_PUT += "max_attempts", "backoff_ms", "backoff_max_ms"
_MOST_COUNTED_IN_A_GAP = 1000
TOO_LATE_MS = 60_000


def _timing(terms):
    return [terms.get(name) for name in _TIMING if name != "tz" or "cron" in terms]


@dataclass
class Schedule:
    terms: dict
    paused: bool = False
    next_at_ms: int = 0
    """The first time that has neither fired nor been skipped."""
    last_at_ms: int | None = None
    last_id: int | None = None
    skipped_total: int = 0

    def set_terms(self, terms, wall, next_at_ms=None, paused=False):
        existed = bool(self.terms)
        is_new, self.terms = _timing(terms) != _timing(self.terms), terms
        if not is_new:
            return
        start = terms.get("start_at_ms")
        if next_at_ms and next_at_ms >= (start or 0):
            self.next_at_ms = next_at_ms
        elif every := terms.get("every_ms"):
            self.next_at_ms = start or wall + every
            self.next_at_ms = max(self.next_at_ms, self._first_after(wall) - every)
            if (existed or terms["missed"] == "skip") and wall - self.next_at_ms > TOO_LATE_MS:
                self.next_at_ms += every
        else:
            self.next_at_ms = self._first_after(max(wall, (start or 0) - 1))
        self.paused, self.next_at_ms = paused, self._next_after(self.last_at_ms or 0)

    def _first_after(self, ms):
        if every := self.terms.get("every_ms"):
            return ms + every - (ms - self.next_at_ms) % every
        return cron.first_after(self.terms["cron"], self.terms["tz"], ms)

    def _next_after(self, ms):
        return self.next_at_ms if self.next_at_ms > ms else self._first_after(ms)

    def upcoming(self, wall, count):
        times = [self._next_after(wall) if self.paused else self.next_at_ms]
        while len(times) < count:
            times.append(self._first_after(max(times[-1], wall)))
        return times

    def late_ms(self, wall):
        return 0 if self.paused else max(0, wall - self.next_at_ms)

    def is_due(self, wall):
        return not self.paused and self.next_at_ms <= wall

    def pass_times(self, wall):
        """Move on beyond now, and return the times passed, or as many of the latest as count."""
        times = []
        while self.next_at_ms <= wall:
            times.append(self.next_at_ms)
            self.next_at_ms = self._first_after(self.next_at_ms)
        return times[-_MOST_COUNTED_IN_A_GAP:] if "cron" in self.terms else times

    def message(self):
        return {name: value for name, value in self.terms.items() if name in _OF_A_PUT}

    def shown(self, wall, bodies):
        hidden = () if bodies else ("body", "headers")
        return {name: value for name, value in self.terms.items() if name not in hidden and value != {}} | {
            "paused": self.paused,
            "next_at_ms": self.upcoming(wall, 1)[0],
            "last_at_ms": self.last_at_ms,
            "last_id": self.last_id,
            "skipped_total": self.skipped_total,
        }
