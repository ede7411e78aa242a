"""A client, as the writer sees it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from time import time_ns
from typing import Any, NamedTuple

from qd.engine.state.placement import Found
from qd.errors import Refusal
from qd.records.position import Checkpoint
from qd.settings.access import Guard, Right
from qd.writer.output import OutputBudget
from qd.writer.trail import Trail

Reply = tuple[int | None, dict[str, Any] | None, dict[str, Any] | None]
"""Tag, error and result, as on the wire."""


class HeldLog(NamedTuple):
    """What a backup copies."""

    taken_at_ms: int
    checkpoint: Checkpoint
    sizes: dict[int, int]
    """Of each extent, none of which is dropped until `release` is called, which empties this."""
    release: Callable[[], None]


@dataclass(slots=True)
class Terms:
    """The arguments of a `take` or a `pop`."""

    queue: Sequence[str] = ()
    max: int = 1
    wait_ms: int = 0
    lease_ms: int | None = None
    expire_on_close: bool = False
    forward: str | None = None


_NO_TERMS = Terms()


class Session:
    """A transport subclasses this."""

    __slots__ = (
        "address",
        "ambiguous_types",
        "backup",
        "budget",
        "congested",
        "connected_at_ms",
        "ended",
        "fetching_bytes",
        "guard",
        "last_take",
        "leases_to_expire",
        "name",
        "peers",
        "sources",
        "terms",
        "trail",
        "transient",
        "waiting",
        "watching",
    )

    def __init__(
        self,
        address: str,
        transient: bool = False,
        budget: OutputBudget | None = None,
        trail: Trail | None = None,
    ) -> None:
        self.address, self.connected_at_ms = address, time_ns() // 1_000_000
        self.name = address
        """Shown as the holder of its leases."""
        self.trail = trail or Trail()
        """Shared by all sessions of a daemon, whether or not it has led all the time."""
        self.transient = transient
        """Whether its leases end with this process."""
        self.budget = budget or OutputBudget()
        """Shared by all sessions of a daemon. The transport tells it what is unread, and when it leaves."""
        self.guard: Guard | None = None
        """None where no token is required."""
        self.peers: Collection[Session] = ()
        """The daemon's connections, for `stats` and `clients`."""
        self.congested = False
        """Whether it is behind on reading its replies, and so gets no more bodies."""
        self.ended = False
        self.fetching_bytes = 0
        self.waiting: dict[int, Taker] = {}
        self.watching: dict[int, Watcher] = {}
        self.last_take: object = None
        self.terms = _NO_TERMS
        """Those of the last take, as they were checked."""
        self.sources = ""
        """The queues of its latest take from several, a line each: as a tuple they would take far more."""
        self.ambiguous_types: object = None
        """Of its arguments, if it has a 0 or a 1 that a bool would equal."""
        self.leases_to_expire: set[int] = set()
        self.backup: HeldLog | None = None

    @property
    def given_name(self) -> str | None:
        """That of its `hello`."""
        return None if self.name == self.address else self.name

    @property
    def token_name(self) -> str | None:
        return self.guard.token.name if self.guard and self.guard.token else None

    def may_everywhere(self, right: Right) -> bool:
        guard = self.guard
        return guard is None or (guard.token is not None and right in guard.token.everywhere)

    def may(self, right: Right, queue: str) -> bool:
        guard = self.guard
        return guard is None or (guard.token is not None and bool(guard.token.may[right](queue)))

    def check_another_wait(self, tag: int, limit: int) -> None:
        if tag in self.waiting or tag in self.watching:
            raise Refusal("bad_request", f"tag {tag} belongs to a request that still waits; use another")
        if len(self.waiting) + len(self.watching) >= limit:
            raise Refusal("busy", f"this connection has {limit} waiting requests; let some finish first")

    def send(self, replies: list[Reply]) -> None:
        """Pass on the replies of one commit. Must not raise."""
        raise NotImplementedError

    def resume(self) -> None:
        """Submit again the request that could not be accepted."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Taker:
    """A `take` or `pop` that has no answer yet."""

    session: Session
    tag: int
    terms: Terms
    holder: str | None
    """None unless it is a worker's take."""
    deadline: int
    number: int = 0
    no_room_since: int | None = None
    """When it first had messages to get, but no room in the output budget for them."""
    passed_over: bool = False
    """Whether it waits for that room now, while others in its lines are served."""


@dataclass(slots=True, eq=False)
class Watcher:
    """A request that waits for the end of a message or a flow."""

    session: Session
    tag: int
    name: str
    """Of the queue or the flow."""
    id: int
    has_ended: Callable[[], bool]
    answer: Callable[[], Any]
    """Gives a result or a Fetch."""
    number: int = 0
    is_over: bool = False
    """Whether the wait is, though the reply may have yet to find room."""
    ending: Found | None = None
    """Its message as that ended, since it may lapse, or be purged or redriven, before the reply."""
