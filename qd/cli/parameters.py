"""Arguments and options that several commands share."""

import os
import re
import sys
from typing import Any, BinaryIO, NamedTuple

import click

from qd.cli.exits import Failure
from qd.cli.output import note
from qd.cli.units import DURATION, TIME
from qd.settings.parameter_types import Parsed
from qd.settings.sizes import show_size

QUEUED_STATES = ("ready", "delayed", "waiting", "leased", "dead")
"""What the daemon means by all states: done messages count only where they are named."""
# A test holds this to the table of operations, whose import would slow the start of every command.
STATES = (*QUEUED_STATES, "done")


class Rows(NamedTuple):
    offset: int
    size: int


def parse_rows(text: str) -> Rows:
    """People count rows from 1 and include both ends; the wire counts from 0."""
    found = re.fullmatch(r"(\d{0,15})\.\.(\d{0,15})", f"{text}..{text}" if text.isdecimal() else text)
    if not found or text == "..":
        raise ValueError(f"{text!r} is not a row or a range: write n, n..m, n.. or ..m")
    first, last = int(found[1] or 1), int(found[2] or sys.maxsize)
    if 0 in (first, last):
        raise ValueError("rows count from 1")
    if last < first:
        raise ValueError(f"{text} runs backwards: write {last}..{first}")
    return Rows(first - 1, last - first + 1)


def parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def _parse_tenant(text: str) -> str:
    """Checked here, since a command that only looks a tenant up never sends the daemon its name."""
    from qd.errors import Refusal
    from qd.ops.arguments import queue_name

    try:
        return queue_name("tenant", text.encode().decode())
    except UnicodeEncodeError:
        raise ValueError("the name is not UTF-8") from None
    except Refusal as refusal:
        raise ValueError(refusal.error["message"]) from None


ROWS = Parsed("rows", parse_rows)
NUMBER = Parsed("n", click.IntRange(min=0))
COUNT = Parsed("n", click.IntRange(min=1))
TENANT = Parsed("name", _parse_tenant)

queue_argument = click.argument("queue")
header_option = click.option(
    "-H",
    "--header",
    "headers",
    type=Parsed("name=value", parse_pair),
    multiple=True,
    callback=lambda _context, _option, pairs: dict(pairs) or None,
    help="A header. Repeat it for more.",
)
delay_option = click.option(
    "--delay", "delay_ms", type=DURATION, help="Due after this long, as in 5s or 30d."
)
at_option = click.option("--at", "at_ms", type=TIME, help="Due at this time, as in 2031-05-04T09:00Z.")
priority_option = click.option("--priority", type=NUMBER, help="Higher goes first.")
id_argument = click.argument("message_id", metavar="[ID]", type=NUMBER, required=False)
key_option = click.option("--key", help="Name the message by its key instead.")
null_option = click.option("-0", "--null", is_flag=True, help="End each body with NUL instead of a newline.")


def given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def id_or_key(message_id: int | None, key: str | None) -> dict[str, Any]:
    if (message_id is None) == (key is None):
        raise click.UsageError("Name the message by an ID or by --key, and not by both.")
    return given(id=message_id, key=key)


def body_from_argument(argument: str) -> str | bytes:
    """Text, unless the shell passed bytes that are not."""
    raw = os.fsencode(argument)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def read_within(stream: BinaryIO, most: int, what: str) -> bytes:
    content = stream.read(most + 1)
    if len(content) > most:
        raise Failure(f"the input is over the daemon's limit of {show_size(most)} for {what}")
    return content


def standard_input() -> BinaryIO:
    if sys.stdin.isatty():
        note("Reading standard input; end it with Ctrl-D.")
    return sys.stdin.buffer
