"""The tables of flows that are more than an index. Their rows are those of `qd.records.flows`."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, TypeVar

from qd.engine.tables.pages import Row
from qd.engine.tables.runs import ID_LIMIT
from qd.engine.tables.table import Table
from qd.records.flows import LEVEL_SHIFT, NO_MEMBERS, EdgeRow, FlowRow, MemberRow, NoticeRow, Stage, WaitRow

R = TypeVar("R", bound=Row)

_COUNTS_BYTES = 2 * 5 * len(NO_MEMBERS)


def rows_of_flow(table: Table[R], flow: int, *start: Any) -> Iterator[R]:
    """The table must not change meanwhile."""
    return takewhile(lambda row: row[0] == flow, table.starting_at((flow, *start)))


def first_of_flow(table: Table[R], flow: int, *start: Any) -> R | None:
    row = table.at_or_after((flow, *start)) if table.pages else None
    return row if row and row[0] == flow else None


def holding(table: Table[R], flow: int, id_: int) -> R | None:
    """For rows that begin with a flow, an id and a count."""
    row = table.before((flow, id_, ID_LIMIT))
    return row if row and row[0] == flow and id_ < row[1] + row[2] else None


class FlowTable(Table[FlowRow]):
    __slots__ = ()
    shape, named_rows = FlowRow, True

    def add(self, row: FlowRow) -> None:
        self.variable_bytes += self.variable_bytes_of(row)
        Table.add(self, row)

    def variable_bytes_of(self, row: FlowRow) -> int:
        return len(row.name.encode()) + len(row.first_queue.encode()) + _COUNTS_BYTES


class Waits(Table[WaitRow]):
    __slots__ = ()
    shape, named_rows = WaitRow, True


class Notices(Table[NoticeRow]):
    __slots__ = ()
    shape, named_rows = NoticeRow, True


class Members(Table[MemberRow]):
    """Neighbours that are alike share a row, so a batch takes a few however large it is."""

    __slots__ = ()
    shape, named_rows, text_column = MemberRow, True, MemberRow._fields.index("queue")

    def between(self, flow: int, first: int, end: int = ID_LIMIT) -> Iterator[MemberRow]:
        """The members with these ids. The table must not change meanwhile."""
        start = around.id if (around := holding(self, flow, first)) else first
        for row in rows_of_flow(self, flow, start):
            low, high = max(row.id, first), min(row.id + row.n, end)
            if low >= end:
                return
            yield row if high - low == row.n else _part(row, low, high, row.stage)

    def insert(self, row: MemberRow) -> None:
        flow, first, end = row.flow, row.id, row.id + row.n
        if (right := first_of_flow(self, flow, end)) and right.id == end and right[3:] == row[3:]:
            self.discard(right)
            end += right.n
        if (left := holding(self, flow, first - 1)) and left[3:] == row[3:]:
            self.update(left, _part(row, left.id, end, row.stage))
        else:
            self.add(_part(row, first, end, row.stage))

    def restage(self, flow: int, id_: int, end: int, stage: int) -> list[MemberRow]:
        """All but the done. Return those that have changed, as they were."""
        changed = []
        while id_ < end:
            if (row := holding(self, flow, id_)) is None:
                id_ += 1  # Only a repair can lack one.
                continue
            stop = min(end, row.id + row.n)
            if stage != row.stage < Stage.ACKED:
                changed.append(self.restage_part(row, id_, stop, stage))
            id_ = stop
        return changed

    def restage_part(self, row: MemberRow, first: int, end: int, stage: int) -> MemberRow:
        """Return that part as it was."""
        rest = _part(row, end, row.id + row.n, row.stage) if end < row.id + row.n else None
        if row.id < first:
            self.update(row, _part(row, row.id, first, row.stage))
            if rest:
                self.add(rest)
        elif rest:
            self.update(row, rest)
        else:
            self.discard(row)
        self.insert(_part(row, first, end, stage))
        return _part(row, first, end, row.stage)


def _part(row: MemberRow, first: int, end: int, stage: int) -> MemberRow:
    return tuple.__new__(MemberRow, (row.flow, first, end - first, stage, row.is_final_step, row.queue))


class Edges(Table[tuple[int, int, int]]):
    """Who waits for whom. A span of inputs is cut into *blocks*, whose sizes are powers of two.

    So 100,000 consecutive inputs take some twenty rows, and the dependants of an id are found with one lookup
    for each size, without meeting any other edge.
    """

    __slots__ = ()
    shape = EdgeRow

    def connect(self, flow: int, first: int, n: int, dependant: int) -> int:
        """Return a bit for each level that was used."""
        levels = 0
        while n:
            level = min((first & -first).bit_length(), n.bit_length()) - 1
            self.add((flow, _block_of(first, level), dependant))
            first, n, levels = first + (1 << level), n - (1 << level), levels | 1 << level
        return levels


def _block_of(id_: int, level: int) -> int:
    return level << LEVEL_SHIFT | id_ >> level


def blocks_over(first: int, n: int, levels: int) -> Iterator[tuple[int, int]]:
    """The lowest and the highest block of each level that have any of these ids."""
    for level in range(levels.bit_length()):
        if levels >> level & 1:
            yield _block_of(first, level), _block_of(first + n - 1, level)


def overlap(block: int, first: int, n: int) -> int:
    """How many of these ids a block has."""
    level, index = divmod(block, 1 << LEVEL_SHIFT)
    return min(first + n, (index + 1) << level) - max(first, index << level)
