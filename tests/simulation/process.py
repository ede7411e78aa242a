"""One life of the daemon: the real dispatcher, engine and writer, on a simulated loop."""

import itertools
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial

import msgpack

from qd.engine.commands.consuming import NO_ROOM_FOR_ERROR
from qd.ops.dispatch import Dispatcher
from qd.records.schema import DONE
from qd.settings.config import Limits
from qd.settings.defaults import QueueDefaults
from qd.writer.session import Session
from qd.writer.writer import Clock, Writer
from tests.model.settling import Settling
from tests.simulation.faults import Crash
from tests.simulation.firings import FIRE, WatchedScheduler
from tests.support.wire import Refused

_MOST_TURNS = 200_000
_pack = msgpack.Packer().pack
EARLY_LAPSE = "early lapse"
"""In place of an op, for what the daemon did unasked."""


def _over_the_wire(value):
    return msgpack.unpackb(_pack(value))


@dataclass(slots=True, eq=False)
class Request:
    op: str
    args: dict
    reply: list | None = None
    """Error and result, once the client has them."""
    caller: str | None = None
    # The rest is looked up inside the daemon, and only tells the oracle which history to expect.
    frame: int = 0
    unsent_reply: list | None = None
    delivery: dict | None = None
    lost_its_error: bool = False
    logged: bool = False
    met_full_disk: bool = False
    lag: set | None = None
    answered_next: tuple = ()
    """Each `get` that was dismissed, and answered before the next request took effect."""


class Connection(Session):
    def __init__(self, process, name):
        super().__init__(name)
        self._process, self._tags = process, itertools.count(1)
        self._held, self.unanswered = deque(), {}

    def request(self, request):
        tag = next(self._tags)
        self.unanswered[tag], request.caller = request, self.name
        self._held.append((tag, request))
        if len(self._held) == 1:
            self.resume()

    def resume(self):
        while self._held and self._process.submit(self, *self._held[0]):
            self._held.popleft()

    def send(self, replies):
        if not self._process.fuse.blown_in:
            for tag, *reply in _over_the_wire(replies):
                self.unanswered.pop(tag).reply = reply


class _WatchedWriter(Writer):
    """Without slots, so that a method can be wrapped."""

    def __init__(self, process, *args):
        super().__init__(*args)
        self.process = process
        self.scheduler = WatchedScheduler(self)
        self.settling = Settling(self, self._note_unasked)
        self.settling.hold()

    def _note_unasked(self, op, args):
        self.process.accepted.append(Request(op, args, frame=self.batch.position, unsent_reply=[None, {}]))


