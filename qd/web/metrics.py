"""`/metrics`. Queues are read through the `queues` operation, so a token sees only its own."""

import asyncio
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from heapq import heappush, heappushpop
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from qd import __version__
from qd.engine.commands.core import Result
from qd.engine.commands.reading import STATE_NAMES
from qd.errors import CODES
from qd.ops.attention import LATE_MS
from qd.ops.service import sees_all
from qd.server.hub import Hub
from qd.settings.options import Options
from qd.store.postgres.store import PostgresStore
from qd.web.calls import Caller
from qd.writer.delays import BOUNDS_MS, Delays

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_QUEUES_IN_SLICE = 100
# Each read waits for a commit, so a hundred thousand queues must not take a thousand of them.
_QUEUES_IN_READ = 500
MOST_QUEUES = 2000
_OLD_MS = 60_000
_FULL = 100
_PLACES, _PLACES_OF_RARER_TROUBLE = MOST_QUEUES // 4, MOST_QUEUES // 20
_MISHAPS = ("publish_skipped_total", "nacked_total", "lease_expired_total")
_Family = type[GaugeMetricFamily] | type[CounterMetricFamily]


class _Series(NamedTuple):
    family: _Family
    name: str
    help: str
    key: str
    divisor: int = 1
    only_with: str | None = None
    """A count that is 0 for a queue which does not use the feature, and so gets no series."""

    def of(self, rows: Iterable[Result]) -> Metric:
        metric = self.family(self.name, self.help, labels=["queue"])
        for row in rows:
            if self.only_with is None or row[self.only_with]:
                metric.add_metric([row["name"]], row[self.key] / self.divisor)
        return metric


_Gauge, _Counter = GaugeMetricFamily, CounterMetricFamily
_OfSchedules = partial(_Series, only_with="schedules")
_OfSubscriptions = partial(_Series, only_with="subscriptions")
_OF_EACH_QUEUE = (
    _Series(_Gauge, "qd_blocked_messages", "Ready, but behind another of their group.", "blocked"),
    _Series(_Gauge, "qd_queue_bytes", "Bodies in all states but done.", "bytes"),
    _Series(_Gauge, "qd_done_bytes", "Bodies and results of the done messages.", "done_bytes"),
    _Series(_Gauge, "qd_oldest_ready_seconds", "Wait of the oldest ready message.", "oldest_ready_ms", 1000),
    _Series(_Gauge, "qd_waiting_consumers", "Takes and pops that wait.", "waiting"),
    _Series(_Gauge, "qd_queue_paused", "1 while deliveries are paused.", "paused"),
    # Counts only: a label for the tenant would make series without bound.
    _Series(_Gauge, "qd_tenants", "Tenants that exist.", "tenants"),
    _Series(_Gauge, "qd_tenants_paused", "Tenants that are paused.", "tenants_paused"),
    _Series(_Gauge, "qd_tenants_on_hold", "Tenants that wait out a hold.", "tenants_on_hold"),
    _Series(_Counter, "qd_put", "Messages added.", "put_total"),
    _Series(_Counter, "qd_done", "Messages acked or popped.", "done_total"),
    _Series(_Counter, "qd_expired", "Messages dropped at their time to live.", "expired_total"),
    _Series(_Counter, "qd_dead", "Messages that died.", "dead_total"),
    _Series(_Counter, "qd_nacked", "Attempts that ended in a nack.", "nacked_total"),
    _Series(_Counter, "qd_lease_expired", "Attempts whose lease ran out.", "lease_expired_total"),
    _OfSchedules(_Gauge, "qd_schedules", "Schedules.", "schedules"),
    _OfSchedules(_Gauge, "qd_schedules_paused", "Schedules that are paused.", "schedules_paused"),
    _OfSchedules(_Gauge, "qd_schedule_late_seconds", "Longest due without firing.", "schedule_late_ms", 1000),
    _OfSchedules(_Counter, "qd_schedule_skipped", "Times that did not fire.", "schedule_skipped_total"),
    _OfSubscriptions(_Gauge, "qd_subscriptions", "Subscriptions to topics.", "subscriptions"),
    _OfSubscriptions(_Counter, "qd_publish_skipped", "Copies missed while full.", "publish_skipped_total"),
)


