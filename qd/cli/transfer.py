"""Commands that carry a queue's messages, schedules and subscriptions to and from JSON Lines."""

import itertools
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from typing import BinaryIO

import click
import msgpack

from qd.cli import jsonl, messages, parameters
from qd.cli.connection import connected
from qd.cli.exits import Failure
from qd.cli.export_order import export_order
from qd.cli.feeds import FEEDS, Importer, print_feeds, with_feeds
from qd.cli.loading import Destination, Parsed, load
from qd.cli.messages import Message
from qd.cli.output import counted, json_option, note, progress, report
from qd.cli.parameters import QUEUED_STATES, STATES
from qd.cli.reading import Pages
from qd.settings.parameter_types import UserFile
from qd_client import Client

_UNFINISHED = set(QUEUED_STATES) - {"dead"}
_WAITING_MEMORY_BYTES = 16 << 20


@click.command()
@parameters.queue_argument
@click.option(
    "-s",
    "--state",
    "states",
    type=click.Choice(STATES),
    multiple=True,
    help="[default: all but dead and done]",
)
@click.option("--schedules", is_flag=True, help="Its schedules too.")
@click.option("--subscriptions", is_flag=True, help="Its subscriptions too.")
@connected
def export(client: Client, queue: str, states: tuple[str, ...], **wanted: bool) -> None:
    """Print the messages of QUEUE as JSON Lines, which 'qd import' reads. The queue keeps them.

    QUEUE may be in use: every message that is there from start to end is printed, once.
    """
    pages = Pages(client, queue)
    counts = pages.counts()
    for feed in FEEDS:
        if (count := counts[f"{feed}s"]) and not wanted[f"{feed}s"]:
            note(f"Left out {counted(count, feed)}; --{feed}s exports those.")
    with progress("Reading", prints=True):
        damaged = print_feeds(client, queue, [it for it in FEEDS if wanted[f"{it}s"] and counts[f"{it}s"]])
        exported = _exported(pages, set(states or _UNFINISHED))
        messages.print_records(messages.intact(_with_rows(_with_follow_ups_marked(exported))))
    if not states and (dead := pages.counts()["dead"]):
        note(f"Left out {counted(dead, 'dead message')}; --state dead exports those.")
    if damaged:
        raise Failure(f"left out {counted(len(damaged), 'schedule')} damaged on disk, the first {damaged[0]}")


def _exported(pages: Pages, states: set[str]) -> Iterator[Message]:
    if "done" not in states:
        return _queued(pages, states)
    if states == {"done"}:
        return pages.scan_present("done", bodies=True)
    return _each_once(_queued_and_done(pages, states - {"done"}))


def _queued_and_done(pages: Pages, states: Collection[str]) -> Iterator[Message]:
    """The done come last, so that one which ends meanwhile is not missed."""
    yield from _queued(pages, states)
    yield from pages.scan_present("done", bodies=True)


def _queued(pages: Pages, states: Collection[str]) -> Iterator[Message]:
    # A scan of each state in turn would miss a message that moves from a later one to an earlier.
    only_state = next(iter(states)) if len(states) == 1 else None
    if only_state == "dead":
        return _each_once(pages.scan_present("dead", bodies=True))
    order, last_id = export_order(pages, only_state)
    by_id = itertools.takewhile(lambda it: it["id"] <= last_id, pages.scan(only_state, bodies=True))
    return _rearranged((message for message in by_id if message["state"] in states), order)


def _each_once(found: Iterable[Message]) -> Iterator[Message]:
    """One that ends meanwhile, or is redriven and dies again, comes up a second time."""
    seen = set()
    for message in found:
        if message["id"] not in seen:
            seen.add(message["id"])
            yield message


def _rearranged(by_id: Iterator[Message], order: Iterable[int]) -> Iterator[Message]:
    """The messages that `order` names, and then the rest. One that comes before its turn waits in a file."""
    waiting: dict[int, tuple[int, int]] = {}  # Its offset and length there, by id.
    with tempfile.SpooledTemporaryFile(_WAITING_MEMORY_BYTES) as file:

        def recall(id_: int) -> Message:
            offset, length = waiting.pop(id_)
            file.seek(offset)
            recalled: Message = msgpack.unpackb(file.read(length))
            return recalled

        reached = 0
        for wanted in order:
            while reached < wanted and (message := next(by_id, None)):
                reached = message["id"]
                if reached == wanted:
                    yield message
                else:
                    waiting[reached] = file.seek(0, os.SEEK_END), file.write(msgpack.packb(message))
            if wanted in waiting:
                yield recall(wanted)
        yield from map(recall, list(waiting))
        yield from by_id


def _with_follow_ups_marked(exported: Iterable[Message]) -> Iterator[Message]:
    """A follow-up shares its key with the running message. Unmarked, it would be imported as a duplicate."""
    running: dict[str | None, int] = {}
    for message in exported:
        key = message.get("key")
        if key and message["state"] == "leased":
            running[key] = message["id"]
        follows = message["state"] == "delayed" and running.get(key, message["id"]) < message["id"]
        yield message | {"replace": True} if follows else message


def _with_rows(exported: Iterable[Message]) -> Iterator[Message]:
    """Number the ready and the dead messages, as `qd peek` does."""
    rows = {"ready": itertools.count(1), "dead": itertools.count(1)}
    for message in exported:
        state = message["state"]
        yield {"row": next(rows[state]), "state": state} | message if state in rows else message


@click.command("import")
@parameters.queue_argument
@click.argument("file", type=UserFile("rb"), required=False)
@click.option("--rerun", is_flag=True, help="Import done messages too, so that their jobs run again.")
@json_option
@connected
def import_(client: Client, queue: str, file: BinaryIO | None, rerun: bool, as_json: bool) -> None:
    """Add to QUEUE a message for each line of FILE, or of standard input.

    A line comes from 'qd export', or holds the arguments of a put: {"body": "hello", "delay_ms": 5000}. An
    exported schedule or subscription is added to QUEUE too, in place of one of the same name.
    """
    feeds = Importer(client, queue)

    def parse(line: str) -> Parsed:
        record = jsonl.parse_record(line)
        return feeds.setup_of(record) or jsonl.put_of(record, rerun)

    loaded = load(client, Destination(queue), file or parameters.standard_input(), parse)
    count = len(loaded.ids) - loaded.duplicates
    skipped = f", and skipped {loaded.duplicates:,} whose key was held" if loaded.duplicates else ""
    result = {"count": count, "duplicates": loaded.duplicates}
    rare = {"replaced": loaded.replaced, "done": loaded.passed_over} | feeds.counts
    result |= {name: number for name, number in rare.items() if number}
    report(result, as_json, f"Imported {with_feeds(count, feeds.counts)}{skipped}.")
    if loaded.replaced:
        note(f"Replaced {counted(loaded.replaced)} that held a line's key.")
    if loaded.passed_over:
        note(f"Skipped {counted(loaded.passed_over, 'done message')}; --rerun runs such jobs again.")
