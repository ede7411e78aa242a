"""`forward` and `forward_async`: moving messages to another queue exactly once and in order."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Protocol, TypedDict, Unpack

from .._async import AsyncClient
from .._errors import ClientClosed
from .._sync import Client
from .ends import End
from .forwarder import Forwarder
from .progress import Forwarded, Progress

DEFAULT_BATCH = 1000

_GRACE_S = 2  # for the batch in hand, after a stop
_STOP_CHECK_S = 0.1  # An event of another thread cannot be awaited.


class Flag(Protocol):
    """An `Event`, of `threading` or of `asyncio`."""

    def is_set(self) -> bool: ...


class ForwardOptions(TypedDict, total=False):
    to_queue: str | None
    burst: bool
    batch: int
    stop: Flag | None
    on_progress: Callable[[Forwarded], object] | None


def forward(source: Client, queue: str, destination: Client, **options: Unpack[ForwardOptions]) -> Forwarded:
    """Move the messages of `queue` to `to_queue` at the destination, which by default has the same name.

    It waits out outages and a full destination, and runs until `stop` is set, either client is closed or,
    with `burst`, nothing more can move. What waiting cannot mend raises `CannotForward`.
    """
    if isinstance(source, AsyncClient) or isinstance(destination, AsyncClient) or _is_in_a_loop():
        raise TypeError("forward blocks; under asyncio, use `await forward_async(...)`")
    # On a loop of its own, since a blocking call could not be broken off while its link hangs.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(forward_async(source, queue, destination, **options))


async def forward_async(
    source: AsyncClient | Client,
    queue: str,
    destination: AsyncClient | Client,
    *,
    to_queue: str | None = None,
    burst: bool = False,
    batch: int = DEFAULT_BATCH,
    stop: Flag | None = None,
    on_progress: Callable[[Forwarded], object] | None = None,
) -> Forwarded:
    """`forward` for asyncio. It may also be cancelled, at any moment."""
    if type(batch) is not int or batch < 1:
        raise ValueError(f"batch must be 1 or more, not {batch!r}")
    progress = Progress(on_progress)
    async with AsyncExitStack() as ends:
        forwarder = Forwarder(
            await ends.enter_async_context(End("source", source, queue)),
            await ends.enter_async_context(
                End("destination", destination, queue if to_queue is None else to_queue)
            ),
            batch,
            progress,
            stop.is_set if stop else lambda: False,
        )
        work = asyncio.create_task(forwarder.run(burst))
        try:
            while not (work.done() or forwarder.is_stopping()):
                await asyncio.wait([work], timeout=_STOP_CHECK_S)
            await asyncio.wait([work], timeout=_GRACE_S)
        finally:
            work.cancel()
            await asyncio.wait([work])
        with suppress(asyncio.CancelledError, ClientClosed):
            work.result()
    return progress.so_far


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
