"""Everything that the log describes. `apply` says what each kind of record does to it."""

from collections.abc import Callable, Collection, Container, Iterator, Sequence

from qd.engine.state.flows import Flow, Flows
from qd.engine.state.history import History
from qd.engine.state.leases import Lease
from qd.engine.state.once import Outcomes
from qd.engine.state.placement import Found
from qd.engine.state.queue import Queue
from qd.engine.state.rates import RateClock
from qd.engine.state.topics import Topics
from qd.engine.tables.alarms import Alarms, Deadlines
from qd.engine.tables.runs import Run, Span
from qd.engine.tables.schedules import Schedule
from qd.engine.tables.table import Pool
from qd.records.schema import LEASED, READY, TENANTED

IDLE_QUEUE_MS = 3_600_000
OF_FLOWS = ""
"""In place of a queue's name, for the alarm by which flows lapse."""
WHOLE_FLOW = 0
"""In place of a message's id, where the name beside it is that of a flow."""


class State:
    def __init__(self, pool: Pool, flows: Flows | None = None) -> None:
        self.pool = pool
        self.queues: dict[str, Queue] = {}
        self.leases: dict[int, Lease] = {}
        """May still list leases of a deleted queue: look one up with `lease`."""
        self.outcomes = Outcomes()
        self.flows = flows or Flows(pool)
        self.next_id = self.next_lease = 1
        self.rate_clock = RateClock()
        self.last_backup_at = 0
        """When the latest finished backup was taken, in Unix time; or 0."""
        # The rest is derived, and differs from one process to the next.
        self.now = 0
        self.topics = Topics()
        self.schedule_count = 0
        self.deadlines = Deadlines()
        self.idle_alarms: Alarms[str] = Alarms()
        self.wall_alarms: Alarms[str] = Alarms()
        self.queues_to_tidy: dict[str, None] = {}
        self.queues_to_fire: dict[str, None] = {}
        """Those that may have a schedule which is due, and room for its message."""
        self.too_full_to_fire: set[str] = set()
        """Those that had no room, and have not changed since."""
        self.queues_to_measure: dict[str, None] = {}
        """Changed since their footprint was last taken."""
        self.sorted_names: list[str] | None = None
        self.freed_bytes = 0
        self.watched: Container[str] = ()
        self.queues_to_serve: dict[str, None] = {}
        """Watched queues that may now have something to deliver."""
        self.queues_with_history: dict[str, None] = {}
        self.awaited: Collection[str] = ()
        """Queues in which a `get` waits, and flows that are waited for."""
        self.ends_to_report: list[tuple[str, int, int, Found | None]] = []
        """Each is an awaited queue, a span in which messages may have ended, and how they did, if known."""
        self.before_change: Callable[[str], None] | None = None
        """Lets a checkpoint copy a queue that it has not yet written."""
        self.before_delete: Callable[[Queue], None] | None = None
        """Lets the activity take the last counts of a queue."""

    def lease(self, id_: int) -> Lease | None:
        lease = self.leases.get(id_)
        if lease is None or (queue := self.queues.get(lease.queue)) is None:
            return None
        return lease if id_ in queue.leased.leases else None

    def schedule(self, queue: str, name: str) -> Schedule | None:
        owner = self.queues.get(queue)
        return owner.schedule(name) if owner else None

    def changing(self, name: str) -> Queue:
        """The queue, made if need be. Every change goes through here first, or through `draining`."""
        if name not in self.queues:
            self.queues[name] = Queue(name, self.pool, self.flows)
            self.idle_alarms.set(name, self.now + IDLE_QUEUE_MS)
            self.sorted_names = None
        if name in self.watched:
            self.queues_to_serve[name] = None
        if name in self.too_full_to_fire:
            self.too_full_to_fire.remove(name)
            self.queues_to_fire[name] = None
        return self.draining(name)

    def draining(self, name: str) -> Queue:
        """As `changing`, for a queue that exists and a change that gives its waiters nothing."""
        if self.before_change:
            self.before_change(name)
        queue = self.queues[name]
        queue.active_at = self.now
        self.queues_to_measure[name] = None
        return queue

    def history_of(self, queue: Queue) -> History:
        """To add to, and so made if need be."""
        if queue.history is None:
            queue.history, self.queues_with_history[queue.name] = History(self.pool), None
        return queue.history

    def end_history(self, queue: Queue) -> None:
        queue.history = None
        self.queues_with_history.pop(queue.name, None)

    def set_alarm(self, queue: Queue) -> None:
        if (at := queue.next_alarm) is not None:
            self.wall_alarms.no_later_than(queue.name, at)

    def set_flow_alarm(self) -> None:
        if self.flows.lapses.pages:
            self.wall_alarms.no_later_than(OF_FLOWS, self.flows.lapses.firsts[0][0])

    def queues_in_flux(self, flow: Flow) -> list[str]:
        """Those of its queues where it may not know yet what a purge, a redrive or a delete has done."""
        sweeps = self.flows.sweeps
        if not (self.queues_to_tidy or sweeps.pages):
            return []
        return [it for it in self.flows.queues_of(flow) if it in self.queues_to_tidy or sweeps.find(it)]

    def is_redriving(self, name: str) -> bool:
        return name in self.queues and self.queues[name].redriving > 0

    def report_flow(self, name: str) -> None:
        if name in self.awaited:
            self.ends_to_report.append((name, WHOLE_FLOW, 1, None))

    def report_all_flows(self) -> None:
        """A queue is no longer in flux."""
        self.ends_to_report += [(name, WHOLE_FLOW, 1, None) for name in self.awaited]

    def draw_arrivals(self, count: int) -> int:
        """The first of `count` numbers that sort behind every message so far."""
        self.next_id += count
        return self.next_id - count

    def add_lease(self, queue: Queue, lease: Lease, messages: int) -> None:
        """It is newer than any other."""
        id_ = lease.id
        self.leases[id_] = lease
        queue.leased.open(lease, messages)
        self.deadlines.add(id_, self.now + lease.lease_ms)

    def extract(
        self, queue: Queue, spans: Sequence[Span], to_deliver: bool = False
    ) -> Iterator[tuple[Found, Run]]:
        """Take messages out of wherever they are. Those that do not exist are passed over."""
        for first, n in spans:
            end = first + n
            while first < end:
                if (found := queue.find(first)) is None:
                    first += 1
                    continue
                if not to_deliver:
                    queue.keep_place(found)
                run = queue.cut(found, first, end - first)
                if found.lease and not found.lease.runs:
                    self._forget_lease(found.lease.id)
                first += run.n
                yield found, run

    def extract_front(self, queue: Queue, state: int, first: int, n: int) -> list[Run]:
        """As `extract`, but quick for the front of a state's table."""
        table = queue.tables[state]
        if table.pages and (run := table.first()).id == first:
            if not run.indexed and n <= run.n:
                return [table.remove_first(n)]
            if n == run.n:
                queue.unindex(state, run)
                return [table.remove_first(n)]
        return [run for _, run in self.extract(queue, ((first, n),), to_deliver=state == READY)]

    def extract_deliverable(self, queue: Queue, first: int, n: int) -> list[Run]:
        """As `extract`, but quick for what a take usually gets."""
        if queue.tenants and queue.tenanted.pages:
            heads = queue.tenants.indexes[TENANTED].heads_by_id
            if (run := heads.get(first) or queue.tenanted.find(first, (), first)) and n <= run.n:
                queue.unlink(TENANTED, run)
                if n < run.n:
                    run, rest = run.split(n)
                    queue.link(TENANTED, rest)
                return [run]
        return self.extract_front(queue, READY, first, n)

    def extract_leased(self, id_: int, spans: Sequence[Span] | None) -> tuple[Queue, list[Run]]:
        """Take messages out of a lease: all of them, if no spans are given. See `draining`."""
        lease = self.leases[id_]
        queue = self.draining(lease.queue)
        if spans is None:
            del self.leases[id_]
            self.deadlines.times.pop(id_, None)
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
