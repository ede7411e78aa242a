"""`/health` and `/metrics` of a worker. It needs prometheus-client."""

import bisect
import itertools
import socket
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from qd_client.worker._dispatch.leases import Delivery
from qd_client.worker._endings import Ending
from qd_client.worker._supervisor.supervisor import Supervisor

_BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)
_CLIENT_PATIENCE_S = 5
_Labels = tuple[str, str]


@dataclass
class _Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS_S) + 1))
    total_s: float = 0.0


class _Metrics(Collector):
    """The supervisor's thread counts. The server's threads read, through copies that are made in one step."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._tallies: dict[_Labels, _Tally] = {}

    def _labels(self, delivery: Delivery) -> _Labels:
        """A type without a handler is empty, so that producers cannot make series at will."""
        key = delivery.lease.queue, delivery.type or ""
        return key if self._supervisor.has_handler(*key) else (delivery.lease.queue, "")

    def count(self, deliveries: Sequence[Delivery], ending: Ending) -> None:
        for delivery in deliveries:
            tally = self._tallies.get(labels := self._labels(delivery)) or self._tallies.setdefault(
                labels, _Tally()
            )
            tally.outcomes[ending.outcome] += 1
            tally.buckets[bisect.bisect_left(_BOUNDS_S, delivery.duration_s)] += 1
            tally.total_s += delivery.duration_s

    def collect(self) -> Iterator[Metric]:
        names, children = ["queue", "type"], list(self._supervisor.children)
        jobs = CounterMetricFamily("qd_worker_jobs", "Attempts that have ended.", labels=[*names, "outcome"])
        durations = HistogramMetricFamily(
            "qd_worker_job_duration_seconds", "How long they ran.", labels=names
        )
        running = GaugeMetricFamily("qd_worker_jobs_running", "Jobs that run now.", labels=names)
        now = Counter(self._labels(it) for child in children for it in child.running.copy().values())
        tallies = self._tallies.copy()
        for labels, tally in tallies.items():
            for outcome, count in dict(tally.outcomes).items():
                jobs.add_metric([*labels, outcome], count)
            bounds = [*(str(float(bound)) for bound in _BOUNDS_S), "+Inf"]
            counts = itertools.accumulate(tally.buckets.copy())
            durations.add_metric(labels, list(zip(bounds, counts, strict=True)), tally.total_s)
        for labels in {*tallies, *now}:
            running.add_metric(labels, now[labels])
        yield from (jobs, durations, running)
        serving = sum(bool(child.manifest) and not child.is_leaving for child in children)
        yield GaugeMetricFamily("qd_worker_processes", "Children that serve.", serving)
        yield GaugeMetricFamily(
            "qd_worker_slots", "Their slots.", serving * self._supervisor.options.concurrency
        )
        yield CounterMetricFamily(
            "qd_worker_replacements", "Children replaced.", self._supervisor.replacements
        )
        yield GaugeMetricFamily(
            "qd_worker_healthy", "1 while /health is 200.", not self._supervisor.trouble()
        )
        if daemons := self._supervisor.daemons():
            up = GaugeMetricFamily("qd_worker_daemon_up", "1 while this log is served.", labels=["daemon"])
            for daemon, is_up in daemons.items():
                up.add_metric([daemon], is_up)
            yield up


@contextmanager
def monitoring(supervisor: Supervisor, host: str, port: int) -> Iterator[int]:
    """Serve until the block ends. Yields the port."""
    metrics, registry = _Metrics(supervisor), CollectorRegistry()
    registry.register(metrics)
    supervisor.watchers.append(metrics.count)

    class Handler(BaseHTTPRequestHandler):
        timeout = _CLIENT_PATIENCE_S

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain; charset=utf-8"
            if path == "/metrics":
                status, body, kind = HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST
            elif path == "/health":
                trouble = supervisor.trouble()
                status = HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK
                body = f"{trouble or 'ok'}\n".encode()
            else:
                status, body = HTTPStatus.NOT_FOUND, b"try /health or /metrics\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_: Any, **__: Any) -> None:
            """Probes would drown the lines of jobs."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: Any, **__: Any) -> None:
            """A client that hangs up is no event."""

    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="qd-http", daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
