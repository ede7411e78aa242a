"""Where each message of a queue is, and the indexes that follow it.

- A run is in exactly one table, in a lease, or in the history. `link` and `unlink` keep the indexes exact.
- A run that has a tenant is never in `ready`: `link` and `unlink` take READY to mean TENANTED for it.
- Purge and redrive detach a whole table at once, and `tidy` records then work it off. Until they have,
  an index may name a message that is gone, so whoever follows one checks what it finds.

The tables and indexes are those that `qd.records.schema` declares.
"""

from dataclasses import dataclass
from typing import NamedTuple

from qd.engine.state.flows import Flows
from qd.engine.state.history import History
from qd.engine.state.leases import Lease, Leased
from qd.engine.state.tenants import Tenants
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.flows import STAGE_NAMES
from qd.records.schema import AFTER_LEASE, BLOCKED, DEAD, DONE, INDEXES, LEASED, READY, STATES, TENANTED

_INDEX_TYPES = {index.attribute: table_of(index.row, index.text) for index in INDEXES.values()}
STAGE_IN = {
    number: STAGE_NAMES.index(it.shown_as) for number, it in STATES.items() if it.shown_as in STAGE_NAMES
}
"""That of a member in each state."""


class Found(NamedTuple):
    state: int
    run: Run
    lease: Lease | None = None

    def carve(self, first: int, n: int) -> tuple[Run, list[Run]]:
        """As `Run.carve`. In a state that is sorted by time, all parts have the same place."""
        return self.run.carve(first, n, 0 if STATES[self.state].timed else 1)

    def only(self, id_: int) -> "Found":
        """The same, for one message of the run."""
        return self._replace(run=self.carve(id_, 1)[0])


@dataclass(slots=True)
class Detached:
    """A table whose runs are still to be forgotten after a purge, or made ready after a redrive."""

    runs: RunTable
    state: int
    decides_order: bool
    """Whether the order of the queue depends on the rest of it."""
    next_arrival: int = 0
    """Of a redrive, as is the next. Otherwise 0."""
    redriven_at: int = 0


