"""All flows: the stage of each member, and the work that a change of stage leaves for later.

A flow does not rely on its members' rows in their queues, which a purge or a delete may take away. Whatever
moves a member calls `mark`, which costs the same however many wait for it: at most it leaves a *notice*.
`settle` records then pass the notices along the edges, in slices. See `qd.engine.state.freeing`.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any

from qd.engine.tables.flows import (
    Edges,
    FlowTable,
    Members,
    Notices,
    Waits,
    first_of_flow,
    holding,
    rows_of_flow,
)
from qd.engine.tables.runs import Run, Span
from qd.engine.tables.table import Pool, Table, table_of
from qd.records import flows as stored
from qd.records.flows import ALL_FOR_END, ALL_FOR_SUCCESS, FLOW_TABLES, FlowRow, MemberRow, NoticeRow, Stage

_Names = table_of(stored.NameRow, "name")
_QueuesOfFlows = table_of(stored.QueueOfFlowRow, "queue")
_FlowsOfQueues = table_of(stored.FlowOfQueueRow, "queue")
_Inputs = table_of(stored.InputRow)
_Due = table_of(stored.DueRow)
_Busy = table_of(stored.BusyRow, "name")
_Lapses = table_of(stored.LapseRow)
_Sweeps = table_of(stored.SweepRow, "queue")
_fields_of = attrgetter(*FlowRow._fields)
_WAITING, _READY, _DELAYED, _LEASED, _DEAD, _ACKED, _CANCELLED = range(Stage.CANCELLED + 1)


def active_in(counts: Sequence[int]) -> int:
    return counts[_READY] + counts[_DELAYED] + counts[_LEASED]


def undone_in(counts: Sequence[int]) -> int:
    return sum(counts[:_ACKED])


class Flow:
    """A FlowRow that can be changed."""

    __slots__ = (*FlowRow._fields, "row")

    number: int
    name: str
    first_queue: str
    started_at: int
    keep_ms: int
    next_id: int
    queue_count: int
    levels: int
    awaited_for_success: bool
    awaited_for_end: bool
    next_notice: int
    is_busy: bool
    is_cancelled: bool
    is_forgotten: bool
    cursor: int
    lapses_at: int
    expects_more: bool

    def __init__(self, row: FlowRow) -> None:
        self.row = row
        """As the table has it."""
        for name, value in zip(row._fields, row, strict=True):
            setattr(self, name, value)
        self.counts, self.work_counts = list(row.counts), list(row.work_counts)

    def as_row(self) -> FlowRow:
        return FlowRow._make([tuple(it) if type(it) is list else it for it in _fields_of(self)])

    @property
    def status_by_counts(self) -> str:
        counts = self.counts
        if active_in(counts):
            return "running"
        if counts[_DEAD]:
            return "failed"
        if counts[_WAITING] or (self.expects_more and not self.is_cancelled):
            return "running"
        return "cancelled" if counts[_CANCELLED] or self.expects_more else "done"

    @property
    def has_done_its_work(self) -> bool:
        return not (undone_in(self.work_counts) or self.expects_more)

    @property
    def has_run_out_of_work(self) -> bool:
        """Whatever is left of it is dead or waiting."""
        return not (active_in(self.work_counts) or self.expects_more)

    @property
    def is_over(self) -> bool:
        return self.status_by_counts in ("done", "cancelled")


class Flows:
    def __init__(self, pool: Pool) -> None:
        self.rows, self.members = FlowTable(pool), Members(pool)
        self.waits, self.edges, self.notices = Waits(pool), Edges(pool), Notices(pool)
        self.names: Table[tuple[str, int]] = _Names(pool)
        self.queues: Table[tuple[int, str]] = _QueuesOfFlows(pool)
        self.by_queue: Table[tuple[str, int]] = _FlowsOfQueues(pool)
        self.inputs: Table[tuple[int, int, int, int, int]] = _Inputs(pool)
        self.due: Table[tuple[int, int]] = _Due(pool)
        self.busy: Table[tuple[int, str]] = _Busy(pool)
        self.lapses: Table[tuple[int, int]] = _Lapses(pool)
        self.sweeps: Table[tuple[str, int, int, int]] = _Sweeps(pool)
        self.count = self.running = self.failed = 0
        # The rest is derived.
        self.has_work = False
        """True if `busy` or `sweeps` may have a row."""
        self.known_failed: set[int] = set()
        """Numbers of failed flows. Those that a checkpoint brought are missing until somebody looks."""
        self.last_settled = 0
        self.in_hand: Flow | None = None
        """One that is being changed while others may be opened."""
        self._open: dict[str, Flow] = {}
        self._most_open = 2 * pool.capacity
        self._atomic_depth = 0
        self._to_review: dict[str, None] = {}

    def stored_tables(self) -> Iterator[tuple[str, Table[Any]]]:
        return ((label, getattr(self, attribute)) for label, attribute in FLOW_TABLES.items())

    def tables_of_graph(self) -> Sequence[Table[Any]]:
        """Those that say who waits for whom."""
        return self.waits, self.inputs, self.edges, self.notices, self.due

    # Flows.

    def look(self, name: str) -> Flow | None:
        """Only to read. It may be one that is being forgotten."""
        if flow := self._open.get(name):
            return flow
        named = self.names.find(name)
        return Flow(row) if named and (row := self.rows.find(named[1])) else None

    def get(self, name: str) -> Flow | None:
        """To change, until the next is got."""
        if (flow := self._open.get(name)) is None and (named := self.names.find(name)):
            self._keep_open(flow := Flow(self._row_of(named[1])))
        return flow

    def name_of(self, number: int) -> str:
        return self._row_of(number).name

    def _row_of(self, number: int) -> FlowRow:
        """Unlike `find`, this opens its page. Flows that began together tend to change together."""
        row = self.rows.at_or_after((number,))
        assert row
        return row

    def _keep_open(self, flow: Flow) -> None:
        if len(self._open) >= self._most_open:
            oldest = next(it for it in self._open.values() if it is not self.in_hand)
            self._write_back(self._open.pop(oldest.name))
        self._open[flow.name] = flow

    def _write_back(self, flow: Flow) -> None:
        if (row := flow.as_row()) != flow.row:
            self.rows.update(flow.row, row)

    def close_all(self) -> None:
        """Bring the table up to date."""
        while self._open:
            self._write_back(self._open.popitem()[1])

    def begin(self, row: FlowRow) -> Flow:
        self.rows.add(row)
        self.names.add((row.name, row.number))
        self.count += 1
        self._keep_open(flow := Flow(row))
        return flow

    def drop(self, flow: Flow) -> None:
        """Its other rows are gone."""
        self.rest(flow)
        self.rows.discard(flow.row)
        self.names.discard((flow.name, flow.number))
        del self._open[flow.name]

    def queues_of(self, flow: Flow) -> list[str]:
        if flow.queue_count == 1:
            return [flow.first_queue]
        return [queue for _, queue in rows_of_flow(self.queues, flow.number)]

    def spans(self, flow: Flow, queue: str) -> bool:
        if flow.queue_count < 2:
            return flow.queue_count == 1 and queue == flow.first_queue
        return first_of_flow(self.queues, flow.number, queue) == (flow.number, queue)

    def has_any_in(self, queue: str) -> bool:
        return self.by_queue.find(queue) is not None

    def is_cancelled(self, name: str) -> bool:
        flow = self.look(name)
        return bool(flow and flow.is_cancelled)

    def set_lapse(self, flow: Flow, at: int) -> None:
        """0 is never."""
        if flow.lapses_at:
            self.lapses.discard((flow.lapses_at, flow.number))
        if at:
            self.lapses.add((at, flow.number))
        flow.lapses_at = at

    def wake(self, flow: Flow) -> None:
        if not flow.is_busy:
            flow.is_busy = self.has_work = True
            self.busy.add((flow.number, flow.name))

    def rest(self, flow: Flow) -> None:
        flow.is_busy = False
        self.busy.discard((flow.number, flow.name))

    def sweep_later(self, queue: str, below: int) -> None:
        if earlier := self.sweeps.find(queue):
            self.sweeps.discard(earlier)
        self.sweeps.add((queue, below, 0, 0))
        self.has_work = True

    def tally(self, flow: Flow, change: int) -> None:
        """With -1 before its counts change, and 1 after."""
        if (status := flow.status_by_counts) == "running":
            self.running += change
        elif status == "failed":
            self.failed += change
            (self.known_failed.add if change > 0 else self.known_failed.discard)(flow.number)

    # Members.

    def add_members(
        self, flow: Flow, queue: str, first: int, n: int, stage: int, is_final_step: bool
    ) -> None:
        if not self.spans(flow, queue):
            self.queues.add((flow.number, queue))
            self.by_queue.add((queue, flow.number))
            flow.queue_count += 1
        self.members.insert(MemberRow(flow.number, first, n, stage, is_final_step, queue))
        self.set_lapse(flow, 0)
        self.tally(flow, -1)
        flow.next_id = max(flow.next_id, first + n)
        flow.counts[min(stage, _CANCELLED)] += n
        flow.work_counts[min(stage, _CANCELLED)] += 0 if is_final_step else n
        self.tally(flow, 1)

    def inputs_of(self, flow: Flow, dependant: int) -> Iterator[Span]:
        """In the order named."""
        rows = takewhile(lambda row: row[1] == dependant, rows_of_flow(self.inputs, flow.number, dependant))
        return ((first, n) for _, _, _, first, n in rows)

    def is_waiting(self, run: Run) -> bool:
        flow = self.get(run.flow or "")
        row = holding(self.members, flow.number, run.id) if flow else None
        return row is not None and row.stage == _WAITING

    def mark(self, name: str, first: int, n: int, stage: int) -> None:
        """These members have this stage now. That may be no news."""
        flow = self._open.get(name) or self.get(name)
        if flow and (changed := self.members.restage(flow.number, first, first + n, stage)):
            self._count(flow, changed, stage)

    def _count(self, flow: Flow, changed: Sequence[MemberRow], stage: int) -> None:
        counts, work_counts, counted_as = flow.counts, flow.work_counts, min(stage, _CANCELLED)
        self.tally(flow, -1)
        for _, id_, count, before, is_final_step, _ in changed:
            counts[before] -= count
            counts[counted_as] += count
            if not is_final_step:
                work_counts[before] -= count
                work_counts[counted_as] += count
            if flow.levels and (stage >= _DEAD or before >= _DEAD):
                self._leave_notice(flow, before, stage, id_, count)
        self.tally(flow, 1)
        if stage >= _DEAD:
            self.review(flow)

    def take_back_pop(self, name: str, id_: int) -> bool:
        """It has turned out to deliver nothing. Return whether the member is under way again."""
        flow = self.get(name)
        row = holding(self.members, flow.number, id_) if flow and not flow.is_forgotten else None
        if not (flow and row and row.stage == _ACKED):
            return False
        self.set_lapse(flow, 0)
        self._count(flow, [self.members.restage_part(row, id_, id_ + 1, _LEASED)], _LEASED)
        return True

    def begin_atomic(self) -> None:
        """Until it ends, no flow is taken to have run out of work."""
        self._atomic_depth += 1

    def end_atomic(self) -> None:
        self._atomic_depth -= 1
        if self._to_review and not self._atomic_depth:
            names, self._to_review = self._to_review, {}
            for flow in filter(None, map(self.get, names)):
                self.review(flow)

    def review(self, flow: Flow) -> None:
        """The work may have run out. Final steps get their notice now, before any more can join."""
        if self._atomic_depth:
            self._to_review[flow.name] = None
            return
        work_counts = flow.work_counts
        if flow.awaited_for_success and work_counts[_CANCELLED]:
            self.notify_final_steps(flow, ALL_FOR_SUCCESS, _CANCELLED)
        if active_in(work_counts):
            return
        if flow.has_done_its_work:
            if flow.awaited_for_success:
                self.notify_final_steps(flow, ALL_FOR_SUCCESS, _ACKED)
            if flow.awaited_for_end:
                self.notify_final_steps(flow, ALL_FOR_END, _ACKED)
        if flow.awaited_for_end or not active_in(flow.counts):
            self.wake(flow)

    def notify_final_steps(self, flow: Flow, block: int, stage: int) -> None:
        """Tell those of one block that the work, taken as one input, has come to this stage."""
        if block == ALL_FOR_END:
            flow.awaited_for_end = False
        else:
            flow.awaited_for_success = False
        self._leave_notice(flow, _READY, stage, 0, 0, block)

    def _leave_notice(self, flow: Flow, before: int, after: int, first: int, n: int, block: int = 0) -> None:
        if flow.is_cancelled:
            return
        notice = NoticeRow(flow.number, flow.next_notice, before, after, first, n, flow.next_id, block)
        last = self.notices.before(notice) if flow.is_busy and n else None
        # One that has not been begun can take in its neighbour, so each edge is followed once for both.
        if last and last == notice._replace(sequence=last.sequence, first=first - last.n, n=last.n):
            self.notices.update(last, last._replace(n=last.n + n))
        else:
            self.notices.append(notice)
            flow.next_notice += 1
        self.wake(flow)
