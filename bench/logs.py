"""One log against two, on disks where a second can help and on disks where it cannot."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from bench.harness import Bench
from bench.report import Table, median_ratio, with_spread
from bench.servers import Qd, Server
from bench.workloads import AT_THE_WIRE, Run, Workload


@dataclass(frozen=True)
class Disk:
    """As preload/slow_sync.c makes it."""

    added_ms: float = 0
    mb_per_s: float = 0
    shared: bool = False

    def __str__(self) -> str:
        if not self.added_ms:
            return "plain, shared"
        speed = f" and {self.mb_per_s:g} MB/s" if self.mb_per_s else ""
        return f"{self.added_ms:g} ms a sync{speed}, {'shared' if self.shared else 'one for each log'}"

    def daemon(self, bench: Bench, lock: str) -> Server:
        if not self.added_ms:
            return Qd()
        [slow] = bench.slowed([Qd()], self.added_ms)
        slow.env = {**slow.env, "DISK_MB_PER_S": str(self.mb_per_s), "DISK_LOCK": lock if self.shared else ""}
        return slow


CASES = {
    Disk(): ("job-64", "cycle-64k"),
    Disk(5): ("job-64", "cycle-64k"),
    Disk(5, shared=True): ("job-64",),
    Disk(1, 50): ("job-64", "cycle-64k"),
    Disk(1, 50, shared=True): ("cycle-64k",),
}
_WORKLOADS = {workload.name: workload for workload in AT_THE_WIRE}


def _measure(bench: Bench, targets: Sequence[Server], workload: Workload, seconds: float) -> list[Run]:
    """Two generators with half of the connections each, whether their targets are one daemon or two."""
    load, half = bench.load, replace(workload, connections=workload.connections // 2)
    with ThreadPoolExecutor(len(targets)) as pool:
        return list(pool.map(lambda target: load.measure(target, half, seconds), targets))


def run_logs(bench: Bench, rounds: int, seconds: float) -> None:
    rows, runs = [], []
    with (
        tempfile.NamedTemporaryFile() as lock,
        bench.progress(2 * rounds * sum(map(len, CASES.values()))) as begin,
    ):
        for disk, names in CASES.items():
            a, b = disk.daemon(bench, lock.name), disk.daemon(bench, lock.name)
            fields = {"one log": (a, a), "two logs": (a, b)}
            with a.turn(bench.directory), b.turn(bench.directory):
                for name in names:
                    rates: dict[str, list[float]] = {label: [] for label in fields}
                    for number in range(rounds):
                        for label in sorted(fields, reverse=number % 2 == 1):
                            begin(f"{name}: {label}")
                            halves = _measure(bench, fields[label], _WORKLOADS[name], seconds)
                            rates[label].append(sum(half.rate for half in halves))
                            runs += [replace(half, server=f"{label}; {disk}") for half in halves]
                    one, two = rates.values()
                    rows.append([str(disk), name, with_spread(one), with_spread(two), median_ratio(two, one)])
    title = f"One log and two, with the same connections in all, {rounds} x {seconds:g} s: messages a second"
    bench.show(Table(title, ["disk", "workload", "one log", "two logs", "two ÷ one"], rows, 2), runs)
