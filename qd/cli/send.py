"""Commands that add messages."""

import io
import os
from typing import Any, BinaryIO

import click

from qd.cli import messages, parameters, waiting
from qd.cli.connection import connected, limits
from qd.cli.exits import Exit, Failure
from qd.cli.loading import load
from qd.cli.output import json_option, note, print_json
from qd.cli.parameters import COUNT, NUMBER, TENANT, given
from qd.cli.units import DURATION
from qd.settings.parameter_types import UserFile
from qd_client import Client

_body_argument = click.argument("body", required=False)
_file_option = click.option("-f", "--file", type=UserFile("rb"), help="Read this file in place of BODY.")


@click.command(cls=waiting.WaitingCommand)
@parameters.queue_argument
@_body_argument
@_file_option
@click.option("--lines", is_flag=True, help="Make a message of each line that is not blank.")
@parameters.header_option
@parameters.delay_option
@parameters.at_option
@parameters.priority_option
@click.option("--ttl", "ttl_ms", type=DURATION, help="Drop it if it is ready this long without a delivery.")
@click.option("--group", help="Deliver one at a time, in order, within this group.")
@click.option("--tenant", type=TENANT, help="Whose work it is. Tenants take turns.")
@click.option("--key", help="Store nothing if another message holds this key.")
@click.option(
    "--dedup", "dedup_ms", type=DURATION, help="Hold the key this long after the put, even if done."
)
@click.option("--replace", is_flag=True, default=None, help="Take the place of the message that holds --key.")
@click.option(
    "--max-delay",
    "max_delay_ms",
    type=DURATION,
    help="With --replace: due at most this long after the first.",
)
@click.option("--keep", "keep_ms", type=DURATION, help="Keep it readable this long after its end.")
@click.option("--max-attempts", type=NUMBER, help="It dies at this many failures; 0 is never.")
@click.option(
    "--backoff", "backoff_ms", type=DURATION, help="The wait after its first failure, which doubles."
)
@click.option("--backoff-max", "backoff_max_ms", type=DURATION, help="The cap on that wait.")
@waiting.wait_option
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

    With --wait it prints the job's result instead. The exit code is then 0 only if the message was acked: 7
    is dead, 8 is cancelled, expired or replaced, and 9 is not ended yet.
    """
    options = given(**rest)
    if wait_ms is not None:
        if lines:
            raise click.UsageError("--wait prints one result, so it cannot go with --lines.")
        if options.get("keep_ms") == 0:
            raise click.UsageError("--wait reads the kept message, so it cannot go with --keep 0.")
        _put_and_wait(client, queue, _read_body(client, body, file), options, wait_ms, as_json)
        return
    if not lines:
        result = client.call("put", queue=queue, body=_read_body(client, body, file), **options)
    elif "key" in options:
        raise click.UsageError("--key names one message, so it cannot go with --lines; see 'qd import'.")
    else:
        source = _stream(body, file) or io.BytesIO(os.fsencode(body or ""))
        result = {"ids": load(client, queue, source, lambda line: (line, options)).ids.tolist()}
    _print_ids(result, as_json)


def _put_and_wait(
    client: Client, queue: str, body: str | bytes, options: dict[str, Any], wait_ms: int, as_json: bool
) -> None:
    waiting.check_readable(client, queue)
    if "keep_ms" not in options:
        options = options | {"keep_ms": waiting.keep_for_waiting(client, queue)}
    log_id = client.hello()["log_id"]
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
@_body_argument
@_file_option
@parameters.header_option
@json_option
@connected
def insert(
    client: Client, queue: str, row: int, body: str | None, file: BinaryIO | None, as_json: bool, **rest: Any
) -> None:
    """Add a message so that it becomes ready row ROW of QUEUE, counted from 1, and print its id."""
    content = _read_body(client, body, file)
    _print_ids(client.call("insert", queue=queue, offset=row - 1, body=content, **given(**rest)), as_json)


def _stream(body: str | None, file: BinaryIO | None) -> BinaryIO | None:
    """Where to read from, or None if BODY is all there is."""
    if body is not None and file is not None:
        raise click.UsageError("Give BODY or --file, not both.")
    return (file or parameters.standard_input()) if body in (None, "-") else None


def _read_body(client: Client, body: str | None, file: BinaryIO | None) -> str | bytes:
    stream = _stream(body, file)
    if stream is None:
        return parameters.body_from_argument(body or "")
    return parameters.read_within(stream, limits(client).body, "a body")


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
