"""Several logs: the rule that gives each key to one of them. The daemons know nothing of it."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from types import MappingProxyType
from typing import TYPE_CHECKING, Generic, Self, TypedDict, TypeVar, Unpack

from ._requests import Duration
from ._sync import Client

if TYPE_CHECKING:
    from ssl import SSLContext

    from ._async import AsyncClient  # noqa: F401 - named in a base class below

_Client = TypeVar("_Client")


class ClientOptions(TypedDict, total=False):
    token: str | None
    name: str | None
    timeout: Duration
    retry_for: Duration
    heartbeat: Duration | None
    ssl: "SSLContext | None"


class _Shards(Generic[_Client]):
    def __init__(self, urls: Mapping[str, str], make: Callable[..., _Client], options: ClientOptions) -> None:
        from hashlib import sha256  # It loads OpenSSL, which `import qd_client` does without.

        if not isinstance(urls, Mapping):
            raise TypeError(f"give the shards as {{name: url}}, not as {type(urls).__name__}")
        if not urls:
            raise ValueError("give at least one shard, as {name: url}")
        clients = {}
        for name, url in urls.items():
            if not isinstance(name, str):
                raise TypeError(f"a shard's name must be a str, not {type(name).__name__}")
            if "://" in name:  # Not quoted, since it may hold a token.
                raise ValueError(
                    "a shard's name is a URL; give {name: url}, with a name that outlasts a move"
                )
            # A client would turn to QD_URL, and so put this shard's keys on some other log.
            if not isinstance(url, str) or not url.strip():
                raise ValueError(f"shard {name!r} needs a URL, as a str")
            try:
                clients[name] = make(url, **options)
            except ValueError as error:
                raise ValueError(f"shard {name!r}: {error}") from None
        self.clients: Mapping[str, _Client] = MappingProxyType(clients)
        """Each shard's client by name, for what concerns them all, such as configuring a queue."""
        self._sha256 = sha256
        self._prefixes = {name: name.encode() + b"\0" for name in clients}

    def name_for(self, key: str) -> str:
        """The shard that has this key. It depends on the names alone, and is the same in every language."""
        if not isinstance(key, str):
            raise TypeError(f"a key must be a str, not {type(key).__name__}")
        encoded = key.encode()
        return max(self._prefixes, key=lambda name: self._sha256(self._prefixes[name] + encoded).digest())

    def client_for(self, key: str) -> _Client:
        """The client of the shard that has this key, whether or not that shard is up."""
        return self.clients[self.name_for(key)]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {', '.join(self.clients)}>"


class Shards(_Shards[Client]):
    """A `Client` for each of several logs, made with `options`. Each connects at its first call."""

    def __init__(self, urls: Mapping[str, str], **options: Unpack[ClientOptions]) -> None:
        super().__init__(urls, Client, options)

    def close(self) -> None:
        """Close every client, even if closing one fails."""
        with ExitStack() as closing:
            for client in self.clients.values():
                closing.callback(client.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncShards(_Shards["AsyncClient"]):
    """`Shards` for asyncio, with an `AsyncClient` for each log."""

    def __init__(self, urls: Mapping[str, str], **options: Unpack[ClientOptions]) -> None:
        from ._async import AsyncClient

        super().__init__(urls, AsyncClient, options)

    async def close(self) -> None:
        """Close every client, even if closing one fails."""
        async with AsyncExitStack() as closing:
            for client in self.clients.values():
                closing.push_async_callback(client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
