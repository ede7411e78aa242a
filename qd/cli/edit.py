"""Commands that move or destroy messages which are already in a queue."""

import sys
from contextlib import suppress
from typing import Any

import click

from qd.cli import messages, parameters
from qd.cli.causes import cause_option, error_option, match_to_change
from qd.cli.connection import connected, limits
from qd.cli.exits import Exit, Failure
from qd.cli.feeds import FEEDS, with_feeds
from qd.cli.output import counted, json_option, note, progress, report, safe
from qd.cli.parameters import NUMBER, ROWS, STATES, Rows, given, id_or_key
from qd.cli.queue_names import checks_queue, exists, remark_on_missing
from qd.cli.reading import Pages
from qd.cli.suggesting import suggestion
from qd_client import Client, Forbidden, NotFound
from qd_client._diagnosis import IDS_PER_STEP, Match
from qd_client._greeting import ids_in_one_request

_MOST_DESTROYED_UNASKED = 10
_PURGEABLE = ("ready", "delayed", "waiting", "dead")
_DEPENDANTS_GO = "Members that need its success are cancelled too."

_force_option = click.option(
    "--force",
    is_flag=True,
    help=f"Do not ask before destroying more than {_MOST_DESTROYED_UNASKED} messages.",
)


@click.command()
@parameters.queue_argument
@parameters.id_argument
@parameters.key_option
@click.option("--force", is_flag=True, help="Cancel it even if a consumer holds it.")
@json_option
@connected
@checks_queue
def cancel(
    client: Client, queue: str, message_id: int | None, key: str | None, force: bool, as_json: bool
) -> None:
    """Withdraw a message of QUEUE, so that it is never delivered again.

    That undoes the put only if no worker ever had the message; the output says if one did.
    """
    target = {"queue": queue, **id_or_key(message_id, key)}
    flow = None
    with suppress(NotFound, Forbidden):
        flow = client.call("get", **target)["message"].get("flow")
    result = client.call("cancel", force=force, **target)
    remedy = "a consumer may be at work; --force cancels it anyway"
    _report_change(result, "cancelled", as_json, "it has ended" if result.get("state") == "done" else remedy)
    if flow:
        note(f"It was a member of flow {flow}. {_DEPENDANTS_GO}")


@click.command()
@parameters.queue_argument
@parameters.id_argument
@parameters.key_option
@parameters.delay_option
@parameters.at_option
@parameters.priority_option
@json_option
@connected
@checks_queue
def reschedule(
    client: Client,
    queue: str,
    message_id: int | None,
    key: str | None,
    priority: int | None,
    as_json: bool,
    **due: Any,
) -> None:
    """Change when a message of QUEUE is due, or its priority. With --delay 0 it is ready now."""
    changes = given(priority=priority, **due)
    if not changes or len(given(**due)) > 1:
        raise click.UsageError("Give either --delay or --at, or --priority, or a time and a priority.")
    result = client.call("reschedule", queue=queue, **id_or_key(message_id, key), **changes)
    _report_change(result, "rescheduled", as_json, remedy="only ready and delayed messages can be")


def _report_change(result: dict[str, Any], done: str, as_json: bool, remedy: str) -> None:
    state = result.get("state")
    if result[done] or as_json:
        too_late = (
            " A worker was handed it before, so its job may have run." if result.get("delivered") else ""
        )
        report(result, as_json, f"{done.capitalize()} a {state} message.{too_late}")
    if result[done]:
        return
    if state is None:
        raise Failure(f"not {done}: the queue holds no such message", Exit.NOTHING)
    raise Failure(f"not {done}: the message is {state} ({remedy})")


@click.command()
@parameters.queue_argument
@click.argument("rows", type=ROWS)
@_force_option
@parameters.null_option
@json_option
@connected
@checks_queue
def rm(client: Client, queue: str, rows: Rows, force: bool, null: bool, as_json: bool) -> None:
    """Remove ready messages of QUEUE and print their bodies. ROWS is n, n..m, n.. or ..m, counted from 1."""
    pages = Pages(client, queue)
    # Counted first, so that an open range never takes in more than was agreed to.
    wanted = left = pages.rows_present("ready", rows)
    _confirm(wanted, f"from {queue}", force)
    if not force:
        _refuse_members(pages, Rows(rows.offset, wanted))
    flows: set[str] = set()
    with progress("Removing", wanted, prints=True) as advance:
        while left:
            most = min(left, pages.size)
            removed = client.call("remove", queue=queue, offset=rows.offset, max=most)["messages"]
            if not removed:
                break
            for flow in {message["flow"] for message in removed if "flow" in message} - flows:
                note(f"Removed a member of flow {flow}. {_DEPENDANTS_GO}")
                flows.add(flow)
            if as_json:
                messages.print_records(removed)
            else:
                messages.print_bodies(removed, end=b"\0" if null else b"\n")
            left -= len(removed)
            advance(len(removed))
    if left == wanted:
        raise Failure(f"{queue} has no ready row {rows.offset + 1}", Exit.NOTHING)


def _refuse_members(pages: Pages, rows: Rows) -> None:
    """A row does not show that it is one, and putting its printed body back would not undo the harm."""
    offset, end = rows.offset, rows.offset + rows.size
    with suppress(Forbidden):
        while offset < end and (page := pages.peek("ready", offset, end - offset)):
            for row, message in enumerate(page, start=offset + 1):
                if "flow" in message:
                    raise Failure(
                        f"row {row} is a member of flow {message['flow']}, and removing it cancels the "
                        "members that need its success; add --force to go ahead"
                    )
            offset += len(page)


