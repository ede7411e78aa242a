"""`qd forward`: moving a queue's messages to another daemon or queue."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

import qd_client
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.output import counted, json_option, note, remark, report, status_line
from qd.cli.parameters import COUNT, queue_argument
from qd.cli.queue_names import exists, remark_on_missing
from qd_client import Client, Forwarded, QdError, Unauthorized
from qd_client._forwarding import DEFAULT_BATCH, outgoing
from qd_client._forwarding.progress import log
from qd_client._settings import NO_TOKEN, parse_url

_LOG_PROGRESS_S = 10
_WHY_LEFT = {
    "paused": "the queue is paused",
    "ready": "put just now",
    "blocked": "behind the first of their group, which is leased or backs off",
    "delayed": "backing off at the head of a group, or debounced; they move once they are due",
    "leased": "leased by workers",
    "waiting": "waiting in a flow",
    "dead": "dead; redrive them, or export them",
}


@click.command()
@queue_argument
@click.option("--to", metavar="URL", multiple=True, help="The destination's address, with any TLS options.")
@click.option(
    "--to-queue", metavar="NAME", help="The queue there. Without --to, another queue of the source."
)
@click.option(
    "--to-token",
    metavar="TOKEN",
    envvar="QD_TO_TOKEN",
    show_envvar=True,
    help="The destination's access token. The source's is never sent there.",
)
@click.option("--burst", is_flag=True, help="End when nothing more can move, and say what stays.")
@click.option("--batch", type=COUNT, default=DEFAULT_BATCH, show_default=True, help="Messages at a time.")
@click.option(
    "--give-back",
    is_flag=True,
    help="Only return the batch that a forwarder left to QUEUE. Its destination may have it too.",
)
@json_option
@connected
def forward(
    client: Client,
    queue: str,
    to: tuple[str, ...],
    to_queue: str | None,
    to_token: str | None,
    burst: bool,
    batch: int,
    give_back: bool,
    as_json: bool,
) -> None:
    """Move the messages of QUEUE to another daemon or queue, exactly once and in order.

    It waits for as long as either side is away or full, and may be killed at any moment.
    """
    if give_back:
        if to or to_queue is not None or burst:
            raise click.UsageError(
                "--give-back forwards nothing, so it takes no --to, --to-queue or --burst."
            )
        _give_back(client, queue, as_json)
        return
    if len(to) > 1 or not (to or to_queue):
        raise click.UsageError("Name one destination: --to URL, --to-queue NAME, or both.")
    with ExitStack() as stack:
        destination = stack.enter_context(_open_destination(to[0], to_token)) if to else client
        stop = stack.enter_context(_catching_stops())
        stack.enter_context(_noting_waits())
        display = _Display(client, queue, stack.enter_context(status_line()))
        try:
            result = qd_client.forward(
                client,
                queue,
                destination,
                to_queue=to_queue,
                burst=burst,
                batch=batch,
                stop=stop,
                on_progress=display.show,
            )
        except QdError as error:
            if to and isinstance(error.__cause__, Unauthorized):
                note("The source's token goes in --token, and the destination's in --to-token.")
            if display.latest.moved or display.latest.duplicates:
                note(f"{_tally(display.latest)}.")
            raise
    counts = {name: getattr(result, name) for name in ("moved", "duplicates", "expired", "left")}
    report(counts, as_json, f"{_tally(result)}.")
    sys.stdout.flush()
    if not as_json:
        for reason, count in (result.left or {}).items():
            note(f"Left {counted(count)}: {_WHY_LEFT[reason]}.")
    if burst and result.left is None:
        code = Exit.TERMINATED if stop.number == signal.SIGTERM else Exit.INTERRUPTED
        raise Failure("stopped before the end; run it again to go on", code)


def _give_back(client: Client, queue: str, as_json: bool) -> None:
    if not (count := outgoing.give_back(client, queue)):
        raise Failure(f"{queue!r} has no outgoing batch", Exit.NOTHING)
    report({"count": count}, as_json, f"Gave back {counted(count)}.")


def _open_destination(url: str, token: str | None) -> Client:
    try:
        if not url.strip():
            raise ValueError("the URL is empty")
        return Client(url, token=token or parse_url(url).token or NO_TOKEN, name="qd-forward")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--to") from None


def _tally(so_far: Forwarded) -> str:
    text = f"Forwarded {counted(so_far.moved)}"
    if so_far.duplicates:
        text += f"; dropped {counted(so_far.duplicates, 'duplicate')} of keys that the destination holds"
    return text + (f"; {so_far.expired:,} expired on the way" if so_far.expired else "")


class _Display:
    """A terminal gets a line that changes, and a log gets one now and then."""

    def __init__(self, client: Client, queue: str, set_status: Callable[[str], None]) -> None:
        self._client, self._queue, self._set_status = client, queue, set_status
        self._logged_at, self._logged = time.monotonic(), ""
        self.latest = Forwarded()

    def show(self, so_far: Forwarded) -> None:
        if self.latest.backlog is None and so_far.backlog == 0:
            with suppress(QdError):
                if not exists(self._client, self._queue):
                    remark_on_missing(self._client, self._queue)
        self.latest, tally = so_far, _tally(so_far)
        text = tally + (f"; {so_far.backlog:,} to go" if so_far.backlog else "")
        self._set_status(text + ("; waiting" if so_far.waiting_for else ""))
        is_due = time.monotonic() > self._logged_at + _LOG_PROGRESS_S
        if is_due and so_far.moved and tally != self._logged and not sys.stderr.isatty():
            self._logged_at, self._logged = time.monotonic(), tally
            remark(f"{text}.")


class _Remarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(record.getMessage())


@contextmanager
def _noting_waits() -> Iterator[None]:
    handler, level = _Remarks(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)


class _Stop:
    """Unlike an `Event`, it has no lock for a second signal to find held."""

    number = 0

    def catch(self, number: int, _frame: object) -> None:
        self.number = number

    def is_set(self) -> bool:
        return bool(self.number)


@contextmanager
def _catching_stops() -> Iterator[_Stop]:
    stop = _Stop()
    with ExitStack() as undo:
        for number in signal.SIGINT, signal.SIGTERM:
            undo.callback(signal.signal, number, signal.signal(number, stop.catch))
        yield stop
