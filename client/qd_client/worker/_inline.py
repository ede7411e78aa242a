"""For users' tests: the ready jobs run one by one in the caller's thread, and a failure is raised."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any, Self

from qd_client import Client, LeaseLost, Message, QdError, _tracing
from qd_client._holding import take_and_keep
from qd_client.worker._dispatch.source import BURST_WAIT_S, has_work_coming
from qd_client.worker._endings import DONE, RELEASED, Place, Report, places_of
from qd_client.worker._host.app import Program, Run
from qd_client.worker._host.hooks import awaited, hooks_around, hooks_on_this_loop
from qd_client.worker._host.progress import Relay
from qd_client.worker._host.traced import Traced
from qd_client.worker._jobs import Snooze
from qd_client.worker._results import Ack, is_kept


class _InlineRun(Run):
    def __init__(self, program: Program, place: Place, message: Message) -> None:
        self.log_number, self.daemon = place
        self.queue, self.log_id, self.message = message.queue, message.log_id, message._fields
        self.handler, self.relay = program.handler_for(self.queue, self.message), Relay()
        if tracer := _tracing.tracer:
            self.handler = Traced(self.handler, tracer)
        self._leased, self._started_at = message, monotonic()

    def send_progress(self, text: str) -> None:
        with suppress(QdError):
            self._leased.report(text)

    @contextmanager
    def settling(self) -> Iterator[Self]:
        ending = RELEASED  # Ctrl-C is not the job's fault.
        try:
            with closing(self.relay):
                yield self
            ending = DONE
        except (KeyboardInterrupt, asyncio.CancelledError):
            raise
        except BaseException as error:
            ending = self.failure(error)
            if not isinstance(error, Snooze):
                raise
        finally:
            if self.progress:
                self.progress.flush()
            with suppress(LeaseLost):  # The handler cancelled its own job.
                if ending is DONE and is_kept(self.message):
                    self._ack_with_result()
                else:
                    self._leased._settle(*ending.request())

    def _ack_with_result(self) -> None:
        message, lease = self._leased, self._leased._lease
        ack = Ack(self.message, lease.which([message.id]), self.result(), self.members())
        while message._open():
            try:
                lease.client._request(*ack.request(), log_id=lease.log_id, traced=False)
            except QdError as refusal:
                if failure := ack.retreat(refusal):
                    message._settle(*failure.request())
                    refusal.add_note(f"Job {message.id} has failed, since {failure.error}")
                    raise
            else:
                lease.settled([message.id])
        if ack.ending.error:
            duration_s = monotonic() - self._started_at
            Report.of(self.queue, self.message, duration_s, self.daemon, ack.ending).log()


class _RunInThisThread(_InlineRun):
    """The event loop pauses for plain code, which so keeps the test's thread, and its database connection."""

    def __init__(self, program: Program, place: Place, message: Message, runner: asyncio.Runner) -> None:
        super().__init__(program, place, message)
        self._runner, self._loop = runner, runner.get_loop()
        self._plain_part: asyncio.Future[Callable[[], None]] = self._loop.create_future()
        self._plain_end: asyncio.Future[BaseException | None] = self._loop.create_future()

    def call(self, context: Context) -> None:
        if not self.handler.starts_on_loop:
            context.run(self.handler.call, self)
            return
        task = self._loop.create_task(self.handler.call_async(self), context=context)
        either: list[asyncio.Future[Any]] = [task, self._plain_part]
        self._runner.run(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
        if self._plain_part.done():
            try:
                self._plain_part.result()()
            except BaseException as error:
                self._plain_end.set_result(error)
            else:
                self._plain_end.set_result(None)
        self._runner.run(awaited(task))

    async def on_thread(self, function: Callable[[], None]) -> None:
        self._plain_part.set_result(partial(copy_context().run, function))
        if (error := await asyncio.shield(self._plain_end)) is not None:
            raise error

    def on_loop(self, work: Awaitable[object]) -> None:
        self._runner.run(awaited(work), context=copy_context())


class _RunOnThisLoop(_InlineRun):
    async def call(self) -> None:
        self._loop = asyncio.get_running_loop()
        if self.handler.starts_on_loop:
            await self.handler.call_async(self)
        else:
            await self.on_thread(partial(self.handler.call, self))

    async def on_thread(self, function: Callable[[], None]) -> None:
        await asyncio.to_thread(function)

    def on_loop(self, work: Awaitable[object]) -> None:
        asyncio.run_coroutine_threadsafe(awaited(work), self._loop).result()


def drain(program: Program, clients: Sequence[Client]) -> int:
    if asyncio._get_running_loop():
        raise RuntimeError("an event loop is running in this thread; use `await worker.drain_async()`")
    count = 0
    # With a factory, the runner leaves alone the loop that the caller's thread has set.
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        hooks_around(program, runner) as context,
    ):
        for place, message in filter(None, _ready(program, clients)):
            with _RunInThisThread(program, place, message, runner).settling() as run:
                run.call(context.copy())
            count += 1
    return count


async def drain_on_this_loop(program: Program, clients: Sequence[Client]) -> int:
    count = 0
    async with hooks_on_this_loop(program) as context:
        for taken in _ready(program, clients):
            if taken is None:  # The slot that it waits for may be held by another task of this loop.
                await asyncio.sleep(BURST_WAIT_S)
                continue
            with _RunOnThisLoop(program, *taken).settling() as run:
                await asyncio.create_task(run.call(), context=context.copy())
            count += 1
    return count


def _ready(program: Program, clients: Sequence[Client]) -> Iterator[tuple[Place, Message] | None]:
    """The logs take turns. Yields None after each wait that was in vain."""
    names, wait_s = program.manifest.queues, 0.0
    logs = [(place, client, deque(names)) for place, client in zip(places_of(clients), clients, strict=True)]
    while True:
        has_taken = False
        for place, client, queues in logs:
            if taken := take_and_keep(client, queues, 1, wait_s, None):
                has_taken = True
                yield place, taken[0]
        if not has_taken:
            if not any(has_work_coming(client.stats(name)) for client in clients for name in names):
                return
            if wait_s:
                yield None
        wait_s = 0 if has_taken else BURST_WAIT_S
