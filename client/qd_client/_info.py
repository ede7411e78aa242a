"""A message as it is read: its fields under Python's names and types. No I/O."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

from ._errors import ResultLost
from ._requests import Args, Needs, Outcome, State

ENDED = ("done", "dead")


def moment(unix_ms: int) -> datetime:
    return datetime.fromtimestamp(unix_ms / 1000, UTC)


def optional_moment(unix_ms: int | None) -> datetime | None:
    return None if unix_ms is None else moment(unix_ms)


class Failure(NamedTuple):
    """An attempt that ended in a nack, or in its lease running out."""

    attempt: int
    at: datetime
    holder: str
    error: str | None


class _Fate:
    """Where a message is, and what became of it."""

    __slots__ = ("_fields", "id", "queue")

    def __init__(self, fields: Args, queue: str) -> None:
        self._fields = fields
        self.id: int = fields["id"]
        self.queue = queue

    @property
    def attempt(self) -> int:
        """0 before the first delivery and 1 in it."""
        return self._fields.get("attempt") or 0

    @property
    def error(self) -> str | None:
        """Why the last attempt failed."""
        return self._fields.get("error")

    @property
    def state(self) -> State | None:
        """Where `get` or `scan` found it."""
        return self._fields.get("state")

    @property
    def progress(self) -> str | None:
        """What its latest attempt last reported."""
        return self._fields.get("progress")

    @property
    def outcome(self) -> Outcome | None:
        """How it ended, once it is done."""
        return self._fields.get("outcome")

    @property
    def result(self) -> bytes | str | None:
        """Exactly what its ack gave, if anything. Raises `ResultLost` if that is damaged or purged."""
        if self._fields.get("result_lost"):
            raise ResultLost(
                f"message {self.id} of {self.queue!r} was acked, but its result is damaged on disk or purged"
            )
        return self._fields.get("result")

    @property
    def taken_at(self) -> datetime | None:
        """When its latest attempt began."""
        return self._optional_moment("taken_at_ms")

    @property
    def ended_at(self) -> datetime | None:
        """When it became done or dead."""
        return self._optional_moment("ended_at_ms")

    def _optional_moment(self, name: str) -> datetime | None:
        return optional_moment(self._fields.get(name))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.queue!r}, attempt {self.attempt}>"


class MemberInfo(_Fate):
    """A member as its flow lists it: without body and headers, which `get` has."""

    __slots__ = ()

    @property
    def after(self) -> list[int] | Literal["flow"] | None:
        """What it waits or waited for. Only `Flow.members` reads this, and `needs`."""
        return self._fields.get("after")

    @property
    def needs(self) -> Needs | None:
        return self._fields.get("needs")


class MessageInfo(_Fate):
    """A message to read, with no lease to settle."""

    __slots__ = ()

    @property
    def body(self) -> bytes | str:
        """Exactly what was put, type included."""
        try:
            body: bytes | str = self._fields["body"]
        except KeyError:
            raise AttributeError(
                "this message was read without its body: scan with bodies=True. "
                "A body is also left out where it does not fit one reply together with the result"
            ) from None
        return body

    def json(self) -> Any:
        """The body, parsed as JSON."""
        import json

        return json.loads(self.body)

    @property
    def headers(self) -> dict[str, str]:
        return self._fields.get("headers") or {}

    @property
    def priority(self) -> int:
        return self._fields.get("priority") or 0

    @property
    def group(self) -> str | None:
        return self._fields.get("group")

    @property
    def tenant(self) -> str | None:
        """Whose work it is."""
        return self._fields.get("tenant")

    @property
    def key(self) -> str | None:
        return self._fields.get("key")

    @property
    def schedule(self) -> str | None:
        """The name of the schedule that put it."""
        return self._fields.get("schedule")

    @property
    def topic(self) -> str | None:
        """The topic that it was published to."""
        return self._fields.get("topic")

    @property
    def flow(self) -> str | None:
        """The name of the flow that it is a member of."""
        return self._fields.get("flow")

    @property
    def put_at(self) -> datetime:
        return moment(self._fields["put_at_ms"])

    @property
    def due_at(self) -> datetime | None:
        """When it is or was due. Of a schedule's message that is not delayed: the time that it stands for."""
        return self._optional_moment("due_at_ms")

    @property
    def keep(self) -> timedelta | None:
        """How long it stays readable after its end. With neither this nor a `flow`, it has no history."""
        keep_ms = self._fields.get("keep_ms")
        return timedelta(milliseconds=keep_ms) if keep_ms else None

    @property
    def failures(self) -> list[Failure]:
        """The last ten failed attempts, oldest first. Only `get` reads them."""
        return [
            Failure(each["attempt"], moment(each["at_ms"]), each["holder"], each.get("error"))
            for each in self._fields.get("failures", ())
        ]


def infos(result: Args, queue: str = "") -> list[MessageInfo]:
    queue = result.get("queue", queue)
    return [MessageInfo(fields, queue) for fields in result["messages"]]


def members_of(page: Args) -> list[MemberInfo]:
    return [MemberInfo(fields, fields["queue"]) for fields in page["messages"]]


def found(result: Args, queue: str) -> MessageInfo:
    return MessageInfo(result["message"] | {"state": result["state"]}, queue)
