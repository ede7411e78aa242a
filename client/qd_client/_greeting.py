"""What the daemon said in `hello`, and requests framed to stay within it. No I/O."""

import math
import sys
from collections.abc import Callable
from typing import Any

from ._errors import BadRequest, LeaseLost, TooLarge
from ._requests import Args

# Their callers ask again for the rest. From `peek` or `remove`, fewer would read as "there are no more".
_MAY_RETURN_FEWER = frozenset(
    {"take", "pop", "scan", "tenants", "schedules", "subscriptions", "flow", "flows", "inputs"}
    | {"search", "clients", "audit"}
)
_BYTES_FOR_AN_ID = 10  # Nine of its own, and a share of the rest of the request.


def ids_in_one_request(messages: float, frame_bytes: float) -> int:
    """Under those two limits of the daemon."""
    return int(min(messages, frame_bytes / _BYTES_FOR_AN_ID, sys.maxsize))


def for_caller(result: Args) -> Args:
    """Without the part of `Greeting.stamp` that is the client's own business."""
    result.pop("has_history", None)
    return result


class Greeting:
    def __init__(self, hello: Args) -> None:
        limits = hello.get("limits", {})
        self._frame_bytes: float = limits.get("frame", math.inf)
        self._messages: float = limits.get("messages", math.inf)
        self.log_id: str | None = hello.get("log_id")
        self._has_history = "history" in hello.get("features", ())

    def stamp(self, taken: Args) -> None:
        """Add to the result of a `take` what its lease must know of the daemon that gave it."""
        taken["log_id"], taken["has_history"] = self.log_id, self._has_history

    def foreign_lease(self, log_id: str) -> LeaseLost | None:
        """The error for a lease of that log, if this is another, where its number may be someone else's.

        A daemon of version 0.1.0 tells no log id, and passes for any log.
        """
        if self.log_id in (log_id, None):
            return None
        return LeaseLost(f"the lease is from log {log_id}, and the daemon now serves log {self.log_id}")

    def frame(self, encode: Callable[[Any], bytes], tag: int, op: str, args: Args) -> bytes:
        """Refuse here what would make the daemon close a connection that other calls depend on."""
        if "max" in args and op in _MAY_RETURN_FEWER and isinstance(args["max"], int):
            most = ids_in_one_request(self._messages, self._frame_bytes) if op == "search" else self._messages
            args = args | {"max": min(args["max"], most)}
        try:
            frame = encode((tag, op, args))
        except (TypeError, ValueError, OverflowError) as error:
            raise BadRequest(f"cannot send this {op}: {error}") from error
        if (size := len(frame) - 4) > self._frame_bytes:
            raise TooLarge(
                f"the request is {size} bytes and the daemon takes {self._frame_bytes}; send less at once"
            )
        return frame


NO_GREETING = Greeting({})
