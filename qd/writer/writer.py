"""Group commit. Whatever arrives during one commit forms the next: one frame, one sync, then the replies.

Requests change the state at once, ahead of the log. That is safe because every reply waits for the
batch that was open when it was made, and because any failure ends the writer, and the state with it.

The state lags behind the clock and what was gathered until `catch_up` is called. A request is caught up by
the dispatcher, and a task by `committed` or `room_in_batch`, so nothing else needs to call it.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple, TypeVar

from qd.engine.commands import timers
from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.engine.tables.alarms import NEVER
from qd.records.batch import Batch
from qd.records.frame import salt_of
from qd.records.position import ORIGIN, Mark
from qd.settings.config import Limits, Tuning
from qd.store.base import Store
from qd.writer.activity import Activity
from qd.writer.cache import Cache
from qd.writer.compaction import MOVES
from qd.writer.fetching import Fetcher
from qd.writer.maintenance import Maintenance
from qd.writer.recovery import Recovered, recover
from qd.writer.scheduler import Scheduler
from qd.writer.session import Reply, Session
from qd.writer.space import Space
from qd.writer.tasks import FailStop
from qd.writer.timer import Timer
from qd.writer.totals import Totals
from qd.writer.waiters import Waiters
from qd.writer.watchers import Watchers

T = TypeVar("T")
_Sealed = tuple[int, list[bytes], Mark]
"""A frame's position, bytes and end."""

_WEIGHT_OF_REPLY = 512
# With no client in sight for this long, background work takes larger slices.
_QUIET_MS = 20
_QUIET_SLICES = 64
_MOST_SLICES = 256
_WEIGHT_FOR_SLICE = 8 * _WEIGHT_OF_REPLY


class Clock(NamedTuple):
    wall_ns: Callable[[], int]
    monotonic_ns: Callable[[], int]
    watch: "Callable[[Writer], None] | None" = None
    """Called when an `unwatched` writer has leases. See `qd.writer.clock`."""
    is_real: bool = False
    """Only then is activity sampled, whose timer would never let a simulated loop come to rest."""


