"""Commands that deliver messages."""

import sys
from contextlib import suppress
from typing import Any

import click

from qd.cli import messages, parameters, story
from qd.cli.connection import connected, limits
from qd.cli.exits import Exit, Failure
from qd.cli.output import json_option
from qd.cli.parameters import COUNT, given
from qd.cli.queue_names import exists, no_such_queue
from qd.cli.units import DURATION
from qd_client import Client, QdError

_queues_argument = click.argument("queues", metavar="QUEUE...", nargs=-1, required=True)
_max_option = click.option("-n", "--max", type=COUNT, help="Up to this many messages, instead of one.")
_wait_option = click.option("-w", "--wait", "wait_ms", type=DURATION, help="Wait this long for a message.")


@click.command()
@_queues_argument
@_max_option
@_wait_option
@parameters.null_option
@json_option
@connected
def pop(client: Client, queues: tuple[str, ...], null: bool, as_json: bool, **options: Any) -> None:
    """Remove the next message of the first QUEUE that has one, and print its bare body.

    The message is gone before it is printed. For work that must not be lost, use take and ack.
    """
    delivered = _receive(client, "pop", queues, options)
    if as_json:
        messages.print_records(delivered)
    else:
        messages.print_bodies(delivered, end=b"\0" if null else b"\n" if options["max"] else b"")


@click.command()
@_queues_argument
@_max_option
@_wait_option
@click.option(
    "--lease", "lease_ms", type=DURATION, help="Hold it this long, instead of the queue's lease_ms."
)
@json_option
@connected
def take(client: Client, queues: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Lease the next message of the first QUEUE that has one, and print it with its lease.

    It is delivered again unless 'qd ack LEASE' comes before the lease runs out.
    """
    delivered = _receive(client, "take", queues, options)
    if as_json:
        messages.print_records(delivered)
    else:
        # A script picks the lease out of this, and no line of a body may pass for it.
        story.print_in_full(delivered, unfold_body=sys.stdout.isatty())


def _receive(
    client: Client, op: str, queues: tuple[str, ...], options: dict[str, Any]
) -> list[messages.Message]:
    if options["max"]:
        options = options | {"max": min(options["max"], limits(client).messages)}
    result = client.call(op, queue=list(queues), **given(**options))
    delivered = result.pop("messages")
    if not delivered:
        raise Failure(f"nothing to deliver from {', '.join(queues)}{_why_not(client, queues)}", Exit.NOTHING)
    return [result | message for message in delivered]


def _why_not(client: Client, queues: tuple[str, ...]) -> str:
    """So that a queue which is mistyped, or held back, does not pass for an empty one."""
    with suppress(QdError):
        if missing := next((queue for queue in queues if not exists(client, queue)), None):
            return f"; there is {no_such_queue(client, missing)}"
        stats = client.call("stats", queue=queues[0])
        if len(queues) == 1 and stats["ready"] > stats["blocked"] and "tenants" in stats:
            return f", though it has {stats['ready']:,} ready; 'qd tenants' shows what holds them"
    return ""
