"""For users' tests: the ready jobs run one by one in the caller's thread, and a failure is raised."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context

from qd_client import Client, LeaseLost, Message
from qd_client._holding import take_and_keep
from qd_client.worker._dispatch.dispatcher import is_throttled
from qd_client.worker._endings import DONE, RELEASED
from qd_client.worker._host.app import Program, Run
from qd_client.worker._host.failures import ending_of
from qd_client.worker._host.hooks import awaited, hooks_around, hooks_on_this_loop

_THROTTLED_WAIT_S = 0.1


class _InlineRun(Run):
    def __init__(self, message: Message, wait_for: Callable[[Awaitable[object]], object] | None) -> None:
        self.queue, self.log_id, self.message = message.queue, message.log_id, message._fields
        self._wait_for = wait_for

    async def on_thread(self, function: Callable[[], None]) -> None:
        """Plain code cannot run within an event loop, where it might want one of its own."""
        loop = asyncio.get_running_loop()
        self._wait_for = lambda work: asyncio.run_coroutine_threadsafe(awaited(work), loop).result()
        await asyncio.to_thread(function)

    def on_loop(self, work: Awaitable[object]) -> None:
        assert self._wait_for is not None
        self._wait_for(work)


def drain(program: Program, client: Client) -> int:
    count = 0
    # With a factory, the runner leaves alone the loop that the caller's thread has set.
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        hooks_around(program, runner) as context,
    ):
        for message in _ready(program, client):
            run = _InlineRun(message, lambda work: runner.run(awaited(work), context=copy_context()))
            handler = program.handler_for(run.queue, run.message)
            with _settling(message):
                if handler.starts_on_loop:
                    runner.run(handler.call_async(run), context=context.copy())
                else:
                    context.copy().run(handler.call, run)
            count += 1
    return count


async def drain_on_this_loop(program: Program, client: Client) -> int:
    count = 0
    async with hooks_on_this_loop(program) as context:
        for message in _ready(program, client):
            with _settling(message):
                await _call(program, _InlineRun(message, None), context)
            count += 1
    return count


def _call(program: Program, run: _InlineRun, context: Context) -> Awaitable[None]:
    handler = program.handler_for(run.queue, run.message)
    work = handler.call_async(run) if handler.starts_on_loop else run.on_thread(lambda: handler.call(run))
    return asyncio.create_task(work, context=context.copy())


def _ready(program: Program, client: Client) -> Iterator[Message]:
    queues, wait_s = deque(program.manifest.queues), 0.0
    while True:
        if taken := take_and_keep(client, queues, 1, wait_s, None):
            yield taken[0]
        elif not any(is_throttled(client.stats(name)) for name in queues):
            return
        wait_s = 0 if taken else _THROTTLED_WAIT_S


@contextmanager
def _settling(message: Message) -> Iterator[None]:
    ending = RELEASED  # Ctrl-C is not the job's fault.
    try:
        yield
        ending = DONE
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise
    except BaseException as error:
        ending = ending_of(error)
        raise
    finally:
        with suppress(LeaseLost):  # The handler cancelled its own job.
            message._settle(*ending.request())
