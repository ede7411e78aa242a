"""Commands that list, follow, cancel and resume flows."""

import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import get_args

import click

from qd.cli import flow_report, messages, waiting
from qd.cli.connection import connected
from qd.cli.edit import redrive_ids
from qd.cli.exits import Exit, Failure
from qd.cli.flow_report import COUNTS, TITLES, Flow, headline
from qd.cli.output import counted, json_option, note, print_json, print_table, progress, report, safe, table
from qd.cli.parameters import COUNT
from qd.cli.reading import by_name, members
from qd.cli.units import show_duration
from qd.ops.jsonform import to_records
from qd_client import Client, Forbidden, NotFound
from qd_client._flows.base import Status

_EXIT_OF_STATUS = {"running": Exit.UNFINISHED, "failed": Exit.DEAD, "cancelled": Exit.DROPPED}
_ROWS_UNASKED = 100
_REDRAW_MS = 250
# Reading the members for the live view takes at most one part in this many of the time.
_READING_SHARE = 20
_BAR_WIDTH = 30

_max_option = click.option(
    "-n", "--max", "most", type=COUNT, help=f"List this many.  [default: {_ROWS_UNASKED}; all with --json]"
)


@click.command()
@click.argument("prefix", required=False)
@click.option("-s", "--status", type=click.Choice(get_args(Status)), help="Only those with this status.")
@click.option("--after", metavar="NAME", help="Begin after this name.")
@_max_option
@json_option
@connected
def flows(
    client: Client, prefix: str | None, status: str | None, after: str | None, most: int | None, as_json: bool
) -> None:
    """List the flows by name, or those whose names start with PREFIX."""
    found = by_name(client, "flows", after=after or None, prefix=prefix or None, status=status)
    if as_json:
        messages.print_records(islice(found, most))
        return
    listed = list(islice(found, most or _ROWS_UNASKED))
    if not listed:
        note("No flows match." if prefix or status or after else "No flows.")
        return
    now_ms = round(time.time() * 1000)
    figures = ("total", *COUNTS)
    rows = (
        [
            *(it["name"], it["status"]),
            *(f"{it['counts'][name]:,}" for name in figures),
            show_duration(max(now_ms - it["started_at_ms"], 0), terms=1),
        ]
        for it in listed
    )
    print_table(("flow", "status", *figures, "age"), rows, right=(*figures, "age"))
    if next(found, None):
        sys.stdout.flush()
        note(f"There are more: go on with --after {shlex.quote(listed[-1]['name'])}")


@click.command(cls=waiting.WaitingCommand)
@click.argument("name")
@waiting.wait_option("Wait until it stops running, at most this long.")
@click.option("--cancel", is_flag=True, help="Cancel every member that is not done, and take no new ones.")
@click.option("--force", is_flag=True, help="With --cancel: also those that a consumer holds.")
@click.option("--redrive", is_flag=True, help="Send its dead members back to ready, so that it resumes.")
@click.option("--members", "listing", is_flag=True, help="List its members by id.")
@click.option("-s", "--state", type=click.Choice([*COUNTS, "done"]), help="List those in this state.")
@_max_option
@json_option
@connected
def flow(
    client: Client,
    name: str,
    wait_ms: int | None,
    cancel: bool,
    force: bool,
    redrive: bool,
    listing: bool,
    state: str | None,
    most: int | None,
    as_json: bool,
) -> None:
    """Show how far the flow NAME is, what it waits for, and what failed.

    On a terminal it follows the flow until that stops running, or until Ctrl-C. With --wait, the exit code
    is 0 only if the flow is done: 7 is failed, 8 is cancelled, and 9 is still running.
    """
    listing = listing or bool(state or most)
    if cancel and redrive:
        raise click.UsageError("Give --cancel or --redrive, not both.")
    if force and not cancel:
        raise click.UsageError("--force goes with --cancel.")
    if cancel or redrive:
        _cancel(client, name, force, as_json) if cancel else _redrive(client, name, as_json)
        if wait_ms is None and not listing:
            return
    found = _look(client, name)
    if found["status"] == "running":
        if wait_ms:
            found = _follow(client, found, wait_ms)
        elif wait_ms is None and not (listing or as_json) and _is_watched():
            try:
                found = _follow(client, found, waiting.FOREVER_MS)
            except KeyboardInterrupt:
                found = _look(client, name)
    if listing:
        _print_members(client, name, state, most, as_json)
    elif as_json:
        print_json(to_records(found | flow_report.notable(client, found)))
    else:
        _print_report(client, found)
    if wait_ms is not None and found["status"] != "done":
        sys.stdout.flush()
        raise Failure(f"flow {name} is {headline(found)}", _EXIT_OF_STATUS[found["status"]])


