"""The state at one frame boundary, as a stream of small entries, and back.

Taking a Snapshot copies almost nothing. A queue is frozen when its turn comes or just before it
changes, whichever is first, and freezing shares every packed page. The entries are:

    ("counters", next id, next lease)
    ("queue", name, settings or None, {counter: value}, reviving)    the next three belong to it
    ("table", name, count, size, chore or None)
    ("pages", [(first key, position, length, messages, usage), ...])    of the table before
    ("leases", [(id, length, holder, transient, runs), ...])
    ("callers", [(client, floor, [(seq, outcome), ...]), ...])
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from qd.engine.state.leases import Lease
from qd.engine.state.once import Caller
from qd.engine.state.queue import COUNTERS, INDEXES, Chore, Queue
from qd.engine.state.state import State
from qd.engine.tables.pages import Image, Row
from qd.engine.tables.runs import Run, RunTable
from qd.engine.tables.table import Table
from qd.settings.config import Settings

Entry = tuple[Any, ...]

_RUN_TABLES = ("ready", "blocked", "delayed", "dead")
_ITEMS_IN_ENTRY = 64


class Pages(NamedTuple):
    """Stands for a "pages" entry until its images have been written."""

    queue: str
    kind: type[Table[Any]]
    firsts: Sequence[Row]
    images: Sequence[Image]


class Leases(NamedTuple):
    """Stands for a "leases" entry, whose runs use extents too."""

    queue: str
    leases: Sequence[tuple[int, int, str, bool, list[Run]]]


Item = Entry | Pages | Leases


def _in_parts(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _ITEMS_IN_ENTRY] for start in range(0, len(items), _ITEMS_IN_ENTRY))


class Snapshot:
    def __init__(self, state: State) -> None:
        self._state = state
        self._counters = "counters", state.next_id, state.next_lease
        self._unfrozen = dict(state.queues)
        self._names = list(state.queues)
        self._frozen: list[list[Item]] = []
        state.before_change = self._freeze
        state.outcomes.unsaved = dict(dict.items(state.outcomes.callers))

    def close(self) -> None:
        self._state.before_change = None
        self._state.outcomes.unsaved, self._state.outcomes.saved = {}, []

    def items(self) -> Iterator[Item]:
        yield self._counters
        for name in self._names:
            self._freeze(name)
            while self._frozen:
                yield from self._frozen.pop()
        self._state.before_change = None
        outcomes = self._state.outcomes
        for clients in _in_parts(list(outcomes.unsaved)):
            for client in clients:
                outcomes.save(client)
            saved, outcomes.saved = outcomes.saved, []
            for part in _in_parts(saved):
                yield "callers", part
        for part in _in_parts(outcomes.saved):
            yield "callers", part

    def _freeze(self, name: str) -> None:
        if (queue := self._unfrozen.pop(name, None)) is None:
            return
        settings = queue.settings._asdict() if queue.configured else None
        counters = {counter: value for counter in COUNTERS if (value := getattr(queue, counter))}
        items: list[Item] = [("queue", name, settings, counters, queue.reviving)]
        for label, table, chore in _tables_of(queue):
            if table.pages:
                totals = (table.count, table.size) if isinstance(table, RunTable) else (0, 0)
                items.append(("table", label, *totals, chore))
                all_firsts, all_images = table.freeze()
                parts = zip(_in_parts(all_firsts), _in_parts(all_images), strict=True)
                items += [Pages(name, type(table), firsts, images) for firsts, images in parts]
        leases = [
            (it.id, it.lease_ms, it.holder, it.transient, it.runs[:]) for it in queue.leased.leases.values()
        ]
        items += [Leases(name, part) for part in _in_parts(leases)]
        self._frozen.append(items)


def _tables_of(queue: Queue) -> Iterator[tuple[str, Table[Any], Entry | None]]:
    for label, runs in zip(_RUN_TABLES, queue.tables, strict=True):
        yield label, runs, None
    for label in INDEXES:
        yield label, getattr(queue, label), None
    for chore in queue.chores:
        yield "chore", chore.runs, (chore.state, chore.holds, chore.arrival, chore.at)


class Loader:
    """Builds a State from the entries, given in order."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._queue: Queue
        self._table: Table[Any]

    def load(self, entry: Entry, pages: Sequence[bytes]) -> None:
        """`pages` are the bodies that a "pages" entry refers to."""
        kind, *facts = entry
        if kind == "pages":
            self._pages(facts[0], pages)
        else:
            getattr(self, f"_{kind}_entry")(*facts)

    def _counters_entry(self, next_id: int, next_lease: int) -> None:
        self._state.open(next_id, next_lease)

    def _queue_entry(self, name: str, settings: Any, counters: dict[str, int], reviving: int) -> None:
        self._queue = queue = self._state.changing(name)
        if settings is not None:
            queue.settings, queue.configured = Settings(**settings), True
        for counter, value in counters.items():
            setattr(queue, counter, value)
        queue.reviving = reviving

    def _table_entry(self, label: str, count: int, size: int, chore: Entry | None) -> None:
        queue = self._queue
        if label in INDEXES:
            self._table = getattr(queue, label)
            return
        if chore is None:
            runs = queue.tables[_RUN_TABLES.index(label)]
        else:
            runs = RunTable(self._state.pool, queue.tables[chore[0]].step)
            queue.chores.append(Chore(runs, *chore))
            self._state.queues_to_tidy[queue.name] = None
        runs.count, runs.size, self._table = count, size, runs

    def _pages(self, rows: Sequence[Entry], pages: Sequence[bytes]) -> None:
        images = [Image(data=data) for data in pages]
        for image, (_, position, length, count, usage) in zip(images, rows, strict=True):
            image.saved, image.count, image.usage = (position, length), count, usage
        self._table.load([row[0] for row in rows], images)
        self._state.set_alarm(self._queue)

    def _leases_entry(self, leases: Sequence[Entry]) -> None:
        for id_, lease_ms, holder, transient, rows in leases:
            runs = list(map(Run._make, rows))
            lease = Lease(id_, self._queue.name, lease_ms, holder, transient, runs)
            self._state.add_leases(self._queue, [lease], sum([run.n for run in runs]))

    def _callers_entry(self, callers: Sequence[Entry]) -> None:
        for client, floor, outcomes in callers:
            self._state.outcomes.add(client, Caller(self._state.now, floor, dict(outcomes)))
