"""`/metrics`. Queues are read through the `queues` operation, so a token sees only its own."""

import asyncio
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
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
from qd.ops.service import sees_all
from qd.server.tcp import Hub
from qd.settings.options import Options
from qd.store.postgres.store import PostgresStore
from qd.web.calls import Caller

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_QUEUES_IN_SLICE = 100


class _Series(NamedTuple):
    family: type[GaugeMetricFamily] | type[CounterMetricFamily]
    name: str
    help: str
    key: str
    divisor: int = 1

    def of(self, rows: Iterable[Result]) -> Metric:
        metric = self.family(self.name, self.help, labels=["queue"])
        for row in rows:
            metric.add_metric([row["name"]], row[self.key] / self.divisor)
        return metric


_Gauge, _Counter = GaugeMetricFamily, CounterMetricFamily
_OF_EACH_QUEUE = (
    _Series(_Gauge, "qd_blocked_messages", "Ready, but behind another of their group.", "blocked"),
    _Series(_Gauge, "qd_queue_bytes", "Bodies in all states.", "bytes"),
    _Series(_Gauge, "qd_oldest_ready_seconds", "Wait of the oldest ready message.", "oldest_ready_ms", 1000),
    _Series(_Gauge, "qd_waiting_consumers", "Takes and pops that wait.", "waiting"),
    _Series(_Gauge, "qd_queue_paused", "1 while deliveries are paused.", "paused"),
    _Series(_Counter, "qd_put", "Messages added.", "put_total"),
    _Series(_Counter, "qd_done", "Messages acked or popped.", "done_total"),
    _Series(_Counter, "qd_expired", "Messages dropped at their time to live.", "expired_total"),
    _Series(_Counter, "qd_dead", "Messages that died.", "dead_total"),
)


def _depths(rows: Iterable[Result]) -> Metric:
    metric = _Gauge("qd_messages", "Messages by state.", labels=["queue", "state"])
    for row in rows:
        for state in STATE_NAMES:
            metric.add_metric([row["name"], state], row[state])
    return metric


class _Histogram:
    """Cheaper than the library's, which takes locks, for a path that every commit takes."""

    def __init__(self, name: str, help: str, bounds: Sequence[float]) -> None:
        self._name, self._help, self._bounds = name, help, bounds
        self._counts, self._sum = [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def metric(self) -> Metric:
        bounds = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        buckets = list(zip(bounds, accumulate(self._counts), strict=True))
        return HistogramMetricFamily(self._name, self._help, buckets, self._sum)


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
            slices = await self._read_queues(caller) if self._node.writer else []
            parts = [generate_latest(_Given(self._of_daemon(sees_all(caller))))]
            for metric_of in [_depths, *(series.of for series in _OF_EACH_QUEUE)]:
                for index, rows in enumerate(slices):
                    text = generate_latest(_Given([metric_of(rows)]))
                    # A metric's lines stay together, under one HELP and one TYPE.
                    parts.append(text.split(b"\n", 2)[2] if index else text)
                    await asyncio.sleep(0)
        return web.Response(body=b"".join(parts), headers={"Content-Type": _CONTENT_TYPE})

    async def _read_queues(self, caller: Caller) -> list[list[Result]]:
        slices: list[list[Result]] = []
        args: Result = {"max": min(_QUEUES_IN_SLICE, self._node.limits.messages)}
        while rows := (await caller.call("queues", args))["queues"]:
            slices.append(rows)
            args["after"] = rows[-1]["name"]
        return slices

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
        yield from self._process.collect()
        if self._options.store is None:
            yield from _free_space(self._options.data)
        if writer:
            yield _Gauge("qd_queues", "Queues.", len(writer.engine.state.queues))
            yield _Gauge("qd_disk_bytes", "Room that the log takes.", sum(writer.store.extents().values()))
            yield _Gauge("qd_disk_full", "1 while puts are refused for lack of room.", writer.space.full)
            alone = isinstance(writer.store, PostgresStore) and writer.store.unreplicated
            yield _Gauge("qd_database_unreplicated", "1 while PostgreSQL waits for no standby.", alone)
            yield _Counter("qd_checkpoints", "Checkpoints written.", writer.totals.checkpoints)
            yield _Counter("qd_compacted_bytes", "Bodies moved by compaction.", writer.totals.moved_bytes)


def _labelled(name: str, help: str, label: str, values: dict[str, int]) -> Metric:
    metric = _Gauge(name, help, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _free_space(data: Path) -> Iterator[Metric]:
    with suppress(OSError):
        yield _Gauge("qd_disk_free_bytes", "Free in the data's file system.", shutil.disk_usage(data).free)
