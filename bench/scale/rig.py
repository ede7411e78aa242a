"""What a scenario works with, and what it reports."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_high
from typing import Any

import psutil
from click import ClickException

from bench.integrity import WrongAnswer
from bench.machine import own_cpu_s
from bench.report import figure
from bench.servers import PATIENCE_S, Qd
from bench.wire import Generator
from bench.workloads import Run, Workload

BATCH = 100
IN_BATCHES = Workload("fill", "put", connections=4, batch=BATCH)
PIPELINED = Workload("singles", "put", connections=4, batch=250)
DRAIN = Workload("drain", "drain", connections=4, batch=BATCH)
_MILLION = 1_000_000


@dataclass(frozen=True)
class Finding:
    what: str
    value: float
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None


def row_of(rounds: Sequence[Finding]) -> list[str]:
    """One figure from each round: their median, which is what meets the target or not, and their range."""
    first, values = rounds[0], [finding.value for finding in rounds]
    value, target, met = median_high(values), "", None
    if first.at_most is not None:
        target, met = f"≤ {first.at_most:g}", value <= first.at_most
    elif first.at_least is not None:
        target, met = f"≥ {first.at_least:g}", value >= first.at_least
    shown = f"{value:,}" if isinstance(value, int) else figure(value)
    spread = f"({figure(min(values))} to {figure(max(values))})" if len(values) > 1 else ""
    measured = " ".join(filter(None, [shown, first.unit, spread]))
    return [first.what, measured, target, {True: "yes", False: "NO", None: ""}[met]]


@dataclass(frozen=True)
class Rig:
    daemon: Qd
    load: Generator
    size: int

    def scaled(self, full: int) -> int:
        """`full`, or in proportion to the size where that is below a million."""
        return full * min(self.size, _MILLION) // _MILLION

    @property
    def million(self) -> int:
        return self.scaled(_MILLION) // BATCH * BATCH

    @property
    def process(self) -> psutil.Process:
        assert self.daemon.process is not None
        return self.daemon.process.itself

    def rss(self) -> int:
        return self.process.memory_info().rss

    def cpu_s(self) -> float:
        return own_cpu_s(self.process)

    def peak_rss(self) -> int:
        """The kernel's own high-water mark, which misses no brief peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024

    def files(self) -> list[Path]:
        return [path for path in self.daemon.data.rglob("*") if path.is_file()]

    def disk_use(self) -> int:
        """As the file system counts it, whatever the daemon says."""
        total = 0
        for path in self.files():
            with suppress(FileNotFoundError):
                total += path.stat().st_blocks * 512
        return total

    def evict(self) -> None:
        """Drop the daemon's own files from the page cache, and nobody else's."""
        for path in self.files():
            with path.open("rb") as file:
                os.fsync(file.fileno())  # dirty pages would stay
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    @contextmanager
    def another(self) -> Iterator["Rig"]:
        """The same with a new, empty daemon."""
        with Qd().turn(self.daemon.data.parent) as daemon:
            yield replace(self, daemon=daemon)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """While another is measured. Otherwise its checkpoint would go on for free, at that one's expense."""
        self.process.suspend()
        try:
            yield
        finally:
            self.process.resume()

    def call(self, op: str, **args: Any) -> dict[str, Any]:
        with self.daemon.client() as client:
            return client.call(op, **args)

    def fill(
        self,
        queue: str,
        count: int,
        first: int = 0,
        how: Workload = IN_BATCHES,
        spread: int = 0,
        **labels: int,
    ) -> Run:
        return self.load.run(
            self.daemon, how, queue, count=count, first=first, spread=spread, keep=1, **labels
        )

    def restart_s(self) -> float:
        """From `kill -9` to the first answer of the next daemon."""
        began = time.perf_counter()
        self.daemon.kill()
        self.daemon.start(self.daemon.data)
        self.call("ping")
        return time.perf_counter() - began


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise WrongAnswer(f"{what}: found {found}, expected {wanted}")


def wait_until(what: str, reached: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not reached():
        if time.monotonic() > deadline:
            raise ClickException(f"gave up waiting for {what} after {PATIENCE_S} s")
        time.sleep(0.01)
