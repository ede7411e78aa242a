"""Commands about the daemon and its queues as a whole."""

import time
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import click

from qd.cli.connection import connected
from qd.cli.logs import by_queue, connected_to_logs, show_sum
from qd.cli.output import json_option, note, print_fields, print_json, print_table, progress, report
from qd.cli.parameters import given
from qd.cli.queue_names import checks_queue
from qd.cli.reading import by_name
from qd.cli.units import show_duration, show_field
from qd.settings.sizes import show_size
from qd_client import Client

_Queue = dict[str, Any]

_COUNTS = ("ready", "blocked", "delayed", "pending", "leased", "dead", "done", "waiting")
_COLUMNS_WHERE_USED = ("pending", "done")
_SHOWN_WHERE_USED = (
    ("tenants", "tenants_paused", "tenants_on_hold", "stopped"),
    ("schedules", "schedules_paused", "schedule_late_ms", "schedule_skipped_total"),
    ("pending", "flows", "flows_running", "flows_failed"),
    ("subscriptions", "publish_skipped_total"),
)


@click.command()
@click.argument("prefix", required=False)
@json_option
@connected_to_logs
def ls(clients: list[Client], prefix: str | None, as_json: bool) -> None:
    """List the queues, or those whose names start with PREFIX.

    With --url several times, each queue's figures are summed over those logs.
    """

    def read(client: Client) -> Iterator[_Queue]:
        return by_name(client, "queues", prefix=prefix or None)

    def show(listings: list[tuple[str, list[_Queue]]]) -> None:
        _print_queues(map(_summed, by_queue(listings, itemgetter("name"))), as_json)

    if len(clients) == 1:
        _print_queues(read(clients[0]), as_json)
    else:
        show_sum(clients, lambda client: list(read(client)), show)


def _summed(parts: list[_Queue]) -> _Queue:
    """Counts add up, a duration is the longest, and a queue that is paused in any log is paused."""
    total = dict(parts[0])
    for part in parts[1:]:
        for name, value in part.items():
            if total.get(name) is None:
                total[name] = value
            elif isinstance(value, int):
                combine = max if name.endswith("_ms") or isinstance(value, bool) else sum
                total[name] = combine((total[name], value))
    return total


def _print_queues(queues: Iterable[_Queue], as_json: bool) -> None:
    if as_json:
        for queue in queues:
            print_json(queue)
    elif listed := list(queues):
        counts = [it for it in _COUNTS if it not in _COLUMNS_WHERE_USED or any(row.get(it) for row in listed)]
        figures = (*counts, "size", "oldest")
        print_table(("queue", *figures, ""), (_cells(queue, counts) for queue in listed), right=figures)
    else:
        note("No queues.")


def _cells(queue: _Queue, counts: list[str]) -> list[str]:
    return [
        queue["name"],
        *(f"{queue[count]:,}" for count in counts),
        show_size(queue["bytes"]),
        show_duration(queue["oldest_ready_ms"] or 0, terms=2) if queue["ready"] else "-",
        "paused" if queue.get("paused") else "",
    ]


@click.command()
@click.argument("queue", required=False)
@json_option
@connected
@checks_queue
def stats(client: Client, queue: str | None, as_json: bool) -> None:
    """Show the figures of QUEUE, or of the whole daemon."""
    result = client.call("stats", **given(queue=queue))
    if as_json:
        print_json(result)
    else:
        settings = result.pop("settings", {})  # `qd config` shows them for people.
        if result.get("done") == 0 and not settings.get("keep_ms"):
            del result["done"], result["done_bytes"]
        for names in _SHOWN_WHERE_USED:
            if not any(map(result.get, names)):
                result = {name: value for name, value in result.items() if name not in names}
        print_fields(dict(show_field(name, value) for name, value in result.items()))


@click.command()
@connected
def ping(client: Client) -> None:
    """Check that the daemon answers."""
    started = time.perf_counter()
    client.call("ping")
    print(f"Answered in {(time.perf_counter() - started) * 1000:.1f} ms.")


@click.command()
@json_option
@connected
def compact(client: Client, as_json: bool) -> None:
    """Reclaim disk space now. The daemon also does this by itself."""
    with progress("Compacting"):
        result = client.call("compact")
    report(result, as_json, f"Reclaimed {show_size(result['reclaimed_bytes'])}.")
