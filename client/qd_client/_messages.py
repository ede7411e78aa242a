"""Messages, leases and atomic groups as both clients see them. No I/O."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar, Unpack, overload

from . import _requests as requests
from ._errors import BadRequest, Duplicate, LeaseLost
from ._info import MessageInfo
from ._requests import NO_JSON, Args, Body, Duration, MessageOptions, NewMessage, PutOptions, State
from ._topics import Published, published

_COPIED = (
    *("headers", "priority", "group", "key", "tenant"),
    *("keep_ms", "max_attempts", "backoff_ms", "backoff_max_ms"),
)


class _CancellationTuple(NamedTuple):
    cancelled: bool
    state: State | None
    attempt: int | None


class Cancellation(_CancellationTuple):
    """True if the cancel won. `state` and `attempt` are what the message had, or None if it was gone."""

    delivered: bool | None = None
    """Whether a worker was ever handed the message; None if that is not known. It is not in the tuple."""

    def __new__(
        cls, cancelled: bool, state: State | None, attempt: int | None, delivered: bool | None = None
    ) -> Self:
        result = super().__new__(cls, cancelled, state, attempt)
        result.delivered = delivered
        return result

    @property
    def undone(self) -> bool:
        """True only if it was cancelled, and it is certain that no worker ever had it."""
        return self.cancelled and self.delivered is False

    def __bool__(self) -> bool:
        return self.cancelled

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, delivered={self.delivered})"


def cancellation(result: Args) -> Cancellation:
    return Cancellation(
        result["cancelled"], result.get("state"), result.get("attempt"), result.get("delivered")
    )


def put_id(result: Args, raise_on_duplicate: bool) -> int:
    message_id: int = result["ids"][0]
    if raise_on_duplicate and result.get("duplicate"):
        error = Duplicate(f"message {message_id} holds that key, so nothing was stored")
        error.id = message_id
        raise error
    return message_id


class Stored(list[int]):
    """The ids of a put's `messages`, one for each."""

    def __init__(self, result: Args) -> None:
        super().__init__(result.get("ids", ()))
        self.duplicates: list[int] = result.get("duplicates", [])
        """The positions whose key was held. Nothing was stored for them, and their id is the holder's."""
        self.replaced: list[int] = result.get("replaced", [])
        """The ids of the messages that it ended."""


class Lease:
    """What one `take` returned. Only its messages, its batch and `consume` keep this object alive."""

    __slots__ = (
        "__weakref__",
        "_settled",
        "client",
        "has_history",
        "id",
        "length_ms",
        "log_id",
        "queue",
        "renewed",
        "rows",
        "tenants_on_hold",
        "unread",
    )

    def __init__(self, client: Any, result: Args) -> None:
        self.client = client
        self.rows: list[Args] = result["messages"]
        self.id: int = result.get("lease", 0)
        self.log_id: str | None = result.get("log_id")
        self.has_history: bool = result.get("has_history", False)
        self.queue: str = result.get("queue", "")
        self.length_ms: int = result.get("lease_ms", 0)
        self.renewed = time.monotonic()
        self.unread: deque[Args] | None = None  # what `consume` has yet to hand out
        self.tenants_on_hold: set[str] = set()  # of whom `consume` hands out no more
        self._settled: set[int] | None = set()  # None: all of them

    def holds(self, message_id: int | None = None) -> bool:
        """Whether that message, or else any, is still to be settled."""
        settled = self._settled
        return settled is not None and message_id not in settled and len(settled) < len(self.rows)

    def which(self, ids: list[int] | None) -> Args:
        return {"lease": self.id, "all": True} if ids is None else {"lease": self.id, "ids": ids}

    def settled(self, ids: list[int] | None) -> None:
        if ids is None:
            self._settled = None
        elif (settled := self._settled) is not None:
            settled.update(ids)

    def extension(self, length: Duration | None) -> Args:
        length_ms = self.length_ms if length is None else requests.milliseconds(length)
        return {"lease": self.id, "lease_ms": length_ms}

    def extended(self, result: Args) -> None:
        self.length_ms, self.renewed = result["lease_ms"], time.monotonic()

    def overdue(self) -> bool:
        return time.monotonic() > self.renewed + self.length_ms / 1000


