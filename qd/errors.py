"""The three ways in which work does not go ahead."""

from typing import Any

CODES = (
    *("bad_frame", "bad_request", "unknown_op", "unsupported_version", "too_large", "not_found"),
    *("flow_cancelled", "lease_lost", "queue_full", "disk_full", "unauthorized", "forbidden", "busy"),
    *("not_leader", "outcome_unknown"),
)
"""Of refusals."""


class Refusal(Exception):
    """A request failed and changed nothing. `error` is what the client receives."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.error: dict[str, Any] = {"code": code, "message": message, **details}


class NotYet(Exception):
    """A request changed nothing, and must be submitted again after the next commit."""


class NoRoom(NotYet):
    """Its reply of `size` bytes must wait until clients have read more of theirs."""

    def __init__(self, size: int) -> None:
        self.size = size


class Fatal(Exception):
    """The daemon cannot start or go on. The message is one line, with the cause and the way out."""
