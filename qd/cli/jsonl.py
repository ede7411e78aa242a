"""A line for `import`: a message as `export` writes it (see `qd.ops.jsonform`), or the arguments of a put."""

import json
import time
from typing import Any

from qd.ops import jsonform

_EXAMPLE = '{"body": "hello"}'
_FROM_ARRAY = "convert it with `jq -c '.[]'`"


def parse_record(line: str) -> dict[str, Any]:
    if line.strip() == "{":
        raise ValueError("indented JSON, but each object must be on one line: convert it with `jq -c .`")
    if line.lstrip().startswith("["):
        raise ValueError(f"a JSON array, but each line must be an object such as {_EXAMPLE}: {_FROM_ARRAY}")
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON at column {error.colno} ({error.msg}): write one object to a line, such as {_EXAMPLE}"
        ) from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError(f"not a JSON object such as {_EXAMPLE}")
    return record


def put_of(record: dict[str, Any], rerun: bool = False) -> tuple[str | bytes, dict[str, Any]] | None:
    """The body and the other arguments of the `put` that a line stands for. The daemon judges those.

    None for a done message, unless it is to be rerun.
    """
    if jsonform.is_message(record) and _is_done(record):
        if not rerun:
            return None
        if not record.keys() & {"body", "body_base64"}:
            raise ValueError("this message's body was left out, since it did not fit beside its result")
    fields = jsonform.from_record(record)
    body = _body_of(fields)
    del fields["body"]
    if several := fields.keys() & {"bodies", "messages"}:
        raise ValueError(f'"{min(several)}" has no place in a line: write a line for each message')
    if "after_ops" in fields:
        raise ValueError('"after_ops" has no place in a line: "after" takes the ids of stored members')
    if jsonform.is_message(fields):
        return body, _options_of_copy(fields)
    if "queue" in fields:
        raise ValueError('"queue" has no place in a line: the command names the queue')
    return body, fields


def copy_of_member(fields: dict[str, Any]) -> tuple[str | bytes, dict[str, Any]]:
    """One that is done never runs again, so it can do without a body that was purged or damaged."""
    if own := fields.keys() & {"after_ops", "ended", "replace"}:
        raise ValueError(f'"{min(own)}" has no place in the line of an exported member')
    lacks_body = fields["state"] == "done" and (fields.get("damaged") or "body" not in fields)
    return "" if lacks_body else _body_of(fields), _options_of_copy(fields)


def _body_of(fields: dict[str, Any]) -> str | bytes:
    if fields.get("damaged"):
        raise ValueError("this message's body was damaged on disk")
    if not isinstance(body := fields.get("body"), str | bytes):
        raise ValueError(
            'needs a string in either "body" or "body_base64"; to queue whole lines, use put --lines'
        )
    return body


def _is_done(message: dict[str, Any]) -> bool:
    return message.get("state") == "done" or message.get("outcome") is not None


def keeps_its_delay(message: dict[str, Any]) -> bool:
    """Not so the first of a group that is backing off: put with a delay, it would join the group's back."""
    if message.get("state") == "leased":
        # A forwarder leases messages before they are due.
        return type(due_at_ms := message.get("due_at_ms")) is int and due_at_ms > time.time() * 1000
    return message.get("state") == "delayed" and not (message.get("group") and message.get("attempt"))


def _options_of_copy(message: dict[str, Any]) -> dict[str, Any]:
    options = jsonform.put_options(message)
    if (keeps_its_delay(message) or message.get("state") == "waiting") and "delay_ms" not in options:
        options.setdefault("at_ms", message.get("due_at_ms"))
    return options
