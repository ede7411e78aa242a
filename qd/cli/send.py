"""Commands that add messages."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any, BinaryIO

import click

from qd.cli import content, messages, parameters, waiting
from qd.cli.connection import connected
from qd.cli.exits import Exit, Failure
from qd.cli.loading import Loaded
from qd.cli.output import json_option, note, print_json
from qd.cli.parameters import COUNT, given
from qd.cli.queue_names import remarking_if_new
from qd.cli.steps import Destination
from qd.cli.streaming import store_lines
from qd_client import Client


@click.command(cls=waiting.WaitingCommand)
@parameters.queue_argument
@content.put_options
@content.flow_options
@waiting.wait_option(waiting.FOR_A_MESSAGE)
@json_option
@connected
def put(
    client: Client,
    queue: str,
    body: str | None,
    file: BinaryIO | None,
    lines: bool,
    wait_ms: int | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add a message to QUEUE, and print its id once it is on disk.

    Without BODY or --file, or with - for either, it reads standard input.

    With --lines, a file is all checked before any line is stored. A pipe's lines are stored as they come, and
    wait for a full queue or a daemon that has gone away, for ever or for --retry.

    With --wait it prints the job's result instead. The exit code is then 0 only if the message was acked: 7
    is dead, 8 is cancelled, expired or replaced, and 9 is not ended yet.
    """
    options = given(**rest)
    if "flow" not in options and (stray := options.keys() & {"after", "needs"}):
        raise click.UsageError(f"--{min(stray)} goes with --flow.")
    if wait_ms is not None:
        if lines:
            raise click.UsageError("--wait prints one result, so it cannot go with --lines.")
        if options.get("keep_ms") == 0 and "flow" not in options:
            raise click.UsageError("--wait reads the kept message, so it cannot go with --keep 0.")
        _put_and_wait(client, queue, content.read_body(client, body, file), options, wait_ms, as_json)
        return
    if lines:
        _put_lines(client, queue, content.source_of_lines(body, file, options), options, as_json)
        return
    with remarking_if_new(client, queue):
        result = client.call("put", queue=queue, body=content.read_body(client, body, file), **options)
    _print_ids(result, as_json)


class _IdPrinter:
    """Prints ids as they come. An output that fails is no reason to lose lines, so its error waits."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._error: OSError | None = None
        self.has_begun = False

    def add(self, ids: Sequence[int]) -> None:
        if self._as_json:
            self._print((", " if self.has_begun else '{"ids": [') + ", ".join(map(str, ids)))
        else:
            self._print("".join(f"{message_id}\n" for message_id in ids))
        self.has_begun = True

    def close(self) -> None:
        if self._as_json and self.has_begun:
            self._print("]}\n")

    def raise_error(self) -> None:
        if self._error:
            raise self._error

    def _print(self, text: str) -> None:
        try:
            if not self._error:
                print(text, end="", flush=True)
        except OSError as error:
            self._error = error


def _put_lines(client: Client, queue: str, source: BinaryIO, options: dict[str, Any], as_json: bool) -> None:
    with closing(_IdPrinter(as_json)) as printer, ExitStack() as remark:
        remark.enter_context(remarking_if_new(client, queue))

        def report(loaded: Loaded) -> None:
            remark.close()  # A pipe may never end.
            printer.add(loaded.ids)
            del loaded.ids[:]

        store_lines(client, Destination(queue), source, options, report)
        if not printer.has_begun:
            printer.add(())
    printer.raise_error()


def _put_and_wait(
    client: Client, queue: str, body: str | bytes, options: dict[str, Any], wait_ms: int, as_json: bool
) -> None:
    waiting.check_readable(client, queue)
    if not options.keys() & {"keep_ms", "flow"}:
        options = options | {"keep_ms": waiting.keep_for_waiting(client, queue)}
    log_id = client.hello()["log_id"]
    with remarking_if_new(client, queue):
        result = client.call("put", queue=queue, body=body, **options)
    [message_id] = result["ids"]
    _remark_on_key(result)
    try:
        message = waiting.await_end(client, queue, message_id, wait_ms, log_id)
    except KeyboardInterrupt:
        raise Failure(f"interrupted; message {message_id} is not cancelled", Exit.INTERRUPTED) from None
    if as_json:
        messages.print_records([message])
    else:
        waiting.print_result(message)
    waiting.require_success(message)


@click.command()
@parameters.queue_argument
@click.argument("row", type=COUNT)
@content.body_options
@parameters.header_option
@json_option
@connected
def insert(
    client: Client, queue: str, row: int, body: str | None, file: BinaryIO | None, as_json: bool, **rest: Any
) -> None:
    """Add a message so that it becomes ready row ROW of QUEUE, counted from 1, and print its id."""
    read = content.read_body(client, body, file)
    with remarking_if_new(client, queue):
        result = client.call("insert", queue=queue, offset=row - 1, body=read, **given(**rest))
    _print_ids(result, as_json)


def _print_ids(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for message_id in result["ids"]:
        print(message_id)
    _remark_on_key(result)


def _remark_on_key(result: dict[str, Any]) -> None:
    if result.get("duplicate"):
        note(f"Stored nothing: message {result['ids'][0]} already holds the key.")
    if "replaced" in result:
        note(f"Replaced message {result['replaced']}.")
