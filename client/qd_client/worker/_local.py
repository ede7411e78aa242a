"""A worker within the caller's process. The dispatcher has a thread and an event loop of its own, so that a
handler which blocks the caller's loop loses no lease.
"""

import asyncio
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import partial
from socket import socket, socketpair
from time import monotonic

from qd_client import Client
from qd_client.worker._dispatch.dispatcher import Dispatcher
from qd_client.worker._dispatch.leases import Delivery, settle
from qd_client.worker._dispatch.slots import ASK_S, UNWIND_S, Options, Slots
from qd_client.worker._endings import Ending, enabled_logger, stand_in_error
from qd_client.worker._host.app import Program, green_library
from qd_client.worker._host.host import Ends, Host
from qd_client.worker._link import CELLS_PER_SLOT, THREAD, Board, HostEnd
from qd_client.worker._signals import catching_stops

_LOGGED_BY_HOST = ("failed", "retry", "dead")


class _LocalSlots(Slots):
    """No thread can be killed. One that stays blocked is abandoned, and its slot is replaced by a new one."""

    def __init__(self, owner: Dispatcher, board: Board, loop_thread: int | None) -> None:
        super().__init__(owner, board)
        self._is_over, self._is_aborted = asyncio.Event(), False
        self._loop_thread = loop_thread
        self._new_slots = itertools.count(owner.options.concurrency)
        self._interrupted_at: dict[Delivery, float] = {}

    async def until_over(self) -> None:
        await self._is_over.wait()

    def abort(self) -> None:
        self._is_aborted = True
        self.tick(monotonic())

    def tick(self, now: float) -> None:
        for slot, delivery in self.running.items():
            if self._is_aborted and self._started_at(slot) and not delivery.has_ended:
                self._ask_to_stop(slot, "shutdown")
        super().tick(now)

    def _press(self, now: float) -> None:
        for slot, stop in list(self._stops.items()):
            delivery = self.running[slot]
            if stop.stopped:
                settle([self._vacate(slot)], stop.ending)
            elif now > self._interrupted_at.get(delivery, now) + UNWIND_S and self._may_abandon(slot):
                enabled_logger().warning(
                    "job %d is still blocked; it ends when that call returns", delivery.id
                )
                is_done = self._give_up_on_result(slot, "its thread was abandoned")
                self._vacate(slot)
                if not is_done:
                    settle([delivery], stop.ending)
                self._free[-1] = next(self._new_slots)
            elif now > stop.asked_at + ASK_S:
                self._interrupt(slot)
        self._after_news()

    def _may_abandon(self, slot: int) -> bool:
        """Not while its group's next job could start beside it, unless the worker is leaving."""
        on_loop = self._board[slot * CELLS_PER_SLOT + THREAD] == self._loop_thread
        return not on_loop and (self.is_retiring or "group" not in self.running[slot].message)

    def _interrupt(self, slot: int) -> None:
        if self.running[slot] not in self._interrupted_at:
            self._interrupted_at[self.running[slot]] = monotonic()
            self.link.send("interrupt", self._ticket(slot))

    def _after_news(self) -> None:
        if self._interrupted_at:
            self._interrupted_at = {it: at for it, at in self._interrupted_at.items() if not it.has_ended}
        if self.is_retiring and not self.running:
            self._is_over.set()
        super()._after_news()


def _log_endings(deliveries: Sequence[Delivery], ending: Ending) -> None:
    if ending.cause in _LOGGED_BY_HOST:  # Only what became of the job is news.
        ending = ending._replace(cause=None, trace="")
    is_news = ending.by_daemon or ending.outcome not in _LOGGED_BY_HOST
    if is_news and enabled_logger().isEnabledFor(ending.level):
        for delivery in deliveries:
            delivery.report(ending).log(stand_in_error(ending))


class _DispatcherBeside:
    """Runs a dispatcher beside the caller's event loop."""

    def __init__(
        self, clients: Sequence[Client], options: Options, link: socket, feed: socket, board: Board
    ) -> None:
        self._clients, self._options = clients, options
        self._link, self._feed, self._board = link, feed, board
        self._started: Future[tuple[asyncio.AbstractEventLoop, Dispatcher]] = Future()
        self._ended: Future[BaseException | None] = Future()
        self.ended = asyncio.wrap_future(self._ended)
        """Its result is what the dispatcher raised."""
        if green_library():  # All its threads are one, which has room for one loop.
            self._task = asyncio.create_task(self._dispatch(None))
        else:
            work = self._dispatch(threading.get_native_id())
            threading.Thread(target=asyncio.run, args=(work,), name="qd-dispatcher", daemon=True).start()

    async def _dispatch(self, loop_thread: int | None) -> None:
        try:
            dispatcher = Dispatcher(self._clients, self._options, _log_endings)
            dispatcher.hosts.append(slots := _LocalSlots(dispatcher, self._board, loop_thread))
            self._started.set_result((asyncio.get_running_loop(), dispatcher))
            async with slots.attached(self._link, self._feed):
                await dispatcher.run(slots.until_over())
            await slots.link.closed.wait()
        except BaseException as error:
            self._ended.set_result(error)
        else:
            self._ended.set_result(None)

    def call(self, method: Callable[..., None], *args: object) -> None:
        def once_started(_: object) -> None:
            loop, dispatcher = self._started.result()
            with suppress(RuntimeError):  # It has ended already.
                loop.call_soon_threadsafe(method, dispatcher, *args)

        self._started.add_done_callback(once_started)


async def serve_here(
    program: Program, context: Context, clients: Sequence[Client], options: Options, signals: bool
) -> None:
    """Until the dispatcher has ended. The first cancellation stops it, and the next hurries it."""
    enabled_logger()
    board: defaultdict[int, float] = defaultdict(float)
    with ExitStack() as stack:
        link, their_link, feed, their_feed = map(stack.enter_context, (*socketpair(), *socketpair()))
        # Even with one slot the feed's thread runs no job, since that thread could not be abandoned.
        host = Host(program, Ends(HostEnd(link), HostEnd(feed), board), context, has_one_slot=False)
        stack.enter_context(host.serving(asyncio.get_running_loop()))
        beside, cancellation = _DispatcherBeside(clients, options, their_link, their_feed, board), None
        if signals:
            stack.enter_context(catching_stops(host.loop, partial(beside.call, Dispatcher.on_signal)))
        while not beside.ended.done():
            try:
                await asyncio.shield(beside.ended)
            except asyncio.CancelledError as error:
                beside.call(Dispatcher.hurry if cancellation else Dispatcher.stop)
                cancellation = error
    if failure := cancellation or beside.ended.result():
        raise failure
