"""The clients that `qd.open` and `qd.open_async` return."""

import asyncio
import os
import socket
import weakref
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Self

from qd.server.opening import Opening
from qd_client import AsyncClient, Client, ClientClosed
from qd_client._channel import Channel
from qd_client._requests import Args, Duration, seconds
from qd_client._retry import Route
from qd_client._settings import Address

URL = "qd+unix://embedded"


def _opening(path: str | os.PathLike[str], wait: Duration) -> Opening:
    if not seconds(wait) >= 0:
        raise ValueError(f"wait must be 0 or more, not {wait!r}")
    return Opening(Path(path).expanduser(), seconds(wait))


def _name() -> str:
    return f"process {os.getpid()}"


def _when_dropped(client: object, release: Callable[[], None]) -> None:
    # An exit without `close` is no worse than a crash, and needs no help.
    weakref.finalize(client, release).atexit = False


class LocalClient(Client):
    """A client that has no address to dial."""

    def _open_socket(self) -> socket.socket:
        raise NotImplementedError

    def _dial(self, address: Address, timeout: float) -> socket.socket:
        return self._open_socket()

    def _pipeline(self) -> Channel:
        return Channel(self._settings, Route(self._settings), gather=True, open_socket=self._open_socket)


class EmbeddedClient(LocalClient):
    def __init__(self, path: str | os.PathLike[str], wait: Duration) -> None:
        super().__init__(URL, name=_name())
        self._opening = _opening(path, wait)
        self._opening.open()
        _when_dropped(self, self._opening.close)

    def _open_socket(self) -> socket.socket:
        return self._opening.connect()

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._opening.close()


class AsyncEmbeddedClient(AsyncClient):
    """It opens its directory when it is awaited or entered, or else at its first call."""

    def __init__(self, path: str | os.PathLike[str], wait: Duration) -> None:
        self._opening = opening = _opening(path, wait)
        self._open_socket = opening.connect
        super().__init__(URL, name=_name())
        self._request = self._open_and_request
        self._closing: asyncio.Task[None] | None = None
        _when_dropped(self, opening.stop)

    async def _open(self) -> None:
        self._opening.begin()
        await asyncio.wrap_future(self._opening.started)
        if self._opening.stopping:
            raise ClientClosed

    async def _open_and_request(self, op: str, args: Args, *terms: Any, **named_terms: Any) -> Args:
        await self._open()
        self._request = self._channel.request
        return await self._request(op, args, *terms, **named_terms)

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except (Exception, asyncio.CancelledError):
            await self._closed()
            raise
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def close(self) -> None:
        """Cancelled once, it still waits until the directory is free. Cancelled again, it does not wait."""
        try:
            await self._closed()
        except asyncio.CancelledError:
            await self._closed()
            raise

    def _closed(self) -> asyncio.Future[None]:
        if self._closing is None or self._closing.done():
            self._closing = asyncio.create_task(self._close())
            # The end of the loop may cancel that task too.
            self._closing.add_done_callback(lambda _: self._opening.stop())
        return asyncio.shield(self._closing)

    async def _close(self) -> None:
        await super().close()
        self._opening.stop()
        await asyncio.wrap_future(self._opening.ended)
        self._opening.close()  # The thread has nothing left to do but return.
