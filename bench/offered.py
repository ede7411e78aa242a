"""Open-loop runs: requests follow a schedule, so a slow reply cannot hold back the ones that would suffer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from statistics import median

import click

from bench import charts
from bench.harness import Bench, peers_option, rounds_option, seconds_option, url_option, with_bench
from bench.report import Table, figure
from bench.servers import Server
from bench.throughput import own_or_users
from bench.workloads import AT_THE_WIRE, Run, Workload

RATES = (1_000, 5_000, 20_000)
_WORKLOADS = {workload.name: workload for workload in AT_THE_WIRE if not workload.is_jobs}
_KEPT_UP = 0.95
_RAMP_STEP = 1.5
_RAMP_START = 2_000  # operations a second
_STEPS_PAST_SATURATION = 2
_COLUMNS = ["offered a second", "served a second", "p50 ms", "p99 ms", "p99.9 ms", "max ms", "kept up"]


def _offer(bench: Bench, server: Server, workload: Workload, rate: float, seconds: float) -> Run:
    return replace(bench.load.measure(server, workload, seconds, rate=rate), offered=rate)


def _kept_up(*rounds: Run) -> bool:
    return median(run.rate for run in rounds) >= _KEPT_UP * (rounds[0].offered or 0)


def _row(*rounds: Run) -> list[str]:
    def middle(metric: str) -> str:
        return figure(median(map(attrgetter(metric), rounds)))

    p99s = [run.latency.p99_ms for run in rounds]
    spread = f" ({figure(min(p99s))} to {figure(max(p99s))})" if len(rounds) > 1 else ""
    return [
        *map(middle, ("offered", "rate", "latency.p50_ms")),
        middle("latency.p99_ms") + spread,
        *map(middle, ("latency.p999_ms", "latency.max_ms")),
        "yes" if _kept_up(*rounds) else "no",
    ]


def _draw(bench: Bench, name: str, title: str, points: Iterable[Sequence[Run]]) -> None:
    lines: dict[str, list[tuple[float, float]]] = {}
    for rounds in points:
        p99 = median(run.latency.p99_ms for run in rounds)
        lines.setdefault(rounds[0].server, []).append((rounds[0].offered or 0, p99))
    charts.curves(bench.directory / f"{name}.svg", title, "messages offered a second", "p99 ms", lines)


def run_latency(
    bench: Bench, servers: Sequence[Server], rates: Sequence[float], rounds: int, seconds: float
) -> None:
    offered = {f"{rate:,.0f} a second": rate for rate in sorted(rates)}

    def measure(server: Server, workload: Workload, seconds: float) -> Run:
        return _offer(bench, server, workload, offered[workload.name], seconds)

    workloads = [replace(_WORKLOADS["put-64"], name=name) for name in offered]
    runs = bench.race(measure, servers, workloads, rounds, seconds)
    points: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        points.setdefault((run.server, run.workload), []).append(run)
    title = "Latency of a confirmed put at a fixed offered rate"
    rows = [[server, *_row(*its_runs)] for (server, _), its_runs in points.items()]
    bench.show(Table(title, ["server", *_COLUMNS], rows), runs)
    _draw(bench, "latency", title, points.values())


def run_ramp(bench: Bench, server: Server, name: str, seconds: float) -> None:
    """One daemon serves every step. An error or a loss ends the command, so a table means there was none."""
    workload = _WORKLOADS[name]
    runs: list[Run] = []
    rate = float(_RAMP_START * min(workload.batch, 10))
    with server.turn(bench.directory):
        while len(runs) < _STEPS_PAST_SATURATION or any(map(_kept_up, runs[-_STEPS_PAST_SATURATION:])):
            bench.note(f"ramp: {rate:,.0f} a second")
            runs.append(_offer(bench, server, workload, rate, seconds))
            rate *= _RAMP_STEP
    title = f"Ramp of {workload.name} past saturation, with no error and no loss"
    bench.show(Table(title, _COLUMNS, list(map(_row, runs)), text_columns=0), runs)
    _draw(bench, "ramp", title, [[run] for run in runs])


@click.command()
@click.option("--rate", "rates", type=click.IntRange(1), multiple=True, default=RATES, help="Puts a second.")
@peers_option
@rounds_option(3)
@seconds_option(2)
@url_option
@with_bench
def latency(
    bench: Bench, rates: Sequence[int], peers: Sequence[str], rounds: int, seconds: float, url: str | None
) -> None:
    """Put latency at fixed offered rates, free of coordinated omission."""
    run_latency(bench, [own_or_users(url), *bench.peers(peers)], rates, rounds, seconds)


@click.command()
@click.argument("workload", type=click.Choice(list(_WORKLOADS), case_sensitive=False), default="cycle-64")
@seconds_option(2)
@url_option
@with_bench
def ramp(bench: Bench, workload: str, seconds: float, url: str | None) -> None:
    """Raise the load until qd saturates, and on past that."""
    run_ramp(bench, own_or_users(url), workload, seconds)
