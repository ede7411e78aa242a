"""The tenants of one queue: what each has, what limits it, and whose turn it is.

A tenant's *lane* is its deliverable messages, in order. The messages without a tenant need no index for
theirs: it is the queue's table `ready`.

A tenant is filed in at most one of four tables, none of which is stored. A take reads only the first, so one
that is held costs it nothing. One that waits for a slot or is paused is in none, until that changes.

    rotation   by rank: those that may be served now
    wakes      by rate time: those that wait for their rate
    leaving    by rate time: those that exist only until their rate has recovered
    holds      by wall time
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from qd.engine.state.rates import burst_of
from qd.engine.state.roster import Roster
from qd.engine.state.turns import Tenant, after, begun, rank_in
from qd.engine.tables.lanes import Lanes
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable
from qd.engine.tables.table import Pool, Table, table_of
from qd.records.entries import TenantRow
from qd.records.schema import BLOCKED, DEAD, TENANT_INDEXES, TENANTED
from qd.settings.config import NO_OWN_SETTINGS, Settings, TenantSettings


class _Filed(NamedTuple):
    at: int
    name: str


_File = table_of(_Filed)
_FILES = ROTATION, _WAKES, _LEAVING, _HOLDS = range(4)


def _defaults_in(settings: Settings) -> tuple[float, ...]:
    return settings.tenant_concurrency, settings.tenant_rate_per_s, settings.rate_burst


class Tenants:
    __slots__ = (
        "_files",
        "_own_rates",
        "_settings",
        "_to_refile",
        "by_name",
        "footprint",
        "holds",
        "indexes",
        "leaving",
        "longest_name",
        "nobody",
        "now",
        "on_hold",
        "paused",
        "rotation",
        "stopped",
        "sweeps_at",
        "wakes",
    )

    def __init__(self, pool: Pool, settings: Settings) -> None:
        self._settings = settings
        self.by_name = Roster(pool)
        self.nobody = Tenant("")
        """Has the turns of the messages without a tenant."""
        self.indexes = {state: Lanes(pool) for state in TENANT_INDEXES.values()}
        """By state, the runs of each tenant: the deliverable, which are the lanes, and the blocked."""
        self._files: list[Table[tuple[int, str]]] = [_File(pool) for _ in _FILES]
        self.rotation, self.wakes, self.leaving, self.holds = self._files
        self.now = 0
        """The rate time up to which `wakes` may have been worked off."""
        self.sweeps_at = 0
        """The wall time at which a timer next works off `leaving`."""
        self.paused = self.on_hold = self._own_rates = self.longest_name = 0
        self.stopped = 0
        """The messages in the lanes of those that are paused or on hold."""
        self.footprint = self.nobody.footprint
        self._to_refile: list[str] = []

    def ensure(self, name: str) -> Tenant:
        """The tenant, made if need be."""
        if (tenant := self.by_name.open.get(name) or self.by_name.get(name)) is None:
            tenant = self.by_name.add(name)
            self.footprint += tenant.footprint
            self.longest_name = max(self.longest_name, len(name.encode()))
        return tenant

    # Limits.

    def concurrency_of(self, tenant: Tenant) -> int:
        own = tenant.own.concurrency
        return self._settings.tenant_concurrency if own is None else own

    def rate_of(self, tenant: Tenant) -> float:
        own = tenant.own.rate_per_s
        return self._settings.tenant_rate_per_s if own is None else own

    @property
    def has_rates(self) -> bool:
        return bool(self._settings.tenant_rate_per_s or self._own_rates)

    def held_by(self, tenant: Tenant) -> str | None:
        if tenant.own.paused:
            return "paused"
        if tenant.held_until:
            return "hold"
        if tenant.leased and 0 < self.concurrency_of(tenant) <= tenant.leased:
            return "concurrency"
        return "rate" if tenant.spent and self._rate_allows_at(tenant, 1) > self.now else None

    def allowance(self, tenant: Tenant, needs_slots: bool) -> int:
        """How many messages one that is not held may have at once."""
        most = limit - tenant.leased if needs_slots and (limit := self.concurrency_of(tenant)) else ID_LIMIT
        if rate := self.rate_of(tenant):
            most = min(most, tenant.allowance(rate, burst_of(rate, self._settings.rate_burst), self.now))
        return max(1, most)

    def _rate_allows_at(self, tenant: Tenant, count: int | None) -> int:
        """With no count, a whole burst."""
        if not (tenant.spent and (rate := self.rate_of(tenant))):
            return 0
        burst = burst_of(rate, self._settings.rate_burst)
        return tenant.allows_at(count or burst, rate, burst)

    def has_ceased(self, tenant: Tenant) -> bool:
        """Whether it differs in nothing from a tenant that never was."""
        return tenant.is_vacant and not tenant.held_until and self._rate_allows_at(tenant, None) <= self.now

    # Filing.

    def _file(self, tenant: Tenant) -> None:
        where, at = None, 0
        if tenant.held_until:
            where, at = _HOLDS, tenant.held_until
        elif tenant.rank is not None:
            if (limit := self.held_by(tenant)) is None:
                where, at = ROTATION, tenant.rank
            elif limit == "rate":
                where, at = _WAKES, self._rate_allows_at(tenant, 1)
        elif tenant.is_vacant:
            if tenant.spent:
                where, at = _LEAVING, self._rate_allows_at(tenant, None)
            else:
                self.by_name.remove(tenant.name)
                self.footprint -= tenant.footprint
        if where != tenant.filed_in or at != tenant.filed_at:
            if tenant.filed_in is not None:
                self._files[tenant.filed_in].discard((tenant.filed_at, tenant.name))
            if where is not None:
                self._files[where].append((at, tenant.name))
            tenant.filed_in, tenant.filed_at = where, at

    def forget(self, name: str) -> None:
        """Its rate has recovered. It stays if it has been given a message meanwhile."""
        if tenant := self.by_name.get(name):
            if tenant.is_vacant:
                tenant.spent = 0
            self._file(tenant)

    def correct_rank(self, name: str, rank: int | None) -> None:
        tenant = self.ensure(name)
        tenant.rank = rank
        self._file(tenant)

    def catch_up(self, now: int, most: int) -> int:
        """File anew up to `most` tenants whom time or a setting may have freed, and return how many."""
        self.now, wakes = now, self.wakes
        for done in range(most):
            if self._to_refile:
                if tenant := self.by_name.get(self._to_refile.pop()):
                    self._file(tenant)
            elif wakes.pages and wakes.firsts[0][0] <= now:
                self._file(self.ensure(wakes.firsts[0][1]))
            else:
                return done
        return most

    @property
    def next_alarm(self) -> int | None:
        """In wall time."""
        times = [self.sweeps_at] if self.leaving.pages or self._to_refile else []
        return min([*times, self.holds.firsts[0][0]] if self.holds.pages else times, default=None)

    # Messages.

    def count_messages(self, name: str, change: int) -> None:
        tenant = self.ensure(name)
        tenant.messages += change
        if not tenant.messages:
            tenant.rank = None
            self._file_after_loss(tenant)

    def _file_after_loss(self, tenant: Tenant) -> None:
        """A vacant tenant loses its place at once, however long a rate or a hold keeps it in being."""
        if (tenant.spent or tenant.held_until) and tenant.is_vacant:
            self.footprint -= tenant.footprint
            tenant.forget_turns()
            self.footprint += tenant.footprint
        self._file(tenant)

    def count_leased(self, name: str, change: int) -> None:
        tenant = self.ensure(name)
        tenant.leased += change
        if tenant.rank is not None and self.concurrency_of(tenant):
            self._file(tenant)

    def link(self, name: str, state: int, run: Run) -> None:
        tenant = self.ensure(name)
        self._count_linked(tenant, state, run.n)
        if state in self.indexes:
            self.indexes[state].add_run(name, run)
        if state == TENANTED and (tenant.rank is None or run.place < tenant.rank):
            rank = rank_in(tenant.turn(run.priority), run)
            if tenant.rank is None or rank < tenant.rank:
                tenant.rank = rank
                self._file(tenant)

    def unlink(self, name: str, state: int, run: Run) -> None:
        self._count_linked(self.ensure(name), state, -run.n)
        if state in self.indexes:
            self.indexes[state].remove_run(name, run)

    def _count_linked(self, tenant: Tenant, state: int, change: int) -> None:
        if state == TENANTED:
            tenant.ready += change
            if (self.paused or self.on_hold) and tenant.is_stopped:
                self.stopped += change
        elif state == BLOCKED:
            tenant.ready += change
            tenant.blocked += change
        elif state == DEAD:
            tenant.dead += change

    def clear_index(self, state: int) -> None:
        if state in self.indexes:
            self.indexes[state] = Lanes(self.rotation.pool)

    def begin_turn(self, leaving: Run, table: RunTable) -> None:
        """A deliverable run is about to leave its table."""
        tenant, priority = self.ensure(leaving.tenant) if leaving.tenant else self.nobody, leaving.priority
        if (turn := tenant.turn(priority))[1] is not None:
            return
        lanes, start = self.indexes[TENANTED], -priority * ID_LIMIT
        first = lanes.first_from(tenant.name, start, table) if tenant.name else table.at_or_after((start,))
        self.footprint += tenant.set_turn(priority, begun(turn, (first or leaving).arrival))

    def note_delivery(self, run: Run, arrival: int, now: int) -> None:
        """It has left its lane. `arrival` is a new one, and `now` the rate time in the log."""
        tenant, priority = self.ensure(run.tenant) if run.tenant else self.nobody, run.priority
        turn = after(tenant.turn(priority), run, tenant.own.weight or 1, arrival)
        self.footprint += tenant.set_turn(priority, turn)
        if not run.tenant:
            return
        if rate := self.rate_of(tenant):
            self.now = max(self.now, now)
            tenant.spend(run.n, rate, burst_of(rate, self._settings.rate_burst), now)
        if tenant.rank is not None:
            tenant.rank = turn[0] - priority * ID_LIMIT if tenant.ready else None
            self._file(tenant)

    # Settings and holds.

    def follow(self, settings: Settings) -> None:
        """The queue has these from now on."""
        if _defaults_in(settings) != _defaults_in(self._settings):
            self._to_refile, self.sweeps_at = self.by_name.names(), 0
        self._settings = settings

    def configure(self, name: str, settings: Mapping[str, Any], lift_hold: bool) -> None:
        tenant = self.ensure(name)
        if settings.get("weight", 1) != (tenant.own.weight or 1):
            for priority, began, used in tenant.turns:
                tenant.set_turn(priority, (began, used and 0))
        self._set_terms(tenant, settings, 0 if lift_hold else tenant.held_until)

    def _set_terms(self, tenant: Tenant, settings: Mapping[str, Any] | None, held_until: int) -> None:
        self._count_terms(tenant, -1)
        tenant.own = TenantSettings(**settings) if settings else NO_OWN_SETTINGS
        tenant.held_until = held_until
        self._count_terms(tenant, 1)
        self._file_after_loss(tenant)

    def _count_terms(self, tenant: Tenant, sign: int) -> None:
        self.paused += sign * bool(tenant.own.paused)
        self.on_hold += sign * bool(tenant.held_until)
        self.stopped += sign * tenant.is_stopped * (tenant.ready - tenant.blocked)
        self._own_rates += sign * bool(tenant.own.rate_per_s)
        self.footprint += sign * tenant.footprint

    def hold(self, name: str, until: int) -> None:
        if until > (tenant := self.ensure(name)).held_until:
            self._set_terms(tenant, tenant.own.given, until)

    def end_hold(self, name: str, until: int) -> None:
        if (tenant := self.by_name.get(name)) and tenant.held_until <= until:
            self._set_terms(tenant, tenant.own.given, 0)

    # Checkpoints.

    def stored_tables(self) -> Iterator[tuple[str, Table[Any]]]:
        return ((label, self.indexes[state]) for label, state in TENANT_INDEXES.items())

    def freeze(self) -> Iterator[TenantRow]:
        return chain([self.nobody.row()], self.by_name.freeze())

    def load(self, row: TenantRow, now: int) -> None:
        """Its leases come later, and count themselves."""
        self.now, tenant = now, self.ensure(row.name) if row.name else self.nobody
        for priority, at, used in row.turns:
            self.footprint += tenant.set_turn(priority, (at, used))
        if row.name:
            tenant.messages, tenant.ready, tenant.blocked = row.messages, row.ready, row.blocked
            tenant.dead, tenant.rank = row.dead, row.rank
            tenant.load(row.spent, row.spent_at, now)
            self._set_terms(tenant, row.settings, row.held_until)
