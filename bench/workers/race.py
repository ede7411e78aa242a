"""One worker process of qd against one of Dramatiq and one of Taskiq, on a backlog of empty jobs.

Each system's application is a module here. `python -m MODULE fill` enqueues the jobs, and `work` runs them.
"""

import importlib.metadata
import json
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from bench.harness import Bench, rounds_option, with_bench
from bench.integrity import judge
from bench.report import Table, median_ratio, with_spread
from bench.servers import Process, Qd, Server

_ROOT = Path(__file__).parents[2]


class Backlog(NamedTuple):
    concurrency: int
    jobs: int


PUBLISHED = [Backlog(32, 5000), Backlog(32, 30_000), Backlog(1, 5000)]


class System(NamedTuple):
    label: str
    server: Server
    application: str


@dataclass(frozen=True)
class Drain:
    system: str
    concurrency: int
    jobs: int
    rate: float


def drain(system: System, backlog: Backlog, directory: Path) -> Drain:
    with ExitStack() as stack:
        server = stack.enter_context(system.server.turn(directory))
        report = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=directory)), "report")
        settings = {"port": server.port, "report": str(report), "label": system.label, **backlog._asdict()}

        def run_until_report(step: str) -> dict[str, float]:
            command = [sys.executable, "-m", f"bench.workers.{system.application}", step]
            process = Process(command, {"BENCH_WORKER": json.dumps(settings), "PYTHONPATH": str(_ROOT)})
            try:
                process.wait_for(report.exists, pause_s=0.05)
                return dict(json.loads(report.read_text()))
            finally:
                process.kill()
                report.unlink(missing_ok=True)

        run_until_report("fill")
        found = run_until_report("work")
    # The worker reports at as many calls as there are jobs, so one that ran twice has displaced another.
    judge(system.label, lost=0, doubled=backlog.jobs - int(found["distinct"]), altered=0)
    return Drain(system.label, *backlog, backlog.jobs / found["seconds"])


def run_workers(bench: Bench, backlogs: Sequence[Backlog], rounds: int) -> None:
    ours = [System("qd", Qd(), "on_qd"), System("qd, async", Qd(), "on_qd")]
    peers = [
        System(name, redis, f"on_{name.lower()}")
        for redis in bench.peers(["redis"])
        for name in ("Dramatiq", "Taskiq")
    ]
    systems, drains, rows = ours + peers, [], []
    with bench.progress(len(backlogs) * rounds * len(systems)) as begin:
        for backlog in backlogs:
            rates: dict[System, list[float]] = {system: [] for system in systems}
            for number in range(rounds):
                first = number % len(systems)
                for system in systems[first:] + systems[:first]:
                    begin(f"{backlog.concurrency} at a time: {system.label}")
                    drains.append(drain(system, backlog, bench.directory))
                    rates[system].append(drains[-1].rate)
            best = max((rates[peer] for peer in peers), key=median, default=[])
            ratios = [median_ratio(rates[system], best) for system in ours]
            rows.append([*(f"{it:,}" for it in backlog), *map(with_spread, rates.values()), *ratios])
    columns = [
        "at a time",
        "jobs",
        *(it.label for it in systems),
        *(f"{it.label} ÷ best peer" for it in ours),
    ]
    versions = "".join(f", {it.label} {importlib.metadata.version(it.label)}" for it in peers)
    bench.show(Table(f"Workers: jobs a second{versions}", columns, rows, text_columns=0), drains)


@click.command()
@click.option(
    "-c", "--concurrency", type=click.IntRange(1), multiple=True, default=(32, 1), help="May be repeated."
)
@click.option("--jobs", type=click.IntRange(2), default=5000, help="The size of the backlog.")
@rounds_option(3)
@with_bench
def workers(bench: Bench, concurrency: Sequence[int], jobs: int, rounds: int) -> None:
    """Time one worker of qd, of Dramatiq and of Taskiq, as each drains a backlog."""
    run_workers(bench, [Backlog(slots, jobs) for slots in concurrency], rounds)
