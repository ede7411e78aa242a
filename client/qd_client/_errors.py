"""One exception for each error code. All but `OutcomeUnknown` mean that nothing changed."""

from typing import Any


class QdError(Exception):
    """Any failed call. `index` is the position at fault in an `atomic`, or in a put's `messages`."""

    code = "error"
    index: int | None = None

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class BadFrame(QdError):
    """The daemon could not read the request."""

    code = "bad_frame"


class BadRequest(QdError):
    """An argument is missing, unknown or out of range."""

    code = "bad_request"


class UnknownOp(QdError):
    """The daemon has no such operation."""

    code = "unknown_op"


class UnsupportedVersion(QdError):
    """The daemon does not speak this client's protocol version."""

    code = "unsupported_version"


class TooLarge(QdError):
    """A body, a result, a progress report, the headers or the batch is past the daemon's limit."""

    code = "too_large"


class NotFound(QdError):
    """No message has that id or key, no schedule or flow has that name, or the topic has no subscriber."""

    code = "not_found"


class LeaseLost(QdError):
    """The lease ran out or was settled already; someone else may hold the message now."""

    code = "lease_lost"


class QueueFull(QdError):
    """The queue is at its `max_messages` or `max_bytes`."""

    code = "queue_full"


class DiskFull(QdError):
    """The daemon has no room for a message, a result or progress or, at worst, for a nack or a take."""

    code = "disk_full"


class FlowCancelled(QdError):
    """The flow was cancelled, and takes no more members."""

    code = "flow_cancelled"


class Unauthorized(QdError):
    """The token is missing or wrong."""

    code = "unauthorized"


class Forbidden(QdError):
    """The token lacks the right to do this."""

    code = "forbidden"


class Busy(QdError):
    """The daemon has too many connections, queues, schedules, subscriptions or waiters."""

    code = "busy"


class NotLeader(QdError):
    """Only a standby answered. `leader` is the "host:port" that it believes to lead."""

    code = "not_leader"
    leader: str | None = None


class OutcomeUnknown(QdError):
    """The request may or may not have taken effect."""

    code = "outcome_unknown"


class Unreachable(QdError):
    """No daemon answered in time."""

    code = "unreachable"


class ClientClosed(QdError):
    """The client was closed before or during the call."""

    code = "client_closed"

    def __init__(self, message: str = "the client is closed") -> None:
        super().__init__(message)


class Duplicate(QdError):
    """A put with `raise_on_duplicate` found its key held, by the message with this `id`."""

    code = "duplicate"
    id: int


class ResultLost(QdError):
    """The message was acked, but its result was not stored or cannot be read."""

    code = "result_lost"


class CannotForward(QdError):
    """Forwarding met what waiting cannot mend, and lost nothing. `id` is the message at fault, if one is."""

    code = "cannot_forward"

    def __init__(self, message: str, id: int | None = None) -> None:
        super().__init__(message)
        self.id = id


_BY_CODE = {kind.code: kind for kind in QdError.__subclasses__()}


def from_wire(fields: dict[str, Any]) -> QdError:
    """A code from a newer daemon becomes a plain `QdError` that keeps it."""
    code = fields.get("code", QdError.code)
    error = _BY_CODE.get(code, QdError)(fields.get("message", code))
    error.code, error.index = code, fields.get("index")
    if isinstance(error, NotLeader):
        error.leader = fields.get("leader")
    return error
