"""The `clients` operation: who is connected, and what each holds or waits for."""

from collections import defaultdict
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import chain, islice
from operator import attrgetter

from qd.engine.commands.core import Result
from qd.engine.state.leases import Lease
from qd.ops.service import Call, in_slices
from qd.settings.access import Right
from qd.writer.session import Session, Taker

_MOST_CLIENTS = 1000
_MOST_QUEUES = 5000
"""In one reply, shared evenly among its clients."""
_IDS_SHOWN = 5
_STEPS_IN_SLICE = 1024
_WEIGHT_OF_STEP = 128
_STEPS_OF_SHOWN = 4


@dataclass(slots=True)
class _Holding:
    """What one client has to do with one queue."""

    waiting: int = 0
    leased: int = 0
    ids: tuple[int, ...] = ()
    deadline_at_ms: int | None = None

    def add(self, lease: Lease, deadline_at_ms: int) -> None:
        self.leased += sum([run.n for run in lease.runs])
        self.deadline_at_ms = min(deadline_at_ms, self.deadline_at_ms or deadline_at_ms)
        if lacking := _IDS_SHOWN - len(self.ids):
            ids = chain.from_iterable(range(run.id, run.id + run.n) for run in lease.runs)
            self.ids += tuple(islice(ids, lacking))

    def row(self, queue: str) -> Result:
        held = {"leased": self.leased, "ids": list(self.ids), "deadline_at_ms": self.deadline_at_ms}
        return {"queue": queue, "waiting": self.waiting} | held


@dataclass(slots=True)
class _Client:
    sessions: set[Session] = field(default_factory=set)
    queues: defaultdict[str, _Holding] = field(default_factory=lambda: defaultdict(_Holding))

    def row(self, name: str, most_queues: int) -> Result:
        oldest = min(self.sessions, key=attrgetter("connected_at_ms"), default=None)
        queues = self.queues
        shown = nsmallest(most_queues, queues, key=lambda queue: (not queues[queue].leased, queue))
        return {
            "name": name,
            "connections": len(self.sessions),
            "address": oldest and oldest.address,
            "token_name": oldest and oldest.token_name,
            "connected_at_ms": oldest and oldest.connected_at_ms,
            "queues": [queues[queue].row(queue) for queue in sorted(shown)],
        } | ({"more_queues": len(queues) - len(shown)} if len(queues) > len(shown) else {})


class _Census:
    """An index by name would cost every take. So this looks at everything, and keeps one page of names."""

    def __init__(self, call: Call, queue: str | None, after: str, most: int) -> None:
        self._writer, self._asker, _ = call
        self._queue, self._after, self._most = queue, after, most
        self._sees_all = self._asker.may_everywhere(Right.ADMIN)
        self._page: dict[str, _Client] = {}
        self._last_name: str | None = None
        """Once the page is full, no name beyond this can be on it."""
        self._rows: list[Result] = []

    def slices(self) -> Generator[None, None, Result]:
        work = 0
        for steps in self._work():
            self._writer.charge(_WEIGHT_OF_STEP * steps)
            if (work := work + steps) >= _STEPS_IN_SLICE:
                work = 0
                self._trim()
                yield
        return {"clients": self._rows}

    def _work(self) -> Iterator[int]:
        """Yields the steps that each part took. Each list is a copy, since its source changes meanwhile."""
        state, waiters = self._writer.engine.state, self._writer.waiters
        takers, leases = waiters.all, state.leases
        if self._queue is not None:
            takers, source = waiters.lines.get(self._queue, {}), state.queues.get(self._queue)
            leases = source.leased.leases if source else {}
        yield from map(self._count_taker, list(takers.values()))
        yield from map(self._count_lease, list(leases.values()))
        yield from map(self._count_connection, list(self._asker.peers))
        self._trim()
        for name, client in sorted(self._page.items()):
            self._rows.append(row := client.row(name, _MOST_QUEUES // len(self._page)))
            yield len(client.queues) + _STEPS_OF_SHOWN * (1 + len(row["queues"]))

    def _count_taker(self, taker: Taker) -> int:
        named = taker.terms.queue if self._queue is None else [self._queue]
        seen = [queue for queue in named if self._asker.may(Right.ADMIN, queue)]
        if seen and (client := self._client(taker.session.name)):
            client.sessions.add(taker.session)  # An HTTP request is not among the connections.
            for queue in seen:
                client.queues[queue].waiting += 1
        return len(named)

    def _count_lease(self, lease: Lease) -> int:
        engine = self._writer.engine
        is_seen = engine.state.lease(lease.id) and self._asker.may(Right.ADMIN, lease.queue)
        if not (is_seen and (client := self._client(lease.holder))):
            return 1
        client.queues[lease.queue].add(lease, engine.deadline_of(lease))
        return 1 + len(lease.runs)

    def _count_connection(self, session: Session) -> int:
        lists_everybody = self._sees_all and self._queue is None
        client = self._client(session.name) if lists_everybody else self._page.get(session.name)
        # Anyone can choose a name, which must not be a way to learn about others that have it.
        if client and (self._sees_all or session.may(Right.CONSUME, next(iter(client.queues)))):
            client.sessions.add(session)
        return 1

    def _client(self, name: str) -> _Client | None:
        if name <= self._after or (self._last_name is not None and name > self._last_name):
            return None
        if name not in self._page:
            self._page[name] = _Client()
        return self._page[name]

    def _trim(self) -> None:
        if len(self._page) > self._most:
            names = sorted(self._page)[: self._most]
            self._page, self._last_name = {name: self._page[name] for name in names}, names[-1]


def clients(call: Call, queue: str | None = None, after: str = "", max: int = 100) -> object:
    return in_slices(call.writer, _Census(call, queue, after, min(max, _MOST_CLIENTS)).slices())
