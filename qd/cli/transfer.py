"""Commands that carry messages to and from JSON Lines."""

import tempfile
from collections.abc import Collection, Iterator
from typing import BinaryIO

import click
import msgpack

from qd.cli import jsonl, messages, parameters
from qd.cli.connection import connected
from qd.cli.loading import load
from qd.cli.output import counted, json_option, note, progress, report
from qd.cli.parameters import STATES, parse_rows
from qd.cli.reading import by_row, by_scan
from qd.settings.parameter_types import UserFile
from qd_client import Client

_UNFINISHED = ("leased", "ready", "delayed")
_ALL_ROWS = parse_rows("1..")


@click.command()
@parameters.queue_argument
@click.option(
    "-s", "--state", "states", type=click.Choice(STATES), multiple=True, help="[default: all but dead]"
)
@connected
def export(client: Client, queue: str, states: tuple[str, ...]) -> None:
    """Print the messages of QUEUE as JSON Lines, which 'qd import' reads. The queue keeps them."""
    messages.print_records(messages.intact(_in_order(client, queue, states or _UNFINISHED)))
    if not states and (dead := client.call("stats", queue=queue)["dead"]):
        note(f"Left out {counted(dead, 'dead message')}; --state dead exports those.")


def _in_order(client: Client, queue: str, states: Collection[str]) -> Iterator[messages.Message]:
    """What is at the front of its queue or group, then the ready, the delayed and the dead.

    Leased and delayed messages are read first, since they turn ready by themselves even in a paused queue.
    """
    seen: set[int] = set()
    with tempfile.TemporaryFile() as delayed:
        with progress("Reading", prints=True):
            for state in ("leased", "delayed"):
                for message in by_scan(client, queue, state, {}) if state in states else ():
                    if message["id"] in seen:
                        continue
                    seen.add(message["id"])
                    if jsonl.keeps_its_delay(message):
                        msgpack.pack(message, delayed)
                    else:
                        yield message
        if "ready" in states:
            yield from (it for it in by_row(client, queue, "ready", _ALL_ROWS) if it["id"] not in seen)
        delayed.seek(0)
        yield from msgpack.Unpacker(delayed, max_buffer_size=0)
    if "dead" in states:
        yield from (it for it in by_row(client, queue, "dead", _ALL_ROWS) if it["id"] not in seen)


@click.command("import")
@parameters.queue_argument
@click.argument("file", type=UserFile("rb"), required=False)
@json_option
@connected
def import_(client: Client, queue: str, file: BinaryIO | None, as_json: bool) -> None:
    """Add to QUEUE a message for each line of FILE, or of standard input.

    A line comes from 'qd export', or holds the arguments of a put: {"body": "hello", "delay_ms": 5000}.
    """
    loaded = load(client, queue, file or parameters.standard_input(), jsonl.parse_put)
    count = len(loaded.ids) - loaded.duplicates
    skipped = f", and skipped {loaded.duplicates:,} whose key was held" if loaded.duplicates else ""
    report({"count": count, "duplicates": loaded.duplicates}, as_json, f"Imported {counted(count)}{skipped}.")
