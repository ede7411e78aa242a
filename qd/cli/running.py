"""Commands for what only a running daemon knows: its clients, its last hour and its audit trail."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from qd.cli.connection import connected_to_daemon
from qd.cli.output import counted, json_option, note, print_json, print_table
from qd.cli.parameters import COUNT
from qd.cli.queue_names import checks_queue, exists, remark_on_missing
from qd.cli.units import show_duration, show_time
from qd_client import Client
from qd_client._forwarding.outgoing import is_outgoing

Row = dict[str, Any]

_queue_argument = click.argument("queue", required=False)

_ROW_MS = 5 * 60_000
_COUNTS = ("put", "done", "failed", "dead")


@click.command()
@_queue_argument
@json_option
@connected_to_daemon
@checks_queue
def clients(client: Client, queue: str | None, as_json: bool) -> None:
    """List who is connected and what each holds, or only those that hold or wait for messages of QUEUE."""
    listed = client.clients(queue)
    if as_json:
        for it in listed:
            print_json(it)
    elif listed:
        titles = (
            "client",
            "connections",
            "address",
            "token",
            "queue",
            "waiting",
            "leased",
            "deadline",
            "ids",
        )
        rows = (row for it in listed for row in _rows_of_client(it))
        print_table(titles, rows, right=("connections", "waiting", "leased"))
    else:
        note(f"Nobody holds or waits for messages of {queue}." if queue else "No clients.")


def _rows_of_client(client: Row) -> Iterator[list[str]]:
    who = [
        client["name"],
        f"{client['connections']:,}",
        client["address"] or "-",
        client["token_name"] or "-",
    ]
    if not client["queues"]:
        yield [*who, "-", "0", "0", "-", ""]
    for held in client["queues"]:
        ids = " ".join(map(str, held["ids"])) + (" …" if held["leased"] > len(held["ids"]) else "")
        deadline = show_time(held["deadline_at_ms"]) if held["leased"] else "-"
        if is_outgoing(held):
            deadline = "none: forwarding"
        yield [*who, held["queue"], f"{held['waiting']:,}", f"{held['leased']:,}", deadline, ids]
    if more := client.get("more_queues"):
        yield [*who, f"and {more:,} more", "", "", "", ""]


@click.command()
@_queue_argument
@json_option
@connected_to_daemon
@checks_queue
def activity(client: Client, queue: str | None, as_json: bool) -> None:
    """Show the last hour of QUEUE, or of all queues, and when the backlog will be drained."""
    result = client.activity(queue)
    points = result["points"]
    if as_json:
        for point in points:
            print_json(point)
    elif points:
        figures = (*_COUNTS, "ready", "oldest")
        parts = groupby(points, key=lambda point: point["at_ms"] // _ROW_MS)
        print_table(("from", *figures), (_row_of_points(list(part)) for _, part in parts), right=figures)
        print(drain_estimate(result))
    else:
        note("No activity yet.")


def _row_of_points(points: list[Row]) -> list[str]:
    last = points[-1]
    sums = (f"{sum(point[count] for point in points):,}" for count in _COUNTS)
    oldest = show_duration(last["oldest_ready_ms"], terms=2) if last["ready"] else "-"
    return [show_time(points[0]["at_ms"]), *sums, f"{last['ready']:,}", oldest]


def drain_estimate(activity: Row) -> str:
    """From how `ready` has fallen since its highest of the last five minutes."""
    *closed, last = activity["points"]
    if not (ready := last["ready"]):
        return "There is no backlog."
    if not closed:
        return f"It is too early to tell where the backlog of {counted(ready)} is heading."
    recent = [point for point in closed if point["at_ms"] >= activity["now_ms"] - _ROW_MS]
    peak = max(recent, key=lambda point: (point["ready"], point["at_ms"]), default=last)
    elapsed_ms = activity["now_ms"] - peak["at_ms"] - activity["step_ms"]  # `ready` is of a step's end.
    finished = sum(it["done"] + it["dead"] for it in (*recent, last) if it["at_ms"] > peak["at_ms"])
    fall = min(peak["ready"] - ready, finished)  # A purge also lowers `ready`, but will not go on doing so.
    if fall <= 0 or elapsed_ms <= 0:
        return f"The backlog of {counted(ready)} is not shrinking."
    left_s = max(round(ready * elapsed_ms / fall / 1000), 1)
    return f"At this pace the backlog of {counted(ready)} is drained in {show_duration(left_s * 1000, 2)}."


@click.command()
@_queue_argument
@click.option("-n", "--max", "most", type=COUNT, default=20, show_default=True, help="List this many.")
@json_option
@connected_to_daemon
def audit(client: Client, queue: str | None, most: int, as_json: bool) -> None:
    """Show who purged, deleted, redrove, configured or backed up what, newest first.

    QUEUE may be one that was deleted. The daemon's log has the events from before its start.
    """
    events = client.audit(queue, max=most)
    if as_json:
        for event in events:
            print_json(event)
    elif events:
        titles = ("time", "action", "queue", "count", "token", "address", "details")
        print_table(titles, map(_row_of_event, events), right=["count"])
    else:
        note("No events since the daemon started.")
    if queue is not None and not events and not exists(client, queue):
        remark_on_missing(client, queue)


def _row_of_event(event: Row) -> list[str]:
    details = (event.get("details") or {}).items()
    return [
        show_time(event["at_ms"]),
        event["action"],
        event.get("queue") or "-",
        "-" if event.get("count") is None else f"{event['count']:,}",
        event["token_name"] or "-",
        event["address"] or "-",
        " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in details),
    ]
