"""What every subcommand shares: a directory, progress, interleaved rounds, and the results' files."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from bench import machine
from bench.peers import PEERS, Peer
from bench.report import Table
from bench.servers import Server
from bench.wire import Generator
from bench.workloads import Run, Workload
from qd_client import QdError

Measure = Callable[[Server, Workload, float], Run]


class Bench:
    """One invocation. Tables go to standard output as they are ready, and with their data to NAME.json."""

    def __init__(self, name: str, directory: Path) -> None:
        self.directory = directory
        self._name = name
        self._results: list[dict[str, Any]] = []
        self._markdown: list[str] = []
        self._console = Console(stderr=True, highlight=False, markup=False)
        self._owned = ExitStack()
        self._peers = {name: self._owned.enter_context(closing(peer())) for name, peer in PEERS.items()}

    @functools.cached_property
    def load(self) -> Generator:
        return Generator(Path(self._owned.enter_context(tempfile.TemporaryDirectory(dir=self.directory))))

    def peers(self, names: Iterable[str]) -> list[Peer]:
        """Those that are installed, with a note on how to get each of the others."""
        found = []
        for peer in (self._peers[name] for name in names):
            if peer.installed():
                found.append(peer)
            else:
                self.note(f"{peer.label} is left out. To install it: {peer.remedy}")
        return found

    def slowed(self, servers: Iterable[Server], added_ms: float) -> list[Server]:
        return [server.slowed(added_ms, self.load.preloading("slow_sync")) for server in servers]

    def note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[str], None]]:
        """Yields a function to call as each step begins: a bar on a terminal, and a line elsewhere."""
        columns = "{task.description:<40}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        silent = not self._console.is_terminal
        # No thread redraws it, since that would take CPU from what is being measured.
        with Progress(
            *columns, console=self._console, transient=True, auto_refresh=False, disable=silent
        ) as bar:
            task, begun = bar.add_task("", total=total), 0

            def begin(step: str) -> None:
                nonlocal begun
                bar.update(task, description=step, completed=begun, refresh=True)
                begun += 1
                if silent:
                    self.note(f"[{begun}/{total}] {step}")

            yield begin

    def race(
        self,
        measure: Measure,
        servers: Sequence[Server],
        workloads: Sequence[Workload],
        rounds: int,
        seconds: float,
    ) -> list[Run]:
        """Servers take turns, and a different one goes first in each round, so that drift favours nobody."""
        runs = []
        fields = {workload: [it for it in servers if it.runs(workload)] for workload in workloads}
        with self.progress(rounds * sum(map(len, fields.values()))) as begin:
            for workload, field in fields.items():
                for number in range(rounds):
                    first = number % len(field)
                    for server in [*field[first:], *field[:first]]:
                        begin(f"{workload.name}: {server.label}")
                        with server.turn(self.directory):
                            runs.append(measure(server, workload, seconds))
        return runs

    def show(self, table: Table, data: Iterable[Any] = ()) -> None:
        """`data` is the dataclasses behind the table. Saves at once, in case a later part fails."""
        click.echo(table.markdown())
        self._markdown.append(table.markdown())
        self._results.append(
            {
                "title": table.title,
                "columns": table.columns,
                "rows": table.rows,
                "data": list(map(asdict, data)),
            }
        )
        (self.directory / f"{self._name}.md").write_text("\n".join(self._markdown))
        (self.directory / f"{self._name}.json").write_text(json.dumps(self._results, indent=1) + "\n")

    def finish(self) -> None:
        if ran := [[peer.label, peer.version] for peer in self._peers.values() if peer.version]:
            self.show(Table("Peers", ["peer", "version"], ran, text_columns=2))
        self.note(f"Results are in {self.directory}")

    def close(self) -> None:
        self._owned.close()


def with_bench(command: Callable[..., None]) -> Callable[..., None]:
    """The innermost decorator of a subcommand: adds --dir and passes a `Bench` as the first argument."""

    @click.option(
        "--dir",
        "directory",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        default="bench-results",
        help="Where results go and servers keep their data: a directory on the disk to be measured.",
    )
    @functools.wraps(command)
    def run(directory: Path, **options: Any) -> None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            with closing(Bench(click.get_current_context().command.name or "bench", directory)) as bench:
                bench.show(machine.describe(directory))
                command(bench, **options)
                bench.finish()
        except (QdError, OSError) as error:
            raise click.ClickException(str(error)) from error

    return run


def seconds_option(default: float) -> Callable[[Callable[..., None]], Callable[..., None]]:
    positive = click.FloatRange(0, min_open=True)
    return click.option("--seconds", type=positive, default=default, help="The length of each run.")


def rounds_option(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--rounds", type=click.IntRange(1), default=default, help="Runs of each, interleaved."
    )


url_option = click.option(
    "--url", help="Measure this running daemon instead of starting one. Reads QD_TOKEN."
)
peers_option = click.option(
    "--peer",
    "peers",
    type=click.Choice(list(PEERS), case_sensitive=False),
    multiple=True,
    default=list(PEERS),
    help="Only this peer. May be repeated.",
)