class Process:
    def __init__(self, loop, time, fuse):
        self.loop, self.fuse, self._time = loop, fuse, time
        self.writer, self._stopping = None, False
        self.accepted = []
        """Requests in the order in which they took effect."""
        self.counts, self.saw_full_disk = Counter(), False
        self._inspector = Connection(self, "inspector")
        self._waiting, self._dismissed, self._handed_over = {}, {}, []

    def start(self, store, tuning, fires=True, patterns=None):
        self.wait_for(self.starting(store, tuning, patterns))
        if fires:
            self.release()

    def release(self):
        """Let schedules fire, and flows be worked off."""
        self.writer.scheduler.release()
        self.writer.settling.release()

    async def starting(self, store, tuning, patterns):
        time = self._time
        clock = Clock(lambda: time.wall_ms * 10**6, lambda: time.monotonic_ms * 10**6)
        # It knows its process from the first, since a flow can be forgotten while it starts.
        own = partial(_WatchedWriter, self)
        self.writer = await _WatchedWriter.start.__func__(own, store, Limits(), tuning, clock)
        # For new queues only: `adopt_defaults` would hide that the log had lost those of the others.
        self.writer.engine.defaults = QueueDefaults(patterns or {})
        self.dispatcher, self._started_ms = Dispatcher(self.writer), time.monotonic_ms
        self._watch_frames(self.writer)
        self._watch_checkpoints(self.writer)
        self._watch_waiters(self.writer.waiters)
        self._watch_watchers(self.writer.watchers)
        self._watch_history(self.writer.engine)
        self._watch_firings(self.writer)

    def _watch_frames(self, writer):
        seal = writer._seal

        def watched():
            self.counts["schedule bodies moved"] += sum(
                it[0] == "move_schedule" for it in writer.batch.records
            )
            frames, replay_bytes = seal()
            self.saw_full_disk |= writer.space.full
            if len(frames) > 1:
                self.counts["frames whose records went apart"] += 1
                for request in self.accepted:
                    if request.frame == frames[0][0]:
                        request.frame = frames[1][0]
            return frames, replay_bytes

        writer._seal = watched

    def _watch_checkpoints(self, writer):
        write = writer.maintenance.write_checkpoint

        async def watched(staying):
            footprint, paused = writer.space.footprint, writer.drafting
            written = await write(staying)
            if paused:
                self.counts["checkpoints of a full disk"] += 1
                assert written.written_bytes <= footprint, f"{written.written_bytes} bytes, of {footprint}"
            return written

        writer.maintenance.write_checkpoint = watched

    def _watch_waiters(self, waiters):
        """A take that waits has its effect when it is served."""
        deliver, first_for = waiters._deliver, waiters.first_for

        def watched_deliver(taker, name):
            if (served := deliver(taker, name)) and (taker.session, taker.tag) in self._waiting:
                # What an older waiter is about to get from a queue was not this one's to prefer.
                own = [it for it in taker.terms.queue if it == name or waiters._first_in(it, ()) is taker]
                self._waiting[taker.session, taker.tag].args["queue"] = own
                self._note_served(taker)
            return served

        def watched_first_for(queue):
            if taker := first_for(queue):
                self._handed_over.append(taker)
            return taker

        waiters._deliver, waiters.first_for = watched_deliver, watched_first_for

    def _watch_watchers(self, watchers):
        """Flows are still worked off after a `get` has been cut short."""
        delist = watchers._delist

        def watched(watcher):
            # A deposed leader may go on after the oracle has taken its requests.
            if self.accepted and (request := self._dismissed.pop((watcher.session, watcher.tag), None)):
                self.accepted[-1].answered_next += (request,)
            delist(watcher)

        watchers._delist = watched

    def _watch_history(self, engine):
        """The model has no disk, so it is told how many done messages a full one has given up."""
        emit_large = engine.emit_large

        def watched(record, *weights):
            match record:
                case "lapse", name, _, _, True:
                    queue = engine.state.queues[name]
                    before = queue.table_of(DONE).count
                    emit_large(record, *weights)
                    args = {"queue": name, "count": before - queue.table_of(DONE).count}
                    self.accepted.append(Request(EARLY_LAPSE, args, frame=engine.batch.position))
                    self.counts["done messages given up by a full disk"] += args["count"]
                case _:
                    emit_large(record, *weights)

        engine.emit_large = watched

    def _watch_firings(self, writer):
        def note(args, result):
            self.accepted.append(
                Request(FIRE, args, frame=writer.batch.position, unsent_reply=[None, result])
            )
            self.counts["firings overtaken by a request or the clock"] += args["in_any_order"]
            self.counts["firings once a full disk had room"] += self.saw_full_disk

        writer.scheduler.watch(note)

    def _note_served(self, taker):
        request = self._waiting.pop((taker.session, taker.tag))
        request.frame = self.writer.batch.position
        self._note_effect(taker.session, taker.tag, request)

    def _note_effect(self, connection, tag, request):
        self.accepted.append(request)
        self.writer.scheduler.is_overtaken = True
        formed = [it for it in self.writer._replies.get(connection, ()) if it[0] == tag]
        request.unsent_reply = formed[0][1:] if formed else None
        if request.op in ("take", "pop") and not formed:
            forwards = "forward" in request.args
            request.delivery = (
                _outgoing_batch(self.writer, request) if forwards else _last_delivery(self.writer)
            )

    def is_waiting(self, request):
        return request in self._waiting.values()

    def dismiss_waiters(self):
        self._dismissed = dict(self._waiting)
        for connection, _ in self._dismissed:
            self.dispatcher.dismiss_waiters(connection)

    def stop(self):
        writer, self.writer, self._stopping = self.writer, None, True
        self.wait_for(writer.close())

    @property
    def phase(self):
        if self.writer is None:
            return "stopping" if self._stopping else "recovery"
        if self.writer.drafting:
            return "draft"
        if self.writer.maintenance.working.locked():
            return "compaction" if self.writer.maintenance._leaving else "checkpoint"
        return "serving"

    def wait_for(self, coroutine):
        task = self.loop.create_task(coroutine)
        self.run_until(task.done)
        return task.result()

    def run_until(self, condition):
        for _ in range(_MOST_TURNS):
            if condition():
                return
            assert self._turn(), "the daemon is stuck"
        raise AssertionError("the daemon spins")

    def run_until_idle(self):
        assert not all(self._turn() for _ in range(_MOST_TURNS)), "the daemon never comes to rest"

    def _turn(self):
        busy = self.loop.turn()
        if self.fuse.blown_in:
            raise Crash
        if self.writer and self.writer.failed.done():
            raise self.writer.failed.result()
        return busy

    def submit(self, connection, tag, request):
        writer = self.writer
        if writer is None or self.fuse.blown_in or writer.failed.done():
            return False
        if any(map(_is_behind_the_model, writer.engine.state.queues.values())) or _expiry_lags(writer):
            # The daemon lapses, redrives and expires in slices, and the model all at once.
            writer.hold(connection, for_the_pause=writer.space.paused)
            writer.wake()
            return False
        if writer.engine.state.queues_to_tidy:
            _allow_for_tidying(request)
        request.frame, earlier = writer.batch.position, len(writer.batch.records)
        if not self.dispatcher.submit(connection, tag, request.op, _over_the_wire(request.args)):
            return False
        if request.op != "get":
            request.args.pop("wait_ms", None)  # The model's takes do not wait.
        request.lag, request.met_full_disk = writer.settling.lag(), writer.space.full
        if tag in connection.waiting or (tag in connection.watching and request.op == "get"):
            self._waiting[connection, tag] = request
            if request.op == "get":
                self.accepted.append(request)
        elif connection is not self._inspector:
            self._note_effect(connection, tag, request)
            while self._handed_over:
                self.counts["puts handed to a waiter"] += 1
                self._note_served(self._handed_over.pop())
            request.logged = any(it[0] == "once" for it in writer.batch.records[earlier:])
            if request.op == "take" and _is_short_of_room(writer.space):
                _note_short_take(request, writer.batch.records[earlier:])
            _note_lost_errors(request, writer.batch.records[earlier:])
            writer.settling.end_request()
        return True

    def call_all(self, requests):
        """For requests that change nothing, and so are no part of the history."""
        for request in requests:
            self._inspector.request(request)
        self.run_until(lambda: not self._inspector.unanswered)

    def call(self, op, /, **args):
        self.call_all([request := Request(op, args)])
        return result_of(request.reply)

    def finish_timers(self):
        """The model's timers take no time, whereas the daemon's run in slices."""
        state, time, worked = self.writer.engine.state, self._time, False
        while (
            state.deadlines.soonest <= time.monotonic_ms - self._started_ms
            or state.wall_alarms.soonest <= time.wall_ms
            or state.queues_to_tidy
            or state.flows.has_work
        ):
            assert self.writer.space.timers_may_run or self.writer.space.paused, "timers have no room"
            worked = self.call("ping") is not None
        if worked:
            self.call("ping")


