"""qd with its log in PostgreSQL, against a table queue on the same server, both driven by the same code."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING

import click
import psutil
import uvloop

from bench.harness import Bench, rounds_option, seconds_option, with_bench
from bench.integrity import Ledger
from bench.machine import own_cpu_s
from bench.report import Table, figure
from bench.servers import Qd
from bench.workloads import AT_THE_WIRE, Latency, Run, Workload
from qd_client import AsyncClient

if TYPE_CHECKING:
    from bench.cluster import Cluster

Cycle = Callable[[list[bytes]], Awaitable[Sequence[bytes]]]
"""Put these bodies, take a batch, acknowledge it, and return its bodies: three commits."""

_QD, _TABLE = "qd", "table"
_WORKLOADS = [it for it in AT_THE_WIRE if it.name in ("cycle-batch", "cycle-64")]
# The cheapest table that has leases: one index, and a take that changes no indexed column.
_CREATE = """
    CREATE TABLE jobs (
        id bigint GENERATED ALWAYS AS IDENTITY (CACHE 100) PRIMARY KEY, body bytea NOT NULL,
        attempt int NOT NULL DEFAULT 0, leased_until timestamptz NOT NULL DEFAULT '-infinity'
    ) WITH (fillfactor = 50)
"""
_PUT = "INSERT INTO jobs (body) SELECT unnest($1::bytea[])"
_TAKE = """
    UPDATE jobs SET attempt = attempt + 1, leased_until = now() + interval '30 seconds'
    WHERE id = ANY (ARRAY (
        SELECT id FROM jobs WHERE leased_until < now() ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED
    ))
    RETURNING id, body
