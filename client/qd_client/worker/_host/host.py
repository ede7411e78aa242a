"""Runs the jobs that arrive on a link: plain handlers on threads, and async ones on an event loop.

A thread of its own reads the link, so a handler that blocks the loop cannot keep a `stop` from arriving.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from qd_client import _tracing
from qd_client._flows.parts import Step
from qd_client._requests import Args
from qd_client.worker._endings import Report
from qd_client.worker._host.app import Program, Run
from qd_client.worker._host.interruption import Interruptible
from qd_client.worker._host.offshoots import tasks_of_this_job
from qd_client.worker._host.progress import Relay
from qd_client.worker._host.traced import Traced
from qd_client.worker._jobs import StopReason
from qd_client.worker._link import CELLS_PER_SLOT, DONE_AT, RESULT_FOLLOWS, STARTED_AT, THREAD, Board, HostEnd
from qd_client.worker._results import as_json, is_kept


class _Run(Run, Interruptible):
    must_stop = False
    task: asyncio.Task[Any] | None = None
    """What to cancel, while its innermost part is on the loop."""
    started_at = 0.0

    def __init__(self, host: "Host", slot: int, taken: list[Any], message: Args) -> None:
        self.host, self.slot, self.message, self.older_threads = host, slot, message, host.known_threads
        (self.log_number, self.daemon), self.lease, self.queue, self.log_id = taken
        self.handler, self.relay = host.program.handler_for(self.queue, message), host.relay
        if tracer := _tracing.tracer:
            self.handler = Traced(self.handler, tracer)

    @property
    def ticket(self) -> list[int]:
        return [self.slot, self.log_number, self.lease, self.message["id"]]

    def send_progress(self, text: str) -> None:
        self.host._link.send("progress", self.ticket, text)

    async def on_thread(self, function: Callable[[], None]) -> None:
        ended: Future[BaseException | None] = Future()
        context, task, self.task = copy_context(), self.task, None

        def call() -> None:
            self.note_thread()
            ended.set_result(context.run(self.call_interruptibly, function))

        self.host.inbox.put(call)
        outcome, cancellation = asyncio.wrap_future(ended), None
        while not outcome.done():
            try:
                await asyncio.shield(outcome)
            except asyncio.CancelledError as error:  # As by a middleware's timeout.
                cancellation = error  # The job lasts as long as its thread.
        self.task = task
        if (failure := cancellation or outcome.result()) is not None:
            raise failure

    def on_loop(self, work: Awaitable[object]) -> None:
        error = asyncio.run_coroutine_threadsafe(self.await_cancellably(work), self.host.loop).result()
        if error is not None:
            raise error

    async def await_cancellably(self, work: Awaitable[object]) -> BaseException | None:
        """Return what it raised. Even `sys.exit()` fails only its own job."""
        tasks: set[asyncio.Task[Any]] = set()
        tasks_of_this_job.set(tasks)
        self.task, error = asyncio.current_task(), None
        self.note_thread()
        if self.must_stop:
            self.host.loop.call_soon(self.cancel)
        try:
            await work
        except BaseException as raised:
            error = raised
        self.task = None
        while self.must_stop and (pending := [task for task in tasks if not task.done()]):
            await asyncio.wait(pending)
        return error

    def cancel(self) -> None:
        if self.task and not self.task.cancelling():
            self.task.cancel()

    def note_thread(self) -> None:
        self.host.board[self.slot * CELLS_PER_SLOT + THREAD] = _this_thread.id


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.id = float(threading.get_native_id())


_this_thread = _ThisThread()


class Ends(NamedTuple):
    link: HostEnd
    feed: HostEnd
    board: Board


class Host:
    def __init__(self, program: Program, ends: Ends, context: Context, has_one_slot: bool) -> None:
        self.program, self._context, self._has_one_slot = program, context, has_one_slot
        self._link, self._feed, self.board = ends
        self._is_aborted = False
        self._announced_handlers = len(program.manifest.handlers)
        self.loop: asyncio.AbstractEventLoop
        self.inbox: SimpleQueue[Callable[[], None] | _Run | None] = SimpleQueue()
        self.known_threads: list[threading.Thread] = []
        self.relay = Relay()
        self._pid = os.getpid()
        self._runs: dict[int, _Run] = {}
        self._tasks: dict[asyncio.Task[None], _Run] = {}
        self._threads = 0
        self._slots_with_threads: set[int] = set()
        # Slots that are done but not yet reported, so that one write can report many.
        self._done_on_threads: list[int] = []
        self._done_on_loop: list[int] = []
        self._feeds_on_loop = self._is_report_queued = False

    @contextmanager
    def serving(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """It needs no task, so nothing that cancels tasks can end it."""
        self.loop = loop
        self._start_thread(self._read, "qd-link")
        self._start_feeding()
        self._link.send("ready", self.program.manifest)
        try:
            yield
        finally:
            self.relay.close()
            if self._feeds_on_loop:
                self.loop.remove_reader(self._feed.socket)
            for _ in range(self._threads):
                self.inbox.put(None)

    def _start_thread(self, target: Callable[[], None], name: str) -> None:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self.break_down(error)

        threading.Thread(target=guarded, name=name, daemon=True).start()

    def break_down(self, error: BaseException | None) -> None:
        """The dispatcher has ended, or the host's own code has failed and a job may never be reported."""
        if error is not None:
            raise error

    # Reading the feed.

    def _start_feeding(self) -> None:
        if not self.program.needs_threads:
            with suppress(NotImplementedError):  # Windows' loop cannot watch a socket.
                self.loop.add_reader(self._feed.socket, self._feed_the_loop)
                self._feeds_on_loop = True
                return
        self._start_thread(partial(self._feed_the_threads, []), "qd-feed")

    def _feed_the_loop(self) -> None:
        if (runs := self._arrivals()) is None:
            self.loop.remove_reader(self._feed.socket)
        elif self.program.needs_threads:  # A plain handler was registered late.
            self.loop.remove_reader(self._feed.socket)
            self._feed.socket.setblocking(True)  # uvloop changes that of a socket which it watches.
            self._start_thread(partial(self._feed_the_threads, runs), "qd-feed")
        else:
            self._start_tasks(runs)

    def _feed_the_threads(self, runs: list[_Run] | None) -> None:
        while runs is not None:
            self._start_anywhere(runs)
            runs.clear()  # Their bodies need not wait in memory for the next batch.
            runs = self._arrivals()

    def _start_anywhere(self, runs: list[_Run]) -> None:
        for run in runs:
            if self._has_one_slot and not run.handler.starts_on_loop:
                self._context.copy().run(self._run_plain, run)  # No other job can come meanwhile.
            elif run.handler.needs_thread:
                self._slots_with_threads.add(run.slot)
                if self._threads < len(self._slots_with_threads):
                    self._threads += 1
                    self._start_thread(self._work, "qd-worker")
                if not run.handler.starts_on_loop:
                    self.inbox.put(run)
        if for_loop := [run for run in runs if run.handler.starts_on_loop]:
            self._call_on_loop(self._start_tasks, for_loop)

    def _arrivals(self) -> list[_Run] | None:
        if (batches := self._feed.read()) is None:
            return None
        if threading.active_count() != len(self.known_threads):
            self.known_threads = threading.enumerate()
        runs = []
        for *taken, slots, messages in batches:
            for slot, message in zip(slots, messages, strict=True):
                run = self._runs[slot] = _Run(self, slot, taken, message)
                runs.append(run)
        if len(self.program.manifest.handlers) > self._announced_handlers:
            self._announced_handlers = len(self.program.manifest.handlers)
            self._link.send("manifest", self.program.manifest)
        if self._is_aborted:  # The order has overtaken them.
            for run in runs:
                self._runs.pop(run.slot)
            return []
        return runs

    # On the link's thread.

    def _read(self) -> None:
        while (messages := self._link.read()) is not None:
            for kind, *args in messages:
                getattr(self, f"on_{kind}")(*args)
        self.break_down(None)

    def _find(self, ticket: list[int]) -> _Run | None:
        run = self._runs.get(ticket[0])
        return run if run and run.ticket == ticket else None

    def on_tell(self, ticket: list[int], reason: StopReason) -> None:
        if run := self._find(ticket):
            run.stop_reason = run.stop_reason or reason

    def on_stop(self, ticket: list[int], reason: StopReason) -> None:
        if (run := self._find(ticket)) and not run.must_stop:
            run.must_stop, run.stop_reason = True, reason
            stack = "" if run.task else run.stack()  # With a task, its thread merely waits.
            noticed = "noticed", ticket, stack
            if run.task:
                self._call_on_loop(self._link.send, *noticed)
                self._call_on_loop(run.cancel)
            else:
                self._link.send(*noticed)

    def on_interrupt(self, ticket: list[int]) -> None:
        if (run := self._find(ticket)) and run.handler.needs_thread:
            run.interrupt()

    def _call_on_loop(self, function: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(function, *args)

    # On the handlers' threads.

    def _work(self) -> None:
        while item := self.inbox.get():
            if isinstance(item, _Run):
                self._context.copy().run(self._run_plain, item)
            else:
                item()
            del item

    def _run_plain(self, run: _Run) -> None:
        self._begin(run)
        run.note_thread()
        if self._end(run, run.call_interruptibly(run.handler.call, run)):
            self._done_on_threads.append(run.slot)
            if self.inbox.empty():
                self._report_from_thread()
            elif not self._is_report_queued:
                self._is_report_queued = True
                # Behind the jobs that have yet to start. An unreported slot keeps a thread free for this.
                self.inbox.put(self._report_from_thread)

    def _report_from_thread(self) -> None:
        self._is_report_queued = False
        self._report(self._done_on_threads)

    # On the loop.

    def _start_tasks(self, runs: list[_Run]) -> None:
        for run in runs:
            task = self.loop.create_task(self._run_async(run), context=self._context.copy())
            self._tasks[task] = run
            task.add_done_callback(self._drop_task)

    def _drop_task(self, task: asyncio.Task[None]) -> None:
        run = self._tasks.pop(task)
        if task.cancelled():  # With every other task of the loop, and before its first step.
            self._end(run, asyncio.CancelledError())
        elif (error := task.exception()) is not None:
            self.break_down(error)

    async def _run_async(self, run: _Run) -> None:
        self._begin(run)
        if self._end(run, await run.await_cancellably(run.handler.call_async(run))):
            self._done_on_loop.append(run.slot)
            if len(self._done_on_loop) == len(self._runs):
                self._report(self._done_on_loop)
            elif len(self._done_on_loop) == 1:  # Behind the other jobs' steps that are due.
                self.loop.call_soon(self._report, self._done_on_loop)

    # On either.

    def _begin(self, run: _Run) -> None:
        self.board[run.slot * CELLS_PER_SLOT + STARTED_AT] = run.started_at = monotonic()

    def _end(self, run: _Run, error: BaseException | None) -> bool:
        """Return True if it is done, and report any other end."""
        if os.getpid() != self._pid:  # The handler forked, and this is the copy.
            code = error.code or 0 if isinstance(error, SystemExit) else error is not None
            os._exit(code if isinstance(code, int) else 1)
        if run.progress and (error is not None or run.must_stop):
            run.progress.flush()
        if run.must_stop:
            self._forget(run.slot)
            self.report_stopped(run.slot, run.older_threads)
        elif error is None:
            if "flow" in run.message and ((members := run.members()) or run.returned is not None):
                self._end_member(run, members)
            elif is_kept(run.message):
                self._end_kept(run)
            else:
                self.board[run.slot * CELLS_PER_SLOT + DONE_AT] = monotonic()
            return True
        else:
            self._fail(run, error)
        return False

    def _end_member(self, run: _Run, members: list[Step]) -> None:
        """The board is not told: if this process died now, the job must run again, and not be acked alone."""
        if run.progress:
            run.progress.flush()
        self._link.send("member", run.slot, run.result(), members)

    def _end_kept(self, run: _Run) -> None:
        """It is done before its result is encoded, so that nothing which happens there can rerun it."""
        first = run.slot * CELLS_PER_SLOT
        is_plain = run.returned is None and run.handler.encode is as_json and not run.progress
        self.board[first + RESULT_FOLLOWS] = float(not is_plain)
        self.board[first + DONE_AT] = monotonic()
        if not is_plain:
            if run.progress:
                run.progress.flush()
            self._link.send("result", run.slot, run.result())

    def report_stopped(self, slot: int, older_threads: list[threading.Thread]) -> None:
        self._link.send("stopped", slot)

    def _fail(self, run: _Run, error: BaseException) -> None:
        ending = run.failure(error)
        duration_s = monotonic() - run.started_at
        if ending.outcome != "snoozed":
            with suppress(Exception):  # A faulty log handler must not leave the job unsettled.
                report = Report.of(run.queue, run.message, duration_s, run.daemon, ending)
                ending = ending._replace(is_shown=report.log(error))
        self._forget(run.slot)
        self._link.send("failed", run.slot, ending)

    def _report(self, done: list[int]) -> None:
        slots = []
        with suppress(IndexError):  # Other threads add to the list, and take from it.
            while True:
                slots.append(slot := done.pop())
                self._forget(slot)
        if slots:
            self._link.send("done", slots[::-1])

    def _forget(self, slot: int) -> None:
        del self._runs[slot]
        self._slots_with_threads.discard(slot)
