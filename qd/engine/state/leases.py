"""The leased messages of one queue."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from qd.engine.tables.runs import Run, Span
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.schema import OUTGOING_MS

by_id = attrgetter("id")
# Beyond this many open leases each is indexed as it is made, so that no lookup has a long catching up.
_MOST_UNINDEXED = 1024
RUNS_IN_ROW = 64
"""A checkpoint stores a lease with more runs in several rows."""
# The most that these take in a checkpoint, beside their parts of no fixed size.
_LEASE_BYTES = 32
_RUN_BYTES = 134
_KEPT_RUN_BYTES = 162


class _Leasing(NamedTuple):
    id: int
    n: int
    lease: int


_LeasesById = table_of(_Leasing)


@dataclass(slots=True, eq=False)
class Lease:
    id: int
    queue: str
    lease_ms: int
    holder: str
    transient: bool
    """Whether it ends with the process, as in embedded use."""
    runs: list[Run]
    """By id. Each keeps the place that it had, to return to."""
    footprint: int = 0
    """Once it has been measured."""

    @property
    def is_outgoing(self) -> bool:
        return self.lease_ms == OUTGOING_MS

    def run_with(self, id_: int) -> Run | None:
        index = bisect_right(self.runs, id_, key=by_id) - 1
        return self.runs[index] if index >= 0 and id_ < self.runs[index].id + self.runs[index].n else None

    def parts(self, spans: list[Span]) -> list[Run] | None:
        """The messages in `spans`, or None unless it holds them all."""
        parts = []
        for first, n in spans:
            while n:
                if (run := self.run_with(first)) is None:
                    return None
                part = run.carve(first, n)[0]
                parts.append(part)
                first, n = first + part.n, n - part.n
        return parts


class Leased:
    """Most leases are settled before anyone searches or measures them, so both are done lazily."""

    __slots__ = ("_footprint", "_index", "_indexed_up_to", "count", "leases", "on_change", "outgoing")

    def __init__(self, pool: Pool) -> None:
        self.leases: dict[int, Lease] = {}
        """In the order of their ids."""
        self.count = 0
        self.outgoing: Lease | None = None
        """The one that a forwarder holds."""
        self.on_change: Callable[[str, int], None] | None = None
        """Told by how much the number of a tenant's leased messages changes."""
        self._index: Table[tuple[int, int, int]] = _LeasesById(pool)
        self._indexed_up_to = self._footprint = 0

    def open(self, lease: Lease, count: int) -> None:
        self.leases[lease.id] = lease
        self.count += count
        if lease.lease_ms == OUTGOING_MS:
            self.outgoing = lease
        if self.on_change:
            self._report(lease.runs, 1)
        if len(self.leases) > _MOST_UNINDEXED:
            self._catch_up()

    def _report(self, runs: list[Run], sign: int) -> None:
        for run in runs:
            if run.tenant and self.on_change:
                self.on_change(run.tenant, sign * run.n)

    def open_out_of_order(self, lease: Lease) -> None:
        self._catch_up()
        self.leases[lease.id] = lease
        self.count += sum([run.n for run in lease.runs])
        self._add_to_index(lease)

    def close(self, lease: Lease) -> list[Run]:
        del self.leases[lease.id]
        if lease is self.outgoing:
            self.outgoing = None
        if lease.footprint:
            self._footprint -= lease.footprint
        for run in lease.runs:
            self.count -= run.n
            if lease.id <= self._indexed_up_to:
                self._index.discard((run.id, run.n, lease.id))
        if self.on_change:
            self._report(lease.runs, -1)
        return lease.runs

    def replace(self, lease: Lease, old: Run, new: list[Run]) -> None:
        index = bisect_right(lease.runs, old.id, key=by_id) - 1
        lease.runs[index : index + 1] = new
        self.count += sum([run.n for run in new]) - old.n
        if self.on_change:
            self._report(new, 1)
            self._report([old], -1)
        if lease.id <= self._indexed_up_to:
            self._index.discard((old.id, old.n, lease.id))
            for run in new:
                self._index.add((run.id, run.n, lease.id))
        if lease.footprint:
            change = _footprint_of(lease, new) - _footprint_of(lease, [old])
            lease.footprint += change
            self._footprint += change
        if not lease.runs:
            self.close(lease)

    def footprint(self) -> int:
        """The most that the leases take in a checkpoint."""
        for lease in takewhile(lambda lease: not lease.footprint, reversed(self.leases.values())):
            lease.footprint = _footprint_of(lease, lease.runs)
            self._footprint += lease.footprint
        return self._footprint

    def find(self, id_: int) -> tuple[Lease, Run] | None:
        if not self.leases:
            return None
        self._catch_up()
        row = self._index.before((id_ + 1,))
        return self._resolve(row) if row is not None and id_ < row[0] + row[1] else None

    def from_id(self, id_: int) -> Iterator[tuple[Lease, Run]]:
        """Runs that begin at `id_` or later."""
        self._catch_up()
        return map(self._resolve, self._index.starting_at((id_,)))

    def from_offset(self, offset: int) -> Iterator[tuple[Lease, Run]]:
        self._catch_up()
        for row in self._index.starting_at():
            if offset < row[1]:
                lease, run = self._resolve(row)
                yield lease, run.split(offset)[1] if offset > 0 else run
            offset -= row[1]

    def _resolve(self, row: tuple[int, int, int]) -> tuple[Lease, Run]:
        lease = self.leases[row[2]]
        run = lease.run_with(row[0])
        assert run is not None
        return lease, run

    def _catch_up(self) -> None:
        known = self._indexed_up_to
        for lease in takewhile(lambda lease: lease.id > known, reversed(self.leases.values())):
            self._add_to_index(lease)

    def _add_to_index(self, lease: Lease) -> None:
        self._indexed_up_to = max(self._indexed_up_to, lease.id)
        for run in lease.runs:
            self._index.add((run.id, run.n, lease.id))


def _footprint_of(lease: Lease, runs: list[Run]) -> int:
    rows = 1 + len(runs) // RUNS_IN_ROW
    own = rows * (_LEASE_BYTES + len(lease.holder.encode()))
    return own + sum([(_KEPT_RUN_BYTES if run.keep_ms else _RUN_BYTES) + run.variable_bytes for run in runs])
