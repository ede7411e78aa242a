"""A new message's body and options, as `put`, `insert`, `publish` and `schedule add` take them."""

import io
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import click

from qd.cli import parameters
from qd.cli.connection import limits
from qd.cli.parameters import NUMBER, TENANT
from qd.cli.units import DURATION
from qd.settings.parameter_types import UserFile, within_64_bits
from qd_client import Client

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _together(*decorators: _Decorator) -> _Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


body_options = _together(
    click.argument("body", required=False),
    click.option("-f", "--file", type=UserFile("rb"), help="Read this file in place of BODY."),
)
message_options = _together(
    parameters.header_option,
    parameters.priority_option,
    click.option("--group", help="Deliver one at a time, in order, within this group."),
    click.option("--tenant", type=TENANT, help="Whose work it is. Tenants take turns."),
    click.option(
        "--ttl", "ttl_ms", type=DURATION, help="Drop it if it is ready this long without a delivery."
    ),
    click.option("--keep", "keep_ms", type=DURATION, help="Keep it readable this long after its end."),
    click.option("--max-attempts", type=NUMBER, help="It dies at this many failures; 0 is never."),
    click.option(
        "--backoff", "backoff_ms", type=DURATION, help="The wait after its first failure, which doubles."
    ),
    click.option("--backoff-max", "backoff_max_ms", type=DURATION, help="The cap on that wait."),
)
put_options = _together(
    body_options,
    click.option(
        "--lines", is_flag=True, help="A message for each line that is not blank; from a pipe, at once."
    ),
    message_options,
    parameters.delay_option,
    parameters.at_option,
    click.option("--key", help="Store nothing if another message holds this key."),
    click.option(
        "--dedup", "dedup_ms", type=DURATION, help="Hold the key this long after the put, even if done."
    ),
    click.option(
        "--replace", is_flag=True, default=None, help="Take the place of the message that holds --key."
    ),
    click.option(
        "--max-delay",
        "max_delay_ms",
        type=DURATION,
        help="With --replace: due at most this long after the first.",
    ),
)


def _read_after(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> object:
    # An empty value is what a failed `$(qd put ...)` leaves, and must not mean "wait for nothing".
    words = [word for value in values for word in re.split(r"[\s,]+", value.strip())]
    if set(words) == {"flow"}:
        return "flow"
    if "flow" in words:
        raise click.BadParameter("give either ids or the word flow, not both")
    if strays := [word for word in words if not word.isdecimal()]:
        raise click.BadParameter(f"{strays[0]!r} is neither an id nor the word flow")
    try:
        return [within_64_bits(int(word)) for word in words] or None
    except ValueError:
        raise click.BadParameter("an id is too large") from None


flow_options = _together(
    click.option("--flow", metavar="NAME", help="Make it a member of this flow."),
    click.option(
        "--after",
        metavar="IDS|flow",
        multiple=True,
        callback=_read_after,
        help="Wait for these members, or for all the flow's work.",
    ),
    click.option(
        "--needs",
        type=click.Choice(["success", "end"]),
        help="Whether they must be acked, or only end.  [default: success]",
    ),
)


def _stream(body: str | None, file: BinaryIO | None) -> BinaryIO | None:
    """Where to read from, or None if BODY is all there is."""
    if body is not None and file is not None:
        raise click.UsageError("Give BODY or --file, not both.")
    return (file or parameters.standard_input()) if body in (None, "-") else None


def read_body(client: Client, body: str | None, file: BinaryIO | None) -> str | bytes:
    stream = _stream(body, file)
    if stream is None:
        return parameters.body_from_argument(body or "")
    return parameters.read_within(stream, limits(client).body, "a body")


def source_of_lines(body: str | None, file: BinaryIO | None, options: dict[str, Any]) -> BinaryIO:
    if "key" in options:
        raise click.UsageError("--key names one message, so it cannot go with --lines; see 'qd import'.")
    return _stream(body, file) or io.BytesIO(os.fsencode(body or ""))
