"""Reading a queue's tenants, and telling what holds them."""

import sys
from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import islice
from typing import Any

import click

from qd.cli import parameters
from qd.cli.connection import connected
from qd.cli.output import counted, json_option, note, print_json, print_table, progress
from qd.cli.parameters import COUNT
from qd.cli.queue_names import checks_queue
from qd.cli.reading import by_name, names_in_one_reply
from qd.cli.units import show_duration, show_time
from qd.settings.config import tenant_defaults
from qd_client import Client

Tenant = dict[str, Any]
Settings = dict[str, Any]

_SHOWN_UNASKED = 20
_NAME_BYTES = 255
_LAST_CHARACTER = chr(sys.maxunicode)


def look_up(client: Client, queue: str, name: str) -> Tenant | None:
    """Unlike `configure`, this creates nothing and needs no right to administer."""
    listed = by_name(client, "tenants", after=_shortly_before(name), queue=queue)
    return next((it if it["name"] == name else None for it in listed if it["name"] >= name), None)


def _shortly_before(name: str) -> str | None:
    """A valid name with few others between it and `name`, since a list can only begin after a name."""
    stem, previous = name[:-1], chr(ord(name[-1]) - 1)
    close = stem + previous + _LAST_CHARACTER
    if previous.isprintable() and len(close.encode()) <= _NAME_BYTES:
        return close
    return stem or None


@click.command()
@parameters.queue_argument
@click.option(
    "--sort",
    type=click.Choice(["ready", "name"]),
    default="ready",
    show_default=True,
    help="The deepest first, or by name.",
)
@click.option("-n", "--max", "most", type=COUNT, help=f"List this many.  [default: {_SHOWN_UNASKED}]")
@click.option("--all", "everyone", is_flag=True, help="List them all.")
@click.option("--held", is_flag=True, help="Only those that are paused, on hold or at a limit.")
@json_option
@connected
@checks_queue
def tenants(
    client: Client, queue: str, sort: str, most: int | None, everyone: bool, held: bool, as_json: bool
) -> None:
    """List the tenants of QUEUE, the deepest first, each with what holds it back."""
    if everyone and most:
        raise click.UsageError("Give --max or --all, not both.")
    wanted = sys.maxsize if everyone else most or _SHOWN_UNASKED
    with progress("Reading"):
        listed = list(_first(client, queue, sort, held, wanted if everyone else wanted + 1))
    stats = client.call("stats", queue=queue)
    if as_json:
        for tenant in listed[:wanted]:
            print_json(tenant)
    elif listed:
        _print(listed[:wanted], tenant_defaults(stats["settings"]))
    else:
        note(f"No tenant of {queue} is held by a limit of its own." if held else f"{queue} has no tenants.")
    sys.stdout.flush()
    if len(listed) > wanted and not most:
        note(f"These are {wanted} of {counted(stats['tenants'], 'tenant')}; --all lists the rest too.")
    if reason := _what_holds_everybody(stats, listed):
        note(f"The queue itself {reason}.")


def _first(client: Client, queue: str, sort: str, held: bool, count: int) -> Iterable[Tenant]:
    if sort == "ready" and not held and count <= names_in_one_reply(client):
        deepest: list[Tenant] = client.call("tenants", queue=queue, order="ready", max=count)["tenants"]
        return deepest
    # Only the list by name has pages.
    chosen = (it for it in by_name(client, "tenants", queue=queue) if it["held_by"] or not held)
    return islice(chosen, count) if sort == "name" else nlargest(count, chosen, key=lambda it: it["ready"])


def _print(listed: list[Tenant], unless_own: Settings) -> None:
    figures = ("ready", "leased", "oldest", "weight")
    print_table(("tenant", *figures, "held by"), _rows(listed, unless_own), right=figures)


def _rows(listed: list[Tenant], unless_own: Settings) -> Iterator[list[str]]:
    for tenant in listed:
        settings = unless_own | tenant["settings"]
        yield [
            tenant["name"],
            *(f"{tenant[count]:,}" for count in ("ready", "leased")),
            show_duration(tenant["oldest_ready_ms"], terms=2) if tenant["ready"] else "-",
            str(settings["weight"]),
            _held_by(tenant, settings),
        ]


def _held_by(tenant: Tenant, settings: Settings) -> str:
    match tenant["held_by"]:
        case "hold":
            return f"hold until {show_time(tenant['hold_ends_at_ms'])}"
        case "concurrency":
            return f"concurrency {settings['concurrency']:,}"
        case "rate":
            return f"rate {_show_rate(settings)}"
        case other:
            return other or ""


def _show_rate(settings: Settings) -> str:
    return f"{settings['rate_per_s']:,g}/s"


def _what_holds_everybody(stats: dict[str, Any], listed: list[Tenant]) -> str | None:
    settings = stats["settings"]
    if settings["paused"]:
        return "is paused, which holds everybody"
    if 0 < settings["concurrency"] <= stats["leased"]:
        return f"is at its concurrency of {settings['concurrency']:,}, which holds everybody"
    if not (settings["rate_per_s"] and stats["ready"]):
        return None
    # The daemon does not tell what is left of a rate. Consumers that wait beside free messages do.
    if stats["waiting"] and sum(it["ready"] for it in listed if not it["held_by"]) > stats["blocked"]:
        return f"is at its rate of {_show_rate(settings)}, which holds everybody"
    return f"has a rate of {_show_rate(settings)}, which everybody shares"
