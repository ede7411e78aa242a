"""Printing messages as JSON, as bare bodies and as a table. `story` prints them in full."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from qd.cli.exits import Failure
from qd.cli.output import counted, print_json, print_table, safe
from qd.cli.units import show_duration
from qd.ops.causes import headline
from qd.ops.jsonform import to_record

Message = dict[str, Any]

_PREVIEW_LENGTH = 200
_SHORT_PREVIEW_LENGTH = 40


def as_bytes(body: str | bytes) -> bytes:
    return body.encode() if isinstance(body, str) else body


def of_get(result: dict[str, Any]) -> Message:
    return {"state": result["state"], **result["message"]}


def intact(
    messages: Iterable[Message], but: Callable[[Message], bool] = lambda _: False
) -> Iterator[Message]:
    """Leave out those whose body is damaged on disk, and fail once the others are through."""
    damaged = []
    for message in messages:
        if message.get("damaged") and not but(message):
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
    return _each(intact(messages), lambda message: print_bare(_body_of(message), end))


def _body_of(message: Message) -> str | bytes:
    if "body" not in message:
        raise Failure(f"the body of message {message['id']} does not fit one reply with its result")
    body: str | bytes = message["body"]
    return body


def print_bare(content: str | bytes, end: bytes) -> None:
    """A pipe or a file gets the exact bytes, each followed by `end`. A terminal gets harmless lines."""
    if sys.stdout.isatty():
        print(safe(content, keep="\n\t").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(as_bytes(content) + end)


def print_overview(messages: Iterable[Message]) -> int:
    """One row for each message, with only the columns that some message fills."""
    now_ms = round(time.time() * 1000)
    rows = [_cells(message, now_ms) for message in messages]
    if rows:
        titles = [title for title in rows[0] if title == "body" or any(row[title] for row in rows)]
        numbers = ("row", "id", "age", "attempt", "priority", "due in", "ended")
        print_table(titles, ([row[title] for title in titles] for row in rows), right=numbers)
    return len(rows)


def _cells(message: Message, now_ms: int) -> dict[str, str]:
    plain = (
        *("row", "id", "state", "outcome", "attempt", "priority"),
        *("flow", "schedule", "topic", "tenant", "group", "key", "holder", "damaged"),
    )
    wait_ms = message.get("due_at_ms", 0) - now_ms
    return {name: str(message.get(name) or "") for name in plain} | {
        "age": _since(message["put_at_ms"], now_ms),
        "ended": f"{_since(message['ended_at_ms'], now_ms)} ago" if "ended_at_ms" in message else "",
        "due in": show_duration(wait_ms, terms=2) if wait_ms > 0 else "",
        "progress": preview(message.get("progress", ""), _SHORT_PREVIEW_LENGTH),
        "error": preview(headline(message.get("error", "")), _SHORT_PREVIEW_LENGTH),
        "result": preview(message.get("result", ""), _SHORT_PREVIEW_LENGTH),
        "body": preview(message.get("body", ""), _PREVIEW_LENGTH),
    }


def _since(at_ms: int, now_ms: int) -> str:
    return show_duration(max(now_ms - at_ms, 0), terms=1)


def preview(value: str | bytes, length: int) -> str:
    return safe(value[:length]) + ("…" if len(value) > length else "")
