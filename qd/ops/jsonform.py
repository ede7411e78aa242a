"""A message in JSON, which has no bytes: the one form for HTTP and the command line."""

import base64
from typing import Any


def to_record(message: dict[str, Any]) -> dict[str, Any]:
    """Bytes that are valid UTF-8 stay in `body`, marked `binary`. Others become `body_base64`."""
    if not isinstance(message.get("body"), bytes):
        return message
    record = dict(message)
    body = record.pop("body")
    try:
        return record | {"body": body.decode(), "binary": True}
    except UnicodeDecodeError:
        return record | {"body_base64": base64.b64encode(body).decode()}