class Placement:
    __slots__ = (*_INDEX_TYPES, "flows", "history", "leased", "ready", "tables", "tenanted", "tenants")

    locations: Table[tuple[int, int, int, int, tuple[int, ...]]]
    expiring: Table[tuple[int, int]]
    group_members: Table[tuple[str, int, int]]
    group_heads: Table[tuple[str, int]]
    keys: Table[tuple[str, int, int]]
    dead_keys: Table[tuple[str, int, int]]
    key_deadlines: Table[tuple[int, str]]
    follow_ups: Table[tuple[str, int]]
    receipts: Table[tuple[str, int, int, int]]

    def __init__(self, pool: Pool, flows: Flows) -> None:
        self.flows = flows
        self.tables = {
            number: RunTable(pool, step=0 if state.timed else 1)
            for number, state in STATES.items()
            if state.table and number != DONE
        }
        self.ready, self.tenanted = self.tables[READY], self.tables[TENANTED]
        self.leased = Leased(pool)
        self.tenants: Tenants | None = None
        """Once it has had one."""
        self.history: History | None = None
        """While it has done messages. No other attribute counts or names those."""
        for attribute, index_type in _INDEX_TYPES.items():
            setattr(self, attribute, index_type(pool))

    def ensure_tenants(self) -> Tenants:
        raise NotImplementedError

    def table_of(self, state: int) -> RunTable:
        """To read, for any state but leased."""
        if state != DONE:
            return self.tables[state]
        return self.history.runs if self.history else RunTable(self.ready.pool)

    def detach(self, state: int) -> RunTable:
        """Replace the table of a state with an empty one, and return it."""
        runs = self.tables[state]
        self.tables[state] = RunTable(runs.pool, runs.step)
        self.ready, self.tenanted = self.tables[READY], self.tables[TENANTED]
        return runs

    def clear_index(self, attribute: str) -> None:
        setattr(self, attribute, _INDEX_TYPES[attribute](self.ready.pool))

    def link(self, state: int, run: Run) -> None:
        if run.tenant:
            state = TENANTED if state == READY else state
            (self.tenants or self.ensure_tenants()).link(run.tenant, state, run)
        self.tables[state].add(run)
        if run.indexed:
            if state != TENANTED or not run.is_single_at_id:
                self.locations.add((run.id, run.n, state, run.place, run.sub_place))
            if run.expires_at and not run.attempt:
                self.expiring.add((run.expires_at, run.id))
            if state == BLOCKED and run.group:
                self.group_members.add((run.group, run.arrival, run.id))
            elif state == DEAD and run.key:
                self.dead_keys.add((run.key, run.place, run.id))
            elif run.place == AFTER_LEASE and run.key:
                self.follow_ups.add((run.key, run.id))
            if run.flow:
                self.flows.mark(run.flow, run.id, run.n, STAGE_IN[state])

    def unlink(self, state: int, run: Run) -> None:
        if run.tenant and state == READY:
            state = TENANTED
        self.tables[state].remove(run)
        if run.indexed:
            self.unindex(state, run)

    def unindex(self, state: int, run: Run) -> None:
        if state != TENANTED or not run.is_single_at_id:
            self.locations.discard((run.id, run.n, state, run.place, run.sub_place))
        if run.expires_at:
            self.expiring.discard((run.expires_at, run.id))
        if run.tenant and self.tenants:
            self.tenants.unlink(run.tenant, state, run)
        if state == BLOCKED and run.group:
            self.group_members.discard((run.group, run.arrival, run.id))
        elif state == DEAD and run.key:
            self.dead_keys.discard((run.key, run.place, run.id))
        elif run.place == AFTER_LEASE and run.key:
            self.follow_ups.discard((run.key, run.id))

    def location_of(self, id_: int) -> tuple[int, int, int, int, tuple[int, ...]] | None:
        """Of a message that `locations` lists, which may be in a detached table."""
        row = self.locations.find(id_) or self.locations.before((id_ + 1,)) if self.locations.pages else None
        return row if row is not None and id_ < row[0] + row[1] else None

    def find(self, id_: int) -> Found | None:
        """The run that holds a message, unless that is done."""
        if row := self.location_of(id_):
            first, _, state, place, sub_place = row
            run = self.tables[state].find(place, sub_place, first)
            return Found(state, run) if run else None
        if self.tenanted.pages and (run := self.tenanted.find(id_, (), id_)):
            return Found(TENANTED, run)
        run = self.ready.before((id_, (), ID_LIMIT))
        if run is not None and run.id <= id_ < run.id + run.n:
            return Found(READY, run)
        held = self.leased.find(id_)
        return Found(LEASED, held[1], held[0]) if held else None

    def find_even_done(self, id_: int) -> Found | None:
        if (found := self.find(id_)) or not self.history:
            return found
        run = self.history.find(id_)
        return Found(DONE, run) if run else None

    def cut(self, found: Found, first: int, n: int) -> Run:
        """Take up to `n` messages, from id `first`, out of the run that was found."""
        state, run, lease = found
        part, left = found.carve(first, n)
        if lease:
            self.leased.replace(lease, run, left)
        else:
            self.unlink(state, run)
            for other in left:
                self.link(state, other)
        return part

    def keep_place(self, found: Found) -> None:
        """For the tenant of a run that is about to be cut, other than to be delivered."""
        if self.tenants and self.tenanted.pages and found.state in (READY, TENANTED):
            self.tenants.begin_turn(found.run, self.tables[found.state])

    def amend(self, found: Found, new: Run) -> None:
        """Replace a run by one that differs in nothing that an index holds."""
        if found.lease:
            self.leased.replace(found.lease, found.run, [new])
        elif self.history and found.state == DONE:
            self.history.amend(found.run, new)
        else:
            if self.tenants and found.state == TENANTED:
                self.tenants.indexes[TENANTED].forget_head(found.run)
            self.tables[found.state].remove(found.run)
            self.tables[found.state].add(new)