def _look(client: Client, name: str, wait_ms: int = 0) -> Flow:
    result = client.call("flow", name=name, wait_ms=wait_ms)
    return {"name": name} | {field: it for field, it in result.items() if field not in ("messages", "cursor")}


def _is_watched() -> bool:
    """In a stopped daemon's directory, no worker would ever move the flow on."""
    return sys.stdout.isatty() and sys.stderr.isatty() and not click.get_current_context().params["data"]


def _follow(client: Client, first: Flow, wait_ms: int) -> Flow:
    name, log_id = first["name"], client.hello()["log_id"]
    with _live_view(client) as show:

        def ask(left_ms: int) -> Flow:
            found = _look(client, name, min(left_ms, _REDRAW_MS) if show else left_ms)
            if show:
                show(found)
            return found

        return waiting.await_answer(
            client, f"flow {name}", ask, lambda found: found["status"] != "running", wait_ms, log_id
        )


@contextmanager
def _live_view(client: Client) -> Iterator[Callable[[Flow], None] | None]:
    """Yield what draws a flow on the terminal, if there is one. The view vanishes at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    lines: list[str] = []
    read_again_at = 0.0

    def show(found: Flow) -> None:
        nonlocal lines, read_again_at
        if (began := time.monotonic()) >= read_again_at:
            lines = list(_member_lines(flow_report.rows(client, found)))
            read_again_at = began + (time.monotonic() - began) * _READING_SHARE
        counts = found["counts"]
        top = Table.grid(padding=(0, 1))
        bar = ProgressBar(counts["total"], counts["acked"] + counts["cancelled"], width=_BAR_WIDTH)
        top.add_row(bar, Text(headline(found)))
        live.update(Group(top, *(Text(it, no_wrap=True, overflow="ellipsis") for it in lines)), refresh=True)

    with Live(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as live:
        yield show


def _member_lines(cells: Iterable[list[str]]) -> Iterator[str]:
    """A table, with only the columns that some member fills."""
    if rows := list(cells):
        used = [index for index in range(len(TITLES)) if any(row[index] for row in rows)]
        yield from table([TITLES[it] for it in used], ([row[it] for it in used] for row in rows), ["id"])


def _print_report(client: Client, found: Flow) -> None:
    print(safe(f"Flow {found['name']} is {headline(found)}."))
    for line in _member_lines(flow_report.rows(client, found)):
        print(line)
    if found["counts"]["dead"]:
        sys.stdout.flush()
        note("'qd get QUEUE ID' shows an error in full, and --redrive resumes the flow.")


def _print_members(client: Client, name: str, state: str | None, most: int | None, as_json: bool) -> None:
    found = members(client, name, state)
    if as_json:
        count = messages.print_records(islice(found, most))
    else:
        rows = list(map(flow_report.cells, islice(found, most or _ROWS_UNASKED)))
        for line in _member_lines(rows):
            print(line)
        count = len(rows)
        if not most and next(found, None):
            sys.stdout.flush()
            note(f"These are the first {count}; --max or --json lists more.")
    if not count:
        note(f"No member of flow {name} is {state}.")


def _cancel(client: Client, name: str, force: bool, as_json: bool) -> None:
    with progress("Cancelling"):
        result = client.call("cancel_flow", name=name, force=force)
    report(result, as_json, f"Cancelled {counted(result['count'], 'member')} of flow {name}.")
    if not force and (leased := _leased(client, name)):
        note(f"Left to run: {counted(leased, 'leased member')}; --force cancels those too.")


def _leased(client: Client, name: str) -> int:
    try:
        leased: int = _look(client, name)["counts"]["leased"]
    except (Forbidden, NotFound):  # Cancelling takes another right than reading.
        return 0
    return leased


def _redrive(client: Client, name: str, as_json: bool) -> None:
    # Listed to the end first, so that a member which dies again is not redriven again.
    dead: dict[str, set[int]] = defaultdict(set)
    with progress("Redriving"):
        for member in members(client, name, "dead"):
            dead[member["queue"]].add(member["id"])
        count = sum(redrive_ids(client, queue, ids) for queue, ids in dead.items())
    report({"count": count}, as_json, f"Redrove {counted(count, 'member')} of flow {name}.")
