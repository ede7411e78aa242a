"""The loop behind every worker: take as many messages as there are free slots, run each, settle each.

Nothing is taken ahead, so a busy worker hoards nothing. Leases are kept by the client's own thread,
which a handler that blocks the event loop cannot hold up.
"""

import asyncio
import contextlib
import logging
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from qd_client import Client, DiskFull, Message, QdError
from qd_client._full_disk import RefusedTakes
from qd_client._holding import OUTAGES, PAUSE_S, WAIT_S, let_go, take_and_keep
from qd_client.worker._jobs import GiveUp, Retry
from qd_client.worker._threads import Threads

_log = logging.getLogger("qd_client.worker")
_SETTLING_AT_ONCE = 8
_PARTING_S = 3.0  # How long a stopping worker waits to hand messages back.
_TRACEBACK_CHARACTERS = 3000  # The daemon keeps 4 KiB of an error.

Handle = Callable[[Message], Awaitable[None]]


@dataclass(frozen=True, kw_only=True)
class Options:
    concurrency: int = 1
    lease: float | None = None
    grace: float | None = None
    burst: bool = False


async def within(time_limit: float | None, work: Awaitable[None]) -> None:
    """Await `work`, and fail the attempt if it takes longer than the limit."""
    try:
        async with asyncio.timeout(time_limit) as limit:
            await work
    except TimeoutError:
        if limit.expired():
            raise Retry(f"stopped at the time limit of {time_limit:g} s") from None
        raise


class Runner:
    def __init__(self, client: Client, queues: Sequence[str], handle: Handle, options: Options) -> None:
        self._client = client
        self._queues = deque(queues)
        self._handle = handle
        self._options = options
        self._threads = Threads()
        self._running: set[asyncio.Task[None]] = set()
        self._slot_freed = asyncio.Event()
        self._settling = asyncio.Semaphore(_SETTLING_AT_ONCE)
        self._stopping = asyncio.Event()
        self._aborting = False
        self._refused = RefusedTakes()

    def stop(self) -> None:
        """Take no more, and finish the running jobs. Called again, interrupt them."""
        if self._stopping.is_set():
            self._abort()
        else:
            _log.info("stopping; jobs still running: %d", len(self._running))
            self._stopping.set()
            self._slot_freed.set()

    async def serve_until_signal(self) -> None:
        loop = asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                with contextlib.suppress(NotImplementedError):  # On Windows, Ctrl-C cancels `serve`.
                    loop.add_signal_handler(number, self.stop)
        await self.serve()

    async def serve(self) -> None:
        _log.info("serving %s, %d at a time", ", ".join(self._queues), self._options.concurrency)
        intake = asyncio.create_task(self._take_until_stopped())
        intake.add_done_callback(lambda _: self._stopping.set())
        try:
            await self._stopping.wait()
        finally:
            await self._wind_down(intake)
        if not intake.cancelled():
            intake.result()

    async def _wind_down(self, intake: asyncio.Task[None]) -> None:
        self._stopping.set()
        self._slot_freed.set()
        asyncio.get_running_loop().call_later(WAIT_S + _PARTING_S, intake.cancel)
        try:
            if self._running:
                await asyncio.wait(self._running, timeout=self._options.grace)
        finally:
            self._abort()
            await asyncio.wait({intake, *self._running})
            self._threads.close()

    def _abort(self) -> None:
        if not self._aborting:
            self._aborting = True
            for task in self._running:
                task.cancel()

    async def _take_until_stopped(self) -> None:
        while not self._stopping.is_set():
            busy = len(self._running)
            self._slot_freed.clear()
            if busy >= self._options.concurrency:
                await self._slot_freed.wait()
                continue
            last_look = self._options.burst and not busy
            try:
                messages = await self._take(self._options.concurrency - busy, 0 if last_look else WAIT_S)
            except DiskFull as error:
                with contextlib.suppress(TimeoutError):  # A job that ends may close the last open lease.
                    await asyncio.wait_for(self._slot_freed.wait(), self._refused.pause_after(error))
                continue
            if self._stopping.is_set():
                await asyncio.gather(*map(self._hand_back, messages))
            elif last_look and not messages:
                return
            else:
                for message in messages:
                    task = asyncio.create_task(self._run(message))
                    self._running.add(task)
                    task.add_done_callback(self._free_slot)

    def _free_slot(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        self._slot_freed.set()

    async def _take(self, room: int, wait: float) -> Sequence[Message]:
        take = partial(take_and_keep, self._client, self._queues, room, wait, self._options.lease)
        try:
            return await self._threads.run(take)
        except OUTAGES as error:
            if self._options.burst:
                raise
            _log.warning("cannot take jobs, still trying: %s", error)
            await asyncio.sleep(PAUSE_S)
            return ()

    async def _run(self, message: Message) -> None:
        started = time.monotonic()
        try:
            await self._handle(message)
        except BaseException as error:  # Even `sys.exit()` in a handler fails only its own job.
            if self._aborting:
                _log.warning("%s was interrupted by the shutdown", _name(message))
                await self._hand_back(message)
            else:
                await self._settle(message, _failure(message, error))
        else:
            _log.debug("%s done in %.3f s", _name(message), time.monotonic() - started)
            await self._settle(message, message.ack)

    async def _hand_back(self, message: Message) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._settle(message, message.release), _PARTING_S)

    async def _settle(self, message: Message, settle: Callable[[], object]) -> None:
        """Outlast any outage: the daemon renews open leases when it returns, so the job need not rerun."""
        try:
            while True:
                try:
                    async with self._settling:
                        await self._threads.run(settle)
                    return
                except OUTAGES as error:
                    _log.warning("cannot settle %s, still trying: %s", _name(message), error)
                    await asyncio.sleep(PAUSE_S)
        except (QdError, ValueError) as error:
            _log.warning("could not settle %s, so it may run again: %s", _name(message), error)
        finally:
            let_go(message)


def _name(message: Message) -> str:
    return f"job {message.id} of {message.queue!r} (attempt {message.attempt})"


def _failure(message: Message, error: BaseException) -> Callable[[], object]:
    """Log a failed attempt, and return the call that reports it to the daemon."""
    if isinstance(error, Retry | GiveUp):
        reason = str(error)
    else:
        summary = "".join(traceback.format_exception_only(error))
        reason = summary + "".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:].rstrip()
    dead = isinstance(error, GiveUp)
    loggable = reason.encode(errors="backslashreplace").decode()  # a file's handler would drop the line
    _log.warning("%s %s: %s", _name(message), "is dead" if dead else "failed", loggable)
    return partial(
        message.nack, error=reason, dead=dead, delay=error.delay if isinstance(error, Retry) else None
    )
