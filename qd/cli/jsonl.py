"""A line for `import`: a message as `export` writes it (see `qd.ops.jsonform`), or the arguments of a put."""

import base64
import json
from typing import Any

# What a printed message tells of its past, which a new message does not share.
_PAST = {"id", "queue", "row", "state", "attempt", "error", "put_at_ms", "due_at_ms"}
_PAST |= {"lease", "lease_ms", "holder", "deadline_at_ms"}
_EXAMPLE = '{"body": "hello"}'


def parse_put(line: str) -> tuple[str | bytes, dict[str, Any]]:
    """The body and the other arguments of the `put` that a line stands for. The daemon judges those."""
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
    if record.get("damaged"):
        raise ValueError("this message's body was damaged on disk")
    body = _pop_body(record)
    if "put_at_ms" in record:
        record = _options_of_exported(record)
    if "queue" in record:
        raise ValueError('"queue" has no place in a line: the command names the queue')
    if "bodies" in record:
        raise ValueError('"bodies" has no place in a line: write a line for each message')
    return body, record


def _pop_body(record: dict[str, Any]) -> str | bytes:
    text, encoded, binary = (record.pop(name, None) for name in ("body", "body_base64", "binary"))
    match text, encoded, binary:
        case str(), None, None | False:
            return text
        case str(), None, True:
            return text.encode()
        case str(), None, _:
            raise ValueError('"binary" must be true or false')
        case None, str(), _:
            try:
                return base64.b64decode(encoded, validate=True)
            except ValueError:
                raise ValueError('"body_base64" is not base64') from None
    raise ValueError(
        'needs a string in either "body" or "body_base64"; to queue whole lines, use put --lines'
    )


def keeps_its_delay(message: dict[str, Any]) -> bool:
    """Not so the first of a group that is backing off: put with a delay, it would join the group's back."""
    return message.get("state") == "delayed" and not (message.get("group") and message.get("attempt"))


def _options_of_exported(record: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in record.items() if name not in _PAST}
    if keeps_its_delay(record) and "delay_ms" not in options:
        options.setdefault("at_ms", record.get("due_at_ms"))
    return options