def _depths(rows: Iterable[Result]) -> Metric:
    metric = _Gauge("qd_messages", "Messages by state.", labels=["queue", "state"])
    for row in rows:
        for state in STATE_NAMES:
            # A row's own `waiting` counts consumers.
            metric.add_metric([row["name"], state], row["pending" if state == "waiting" else state])
    return metric


class _Shortlist:
    """The queues that get series: all of them, or `MOST_QUEUES` where there are more.

    Each kind of trouble has places of its own, so that one cannot crowd out another and silence its alert.
    Counts rank by their power of two and ties go to the first name, so that a series does not come and go.
    """

    def __init__(self) -> None:
        self.offered = 0
        self._heaps = [list[tuple[int, int, Result]]() for _ in range(5 + len(_MISHAPS))]
        self._oldest, self._deadest, self._fullest, self._latest, *self._of_mishaps, self._busiest = (
            self._heaps
        )

    def offer(self, row: Result) -> None:
        """Rows come in the order of their names."""
        self.offered += 1
        if row["oldest_ready_ms"] >= _OLD_MS and not row["paused"]:
            self._rank(self._oldest, _PLACES, row["oldest_ready_ms"], row)
        if row["dead"]:
            self._rank(self._deadest, _PLACES, row["dead"].bit_length(), row)
        if (held := row["ready"] + row["delayed"] + row["leased"] + row["pending"]) >= _FULL:
            self._rank(self._fullest, _PLACES, held.bit_length(), row)
        if row["schedule_late_ms"] >= LATE_MS:
            self._rank(self._latest, _PLACES_OF_RARER_TROUBLE, row["schedule_late_ms"], row)
        for heap, key in zip(self._of_mishaps, _MISHAPS, strict=True):
            if row[key] and (row["subscriptions"] or key != "publish_skipped_total"):
                self._rank(heap, _PLACES_OF_RARER_TROUBLE, row[key].bit_length(), row)
        self._rank(self._busiest, MOST_QUEUES, row["put_total"].bit_length(), row)

    def _rank(self, heap: list[tuple[int, int, Result]], places: int, score: int, row: Result) -> None:
        (heappush if len(heap) < places else heappushpop)(heap, (score, -self.offered, row))

    def rows(self) -> list[Result]:
        kept: dict[str, Result] = {}
        for heap in self._heaps:
            for _, _, row in sorted(heap, reverse=True):
                if len(kept) < MOST_QUEUES:
                    kept[row["name"]] = row
        return [kept[name] for name in sorted(kept)]


