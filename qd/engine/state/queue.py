"""One queue: where each message is, and the indexes that follow it.

- A run is in exactly one of four tables, or in a lease. `link` and `unlink` keep the indexes exact.
- Of a group, only the head is ever in `ready`, in a lease or backing off. The rest are in `blocked`.
- Purge and redrive detach a whole table as a Chore. Until it is worked off, an index may name a
  message that is gone, so whoever follows one checks what it finds.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from typing import Any, NamedTuple

from qd.engine.state.leases import Lease, Leased
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable, skip
from qd.engine.tables.table import Pool, Table
from qd.settings.config import Settings

READY, BLOCKED, DELAYED, DEAD, LEASED = range(5)
STATE_NAMES = ("ready", "ready", "delayed", "dead", "leased")
INDEXES = ("moved", "expiring", "members", "heads", "keys", "remembered")
COUNTERS = ("size", "prioritised", "put_total", "done_total", "expired_total", "dead_total")

_DEFAULTS = Settings()


class Found(NamedTuple):
    state: int
    run: Run
    lease: Lease | None = None


@dataclass(slots=True)
class Chore:
    """A detached table whose runs are still to be forgotten or, given an `arrival`, made ready."""

    runs: RunTable
    state: int
    holds: bool
    """Whether the order of the queue depends on the rest of it."""
    arrival: int = 0
    at: int = 0


class Queue:
    __slots__ = (
        *INDEXES,
        *COUNTERS,
        "active_at",
        "allowance",
        "allowance_at",
        "chores",
        "configured",
        "leased",
        "name",
        "ready",
        "reviving",
        "settings",
        "tables",
    )

    def __init__(self, name: str, pool: Pool) -> None:
        self.name = name
        self.settings = _DEFAULTS
        self.configured = False
        self.ready = RunTable(pool)
        self.tables = [self.ready, RunTable(pool), RunTable(pool, step=0), RunTable(pool)]
        self.leased = Leased(pool)
        self.moved: Table[tuple[int, int, int, int, tuple[int, ...]]] = Table(pool)
        """Id, count, state, place and tie of each indexed run."""
        self.expiring: Table[tuple[int, int]] = Table(pool)
        """Expiry time and id."""
        self.members: Table[tuple[str, int, int]] = Table(pool)
        """Group, arrival and id of each blocked run."""
        self.heads: Table[tuple[str, int]] = Table(pool)
        """Group and id."""
        self.keys: Table[tuple[str, int, int]] = Table(pool)
        """Key, id and, once the message is done, until when the key stays held."""
        self.remembered: Table[tuple[int, str]] = Table(pool)
        self.chores: list[Chore] = []
        self.reviving = 0
        """Messages that count as ready, and are still in a chore."""
        self.size = 0
        self.prioritised = False
        self.put_total = self.done_total = self.expired_total = self.dead_total = 0
        # Not in the log: a restart begins the idle hour and the rate's burst anew.
        self.active_at = self.allowance_at = 0
        self.allowance = math.inf

    @property
    def count(self) -> int:
        return sum([table.count for table in self.tables]) + self.leased.count + self.reviving

    @property
    def held(self) -> bool:
        return any(chore.holds for chore in self.chores)

    @property
    def horizon(self) -> float:
        """No chore will put a message before this place."""
        for chore in self.chores:
            if chore.holds:
                return chore.arrival if chore.arrival and not self.prioritised else -math.inf
        return math.inf

    @property
    def next_alarm(self) -> int | None:
        timed: list[Table[Any]] = [self.tables[DELAYED], self.expiring, self.remembered]
        return min([table.firsts[0][0] for table in timed if table.pages], default=None)

    def link(self, state: int, run: Run) -> None:
        self.tables[state].add(run)
        if run.indexed:
            self.moved.add((run.id, run.n, state, run.place, run.tie))
            if run.expires_at and not run.attempt:
                self.expiring.add((run.expires_at, run.id))
            if state == BLOCKED and run.group:
                self.members.add((run.group, run.arrival, run.id))

    def unlink(self, state: int, run: Run) -> None:
        self.tables[state].remove(run)
        if run.indexed:
            self.unindex(state, run)

    def unindex(self, state: int, run: Run) -> None:
        self.moved.discard((run.id, run.n, state, run.place, run.tie))
        if run.expires_at:
            self.expiring.discard((run.expires_at, run.id))
        if state == BLOCKED and run.group:
            self.members.discard((run.group, run.arrival, run.id))

    def find(self, id_: int) -> Found | None:
        """The run that holds a message."""
        row = self.moved.before((id_ + 1,))
        if row is not None and id_ < row[0] + row[1]:
            first, _, state, place, tie = row
            run = self.tables[state].at_or_after((place, tie, first))
            return Found(state, run) if run is not None and run.id == first else None
        run = self.ready.before((id_, (), ID_LIMIT))
        if run is not None and run.id <= id_ < run.id + run.n:
            return Found(READY, run)
        held = self.leased.find(id_)
        return Found(LEASED, held[1], held[0]) if held else None

    def cut(self, found: Found, first: int, n: int) -> Run:
        """Take up to `n` messages, from id `first`, out of the run that was found."""
        state, run, lease = found
        part, left = run.carve(first, n, int(state != DELAYED))
        if lease:
            self.leased.replace(lease, run, left)
        else:
            self.unlink(state, run)
            for other in left:
                self.link(state, other)
        return part

    def arrive(self, run: Run, arrival: int, at: int) -> None:
        """Put a run at the back of ready, and of its group."""
        expires_at = run.expires_at or (run.ttl_ms and at + run.ttl_ms)
        place = arrival - run.priority * ID_LIMIT
        run = run.replace(place=place, tie=(), ready_at=at, expires_at=expires_at, indexed=True)
        if not run.group:
            self.link(READY, run)
            return
        head = self.heads.find(run.group)
        if head is not None and head[1] == run.id:
            self.link(READY, run)
        elif head is not None and self._is_live(head[1]):
            self.link(BLOCKED, run)
        else:
            if head is not None:
                self.heads.discard(head)
            self._lead(run.group, run)

    def _lead(self, group: str, run: Run) -> None:
        if run.n > 1:
            run, rest = run.split(1)
            self.link(BLOCKED, rest)
        self.heads.add((group, run.id))
        self.link(READY, run)

    def let_go(self, run: Run, remember_key: bool = False) -> None:
        """Free the key and the group of a run that is now gone or dead."""
        if run.key and (row := self.keys.find(run.key)) and row[1] == run.id:
            self.keys.discard(row)
            if remember_key and run.dedup_until:
                self.keys.add((run.key, run.id, run.dedup_until))
                self.remembered.add((run.dedup_until, run.key))
        if run.group and (head := self.heads.find(run.group)) and head[1] == run.id:
            self.heads.discard(head)
            if (member := self.members.find(run.group)) and (found := self.find(member[2])):
                self.unlink(BLOCKED, found.run)
                self._lead(run.group, found.run)

    def key_owner(self, key: str, wall: int) -> int | None:
        if (row := self.keys.find(key)) is None:
            return None
        _, id_, until = row
        return id_ if (until > wall if until else self._is_live(id_)) else None

    def hold_key(self, key: str, id_: int) -> None:
        if row := self.keys.find(key):
            self.keys.discard(row)
            self.remembered.discard((row[2], key))
        self.keys.add((key, id_, 0))

    def _is_live(self, id_: int) -> bool:
        """For an id that an index names, which only a purge can have outdated."""
        return not self.chores or self.find(id_) is not None

    def ready_from(self, offset: int) -> Iterator[Run]:
        """Ready messages in order, the blocked among them."""
        ready, blocked = self.ready, self.tables[BLOCKED]
        if not blocked.pages:
            return ready.from_offset(offset)
        counts = [(table, table.counts_before_pages()) for table in (ready, blocked)]

        def below(place: int) -> int:
            return sum([table.count_below(place, before) for table, before in counts])

        low, high = min(table.firsts[0][0] for table, _ in counts if table.pages), ID_LIMIT
        while offset and high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if below(middle) <= offset else (low, middle)
        return skip(merge(ready.from_place(low), blocked.from_place(low)), offset - below(low))
