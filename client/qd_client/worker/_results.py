"""What a worker stores with a kept job: JSON text, a command's bytes, or a note on why it has neither.

Even `None` is stored, as `null`, so that a missing result is never taken for it. A member of a flow is the
exception: it is acked without a result only if it has returned nothing.
"""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from qd_client import (
    BadRequest,
    ClientClosed,
    DiskFull,
    FlowCancelled,
    LeaseLost,
    NotFound,
    QdError,
    TooLarge,
)
from qd_client import _requests as requests
from qd_client._flows.parts import Step
from qd_client._lost_results import NOTE_BEGINS, is_lost
from qd_client._requests import Args
from qd_client.worker._endings import DONE, Ending, cut

Result = str | bytes
NULL = "null"
TRACED_HEADERS = "traced_headers"
"""Among the arguments of a member that a job has added: its headers with the trace, to send if they fit."""
_REFUSALS = (TooLarge, DiskFull, BadRequest)
"""The daemon's answers to an ack that may be down to its result."""

_REASON_BYTES = 1000
_MOST_BYTES = 256 * 2**20  # No daemon can be set to take more.


def is_kept(message: Args) -> bool:
    return "keep_ms" in message or "flow" in message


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
    """What to send for a job that succeeded: its result, or else why that was refused, or else nothing.

    The members that it has added go with it. Only in a cancelled flow is it acked without them. A full disk
    makes a member with a result fail, since its dependants could never get that result once it was acked.
    One that has returned nothing is acked, so that such a disk can be drained.
    """

    def __init__(self, message: Args, which: Args, result: Result, members: Sequence[Step]) -> None:
        self._which, self._members = which, members
        self._is_traced = any(TRACED_HEADERS in args for _, args in members)
        self._is_member, self._is_empty = "flow" in message, result in (NULL, b"")
        self._options: Args = {"result": result}
        self.ending = Ending("done", result) if is_lost(result) else DONE

    def request(self) -> Step:
        ack = "ack", self._which | self._options
        return ("atomic", {"ops": [ack, *map(self._as_sent, self._members)]}) if self._members else ack

    def _as_sent(self, member: Step) -> Step:
        op, args = member
        if TRACED_HEADERS not in args:
            return member
        args = dict(args)
        headers = args.pop(TRACED_HEADERS)
        return op, args | {"headers": headers} if self._is_traced else args

    def retreat(self, refusal: QdError) -> Ending | None:
        """Ask for less from now on, or return how the job fails, or else raise the refusal."""
        if self._is_traced and isinstance(refusal, TooLarge) and refusal.index != 0:
            self._is_traced = False
        elif self._members and isinstance(refusal, FlowCancelled):
            self._members, self._which = (), self._which | {"more": True}  # Or the flow could end as done.
        elif self._members and refusal.index != 0 and not isinstance(refusal, (LeaseLost, ClientClosed)):
            return _failure_of_members(refusal)
        elif not (self._options and isinstance(refusal, _REFUSALS)):
            raise refusal
        elif self._is_member and self._is_empty:
            self._options = {}
        elif self._is_member and (self.ending.error or isinstance(refusal, DiskFull)):
            reason = f"its result, which its flow may need, was refused: {refusal}"
            return Ending("failed", reason, by_daemon=True)
        elif self.ending.error:
            self._options = {}
        else:
            self.ending = Ending("done", lost(f"the daemon refused it: {refusal}"))
            self._options = {"result": self.ending.error}
        return None


def _failure_of_members(refusal: QdError) -> Ending:
    reason = f"the members that it added to its flow were refused: {cut(str(refusal), _REASON_BYTES)}"
    if isinstance(refusal, TooLarge):
        reason += "; with its result they must fit one request, so let several jobs add a share each"
    would_recur = isinstance(refusal, (TooLarge, BadRequest, NotFound))
    return Ending("dead" if would_recur else "failed", reason, by_daemon=True)
