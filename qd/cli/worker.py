"""`qd worker`: run Python workers, or a program, for each message."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import uvloop

from qd.cli.connection import data_option, open_directory, open_url, retry_option, token_option
from qd.cli.exits import Exit, Failure
from qd.cli.urls import urls_option
from qd.settings.parameter_types import Parsed
from qd_client._units import parse_endpoint
from qd_client.worker._supervisor import service
from qd_client.worker._supervisor.child import CannotStart

_COUNT = click.IntRange(min=1)
_SECONDS = Parsed("duration", service.parse_positive_seconds)


def _one_of(choices: Sequence[str]) -> click.Choice[str]:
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
    type=click.IntRange(1, service.MOST_SLOTS),
    default=1,
    help="Slots in each process (1).",
)
@click.option(
    "-p",
    "--processes",
    metavar="N",
    type=click.IntRange(1, service.MOST_PROCESSES),
    default=1,
    help="Processes that run jobs (1).",
)
@click.option(
    "-q", "--queue", "queues", metavar="QUEUE", multiple=True, help="Serve this instead; may be repeated."
)
@click.option("--time-limit", type=_SECONDS, help="Fail a job that runs longer.")
@click.option("--lease", type=_SECONDS, help="How soon a dead worker's jobs run again.")
@click.option(
    "--grace", type=Parsed("duration", service.parse_seconds), help="How long SIGTERM waits for running jobs."
)
@click.option("--burst", is_flag=True, help="Exit once no job is ready, or all are paused or on hold.")
@click.option("--max-jobs", metavar="N", type=_COUNT, help="Replace a process after this many jobs.")
@click.option(
    "--max-memory",
    type=Parsed("size", service.parse_memory),
    help="Replace a process that has grown past this.",
)
@click.option("--reload", is_flag=True, help="Replace the processes when a source file changes.")
@click.option("--http", type=Parsed("host:port", parse_endpoint), help="Serve /health and /metrics here.")
@click.option(
    "--log-format", type=_one_of(service.LOG_FORMATS), default="text", help="Of standard error (text)."
)
@click.option(
    "--log-level",
    type=_one_of(service.LOG_LEVELS),
    default="info",
    help="From warning up, a job that is done has no line (info).",
)
@urls_option
@token_option
@retry_option
@data_option
def worker(
    first: str,
    rest: Sequence[str],
    queues: Sequence[str],
    urls: Sequence[str],
    token: str | None,
    retry_ms: int | None,
    data: Path | None,
    **options: Any,
) -> None:
    """Run a handler for each message.

    \b
      qd worker app:worker            the Worker named `worker` in app.py
      qd worker app:mail app:reports  several Workers, which share the slots
      qd worker mail -- ./send.sh     a program, with the body on its standard input

    A program's exit code 0 acks the message, 65 makes it dead, and any other has it retried.
    SIGTERM or Ctrl-C lets running jobs finish; a second one interrupts and releases them.
    With --url several times, those logs share the slots.
    The worker sits out any outage; --retry (10s) is how long before it says so, or gives up with --burst.
    """
    targets, queues, command = _what_to_serve(first, rest, queues)
    with ExitStack() as stack:
        if data is None:
            urls = list(dict.fromkeys(urls))
            clients = [stack.enter_context(open_url(url, token, retry_ms)) for url in urls]
        else:
            clients = [stack.enter_context(open_directory(data, retry_ms))]
            private = stack.enter_context(tempfile.TemporaryDirectory(prefix="qd-"))
            urls, token = [clients[0]._listen(Path(private, "socket"))], None  # type: ignore[attr-defined]
        try:
            service.serve(clients, service.Work(targets, queues, command, urls, token), uvloop.run, **options)
        except service.Unavailable as problem:
            raise Failure(str(problem)) from None
        except CannotStart as problem:
            if problem.is_misuse:
                raise Failure(problem.reason, Exit.USAGE) from None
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
