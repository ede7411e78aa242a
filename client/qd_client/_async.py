"""The asyncio client. `_sync` mirrors this file, and a test holds the two to one surface."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from . import _requests as requests
from ._async_messages import AsyncAtomic, AsyncBatch, AsyncMessage
from ._channel import Channel, OpenSocket
from ._diagnosis import AsyncDiagnosis
from ._errors import ClientClosed, DiskFull, LeaseLost, QdError
from ._flows.asynchronous import AsyncFlows
from ._full_disk import RefusedTakes
from ._greeting import for_caller
from ._info import ENDED, MessageInfo, found, infos
from ._keeper import Keeper
from ._messages import Cancellation, Lease, Stored, cancellation, put_id
from ._pool import Pool, dial
from ._requests import (
    NO_JSON,
    Args,
    Body,
    Duration,
    Moment,
    NewMessage,
    Purgeable,
    PutOptions,
    Queues,
    QueueSettings,
    State,
    TenantOrder,
    TenantSettings,
    to_wire,
)
from ._retry import Route
from ._schedules import AsyncSchedules
from ._settings import Settings
from ._topics import AsyncTopics

if TYPE_CHECKING:
    from ssl import SSLContext


class AsyncClient(AsyncDiagnosis, AsyncFlows, AsyncSchedules, AsyncTopics):
    """`Client` for asyncio: many calls in flight on one connection, each of which may be cancelled."""

    _open_socket: OpenSocket | None = None
    """Embedded use has this in place of an address."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        name: str | None = None,
        timeout: Duration = 30,
        retry_for: Duration = 30,
        heartbeat: Duration | None = None,
        ssl: "SSLContext | None" = None,
    ) -> None:
        self._settings = Settings(url, token, name, timeout, retry_for, heartbeat, ssl)
        route, local = Route(self._settings), self._open_socket
        self._channel = Channel(self._settings, route, open_socket=local)
        self._request = self._channel.request
        # The keeper's thread has a connection of its own, opened at the first extension.
        self._pool = Pool(
            self._settings, (lambda *_: local()) if local else partial(dial, self._settings), route
        )
        self._keeper = Keeper(self._pool)

    async def call(self, op: str, /, **args: Any) -> dict[str, Any]:
        """Any operation, with the protocol's own names and units. It is resent where that is safe."""
        return for_caller(await self._request(op, args))

    async def put(
        self,
        queue: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        raise_on_duplicate: bool = False,
        **options: Unpack[PutOptions],
    ) -> int:
        """Store a message and return its id. If its `key` is held, return the holder's id, or raise."""
        result = await self._request("put", requests.put(queue, body, json, options))
        return put_id(result, raise_on_duplicate)

    @overload
    async def put_many(
        self, queue: str, *, messages: Iterable[NewMessage], **options: Unpack[PutOptions]
    ) -> Stored: ...
    @overload
    async def put_many(
        self,
        queue: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        **options: Unpack[PutOptions],
    ) -> list[int]: ...
    async def put_many(
        self,
        queue: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        **options: Unpack[PutOptions],
    ) -> list[int]:
        """Store all of the messages in order, or none, and return their ids.

        Each of `messages` is a dict with a "body" or "json", and options that override those given here.
        """
        args = requests.put_many(queue, bodies, json, messages, options)
        result = await self._request("put", args) if args else {"ids": []}
        return result["ids"] if messages is None else Stored(result)

    async def take(
        self,
        queue: Queues,
        *,
        wait: Duration = 0,
        lease: Duration | None = None,
        expire_on_close: bool = False,
    ) -> AsyncMessage | None:
        """Lease the next message of the first queue that has one, or return None after `wait`."""
        result = await self._request("take", requests.take(queue, 1, wait, lease, expire_on_close))
        return AsyncMessage(result["messages"][0], Lease(self, result)) if result["messages"] else None

    async def take_many(
        self,
        queue: Queues,
        max: int,
        *,
        wait: Duration = 0,
        lease: Duration | None = None,
        expire_on_close: bool = False,
    ) -> AsyncBatch:
        """Lease up to `max` messages as soon as there is one. The batch is empty if none came."""
        result = await self._request("take", requests.take(queue, max, wait, lease, expire_on_close))
        return AsyncBatch(Lease(self, result))

    async def pop(self, queue: Queues, *, wait: Duration = 0) -> MessageInfo | None:
        """Take and ack in one step: at most once."""
        return next(iter(await self.pop_many(queue, 1, wait=wait)), None)

    async def pop_many(self, queue: Queues, max: int, *, wait: Duration = 0) -> list[MessageInfo]:
        """Take and ack up to `max` messages in one step: at most once."""
        return infos(await self._request("pop", requests.take(queue, max, wait)))

    async def consume(
        self,
        queue: Queues,
        *,
        prefetch: int = 1,
        wait: Duration | None = None,
        lease: Duration | None = None,
        expire_on_close: bool = False,
    ) -> AsyncGenerator[AsyncMessage, None]:
        """Yield messages, keeping their leases alive, until the client closes or none comes for `wait`."""
        poll = requests.POLL_S if wait is None else wait
        refused = RefusedTakes()
        with suppress(ClientClosed):
            while True:
                try:
                    batch = await self.take_many(
                        queue, prefetch, wait=poll, lease=lease, expire_on_close=expire_on_close
                    )
                except DiskFull as error:
                    await asyncio.sleep(refused.pause_after(error))
                    continue
                if not batch and wait is not None:
                    return
                try:
                    with suppress(LeaseLost, DiskFull):
                        for fields in self._keeper.stock(batch._lease):
                            if batch._lease.overdue():
                                await batch.extend()  # hand out nothing that another consumer may have by now
                            yield AsyncMessage(fields, batch._lease)
                finally:
                    await self._release_unread(batch._lease)
                del batch  # or this frame would keep alive a message that the caller has dropped

    async def _release_unread(self, lease: Lease | None = None) -> None:
        for args, log_id in self._keeper.unread(lease):
            with suppress(QdError):  # one try: failing this, the lease runs out
                await self._request("release", args, 0, log_id)

    def atomic(self) -> AsyncAtomic:
        """`async with client.atomic() as group:` collects operations that land together."""
        return AsyncAtomic(self)

    async def cancel(
        self, queue: str, id: int | None = None, *, key: str | None = None, force: bool = False
    ) -> Cancellation:
        """Make sure that a message is never delivered again. A leased one needs `force`."""
        return cancellation(await self._request("cancel", to_wire(queue=queue, id=id, key=key, force=force)))

    async def reschedule(
        self,
        queue: str,
        id: int | None = None,
        *,
        key: str | None = None,
        delay: Duration | None = None,
        at: Moment | None = None,
        priority: int | None = None,
    ) -> bool:
        """Give a ready or delayed message a new due time, a new priority or both. False if it is neither."""
        args = to_wire(queue=queue, id=id, key=key, delay=delay, at=at, priority=priority)
        return bool((await self._request("reschedule", args))["rescheduled"])

    async def peek(
        self, queue: str, max: int = 1, *, state: State = "ready", offset: int = 0
    ) -> list[MessageInfo]:
        """Read messages in order, changing nothing."""
        return infos(
            await self._request("peek", to_wire(queue=queue, max=max, state=state, offset=offset)), queue
        )

    async def scan(
        self,
        queue: str,
        *,
        state: State | None = None,
        group: str | None = None,
        key: str | None = None,
        tenant: str | None = None,
        headers: Mapping[str, str] | None = None,
        error: str | None = None,
        bodies: bool = False,
    ) -> AsyncIterator[MessageInfo]:
        """Yield every message that matches, a page at a time. `error` matches as a substring."""
        args = requests.scan(queue, state, group, key, tenant, headers, error, bodies)
        while True:
            page = await self._request("scan", args)
            for message in infos(page, queue):
                yield message
            if page.get("cursor") is None:
                return
            args["cursor"] = page["cursor"]

    async def get(
        self, queue: str, id: int | None = None, *, key: str | None = None, wait: Duration = 0
    ) -> MessageInfo:
        """Read one message and its `state`, or raise `NotFound`.

        With `wait`, return a kept message as soon as it is done or dead, or else as it is after that long.
        """
        for args in requests.gets(queue, id, key, wait):
            message = found(await self._request("get", args), queue)
            if message.state in ENDED:
                break
        return message

    async def insert(
        self,
        queue: str,
        offset: int,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        headers: Mapping[str, str] | None = None,
    ) -> int:
        """Store a message as ready message number `offset`, from 0, and return its id."""
        args = requests.put(queue, body, json, {"headers": headers}) | {"offset": offset}
        return int((await self._request("insert", args))["ids"][0])

    async def remove(self, queue: str, offset: int, max: int = 1) -> list[MessageInfo]:
        """Remove ready messages from number `offset` on, and return them."""
        return infos(await self._request("remove", to_wire(queue=queue, offset=offset, max=max)), queue)

    async def purge(self, queue: str, state: Purgeable, *, ids: Iterable[int] | None = None) -> int:
        """Drop all in that state, or those `ids`, and return how many. "all" spares leased and done ones."""
        return int((await self._request("purge", requests.purge(queue, state, ids)))["count"])

    async def redrive(self, queue: str, ids: Iterable[int] | None = None, *, all: bool = False) -> int:
        """Make those dead messages, or `all`, ready again, and return how many."""
        return int((await self._request("redrive", requests.redrive(queue, ids, all)))["count"])

    @overload
    async def configure(self, queue: str, **settings: Unpack[QueueSettings]) -> dict[str, Any]: ...
    @overload
    async def configure(
        self,
        queue: str,
        *,
        tenant: str,
        reset: bool = False,
        lift_hold: bool = False,
        **settings: Unpack[TenantSettings],
    ) -> dict[str, Any]: ...
    async def configure(
        self,
        queue: str,
        *,
        reset: bool = False,
        lift_hold: bool = False,
        **settings: Any,
    ) -> dict[str, Any]:
        """Change these settings, and return all of them under the protocol's names and units.

        With `tenant` they are that tenant's. `reset` first drops those it has, and `lift_hold` ends its hold.
        """
        args = requests.configure(queue, reset, lift_hold, settings)
        return dict((await self._request("configure", args))["settings"])

    async def delete(self, queue: str) -> int:
        """Drop the queue, its settings and its messages, and return how many those were."""
        return int((await self._request("delete", {"queue": queue}))["count"])

    async def stats(self, queue: str | None = None) -> dict[str, Any]:
        """The counts of one queue, or of the whole daemon."""
        return await self._request("stats", to_wire(queue=queue))

    async def queues(self, prefix: str | None = None) -> list[dict[str, Any]]:
        """Every queue, by name: its `name` and its stats."""
        listed: list[Args] = []
        while page := (await self._request("queues", requests.queues(prefix, listed)))["queues"]:
            listed += page
        return listed

    async def tenants(
        self, queue: str, *, order: TenantOrder = "name", after: str | None = None, max: int | None = None
    ) -> list[dict[str, Any]]:
        """The queue's tenants, each with its `name`, its counts and what holds it back.

        By name it lists all that follow `after`, or the first `max` of them. With `order="ready"` it lists
        the deepest `max`: 100 by default, and no more than the daemon's limit `messages`.
        """
        listed: list[Args] = []
        for args in requests.tenants(queue, order, after, max, listed):
            listed += (await self._request("tenants", args))["tenants"]
        return listed

    async def length(self, queue: str) -> int:
        """How many messages are ready. Those in other states are in `stats`."""
        return int((await self.stats(queue))["ready"])

    async def compact(self) -> int:
        """Reclaim disk space now, and return how many bytes. The daemon also does so by itself."""
        return int((await self._request("compact", {}))["reclaimed_bytes"])

    async def hello(self) -> dict[str, Any]:
        """What the daemon says now: its `limits`, `log_id` and `features`, `token_name` and `rights`."""
        return await self._request("hello", self._settings.hello)

    async def ping(self) -> None:
        """Return once a daemon has answered."""
        await self._request("ping", {})

    async def close(self) -> None:
        """Release what `consume` has not handed out, end other tasks' waits, and disconnect."""
        await self._release_unread()
        self._keeper.stop()
        self._pool.close()
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._settings}>"