def result_of(reply):
    error, result = reply
    if error:
        raise Refused(error)
    return result


def _last_delivery(writer):
    """As much of its reply as the model needs, where a rate leaves the batch in doubt."""
    _, queue, spans, *_ = next(it for it in reversed(writer.batch.records) if it[0] in ("take", "pop"))
    messages = [{"id": first + at} for first, count in spans for at in range(count)]
    return {"queue": queue, "lease": writer.engine.state.next_lease - 1, "messages": messages}


def _outgoing_batch(writer, request):
    names = request.args["queue"]
    queue = writer.engine.state.queues[names if isinstance(names, str) else names[0]]
    return {"lease": queue.leased.outgoing.id, "messages": []}


def _is_short_of_room(space):
    return space.full or (space.is_small and not space._spares.has_room_to_grow())


def _note_short_take(request, records):
    """A full disk may lease fewer messages than were asked for."""
    # Any earlier one is a waiter's.
    for _, _, spans, *_ in [record for record in records if record[0] in ("take", "forward")][-1:]:
        request.args["max"] = sum(count for _, count in spans)


def _note_lost_errors(request, records):
    """The model has no disk, so it is told which errors a full one has given up."""
    records = [it for record in records for it in (record[1] if record[0] == "atomic" else [record])]
    steps = request.args["ops"] if request.op == "atomic" else [(request.op, request.args)]
    nacks = [args for op, args in steps if op == "nack"]
    for args, (_, _, _, error, _) in zip(nacks, [it for it in records if it[0] == "nack"], strict=False):
        if error == NO_ROOM_FOR_ERROR != args["error"]:
            args["error"], request.lost_its_error = error, True


def _is_behind_the_model(queue):
    """A redriven message gets its key back if that is free by its turn, which a request could see to."""
    unreached = queue.detached[0].runs.starting_at() if queue.redriving else ()
    return queue.bytes_over_budget or any(queue.keys.find(run.key) for run in unreached if run.key)


def _expiry_lags(writer):
    """Whether more has expired than the timers can drop before the next request, as after a wide release."""
    state, wall = writer.engine.state, writer.engine.wall
    if wall < state.wall_alarms.soonest or not writer.space.timers_may_run:
        return False
    expired = sum(at <= wall for queue in state.queues.values() for at, _ in queue.expiring.starting_at())
    return expired > max(writer._timer_rows, 0)


def _allow_for_tidying(request):
    """While a redrive or purge is worked off, a batch may be short and `blocked` may lag."""
    if request.op in ("take", "pop"):
        request.args.pop("max", None)
    elif request.op == "stats":
        request.op, request.args = "ping", {}