class Held:
    """One message of a lease, or all of them: whatever can be settled."""

    __slots__ = ()
    _lease: Lease

    def _ids(self) -> list[int] | None:
        return None

    def _open(self) -> bool:
        return self._lease.holds()

    def _releasing(self, delay: Duration | None, hold_tenant: bool) -> Args:
        return requests.release(delay, hold_tenant)

    @property
    def lease(self) -> int:
        """The lease's id."""
        return self._lease.id

    def keep_alive(self) -> None:
        """Extend the lease in the background until it is settled or nothing refers to its messages."""
        self._lease.client._keeper.keep(self._lease)


def leaving(error: BaseException | None) -> tuple[str, Args]:
    """How a `with` block settles. Ctrl-C or a cancelled task is not the message's fault."""
    if error is None:
        return "ack", {}
    if isinstance(error, Exception):
        return "nack", requests.nack(error, None, False)
    return "release", {}


class BaseMessage(MessageInfo, Held):
    __slots__ = ("_lease",)

    def __init__(self, fields: Args, lease: Lease) -> None:
        self._fields = fields
        self.id = fields["id"]
        self.queue = lease.queue
        self._lease = lease

    @property
    def log_id(self) -> str | None:
        """The log that delivered it, in which alone `id` names it. None from a daemon of version 0.1.0."""
        return self._lease.log_id

    def _ids(self) -> list[int]:
        return [self.id]

    def _open(self) -> bool:
        return self._lease.holds(self.id)

    def _releasing(self, delay: Duration | None, hold_tenant: bool) -> Args:
        if hold_tenant and self.tenant is not None:
            self._lease.tenants_on_hold.add(self.tenant)
        return super()._releasing(delay, hold_tenant)

    def _progress(self, value: str) -> Args:
        return {"lease": self._lease.id, "id": self.id, "value": value}

    def _origin(self) -> Args | None:
        if self.schedule is not None:
            return {"schedule": self.schedule, "due_at_ms": self._fields["due_at_ms"]}
        return None if self.topic is None else {"topic": self.topic}

    def _requeue(self, group: "BaseAtomic", delay: Duration | None) -> None:
        if self.flow is not None:
            raise BadRequest(
                f"message {self.id} is a member of the flow {self.flow!r}, which would take a requeue for "
                "its end; snooze it with release(delay=)"
            )
        if self.key is None and self.keep is None:
            group.ack(self)
        else:
            # An ack would read as a success in its history, and may keep the key, which swallows the copy.
            # With a follow-up, the release ends the message, and the put is a duplicate of the follow-up.
            group.release(self)
            group.cancel(self.queue, self.id)
        copied = {name: self._fields.get(name) for name in _COPIED} | {"origin": self._origin()}
        if self.keep is None and self._lease.has_history:
            copied["keep_ms"] = 0  # or the queue's would apply
        group._add("put", requests.to_wire(queue=self.queue, body=self.body, delay=delay, **copied))


M = TypeVar("M", bound=BaseMessage)


class BaseBatch(Sequence[M], Held):
    """Message objects are made on access, so a batch that is settled whole costs none."""

    __slots__ = ("_lease",)
    _message: type[M]

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def __len__(self) -> int:
        return len(self._lease.rows)

    def __iter__(self) -> Iterator[M]:
        message, lease = self._message, self._lease
        return iter([message(fields, lease) for fields in lease.rows])

    @overload
    def __getitem__(self, index: int) -> M: ...
    @overload
    def __getitem__(self, index: slice) -> list[M]: ...
    def __getitem__(self, index: int | slice) -> M | list[M]:
        if isinstance(index, slice):
            return list(self)[index]
        return self._message(self._lease.rows[index], self._lease)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} from {self._lease.queue!r}>"


class GroupedPut(NamedTuple):
    """A put of an atomic group, for a later one's `after_ops`."""

    group: "BaseAtomic"
    position: int | None
    """None if it had no messages, and so is not sent."""


