"""One worker process of qd against one of each peer in its language, on a backlog of empty jobs.

Each system's application is a program here. With the argument `fill` it enqueues, and with `work` it works.
"""

import importlib.metadata
import json
import shutil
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
from bench.npm import install_dependencies
from bench.report import Table, median_ratio, with_spread
from bench.servers import Process, Qd, Server

_ROOT = Path(__file__).parents[2]
JS = Path(__file__).with_name("js")


class Backlog(NamedTuple):
    concurrency: int
    jobs: int


PUBLISHED = [Backlog(32, 5000), Backlog(32, 30_000), Backlog(1, 5000)]


class System(NamedTuple):
    label: str
    server: Server
    application: tuple[object, ...]


class Field(NamedTuple):
    ours: list[System]
    peers: list[System]
    versions: dict[str, str]
    """Of the peers' libraries."""


def in_python(module: str) -> tuple[object, ...]:
    return sys.executable, "-m", f"bench.workers.{module}"


def python_field(bench: Bench) -> Field:
    ours = [System(label, Qd(), in_python("on_qd")) for label in ("qd", "qd, async")]
    peers = [
        System(name, redis, in_python(f"on_{name.lower()}"))
        for redis in bench.peers(["redis"])
        for name in ("Dramatiq", "Taskiq")
    ]
    return Field(ours, peers, {it.label: importlib.metadata.version(it.label) for it in peers})


def node_field(bench: Bench) -> Field:
    if not shutil.which("npm"):
        raise click.ClickException("the race of Node workers needs Node 20 or later, with npm")
    for package in (_ROOT / "client" / "js", JS):
        install_dependencies(package)
    ours = [System(label, Qd(), ("node", JS / "on_qd.js")) for label in ("qd", "qd, kept")]
    peers = [
        System(label, redis, ("node", JS / "on_bullmq.js"))
        for redis in bench.peers(["redis"])
        for label in ("BullMQ", "BullMQ, kept")
    ]
    version = json.loads((JS / "package.json").read_text())["dependencies"]["bullmq"]
    return Field(ours, peers, {"BullMQ": version} if peers else {})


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
            command = [*system.application, step]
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


def run_workers(bench: Bench, field: Field, backlogs: Sequence[Backlog], rounds: int) -> None:
    ours, peers = field.ours, field.peers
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
    versions = "".join(f", {name} {version}" for name, version in field.versions.items())
    bench.show(Table(f"Workers: jobs a second{versions}", columns, rows, text_columns=0), drains)


@click.command()
@click.option(
    "-c", "--concurrency", type=click.IntRange(1), multiple=True, default=(32, 1), help="May be repeated."
)
@click.option("--jobs", type=click.IntRange(2), default=5000, help="The size of the backlog.")
@click.option("--node", is_flag=True, help="Race the Node worker against BullMQ's.")
@rounds_option(3)
@with_bench
def workers(bench: Bench, concurrency: Sequence[int], jobs: int, node: bool, rounds: int) -> None:
    """Time one worker of qd, of Dramatiq and of Taskiq, as each drains a backlog."""
    field = node_field(bench) if node else python_field(bench)
    run_workers(bench, field, [Backlog(slots, jobs) for slots in concurrency], rounds)