class Writer(FailStop):
    __slots__ = (
        "_background_weight",
        "_boundary_calls",
        "_caught_up_at",
        "_client_weight",
        "_commit_waiters",
        "_durable_calls",
        "_flow_rows",
        "_flows",
        "_gathered",
        "_held",
        "_held_for_pause",
        "_monotonic_ns",
        "_replies",
        "_salt",
        "_served_at",
        "_started_ns",
        "_state",
        "_timer",
        "_timer_rows",
        "_waiting_for_room",
        "_wakeup",
        "_wall_ns",
        "_wanted",
        "_watch",
        "activity",
        "batch",
        "cache",
        "commit_under_way",
        "drafting",
        "end",
        "engine",
        "epoch",
        "fetcher",
        "log_id",
        "maintenance",
        "on_commit",
        "scheduler",
        "space",
        "store",
        "totals",
        "tuning",
        "unwatched",
        "waiters",
        "watchers",
    )

    def __init__(self, store: Store, found: Recovered, limits: Limits, tuning: Tuning, clock: Clock) -> None:
        super().__init__()
        self.store, self.tuning, self.totals = store, tuning, Totals()
        self.log_id, self.epoch, self.end = found.head.log_id, found.epoch, found.end
        """`end` is that of the last frame sealed."""
        self.batch = Batch(store.position_after(found.end.position, 0))
        self.space = Space(store, self.batch, found.state, tuning)
        self.engine = Engine(found.state, self.batch, limits, tuning, self.space)
        self.cache = Cache(store, self.engine, self.spawn)
        self.fetcher = Fetcher(self, self.cache, lambda taker: self.waiters.try_again(taker))
        self.waiters: Waiters = Waiters(self, self.fetcher)
        self.watchers = Watchers(self, self.fetcher)
        self.scheduler = Scheduler(self)
        self.activity = Activity(self.engine, clock.wall_ns)
        found.state.before_delete = self._note_deletion
        self._state, self._gathered, self._caught_up_at = found.state, self.engine.gathered, 0
        self.maintenance = Maintenance(self, found)
        self.on_commit: Callable[[float, int, int], None] | None = None
        """Told each commit's seconds, bytes and replies."""
        self.drafting = False
        """Whether frames that hold only background work are drafts: see `Store.append`."""
        self._salt = salt_of(self.log_id)
        self._wall_ns, self._monotonic_ns, self._watch, _ = clock
        self.unwatched = True
        self.commit_under_way: float | None = None
        """When the store began what the replies now wait for."""
        # Engine time starts now, so everything that was replayed gets its full time again.
        self._started_ns = self._monotonic_ns()
        self._replies: defaultdict[Session, list[Reply]] = defaultdict(list)
        self._held: deque[Session] = deque()
        self._waiting_for_room = False
        """Whether a task found the open batch full."""
        self._held_for_pause: list[Session] = []
        self._commit_waiters: list[asyncio.Future[None]] = []
        self._boundary_calls: list[Callable[[], None]] = []
        self._durable_calls: tuple[Callable[[], None], ...] = ()
        self._wanted, self._wakeup = True, self._loop.create_future()
        self._timer = Timer(self)
        self._timer_rows, self._flow_rows = tuning.slice_rows, tuning.flow_rows
        self._flows = found.state.flows
        self._served_at = self._client_weight = 0
        self._background_weight = 0
        """The part of the batch's weight that no client asked for."""

    @classmethod
    async def start(cls, store: Store, limits: Limits, tuning: Tuning, clock: Clock) -> "Writer":
        """Recover the store and begin serving it. From here on, `close` closes the store."""
        try:
            found = await recover(store, tuning)
        except BaseException:
            await store.close()
            raise
        writer = cls(store, found, limits, tuning, clock)
        store.on_failure, writer.space.on_change = writer.fail, writer._room_changed
        writer.engine.wall = clock.wall_ns() // 1_000_000
        writer.engine.open(first_time=found.end == ORIGIN and found.epoch == 1)
        writer.spawn(writer._run())
        writer.spawn(writer.maintenance.run())
        if clock.is_real:
            writer.spawn(writer.activity.run())
        try:
            await writer.unless_failed(writer.committed())
        except BaseException:
            await writer.close()
            raise
        return writer

    async def close(self) -> None:
        """Send the replies that are under way, and stop."""
        if not self.failed.done():
            # A commit or a checkpoint's last step may be in a thread, which cannot be cancelled.
            await self._done_or_failed(self.spawn(self._settle()))
        self._cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.store.close()

    async def _settle(self) -> None:
        await self.maintenance.stop()
        # Messages that were popped are in no other place than their reply.
        await self.fetcher.finish_reads()
        await self.committed()
        self._cancel()

    def _cancel(self) -> None:
        self._timer.cancel()
        super()._cancel()

    def _note_deletion(self, queue: Queue) -> None:
        self.activity.note_deletion(queue)
        self.waiters.visited_at.pop(queue.name, None)

    def _room_changed(self) -> None:
        self.maintenance.note_change_of_room()
        self.scheduler.room_changed.set()
        if not self.space.paused:
            self._held += self._held_for_pause
            self._held_for_pause.clear()
        self.wake()

    # For requests.

    @property
    def batch_is_full(self) -> bool:
        return self.batch.weight >= self.space.batch_weight

    def catch_up(self) -> None:
        """Bring the state up to this moment. Comes before any use of the engine."""
        engine, state = self.engine, self._state
        engine.wall = self._caught_up_at = wall = self._wall_ns() // 1_000_000
        state.now = now = (self._monotonic_ns() - self._started_ns) // 1_000_000
        if self._gathered.uses_numbers or self._gathered.acks:
            engine.flush()
        if state.ends_to_report and not self.space.paused:
            self.watchers.serve()  # Before the timers, by which a flow may lapse.
        if (now >= state.deadlines.soonest or wall >= state.wall_alarms.soonest) and self._timer_rows > 0:
            self._timer_rows = self._in_background(timers.run, self._timer_rows)
        if self._flows.has_work and self._flow_rows > 0:
            self._flow_rows = self._in_background(timers.settle_flows, self._flow_rows)
        if state.queues_to_serve and not self.space.paused:
            self.waiters.serve()

    def keep_up(self) -> None:
        """As `catch_up`, at less cost while nothing has changed within one millisecond and one batch."""
        state, wall = self._state, self._wall_ns() // 1_000_000
        has_news = state.queues_to_serve or state.ends_to_report or self._flows.has_work
        is_late = wall != self._caught_up_at or wall >= state.wall_alarms.soonest
        if has_news or is_late or self._gathered.uses_numbers:
            self.catch_up()

    def _in_background(self, work: Callable[[Engine, int], int], rows: int) -> int:
        if not self.space.timers_may_run:
            return 0
        before = self.batch.weight
        rows_left = work(self.engine, rows)
        self._background_weight += self.batch.weight - before
        return rows_left

    def reply(self, session: Session, reply: Reply, weight: int = 0) -> None:
        """Send it after the next commit. `weight` is what it costs beyond a small reply."""
        self._replies[session].append(reply)
        self.batch.weight += _WEIGHT_OF_REPLY + weight
        if not self._wanted:
            self.wake()

    def once_durable(self, call: Callable[[], None]) -> None:
        """Make the call after the next commit, and before its replies leave."""
        self._durable_calls += (call,)
        self.wake()

    def charge(self, weight: int) -> None:
        """Count work that leaves neither bytes nor a reply in the batch, so that it too takes turns."""
        self.batch.weight += weight

    def hold(self, session: Session, for_the_pause: bool = False) -> None:
        """Call `session.resume()` once things have moved on, or once a full disk's pause is over."""
        (self._held_for_pause if for_the_pause else self._held).append(session)
        if self.batch.weight or not self.batch.empty:
            self.wake()

    def wake(self) -> None:
        if not self._wanted:
            self._wanted = True
            if not self._wakeup.done():
                self._wakeup.set_result(None)

    # For background work.

    async def committed(self) -> None:
        """Return, caught up, once all that has happened so far is durable."""
        await self.next_commit()
        self.catch_up()

    async def room_in_batch(self) -> None:
        """Return, caught up, once the batch is not full."""
        while self.batch_is_full:
            self._waiting_for_room = True
            await self.next_commit()
        self.catch_up()

    def next_commit(self) -> "asyncio.Future[None]":
        """Resolves once the replies of the open batch are sent."""
        done = self._loop.create_future()
        self._commit_waiters.append(done)
        self.wake()
        return done

    async def give_way(self) -> None:
        """Commit a slice. A request that had to wait for that does not wait for the next slice as well."""
        served_at = self._served_at
        await self.next_commit()
        if served_at == self._served_at:
            await asyncio.sleep(0)
            if self._replies:
                await self.next_commit()

    def reserve_for_background(self, size: int) -> bool:
        """Whether `size` more bytes may go into the batch. Raises NotYet while room is being made."""
        if not (self.store.reserve(self.batch.end + size) if self.drafting else self.space.reserve(size, 0)):
            return False
        self._background_weight += size
        return True

    async def roll(self) -> None:
        """Move on to the next extent, if there is one."""
        self.space.roll_wanted = True
        await self.committed()

    async def at_boundary(self, call: Callable[[], T]) -> T:
        """Make the call between two frames, when the state is exactly what the log will describe."""
        results: list[T] = []
        self._boundary_calls.append(lambda: results.append(call()))
        await self.committed()
        return results[0]

    @property
    def boundary(self) -> Mark:
        return Mark(self.batch.position, self.end.checksum)

    @property
    def slices(self) -> int:
        """How many slices of background work one commit may carry: few enough for clients not to notice,
        yet growing with their traffic, so that it keeps up with them."""
        if self.engine.state.now - self._served_at > _QUIET_MS or self.space.paused:
            return _QUIET_SLICES
        return min(1 + self._client_weight // _WEIGHT_FOR_SLICE, _MOST_SLICES)

    # The task.

    async def _run(self) -> None:
        was_overtaken = False
        while True:
            if self._wanted:
                await asyncio.sleep(0)  # Lets the loop write the last replies and read new requests.
            else:
                self._wakeup = self._loop.create_future()
                await self._wakeup
            self._finish_batch()
            if self.unwatched and self._watch and self.engine.state.leases:
                self._watch(self)
            was_crowded = self.batch.weight - self._background_weight >= self.space.batch_weight
            # If newcomers filled the batch during each slow commit, whatever waits for room would get none.
            await self._commit(holds_newcomers=was_overtaken)
            was_overtaken = self.batch_is_full
            self._timer_rows, least = self.tuning.slice_rows * self.slices, self.tuning.flow_rows
            self._flow_rows = min(least + self._client_weight // _WEIGHT_OF_REPLY, 4 * least)
            if was_crowded and not self.space.paused:
                # The timers found no room, and the request that took it may be held until they have run.
                self.catch_up()
                self._in_background(timers.run, self._timer_rows)
                self.wake()
            if self._waiting_for_room:
                # Tasks go first, or a pipeline that fills each batch would keep them waiting for ever.
                self._waiting_for_room = False
                await asyncio.sleep(0)
            if self._held:
                self._resume_held()
            self._timer.arm()

    def _finish_batch(self) -> None:
        self.catch_up()
        state, waiters = self.engine.state, self.waiters
        if self._replies:
            self._served_at = state.now
            self._client_weight = max(0, self.batch.weight - self._background_weight)
        is_due = state.queues_to_tidy or state.now >= self._timer.at or state.now >= state.outcomes.soonest
        if is_due and not self.space.paused:
            self._timer.at = NEVER
            self._in_background(timers.run, self._timer_rows)
            waiters.run_timers()
            self.watchers.run_timers()
        if (state.ends_to_report or self.watchers.due) and not self.space.paused:
            self.watchers.serve()

    async def _commit(self, holds_newcomers: bool) -> None:
        batch, store, space = self.batch, self.store, self.space
        replies, self._replies = self._replies, defaultdict(list)
        waiting, self._commit_waiters = self._commit_waiters, []
        calls, self._durable_calls = self._durable_calls, ()
        self._wanted, self._caught_up_at = False, 0
        if self.drafting and any(record[0] not in MOVES for record in batch.records):
            self.drafting = False  # A reply may depend on this record.
        weight, draft = batch.weight, self.drafting
        has_frame = batch.records or not batch.empty or space.roll_wanted
        frames, replay_bytes = self._seal() if has_frame else ((), 0)
        batch.weight = ballast = self.tuning.batch_weight if holds_newcomers else 0
        self._background_weight = 0
        while self._boundary_calls:
            self._boundary_calls.pop()()
        self.commit_under_way = began = perf_counter()
        length = 0
        for position, pieces, end in frames:
            await store.append(position, pieces, end, draft)
            length += end.position - position
        if not frames and (replies or waiting):
            await store.barrier()
        batch.weight -= ballast
        self.commit_under_way, seconds = None, perf_counter() - began
        for call in calls:
            call()
        for session, answers in replies.items():
            session.send(answers)
        # Bookkeeping comes after the replies, while their clients think.
        if frames:
            self.cache.committed(self.end.position)
            space.note_commit(weight + replay_bytes)
            self.maintenance.note_commit(length, replay_bytes)
            self.totals.commits += 1
            self.totals.log_bytes += length
            if self.activity.is_idle:
                self.activity.wake()
            if self.on_commit:
                self.on_commit(seconds, length, sum(map(len, replies.values())))
        for done in waiting:
            if not done.done():
                done.set_result(None)

    def _seal(self) -> tuple[Sequence[_Sealed], int]:
        """Return the batch as frames, and the work of replaying them. The batch is then open anew."""
        batch, space = self.batch, self.space
        self.cache.sealing()
        pieces, end = batch.seal(self._salt, self.epoch, self.end)
        replay_bytes, roll, space.roll_wanted = batch.replay_bytes, space.roll_wanted, False
        if self.store.reserve(end.position):
            return (self._move_past(pieces, end, roll),), replay_bytes
        # Parcels reserve their room and records do not, so these go on in the next extent.
        records, batch.records = batch.records, []
        first = self._move_past(*batch.seal(self._salt, self.epoch, self.end), roll=True)
        batch.records = records
        return (
            first,
            self._move_past(*batch.seal(self._salt, self.epoch, self.end), roll=False),
        ), replay_bytes

    def _move_past(self, pieces: list[bytes], end: Mark, roll: bool) -> _Sealed:
        position, self.end = self.batch.position, end
        # On a full disk no room is left unused for the sake of a next frame that may be as long.
        length = 0 if self.space.guarded else end.position - position
        self.batch.reopen(self.store.position_after(end.position, length, roll))
        return position, pieces, end

    def _resume_held(self) -> None:
        # One that fills the batch again goes to the back, so that all get their turn.
        for _ in range(len(self._held)):
            if self.batch_is_full:
                break
            self._held.popleft().resume()
