"""Commands that carry messages, flows, schedules and subscriptions to and from JSON Lines."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from typing import BinaryIO

import click

from qd.cli import jsonl, messages, parameters
from qd.cli.connection import connected, limits
from qd.cli.exits import Failure
from qd.cli.export_order import export_order, with_groups_held
from qd.cli.feeds import FEEDS, Importer, print_feeds, with_feeds
from qd.cli.flow_export import FlowExporter
from qd.cli.flow_import import FlowImporter, is_of_flow
from qd.cli.lines import Entry, LineReader, Setup, longest_json_line
from qd.cli.loading import load
from qd.cli.messages import Message
from qd.cli.output import counted, json_option, note, progress, report
from qd.cli.parameters import QUEUED_STATES, STATES
from qd.cli.queue_names import checks_queue, remarking_if_new
from qd.cli.reading import Pages
from qd.cli.spool import Shelf, temporary_file
from qd.cli.steps import Destination
from qd.settings.parameter_types import UserFile
from qd_client import Client

_UNFINISHED = set(QUEUED_STATES) - {"dead"}


@click.command()
@click.argument("queue", required=False)
@click.option("--flow", "names", metavar="NAME", multiple=True, help="This whole flow, in place of QUEUE.")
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
@checks_queue
def export(
    client: Client, queue: str | None, names: tuple[str, ...], states: tuple[str, ...], **wanted: bool
) -> None:
    """Print the messages of QUEUE as JSON Lines, which 'qd import' reads. The queue keeps them.

    QUEUE may be in use: every message that is there from start to end is printed, once. The unfinished flows
    that lie wholly in QUEUE come whole, with their ended members; with --state, only if one is "waiting".
    """
    flows = FlowExporter(client)
    if queue is not None and not names:
        _export_queue(client, queue, states, wanted, flows)
    elif names and queue is None and not states and not any(wanted.values()):
        with progress("Reading", prints=True):
            for name in dict.fromkeys(names):
                messages.print_records(flows.whole(name))
        flows.remark()
        flows.require_intact()
    else:
        raise click.UsageError("Give either QUEUE, or --flow alone: a flow is exported whole.")


def _export_queue(
    client: Client, queue: str, states: tuple[str, ...], wanted: dict[str, bool], flows: FlowExporter
) -> None:
    pages = Pages(client, queue)
    counts = pages.counts()
    # An older daemon, which data is moved away from by an export, has neither this count nor that argument.
    pages.with_group_places = "nacked_total" in counts
    if counts["blocked"] and not pages.with_group_places:
        note("This daemon is too old to tell the order within a group, so each goes by id.")
    for feed in FEEDS:
        if (count := counts[f"{feed}s"]) and not wanted[f"{feed}s"]:
            note(f"Left out {counted(count, feed)}; --{feed}s exports those.")
    chosen = set(states or _UNFINISHED)
    with progress("Reading", prints=True), temporary_file() as file:
        damaged = print_feeds(client, queue, [it for it in FEEDS if wanted[f"{it}s"] and counts[f"{it}s"]])
        found = _with_rows(_with_follow_ups_marked(with_groups_held(_exported(pages, chosen))))
        records = (
            flows.among(found, queue, Shelf(file)) if "waiting" in chosen else flows.without_members(found)
        )
        try:
            messages.print_records(messages.intact(records, but=lambda record: "flow" in record))
        finally:
            flows.remark()
    if not states and (dead := pages.counts()["dead"] - flows.dead_in_queue) > 0:
        note(f"Left out {counted(dead, 'dead message')}; --state dead exports those.")
    flows.require_intact()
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
    with_flows = "waiting" in states  # Then any member brings its flow, even a dead one.
    # A scan of each state in turn would miss a message that moves from a later one to an earlier.
    only_state = next(iter(states)) if len(states) == 1 and not with_flows else None
    if only_state == "dead":
        return _each_once(pages.scan_present("dead", bodies=True))
    order, last_id = export_order(pages, only_state)
    by_id = itertools.takewhile(lambda it: it["id"] <= last_id, pages.scan(only_state, bodies=True))
    return _rearranged((it for it in by_id if it["state"] in states or (with_flows and "flow" in it)), order)


def _each_once(found: Iterable[Message]) -> Iterator[Message]:
    """One that ends meanwhile, or is redriven and dies again, comes up a second time."""
    seen = set()
    for message in found:
        if message["id"] not in seen:
            seen.add(message["id"])
            yield message


def _rearranged(by_id: Iterator[Message], order: Iterable[int]) -> Iterator[Message]:
    """The messages that `order` names, and then the rest. One that comes before its turn waits in a file."""
    with temporary_file() as file:
        early = Shelf(file)
        reached = 0
        for wanted in order:
            while reached < wanted and (message := next(by_id, None)):
                reached = message["id"]
                if reached == wanted:
                    yield message
                else:
                    early.put(reached, message)
            if wanted in early:
                yield early.take(wanted)
        yield from map(early.take, early.numbers())
        yield from by_id


def _with_follow_ups_marked(exported: Iterable[Message]) -> Iterator[Message]:
    """A follow-up shares its key with the running message. Unmarked, it would be imported as a duplicate.

    Where either is in a flow, it goes without the key instead: to replace a member cancels its dependants.
    """
    running: dict[str | None, tuple[int, bool]] = {}  # Its id, and whether it is a member.
    for message in exported:
        key = message.get("key")
        if key and message["state"] == "leased":
            running[key] = message["id"], "flow" in message
        id_, is_member = running.get(key, (message["id"], False))
        if message["state"] != "delayed" or id_ >= message["id"]:
            yield message
        elif is_member or "flow" in message:
            yield {name: value for name, value in message.items() if name != "key"}
        else:
            yield message | {"replace": True}


def _with_rows(exported: Iterable[Message]) -> Iterator[Message]:
    """Number the ready and the dead messages, as `qd peek` does."""
    rows = {"ready": itertools.count(1), "dead": itertools.count(1)}
    for message in exported:
        state = message["state"]
        yield {"row": next(rows[state]), "state": state} | message if state in rows else message


@click.command("import")
@click.argument("words", metavar="QUEUE [FILE]", nargs=-1)
@click.option("--flows", "own_queues", is_flag=True, help="In place of QUEUE: each member goes to its own.")
@click.option("--flow-suffix", "suffix", metavar="TEXT", default="", help="Add this to each flow's name.")
@click.option("--rerun", is_flag=True, help="Import done messages too, so that their jobs run again.")
@json_option
@connected
def import_(
    client: Client, words: tuple[str, ...], own_queues: bool, suffix: str, rerun: bool, as_json: bool
) -> None:
    """Add to QUEUE a message for each line of FILE, or of standard input.

    A line comes from 'qd export', or holds the arguments of a put: {"body": "hello", "delay_ms": 5000}. An
    exported schedule or subscription is added to QUEUE too, in place of one of the same name. An exported
    flow is made again with its ended members as they are, unless there is one of its name.
    """
    queue, source = _queue_and_source(words, own_queues)
    feeds = Importer(client, queue)
    setups: list[tuple[int, Setup]] = []
    done = 0

    def parse(number: int, line: str) -> Entry | None:
        nonlocal done
        record = jsonl.parse_record(line)
        if is_of_flow(record):
            return flows.entry_of(number, record)
        if own_queues:
            raise ValueError("this is not of an exported flow, so it needs a QUEUE in place of --flows")
        if setup := feeds.setup_of(record):
            setups.append((number, setup))
        elif put := jsonl.put_of(record, rerun):
            return Entry(number, *put)
        else:
            done += 1
        return None

    with temporary_file() as file, nullcontext() if own_queues else remarking_if_new(client, queue):
        flows = FlowImporter(client, Shelf(file), own_queues=own_queues, suffix=suffix)
        reader = LineReader(parse, longest_json_line(limits(client)))
        loaded = load(client, Destination(queue), source, reader, setups, flows)
    count = len(loaded.ids) - loaded.duplicates
    skipped = f", and skipped {loaded.duplicates:,} whose key was held" if loaded.duplicates else ""
    result = {"count": count, "duplicates": loaded.duplicates}
    rare = {"replaced": loaded.replaced, "done": done, "flows": flows.count} | feeds.counts
    result |= {name: number for name, number in rare.items() if number}
    among = f", with {counted(flows.count, 'flow')}" if flows.count else ""
    report(result, as_json, f"Imported {with_feeds(count, feeds.counts)}{among}{skipped}.")
    if loaded.replaced:
        note(f"Replaced {counted(loaded.replaced)} that held a line's key.")
    if done:
        note(f"Skipped {counted(done, 'done message')}; --rerun runs such jobs again.")


def _queue_and_source(words: tuple[str, ...], own_queues: bool) -> tuple[str, BinaryIO]:
    queue, *paths = ("", *words) if own_queues else words or ("",)
    if len(paths) > 1 or not (queue or own_queues):
        raise click.UsageError("Give either QUEUE or --flows, and then at most one FILE.")
    if not paths:
        return queue, parameters.standard_input()
    return queue, UserFile("rb").convert(paths[0], None, click.get_current_context())
