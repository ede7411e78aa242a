"""The done messages of one queue: those that have ended, and are kept until they lapse.

They have indexes of their own, so no work on live messages meets one, and a purge drops them all at once.
A member of a flow stays until its flow is forgotten. The rest are *ordinary*, and only they lapse.
"""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

from qd.engine.tables.alarms import NEVER
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.schema import DONE, HISTORY_COUNTERS, HISTORY_INDEXES, STATES

_INDEX_TYPES = {index.attribute: table_of(index.row) for index in HISTORY_INDEXES.values()}


def _digest(key: str) -> int:
    """The run has the key itself, which would double the memory that it takes if the index had it too."""
    return int.from_bytes(blake2b(key.encode(), digest_size=5).digest())


class DoneTable(RunTable):
    """Its pages are many and seldom read, so it pays to compress them."""

    __slots__ = ()
    deflates = True

    def add(self, row: Run) -> None:
        self.count += row.n
        self.size += row.size
        self.variable_bytes += row.variable_bytes
        self.append(row)


class History:
    __slots__ = (*_INDEX_TYPES, *HISTORY_COUNTERS.values(), "rests_until", "runs")

    places: Table[tuple[int, int, int]]
    lapses: Table[tuple[int, int]]
    keys: Table[tuple[int, int]]
    behind_members: Table[tuple[int]]
    next_place: int
    result_bytes: int
    members: int
    member_bytes: int

    def __init__(self, pool: Pool) -> None:
        self.runs = DoneTable(pool)
        """In the order in which they ended."""
        self.rests_until = 0
        """When the next batch may lapse. Not in the log."""
        for attribute, index_type in _INDEX_TYPES.items():
            setattr(self, attribute, index_type(pool))
        for attribute in HISTORY_COUNTERS.values():
            setattr(self, attribute, 0)

    @property
    def size(self) -> int:
        return self.runs.size + self.result_bytes

    @property
    def ordinary_count(self) -> int:
        return self.runs.count - self.members

    def oldest_ordinary(self) -> Run:
        first = self.runs.first()
        return self._run_at(self.behind_members.firsts[0][0]) if first.flow else first

    def expendable_member(self) -> Run | None:
        """The last to end, if it has no result. On a full disk no ack can store one."""
        last = self.runs.before((ID_LIMIT,))
        return last if last and last.flow and not last.result else None

    @property
    def next_lapse(self) -> int:
        return max(self.lapses.firsts[0][0], self.rests_until) if self.lapses.pages else NEVER

    def stored_tables(self) -> Iterator[tuple[str | None, Table[Any]]]:
        yield STATES[DONE].table, self.runs
        for name, index in HISTORY_INDEXES.items():
            yield name, getattr(self, index.attribute)

    def add(self, run: Run) -> None:
        place = run.place
        self.runs.add(run)
        self.places.append((run.id, place, run.n))
        if run.flow:
            self._count_members(run, 1)
        else:
            self.lapses.append((run.ended_at + run.keep_ms, place))
            if self.members:
                self.behind_members.append((place,))
        if run.key:
            self.keys.add((_digest(run.key), run.id))
        if run.result:
            self.result_bytes += run.result_bytes
        if place >= self.next_place:
            self.next_place = place + run.n

    def _count_members(self, run: Run, sign: int) -> None:
        self.members += sign * run.n
        self.member_bytes += sign * (run.size + run.result_bytes)

    def remove(self, run: Run) -> None:
        self.runs.remove(run)
        if run.flow:
            self._count_members(run, -1)
        else:
            self.lapses.discard((run.ended_at + run.keep_ms, run.place))
        self._unindex(run)

    def remove_lapsed(self, at: int) -> Run | None:
        """The run that lapses first, if its time is up."""
        lapses, runs = self.lapses, self.runs
        lapses_at, place = lapses.firsts[0] if lapses.pages else (NEVER, 0)
        if lapses_at > at:
            return None
        lapses.rows_of(lapses.pages[0])
        lapses.replace_at(0, 0, None)
        if place == runs.firsts[0][0]:
            run = runs.remove_first(runs.count)
        else:
            runs.remove(run := self._run_at(place))
        self._unindex(run)
        return run

    def _unindex(self, run: Run) -> None:
        self.places.discard((run.id, run.place, run.n))
        if self.behind_members.pages and not run.flow:
            self.behind_members.discard((run.place,))
        if run.key:
            self.keys.discard((_digest(run.key), run.id))
        if run.result:
            self.result_bytes -= run.result_bytes

    def amend(self, old: Run, new: Run) -> None:
        """Replace a run by one that differs in nothing that an index holds."""
        self.runs.remove(old)
        self.runs.add(new)
        self.result_bytes += new.result_bytes - old.result_bytes
        if new.flow:
            self._count_members(old, -1)
            self._count_members(new, 1)

    def cut(self, run: Run, first: int, n: int) -> Run:
        """Take up to `n` messages, from id `first`, out of a run."""
        part, left = run.carve(first, n)
        self.remove(run)
        for other in left:
            self.add(other)
        return part

    def find(self, id_: int) -> Run | None:
        """The run that holds a message."""
        row = self.places.find(id_) or self.places.before((id_,))
        return self._run_at(row[1]) if row and id_ < row[0] + row[2] else None

    def first_from(self, id_: int) -> Run | None:
        """The first run, by id, that begins at `id_` or later."""
        row = self.places.at_or_after((id_,))
        return self._run_at(row[1]) if row else None

    def last_put_with(self, key: str) -> Run | None:
        digest, below = _digest(key), ID_LIMIT
        while (row := self.keys.before((digest, below))) and row[0] == digest:
            if (run := self.find(below := row[1])) and run.key == key:
                return run
        return None

    def from_id(self, id_: int) -> Iterator[Run]:
        """The messages from `id_` on, by id."""
        if (first := self.find(id_)) and first.id < id_:
            yield first.split(id_ - first.id)[1]
        for _, place, _ in self.places.starting_at((id_,)):
            yield self._run_at(place)

    def _run_at(self, place: int) -> Run:
        run = self.runs.find(place)
        assert run is not None
        return run
