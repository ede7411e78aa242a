"""Commands that settle, extend or report on what `qd take` leased."""

from typing import Any, BinaryIO

import click

from qd.cli.connection import connected, limits
from qd.cli.output import counted, json_option, report
from qd.cli.parameters import NUMBER, body_from_argument, given, read_within
from qd.cli.units import DURATION, show_duration
from qd.settings.parameter_types import UserFile
from qd_client import Client

_lease_argument = click.argument("lease", type=NUMBER)
_ids_argument = click.argument("ids", metavar="[ID]...", type=NUMBER, nargs=-1)


@click.command()
@_lease_argument
@_ids_argument
@click.option("--result", metavar="TEXT", help="The result of the one message, stored if that is kept.")
@click.option(
    "--result-file", type=UserFile("rb"), help="The same from a file, or from - for standard input."
)
@json_option
@connected
def ack(client: Client, result: str | None, result_file: BinaryIO | None, **arguments: Any) -> None:
    """Finish the messages of LEASE, or only those with these IDs."""
    if result is not None and result_file is not None:
        raise click.UsageError("Give --result or --result-file, not both.")
    if result is not None:
        arguments["result"] = body_from_argument(result)
    elif result_file is not None:
        arguments["result"] = read_within(result_file, limits(client).body, "a result")
    _settle(client, "ack", "Acked", **arguments)


@click.command()
@_lease_argument
@_ids_argument
@click.option("--error", help="Why it failed. The message keeps this.")
@click.option("--delay", "delay_ms", type=DURATION, help="Retry after this long, instead of the backoff.")
@click.option("--dead", is_flag=True, help="Do not retry: make it a dead letter now.")
@json_option
@connected
def nack(client: Client, **arguments: Any) -> None:
    """Fail the messages of LEASE, or only those with these IDs. This spends an attempt."""
    _settle(client, "nack", "Nacked", **arguments)


@click.command()
@_lease_argument
@_ids_argument
@click.option("--delay", "delay_ms", type=DURATION, help="Snooze them: deliver them again after this long.")
@click.option(
    "--hold-tenant", is_flag=True, default=None, help="With --delay: make their tenants wait as long."
)
@json_option
@connected
def release(client: Client, **arguments: Any) -> None:
    """Give back the messages of LEASE, or only those with these IDs. No attempt is spent."""
    if arguments["hold_tenant"] and arguments["delay_ms"] is None:
        raise click.UsageError("--hold-tenant needs --delay, which says for how long.")
    _settle(client, "release", "Released", **arguments)


@click.command()
@_lease_argument
@click.argument("duration", type=DURATION)
@json_option
@connected
def extend(client: Client, lease: int, duration: int, as_json: bool) -> None:
    """Make LEASE last for DURATION from now."""
    result = client.call("extend", lease=lease, lease_ms=duration)
    report(result, as_json, f"Lease {lease} runs for {show_duration(result['lease_ms'])} from now.")


@click.command()
@_lease_argument
@click.argument("message_id", metavar="ID", type=NUMBER)
@click.argument("text")
@json_option
@connected
def progress(client: Client, lease: int, message_id: int, text: str, as_json: bool) -> None:
    """Store TEXT as the progress of message ID, which LEASE holds. This does not extend the lease."""
    result = client.call("progress", lease=lease, id=message_id, value=text)
    report(result, as_json, f"Noted the progress of message {message_id}.")


def _settle(
    client: Client, op: str, done: str, ids: tuple[int, ...], as_json: bool, **arguments: Any
) -> None:
    which = {"ids": list(ids)} if ids else {"all": True}
    result = client.call(op, **which, **given(**arguments))
    report(result, as_json, f"{done} {counted(result['count'])}.")
