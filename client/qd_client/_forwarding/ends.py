"""A source or a destination: one queue of one log, and the way to it."""

from typing import Any, Self

from .._async import AsyncClient
from .._errors import CannotForward, QdError, Unreachable
from .._requests import Args
from .._retry import will_recur
from .._sync import Client


class End:
    def __init__(self, role: str, client: AsyncClient | Client, queue: str) -> None:
        if not isinstance(client, (AsyncClient, Client)):
            raise TypeError(f"the {role} must be a client, such as Client(url), not {type(client).__name__}")
        if not isinstance(queue, str):
            raise TypeError(f"the {role}'s queue must be one name, not {queue!r}")
        self.role, self.queue, self._client = role, queue, client
        self._own_channel = client._pipeline() if isinstance(client, Client) else None
        self.timeout_s = client._settings.timeout_s
        self.log_id = ""
        self.limits: dict[str, int] = {}

    @property
    def is_closed(self) -> bool:
        return self._client._pool.closed

    async def greet(self) -> None:
        hello = await self._send("hello", self._client._settings.hello, None)
        if "log_id" not in hello:
            raise CannotForward(f"the {self.role} runs {hello['server']}, which cannot forward; upgrade it")
        self.log_id, self.limits = hello["log_id"], hello["limits"]

    async def call(self, op: str, /, **args: Any) -> Args:
        """Raises `Setback`: with a `LeaseLost` if another log is served now than at the greeting."""
        return await self._send(op, args, self.log_id)

    async def _send(self, op: str, args: Args, log_id: str | None) -> Args:
        # One try, since the next may have to be smaller or fresher. A trace would replace the message's own.
        request: Any = self._own_channel.request if self._own_channel else self._client._request
        try:
            result: Args = await request(op, args, 0, log_id, traced=False)
        except QdError as error:
            raise Setback(self, error) from None
        return result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._own_channel:
            await self._own_channel.close(at_once=True)


class Setback(Exception):
    """A failed call, and the end at which it failed."""

    def __init__(self, end: End, error: QdError) -> None:
        self.end, self.error = end, error
        self.message_id: int | None = None

    @property
    def is_bad_setup(self) -> bool:
        """A wrong protocol or certificate. At an end that has answered before, it may be the link's doing."""
        cause = self.error.__cause__
        never_reached = isinstance(self.error, Unreachable) and not self.end.log_id
        return never_reached and isinstance(cause, OSError) and will_recur(cause)
