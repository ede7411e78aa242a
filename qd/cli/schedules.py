"""`qd schedule` and its commands."""

import time
from typing import Any, BinaryIO

import click

from qd.cli import content, messages, parameters
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.output import json_option, note, print_json, print_table, report, safe
from qd.cli.parameters import given
from qd.cli.queue_names import checks_queue
from qd.cli.reading import by_cursor
from qd.cli.timing import CRON, ZONE, Schedule, show_day_and_time, show_timing, zone_of
from qd.cli.units import DURATION, parse_time, show_duration, show_time
from qd.settings.parameter_types import within_64_bits
from qd_client import Client, NotFound

# Firing takes a moment, and this machine's clock is not the daemon's.
_LATE_MS = 2000
_DECLARED = "worker:"

_name_argument = click.argument("name")


@click.group()
def schedule() -> None:
    """Put a message into a queue at set times. The daemon does it, exactly once for each time."""


@schedule.command(short_help="Add or replace a schedule, and print its next five times.")
@parameters.queue_argument
@_name_argument
@content.body_options
@click.option("--cron", type=CRON, help="At these times, in quotes: '30 9 * * mon-fri', or @daily.")
@click.option("--every", "every_ms", type=DURATION, help="At this interval, as in 90s or 6h.")
@click.option("--tz", type=ZONE, help="Its time zone, as in Europe/Berlin.  [default: UTC]")
@click.option("--start-at", metavar="TIME", help="The first time of --every, or the earliest of --cron.")
@click.option(
    "--missed",
    type=click.Choice(["once", "skip"]),
    help="After downtime, fire for the latest missed time, or for none.  [default: once]",
)
@click.option(
    "--overlap",
    type=click.Choice(["allow", "skip"]),
    help="Whether to fire while its last message is unfinished.  [default: allow]",
)
@click.option("--paused", is_flag=True, help="Let it fire at no time until 'qd schedule resume'.")
@content.message_options
@json_option
@connected
@checks_queue
def add(
    client: Client,
    queue: str,
    name: str,
    body: str | None,
    file: BinaryIO | None,
    start_at: str | None,
    paused: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add the schedule NAME to QUEUE, or replace it, and print its next five times in its own zone.

    Without BODY or --file the body is empty; - for either reads standard input. While the timing stays the
    same, so do the next time and a pause.

    \b
    For example:
      qd schedule add reports daily --cron '30 9 * * mon-fri' --tz Europe/Berlin
      qd schedule add cleanup sweep '{"days": 30}' --every 6h --overlap skip
    """
    terms = given(**rest)
    if ("cron" in terms) == ("every_ms" in terms):
        raise click.UsageError("Say when it fires, with either --cron or --every.")
    if terms.get("every_ms", 1000) < 1000:
        raise click.BadParameter("it must be at least 1s", param_hint="--every")
    if start_at is not None:
        terms["start_at_ms"] = _parse_start(start_at, terms)
    bodiless = body is None and file is None
    terms["body"] = "" if bodiless else content.read_body(client, body, file)
    before = _look_up(client, queue, name)
    result = client.call("schedule", queue=queue, name=name, origin={"paused": paused}, **terms)
    if paused:  # `origin` does not apply where it has this timing already.
        client.call("pause_schedule", queue=queue, name=name, paused=True)
    if as_json:
        print_json(result)
    else:
        done = f"Replaced schedule {name} of {queue}" if before else f"Added schedule {name} to {queue}"
        empty = ", with an empty body" if bodiless else ""
        print(safe(f"{done}{empty}. Its next times, in {terms.get('tz', 'UTC')}:"))
        for at_ms in result["upcoming"]:
            has_passed = not paused and at_ms < time.time() * 1000 - _LATE_MS
            print(f"  {show_day_and_time(at_ms, zone_of(terms))}{' (past, so it is due now)' * has_passed}")
    if before and name.startswith(_DECLARED) and "headers" not in terms:
        note("A worker declared it, and its jobs now lack their headers. That worker's next start mends it.")
    if (paused or (before and before["paused"])) and (after := _look_up(client, queue, name)):
        if after["paused"]:
            state = "paused" if paused else "still paused"
            note(f"It is {state}, and fires at none of them until 'qd schedule resume'.")
        else:
            note("It was paused. With its new timing, it no longer is.")


def _parse_start(text: str, terms: Schedule) -> int:
    try:
        return within_64_bits(parse_time(text, zone_of(terms) if "tz" in terms else None))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--start-at") from None


def _look_up(client: Client, queue: str, name: str) -> Schedule | None:
    """A name sorts before all others that begin with it."""
    first = next(by_cursor(client, "schedules", queue=queue, prefix=name, bodies=False, max=1), None)
    return first if first and first["name"] == name else None


def _missing(client: Client, queue: str, name: str) -> Failure:
    is_declared = _look_up(client, queue, _DECLARED + name)
    hint = f"did you mean {_DECLARED}{name}?" if is_declared else "'qd schedule ls' lists them"
    return Failure(f"{queue} has no schedule {name}; {hint}", Exit.NOTHING)


def _call(client: Client, op: str, queue: str, name: str, **args: Any) -> dict[str, Any]:
    try:
        return client.call(op, queue=queue, name=name, **args)
    except NotFound:
        raise _missing(client, queue, name) from None


@schedule.command(short_help="List the schedules, and show which are late or paused.")
@click.argument("queue", required=False)
@json_option
@connected
@checks_queue
def ls(client: Client, queue: str | None, as_json: bool) -> None:
    """List the schedules of QUEUE, or of every queue, each with its times in its own zone."""
    now_ms = round(time.time() * 1000)
    found = by_cursor(client, "schedules", queue=queue, bodies=as_json)
    if as_json:
        messages.print_records(found)
    elif rows := [_cells(it, now_ms) for it in found]:
        print_table(("queue", "name", "state", "when", "zone", "next", "last", "skipped"), rows, ["skipped"])
    else:
        note(f"{queue} has no schedules." if queue else "No schedules.")


def _cells(listed: Schedule, now_ms: int) -> list[str]:
    times = None if listed["paused"] else listed["next_at_ms"], listed["last_at_ms"]
    return [
        listed["queue"],
        listed["name"],
        _state(listed, now_ms),
        show_timing(listed),
        listed["tz"],
        *(show_time(at_ms, zone_of(listed)) if at_ms else "-" for at_ms in times),
        f"{listed['skipped_total']:,}",
    ]


def _state(listed: Schedule, now_ms: int) -> str:
    if listed["paused"]:
        return "paused"
    late_ms = now_ms - (listed["next_at_ms"] or now_ms)
    return f"late {show_duration(late_ms // 1000 * 1000, terms=2)}" if late_ms >= _LATE_MS else "on time"


@schedule.command(short_help="Remove a schedule.")
@parameters.queue_argument
@_name_argument
@json_option
@connected
@checks_queue
def rm(client: Client, queue: str, name: str, as_json: bool) -> None:
    """Remove the schedule NAME of QUEUE. The messages that it has put stay."""
    result = client.call("unschedule", queue=queue, name=name)
    if result["removed"] or as_json:
        report(result, as_json, f"Removed schedule {name} of {queue}.")
    if not result["removed"]:
        raise _missing(client, queue, name)


@schedule.command(short_help="Fire a schedule now.")
@parameters.queue_argument
@_name_argument
@json_option
@connected
@checks_queue
def run(client: Client, queue: str, name: str, as_json: bool) -> None:
    """Fire the schedule NAME of QUEUE now, even if paused, and print the message's id. Its times stay."""
    result = _call(client, "trigger", queue, name)
    report(result, as_json, str(result["ids"][0]))


@schedule.command(short_help="Stop a schedule from firing.")
@parameters.queue_argument
@_name_argument
@json_option
@connected
@checks_queue
def pause(client: Client, queue: str, name: str, as_json: bool) -> None:
    """Stop the schedule NAME of QUEUE from firing. The times that pass meanwhile are skipped."""
    result = _call(client, "pause_schedule", queue, name, paused=True)
    report(result, as_json, f"Paused schedule {name} of {queue}.")


@schedule.command(short_help="Let a paused schedule fire again.")
@parameters.queue_argument
@_name_argument
@json_option
@connected
@checks_queue
def resume(client: Client, queue: str, name: str, as_json: bool) -> None:
    """Let the schedule NAME of QUEUE fire again, from its next time on."""
    zone = zone_of(_look_up(client, queue, name) or {})
    result = _call(client, "pause_schedule", queue, name, paused=False)
    next_time = (
        f" Its next time is {show_day_and_time(at_ms, zone)}." if (at_ms := result["next_at_ms"]) else ""
    )
    report(result, as_json, f"Resumed schedule {name} of {queue}.{next_time}")
