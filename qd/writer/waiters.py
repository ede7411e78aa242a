"""Takes and pops, and the lines in which they wait. Each queue's oldest waiter is served first.

A taker whose reply has no room in the output budget waits here too, even with no `wait_ms`. Holding up its
connection instead would leave pings unanswered, and the client would give up on a pop that is yet to run.
"""

from collections import OrderedDict
from collections.abc import Container
from typing import Protocol

from qd.engine.commands import consuming, forwarding
from qd.engine.state.queue import Queue
from qd.engine.tables.alarms import Alarms, Deadlines
from qd.errors import NoRoom, NotYet, Refusal
from qd.writer.delays import Delays
from qd.writer.fetching import Fetcher, Replier
from qd.writer.output import NO_ROOM
from qd.writer.session import Session, Taker, Terms

_MOST_PLACES = 200_000
"""In all lines together: a waiter has one in each queue that it names."""
_NO_PLACES = (
    f"the daemon's waiting requests name {_MOST_PLACES} queues, which is its limit, and this connection's "
    "name the most; wait on fewer queues"
)

# After so long without room in the output budget, a taker gets fewer messages, and in the end `busy`.
_LONGEST_SOURCES = 32 << 10
_FEWER_AFTER_MS = 5_000
_BUSY_AFTER_MS = 20_000
_TURN_CHECK_MS = 10


class _Writer(Replier, Protocol):
    @property
    def batch_is_full(self) -> bool: ...

    def wake(self) -> None: ...

    async def committed(self) -> None: ...


