"""Which client a task uses, and how the blocking and the async forms send through it."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from weakref import WeakKeyDictionary

from qd_client import AsyncClient, Client, ClientClosed
from qd_client._channel import Channel
from qd_client._requests import Args
from qd_client.worker._jobs import running_job

AnyClient = Client | AsyncClient

_of_this_process: Client | None = None
_from_environment: tuple[object, Client] | None = None
_channels: WeakKeyDictionary[Client, dict[asyncio.AbstractEventLoop, tuple[Channel, object]]]
_channels = WeakKeyDictionary()


def use_in_this_process(client: Client) -> None:
    """For a child of `qd worker`, whose hooks and threads run outside any job."""
    global _of_this_process
    _of_this_process = client


def default_client() -> Client:
    job = running_job.get()
    return job.client if job else _of_this_process or _client_of_environment()


def _client_of_environment() -> Client:
    global _from_environment
    variables = url, _ = os.environ.get("QD_URL"), os.environ.get("QD_TOKEN")
    known = _from_environment
    if known is None or known[0] != variables:
        if known:
            known[1]._pool._drop_idle()  # Handles may still use it.
        known = _from_environment = variables, Client(url)
    return known[1]


def request(client: AnyClient, op: str, args: Args, retry_for_s: float | None = None) -> Args:
    if not isinstance(client, Client):
        raise TypeError("with an AsyncClient, await the method whose name ends in _async")
    return client._request(op, args, retry_for_s)


async def request_async(client: AnyClient, op: str, args: Args, retry_for_s: float | None = None) -> Args:
    if not isinstance(client, Client):
        return await client._request(op, args, retry_for_s)
    if client._pool.closed:
        raise ClientClosed
    return await (await _channel_beside(client)).request(op, args, retry_for_s)


async def _channel_beside(client: Client) -> Channel:
    """A connection for this event loop. With threads, a few long waits would use up the loop's pool."""
    by_loop, loop = _channels.setdefault(client, {}), asyncio.get_running_loop()
    if loop not in by_loop:
        for other in list(by_loop):
            if other.is_closed():
                by_loop.pop(other, None)
        closer = _close_at_the_end(channel := client._pipeline())
        by_loop[loop] = channel, closer
        await anext(closer)
    return by_loop[loop][0]


async def _close_at_the_end(channel: Channel) -> AsyncGenerator[None, None]:
    """A loop closes its generators as it shuts down, and each that is dropped, as with its client."""
    with suppress(GeneratorExit):
        yield
    await channel.close()
