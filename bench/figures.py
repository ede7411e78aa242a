"""The settings behind every published figure."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click

from bench.forwarding import run_forward
from bench.harness import Bench, peers_option, with_bench
from bench.logs import run_logs
from bench.offered import RATES, run_latency, run_ramp
from bench.postgres import run_postgres
from bench.scale import (
    BACKLOGS,
    DIAGNOSIS,
    FLOWS,
    FULL_SIZE,
    HISTORY,
    SCHEDULES,
    SIZES,
    STALLS,
    TENANTS,
    TOPICS,
    run_scale,
)
from bench.servers import Qd, Server
from bench.throughput import run_compare, run_http, run_slow_sync
from bench.workers.race import PUBLISHED, node_field, python_field, run_workers


@dataclass(frozen=True)
class _Asked:
    bench: Bench
    peers: Sequence[str]
    most_rounds: int | None

    def field(self, *more: Server, only: str = "") -> list[Server]:
        return [Qd(), *more, *self.bench.peers([only] if only else self.peers)]

    def rounds(self, published: int) -> int:
        return min(published, self.most_rounds or published)


SECTIONS: dict[str, Callable[[_Asked], None]] = {
    "wire": lambda it: run_compare(
        it.bench, "wire", it.field(Qd("qd, once", once=True)), (), it.rounds(3), 2
    ),
    "sync-delay": lambda it: run_compare(
        it.bench, "wire", it.bench.slowed(it.field(only="redis"), 1), (), it.rounds(3), 2
    ),
    "client": lambda it: run_compare(it.bench, "client", it.field(), (), it.rounds(5), 1),
    "workers": lambda it: run_workers(it.bench, python_field(it.bench), PUBLISHED, it.rounds(5)),
    "node-workers": lambda it: run_workers(it.bench, node_field(it.bench), PUBLISHED, it.rounds(5)),
    "latency": lambda it: run_latency(it.bench, it.field(), RATES, it.rounds(5), 2),
    "ramp": lambda it: run_ramp(it.bench, Qd(), "cycle-64", 2),
    "slow-sync": lambda it: run_slow_sync(it.bench, 5, 2),
    "http": lambda it: run_http(it.bench, ["put-64", "cycle-batch"], it.rounds(9), 2),
    "long": lambda it: run_compare(it.bench, "wire", it.field(only="redis"), (), 1, 60),
    "postgres": lambda it: run_postgres(it.bench, (), False, it.rounds(3), 2),
    "postgres-long": lambda it: run_postgres(it.bench, ["cycle-batch"], False, 1, 60),
    "logs": lambda it: run_logs(it.bench, it.rounds(3), 1),
    "forward": lambda it: run_forward(it.bench, it.rounds(3), 20_000),
    "scale": lambda it: run_scale(it.bench, list(SIZES), FULL_SIZE, 1),
    "stalls": lambda it: run_scale(it.bench, list(STALLS), FULL_SIZE, it.rounds(5)),
    "backlogs": lambda it: run_scale(it.bench, list(BACKLOGS), FULL_SIZE, 1),
    "history": lambda it: run_scale(it.bench, list(HISTORY), FULL_SIZE, 1),
    "keeping": lambda it: run_scale(it.bench, ["keeping"], FULL_SIZE, it.rounds(3)),
    "tenants": lambda it: run_scale(it.bench, list(TENANTS), FULL_SIZE, 1),
    "tenant-jobs": lambda it: run_scale(it.bench, ["tenant-jobs"], FULL_SIZE, it.rounds(3)),
    "schedules": lambda it: run_scale(it.bench, list(SCHEDULES), FULL_SIZE, it.rounds(3)),
    "topics": lambda it: run_scale(it.bench, list(TOPICS), FULL_SIZE, it.rounds(3)),
    "flows": lambda it: run_scale(it.bench, list(FLOWS), FULL_SIZE, 1),
    "diagnosis": lambda it: run_scale(it.bench, list(DIAGNOSIS), FULL_SIZE, 1),
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS), case_sensitive=False))
@peers_option
@click.option("--rounds", type=click.IntRange(1), help="No more than this many, for a quicker look.")
@with_bench
def figures(bench: Bench, sections: Sequence[str], peers: Sequence[str], rounds: int | None) -> None:
    """Regenerate the published figures: all of them, or the named sections."""
    failed = []
    for name in sections or SECTIONS:
        began = time.monotonic()
        try:
            SECTIONS[name](_Asked(bench, peers, rounds))
        except click.ClickException as error:  # the other sections are still worth their minutes
            error.show()
            failed.append(name)
        bench.note(f"{name} took {time.monotonic() - began:.0f} s")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")
