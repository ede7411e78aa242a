"""Everything that the log describes, and what each kind of record does to it.

A record `("ack", lease, spans)` is the call `State.ack(lease, spans)`. These signatures are therefore
part of the disk format: an argument may be added at the end, with a default, and nothing else may change.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from qd.engine.state.leases import Lease, by_id
from qd.engine.state.once import ClientId, Outcomes
from qd.engine.state.queue import BLOCKED, DEAD, DELAYED, LEASED, READY, Chore, Found, Queue
from qd.engine.tables.alarms import Alarms
from qd.engine.tables.runs import PLAIN, Run, RunTable, Span
from qd.engine.tables.table import Pool, Table
from qd.records.batch import StoredBodies
from qd.records.frame import Record
from qd.records.parcel import BYTES_PER_BODY
from qd.settings.config import Settings

IDLE_QUEUE_MS = 3_600_000
TO_DEAD = -1
"""In place of a nack's due time."""
PURGED = {"ready": (READY, BLOCKED), "delayed": (DELAYED,), "dead": (DEAD,)}
PURGED["all"] = (READY, BLOCKED, DELAYED, DEAD)

_new = tuple.__new__
# What a message may take on disk beside its body. Guessing high only brings a checkpoint forward.
_MOST_OVERHEAD = 1 << 16
_RAN_OUT = "the lease ran out"


