"""One queue: where each message is, and the indexes that follow it.

- A run is in exactly one table, in a lease, or in the history. `link` and `unlink` keep the indexes exact.
- Of a group, only the head is ever ready, leased or backing off. The rest are blocked.
- A run that has a tenant is never in `ready`: `link` and `unlink` take READY to mean TENANTED for it.
- Purge and redrive detach a whole table at once, and `tidy` records then work it off. Until they have,
  an index may name a message that is gone, so whoever follows one checks what it finds.

The tables, indexes and counters are those that `qd.records.schema` declares.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from qd.engine.state.history import History
from qd.engine.state.leases import Lease, Leased
from qd.engine.state.rates import Bucket, burst_of
from qd.engine.state.tenants import Tenants
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.schema import (
    AFTER_LEASE,
    BLOCKED,
    COUNTERS,
    DEAD,
    DELAYED,
    DETACHED,
    DONE,
    INDEXES,
    LEASED,
    READY,
    STATES,
    TENANTED,
    DetachedRow,
)
from qd.settings.config import Settings

_DEFAULTS = Settings()
# Any other setting, and so any new one, takes a queue off the express way.
_HARMLESS_SETTINGS = {
    name: getattr(_DEFAULTS, name)
    for name in (
        *("lease_ms", "max_attempts", "backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms", "keep_ms"),
        *("tenant_concurrency", "tenant_rate_per_s", "rate_burst"),
    )
}
_INDEX_TYPES = {index.attribute: table_of(index.row, index.text) for index in INDEXES.values()}
_TIMED_STATES = [number for number, state in STATES.items() if state.timed]
_TIMED_INDEXES = [index.attribute for index in INDEXES.values() if index.timed]
_OUTLIVING_INDEXES = [index.attribute for index in INDEXES.values() if index.outlives_messages]


class Found(NamedTuple):
    state: int
    run: Run
    lease: Lease | None = None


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


class Queue:
    __slots__ = (
        *_INDEX_TYPES,
        *COUNTERS.values(),
        "active_at",
        "bucket",
        "configured",
        "detached",
        "history",
        "is_plain",
        "leased",
        "name",
        "ready",
        "redriving",
        "settings",
        "tables",
        "tenanted",
        "tenants",
    )

    locations: Table[tuple[int, int, int, int, tuple[int, ...]]]
    expiring: Table[tuple[int, int]]
    group_members: Table[tuple[str, int, int]]
    group_heads: Table[tuple[str, int]]
    keys: Table[tuple[str, int, int]]
    dead_keys: Table[tuple[str, int, int]]
    key_deadlines: Table[tuple[int, str]]
    follow_ups: Table[tuple[str, int]]
    size: int
    has_used_priorities: bool
    has_kept_messages: bool
    put_total: int
    done_total: int
    expired_total: int
    dead_total: int

    def __init__(self, name: str, pool: Pool) -> None:
        self.name = name
        self.settings = _DEFAULTS
        self.configured = False
        self.is_plain = True
        """Whether no rule of the queue can stand in the way of a put or a take. A tenant's may."""
        self.tables = {
            number: RunTable(pool, step=0 if state.timed else 1)
            for number, state in STATES.items()
            if state.table and number != DONE
        }
        self.ready, self.tenanted = self.tables[READY], self.tables[TENANTED]
        self.leased = Leased(pool)
        self.tenants: Tenants | None = None
        """Once it has had one."""
        self.bucket = Bucket()
        self.history: History | None = None
        """While it has done messages. No other attribute counts or names those."""
        for attribute, index_type in _INDEX_TYPES.items():
            setattr(self, attribute, index_type(pool))
        for attribute in COUNTERS.values():
            setattr(self, attribute, 0)
        self.detached: list[Detached] = []
        self.redriving = 0
        """Messages that count as ready, and are still in a detached table."""
        self.active_at = 0  # Not in the log: a restart begins the idle hour anew.

    def configure(self, settings: Settings) -> None:
        self.settings, self.configured = settings, True
        self._note_plainness()
        if self.tenants:
            self.tenants.follow(settings)

    def ensure_tenants(self) -> Tenants:
        if self.tenants is None:
            self.tenants = Tenants(self.ready.pool, self.settings)
            self.leased.on_change = self.tenants.count_leased
        return self.tenants

    @property
    def has_tenants(self) -> bool:
        return bool(self.tenants and self.tenants.by_name)

    @property
    def has_deliverable(self) -> bool:
        """Whether only a limit could keep a take from getting a message."""
        return bool(self.ready.pages or self.tenanted.pages)

    @property
    def burst(self) -> float:
        return burst_of(self.settings.rate_per_s, self.settings.rate_burst)

    def _note_plainness(self) -> None:
        self.is_plain = not self.detached and self.settings._replace(**_HARMLESS_SETTINGS) == _DEFAULTS

    @property
    def inherited_options(self) -> dict[str, Any]:
        """Those of a put's record that a message with no key and no options gets from the settings."""
        return {name: value for name in ("ttl_ms", "keep_ms") if (value := getattr(self.settings, name))}

    def setting_for(self, run: Run, name: str) -> int:
        """One of those that a put may override."""
        own = run.fact(name)
        return int(getattr(self.settings, name) if own is None else own)

    @property
    def bytes_over_budget(self) -> int:
        """Of the history. The last message to end may exceed it, since somebody may be waiting for that."""
        budget, history = self.settings.max_bytes, self.history
        return max(0, history.size - budget) if budget and history and history.runs.count > 1 else 0

    @property
    def count(self) -> int:
        return sum([table.count for table in self.tables.values()]) + self.leased.count + self.redriving

    @property
    def remembers_ended_messages(self) -> bool:
        return any(getattr(self, attribute).pages for attribute in _OUTLIVING_INDEXES)

    @property
    def is_reordering(self) -> bool:
        return any(table.decides_order for table in self.detached)

    @property
    def first_unsettled_place(self) -> float:
        """Tidying will put no message before this place."""
        for table in self.detached:
            if table.decides_order:
                return (
                    table.next_arrival if table.next_arrival and not self.has_used_priorities else -math.inf
                )
        return math.inf

    @property
    def next_alarm(self) -> int | None:
        timed: list[Table[Any]] = [self.tables[number] for number in _TIMED_STATES]
        timed += [getattr(self, attribute) for attribute in _TIMED_INDEXES]
        times = [table.firsts[0][0] for table in timed if table.pages]
        if self.history:
            times.append(0 if self.bytes_over_budget else self.history.next_lapse)
        if self.tenants and (at := self.tenants.next_alarm) is not None:
            times.append(at)
        return min(times, default=None)

    def stored_tables(self) -> Iterator[tuple[str | None, Table[Any], DetachedRow | None]]:
        """Each table, with its name in a checkpoint."""
        for number, runs in self.tables.items():
            yield STATES[number].table, runs, None
        for name, index in INDEXES.items():
            yield name, getattr(self, index.attribute), None
        for it in self.detached:
            yield DETACHED, it.runs, DetachedRow(it.state, it.decides_order, it.next_arrival, it.redriven_at)
        for part in self.history, self.tenants:
            for label, table in part.stored_tables() if part else ():
                yield label, table, None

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

    def tidy_later(self, table: Detached) -> None:
        # One that holds requests back goes first. There is never a second, since it holds back its like.
        self.detached.insert(0 if table.decides_order else len(self.detached), table)
        self.is_plain = False

    def drop_tidied(self) -> None:
        del self.detached[0]
        self._note_plainness()

    def forget_detached(self) -> None:
        """For a queue with nothing else in it, so that every row of an index is out of date."""
        self.detached.clear()
        self._note_plainness()
        for attribute in _INDEX_TYPES:
            self.clear_index(attribute)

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
        part, left = run.carve(first, n, 0 if STATES[state].timed else 1)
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

    def arrive(self, run: Run, arrival: int, at: int) -> None:
        """Put a run at the back of ready, and of its group."""
        expires_at = run.expires_at or (run.ttl_ms and at + run.ttl_ms)
        place = arrival - run.priority * ID_LIMIT
        self.line_up(run.replace(place=place, sub_place=(), ready_at=at, expires_at=expires_at, indexed=True))

    def line_up(self, run: Run) -> None:
        """Add a run that has its place: as ready, or as blocked if its group has another head."""
        if run.group is None:
            self.link(READY, run)
        elif (head := self.group_heads.find(run.group)) is None:
            self._make_head(run.group, run)
        elif head[1] == run.id:
            self.link(READY, run)
        elif not self._is_live(head[1]):
            self._pass_on(head)
            self.line_up(run)
        elif self.redriving and head[1] > run.arrival and (later := self._ready_run(head[1])):
            # The head was put after the redrive that this run is part of, so no take has reached it.
            self.unlink(READY, later)
            self.link(BLOCKED, later)
            self.group_heads.discard(head)
            self._make_head(run.group, run)
        else:
            self.link(BLOCKED, run)

    def _ready_run(self, id_: int) -> Run | None:
        found = self.find(id_)
        return found.run if found and found.state in (READY, TENANTED) else None

    def _make_head(self, group: str, run: Run) -> None:
        if run.n > 1:
            run, rest = run.split(1)
            self.link(BLOCKED, rest)
        self.group_heads.add((group, run.id))
        self.link(READY, run)

    def _pass_on(self, head: tuple[str, int]) -> None:
        """Let the next of a group take over from a head that has ended."""
        self.group_heads.discard(head)
        members = self.group_members
        if members.pages and (member := members.find(head[0])) and (found := self.find(member[2])):
            self.unlink(BLOCKED, found.run)
            self._make_head(head[0], found.run)

    def release_key_and_group(self, run: Run, keep_for_dedup: bool) -> None:
        """For a run that has ended. `keep_for_dedup` holds its key for what is left of its `dedup_ms`."""
        if key := run.key:
            is_kept = keep_for_dedup and run.dedup_until and self.keys.find(key, run.id, 0)
            self.keys.discard((key, run.id, 0))
            if is_kept:
                self.keys.add((key, run.id, run.dedup_until))
                self.key_deadlines.add((run.dedup_until, key))
        if group := run.group:
            if not self.group_members.pages:
                self.group_heads.discard((group, run.id))
            elif head := self.group_heads.find(group, run.id):
                self._pass_on(head)

    def key_claimant(self, key: str, wall: int) -> int | None:
        """Its owner; or else the message that will be, once the redrive under way has come to it."""
        if (owner := self.key_owner(key, wall)) is not None or not (self.detached and self.redriving):
            return owner
        runs = self.detached[0].runs
        row = self.dead_keys.at_or_after((key, runs.firsts[0][0]))
        return row[2] if row and row[0] == key and runs.find(row[1], (), row[2]) else None

    def key_owner(self, key: str, wall: int) -> int | None:
        if (row := self.keys.find(key)) is None:
            return None
        if self.follow_ups.pages and (follow_up := self.follow_ups.find(key)):
            return follow_up[1]
        _, id_, until = row
        return id_ if (until > wall if until else self._is_live(id_)) else None

    def follow_up_of(self, run: Run) -> Run | None:
        """Of a run that is leased, or was until now."""
        row = self.follow_ups.find(run.key) if run.key and self.follow_ups.pages else None
        if row and self.keys.find(run.key, run.id, 0):
            return self.tables[DELAYED].find(AFTER_LEASE, (), row[1])
        return None

    def hold_key(self, key: str, id_: int) -> None:
        self.free_key(key)
        self.keys.add((key, id_, 0))

    def free_key(self, key: str) -> None:
        if row := self.keys.find(key):
            self.keys.discard(row)
            if held_until := row[2]:
                self.key_deadlines.discard((held_until, key))

    def _is_live(self, id_: int) -> bool:
        """For an id that an index names, which only a purge can have outdated."""
        return not self.detached or self.find(id_) is not None