"""
_ACK = "DELETE FROM jobs WHERE id = ANY ($1::bigint[])"


@asynccontextmanager
async def _table_link(url: str, batch: int) -> AsyncIterator[Cycle]:
    import asyncpg

    # A new table has no statistics, and must not be scanned for want of them.
    link = await asyncpg.connect(url, server_settings={"enable_seqscan": "off", "jit": "off"})

    async def cycle(bodies: list[bytes]) -> Sequence[bytes]:
        if bodies:
            await link.execute(_PUT, bodies)
        if rows := await link.fetch(_TAKE, batch):
            await link.execute(_ACK, [row[0] for row in rows])
        return [row[1] for row in rows]

    try:
        yield cycle
    finally:
        await link.close()


@asynccontextmanager
async def _qd_link(url: str, batch: int) -> AsyncIterator[Cycle]:
    async def cycle(bodies: list[bytes]) -> Sequence[bytes]:
        if bodies:
            await client.call("put", queue="jobs", bodies=bodies)
        taken = await client.call("take", queue="jobs", max=batch)
        if taken["messages"]:
            await client.call("ack", lease=taken["lease"], all=True)
        return [message["body"] for message in taken["messages"]]

    async with AsyncClient(url) as client:
        await client.ping()
        yield cycle


@dataclass(frozen=True)
class _Turn:
    run: Run
    database_cpu_s: float
    daemon_cpu_s: float


def _cpu_s(root: psutil.Process | None) -> float:
    """With that of its children, living or not."""
    total = 0.0
    for process in [root, *root.children()] if root else []:
        with suppress(psutil.NoSuchProcess, OSError):  # It has just ended.
            times = process.cpu_times()
            total += own_cpu_s(process) + times.children_user + times.children_system
    return total


async def _measure(
    label: str, url: str, servers: Sequence[psutil.Process | None], workload: Workload, seconds: float
) -> _Turn:
    connect = _qd_link if label == _QD else _table_link
    ledger, microseconds = Ledger(workload.size), list[int]()
    received: list[Sequence[bytes]] = []

    async def repeat(cycle: Cycle) -> None:
        while (now := perf_counter()) < began + seconds:
            received.append(await cycle(ledger.issue(workload.batch)))
            microseconds.append(int((perf_counter() - now) * 1e6))

    async with AsyncExitStack() as links:
        cycles = [
            await links.enter_async_context(connect(url, workload.batch)) for _ in range(workload.connections)
        ]
        for cycle in cycles:  # Preparing its statements is no part of the rate.
            ledger.receive(await cycle(ledger.issue(workload.batch)))
        cpu_before, began = list(map(_cpu_s, servers)), perf_counter()
        await asyncio.gather(*map(repeat, cycles))
        took, messages = perf_counter() - began, sum(map(len, received))
        cpu = [_cpu_s(server) - before for server, before in zip(servers, cpu_before, strict=True)]
        for bodies in received:
            ledger.receive(bodies)
        while bodies := await cycles[0]([]):
            ledger.receive(bodies)
    ledger.close(label)
    return _Turn(Run(label, workload.name, messages, took, Latency.of(microseconds), None), *cpu)


@contextmanager
def _fresh_queue(
    label: str, cluster: "Cluster", directory: Path
) -> Iterator[tuple[str, psutil.Process | None]]:
    """Yield the URL at which it is served, and the daemon if there is one."""
    cluster.sql("CHECKPOINT")
    if label == _TABLE:
        cluster.sql(_CREATE)
        yield cluster.url, None
        cluster.sql("DROP TABLE jobs")
    else:
        log = f"bench{secrets.token_hex(4)}"
        with Qd(_QD, "--store", cluster.url, "--log", log).turn(directory) as daemon:
            assert daemon.process is not None
            yield daemon.url, daemon.process.itself
        cluster.sql(f"DROP SCHEMA qd_{log} CASCADE")


def _row(workload: Workload, turns: Sequence[_Turn]) -> list[str]:
    ours, theirs = (
        [it for it in turns if (it.run.server, it.run.workload) == (label, workload.name)]
        for label in (_QD, _TABLE)
    )
    ratios = [a.run.rate / b.run.rate for a, b in zip(ours, theirs, strict=True)]
    return [
        workload.name,
        *(figure(median(it.run.rate for it in side)) for side in (ours, theirs)),
        f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        figure(median(1e6 * it.daemon_cpu_s / it.run.messages for it in ours)),
        *(
            figure(median(1e6 * it.database_cpu_s / it.run.messages for it in side))
            for side in (ours, theirs)
        ),
    ]


def run_postgres(
    bench: Bench, workloads: Sequence[str], replicated: bool, rounds: int, seconds: float
) -> None:
    try:
        from bench.cluster import Cluster, find_programs
    except ModuleNotFoundError as error:
        raise click.ClickException(f"this needs {error.name}: pip install '.[postgres]'") from None
    if find_programs() is None:
        raise click.ClickException("this needs PostgreSQL's server: apt install postgresql")
    chosen = [it for it in _WORKLOADS if it.name in workloads or not workloads]
    turns: list[_Turn] = []
    with ExitStack() as servers, bench.progress(2 * rounds * len(chosen)) as begin:
        cluster = servers.enter_context(closing(Cluster.primary()))
        if replicated:
            servers.enter_context(closing(cluster.add_standby()))
        database = psutil.Process(cluster.pid)
        ((version,),) = cluster.sql("SELECT split_part(current_setting('server_version'), ' ', 1)")
        for workload in chosen:
            for number in range(rounds):
                for label in (_QD, _TABLE)[:: -1 if number % 2 else 1]:
                    begin(f"{workload.name}: {label}")
                    with _fresh_queue(label, cluster, bench.directory) as (url, daemon):
                        turns.append(uvloop.run(_measure(label, url, [database, daemon], workload, seconds)))
    server = f"PostgreSQL {version}{' with a synchronous standby' if replicated else ''}"
    title = f"{server}, {rounds} x {seconds:g} s: messages a second, and µs of CPU a message"
    columns = ["workload", _QD, _TABLE, "qd ÷ table", "daemon CPU", "database CPU, qd", "database CPU, table"]
    bench.show(Table(title, columns, [_row(it, turns) for it in chosen]), turns)


@click.command()
@click.argument(
    "workloads", nargs=-1, type=click.Choice([it.name for it in _WORKLOADS], case_sensitive=False)
)
@click.option("--replicated", is_flag=True, help="Give the server a synchronous standby on this machine.")
@rounds_option(3)
@seconds_option(2)
@with_bench
def postgres(bench: Bench, workloads: Sequence[str], replicated: bool, rounds: int, seconds: float) -> None:
    """qd on PostgreSQL against a FOR UPDATE SKIP LOCKED table, on a server that this starts."""
    run_postgres(bench, workloads, replicated, rounds, seconds)