class BaseAtomic:
    """Collects operations. Nothing is sent until the `with` block ends without an exception."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._ops: list[tuple[str, Args]] = []
        self._settling: list[Held] = []
        self._ended = False
        self.results: list[Args] = []
        """After the block: the daemon's result for each operation."""

    @property
    def ids(self) -> list[int]:
        """After the block: the ids of everything that it put, in order. For a publish, see `published`."""
        return [message_id for result in self.results for message_id in result.get("ids", ())]

    @property
    def published(self) -> list[Published]:
        """After the block: where each publish went, in order."""
        return [published(result) for result in self.results if "queues" in result]

    def put(
        self,
        queue: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        after_ops: Iterable[GroupedPut] | None = None,
        **options: Unpack[PutOptions],
    ) -> GroupedPut:
        """In a `flow`, it also waits for the messages of `after_ops`: what earlier puts here returned."""
        return self._put(requests.put(queue, body, json, options), after_ops)

    def put_many(
        self,
        queue: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        after_ops: Iterable[GroupedPut] | None = None,
        **options: Unpack[PutOptions],
    ) -> GroupedPut:
        return self._put(requests.put_many(queue, bodies, json, messages, options), after_ops)

    def _put(self, args: Args | None, after_ops: Iterable[GroupedPut] | None) -> GroupedPut:
        if args is None:
            return GroupedPut(self, None)
        if after_ops is not None:
            earlier = list(after_ops)
            if not all(isinstance(put, GroupedPut) and put.group is self for put in earlier):
                raise TypeError("after_ops= is a list of what this group's put and put_many have returned")
            args["after_ops"] = [put.position for put in earlier if put.position is not None]
        self._add("put", args)
        return GroupedPut(self, len(self._ops) - 1)

    def publish(
        self,
        topic: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> None:
        """With `must`, a topic without a subscriber raises `NotFound` and undoes the whole group."""
        self._add("publish", requests.publish(topic, body, json, must, options))

    def publish_many(
        self,
        topic: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> None:
        if args := requests.publish_many(topic, bodies, json, messages, must, options):
            self._add("publish", args)

    def ack(self, held: Held, result: Body | None = None, *, json: Any = NO_JSON) -> None:
        """Ack a whole batch, or a message, which may have a result."""
        self._settle("ack", held, requests.ack(result, json))

    def nack(
        self,
        held: Held,
        error: str | BaseException | None = None,
        *,
        delay: Duration | None = None,
        dead: bool = False,
    ) -> None:
        self._settle("nack", held, requests.nack(error, delay, dead))

    def release(self, held: Held, *, delay: Duration | None = None, hold_tenant: bool = False) -> None:
        self._settle("release", held, held._releasing(delay, hold_tenant))

    def cancel(
        self,
        queue: str,
        id: int | None = None,
        *,
        key: str | None = None,
        force: bool = False,
        must: bool = False,
    ) -> None:
        """With `must`, failing to cancel raises `NotFound` and undoes the whole group."""
        self._add("cancel", requests.to_wire(queue=queue, id=id, key=key, force=force, must=must))

    def _settle(self, op: str, held: Held, options: Args) -> None:
        if held._lease.rows:
            self._add(op, held._lease.which(held._ids()) | options)
            self._settling.append(held)

    def _add(self, op: str, args: Args) -> None:
        if self._ended:
            raise RuntimeError("this atomic block has ended; open another with client.atomic()")
        self._ops.append((op, args))

    def _end(self, error: BaseException | None) -> Args | None:
        """The request to send, if any."""
        ops, self._ops, self._ended = self._ops, [], True
        return {"ops": ops} if ops and error is None else None

    def _log_id(self) -> str | None:
        """The log of the leases that it settles."""
        logs = {held._lease.log_id for held in self._settling if held._lease.log_id}
        if len(logs) > 1:
            raise LeaseLost("these leases are from different logs, so no daemon holds them all")
        return logs.pop() if logs else None

    def _committed(self, result: Args) -> None:
        self.results = result["results"]
        for held in self._settling:
            held._lease.settled(held._ids())
