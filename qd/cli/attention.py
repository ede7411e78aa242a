"""`qd attention`: each finding in plain words, with the command that cures it or leads to the cure."""

from typing import Any

import click

from qd.cli.connection import connected
from qd.cli.output import counted, json_option, note, print_json, safe
from qd.cli.parameters import COUNT
from qd.cli.queue_names import checks_queue
from qd.cli.suggesting import suggestion
from qd.cli.units import show_duration
from qd.settings.sizes import show_size
from qd_client import Client

Finding = dict[str, Any]


@click.command()
@click.argument("queue", required=False)
@click.option("-n", "--max", "most", type=COUNT, help="The worst this many of each kind.  [default: 5]")
@json_option
@connected
@checks_queue
def attention(client: Client, queue: str | None, most: int | None, as_json: bool) -> None:
    """Say what is wrong with QUEUE, or with any, and what to do about it."""
    result = client.attention(queue, max=most)
    for finding in result["findings"]:
        if as_json:
            print_json(finding)
        else:
            trouble, cure = told(finding)
            print(safe(trouble), safe(cure), sep="\n  ", flush=True)
    if more := sum(result["counts"].values()) - len(result["findings"]):
        note(f"And {more:,} more; --max lists them.")
    elif not (result["findings"] or as_json):
        note("Nothing needs attention.")


def told(it: Finding) -> tuple[str, str]:
    """The trouble and its cure."""
    queue = it.get("queue", "")
    match it["kind"]:
        case "disk":
            return _disk(it), f"Make room, or drain or purge a large queue, and then: {suggestion('compact')}"
        case "no_consumer":
            cure = f"Start its workers. To see who is connected: {suggestion('clients')}"
            return f"{_backlog(it)}, and nobody takes them.", cure
        case "dead":
            dead = counted(it["dead"], "dead letter")
            return f"{queue} has {dead}.", f"See why they failed: {suggestion('errors', queue)}"
        case "old":
            why, cure = _why_old(queue, it["reason"])
            return f"{_backlog(it)}, because {why}.", cure
        case "late_schedule":
            why, cure = _why_late(queue, it["reason"])
            return f"Schedule {it['name']} of {queue} is {show_duration(it['late_ms'], 2)} late{why}.", cure
        case "failed_flow":
            trouble = f"Flow {it['flow']} has failed, with {it['dead']:,} dead and {it['waiting']:,} waiting."
            return trouble, f"See why, and resume it: {suggestion('flow', it['flow'])}"
    return f"The daemon reports {it['kind']}.", "--json has the details."


def _disk(it: Finding) -> str:
    state = "The disk is full, so puts are refused" if it["full"] else "The disk is nearly full"
    if not it.get("total_bytes"):
        return f"{state}."
    return f"{state}: {show_size(it['free_bytes'])} of {show_size(it['total_bytes'])} is free."


def _backlog(it: Finding) -> str:
    waited = show_duration(it["oldest_ready_ms"], terms=2)
    return f"{it['queue']} has {counted(it['ready'])} ready, for up to {waited}"


def _why_old(queue: str, reason: str) -> tuple[str, str]:
    match reason:
        case "paused":
            return "it is paused", f"Resume it: {suggestion('resume', queue)}"
        case "concurrency" | "rate":
            setting = "rate_per_s=N" if reason == "rate" else "concurrency=N"
            return f"it is at its {reason} limit", f"Raise that: {suggestion('config', queue, setting)}"
        case "tenants":
            return "their tenants are held", f"See what holds them: {suggestion('tenants', queue)}"
        case "forwarding":
            return "its forwarder is stopped or behind", "Check that `qd forward` runs, and what it reports"
        case "groups":
            return "they wait for the first of their group", f"See who has it: {suggestion('clients', queue)}"
    return "its workers are behind", f"Add workers, and watch it drain: {suggestion('activity', queue)}"


def _why_late(queue: str, reason: str | None) -> tuple[str, str]:
    match reason:
        case "queue_full":
            return (
                ", because the queue is full",
                f"Drain it, or raise its limit: {suggestion('config', queue)}",
            )
        case "disk_full":
            return ", because the disk is full", f"Make room, and then: {suggestion('compact')}"
    return "", f"See whether it catches up: {suggestion('schedule ls', queue)}"
