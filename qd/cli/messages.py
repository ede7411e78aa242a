"""The four ways to print messages: as JSON, as bare bodies, as a table, and in full."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from qd.cli.exits import Failure
from qd.cli.output import counted, print_fields, print_json, print_table, safe
from qd.cli.units import show_duration, show_field
from qd.ops.jsonform import to_record

Message = dict[str, Any]

_PREVIEW_LENGTH = 200
_ERROR_PREVIEW_LENGTH = 40


def as_bytes(body: str | bytes) -> bytes:
    return body.encode() if isinstance(body, str) else body


def intact(messages: Iterable[Message]) -> Iterator[Message]:
    """Leave out those whose body is damaged on disk, and fail once the others are through."""
    damaged = []
    for message in messages:
        if message.get("damaged"):
            damaged.append(message["id"])
        else:
            yield message
    if damaged:
        raise Failure(f"left out {counted(len(damaged))} damaged on disk, the first with id {damaged[0]}")


def _each(messages: Iterable[Message], show: Callable[[Message], object]) -> int:
    count = 0
    for message in messages:
        show(message)
        count += 1
    sys.stdout.flush()
    return count


def print_records(messages: Iterable[Message]) -> int:
    return _each(messages, lambda message: print_json(to_record(message)))


def print_bodies(messages: Iterable[Message], end: bytes) -> int:
    """A pipe or a file gets the exact bytes, each followed by `end`. A terminal gets harmless lines."""
    messages = intact(messages)
    if sys.stdout.isatty():
        return _each(messages, lambda message: print(safe(message["body"], keep="\n\t").removesuffix("\n")))
    return _each(messages, lambda message: sys.stdout.buffer.write(as_bytes(message["body"]) + end))


def print_in_full(messages: Iterable[Message]) -> None:
    for index, message in enumerate(messages):
        fields = dict(show_field(name, value) for name, value in message.items() if name != "body")
        if index:
            print()
        print_fields(fields | {"body": safe(message["body"])})


def print_overview(messages: Iterable[Message]) -> int:
    """One row for each message, with only the columns that some message fills."""
    now_ms = round(time.time() * 1000)
    rows = [_cells(message, now_ms) for message in messages]
    if rows:
        titles = [title for title in rows[0] if title == "body" or any(row[title] for row in rows)]
        numbers = ("row", "id", "age", "attempt", "priority", "due in")
        print_table(titles, ([row[title] for title in titles] for row in rows), right=numbers)
    return len(rows)


def _cells(message: Message, now_ms: int) -> dict[str, str]:
    plain = ("row", "id", "state", "attempt", "priority", "group", "key", "holder", "damaged")
    wait_ms = message.get("due_at_ms", 0) - now_ms
    return {name: str(message.get(name) or "") for name in plain} | {
        "age": show_duration(max(now_ms - message["put_at_ms"], 0), terms=1),
        "due in": show_duration(wait_ms, terms=2) if wait_ms > 0 else "",
        "error": _preview(message.get("error", ""), _ERROR_PREVIEW_LENGTH),
        "body": _preview(message.get("body", ""), _PREVIEW_LENGTH),
    }


def _preview(value: str | bytes, length: int) -> str:
    return safe(value[:length]) + ("…" if len(value) > length else "")
