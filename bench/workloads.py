"""What is asked of a server, and what one timed run of it yields."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from hdrh.histogram import HdrHistogram

BODY_BYTES = 256
JOB_QUEUES = 4
_HOUR_US = 3_600_000_000


@dataclass(frozen=True)
class Workload:
    """The top of load/load.c describes the modes."""

    name: str
    mode: Literal["put", "cycle", "drain", "job", "keyed"]
    connections: int = 1
    batch: int = 1
    size: int = BODY_BYTES

    @property
    def is_jobs(self) -> bool:
        return self.mode in ("job", "keyed")


AT_THE_WIRE = (
    Workload("job-64", "job", connections=64),
    Workload("keyed-64", "keyed", connections=64),
    Workload("put-1", "put"),
    Workload("put-64", "put", connections=64),
    Workload("cycle-64", "cycle", connections=64),
    Workload("put-batch", "put", connections=4, batch=100),
    Workload("cycle-batch", "cycle", connections=4, batch=100),
    Workload("cycle-64k", "cycle", connections=8, size=65536),
)
THROUGH_A_CLIENT = (
    Workload("put-1", "put"),
    Workload("cycle-1", "cycle"),
    Workload("put-batch", "put", batch=100),
    Workload("cycle-batch", "cycle", batch=100),
)


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float
    samples: int
    histogram: str  # in microseconds, in HdrHistogram's own encoding

    @classmethod
    def of(cls, microseconds: Iterable[int]) -> Self:
        histogram = HdrHistogram(1, _HOUR_US, 3)
        for value, count in Counter(microseconds).items():
            histogram.record_value(value, count)
        p50, p99, p999, most = (histogram.get_value_at_percentile(p) / 1000 for p in (50, 99, 99.9, 100))
        return cls(p50, p99, p999, most, histogram.get_total_count(), histogram.encode().decode())


@dataclass(frozen=True)
class Usage:
    """A server's CPU time and log counters since it started, and its memory now."""

    cpu_s: float
    rss_bytes: int
    counters: dict[str, int] = field(default_factory=dict)
    system_s: float = 0  # the kernel's part of `cpu_s`

    def since(self, before: "Usage | None") -> "Usage":
        assert before is not None
        counters = {name: count - before.counters[name] for name, count in self.counters.items()}
        return Usage(self.cpu_s - before.cpu_s, self.rss_bytes, counters, self.system_s - before.system_s)


@dataclass(frozen=True)
class Run:
    server: str
    workload: str
    messages: int
    seconds: float
    latency: Latency
    usage: Usage | None  # None for a daemon that someone else started
    offered: float | None = None

    @property
    def rate(self) -> float:
        return self.messages / self.seconds
