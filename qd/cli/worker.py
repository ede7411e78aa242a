"""`qd worker`: run Python workers, or a program, for each message."""

import importlib.util
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click
import uvloop

from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.units import DURATION
from qd.settings.options import Endpoint, parse_endpoint
from qd.settings.parameter_types import Parsed
from qd.settings.sizes import parse_size
from qd_client import Client
from qd_client.worker._dispatch.slots import Options
from qd_client.worker._endings import LOGGER
from qd_client.worker._host.child import Setup
from qd_client.worker._supervisor.child import CannotStart, Lifespan
from qd_client.worker._supervisor.output import Output
from qd_client.worker._supervisor.supervisor import Supervisor, log_failed_start

_log = logging.getLogger(LOGGER)
_COUNT = click.IntRange(min=1)
_LEAST_MEMORY = 2**20


def _seconds(_context: click.Context, option: click.Parameter, ms: int | None) -> float | None:
    if ms == 0 and option.name != "grace":
        raise click.BadParameter("must be more than 0")
    return None if ms is None else ms / 1000


def _memory(text: str) -> int:
    if (size := parse_size(text)) < _LEAST_MEMORY:
        raise ValueError(f"{text!r} is {size} bytes; give a unit, as in 500MB or 2GiB")
    return size


def _one_of(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["has_dashes"] = "--" in args  # click drops them.
        return super().parse_args(ctx, args)


@click.command(cls=_Command, context_settings={"default_map": {"retry_ms": "10s"}})
@click.argument("first", metavar="MODULE:NAME... | QUEUE")
@click.argument("rest", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "-c",
    "--concurrency",
    metavar="N",
    type=click.IntRange(1, 100_000),
    default=1,
    help="Slots in each process (1).",
)
@click.option(
    "-p",
    "--processes",
    metavar="N",
    type=click.IntRange(1, 1000),
    default=1,
    help="Processes that run jobs (1).",
)
@click.option(
    "-q", "--queue", "queues", metavar="QUEUE", multiple=True, help="Serve this instead; may be repeated."
)
@click.option("--time-limit", type=DURATION, callback=_seconds, help="Fail a job that runs longer.")
@click.option("--lease", type=DURATION, callback=_seconds, help="How soon a dead worker's jobs run again.")
@click.option("--grace", type=DURATION, callback=_seconds, help="How long SIGTERM waits for running jobs.")
@click.option("--burst", is_flag=True, help="Exit once no job is ready, or all are paused or on hold.")
@click.option("--max-jobs", metavar="N", type=_COUNT, help="Replace a process after this many jobs.")
@click.option(
    "--max-memory", type=Parsed("size", _memory), help="Replace a process that has grown past this."
)
@click.option("--reload", is_flag=True, help="Replace the processes when a source file changes.")
@click.option("--http", type=Parsed("host:port", parse_endpoint), help="Serve /health and /metrics here.")
@click.option("--log-format", type=_one_of("text", "json"), default="text", help="Of standard error (text).")
@click.option(
    "--log-level",
    type=_one_of("debug", "info", "warning", "error"),
    default="info",
    help="From warning up, a job that is done has no line (info).",
)
@connected
def worker(
    client: Client,
    first: str,
    rest: Sequence[str],
    queues: Sequence[str],
    processes: int,
    max_jobs: int | None,
    max_memory: int | None,
    reload: bool,
    http: Endpoint | None,
    log_format: str,
    log_level: str,
    **options: Any,
) -> None:
    """Run a handler for each message.

    \b
      qd worker app:worker            the Worker named `worker` in app.py
      qd worker app:mail app:reports  several Workers, which share the slots
      qd worker mail -- ./send.sh     a program, with the body on its standard input

    A program's exit code 0 acks the message, 65 makes it dead, and any other has it retried.
    SIGTERM or Ctrl-C lets running jobs finish; a second one interrupts and releases them.
    The worker sits out any outage; --retry (10s) is how long before it says so, or gives up with --burst.
    """
    targets, queues, command = _what_to_serve(first, rest, queues)
    if reload:
        _require("--reload", "watchfiles")
    if http:
        _require("--http", "prometheus_client")
    as_json = log_format == "json"
    level = logging.DEBUG if _log.isEnabledFor(logging.DEBUG) else getattr(logging, log_level.upper())
    with ExitStack() as stack:
        output = stack.enter_context(_output(as_json, level))
        url, token = stack.enter_context(_address_for_children(client))
        setup = Setup(
            targets, queues, command, url, token, client._settings.retry_for_s, as_json, level, sys.argv
        )
        lifespan = Lifespan(max_jobs=max_jobs, max_memory=max_memory, reload=reload)
        supervisor = Supervisor(client, setup, Options(**options), lifespan, processes, output)
        if http:
            stack.enter_context(_monitoring(supervisor, http))
        try:
            uvloop.run(supervisor.run())
        except CannotStart as problem:
            if problem.is_misuse:
                raise Failure(problem.reason, Exit.USAGE) from None
            log_failed_start(problem)
            raise click.exceptions.Exit(Exit.REFUSED) from None


def _what_to_serve(
    first: str, rest: Sequence[str], queues: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """Return the targets, the queues and the command."""
    if rest and (click.get_current_context().meta["has_dashes"] or not _is_target(rest[0])):
        if queues:
            raise click.UsageError("With a command, name the queue first and leave out --queue.")
        if shutil.which(rest[0]) is None:
            raise Failure(
                f"{rest[0]!r} is not a program; for a shell line, write -- sh -c 'LINE'", Exit.USAGE
            )
        return [], [first], list(rest)
    if not all(map(_is_target, [first, *rest])):
        raise click.UsageError("Name a worker, as in app:worker, or a queue and a command after --.")
    return [first, *rest], list(queues), []


def _is_target(text: str) -> bool:
    where, _, name = text.rpartition(":")
    return bool(where) and name.isidentifier()


def _require(flag: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        remedy = "in qd's source, run: pip install '.[worker]'"
        raise Failure(f"{flag} needs {module}, which is not installed; {remedy}")


@contextmanager
def _output(as_json: bool, level: int) -> Iterator[Output]:
    output = Output(as_json, level)
    logging.basicConfig(handlers=[output], level=max(level, logging.INFO), force=True)
    try:
        yield output
    finally:
        output.finish()
        logging.basicConfig(force=True)


@contextmanager
def _address_for_children(client: Client) -> Iterator[tuple[str, str | None]]:
    """The URL and the token of `job.client`."""
    given = click.get_current_context().params
    if given["data"] is None:
        yield given["url"], given["token"]
    else:
        with tempfile.TemporaryDirectory(prefix="qd-") as private:
            yield client._listen(Path(private, "socket")), None  # type: ignore[attr-defined]


@contextmanager
def _monitoring(supervisor: Supervisor, where: Endpoint) -> Iterator[None]:
    from qd_client.worker._supervisor.monitor import monitoring

    with ExitStack() as stack:
        try:
            port = stack.enter_context(monitoring(supervisor, where.host, where.port))
        except OSError as error:
            raise Failure(f"cannot listen on {where}: {error.strerror}") from None
        _log.info("listening on http://%s", Endpoint(where.host, port))
        yield
