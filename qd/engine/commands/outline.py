"""The graph of a flow, folded into few enough *steps* to draw.

A step is all the members of one queue between two ids, so `flow` can list exactly those. Members are met by
id, and so after their inputs. Each joins the latest step of its queue, unless it waits for that step or a
later one. A queue that would have many steps, as that of a long chain, has one, which waits for itself.
"""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from qd.engine.commands.core import Engine, Result
from qd.engine.state.flows import Flow
from qd.engine.tables.flows import first_of_flow, holding, rows_of_flow
from qd.engine.tables.runs import ID_LIMIT, Span
from qd.records.flows import NO_MEMBERS, STAGE_NAMES, MemberRow, Stage, WaitRow

_MOST_UNFOLDED = 30
"""In a flow of so many members, each is a step."""
_STEPS_OF_QUEUE = 8
"""Once a queue has so many, they are merged."""
_MOST_ROWS = 1_000_000
_MOST_BYTES = 1 << 20
_STEP_BYTES = 192
_EDGE_BYTES = 5
_ROWS_AT_ONCE = 64
_ROWS_OF_LOOKUP = 2
_WEIGHT_OF_ROW = 64


@dataclass(slots=True, eq=False)
class _Step:
    position: int
    queue: str
    id: int
    last_id: int = 0
    counts: list[int] = field(default_factory=lambda: list(NO_MEMBERS))
    after: set[int] = field(default_factory=set)
    after_flow: bool = False
    is_final: bool = True

    def absorb(self, later: "_Step") -> None:
        self.last_id = later.last_id
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, later.counts, strict=True)]
        self.after |= later.after
        self.after_flow |= later.after_flow
        self.is_final &= later.is_final


_id_of = attrgetter("id")


class Outline:
    """Made in slices, between which the flow goes on. Each member counts once, as it was when it was met."""

    def __init__(self, engine: Engine, flow: Flow) -> None:
        self._engine, self._flows = engine, engine.state.flows
        self._number, self._end = flow.number, flow.next_id
        self._is_unfolded = sum(flow.counts) <= _MOST_UNFOLDED
        self._steps: list[_Step] = []
        self._of_queue: dict[str, list[_Step]] = {}
        self._rows_read = 0
        self._room = min(_MOST_BYTES, engine.limits.frame // 2)

    def slices(self) -> Generator[None, None, Result]:
        """It yields wherever other requests should have a turn."""
        charged = 0
        for _ in self._walk():
            if self._rows_read > _MOST_ROWS or self._room < 0:
                return {"steps": self._listed(), "partial": True}
            if self._rows_read - charged >= self._engine.tuning.flow_rows:
                self._engine.batch.weight += _WEIGHT_OF_ROW * (self._rows_read - charged)
                charged = self._rows_read
                yield
        return {"steps": self._listed()}

    def _walk(self) -> Iterator[None]:
        """It yields after each small piece of work."""
        for row in self._members(0, self._end):
            first, end = row.id, row.id + row.n
            while first < end:
                yield
                wait, stop = self._put_from(first, first + 1 if self._is_unfolded else end)
                inputs: set[int] = set()
                for input_id, n in self._inputs(wait.id) if wait and not wait.work_below else ():
                    for members in self._members(input_id, input_id + n):
                        inputs.update(self._positions_of(members))
                        yield
                self._place(row, first, stop, inputs, after_flow=bool(wait and wait.work_below))
                first = stop

    def _members(self, first: int, end: int) -> Iterator[MemberRow]:
        """Unlike the table's own iterator, this one lasts through changes."""
        while first < end:
            rows = list(islice(self._flows.members.between(self._number, first, end), _ROWS_AT_ONCE))
            self._rows_read += _ROWS_OF_LOOKUP + len(rows)
            yield from rows
            first = rows[-1].id + rows[-1].n if len(rows) == _ROWS_AT_ONCE else end

    def _inputs(self, dependant: int) -> Iterator[Span]:
        offset = 0
        while row := next(rows_of_flow(self._flows.inputs, self._number, dependant, offset), None):
            _, owner, at, first, n = row
            if owner != dependant:
                return
            yield first, n
            offset = at + n

    def _put_from(self, first: int, end: int) -> tuple[WaitRow | None, int]:
        """What this member waits for, and the id up to which its neighbours wait for the same."""
        self._rows_read += 1
        if wait := holding(self._flows.waits, self._number, first):
            return wait, min(end, wait.id + wait.n)
        following = first_of_flow(self._flows.waits, self._number, first) if end > first + 1 else None
        return None, min(end, following.id if following else ID_LIMIT)

    def _positions_of(self, members: MemberRow) -> list[int]:
        steps = self._of_queue.get(members.queue, [])
        low, high = (bisect_right(steps, it, key=_id_of) for it in (members.id, members.id + members.n - 1))
        return [step.position for step in steps[max(0, low - 1) : high]]

    def _place(self, row: MemberRow, first: int, end: int, inputs: set[int], after_flow: bool) -> None:
        steps = self._of_queue.setdefault(row.queue, [])
        fits = (
            bool(steps)
            and max(inputs, default=-1) < steps[-1].position
            and (row.is_final_step, after_flow) == (steps[-1].is_final, steps[-1].after_flow)
        )
        if self._is_unfolded or (not fits and len(steps) < _STEPS_OF_QUEUE):
            steps.append(_Step(len(self._steps), row.queue, first))
            self._steps.append(steps[-1])
            self._room -= _STEP_BYTES + len(row.queue.encode())
        step = steps[-1]
        self._room -= _EDGE_BYTES * len(inputs - step.after)
        step.last_id = end - 1
        step.counts[min(row.stage, Stage.CANCELLED)] += end - first
        step.after |= inputs
        step.after_flow |= after_flow
        step.is_final &= row.is_final_step

    def _listed(self) -> list[Result]:
        kept: list[_Step] = []
        positions: list[int] = []
        for step in self._steps:
            first, *later = self._of_queue[step.queue]
            if step is not first and 1 + len(later) == _STEPS_OF_QUEUE and not self._is_unfolded:
                first.absorb(step)
                positions.append(positions[first.position])
            else:
                positions.append(len(kept))
                kept.append(step)
        return [_fields_of(step, sorted({positions[it] for it in step.after})) for step in kept]


def _fields_of(step: _Step, after: list[int]) -> Result:
    counts = {name: count for name, count in zip(STAGE_NAMES, step.counts, strict=False) if count}
    fields = {"queue": step.queue, "id": step.id, "last_id": step.last_id, "counts": counts, "after": after}
    flags = {"after_flow": step.after_flow, "final": step.is_final}
    return fields | {name: True for name, is_so in flags.items() if is_so}
