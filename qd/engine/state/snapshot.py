"""The state at one frame boundary, as a stream of the entries that the schema lists, and back.

Taking a Snapshot copies almost nothing. A queue is frozen when its turn comes or just before it
changes, whichever is first, and freezing shares every packed page. The flows are frozen at once, since a
change to any queue may be one to them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from qd.engine.state.flows import Flows
from qd.engine.state.history import History
from qd.engine.state.leases import RUNS_IN_ROW, Lease
from qd.engine.state.once import ClientId
from qd.engine.state.placement import Detached
from qd.engine.state.queue import Queue
from qd.engine.state.schedules import Schedules
from qd.engine.state.state import State
from qd.engine.state.subscribing import note_subscriptions
from qd.engine.state.tenants import Tenants
from qd.engine.state.topics import Subscriptions
from qd.engine.tables.pages import UNCHANGED, Changes, FrozenPage, Image, Row, pack_usage
from qd.engine.tables.runs import Run, RunTable
from qd.engine.tables.table import Table
from qd.records.entries import CallerRow, DetachedRow, LeaseRow, PageRow, TenantRow, decode_entry
from qd.records.flows import FLOW_TABLES
from qd.records.position import Ref
from qd.records.schema import (
    COUNTERS,
    DEAD,
    DONE,
    HISTORY_COUNTERS,
    HISTORY_INDEXES,
    INDEXES,
    SCHEDULE_COUNTERS,
    SCHEDULE_TIMES,
    SCHEDULES,
    STATE_OF_TABLE,
    SUBSCRIPTIONS,
    TENANT_INDEXES,
    decode,
    too_new,
)

T = TypeVar("T")
Entry = tuple[Any, ...]

# Of pages, runs, tenants or outcomes. A small entry fits wherever there is room, and holds nobody up.
_ITEMS_IN_ENTRY = 64


class Pages(NamedTuple):
    """Stands for a "pages" entry until its images have been written."""

    queue: str
    kind: type[Table[Any]]
    firsts: Sequence[Row]
    images: Sequence[Image]
    changes: Sequence[Changes]


class Leases(NamedTuple):
    """Stands for a "leases" entry, whose runs use extents too."""

    queue: str
    leases: Sequence[LeaseRow]


Item = Entry | Pages | Leases


def _in_parts(items: Sequence[T], size: int = _ITEMS_IN_ENTRY) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _in_entries(rows: Iterable[T], items_of: Callable[[T], int]) -> Iterator[list[T]]:
    entry: list[T] = []
    items = 0
    for row in rows:
        entry.append(row)
        if (items := items + items_of(row)) >= _ITEMS_IN_ENTRY:
            yield entry
            entry, items = [], 0
    if entry:
        yield entry


class Snapshot:
    def __init__(self, state: State) -> None:
        self._state, clock = state, state.rate_clock
        times = clock.logged, clock.logged_at, state.last_backup_at
        self._counters = "counters", state.next_id, state.next_lease, *times
        self._flows = _items_of_flows(state.flows)
        self._unfrozen = dict(state.queues)
        self._names = list(state.queues)
        self._frozen: list[Iterable[Item]] = []
        state.before_change = self._freeze
        state.outcomes.unsaved = dict(dict.items(state.outcomes.callers))

    def close(self) -> None:
        self._state.before_change = None
        self._state.outcomes.unsaved, self._state.outcomes.saved = {}, []

    def items(self) -> Iterator[Item]:
        yield self._counters
        yield from self._flows
        for name in self._names:
            self._freeze(name)
            while self._frozen:
                yield from self._frozen.pop()
        self._state.before_change = None
        for rows in _in_entries(self._callers(), lambda row: len(row.outcomes)):
            yield "callers", rows

    def _callers(self) -> Iterator[CallerRow]:
        outcomes = self._state.outcomes
        for client in list(outcomes.unsaved):
            outcomes.save(client)
            while outcomes.saved:
                yield from _caller_rows(*outcomes.saved.pop())
        while outcomes.saved:
            yield from _caller_rows(*outcomes.saved.pop())

    def _freeze(self, name: str) -> None:
        if (queue := self._unfrozen.pop(name, None)) is None:
            return
        counters = _counters(queue, COUNTERS) | _counters(queue.history, HISTORY_COUNTERS)
        counters |= _counters(queue.schedules, SCHEDULE_COUNTERS)
        bucket = queue.bucket
        rare = (bucket.spent, bucket.spent_at, queue.defaults) if bucket.spent or queue.defaults else ()
        items: list[Item] = [("queue", name, queue.own_settings, counters, queue.redriving, *rare)]
        for label, table, detached in queue.stored_tables():
            if table.pages:
                items += _items_of_table(name, label, table, detached)
        leases = (
            LeaseRow(it.id, it.lease_ms, it.holder, it.transient, runs)
            for it in queue.leased.leases.values()
            for runs in _in_parts(it.runs, RUNS_IN_ROW)
        )
        leased = [Leases(name, rows) for rows in _in_entries(leases, lambda row: len(row.runs))]
        self._frozen.append(chain(items, _tenant_entries(queue.tenants), leased))


def _items_of_table(
    queue: str, label: str | None, table: Table[Any], detached: DetachedRow | None
) -> list[Item]:
    totals = (table.count, table.size) if isinstance(table, RunTable) else (0, 0)
    firsts, images, changes = table.freeze()
    parts = zip(_in_parts(firsts), _in_parts(images), _in_parts(changes), strict=True)
    entry = "table", label, *totals, detached, table.row_count, table.variable_bytes
    return [entry, *[Pages(queue, type(table), *part) for part in parts]]


def _items_of_flows(flows: Flows) -> list[Item]:
    flows.close_all()
    tables = [
        _items_of_table("", label, table, None) for label, table in flows.stored_tables() if table.pages
    ]
    return [("flows", flows.count, flows.running, flows.failed), *chain(*tables)] if tables else []


def _tenant_entries(tenants: Tenants | None) -> Iterable[Entry]:
    if not (tenants and (tenants.by_name or tenants.nobody.turns)):
        return ()
    return (("tenants", rows) for rows in _in_entries(tenants.freeze(), lambda _: 1))


def _counters(owner: Queue | History | Schedules | None, names: Mapping[str, str]) -> dict[str, int]:
    return {stored: value for stored, it in names.items() if (value := getattr(owner, it))} if owner else {}


def _caller_rows(client: ClientId, floor: int, outcomes: Sequence[tuple[int, bytes]]) -> Iterator[CallerRow]:
    return (CallerRow(client, floor, part) for part in _in_parts(outcomes))


def pages_of(entry: Entry) -> list[Ref]:
    """Where the pages lie that an entry refers to."""
    kind, facts = decode_entry(entry)
    rows = [decode(PageRow, row) for row in facts.pages] if kind == "pages" else []
    return [(row.position, row.length) for row in rows]


def frozen_page(row: PageRow, data: bytes) -> FrozenPage:
    image = Image(data=data)
    image.saved, image.count, image.usage = (row.position, row.length), row.messages, pack_usage(row.usage)
    return FrozenPage(image, Changes(row.changed_rows, row.changes) if row.changed_rows else UNCHANGED)


def leases_of(entry: Entry) -> Iterator[LeaseRow]:
    kind, facts = decode_entry(entry)
    for stored in facts.leases if kind == "leases" else ():
        row: LeaseRow = decode(LeaseRow, stored)
        yield row._replace(runs=[decode(Run, run) for run in row.runs])


def tenants_of(entry: Entry) -> list[TenantRow]:
    kind, facts = decode_entry(entry)
    return [decode(TenantRow, row) for row in facts.tenants] if kind == "tenants" else []


class Loader:
    """Builds a State from the entries, given in order."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._queue: Queue
        self._is_in_flows = False
        self._table: Table[Any]
        self._is_format_1 = self._holds_dead = False

    def load(self, entry: Entry, pages: Sequence[bytes] = ()) -> None:
        """`pages` are the bodies that `pages_of` locates."""
        state = self._state
        kind, facts = decode_entry(entry)
        if kind == "counters":
            state.next_id, state.next_lease = facts.next_id, facts.next_lease
            state.rate_clock.logged, state.rate_clock.logged_at = facts.rate_ms, facts.rate_at_ms
            state.last_backup_at = facts.last_backup_at_ms
        elif kind == "flows":
            flows, self._is_in_flows = state.flows, True
            flows.count, flows.running, flows.failed = facts
            flows.has_work = True
        elif kind == "queue":
            self._is_in_flows = False
            self._load_queue(facts)
        elif kind == "table":
            self._load_table(facts)
        elif kind == "pages":
            self._load_pages([decode(PageRow, row) for row in facts.pages], pages)
        elif kind == "tenants":
            for tenant in tenants_of(entry):
                self._queue.ensure_tenants().load(tenant, state.rate_clock.logged)
            state.set_alarm(self._queue)
        elif kind == "leases":
            for lease in leases_of(entry):
                self._load_lease(lease)
        elif kind == "callers":
            for caller in (decode(CallerRow, row) for row in facts.callers):
                state.outcomes.load(caller.client, caller.floor, caller.outcomes, state.now)

    def _load_queue(self, facts: Any) -> None:
        self._queue = queue = self._state.changing(facts.name)
        if facts.defaults or facts.settings is not None:
            queue.configure(facts.defaults or {}, facts.settings)
        for counter, value in facts.counters.items():
            if counter in COUNTERS:
                setattr(queue, COUNTERS[counter], value)
            elif counter in HISTORY_COUNTERS:
                setattr(self._history, HISTORY_COUNTERS[counter], value)
            elif counter in SCHEDULE_COUNTERS:
                setattr(self._schedules, SCHEDULE_COUNTERS[counter], value)
            else:
                raise too_new(f"the counter {counter!r}")
        self._state.schedule_count += queue.schedules.count if queue.schedules else 0
        queue.redriving = facts.redriving
        queue.bucket.load(facts.spent, facts.spent_at, self._state.rate_clock.logged)

    @property
    def _history(self) -> History:
        return self._state.history_of(self._queue)

    @property
    def _schedules(self) -> Schedules:
        self._queue.schedules = self._queue.schedules or Schedules(self._state.pool)
        return self._queue.schedules

    def _load_table(self, facts: Any) -> None:
        if facts.name in FLOW_TABLES:
            self._table = getattr(self._state.flows, FLOW_TABLES[facts.name])
        elif facts.name in INDEXES:
            self._table = getattr(self._queue, INDEXES[facts.name].attribute)
        elif facts.name in HISTORY_INDEXES:
            self._table = getattr(self._history, HISTORY_INDEXES[facts.name].attribute)
        elif facts.name in TENANT_INDEXES:
            self._table = self._queue.ensure_tenants().indexes[TENANT_INDEXES[facts.name]]
        elif facts.name in (SCHEDULES, SCHEDULE_TIMES):
            self._table = dict(self._schedules.stored_tables())[facts.name]
        elif facts.name == SUBSCRIPTIONS:
            self._table = self._queue.subscriptions = Subscriptions(self._state.pool)
        else:
            self._table = runs = self._run_table(facts)
            runs.count, runs.size = facts.count, facts.size
        self._is_format_1 = facts.rows is None
        self._holds_dead = (facts.detached[0] if facts.detached else STATE_OF_TABLE.get(facts.name)) == DEAD
        self._table.row_count, self._table.variable_bytes = facts.rows or 0, facts.variable_bytes or 0

    def _run_table(self, facts: Any) -> RunTable:
        if facts.detached is None and facts.name not in STATE_OF_TABLE:
            raise too_new(f"the table {facts.name!r}")
        queue = self._queue
        if facts.detached is None:
            which = STATE_OF_TABLE[facts.name]
            return self._history.runs if which == DONE else queue.tables[which]
        row: DetachedRow = decode(DetachedRow, facts.detached)
        runs = RunTable(self._state.pool, queue.tables[row.state].step)
        queue.tidy_later(Detached(runs, *row))
        self._state.queues_to_tidy[queue.name] = None
        return runs

    def _load_pages(self, rows: Sequence[PageRow], pages: Sequence[bytes]) -> None:
        table = self._table
        for row, data in zip(rows, pages, strict=True):
            table.load(row.first_key, page := frozen_page(row, data))
            if isinstance(table, Subscriptions):
                note_subscriptions(self._state, self._queue.name, table, page.rows(table.shape))
            if self._is_format_1:
                # It had neither the measures of a table nor an index of dead keys.
                table.measure(stored := page.rows(table.shape))
                for run in stored if self._holds_dead else ():
                    if run.key:
                        self._queue.dead_keys.add((run.key, run.place, run.id))
        if self._is_in_flows:
            self._state.set_flow_alarm()
        else:
            self._state.set_alarm(self._queue)

    def _load_lease(self, row: LeaseRow) -> None:
        queue, runs = self._queue, list(row.runs)
        if earlier := queue.leased.leases.get(row.id):
            queue.leased.replace(earlier, earlier.runs[-1], [earlier.runs[-1], *runs])
        else:
            lease = Lease(row.id, queue.name, row.lease_ms, row.holder, row.transient, runs)
            self._state.add_lease(queue, lease, sum([run.n for run in runs]))
            # Leases are stored by queue, and so not in the order that `add_lease` relies on.
            self._state.deadlines.set(lease.id, self._state.now + lease.lease_ms)
