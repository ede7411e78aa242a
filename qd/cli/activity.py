"""What the queues have been doing, worked out from repeated readings of their counts."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import zip_longest
from operator import attrgetter
from typing import Any, NamedTuple

from qd.cli.logs import by_queue
from qd.cli.reading import by_name
from qd_client import Client

TREND = 20
# Readings are spaced so that the load on the daemon is the same for any number of queues.
_QUEUES_PER_S = 1000
_RATE_READINGS = 5


class Row(NamedTuple):
    name: str
    ready: int
    delayed: int
    pending: int
    leased: int
    dead: int
    done: int
    oldest_ms: int
    paused: bool
    put_per_s: float | None
    done_per_s: float | None
    trend: tuple[int, ...]
    """`ready` at the latest readings, oldest first."""


class Reading(NamedTuple):
    rows: list[Row]
    daemon: dict[str, Any]
    at: float
    every_s: float


def summed_rows(readings: Iterable[tuple[str, Reading]]) -> list[Row]:
    """Given each with its log's id. Rates are summed, not totals, so a log that comes or goes is no spike."""
    queues = by_queue(((log, reading.rows) for log, reading in readings), attrgetter("name"))
    return [parts[0] if len(parts) == 1 else _summed(parts) for parts in queues]


def _summed(parts: list[Row]) -> Row:
    names, *counts, oldest_ms, paused, put_per_s, done_per_s, trends = zip(*parts, strict=True)
    newest_first = [sum(values) for values in zip_longest(*map(reversed, trends), fillvalue=0)]
    rates = _sum_of_known(put_per_s), _sum_of_known(done_per_s)
    trend = tuple(reversed(newest_first))
    return Row._make((names[0], *map(sum, counts), max(oldest_ms), any(paused), *rates, trend))


def _sum_of_known(rates: Iterable[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return sum(known) if known else None


class _Totals(NamedTuple):
    at: float
    put: int
    done: int


class Activity:
    def __init__(self, client: Client, prefix: str | None, interval_s: float) -> None:
        self._client, self._prefix, self._interval_s = client, prefix, interval_s
        self._past: dict[str, tuple[deque[_Totals], tuple[int, ...]]] = {}
        self._began: float | None = None

    def read(self) -> Reading:
        began, daemon = time.monotonic(), self._client.call("stats")
        rows = [self._row(queue) for queue in by_name(self._client, "queues", prefix=self._prefix)]
        self._past = {row.name: self._past[row.name] for row in rows}
        self._began = began
        return Reading(
            rows, daemon, time.monotonic(), max(self._interval_s, daemon["queues"] / _QUEUES_PER_S)
        )

    def _row(self, queue: dict[str, Any]) -> Row:
        name, now = queue["name"], _Totals(time.monotonic(), queue["put_total"], queue["done_total"])
        totals, trend = self._past.get(name, (None, ()))
        if not totals or now.put < totals[-1].put or now.done < totals[-1].done:
            # A queue that was made, or deleted and made again, since the last reading began from zero.
            totals = deque([_Totals(self._began, 0, 0)] if self._began else [], _RATE_READINGS)
        rates: tuple[float | None, float | None] = None, None
        if totals:
            then = totals[0]
            rates = (now.put - then.put) / (now.at - then.at), (now.done - then.done) / (now.at - then.at)
        totals.append(now)
        trend = (*trend, queue["ready"])[-TREND:]
        self._past[name] = totals, trend
        return Row(
            name,
            queue["ready"],
            queue["delayed"],
            queue.get("pending", 0),
            queue["leased"],
            queue["dead"],
            queue.get("done", 0),
            queue["oldest_ready_ms"],
            queue["paused"],
            *rates,
            trend,
        )
