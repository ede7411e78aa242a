"""What a put into a flow must meet, and the records that go with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from qd.engine.commands.consuming import ERROR_BYTES, checked_result_bytes, clipped_error, text_to_store
from qd.engine.commands.core import Engine, Headers, Result
from qd.engine.state.flow_drafts import DraftFlows
from qd.engine.state.joining import After
from qd.engine.tables.runs import spans_of
from qd.errors import NotYet, Refusal
from qd.records.flows import KEEP_MS
from qd.records.parcel import ATTACHMENT_OVERHEAD, Contents
from qd.records.schema import AS_ITS_FLOW

MOST_INPUTS = 100_000
"""In one request."""
_MOST_QUEUES = 1000
_WEIGHT_OF_INPUT = 16


def too_many_inputs() -> Refusal:
    why = f"the request names over {MOST_INPUTS} ids to wait for"
    return Refusal("too_large", f'{why}; split it, or use `after: "flow"`')


@dataclass(frozen=True, slots=True)
class Membership:
    """The options of a put that concern its flow."""

    flow: str
    after: Sequence[int] | str = ()
    after_ops: Sequence[int] | None = None
    needs: str = "success"
    ended: Result | None = None
    more: bool | None = None


def note_more(engine: Engine, terms: Membership) -> None:
    """After the put, even if that has stored nothing."""
    if terms.more is not None and engine.state.flows.look(terms.flow):
        engine.emit("expect", terms.flow, terms.more)


class Joining:
    """Making one refuses what the flow would not take."""

    def __init__(
        self, engine: Engine, queue: str, terms: Membership, earlier: Sequence[Result] | None
    ) -> None:
        self._engine, self._queue, self._terms, self._name = engine, queue, terms, terms.flow
        flows = engine.state.flows
        self._draft = flows if isinstance(flows, DraftFlows) else DraftFlows(flows)
        self._flow = flow = self._draft.look(terms.flow)
        if flow and flow.is_forgotten:
            raise NotYet
        if flow and flow.is_cancelled:
            raise Refusal("flow_cancelled", f"flow {terms.flow!r} was cancelled, and takes no more members")
        self._after = self._checked_after(earlier)

    def _checked_after(self, earlier: Sequence[Result] | None) -> After:
        after, positions = self._terms.after, self._terms.after_ops
        if isinstance(after, str):
            return after
        if not after and positions is None:
            return None
        if positions is not None and earlier is None:
            raise Refusal("bad_request", "`after_ops` names steps of an `atomic`; outside one, use `after`")
        lists = [after, *[(earlier or ())[it]["ids"] for it in positions or ()]]
        request, named = self._draft.drafts[0], sum([len(it) or 1 for it in lists[1:]]) + len(after)
        request.named += named
        if request.named > MOST_INPUTS:
            raise too_many_inputs()
        self._engine.batch.weight += named * _WEIGHT_OF_INPUT
        ids = list(dict.fromkeys(chain(*lists)))
        if (stray := self._first_stray(ids)) is not None:
            raise Refusal("not_found", f"`after` names {stray}, which is no member of flow {self._name!r}")
        return spans_of(ids) or None

    def _first_stray(self, ids: Iterable[int]) -> int | None:
        unknown = set(ids)
        for draft in self._draft.drafts:
            unknown = unknown.difference(draft.members_known.get(self._name, ()))
        members, number = self._draft.real.members, self._flow.number if self._flow else 0
        for first, n in spans_of(sorted(unknown)):
            id_ = first
            for _, start, count, _, _, _ in members.between(number, first, first + n):
                id_ += count if start == id_ else 0
            if id_ < first + n:
                return id_
        self._draft.members_known.setdefault(self._name, set()).update(unknown)
        return None

    def check_holder(self, id_: int) -> None:
        """Of its key. Otherwise the flow would seem to have a member that it lacks."""
        if self._first_stray([id_]) is not None:
            why = f"the key is held by message {id_}, which is no member of flow {self._name!r}"
            raise Refusal("bad_request", f"{why}; use another key")

    def _check_queue(self) -> None:
        flow, draft = self._flow, self._draft
        if flow and not draft.spans(flow, self._queue) and draft.queue_count(flow) >= _MOST_QUEUES:
            raise Refusal("too_large", f"flow {self._name!r} already spans {_MOST_QUEUES} queues, its limit")

    def with_flow(self, options: Result | None) -> Result:
        return {"keep_ms": AS_ITS_FLOW, **(options or {}), "flow": self._name}

    def join(self, count: int, options: Result) -> None:
        """Directly before the put, which nothing else can refuse."""
        self._check_queue()
        engine, first = self._engine, self._engine.state.next_id
        engine.start_if_new(self._queue)
        number = self._flow.number if self._flow else first
        keep_ms = KEEP_MS if options["keep_ms"] == AS_ITS_FLOW else options["keep_ms"]
        terms = keep_ms, self._after, self._terms.needs == "end"
        record = "join", self._name, number, self._queue, first, count, engine.wall, *terms
        engine.emit_large(record, 1 + (0 if isinstance(self._after, str) else len(self._after or ())))

    def put_ended(
        self, ended: Result, contents: Contents, headers: Headers, options: Result, size: int
    ) -> Result:
        """`size` is the most that its parcel takes."""
        engine, id_, wall = self._engine, self._engine.state.next_id, self._engine.wall
        size += checked_result_bytes(engine, ended.get("result", "")) + ERROR_BYTES + 2 * ATTACHMENT_OVERHEAD
        engine.require_room(size)
        self.join(1, options)
        stored = engine.batch.add_parcel((self._queue, id_, wall, headers), contents)
        result = engine.batch.add_attachment(ended["result"]) if "result" in ended else None
        error = text_to_store(engine, clipped_error(ended["error"])) if ended.get("error") else None
        engine.emit("put_ended", self._queue, id_, wall, stored, options, ended["outcome"], result, error)
        return {"ids": [id_]}
