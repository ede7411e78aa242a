"""The schedules of one queue, and the index of their next times."""

from collections.abc import Iterator
from typing import Any

from qd.engine.tables.schedules import Schedule, ScheduleTable
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.schema import SCHEDULE_TIMES, SCHEDULES, ScheduleTimeRow

_Times = table_of(ScheduleTimeRow, "name")


class Schedules:
    __slots__ = ("_due", "count", "noticed_until", "paused", "rows", "size", "times")

    def __init__(self, pool: Pool) -> None:
        self.rows = ScheduleTable(pool)
        self.times: Table[tuple[int, str]] = _Times(pool)
        """Of those that are not paused."""
        self.count = self.paused = self.size = 0
        self.noticed_until = 0
        """Times up to this one are known to be due, and need no alarm. Not in the log."""
        self._due: dict[str, Schedule] = {}
        """Those that `due` has just given, since they are looked up again as they fire."""

    def find(self, name: str) -> Schedule | None:
        return self._due.get(name) or self.rows.find(name)

    def stored_tables(self) -> Iterator[tuple[str, Table[Any]]]:
        yield SCHEDULES, self.rows
        yield SCHEDULE_TIMES, self.times

    @property
    def earliest(self) -> int | None:
        return self.times.firsts[0][0] if self.times.pages else None

    @property
    def next_alarm(self) -> int | None:
        if (earliest := self.earliest) is None or earliest > self.noticed_until:
            return earliest
        later = self.times.at_or_after((self.noticed_until + 1,))
        return later[0] if later else None

    def has_due(self, wall: int) -> bool:
        return (earliest := self.earliest) is not None and earliest <= wall

    def due(self, wall: int) -> Iterator[Schedule]:
        """By time and name. Nothing may change meanwhile."""
        self._due = {}
        for at, name in self.times.starting_at():
            if at > wall:
                return
            row = self.rows.find(name)
            assert row
            self._due[name] = row
            yield row

    def add(self, row: Schedule) -> None:
        self.rows.add(row)
        self._count(row, 1)
        if not row.paused:
            self.times.add((row.next_at_ms, row.name))

    def remove(self, row: Schedule) -> None:
        self._due.pop(row.name, None)
        self.rows.discard(row)
        self._count(row, -1)
        if not row.paused:
            self.times.discard((row.next_at_ms, row.name))

    def _count(self, row: Schedule, sign: int) -> None:
        self.count += sign
        self.paused += sign * row.paused
        self.size += sign * row.length
