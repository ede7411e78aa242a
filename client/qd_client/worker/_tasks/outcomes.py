"""From what the daemon knows of a job that has ended to its typed result, or to why it has none."""

import json
from typing import TYPE_CHECKING, Any

from qd_client import MemberInfo, MessageInfo, ResultLost
from qd_client._lost_results import is_lost

if TYPE_CHECKING:
    from qd_client.worker._tasks.codec import Codec


class JobFailed(Exception):
    """The job has ended without succeeding."""

    outcome: str
    """`"dead"`, `"cancelled"`, `"expired"` or `"replaced"`."""
    error: str | None
    """What its last failure stored."""


def job_name(queue: str, id: int) -> str:
    return f"job {id} of {queue!r}"


def result_of(info: MessageInfo | MemberInfo, codec: "Codec | None", returns_none: bool) -> Any:
    """Without a codec it is plain JSON, or bytes. One that `returns_none` needs no stored result."""
    name = job_name(info.queue, info.id)
    if info.outcome != "acked":
        raise _failure(name, info)
    if is_lost(result := info.result):
        raise ResultLost(f"{name} is done; {result}")
    if result is None:
        if returns_none:
            return None
        if isinstance(info, MessageInfo) and not info.flow:
            raise ResultLost(f"{name} is done, but has no result: its ack gave none, or the disk was full")
        result = "null"  # A worker acks a member without a result only if it has returned nothing.
    try:
        if codec:
            return codec.decode(result)
        return result if isinstance(result, bytes) else json.loads(result)
    except ValueError as error:
        raw = "info().result" if isinstance(info, MessageInfo) else "result"
        raise ResultLost(f"{name} is done, but only `{raw}` can read it: {error}") from None


def _failure(name: str, info: MessageInfo | MemberInfo) -> JobFailed:
    # An input that was dead may have been redriven since, and so be in any state.
    outcome = info.outcome or "dead"
    what = {"dead": f"is {info.state}", "expired": "has expired"}.get(outcome, f"was {outcome}")
    failure = JobFailed(f"{name} {what}" + (f": {info.error}" if info.error else ""))
    failure.outcome, failure.error = outcome, info.error
    return failure
