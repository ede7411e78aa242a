"""Commands that publish to topics, and that subscribe queues to them."""

import os
from typing import Any, BinaryIO

import click

from qd.cli import content, messages, parameters
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.output import json_option, note, print_json, print_table, report
from qd.cli.parameters import given
from qd.cli.queue_names import checks_queue
from qd.cli.reading import by_cursor
from qd.cli.steps import Destination
from qd.cli.streaming import store_lines
from qd_client import Client

_WILDCARDS = ("*", "#")


@click.command()
@click.argument("topic")
@content.put_options
@click.option("--allow-none", is_flag=True, help="Succeed, and store nothing, if no queue subscribes.")
@json_option
@connected
def publish(
    client: Client,
    topic: str,
    body: str | None,
    file: BinaryIO | None,
    lines: bool,
    allow_none: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add a copy of a message to each queue that subscribes to TOPIC, and list them once it is on disk.

    Without BODY or --file, or with - for either, it reads standard input. With no subscriber, the exit code
    is 4.
    """
    options = given(**rest, must=not allow_none)
    if lines:
        source, to = content.source_of_lines(body, file, options), Destination(topic, is_topic=True)
        loaded = store_lines(client, to, source, options, lambda it: None if as_json else it.copies.clear())
        ids = {queue: copies.tolist() for queue, copies in loaded.copies.items()}
        result: dict[str, Any] = {"queues": ids, "skipped": sorted(loaded.skipped)}
        titles = ["queue", "stored", "skipped"]
        rows = [
            [it, f"{loaded.copied[it]:,}", f"{loaded.skipped[it]:,}"] for it in loaded.copied + loaded.skipped
        ]
    else:
        result = client.call("publish", topic=topic, body=content.read_body(client, body, file), **options)
        titles = ["queue", "id"]
        rows = [[queue, str(id_)] for queue, [id_] in result["queues"].items()]
        rows += ([queue, "skipped"] for queue in result["skipped"])
    if as_json:
        print_json(result)
    elif rows:
        print_table(titles, sorted(rows), right=titles[1:])
    elif lines and not loaded.lines:
        note("There was no line to publish.")
    elif allow_none:
        note(f"No queue subscribes to {topic}, or none that this token may see.")
    else:
        note("Published, to queues that this token may not see.")
    if result["skipped"]:
        note(f"Skipped for being full: {', '.join(result['skipped'])}.")


def _one_pattern(_context: click.Context, _argument: click.Parameter, words: tuple[str, ...]) -> str:
    if not words:
        raise click.UsageError("Missing argument 'PATTERN'. Quote a '#', which starts a comment in a shell.")
    if len(words) > 1:
        raise click.UsageError(
            f"Give one PATTERN, not {len(words)}. Quote a '*', which a shell replaces with file names."
        )
    return words[0]


_pattern_argument = click.argument("pattern", metavar="PATTERN", nargs=-1, callback=_one_pattern)


@click.command()
@parameters.queue_argument
@_pattern_argument
@click.option(
    "--when-full",
    type=click.Choice(["refuse", "skip"]),
    default="refuse",
    show_default=True,
    help="Whether a full QUEUE refuses the whole publish, or goes without its copy.",
)
@json_option
@connected
@checks_queue
def subscribe(client: Client, queue: str, pattern: str, when_full: str, as_json: bool) -> None:
    """From now on, give QUEUE a copy of each message whose topic matches PATTERN.

    A pattern is words between dots, where * stands for one word and # for any number. Quote it:

    \b
      qd subscribe billing 'orders.*'
      qd subscribe audit '#' --when-full skip
    """
    before = next(
        (it for it in by_cursor(client, "subscriptions", queue=queue) if it["topic"] >= pattern), {}
    )
    result = client.call("subscribe", queue=queue, topic=pattern, when_full=when_full)
    report(result, as_json, f"Subscribed {queue} to {pattern}.")
    if before.get("topic") == pattern and before["when_full"] != when_full:
        note(f"Its --when-full was {before['when_full']}, and is now {when_full}.")
    if not set(_WILDCARDS).isdisjoint(queue.split(".")):
        note(f"{queue} is the name of the queue here. QUEUE comes first, and then PATTERN.")
    if any(it in word and word != it for word in pattern.split(".") for it in _WILDCARDS):
        note("Within a longer word, * and # match only themselves. A wildcard stands alone: 'orders.*'.")
    elif os.path.lexists(pattern):
        note(f"{pattern} is also a file here. If the shell put it in place of a *, unsubscribe and quote it.")


@click.command()
@parameters.queue_argument
@_pattern_argument
@json_option
@connected
@checks_queue
def unsubscribe(client: Client, queue: str, pattern: str, as_json: bool) -> None:
    """End the subscription of QUEUE to exactly this PATTERN. The messages that it has brought stay."""
    result = client.call("unsubscribe", queue=queue, topic=pattern)
    if result["removed"] or as_json:
        report(result, as_json, f"Unsubscribed {queue} from {pattern}.")
    if not result["removed"]:
        raise Failure(f"{queue} has no subscription {pattern}; 'qd subscriptions' lists them", Exit.NOTHING)


@click.command()
@click.argument("queue", required=False)
@json_option
@connected
@checks_queue
def subscriptions(client: Client, queue: str | None, as_json: bool) -> None:
    """List the subscriptions of QUEUE, or of every queue, with the messages that each has skipped."""
    found = by_cursor(client, "subscriptions", queue=queue)
    if as_json:
        messages.print_records(found)
    elif rows := [[it["queue"], it["topic"], it["when_full"], f"{it['skipped_total']:,}"] for it in found]:
        print_table(("queue", "topic", "when full", "skipped"), rows, right=["skipped"])
    else:
        note(f"{queue} has no subscriptions." if queue else "No subscriptions.")
