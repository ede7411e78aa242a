"""How the blocking and the async forms of a method send through either kind of client."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from weakref import WeakKeyDictionary

from qd_client import AsyncClient, Client, ClientClosed
from qd_client._channel import Channel
from qd_client._requests import Args

AnyClient = Client | AsyncClient

_channels: WeakKeyDictionary[Client, dict[asyncio.AbstractEventLoop, tuple[Channel, object]]]
_channels = WeakKeyDictionary()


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