@click.command()
@parameters.queue_argument
@click.argument("ids", metavar="[ID]...", type=NUMBER, nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every dead message.")
@error_option
@cause_option
@json_option
@connected
@checks_queue
def redrive(
    client: Client,
    queue: str,
    ids: tuple[int, ...],
    everything: bool,
    error: str | None,
    cause: str | None,
    as_json: bool,
) -> None:
    """Send dead messages to the back of QUEUE, with all their attempts again."""
    if bool(ids) == bool(everything or error or cause):
        raise click.UsageError("Give either the IDs to redrive, or --error, --cause or --all.")
    if error or cause:
        match = match_to_change(client, queue, error, cause)
        with progress("Redriving", client.stats(queue)["dead"]) as advance:
            count = client.redrive_matching(queue, on_scanned=advance, **match)
    else:
        count = redrive_ids(client, queue, set(ids)) if ids else client.redrive(queue, all=True)
    report({"count": count}, as_json, f"Redrove {counted(count)}.")
    if ids and not count:
        raise Failure(f"{queue} has no dead message with such an id", Exit.NOTHING)
    if (error or cause) and not count:
        _remark_on_no_match(queue)


def _remark_on_no_match(queue: str) -> None:
    note(f"No dead letter has those words or that cause. To list their causes: {suggestion('errors', queue)}")


def redrive_ids(client: Client, queue: str, ids: set[int]) -> int:
    steps = _redrive_steps(client, queue, ids)
    return sum(client.call("redrive", queue=queue, ids=step)["count"] for step in steps)


def _redrive_steps(client: Client, queue: str, ids: set[int]) -> list[list[int]]:
    """One request if the ids fit. Several keep the order of death, as the daemon does within one."""
    allowed = limits(client)
    most = min(IDS_PER_STEP, ids_in_one_request(allowed.messages, allowed.frame))
    if len(ids) <= most:
        return [list(ids)]
    dead = [message["id"] for message in Pages(client, queue).scan_present("dead") if message["id"] in ids]
    return [dead[start : start + most] for start in range(0, len(dead), most)]


@click.command()
@parameters.queue_argument
@click.option(
    "-s",
    "--state",
    type=click.Choice([*_PURGEABLE, "done", "all"]),
    help="Done messages are not among all.  [default: ready; dead with --error or --cause]",
)
@error_option
@cause_option
@_force_option
@json_option
@connected
@checks_queue
def purge(
    client: Client,
    queue: str,
    state: str | None,
    error: str | None,
    cause: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Remove every message of QUEUE that is in one state. Leased messages stay with their holders."""
    if not (error or cause):
        _purge_state(client, queue, state or "ready", force, as_json)
    elif state in (None, "dead"):
        _purge_by_error(client, queue, match_to_change(client, queue, error, cause), force, as_json)
    else:
        raise click.UsageError(
            "--error and --cause pick among the dead letters, and go with no other --state."
        )


def _purge_by_error(client: Client, queue: str, match: Match, force: bool, as_json: bool) -> None:
    # Found first, so that none goes which died while the question stood.
    with progress("Searching", client.stats(queue)["dead"]) as advance:
        steps = list(client.search(queue, "dead", on_scanned=advance, **match))
    found, count = sum(map(len, steps)), 0
    _confirm(found, f"(dead, with that error) from {queue}", force)
    with progress("Purging", found) as advance:
        for ids in steps:
            count += client.purge(queue, "dead", ids=ids)
            advance(len(ids))
    report({"count": count}, as_json, f"Purged {counted(count)}.")
    if not found:
        _remark_on_no_match(queue)


def _purge_state(client: Client, queue: str, state: str, force: bool, as_json: bool) -> None:
    before = Pages(client, queue).counts()
    doomed = _PURGEABLE if state == "all" else (state,)
    named = [name for name in doomed if name != "waiting" or before[name]]
    _confirm(sum(before[name] for name in doomed), f"({', '.join(named)}) from {queue}", force)
    with progress("Purging"):
        result = client.call("purge", queue=queue, state=state)
    report(result, as_json, f"Purged {counted(result['count'])}.")
    if spared := [f"{before[name]:,} {name}" for name in STATES if before[name] and name not in doomed]:
        note(f"Left in place: {', '.join(spared)}.")


@click.command()
@parameters.queue_argument
@_force_option
@json_option
@connected
def delete(client: Client, queue: str, force: bool, as_json: bool) -> None:
    """Remove QUEUE with its settings, its schedules and subscriptions, and all its messages."""
    before, existed = Pages(client, queue).counts(), exists(client, queue)
    feeds = {f"{feed}s": before[f"{feed}s"] for feed in FEEDS if before[f"{feed}s"]}
    _confirm(sum(before[state] for state in STATES), f"and the settings of {queue}", force, **feeds)
    with progress("Deleting"):
        result = client.call("delete", queue=queue)
    history = f", and the history of {before['done']:,}" if before["done"] else ""
    deleted = f"{queue} with {with_feeds(result['count'], feeds)}{history}"
    report(result | feeds, as_json, f"Deleted {deleted if existed or result['count'] else 'nothing'}.")
    if not (existed or result["count"]):
        remark_on_missing(client, queue)


def _confirm(count: int, which: str, force: bool, **feeds: int) -> None:
    if force or count + sum(feeds.values()) <= _MOST_DESTROYED_UNASKED:
        return
    doomed = f"{with_feeds(count, feeds, last=', ')} {which}"
    if not sys.stdin.isatty():
        raise Failure(f"this would remove {doomed}; add --force to go ahead")
    if not click.confirm(safe(f"Remove {doomed}?"), err=True):
        raise Failure("nothing was removed")