class Waiters:
    def __init__(self, writer: _Writer, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._writer, self._engine, self._state = writer, writer.engine, writer.engine.state
        self.lines: dict[str, OrderedDict[int, Taker]] = {}
        self.all: dict[int, Taker] = {}
        self.deadlines = Deadlines()
        self.throttles: Alarms[str] = Alarms()
        self._latest_number = self._places = 0
        self._places_of: dict[Session, int] = {}
        self._state.watched = self.lines
        self.delays = Delays()
        self.visited_at: dict[str, int] = {}
        """When a queue was last asked for a message, if that may have left its counters as they were."""

    def take(self, session: Session, tag: int, terms: Terms, holder: str | None) -> None:
        """Answer now, or make it wait. With no holder it is a pop, or a forwarder's take."""
        self.note_consumer(session, terms)
        self._serve_or_enlist(Taker(session, tag, terms, holder, self._state.now + terms.wait_ms))

    def note_consumer(self, session: Session, terms: Terms) -> None:
        """For `attention`, which must know of it in the queues that give it nothing too."""
        self._note_visit(terms)
        if len(terms.queue) > 1:
            session.sources = "\n".join(terms.queue)[:_LONGEST_SOURCES]

    def _note_visit(self, terms: Terms) -> None:
        state = self._state
        for name in terms.queue:
            if name in state.queues:
                self.visited_at[name] = state.now

    def first_for(self, queue: Queue) -> Taker | None:
        """Take out of a plain queue's line the take that can have a new message at once, if there is one."""
        if (
            queue.tenants
            and queue.tenanted.pages
            and (queue.tenants.rotation.pages or queue.tenants.wakes.pages)
        ):
            return None
        for taker in self.lines[queue.name].values():
            session = taker.session
            if queue.ready.pages or self._state.queues_to_serve or taker.holder is None:
                break
            if taker.passed_over or session.congested or session.budget.tight:
                break
            self._delist(taker)
            if taker.terms.expire_on_close:
                self._expire_on_close(session, self._state.next_lease)
            return taker
        return None

    def _serve_or_enlist(self, taker: Taker) -> None:
        self._fetcher.check_room(taker.session)
        lack = None
        try:
            for name in taker.terms.queue:
                if name in self.lines and not self._serve_line(name):
                    raise NotYet
                if self._deliver(taker, name):
                    return
        except NoRoom as error:
            lack = error.size
        if (lack or taker.deadline > self._state.now) and not taker.session.ended:
            self.enlist(taker)
            for name in taker.terms.queue:
                self._watch_rate(name)
            self._writer.wake()
            if lack:
                self._pass_over(taker, lack)
        else:
            self._answer_empty(taker)

    def try_again(self, taker: Taker) -> None:
        """For a taker whose messages all turned out to be damaged."""
        self._writer.spawn(self._try_again(taker))

    async def _try_again(self, taker: Taker) -> None:
        while not taker.session.ended:
            await self._writer.committed()
            try:
                self._serve_or_enlist(taker)
            except NotYet:
                continue
            except Refusal:
                break
            return
        self._answer_empty(taker)

    def _deliver(self, taker: Taker, name: str) -> bool:
        session, engine, most = taker.session, self._engine, taker.terms.max
        budget = session.budget
        engine.reply_room = budget.room_for(session) if budget.tight else budget.room
        waits, forwarder = taker.terms.wait_ms > 0, taker.terms.forward
        while True:
            try:
                if forwarder:
                    fetch = forwarding.take_outgoing(engine, name, most, forwarder)
                else:
                    fetch = consuming.deliver(
                        engine, name, most, taker.terms.lease_ms, taker.holder, session.transient, waits
                    )
                break
            except NoRoom:
                since = taker.no_room_since
                if most == 1 or since is None or self._state.now < since + _FEWER_AFTER_MS:
                    raise
                most //= 2
        if fetch is None:
            return False
        for run in () if forwarder else fetch.runs:
            self.delays.note(engine.wall - run.ready_at, run.n)
        if taker.terms.expire_on_close:
            self._expire_on_close(session, fetch.result["lease"])
        self._fetcher.answer(session, taker.tag, fetch, taker)
        return True

    def _pass_over(self, taker: Taker, size: int) -> None:
        def retry() -> None:
            taker.passed_over = False
            self.deadlines.set(taker.number, taker.deadline)
            self._state.queues_to_serve |= dict.fromkeys(taker.terms.queue)
            self._writer.wake()

        taker.passed_over = True
        if taker.no_room_since is None:
            taker.no_room_since = self._state.now
        taker.session.budget.wait(taker, taker.session, size, retry)

    def _expire_on_close(self, session: Session, lease: int) -> None:
        leases = session.leases_to_expire
        if len(leases) % 1024 == 1023:
            session.leases_to_expire = {id_ for id_ in leases if id_ in self._state.leases}
        session.leases_to_expire.add(lease)

    def enlist(self, taker: Taker) -> None:
        session, names = taker.session, taker.terms.queue
        places = own = len(names)
        if session.waiting or session.watching:
            session.check_another_wait(taker.tag, self._engine.limits.waiting)
            own += self._places_of.get(session, 0)
        if self._places + places > _MOST_PLACES:
            self._free_places(places, own)
        self._places += places
        self._places_of[session] = own
        taker.number = self._latest_number = number = self._latest_number + 1
        session.waiting[taker.tag] = self.all[number] = taker
        for name in names:
            if name not in self.lines:
                self.lines[name] = OrderedDict()
            self.lines[name][number] = taker
        if taker.deadline < self.deadlines.soonest:
            self._writer.wake()  # To set its timer.
        self.deadlines.add(number, taker.deadline)

    def _free_places(self, wanted: int, own: int) -> None:
        """Take places from the connections with the most, if they have more than the newcomer's `own`."""
        places_of = self._places_of
        while self._places + wanted > _MOST_PLACES:
            largest = max(places_of, key=places_of.__getitem__)
            if places_of[largest] <= own:
                raise Refusal("busy", _NO_PLACES)
            while self._places + wanted > _MOST_PLACES and places_of.get(largest, 0) > own:
                self._refuse(next(reversed(largest.waiting.values())), Refusal("busy", _NO_PLACES))

    def _delist(self, taker: Taker) -> None:
        session, number, names = taker.session, taker.number, taker.terms.queue
        del session.waiting[taker.tag], self.all[number]
        self._places -= len(names)
        if session.waiting:
            self._places_of[session] -= len(names)
        else:
            del self._places_of[session]
        if taker.passed_over:
            session.budget.stop_waiting(taker)
        self.deadlines.times.pop(number, None)
        for name in names:
            line = self.lines[name]
            del line[number]
            if not line:
                del self.lines[name]

    def _watch_rate(self, name: str) -> None:
        if (at := consuming.throttled_until(self._engine, name)) is not None:
            self.throttles.no_later_than(name, at)

    def _answer_empty(self, taker: Taker) -> None:
        self._writer.reply(taker.session, (taker.tag, None, {"messages": []}))

    def dismiss(self, taker: Taker) -> None:
        self._delist(taker)
        self._note_visit(taker.terms)
        self._answer_empty(taker)

    def reconsider(self, session: Session) -> None:
        """Its waiters were passed over while it was congested."""
        for taker in session.waiting.values():
            self._state.queues_to_serve |= dict.fromkeys(taker.terms.queue)
            self._writer.wake()

    def run_timers(self) -> None:
        now = self._state.now
        while (name := self.throttles.pop_due(now)) is not None:
            self._state.queues_to_serve[name] = None
        self.serve()
        while (number := self.deadlines.pop_due(now)) is not None:
            self._time_out(self.all[number])

    def _time_out(self, taker: Taker) -> None:
        """One that has messages to get must not be told that there are none."""
        now, since = self._state.now, taker.no_room_since
        if since is None:
            self.dismiss(taker)
        elif taker.passed_over and now < since + _BUSY_AFTER_MS:
            self.deadlines.set(taker.number, since + _BUSY_AFTER_MS)
        elif taker.passed_over:
            self._refuse(taker, Refusal("busy", NO_ROOM))
        elif any(name in self._state.queues_to_serve for name in taker.terms.queue):
            self.deadlines.set(taker.number, now + _TURN_CHECK_MS)
        else:
            self.dismiss(taker)

    def _refuse(self, taker: Taker, refusal: Refusal) -> None:
        self._delist(taker)
        self._writer.reply(taker.session, (taker.tag, refusal.error, None))

    def serve(self) -> None:
        for name in list(self._state.queues_to_serve):
            self._serve_line(name)

    def _serve_line(self, name: str) -> bool:
        """Return False if the line could not be served to its end in this batch."""
        queue, to_serve = self._state.queues.get(name), self._state.queues_to_serve
        # Without this, a taker of many empty queues would cost the square of their number.
        may_deliver = (
            queue is not None and not queue.settings.paused and (queue.has_deliverable or queue.detached)
        )
        undecided: list[Taker] = []
        while may_deliver and (taker := self._first_in(name, undecided)):
            if self._writer.batch_is_full or not self._fetcher.has_room(taker.session):
                return False
            try:
                # It prefers the queues that it named earlier, but not at the cost of an older waiter.
                for choice in taker.terms.queue[: taker.terms.queue.index(name) + 1]:
                    if self._first_in(choice, undecided) is taker and self._deliver(taker, choice):
                        self._delist(taker)
                        break
                else:
                    self._watch_rate(name)
                    break
            except NoRoom as lack:
                self._pass_over(taker, lack.size)
            except Refusal as refusal:
                self._refuse(taker, refusal)
            except NotYet:
                if choice == name:
                    return False
                undecided.append(taker)  # It waits for a queue that it prefers, and nobody waits for it.
        if undecided:
            to_serve[name] = None
        else:
            to_serve.pop(name, None)
        return True

    def _first_in(self, name: str, besides: Container[Taker]) -> Taker | None:
        if name in self.lines:
            for taker in self.lines[name].values():
                if not (taker.session.congested or taker.passed_over or taker in besides):
                    return taker
        return None
