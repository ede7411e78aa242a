"""One queue: its settings and counters, and the rules of groups and keys over the places of its messages.

Of a group, only the head is ever ready, leased or backing off. The rest are blocked, or in an
outgoing batch.
"""

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

from qd.engine.state.flows import Flows
from qd.engine.state.leases import Lease
from qd.engine.state.placement import Detached, Placement
from qd.engine.state.rates import Bucket, burst_of
from qd.engine.state.schedules import Schedules
from qd.engine.state.tenants import Tenants
from qd.engine.state.topics import Subscriptions
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.engine.tables.schedules import Schedule
from qd.engine.tables.table import Pool, Table
from qd.records.entries import DETACHED, DetachedRow
from qd.records.schema import (
    AFTER_LEASE,
    BLOCKED,
    COUNTERS,
    DELAYED,
    EARLY,
    INDEXES,
    READY,
    STATES,
    TENANTED,
    SubscriptionRow,
)
from qd.settings.config import Settings

_DEFAULTS = Settings()
_NO_SETTINGS: Mapping[str, Any] = {}
# Any other setting, and so any new one, takes a queue off the express way.
_HARMLESS_SETTINGS = {
    name: getattr(_DEFAULTS, name)
    for name in (
        *("lease_ms", "max_attempts", "backoff_ms", "backoff_max_ms", "dedup_ms", "ttl_ms", "keep_ms"),
        *("tenant_concurrency", "tenant_rate_per_s", "rate_burst"),
    )
}
_TIMED_STATES = [number for number, state in STATES.items() if state.timed]
_TIMED_INDEXES = [index.attribute for index in INDEXES.values() if index.timed]
_OUTLIVING_INDEXES = [index.attribute for index in INDEXES.values() if index.outlives_messages]


class Queue(Placement):
    __slots__ = (
        *COUNTERS.values(),
        "active_at",
        "bucket",
        "configured",
        "defaults",
        "detached",
        "is_plain",
        "name",
        "own_settings",
        "redriving",
        "schedules",
        "settings",
        "subscriptions",
    )

    size: int
    has_used_priorities: bool
    has_kept_messages: bool
    has_members: bool
    """Whether it has ever had one of a flow."""
    put_total: int
    done_total: int
    expired_total: int
    dead_total: int
    nacked_total: int
    lease_expired_total: int
    schedule_skipped_total: int
    publish_skipped_total: int

    def __init__(self, name: str, pool: Pool, flows: Flows) -> None:
        super().__init__(pool, flows)
        self.name = name
        self.settings = _DEFAULTS
        """Those in force: its own, over the defaults of its name, over qd's."""
        self.defaults = _NO_SETTINGS
        self.own_settings: Mapping[str, Any] | None = None
        """Once it has had a `configure`, even one that named none."""
        self.configured = False
        """Whether it has either of the two."""
        self.is_plain = True
        """Whether no rule of the queue can stand in the way of a put or a take. A tenant's may."""
        self.bucket = Bucket()
        self.schedules: Schedules | None = None
        self.subscriptions: Subscriptions | None = None
        """While it has any, as is the one before."""
        for attribute in COUNTERS.values():
            setattr(self, attribute, 0)
        self.detached: list[Detached] = []
        self.redriving = 0
        """Messages that count as ready, and are still in a detached table."""
        self.active_at = 0  # Not in the log: a restart begins the idle hour anew.

    def configure(self, defaults: Mapping[str, Any], own: Mapping[str, Any] | None) -> None:
        self.defaults, self.own_settings, self.configured = defaults, own, bool(defaults) or own is not None
        self.settings = Settings(**{**defaults, **(own or {})})
        self._note_plainness()
        if self.tenants:
            self.tenants.follow(self.settings)

    def ensure_tenants(self) -> Tenants:
        if self.tenants is None:
            self.tenants = Tenants(self.ready.pool, self.settings)
            self.leased.on_change = self.tenants.count_leased
        return self.tenants

    def schedule(self, name: str) -> Schedule | None:
        return self.schedules.find(name) if self.schedules else None

    def subscription(self, topic: str) -> SubscriptionRow | None:
        return self.subscriptions.find(topic) if self.subscriptions else None

    @property
    def is_in_use(self) -> bool:
        """Whether anything but settings would be lost with it."""
        has_messages = self.count or self.history or self.remembers_ended_messages or self.detached
        return bool(has_messages or self.has_tenants or self.schedules or self.subscriptions)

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

    def has_full_burst(self, rate_time: int) -> bool:
        rate = self.settings.rate_per_s
        return not rate or self.bucket.allows_at(self.burst, rate, self.burst) <= rate_time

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
        if not (budget and history and history.ordinary_count > 1):
            return 0
        return max(0, history.size - history.member_bytes - budget)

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
        if self.schedules and (at := self.schedules.next_alarm) is not None:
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
        for part in self.history, self.tenants, self.schedules, self.subscriptions:
            for label, table in part.stored_tables() if part else ():
                yield label, table, None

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
        for index in INDEXES.values():
            self.clear_index(index.attribute)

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
            self._link_head(run)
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
        self.group_heads.add((group, run.id))
        self._link_head(run)

    def _link_head(self, run: Run) -> None:
        if run.n > 1:
            run, rest = run.split(1)
            self.link(BLOCKED, rest)
        self.link(READY, run)

    def _pass_on(self, head: tuple[str, int]) -> None:
        """Let the next of a group take over from a head that has ended."""
        self.group_heads.discard(head)
        group, members = head[0], self.group_members
        member = members.find(group) if members.pages else None
        held = self.leased.outgoing and _first_of_group(self.leased.outgoing, group)
        if held and not (member and member[1] < held.arrival):
            self.group_heads.add((group, held.id))
        elif member and (found := self.find(member[2])):
            self.unlink(BLOCKED, found.run)
            self._make_head(group, found.run)

    def release_key_and_group(self, run: Run, keep_for_dedup: bool) -> None:
        """For a run that has ended. `keep_for_dedup` holds its key for what is left of its `dedup_ms`."""
        if key := run.key:
            is_kept = keep_for_dedup and run.dedup_until and self.keys.find(key, run.id, 0)
            self.keys.discard((key, run.id, 0))
            if is_kept:
                self.keys.add((key, run.id, run.dedup_until))
                self.key_deadlines.add((run.dedup_until, key))
        if group := run.group:
            if not (self.group_members.pages or self.leased.outgoing):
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


def _first_of_group(outgoing: Lease, group: str) -> Run | None:
    members = (run for run in outgoing.runs if run.group == group and not run.fact(EARLY))
    return min(members, key=attrgetter("arrival"), default=None)
