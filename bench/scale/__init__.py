"""qd alone at size: backlog, breadth, disk use and stalls. Linux only."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import click

from bench.harness import Bench, rounds_option, with_bench
from bench.report import Table
from bench.scale import (
    backlogs,
    breadth,
    causes,
    crowds,
    depth,
    diagnosis,
    extremes,
    flows,
    history,
    schedules,
    stalls,
    topics,
    turns,
    upkeep,
)
from bench.scale.rig import Finding, Rig, row_of
from bench.servers import Qd

FULL_SIZE = 10_000_000
Scenario = Callable[[Rig], Iterator[Finding]]
SIZES: dict[str, Scenario] = {
    "backlog": depth.backlog,
    "singles": depth.singles,
    "blocked": depth.blocked,
    "queues": breadth.queues,
    "waiters": breadth.waiters,
    "churn": upkeep.churn,
    "idle": upkeep.idle,
}
STALLS: dict[str, Scenario] = {
    "checkpoint": stalls.checkpoint,
    "compaction": stalls.compaction,
    "purge": stalls.purge,
    "due": stalls.due,
}
BACKLOGS: dict[str, Scenario] = {
    "keys": backlogs.keys,
    "groups": backlogs.groups,
    "delays": backlogs.delays,
    "dead": backlogs.dead,
    "errors": extremes.errors,
    "retried": extremes.retried,
    "redrive": extremes.redrive,
    "inserts": extremes.inserts,
}
HISTORY: dict[str, Scenario] = {
    "kept": history.kept,
    "kept-keys": history.kept_with_keys,
}
TENANTS: dict[str, Scenario] = {
    "newcomer": turns.newcomer,
    "tenant-drain": turns.drain,
    "tenant-takes": crowds.takes,
    "tenant-memory": crowds.memory,
}
SCHEDULES: dict[str, Scenario] = {
    "schedules": schedules.in_one_queue,
    "schedules-spread": schedules.in_many_queues,
}
TOPICS: dict[str, Scenario] = {"topics": topics.publishing}
FLOWS: dict[str, Scenario] = {
    "batch": flows.batch,
    "batch-singly": flows.batch_singly,
    "dependants": flows.dependants,
    "chain": flows.chain,
    "small-flows": flows.small_flows,
}
DIAGNOSIS: dict[str, Scenario] = {"causes": causes.causes, "diagnosis": diagnosis.diagnosis}
JOBS: dict[str, Scenario] = {"keeping": history.keeping, "tenant-jobs": turns.traffic}
SCENARIOS = SIZES | STALLS | BACKLOGS | HISTORY | TENANTS | SCHEDULES | TOPICS | FLOWS | DIAGNOSIS | JOBS


def run_scale(bench: Bench, names: Sequence[str], size: int, rounds: int) -> None:
    load = bench.load
    with bench.progress(len(names) * rounds) as begin:
        for name in names:
            found = []
            for _ in range(rounds):
                begin(name)
                with Qd().turn(bench.directory) as daemon:
                    found.append(list(SCENARIOS[name](Rig(daemon, load, size))))
            rows = list(map(row_of, zip(*found, strict=True)))
            bench.show(Table(f"Scale: {name}", ["figure", "measured", "target", "met"], rows), chain(*found))


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(SCENARIOS), case_sensitive=False))
@click.option(
    "--size",
    type=click.IntRange(10_000),
    default=FULL_SIZE,
    help="Messages in the backlog. Below a million, the other scenarios shrink with it.",
)
@rounds_option(1)
@with_bench
def scale(bench: Bench, scenarios: Sequence[str], size: int, rounds: int) -> None:
    """Backlog, restart, disk use and stalls, against their targets."""
    run_scale(bench, scenarios or list(SCENARIOS), size, rounds)
