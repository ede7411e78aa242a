"""Closed-loop rates: qd alone, against its peers, and against itself under other conditions."""

from collections.abc import Callable, Sequence
from statistics import median

import click

from bench import charts, client
from bench.harness import Bench, peers_option, rounds_option, seconds_option, url_option, with_bench
from bench.peers import Peer, Redis
from bench.report import MB, Table, figure, median_ratio, with_spread
from bench.servers import Qd, ScrapedQd, Server, UsersQd
from bench.workloads import AT_THE_WIRE, THROUGH_A_CLIENT, Run, Workload

_VIEWS = {"wire": ("At the wire", AT_THE_WIRE), "client": ("Through Python clients", THROUGH_A_CLIENT)}


def own_or_users(url: str | None, label: str = "qd", *, once: bool = False) -> Qd:
    return UsersQd(url, label, once=once) if url else Qd(label, once=once)


def _workloads_argument(known: Sequence[Workload]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    names = click.Choice(list(dict.fromkeys(workload.name for workload in known)), case_sensitive=False)
    return click.argument("workloads", nargs=-1, type=names)


def _chosen(known: Sequence[Workload], names: Sequence[str]) -> list[Workload]:
    return [workload for workload in known if workload.name in names or not names]


class Race:
    """The runs of several servers on several workloads, in the order of their rounds."""

    def __init__(self, title: str, servers: Sequence[Server], runs: Sequence[Run]) -> None:
        self.title, self.runs = title, runs
        self.labels = [server.label for server in servers]
        self._grid: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            self._grid.setdefault(run.workload, {label: [] for label in self.labels})[run.server].append(run)

    def rates(self) -> dict[str, dict[str, list[float]]]:
        return {
            workload: {label: [run.rate for run in runs] for label, runs in row.items() if runs}
            for workload, row in self._grid.items()
        }

    def rate_table(self, ratios: Sequence[tuple[str, str, Sequence[str]]], p99_against: str = "") -> Table:
        """Each ratio is a heading, a server, and the servers whose best it is divided by, round by round."""
        rows = []
        for workload, rates in self.rates().items():
            row = [workload, *(with_spread(rates[it]) if it in rates else "-" for it in self.labels)]
            for _, server, others in ratios:
                best = max((rates[other] for other in others if other in rates), key=median, default=[])
                row.append(median_ratio(rates.get(server, []), best))
            if p99_against:
                ours, theirs = (self._grid[workload][label] for label in (self.labels[0], p99_against))
                row.append(
                    median_ratio([it.latency.p99_ms for it in ours], [it.latency.p99_ms for it in theirs])
                )
            rows.append(row)
        columns = ["workload", *self.labels, *(heading for heading, _, _ in ratios)]
        if p99_against:
            columns.append(f"p99, {self.labels[0]} ÷ {p99_against}")
        return Table(f"{self.title}: messages a second", columns, rows)

    def table(self, what: str, *metrics: Callable[[Run], float | None]) -> Table:
        def cell(runs: Sequence[Run]) -> str:
            known = ([value for run in runs if (value := metric(run)) is not None] for metric in metrics)
            return " / ".join(figure(median(values)) if values else "-" for values in known)

        rows = [[workload, *map(cell, row.values())] for workload, row in self._grid.items()]
        return Table(f"{self.title}: {what}", ["workload", *self.labels], rows)


def _cpu_us(run: Run) -> float | None:
    return run.usage.cpu_s * 1e6 / run.messages if run.usage else None


def _memory_mb(run: Run) -> float | None:
    return run.usage.rss_bytes / MB if run.usage else None


def _ratios(servers: Sequence[Server]) -> list[tuple[str, str, Sequence[str]]]:
    peers = [server.label for server in servers if isinstance(server, Peer)]
    ratios: list[tuple[str, str, Sequence[str]]] = [(f"qd ÷ {peer}", "qd", [peer]) for peer in peers[:1]]
    if len(peers) > 1:
        ratios.append(("qd ÷ best peer", "qd", peers))
    return ratios + [("once ÷ qd", server.label, ["qd"]) for server in servers if server.once]


def run_compare(
    bench: Bench, view: str, servers: Sequence[Server], names: Sequence[str], rounds: int, seconds: float
) -> None:
    title, known = _VIEWS[view]
    if not (workloads := _chosen(known, names)):
        return
    measure = bench.load.measure if view == "wire" else client.measure
    chart = f"{view}-{seconds:g}s"
    if added_ms := servers[0].added_sync_ms:
        title, chart = f"{title}, with {added_ms:g} ms added to each sync", f"{chart}-sync-{added_ms:g}ms"
    race = Race(
        f"{title}, {rounds} x {seconds:g} s",
        servers,
        bench.race(measure, servers, workloads, rounds, seconds),
    )
    p99_against = Redis.label if view == "wire" and Redis.label in race.labels else ""
    bench.show(race.rate_table(_ratios(servers), p99_against), race.runs)
    bench.show(
        race.table("ms a round trip, p50 / p99", lambda r: r.latency.p50_ms, lambda r: r.latency.p99_ms)
    )
    bench.show(race.table("server's CPU in µs a message / memory in MB", _cpu_us, _memory_mb))
    charts.bars(bench.directory / f"{chart}.svg", f"{title}: messages a second", race.rates())


def run_slow_sync(bench: Bench, added_ms: float, seconds: float) -> None:
    workloads = [Workload(str(count), "put", connections=count) for count in (1, 4, 16, 64, 256)]
    runs = bench.race(bench.load.measure, bench.slowed([Qd()], added_ms), workloads, 1, seconds)
    rows = []
    for run in runs:
        assert run.usage is not None
        shared = run.messages / run.usage.counters["commits"]
        figures = run.rate, run.rate / runs[0].rate, shared, run.latency.p50_ms, run.latency.p99_ms
        rows.append([run.workload, *map(figure, figures)])
    title = f"Single puts with {added_ms:g} ms added to each sync"
    columns = ["connections", "messages a second", "÷ one connection", "puts a commit", "p50 ms", "p99 ms"]
    bench.show(Table(title, columns, rows, text_columns=0), runs)
    points = [(int(run.workload), run.rate) for run in runs]
    charts.curves(bench.directory / "slow-sync.svg", title, columns[0], columns[1], {"qd": points})


def run_http(bench: Bench, names: Sequence[str], rounds: int, seconds: float) -> None:
    plain, scraped = servers = [Qd(), ScrapedQd()]
    runs = bench.race(bench.load.measure, servers, _chosen(AT_THE_WIRE, names), rounds, seconds)
    race = Race("TCP with HTTP on and /metrics scraped each second", servers, runs)
    bench.show(race.rate_table([("scraped ÷ qd", scraped.label, [plain.label])]), runs)


@click.command()
@seconds_option(1)
@url_option
@with_bench
def quick(bench: Bench, seconds: float, url: str | None) -> None:
    """qd alone, through the Python client. This is the default."""
    workloads = [*THROUGH_A_CLIENT, Workload("cycle-64k", "cycle", size=65536)]
    runs = bench.race(client.measure, [own_or_users(url)], workloads, 1, seconds)
    rows = []
    for run in runs:
        took = run.latency
        rows.append(
            [run.workload, *map(figure, (run.rate, took.p50_ms, took.p99_ms, took.p999_ms, took.max_ms))]
        )
    columns = ["workload", "messages a second", "p50 ms", "p99 ms", "p99.9 ms", "max ms"]
    bench.show(Table("One Python client, every message synced and checked", columns, rows), runs)


@click.command()
@_workloads_argument(AT_THE_WIRE + THROUGH_A_CLIENT)
@click.option("--view", "views", type=click.Choice(list(_VIEWS)), multiple=True, default=list(_VIEWS))
@click.option("--once", is_flag=True, help="At the wire, also run qd with `once` on each put and ack.")
@click.option(
    "--sync-delay",
    type=click.FloatRange(0, min_open=True),
    metavar="MS",
    help="Add this to each sync. Runs qd and Redis only, at the wire.",
)
@peers_option
@rounds_option(5)
@seconds_option(2)
@url_option
@with_bench
def compare(
    bench: Bench,
    workloads: Sequence[str],
    views: Sequence[str],
    once: bool,
    sync_delay: float | None,
    peers: Sequence[str],
    rounds: int,
    seconds: float,
    url: str | None,
) -> None:
    """qd against each peer that is installed, at the wire and through Python clients."""
    if sync_delay:
        if url or "wire" not in views or "redis" not in peers:
            raise click.UsageError("--sync-delay starts qd and Redis itself, and measures them at the wire")
        views, peers = ["wire"], ["redis"]
    known = {workload.name for view in views for workload in _VIEWS[view][1]}
    if unknown := [name for name in workloads if name not in known]:
        raise click.UsageError(f"the {views[0]} view has no workload {unknown[0]}")
    installed = bench.peers(peers)
    for view in views:
        with_once = [own_or_users(url, "qd, once", once=True)] if once and view == "wire" else []
        servers: list[Server] = [own_or_users(url), *with_once, *installed]
        if sync_delay:
            servers = bench.slowed(servers, sync_delay)
        run_compare(bench, view, servers, workloads, rounds, seconds)


@click.command("slow-sync")
@click.option("--added-ms", type=click.FloatRange(0, min_open=True), default=5.0, help="Added to each sync.")
@seconds_option(2)
@with_bench
def slow_sync(bench: Bench, added_ms: float, seconds: float) -> None:
    """How group commit scales with connections on a slow disk."""
    run_slow_sync(bench, added_ms, seconds)


@click.command()
@_workloads_argument(AT_THE_WIRE)
@rounds_option(5)
@seconds_option(2)
@with_bench
def http(bench: Bench, workloads: Sequence[str], rounds: int, seconds: float) -> None:
    """The TCP rate with HTTP on and scraped, against without."""
    run_http(bench, workloads, rounds, seconds)
