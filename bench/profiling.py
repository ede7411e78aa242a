"""Where the daemon's time goes under a workload at the wire."""

import marshal
import signal
from dataclasses import dataclass
from pathlib import Path

import click

from bench.harness import Bench, seconds_option, with_bench
from bench.report import Table, figure
from bench.scale.rig import wait_until
from bench.servers import Qd
from bench.workloads import AT_THE_WIRE, Run, Workload

_WORKLOADS = {workload.name: workload for workload in AT_THE_WIRE}
_BUILT_IN = "~"  # cProfile's file name for a function in C


@dataclass(frozen=True)
class _Function:
    name: str
    in_python: bool
    calls: int
    own_s: float
    total_s: float


def _read(path: Path) -> list[_Function]:
    functions = []
    for (file, line, name), (_, calls, own_s, total_s, _) in marshal.loads(path.read_bytes()).items():
        where = "" if file == _BUILT_IN else f"{'/'.join(Path(file).parts[-2:])}:{line} "
        functions.append(_Function(where + name, file != _BUILT_IN, calls, own_s, total_s))
    return sorted(functions, key=lambda function: -function.own_s)


def _profiled(bench: Bench, workload: Workload, seconds: float, path: Path) -> Run:
    path.unlink(missing_ok=True)
    launcher = ["-P", str(Path(__file__).with_name("profiled.py")), str(path)]
    with Qd(launcher=launcher).turn(bench.directory) as daemon:
        assert daemon.process is not None
        daemon.process.itself.send_signal(signal.SIGUSR1)
        with bench.load.start_apart(daemon, workload, seconds=seconds) as load:
            load.await_timed_part()  # The check that follows is other traffic.
            daemon.process.itself.send_signal(signal.SIGUSR2)
            wait_until("the profile", path.exists)
            return load.result()


@click.command()
@click.argument("workload", type=click.Choice(list(_WORKLOADS), case_sensitive=False), default="job-64")
@click.option("--top", type=click.IntRange(1), default=30, help="How many functions to list.")
@seconds_option(3)
@with_bench
def profile(bench: Bench, workload: str, top: int, seconds: float) -> None:
    """Where the daemon's time goes, for each message."""
    # The profiler slows the daemon severalfold, so CPU and commits come from a run without it.
    [plain] = bench.race(bench.load.measure, [Qd()], [_WORKLOADS[workload]], 1, seconds)
    path = bench.directory / f"{workload}.prof"
    messages = _profiled(bench, _WORKLOADS[workload], seconds, path).messages
    functions, usage = _read(path), plain.usage
    assert usage is not None
    totals = {
        "elapsed, µs": 1e6 / plain.rate,
        "user CPU, µs": (usage.cpu_s - usage.system_s) * 1e6 / plain.messages,
        "system CPU, µs": usage.system_s * 1e6 / plain.messages,
        "calls of Python functions": sum(it.calls for it in functions if it.in_python) / messages,
        "calls of built-in functions": sum(it.calls for it in functions if not it.in_python) / messages,
    }
    rows = [[what, figure(value)] for what, value in totals.items()]
    rows.append(["commits", f"{usage.counters['commits'] / plain.messages:.3g}"])
    title = f"{workload} at {figure(plain.rate)} messages a second"
    bench.show(Table(title, ["for each message", "measured"], rows), [plain])

    whole_s = sum(it.own_s for it in functions)
    rows = [
        [
            f"`{it.name}`",
            f"{it.own_s / whole_s:.1%}",
            *(figure(value / messages) for value in (it.own_s * 1e6, it.total_s * 1e6, it.calls)),
        ]
        for it in functions[:top]
    ]
    columns = ["function", "share", "own µs", "µs with callees", "calls"]
    bench.show(Table("Under the profiler, for each message", columns, rows), functions[:top])
