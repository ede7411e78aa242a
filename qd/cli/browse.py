"""Commands that show messages and change nothing."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, cast

import click

from qd.cli import messages, parameters, story, waiting
from qd.cli.causes import error_part_option, match_to_find
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.output import json_option, progress
from qd.cli.parameters import COUNT, QUEUED_STATES, ROWS, STATES, TENANT, Rows, given, id_or_key
from qd.cli.queue_names import checks_queue
from qd.cli.reading import Pages
from qd_client import Client, NotFound
from qd_client._requests import State

# More than this are read sooner by going through the whole queue.
_MOST_READ_SINGLY = 1000

_state_option = click.option("-s", "--state", type=click.Choice(STATES), default="ready", show_default=True)


@click.command()
@parameters.queue_argument
@click.argument("rows", type=ROWS, default="..10")
@_state_option
@json_option
@connected
@checks_queue
def peek(client: Client, queue: str, rows: Rows, state: str, as_json: bool) -> None:
    """Show messages of QUEUE, by default the first ten. ROWS is n, n..m, n.. or ..m, counted from 1."""
    found = Pages(client, queue).by_row(state, rows)
    if not (messages.print_records(found) if as_json else messages.print_overview(_without_state(found))):
        raise _no_rows(queue, state, rows)


@click.command()
@parameters.queue_argument
@click.argument("rows", type=ROWS, default="1..")
@_state_option
@parameters.null_option
@json_option
@connected
@checks_queue
def cat(client: Client, queue: str, rows: Rows, state: str, null: bool, as_json: bool) -> None:
    """Print the bodies of QUEUE in order, one to a line: all of them, or ROWS (n, n..m, n.. or ..m)."""
    found = Pages(client, queue).by_row(state, rows)
    end = b"\0" if null else b"\n"
    if not (messages.print_records(found) if as_json else messages.print_bodies(found, end)):
        raise _no_rows(queue, state, rows)


@click.command(cls=waiting.WaitingCommand)
@parameters.queue_argument
@parameters.id_argument
@parameters.key_option
@waiting.wait_option(waiting.FOR_A_MESSAGE)
@click.option("--body", "only_body", is_flag=True, help="Print only the bare body.")
@click.option("--result", "only_result", is_flag=True, help="Print only the bare result.")
@json_option
@connected
@checks_queue
def get(
    client: Client,
    queue: str,
    message_id: int | None,
    key: str | None,
    wait_ms: int | None,
    only_body: bool,
    only_result: bool,
    as_json: bool,
) -> None:
    """Show one message of QUEUE in full: its put, failures and progress, and its end if it is kept.

    With --wait or --result, the exit code is 0 only if it was acked: 7 is dead, 8 is cancelled, expired or
    replaced, and 9 is not ended yet.
    """
    if only_body and only_result:
        raise click.UsageError("Give --body or --result, not both.")
    message = messages.of_get(client.call("get", queue=queue, **id_or_key(message_id, key)))
    if wait_ms and not waiting.has_ended(message):
        message = waiting.await_end(client, queue, message["id"], wait_ms, client.hello()["log_id"])
    if as_json:
        messages.print_records([message])
    elif only_body:
        messages.print_bodies([message], end=b"")
    elif only_result:
        waiting.print_result(message)
    else:
        story.print_in_full([message])
    if only_result or wait_ms is not None:
        waiting.require_success(message)


@click.command()
@parameters.queue_argument
@click.option("-s", "--state", type=click.Choice(STATES), help="In this state.  [default: all but done]")
@click.option("--key", help="With this key.")
@click.option("--group", help="In this group.")
@click.option("--tenant", type=TENANT, help="Of this tenant.")
@parameters.header_option
@error_part_option
@click.option("--body", metavar="TEXT", help="With this in its body.")
@click.option("-n", "--max", "most", type=COUNT, help="Stop after this many.")
@json_option
@connected
@checks_queue
def find(
    client: Client,
    queue: str,
    state: str | None,
    error: str | None,
    body: str | None,
    most: int | None,
    as_json: bool,
    **match: Any,
) -> None:
    """Show the messages of QUEUE that meet every condition."""
    needle = messages.as_bytes(parameters.body_from_argument(body or ""))
    pages = Pages(client, queue)

    def search() -> Iterator[messages.Message]:
        with progress("Searching", prints=as_json):
            if error:
                candidates = _by_error(client, queue, state, given(**match, **match_to_find(error)))
            else:
                candidates = pages.scan(state, given(**match), bodies=True)
            found = (it for it in candidates if needle in messages.as_bytes(it.get("body", "")))
            yield from islice(found, most)

    if not (messages.print_records if as_json else messages.print_overview)(search()):
        unsearched = "; --state done searches the done ones" if not state and pages.counts()["done"] else ""
        raise Failure(f"no message of {queue} matches{unsearched}", Exit.NOTHING)


def _by_error(
    client: Client, queue: str, state: str | None, match: dict[str, Any]
) -> Iterator[messages.Message]:
    """Through `search`, since a `scan` knows no causes and minds letter case."""
    ids = dict.fromkeys(
        id_
        for each in ([state] if state else QUEUED_STATES)
        for step in client.search(queue, cast(State, each), **match)
        for id_ in step
    )
    if len(ids) > _MOST_READ_SINGLY:
        yield from (it for it in Pages(client, queue).scan(state, bodies=True) if it["id"] in ids)
        return
    for id_ in ids if state == "dead" else sorted(ids):
        with suppress(NotFound):
            message = messages.of_get(client.call("get", queue=queue, id=id_))
            if state in (None, message["state"]):
                yield message


def _without_state(found: Iterator[messages.Message]) -> Iterator[messages.Message]:
    return (message | {"state": None} for message in found)


def _no_rows(queue: str, state: str, rows: Rows) -> Failure:
    missing = f"row {rows.offset + 1}" if rows.offset else "messages"
    return Failure(f"{queue} has no {state} {missing}", Exit.NOTHING)
