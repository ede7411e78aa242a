"""A flow as both clients see it: its name, its lifetime, and what to ask the daemon. No I/O."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from .. import _tracing
from .._errors import NotFound, OutcomeUnknown, QdError, TooLarge
from .._info import moment
from .._listings import PER_PAGE
from .._patience import Patience
from .._requests import Args, Duration, State, milliseconds, to_wire
from .adding import Adding
from .graph import Graph, Span
from .parts import Parts, Step

Status = Literal["running", "failed", "cancelled", "done"]
MemberState = State | Literal["acked", "cancelled"]

_COUNTS = ("total", "waiting", "ready", "delayed", "leased", "dead", "acked", "cancelled")
_DAY_MS = 86_400_000
_ERROR_CHARS = 1000


class FlowInfo(NamedTuple):
    name: str
    status: Status
    counts: dict[str, int]
    """`total`, and how many are `waiting`, `ready`, `delayed`, `leased`, `dead`, `acked` and `cancelled`."""
    started_at: datetime | None
    """None if it has no members."""


def flow_info(name: str, fields: Args) -> FlowInfo:
    return FlowInfo(name, fields["status"], fields["counts"], moment(fields["started_at_ms"]))


def following_flows(prefix: str | None, status: Status | None, listed: list[FlowInfo]) -> Args:
    return to_wire(
        prefix=prefix or None, status=status, after=listed[-1].name if listed else None, max=PER_PAGE
    )


class BaseFlow(Adding):
    _why_closed = "members are added within its `with` block, and stored when that ends"

    def __init__(self, client: Any, prefix: str | None, name: str | None, keep: Duration | None) -> None:
        given = prefix if name is None else name
        if (prefix is None) == (name is None) or not isinstance(given, str):
            raise TypeError('give either a prefix for a new flow, as in flow("import"), or a name=')
        self._keep_ms = None if keep is None else milliseconds(keep)
        if self._keep_ms is not None and self._keep_ms <= 0:
            raise ValueError(f"keep must be more than 0, not {keep!r}")
        unique = f"{given}-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(4).hex()}"
        super().__init__(client, unique if name is None else name)
        self._is_ours = name is None
        """Whether its first block begins it."""
        self._first_block: Parts | None = None
        """The first that stored anything, or else the latest that tried."""
        self._may_be_empty = False

    def _open(self) -> None:
        if self._graph is not None:
            raise RuntimeError(f"the block of flow {self.name!r} is open already")
        self._graph = Graph()

    def _end(self, error: BaseException | None) -> "Sending | None":
        graph = self._close()
        self._may_be_empty = error is None and graph is None and self._first_block is None
        if error is not None or graph is None:
            return None
        first = (graph.work or graph.final_steps)[0].options
        if self._first_block and self._first_block.stored:
            return Sending(self.name, Parts(graph), first["queue"], is_whole_flow=False)
        self._first_block = Parts(graph, self._lifetime_ms(first.get("keep_ms")))
        return Sending(self.name, self._first_block, first["queue"], is_whole_flow=self._is_ours)

    def _lifetime_ms(self, own_ms: int | None) -> int | None:
        """What the first member needs in place of its own. A task's short `keep` was not meant for a flow."""
        wanted_ms = self._keep_ms or (max(own_ms, _DAY_MS) if own_ms else own_ms)
        return None if wanted_ms == own_ms else wanted_ms

    def _about(self, **more: object) -> Args:
        if self._graph and self._graph.size:
            raise RuntimeError(f"the members of flow {self.name!r} are stored only when its block ends")
        return to_wire(name=self.name, **more)

    def _excuse(self, error: NotFound) -> FlowInfo:
        """The daemon knows nothing of a flow whose block added nothing. Any other is not there."""
        if not self._may_be_empty:
            raise error
        return FlowInfo(self.name, "done", dict.fromkeys(_COUNTS, 0), None)

    @contextmanager
    def _unless_empty(self) -> Iterator[None]:
        try:
            yield
        except NotFound as error:
            self._excuse(error)

    def _patience(self, timeout: Duration | None) -> Patience:
        return Patience(timeout, self._client._settings.retry_for_s, f"flow {self.name!r} has not ended")

    def _ended(self, result: Args, patience: Patience) -> FlowInfo | None:
        if (info := flow_info(self.name, result)).status != "running":
            return info
        patience.not_yet(f"{info.counts['acked']} of its {info.counts['total']} members are acked")
        return None


def redrives(page: Args) -> Iterator[Args]:
    """For a page of dead members. It has no more than one request may name."""
    by_queue: dict[str, list[int]] = defaultdict(list)
    for member in page["messages"]:
        by_queue[member["queue"]].append(member["id"])
    return ({"queue": queue, "ids": ids} for queue, ids in by_queue.items())


class Sending:
    """One block on its way to the daemon."""

    def __init__(self, name: str, parts: Parts, first_queue: str, is_whole_flow: bool) -> None:
        self._name, self._parts = name, parts
        self._first_queue, self._is_whole_flow = first_queue, is_whole_flow
        self._plan: list[list[Span]] = []
        self.note_stored = parts.note_stored

    def requests(self, hello: Args) -> Iterator[Args]:
        self._plan = self._parts.plan(hello["limits"])
        if len(self._plan) > 1 and (tracer := _tracing.tracer):
            with suppress(TooLarge):  # Parts are filled to the brim, and would go without their trace.
                self._plan = self._parts.plan(hello["limits"], *tracer.room_for_trace())
        return self._parts.requests(self._plan)

    def after_failure(self, error: BaseException) -> list[Step]:
        """What ends a half-sent flow with the reason, and keeps its work from running in vain."""
        was_refused = isinstance(error, QdError) and not isinstance(error, OutcomeUnknown)
        if len(self._plan) < 2 or (was_refused and not self._parts.stored):
            return []
        news = f"only {self._parts.stored} of {self._parts.total} members are known to be stored"
        error.add_note(f"In flow {self._name!r}, {news}.")
        ended = {"outcome": "cancelled", "error": f"{news}: {error!r}"[:_ERROR_CHARS]}
        mark = (
            "put",
            {"queue": self._first_queue, "flow": self._name, "body": "", "ended": ended, "more": False},
        )
        return [mark, ("cancel_flow", {"name": self._name})] if self._is_whole_flow else [mark]

    @contextmanager
    def noting_refusal(self, failure: BaseException) -> Iterator[None]:
        try:
            yield
        except QdError as refusal:
            failure.add_note(f"A step of cancelling the rest failed, so check the flow: {refusal}")
