"""Commands that add messages."""

import io
import os
from typing import Any, BinaryIO

import click

from qd.cli import parameters
from qd.cli.connection import connected, limits
from qd.cli.exits import Failure
from qd.cli.loading import load
from qd.cli.output import json_option, note, print_json
from qd.cli.parameters import COUNT, NUMBER, given
from qd.cli.units import DURATION
from qd.settings.parameter_types import UserFile
from qd.settings.sizes import show_size
from qd_client import Client

_body_argument = click.argument("body", required=False)
_file_option = click.option("-f", "--file", type=UserFile("rb"), help="Read this file in place of BODY.")


@click.command()
@parameters.queue_argument
@_body_argument
@_file_option
@click.option("--lines", is_flag=True, help="Make a message of each line that is not blank.")
@parameters.header_option
@parameters.delay_option
@parameters.at_option
@click.option("--priority", type=NUMBER, help="Higher goes first.")
@click.option("--ttl", "ttl_ms", type=DURATION, help="Drop it if it is ready this long without a delivery.")
@click.option("--group", help="Deliver one at a time, in order, within this group.")
@click.option("--key", help="Store nothing if another message holds this key.")
@click.option(
    "--dedup", "dedup_ms", type=DURATION, help="Hold the key this long after the put, even if done."
)
@json_option
@connected
def put(
    client: Client,
    queue: str,
    body: str | None,
    file: BinaryIO | None,
    lines: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Add a message to QUEUE, and print its id once it is on disk.

    Without BODY or --file, or with - for either, it reads standard input.
    """
    options = given(**rest)
    if not lines:
        result = client.call("put", queue=queue, body=_read_body(client, body, file), **options)
    elif "key" in options:
        raise click.UsageError("--key names one message, so it cannot go with --lines; see 'qd import'.")
    else:
        source = _stream(body, file) or io.BytesIO(os.fsencode(body or ""))
        result = {"ids": load(client, queue, source, lambda line: (line, options)).ids.tolist()}
    _print_ids(result, as_json)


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
    most = limits(client).body
    content = stream.read(most + 1)
    if len(content) > most:
        raise Failure(f"the input is over the daemon's limit of {show_size(most)} for a body")
    return content


def _print_ids(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for message_id in result["ids"]:
        print(message_id)
    if result.get("duplicate"):
        note("Stored nothing: this message already holds the key.")
