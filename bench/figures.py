"""The settings behind every published figure."""

import time
from collections.abc import Callable, Sequence

import click

from bench.harness import Bench, with_bench
from bench.offered import RATES, run_latency, run_ramp
from bench.peers import PEERS
from bench.postgres import run_postgres
from bench.scale import BACKLOGS, FULL_SIZE, SIZES, STALLS, run_scale
from bench.servers import Qd
from bench.throughput import run_compare, run_http, run_slow_sync
from bench.workloads import AT_THE_WIRE

SECTIONS: dict[str, Callable[[Bench], None]] = {
    "wire": lambda bench: run_compare(
        bench, "wire", [Qd(), Qd("qd, once", once=True), *bench.peers(PEERS)], (), 5, 2
    ),
    "client": lambda bench: run_compare(bench, "client", [Qd(), *bench.peers(PEERS)], (), 5, 1),
    "latency": lambda bench: run_latency(bench, [Qd(), *bench.peers(PEERS)], RATES, 5, 2),
    "ramp": lambda bench: run_ramp(bench, Qd(), AT_THE_WIRE[2], 2),
    "slow-sync": lambda bench: run_slow_sync(bench, 5, 2),
    "http": lambda bench: run_http(bench, ["put-64", "cycle-batch"], 9, 2),
    "long": lambda bench: run_compare(bench, "wire", [Qd(), *bench.peers(["redis"])], (), 1, 60),
    "postgres": lambda bench: run_postgres(bench, (), False, 3, 2),
    "postgres-long": lambda bench: run_postgres(bench, ["cycle-batch"], False, 1, 60),
    "scale": lambda bench: run_scale(bench, list(SIZES), FULL_SIZE, 1),
    "stalls": lambda bench: run_scale(bench, list(STALLS), FULL_SIZE, 5),
    "backlogs": lambda bench: run_scale(bench, list(BACKLOGS), FULL_SIZE, 1),
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS), case_sensitive=False))
@with_bench
def figures(bench: Bench, sections: Sequence[str]) -> None:
    """Regenerate the published figures: all of them, or the named sections."""
    failed = []
    for name in sections or SECTIONS:
        began = time.monotonic()
        try:
            SECTIONS[name](bench)
        except click.ClickException as error:  # the other sections are still worth their minutes
            error.show()
            failed.append(name)
        bench.note(f"{name} took {time.monotonic() - began:.0f} s")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")
