"""Each request that waits for the end of a message or a flow. Such a request is a *watcher*."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from qd.engine.commands.core import Fetch
from qd.engine.tables.alarms import Deadlines
from qd.errors import NoRoom, NotYet, Refusal
from qd.writer.fetching import Fetcher, Replier
from qd.writer.output import NO_ROOM
from qd.writer.session import Session, Watcher

_MOST_TRIES = 256
"""At one time. Those that must wait for a read go to the back, so all take turns."""
_MOST_WATCHERS = 100_000
_ALWAYS_ALLOWED = 8
"""To each connection, so that the limit hits those who use it up."""


class _Writer(Replier, Protocol):
    def wake(self) -> None: ...


class Watchers:
    def __init__(self, writer: _Writer, fetcher: Fetcher) -> None:
        self._writer, self._fetcher, self._engine = writer, fetcher, writer.engine
        self._state = writer.engine.state
        self._all: dict[int, Watcher] = {}
        self._by_message: dict[str, dict[int, dict[Watcher, None]]] = {}
        self._latest_number = 0
        self.deadlines = Deadlines()
        self.due: OrderedDict[Watcher, None] = OrderedDict()
        """Those to be answered now."""
        self._state.awaited = self._by_message

    def enlist(self, watcher: Watcher, wait_ms: int) -> None:
        session, tag = watcher.session, watcher.tag
        session.check_another_wait(tag, self._engine.limits.waiting)
        if len(self._all) >= _MOST_WATCHERS and len(session.watching) >= _ALWAYS_ALLOWED:
            raise Refusal(
                "busy",
                f"{_MOST_WATCHERS} `get` and `flow` requests wait in the daemon; let some finish first",
            )
        self._latest_number = watcher.number = number = self._latest_number + 1
        session.watching[tag] = self._all[number] = watcher
        self._by_message.setdefault(watcher.name, {}).setdefault(watcher.id, {})[watcher] = None
        if (deadline := self._state.now + wait_ms) < self.deadlines.soonest:
            self._writer.wake()  # To set its timer.
        self.deadlines.add(number, deadline)

    def end_wait(self, watcher: Watcher) -> None:
        """Unless its message has ended, it is answered with things as they are then."""
        watcher.is_over = True
        self.due[watcher] = None
        self._writer.wake()

    def reconsider(self, session: Session) -> None:
        """Its watchers were passed over while it was congested."""
        for watcher in session.watching.values():
            if watcher.is_over:
                self.end_wait(watcher)

    def run_timers(self) -> None:
        while (number := self.deadlines.pop_due(self._state.now)) is not None:
            self.end_wait(self._all[number])

    def serve(self) -> None:
        ends = self._state.ends_to_report
        while ends:
            name, first, n, ended = ends.pop()
            awaited = self._by_message.get(name, {})
            for id_ in _those_within(awaited, range(first, first + n)):
                for watcher in awaited[id_]:
                    if ended and not watcher.ending:
                        watcher.ending = ended.only(id_)
                    if watcher.has_ended():
                        self.end_wait(watcher)
        # Even a full batch has a share for them, or steady traffic would put them off for ever.
        batch, full = self._engine.batch, self._engine.tuning.batch_weight
        most_weight = max(full, batch.weight + full // 4)
        for _try in range(min(len(self.due), _MOST_TRIES)):
            if batch.weight >= most_weight:
                break
            watcher, _ = self.due.popitem(last=False)
            if watcher.session.ended or not watcher.session.congested:
                self._try_to_answer(watcher)

    def _try_to_answer(self, watcher: Watcher) -> None:
        session = watcher.session
        try:
            if type(answer := watcher.answer()) is Fetch:
                self._fetcher.answer(session, watcher.tag, answer)
            else:
                self._writer.reply(session, (watcher.tag, None, answer))
        except Refusal as refusal:
            self._writer.reply(session, (watcher.tag, refusal.error, None))
        except NoRoom as lack:
            if not session.ended:
                session.budget.wait(watcher, session, lack.size, partial(self.end_wait, watcher))
                return
            busy = Refusal("busy", NO_ROOM)
            self._writer.reply(session, (watcher.tag, busy.error, None))
        except NotYet:
            self.due[watcher] = None
            return
        self._delist(watcher)

    def _delist(self, watcher: Watcher) -> None:
        session, awaited = watcher.session, self._by_message[watcher.name]
        del session.watching[watcher.tag], self._all[watcher.number], awaited[watcher.id][watcher]
        session.budget.stop_waiting(watcher)
        self.deadlines.times.pop(watcher.number, None)
        if not awaited[watcher.id]:
            del awaited[watcher.id]
        if not awaited:
            del self._by_message[watcher.name]


def _those_within(awaited: dict[int, dict[Watcher, None]], ids: range) -> Iterable[int]:
    if len(ids) < len(awaited):
        return filter(awaited.__contains__, ids)
    return filter(ids.__contains__, awaited)
