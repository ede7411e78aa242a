"""Pages of the members of a flow. They have no bodies, so only results and long texts are read from disk."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.flows import Flow, Flows
from qd.engine.state.state import State
from qd.engine.tables.flows import holding, rows_of_flow
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.errors import NoRoom
from qd.records.flows import STAGE_NAMES, MemberRow, Stage
from qd.records.schema import PROGRESS

MEMBER_FILTERS = {
    **{STAGE_NAMES[stage]: range(stage, stage + 1) for stage in range(Stage.CANCELLED)},
    "cancelled": range(Stage.CANCELLED, len(STAGE_NAMES)),
    "done": range(Stage.ACKED, len(STAGE_NAMES)),
}
"""The stages that each `state` stands for."""

_MOST_ROWS = 20_000
_MOST_LOOKUPS = 2000
_MOST_BYTES = 4 << 20
_FIELD_BYTES = 192
_ID_BYTES = 9
_WEIGHT_OF_ROW = 64
_WEIGHT_OF_LOOKUP = 512

Found = tuple[int, MemberRow | None]
"""The cursor that leads to some members, and those, unless they are passed over."""


class Selection(NamedTuple):
    """Which members to list."""

    state: str | None = None
    queue: str | None = None
    cursor: int = 0
    last_id: int = ID_LIMIT

    def among(self, flows: Flows, flow: Flow) -> Iterator[Found]:
        stages = MEMBER_FILTERS[self.state] if self.state else range(len(STAGE_NAMES))
        if any(flow.counts[stages.start : stages.stop]):
            for row in flows.members.between(flow.number, self.cursor, self.last_id + 1):
                yield row.id, row if row.stage in stages and self.queue in (None, row.queue) else None


def members(engine: Engine, flow: Flow, result: Result, which: Selection, most: int, previews: bool) -> Fetch:
    page = _Page(engine, flow, result, most, with_inputs=not previews, with_output=not previews)
    return page.of(which.among(engine.state.flows, flow))


def spans(engine: Engine, flow: Flow, which: Selection, most: int) -> Result:
    listed: list[Result] = []
    room = _room_of(engine)
    for seen, (cursor, row) in enumerate(which.among(engine.state.flows, flow)):
        engine.batch.weight += _WEIGHT_OF_ROW
        room -= _FIELD_BYTES + len(row.queue.encode()) if row else 0
        if seen == _MOST_ROWS or (row and listed and (room < 0 or len(listed) == min(most, _MOST_LOOKUPS))):
            return {"spans": listed, "cursor": cursor}
        if row:
            listed.append({"id": row.id, "count": row.n} | _place_of(row.queue, row.stage))
    return {"spans": listed, "cursor": None}


def _room_of(engine: Engine) -> int:
    return min(_MOST_BYTES, engine.limits.frame // 2)


def inputs(engine: Engine, flow: Flow, id_: int, cursor: int, most: int) -> Fetch:
    page = _Page(engine, flow, {}, most, with_inputs=False, with_output=True)
    return page.of(_inputs(engine.state.flows, flow, id_, cursor))


def _inputs(flows: Flows, flow: Flow, id_: int, cursor: int) -> Iterator[Found]:
    """The cursor is an id for `after: "flow"`, and otherwise an offset into `after`."""
    if (wait := holding(flows.waits, flow.number, id_)) is None:
        return
    number, dependant = wait.flow, wait.id
    if wait.work_below:
        for row in flows.members.between(number, cursor, wait.work_below):
            yield row.id, None if row.is_final_step else row
        return
    around = flows.inputs.before((number, dependant, cursor + 1)) if cursor else None
    start = around[2] if around and around[:2] == (number, dependant) else 0
    for _, owner, offset, first, n in rows_of_flow(flows.inputs, number, dependant, start):
        if owner != dependant:
            return
        for row in flows.members.between(number, first + max(0, cursor - offset), first + n):
            yield offset + row.id - first, row


class _Page:
    def __init__(
        self, engine: Engine, flow: Flow, result: Result, most: int, with_inputs: bool, with_output: bool
    ) -> None:
        """A member's *output* is its result and its progress."""
        self._engine, self._flow, self._most = engine, flow, most
        self._with_inputs, self._with_output = with_inputs, with_output
        self._messages: list[Result] = []
        self._notes: list[Result] = []
        self._fetch = Fetch(result | {"messages": self._messages}, "", [], notes=self._notes, told_bytes=1)
        self._room, self._lookups = _room_of(engine), 0
        self._latest_wait: tuple[int, Result] = 0, {}

    def of(self, found: Iterable[Found]) -> Fetch:
        cursor = None
        for seen, (mark, member) in enumerate(found):
            self._engine.batch.weight += _WEIGHT_OF_ROW
            shown = self._add(member) if member and seen < _MOST_ROWS else 0
            if seen == _MOST_ROWS or (member and shown < member.n):
                cursor = mark + shown
                break
        if self._fetch.told_bytes > self._engine.reply_room:
            raise NoRoom(self._fetch.told_bytes)
        self._fetch.result["cursor"] = cursor
        return self._fetch

    def _add(self, member: MemberRow) -> int:
        """Return how many of them fit. The very first always does."""
        _, first, n, stage, _, queue = member
        id_, fetch, messages = first, self._fetch, self._messages
        while id_ < first + n and len(messages) < self._most and self._lookups < _MOST_LOOKUPS:
            self._lookups += 1
            self._engine.batch.weight += _WEIGHT_OF_LOOKUP
            run = _run_from(self._engine.state, self._flow, queue, id_)
            if run and not self._with_output:
                run = run.replace(result=None).with_fact(PROGRESS, None)
            fields = _fields_of(queue, stage, run) | self._wait_of(id_)
            size = _FIELD_BYTES + len(queue.encode()) + _ID_BYTES * len(fields.get("after", ()))
            size += run.text_bytes if run else 0
            for _ in range(min(run.n if run else 1, first + n - id_, self._most - len(messages))):
                if messages and fetch.told_bytes + size > self._room:
                    return id_ - first
                messages.append({"id": id_} | fields)
                if run and run.attachments(of_failures=False):
                    fetch.runs.append(run)
                    self._notes.append(messages[-1])
                fetch.told_bytes, id_ = fetch.told_bytes + size, id_ + 1
        return id_ - first

    def _wait_of(self, id_: int) -> Result:
        flows = self._engine.state.flows
        if not (wait := holding(flows.waits, self._flow.number, id_) if self._with_inputs else None):
            return {}
        if self._latest_wait[0] != wait.id:
            spans = flows.inputs_of(self._flow, wait.id)
            ids = [it for first, n in spans for it in range(first, first + n)]
            after = "flow" if wait.work_below else ids
            self._latest_wait = wait.id, {"after": after, "needs": "end" if wait.needs_end else "success"}
        return self._latest_wait[1]


def _run_from(state: State, flow: Flow, name: str, id_: int) -> Run | None:
    """The rest of the run that holds a member, unless that is gone."""
    found = queue.find_even_done(id_) if (queue := state.queues.get(name)) else None
    return found.run.carve(id_, ID_LIMIT, step=0)[0] if found and found.run.flow == flow.name else None


def _place_of(queue: str, stage: int) -> Result:
    if stage >= Stage.ACKED:
        return {"queue": queue, "state": "done", "outcome": STAGE_NAMES[stage]}
    return {"queue": queue, "state": STAGE_NAMES[stage]}


def _fields_of(queue: str, stage: int, run: Run | None) -> Result:
    fields = _place_of(queue, stage)
    if run is None:
        return fields | ({"result_lost": True} if stage == Stage.ACKED else {})
    fields["attempt"] = run.attempt + (stage == Stage.LEASED)
    told = {"error": run.error, "taken_at_ms": run.taken_at, "ended_at_ms": run.ended_at}
    fields |= {name: value for name, value in told.items() if value}
    return fields if run.fact(PROGRESS) is None else fields | {PROGRESS: run.fact(PROGRESS)}
