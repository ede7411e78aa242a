"""What a worker stores with a kept job: JSON text, a command's bytes, or a note on why it has neither.

Even `None` is stored, as `null`, so that a missing result is never taken for it.
"""

import traceback
from collections.abc import Callable
from typing import Any

from qd_client import BadRequest, DiskFull, QdError, TooLarge
from qd_client import _requests as requests
from qd_client._lost_results import NOTE_BEGINS, is_lost
from qd_client._requests import Args
from qd_client.worker._endings import DONE, Ending, cut

Result = str | bytes
NULL = "null"
REFUSALS = (TooLarge, DiskFull, BadRequest)
"""The daemon's answers to an ack that may be down to its result."""

_REASON_BYTES = 1000
_MOST_BYTES = 256 * 2**20  # No daemon can be set to take more.


def is_kept(message: Args) -> bool:
    return "keep_ms" in message


def as_json(value: Any) -> str:
    return requests._json_body(value)


def encoded(encode: Callable[[Any], Result], value: Any) -> Result:
    """Never raises, since the job has succeeded."""
    try:
        result = encode(value)
    except BaseException as error:  # A serialiser is the application's code.
        return lost("".join(traceback.format_exception_only(error)).strip())
    return result if len(result) <= _MOST_BYTES else lost(f"it is too large, at {len(result)} bytes")


def lost(reason: str) -> str:
    return NOTE_BEGINS + cut(reason, _REASON_BYTES)


class Ack:
    """What to send for a job that succeeded: its result, or else why that was refused, or else nothing."""

    def __init__(self, result: Result) -> None:
        self.options: Args = {"result": result}
        self.ending = Ending("done", result) if is_lost(result) else DONE

    def retreat(self, refusal: QdError) -> None:
        """Raises the refusal if there is no less to ask for."""
        if not self.options:
            raise refusal
        if self.ending.error:
            self.options = {}
        else:
            self.ending = Ending("done", lost(f"the daemon refused it: {refusal}"))
            self.options = {"result": self.ending.error}