class _Histogram:
    """Cheaper than the library's, which takes locks, for a path that every commit takes."""

    def __init__(self, name: str, help: str, bounds: Sequence[float]) -> None:
        self._name, self._help, self._bounds = name, help, bounds
        self._counts, self._sum = [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def metric(self) -> Metric:
        return _histogram(self._name, self._help, self._bounds, self._counts, self._sum)


def _histogram(name: str, help: str, bounds: Iterable[float], counts: list[int], total: float) -> Metric:
    labels = [*(str(float(bound)) for bound in bounds), "+Inf"]
    return HistogramMetricFamily(name, help, list(zip(labels, accumulate(counts), strict=True)), total)


def _waits(delays: Delays) -> Metric:
    counts, total_ms = delays.histogram()
    help, bounds = "Time from ready to delivered.", [ms / 1000 for ms in BOUNDS_MS]
    return _histogram("qd_wait_seconds", help, bounds, counts, total_ms / 1000)


class _Given(Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


class Metrics:
    def __init__(self, hub: Hub, options: Options, http_connections: Callable[[], int]) -> None:
        self._hub, self._node, self._options = hub, hub.node, options
        self._http_connections = http_connections
        self._process = ProcessCollector(registry=None)
        self._one_at_a_time = asyncio.Lock()
        seconds = [step * 10**power / 10_000 for power in range(5) for step in (1, 2.5, 5)] + [10]
        self._seconds = _Histogram("qd_commit_seconds", "Time to write and sync one batch.", seconds)
        self._bytes = _Histogram("qd_commit_bytes", "Size of one batch.", [4**n for n in range(4, 13)])
        self._replies = _Histogram("qd_commit_replies", "Replies of one batch.", [2**n for n in range(13)])
        hub.node.on_change.append(self.watch_writer)

    def watch_writer(self) -> None:
        if self._node.writer:
            self._node.writer.on_commit = self._note_commit

    def _note_commit(self, seconds: float, size: int, replies: int) -> None:
        self._seconds.observe(seconds)
        self._bytes.observe(size)
        self._replies.observe(replies)

    async def scrape(self, _: web.Request, caller: Caller) -> web.Response:
        async with self._one_at_a_time:
            leading = self._node.writer is not None
            kept, omitted = await self._read_queues(caller) if leading else ([], 0)
            slices = [kept[at : at + _QUEUES_IN_SLICE] for at in range(0, len(kept), _QUEUES_IN_SLICE)]
            metrics = list(self._of_daemon(sees_all(caller)))
            if leading:
                metrics.append(_Gauge("qd_queues_omitted", "Queues that have no series here.", omitted))
            parts = [generate_latest(_Given(metrics))]
            for metric_of in [_depths, *(series.of for series in _OF_EACH_QUEUE)]:
                for index, rows in enumerate(slices):
                    text = generate_latest(_Given([metric_of(rows)]))
                    # A metric's lines stay together, under one HELP and one TYPE.
                    parts.append(text.split(b"\n", 2)[2] if index else text)
                    await asyncio.sleep(0)
        return web.Response(body=b"".join(parts), headers={"Content-Type": _CONTENT_TYPE})

    async def _read_queues(self, caller: Caller) -> tuple[list[Result], int]:
        """Those that get series, and the number of the others."""
        shortlist = _Shortlist()
        args: Result = {"max": min(_QUEUES_IN_SLICE, self._node.limits.messages)}
        while rows := (await caller.call("queues", args))["queues"]:
            for row in rows:
                shortlist.offer(row)
            args["after"] = rows[-1]["name"]
            if shortlist.offered > MOST_QUEUES:
                args["max"] = min(_QUEUES_IN_READ, self._node.limits.messages)
        kept = shortlist.rows()
        return kept, shortlist.offered - len(kept)

    def _of_daemon(self, whole: bool) -> Iterator[Metric]:
        writer = self._node.writer
        yield _Gauge("qd_leader", "1 on the daemon that serves, 0 on a standby.", writer is not None)
        yield _labelled("qd_build_info", "The version.", "version", {__version__: 1})
        if not whole:
            return
        now = {"tcp": len(self._hub.connections), "http": self._http_connections()}
        most = {"tcp": self._node.limits.connections, "http": self._options.max_http_connections}
        yield _labelled("qd_connections", "Open connections.", "transport", now)
        yield _labelled("qd_connection_limit", "The most that are accepted.", "transport", most)
        yield from (histogram.metric() for histogram in (self._seconds, self._bytes, self._replies))
        # Each is there from the start, or `increase` would miss its first.
        refusals = dict.fromkeys(CODES, 0) | self._node.refusals
        yield _labelled("qd_refusals", "Requests and connections refused.", "code", refusals, _Counter)
        yield from self._process.collect()
        if self._options.store is None:
            yield from _free_space(self._options.data)
        if writer:
            yield _Gauge("qd_queues", "Queues.", len(writer.engine.state.queues))
            flows = writer.engine.state.flows
            unended = {"running": flows.running, "failed": flows.failed}
            ended = flows.count - sum(unended.values())
            yield _labelled("qd_flows", "Flows by status.", "status", unended | {"ended": ended})
            yield _Gauge("qd_disk_bytes", "Room that the log takes.", sum(writer.store.extents().values()))
            yield _Gauge("qd_disk_full", "1 while puts are refused for lack of room.", writer.space.full)
            alone = isinstance(writer.store, PostgresStore) and writer.store.unreplicated
            yield _Gauge("qd_database_unreplicated", "1 while PostgreSQL waits for no standby.", alone)
            yield _Counter("qd_checkpoints", "Checkpoints written.", writer.totals.checkpoints)
            yield _Counter("qd_compacted_bytes", "Bodies moved by compaction.", writer.totals.moved_bytes)
            yield _waits(writer.waiters.delays)
            backup_at = writer.engine.state.last_backup_at / 1000
            yield _Gauge(
                "qd_last_backup_timestamp_seconds", "When the latest backup was taken, or 0.", backup_at
            )


def _labelled(name: str, help: str, label: str, values: dict[str, int], family: _Family = _Gauge) -> Metric:
    metric = family(name, help, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _free_space(data: Path) -> Iterator[Metric]:
    with suppress(OSError):
        yield _Gauge("qd_disk_free_bytes", "Free in the data's file system.", shutil.disk_usage(data).free)