class State:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.queues: dict[str, Queue] = {}
        self.leases: dict[int, Lease] = {}
        """May still list leases of a deleted queue: look one up with `lease`."""
        self.outcomes = Outcomes()
        self.next_id = self.next_lease = 1
        # The rest is derived, and differs from one process to the next.
        self.now = 0
        self.deadlines: Alarms[int] = Alarms()
        self.idle_alarms: Alarms[str] = Alarms()
        self.wall_alarms: Alarms[str] = Alarms()
        self.queues_to_tidy: dict[str, None] = {}
        self.sorted_names: list[str] | None = None
        self.freed_bytes = 0
        self.watched: Container[str] = ()
        self.queues_to_serve: dict[str, None] = {}
        """Watched queues that may now have something to deliver."""
        self.before_change: Callable[[str], None] | None = None
        """Lets a checkpoint copy a queue that it has not yet written."""

    def apply(self, record: Record) -> Any:
        return _APPLY[record[0]](self, *record[1:])

    def lease(self, id_: int) -> Lease | None:
        lease = self.leases.get(id_)
        if lease is None or (queue := self.queues.get(lease.queue)) is None:
            return None
        return lease if id_ in queue.leased.leases else None

    def changing(self, name: str) -> Queue:
        """The queue, made if need be. Every change goes through here first."""
        if self.before_change:
            self.before_change(name)
        queue = self.queues.get(name)
        if queue is None:
            queue = self.queues[name] = Queue(name, self.pool)
            self.idle_alarms.set(name, self.now + IDLE_QUEUE_MS)
            self.sorted_names = None
        queue.active_at = self.now
        if name in self.watched:
            self.queues_to_serve[name] = None
        return queue

    def set_alarm(self, queue: Queue) -> None:
        if (at := queue.next_alarm) is not None:
            self.wall_alarms.no_later_than(queue.name, at)

    def add_leases(self, queue: Queue, leases: list[Lease], messages: int) -> None:
        """They are equally long, and newer than any other."""
        added = {lease.id: lease for lease in leases}
        self.leases |= added
        queue.leased.open(added, messages)
        self.deadlines.set_many(added, self.now + leases[0].lease_ms)

    # Records.

    def open(self, next_id: int, next_lease: int) -> None:
        self.next_id, self.next_lease = next_id, next_lease

    def put(
        self, name: str, id_: int, at: int, stored: StoredBodies, options: Mapping[str, Any] | None
    ) -> None:
        queue = self.changing(name)
        n, size, sizes, position, length, label_bytes = stored
        run = _new(Run, (id_, (), id_, n, 0, size, sizes, position, length, label_bytes, at) + PLAIN)  # noqa: RUF005
        self.next_id = id_ + n
        queue.size += size
        queue.put_total += n
        if options is None:
            queue.ready.add(run)
            return
        run = run.replace(indexed=True, **options)
        if run.priority:
            queue.prioritised = True
        if run.key:
            queue.hold_key(run.key, id_)
        if run.tie:
            self._insert(queue, run)
        elif run.due_at > at:
            queue.link(DELAYED, run.replace(place=run.due_at))
        else:
            queue.arrive(run, id_, at)
        self.set_alarm(queue)

    def _insert(self, queue: Queue, run: Run) -> None:
        for state in READY, BLOCKED:
            around = queue.tables[state].before(run[:2])
            if around is not None and around.place + around.n > run.place + 1:
                queue.unlink(state, around)
                for part in around.split(run.place + 1 - around.place):
                    queue.link(state, part)
        queue.link(READY, run.replace(expires_at=run.ttl_ms and run.ready_at + run.ttl_ms))

    def take(
        self, name: str, spans: Sequence[Span], lease: int, lease_ms: int, holder: str, transient: bool
    ) -> None:
        queue = self.changing(name)
        runs = [run for first, n in spans for run in self._take_ready(queue, first, n)]
        if len(runs) > 1:
            runs.sort(key=by_id)
        self.next_lease = lease + 1
        if runs:
            self.add_leases(
                queue, [Lease(lease, name, lease_ms, holder, transient, runs)], sum([run.n for run in runs])
            )

    def take_each(
        self, name: str, first: int, lease: int, lease_ms: int, holders: Sequence[str], transient: bool
    ) -> None:
        """Consecutive messages go to consecutive leases, one for each holder."""
        queue = self.changing(name)
        self.next_lease = lease + len(holders)
        for run in self._take_ready(queue, first, len(holders)):
            singles = enumerate(run.singles(), run.id - first)
            leases = [Lease(lease + at, name, lease_ms, holders[at], transient, [it]) for at, it in singles]
            self.add_leases(queue, leases, run.n)

    def _take_ready(self, queue: Queue, first: int, n: int) -> list[Run]:
        ready = queue.ready
        if ready.pages and (run := ready.first()).id == first and not run.indexed and n <= run.n:
            return [ready.remove_first(n)]
        return [run for _, run in self._extract(queue, ((first, n),))]

    def pop(self, name: str, spans: Sequence[Span]) -> None:
        queue = self.changing(name)
        for _, run in self._extract(queue, spans):
            self._drop(queue, run, done=True)

    def ack(self, lease: int, spans: Sequence[Span] | None) -> None:
        queue, runs = self._settle(lease, spans)
        for run in runs:
            self._drop(queue, run, done=True)

    def ack_each(self, leases: Sequence[int]) -> None:
        """Each lease is acked whole."""
        open_leases, deadlines, name = self.leases, self.deadlines.times, None
        for id_ in leases:
            if (lease := open_leases.pop(id_, None)) is None:
                continue
            del deadlines[id_]
            if lease.queue != name:
                queue = self.changing(name := lease.queue)
            for run in queue.leased.close(lease):
                self._drop(queue, run, True)

    def release(self, lease: int, spans: Sequence[Span] | None) -> None:
        queue, runs = self._settle(lease, spans)
        for run in runs:
            queue.link(READY, run.replace(alone=False) if run.alone else run)
        self.set_alarm(queue)

    def nack(self, lease: int, at: int, error: str | None, fates: Sequence[tuple[int, int, int]]) -> None:
        """Each fate is a span and its due time."""
        for first, n, due_at in fates:
            queue, runs = self._settle(lease, ((first, n),))
            for run in runs:
                run = run.replace(attempt=run.attempt + 1, alone=False, error=error or run.error)
                if due_at == TO_DEAD:
                    self._kill(queue, run)
                else:
                    self._schedule(queue, run, due_at, at)

    def extend(self, lease: int, lease_ms: int) -> None:
        self.changing(self.leases[lease].queue)
        self.leases[lease].lease_ms = lease_ms
        self.deadlines.set(lease, self.now + lease_ms)

    def timeout(self, lease: int) -> None:
        queue, runs = self._settle(lease, None)
        for run in runs:
            run = run.replace(attempt=run.attempt + 1, alone=True)
            if 0 < queue.settings.max_attempts <= run.attempt:
                self._kill(queue, run.replace(error=_RAN_OUT))
            else:
                queue.link(READY, run)

    def due(self, name: str, spans: Sequence[Span]) -> None:
        queue = self.changing(name)
        for _, run in self._extract(queue, spans):
            queue.arrive(run, self._arrivals(run.n), run.due_at)
        self.set_alarm(queue)

    def reschedule(self, name: str, id_: int, due_at: int, at: int) -> None:
        queue = self.changing(name)
        for _, run in self._extract(queue, ((id_, 1),)):
            self._schedule(queue, run, due_at, at)

    def remove(self, name: str, spans: Sequence[Span]) -> None:
        queue = self.changing(name)
        for _, run in self._extract(queue, spans):
            self._drop(queue, run)

    def expire(self, name: str, entries: Sequence[tuple[int, int]]) -> None:
        queue = self.changing(name)
        for entry in entries:
            queue.expiring.discard(entry)
            if found := queue.find(entry[1]):
                run = queue.cut(found, found.run.id, found.run.n)
                queue.expired_total += run.n
                self._drop(queue, run)

    def free_keys(self, name: str, entries: Sequence[tuple[int, str]]) -> None:
        queue = self.changing(name)
        for until, key in entries:
            queue.remembered.discard((until, key))
            if row := queue.keys.find(key):
                queue.keys.discard(row)

    def bury(self, name: str, id_: int, error: str, popped: Sequence[Any] | None) -> None:
        """A body is damaged. `popped` is its run, if the request that found out had removed it."""
        queue = self.changing(name)
        if popped:
            run = Run._make(popped)
            queue.size += run.size
            self._kill(queue, run.replace(error=error))
        for found, run in self._extract(queue, () if popped else ((id_, 1),)):
            self._kill(queue, run.replace(error=error, attempt=run.attempt + (found.state == LEASED)))

    def redrive(self, name: str, at: int, spans: Sequence[Span] | None) -> None:
        queue = self.changing(name)
        if spans is None:
            dead = self._detach(queue, DEAD)
            queue.reviving += dead.count
            self._add_chore(queue, Chore(dead, DEAD, True, self._arrivals(dead.count), at))
        for _, run in self._extract(queue, spans or ()):
            self._revive(queue, run, self._arrivals(run.n), at)

    def purge(self, name: str, which: str) -> None:
        queue = self.changing(name)
        for state in PURGED[which]:
            runs = self._detach(queue, state)
            queue.size -= runs.size
            self.freed_bytes += runs.size + runs.count * _MOST_OVERHEAD
            if state == BLOCKED:
                queue.members = Table(self.pool)
            if runs.pages and queue.moved.pages:
                # A head that was backing off leaves its group waiting for the chore to name the next.
                self._add_chore(queue, Chore(runs, state, state == DELAYED and bool(queue.members.pages)))
        if queue.chores and not queue.count and not queue.remembered.pages:
            queue.chores.clear()
            del self.queues_to_tidy[name]
            queue.moved, queue.expiring = Table(self.pool), Table(self.pool)
            queue.heads, queue.keys = Table(self.pool), Table(self.pool)

    def tidy(self, name: str, rows: int) -> None:
        """Work off some rows of the queue's chores."""
        queue = self.changing(name)
        while rows and queue.chores:
            chore, rows = queue.chores[0], rows - 1
            run = chore.runs.remove_first(chore.runs.count)
            queue.unindex(chore.state, run)
            if chore.arrival:
                self._revive(queue, run, chore.arrival, chore.at)
                chore.arrival += run.n
                queue.reviving -= run.n
            else:
                queue.let_go(run)
            if not chore.runs.pages:
                del queue.chores[0]
        if not queue.chores:
            self.queues_to_tidy.pop(name, None)
        self.set_alarm(queue)

    def configure(self, name: str, settings: Mapping[str, Any]) -> None:
        queue = self.changing(name)
        queue.settings, queue.configured = Settings(**settings), True

    def delete(self, name: str) -> None:
        queue = self.changing(name)
        self.freed_bytes += queue.size + queue.count * _MOST_OVERHEAD
        del self.queues[name]
        self.sorted_names = None
        for schedule in self.queues_to_tidy, self.idle_alarms.times, self.wall_alarms.times:
            schedule.pop(name, None)

    def move(self, name: str, id_: int, old_position: int, stored: StoredBodies) -> None:
        """Compaction copied the run that begins at `id_`."""
        queue = self.changing(name)
        found = queue.find(id_)
        n, size, sizes, position, length, label_bytes = stored
        if found is None or (found.run.id, found.run.n, found.run.position) != (id_, n, old_position):
            return
        state, old, lease = found
        new = old.replace(
            slot=0, size=size, sizes=sizes, position=position, length=length, label_bytes=label_bytes
        )
        queue.size += size - old.size
        if lease:
            queue.leased.replace(lease, old, [new])
        else:
            queue.tables[state].remove(old)
            queue.tables[state].add(new)

    def once(self, client: ClientId, seq: int, floor: int, outcome: bytes) -> None:
        self.outcomes.keep(client, seq, floor, outcome, self.now)

    def forget(self, clients: Sequence[ClientId]) -> None:
        for client in clients:
            self.outcomes.callers.pop(client, None)

    def atomic(self, records: Sequence[Record]) -> None:
        for record in records:
            self.apply(record)

    # Steps that records share.

    def _arrivals(self, count: int) -> int:
        self.next_id += count
        return self.next_id - count

    def _extract(self, queue: Queue, spans: Sequence[Span]) -> Iterator[tuple[Found, Run]]:
        """Take messages out of wherever they are. Those that do not exist are passed over."""
        for first, n in spans:
            end = first + n
            while first < end:
                if (found := queue.find(first)) is None:
                    first += 1
                    continue
                run = queue.cut(found, first, end - first)
                if found.lease and not found.lease.runs:
                    self._forget_lease(found.lease.id)
                first += run.n
                yield found, run

    def _settle(self, id_: int, spans: Sequence[Span] | None) -> tuple[Queue, list[Run]]:
        lease = self.leases[id_]
        queue = self.changing(lease.queue)
        if spans is None:
            self._forget_lease(id_)
            return queue, queue.leased.close(lease)
        runs = []
        for first, n in spans:
            while n and (run := lease.run_with(first)):
                runs.append(part := queue.cut(Found(LEASED, run, lease), first, n))
                first, n = first + part.n, n - part.n
        if not lease.runs:
            self._forget_lease(id_)
        return queue, runs

    def _forget_lease(self, id_: int) -> None:
        del self.leases[id_]
        self.deadlines.times.pop(id_, None)

    def _drop(self, queue: Queue, run: Run, done: bool = False) -> None:
        queue.size -= run.size
        self.freed_bytes += run.size + run.label_bytes + run.n * BYTES_PER_BODY
        if done:
            queue.done_total += run.n
        if run.indexed:
            queue.let_go(run, remember_key=done)
            if run.dedup_until:
                self.set_alarm(queue)

    def _kill(self, queue: Queue, run: Run) -> None:
        queue.let_go(run)
        queue.link(DEAD, run.replace(place=queue.dead_total, tie=(), indexed=True, alone=False, expires_at=0))
        queue.dead_total += run.n

    def _schedule(self, queue: Queue, run: Run, due_at: int, at: int) -> None:
        if due_at > at:
            queue.link(DELAYED, run.replace(place=due_at, tie=(), due_at=due_at, indexed=True))
        else:
            queue.arrive(run.replace(due_at=0), self._arrivals(run.n), at)
        self.set_alarm(queue)

    def _revive(self, queue: Queue, run: Run, arrival: int, at: int) -> None:
        if run.key and queue.key_owner(run.key, at) is None:
            queue.hold_key(run.key, run.id)
        queue.arrive(run.replace(attempt=0, due_at=0, error=None), arrival, at)
        if run.ttl_ms:
            self.set_alarm(queue)

    def _detach(self, queue: Queue, state: int) -> RunTable:
        runs = queue.tables[state]
        queue.tables[state] = RunTable(self.pool, runs.step)
        queue.ready = queue.tables[READY]
        return runs

    def _add_chore(self, queue: Queue, chore: Chore) -> None:
        # One that holds requests back goes first. There is never a second, since it holds back its like.
        queue.chores.insert(0 if chore.holds else len(queue.chores), chore)
        self.queues_to_tidy[queue.name] = None


KINDS = (
    *("open", "put", "take", "pop", "ack", "release", "nack", "extend", "timeout", "due", "reschedule"),
    *("remove", "expire", "free_keys", "bury", "redrive", "purge", "tidy", "configure", "delete", "move"),
    *("take_each", "ack_each", "once", "forget", "atomic"),
)
_APPLY: dict[str, Callable[..., Any]] = {kind: getattr(State, kind) for kind in KINDS}
