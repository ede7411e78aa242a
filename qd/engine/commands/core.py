"""The engine: the state, the batch that records go into, and the time as it was last told."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from qd.engine.commands.gathered import Gathered
from qd.engine.state import ending, leasing
from qd.engine.state.apply import APPLY
from qd.engine.state.footprint import split_bytes
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import Run
from qd.errors import NotYet, Refusal
from qd.records.batch import Batch
from qd.records.parcel import BYTES_PER_BODY, Body, Contents, contents_of
from qd.records.position import Ref
from qd.records.schema import Record
from qd.settings.config import Limits, Settings, Tuning
from qd.settings.defaults import NO_DEFAULTS

Result = dict[str, Any]
Headers = dict[str, str] | None

# A frame uses fewer ids and leases than this, since each adds to a batch's weight.
OPEN_JUMP = 1 << 20
_WEIGHT_OF_ID = 8
_WEIGHT_OF_ROW = 512
_REPLAY_BYTES_OF_ROW = 64
_REPLAY_BYTES_OF_SINGLE = 8


class Room(Protocol):
    """What the disk allows."""

    def reserve(self, size: int, growth: int) -> bool:
        """Whether `size` more bytes fit in the batch, and `growth` more in each checkpoint.

        It raises NotYet while room is being made.
        """

    def admit_records(self, records: list[Record]) -> None:
        """For the many of one request that stores bodies. Raise NotYet or a Refusal if they lack room."""

    def grant_rows(self, wanted: int, each: int, least: int = 1) -> int:
        """How many messages, of those wanted, may be split off from their runs at so many bytes each.

        It is 0 unless it is at least `least`.
        """


@dataclass(slots=True)
class Fetch:
    """A result that lacks its messages, whose bodies and headers lie in the log."""

    result: Result
    queue: str
    runs: list[Run]
    delivered: bool = False
    """Whether this is an attempt, which the runs do not count yet."""
    removed: bool = False
    notes: list[Result] | None = None
    """More keys for the messages of each run."""
    single: bool = False
    """Whether it answers a `get`, which alone shows failures."""
    bodies: bool = True
    headers: Headers = None
    """Leave out messages that lack any of these."""
    narrow: Callable[[], None] | None = None
    """Leaves out some runs, once their attachments are read."""
    told_bytes: int = 0
    """If not 0, the result has its messages, of about this size and without bodies. Then the runs are single
    messages with attachments, and the notes are the messages that those go into."""
    attachments: dict[Ref, Body | None] = field(default_factory=dict)
    """Those that were read for it. None stands for a damaged one."""


class Engine:
    def __init__(self, state: State, batch: Batch, limits: Limits, tuning: Tuning, room: Room) -> None:
        self.state, self.batch, self.limits, self.tuning = state, batch, limits, tuning
        self.room = room
        self.defaults = NO_DEFAULTS
        self.wall = 0
        """Unix time. `state.now` is monotonic."""
        self.gathered = Gathered()
        self.reply_room = limits.frame
        """The bytes of messages that the request in hand may return without waiting."""

    @property
    def rate_time(self) -> int:
        return self.state.rate_clock.started + self.state.now

    def log_rate_time(self, queue: Queue) -> None:
        """Comes before a delivery, which a rate may count."""
        if queue.settings.rate_per_s or (queue.tenants and queue.tenants.has_rates):
            clock = self.state.rate_clock
            if (clock.logged, clock.logged_at) != (self.rate_time, self.wall):
                self.emit("tick", self.rate_time, self.wall)

    def emit(self, *record: Any) -> None:
        """The one way in which the state changes."""
        self.batch.records.append(record)
        APPLY[record[0]](self.state, *record[1:])

    def keep_outcome(self, once: Sequence[Any], outcome: bytes) -> None:
        """This and the next two are `emit` for the records of every job, without its indirection."""
        client, seq, floor = once
        self.batch.records.append(("once", client, seq, floor, outcome))
        self.state.outcomes.keep(client, seq, floor, outcome, self.state.now)

    def ack(self, lease: int, result: Ref | None) -> None:
        self.batch.records.append(("ack", lease, None, self.wall, result))
        ending.ack(self.state, lease, None, self.wall, result)

    def hand_over(
        self,
        name: str,
        id_: int,
        stored: Any,
        options: Result | None,
        lease: int,
        lease_ms: int,
        holder: Any,
        transient: bool,
    ) -> Run:
        at = self.wall
        self.batch.records.append(
            ("hand_over", name, id_, at, stored, options, lease, lease_ms, holder, transient)
        )
        return leasing.hand_over(
            self.state, name, id_, at, stored, options, lease, lease_ms, holder, transient
        )

    def emit_large(self, record: Record, rows: int, ids: int = 0) -> None:
        """For a record that does more work, or uses more ids, than its size shows."""
        self.emit(*record)
        self._charge(rows, ids)

    def emit_slice(self, *record: Any) -> int:
        """For a record that is allowed some rows of work, and tells how many it needed."""
        self.batch.records.append(record)
        self._charge(rows := cast(int, APPLY[record[0]](self.state, *record[1:])), 0)
        return rows

    def _charge(self, rows: int, ids: int) -> None:
        self.batch.replay_bytes += rows * _REPLAY_BYTES_OF_ROW
        self.batch.weight += ids * _WEIGHT_OF_ID + rows * _WEIGHT_OF_ROW

    def open(self, first_time: bool) -> None:
        """Begin serving a log that was just replayed."""
        state = self.state
        state.rate_clock.start(self.wall)
        jump = 0 if first_time else OPEN_JUMP
        self.emit("open", state.next_id + jump, state.next_lease + jump)
        for lease in list(state.leases.values()):
            if lease.transient and state.lease(lease.id):
                self.emit("timeout", lease.id, self.wall)

    def flush(self) -> None:
        gathered = self.gathered
        if gathered.acks:
            self.emit("ack_each", list(gathered.acks), self.wall)
            self.batch.replay_bytes += _REPLAY_BYTES_OF_SINGLE * len(gathered.acks)
            gathered.acks.clear()
        if gathered.holders:
            self.flush_takes()
        if bodies := gathered.bodies:
            name = gathered.put_queue
            queue = self.state.queues[name]
            self._put(name, contents_of(bodies), None, (queue.configured and queue.inherited_options) or None)
            gathered.bodies, gathered.put_room = [], 0
        gathered.uses_numbers = False

    def flush_takes(self) -> None:
        gathered = self.gathered
        name, first, holders = gathered.take_queue, gathered.first_taken, gathered.holders
        lease, lease_ms = self.state.next_lease, gathered.lease_ms
        self.emit("take_each", name, first, lease, lease_ms, holders, gathered.transient, gathered.taken_at)
        gathered.holders, gathered.offered = [], 0

    def store(
        self, name: str, contents: Contents, headers: Headers, options: Result | None, limit: int
    ) -> None:
        """Emit a put for each parcel, of up to `limit` bytes, that the bodies need."""
        self.start_if_new(name)
        count = len(contents.sizes)
        fits = count == 1 or contents.size + BYTES_PER_BODY * count <= limit
        for part in (contents,) if fits else _parcels(contents, limit):
            self._put(name, part, headers, options)

    def _put(self, name: str, contents: Contents, headers: Headers, options: Result | None) -> None:
        id_, wall = self.state.next_id, self.wall
        stored = self.batch.add_parcel((name, id_, wall, headers), contents)
        self.emit("put", name, id_, wall, stored, options)

    def settled_queue(self, name: str) -> Queue | None:
        """The queue, for an operation that needs every message of it in its final place."""
        queue = self.state.queues.get(name)
        if queue is not None and queue.detached and queue.is_reordering:
            raise NotYet
        return queue

    def require_rows(self, queue: Queue, refusal: str, count: int = 1) -> None:
        if not self.room.grant_rows(count, split_bytes(queue), least=count):
            raise Refusal("disk_full", refusal)

    def settings_of(self, name: str) -> Settings:
        return self.queue_or_draft(name).settings

    def queue_or_draft(self, name: str) -> Queue:
        """A draft is what the queue would start as. It is no part of the state."""
        if (queue := self.state.queues.get(name)) is None:
            queue = Queue(name, self.state.pool, self.state.flows)
            if defaults := self.defaults.of(name):
                queue.configure(defaults, None)
        return queue

    def check_if_new(self, name: str) -> None:
        if name not in self.state.queues and len(self.state.queues) >= self.limits.queues:
            raise Refusal("busy", "the daemon has as many queues as its limit allows; delete some first")

    def start_if_new(self, name: str) -> None:
        """Comes before any record that may make a queue, once nothing can refuse the request."""
        if name not in self.state.queues and (defaults := self.defaults.of(name)):
            self.emit("defaults", name, defaults)

    def require_room(
        self, size: int, way_out: str = "puts resume once messages are taken or space is freed"
    ) -> None:
        if not self.room.reserve(size, 0):
            raise Refusal("disk_full", f"the disk is full; {way_out}")

    def deadline_of(self, lease: Lease) -> int:
        """In Unix time, as clients are told it."""
        return self.wall + self.state.deadlines.times[lease.id] - self.state.now

    def live_lease(self, id_: int) -> Lease | None:
        state = self.state
        lease = state.lease(id_)
        if lease is not None and state.deadlines.times[id_] <= state.now:
            # Logged before it is reported, or a restart would bring the lease back.
            self.emit_large(("timeout", id_, self.wall), len(lease.runs))
            return None
        return lease


def _parcels(contents: Contents, limit: int) -> Iterator[Contents]:
    start = total = 0
    for index, size in enumerate(contents.sizes):
        if total and total + size + BYTES_PER_BODY > limit:
            yield contents.between(start, index)
            start, total = index, 0
        total += size + BYTES_PER_BODY
    yield contents.between(start, len(contents.sizes))
