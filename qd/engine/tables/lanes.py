"""An index of the runs in one table, by tenant and then in the table's order.

Each tenant's rows run backwards. So its first run is seldom the first row of a page, which alone cannot be
removed while the page is closed. Otherwise, with many deep lanes, every delivery would open a page.
"""

from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.engine.tables.table import Pool, Table
from qd.records.schema import LaneRow

_MOST_HEADS = 1024
FRONT = -256 * ID_LIMIT
"""A place before that of any priority."""


class Lanes(Table[tuple[str, int, int]]):
    __slots__ = ("_heads", "heads_by_id")
    shape, text_column = LaneRow, 0

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._heads: dict[str, Run] = {}
        """First runs that were found lately. Reading ahead, planning a take and applying it need them."""
        self.heads_by_id: dict[int, Run] = {}

    def add_run(self, tenant: str, run: Run) -> None:
        self.add((tenant, -run.place, run.id))
        if (head := self._heads.get(tenant)) and head.place >= run.place:
            self.forget_head(head)

    def remove_run(self, tenant: str, run: Run) -> None:
        self.discard((tenant, -run.place, run.id))
        self.forget_head(run)

    def forget_head(self, run: Run) -> None:
        """For a run that changes."""
        if self.heads_by_id.pop(run.id, None):
            del self._heads[run.tenant or ""]

    def head(self, tenant: str, runs: RunTable) -> Run | None:
        if (run := self._heads.get(tenant)) is None and (run := self.first_from(tenant, FRONT, runs)):
            if len(self._heads) >= _MOST_HEADS:
                self.forget_head(next(iter(self._heads.values())))
            self._heads[tenant] = self.heads_by_id[run.id] = run
        return run

    def first_from(self, tenant: str, place: int, runs: RunTable) -> Run | None:
        return self._run_before((tenant, -place, ID_LIMIT), runs)

    def behind(self, tenant: str, run: Run, runs: RunTable) -> Run | None:
        return self._run_before((tenant, -run.place, run.id), runs)

    def _run_before(self, key: tuple[str, int, int], runs: RunTable) -> Run | None:
        row = self.last_alike_before(key)
        return runs.find(-row[1], (), row[2]) if row else None
