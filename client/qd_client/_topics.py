"""The methods for topics, of `Client` and of `AsyncClient`."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, NamedTuple, Unpack

from . import _requests as requests
from ._listings import list_all, list_all_async
from ._requests import NO_JSON, Args, Body, MessageOptions, NewMessage, to_wire

WhenFull = Literal["refuse", "skip"]


class Published(NamedTuple):
    """Where a publish went. It names only the queues that the token may monitor."""

    queues: dict[str, list[int]]
    """The ids of each queue's copies. Where a key was held, the id is the holder's."""
    skipped: list[str]
    """The queues that were full, and went without."""


def published(result: Args | None) -> Published:
    return Published(result["queues"], result["skipped"]) if result else Published({}, [])


class Topics:
    _request: Callable[..., Args]

    def publish(
        self,
        topic: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> Published:
        """Put a copy into every subscribed queue, or into none. With `must`, no subscriber is `NotFound`."""
        return published(self._request("publish", requests.publish(topic, body, json, must, options)))

    def publish_many(
        self,
        topic: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> Published:
        """Publish all of the messages in order, or none. They are given as to `put_many`."""
        args = requests.publish_many(topic, bodies, json, messages, must, options)
        return published(self._request("publish", args) if args else None)

    def subscribe(self, queue: str, topic: str, *, when_full: WhenFull = "refuse") -> None:
        """Have the queue get what is published from now on. In `topic`, `*` is a word and `#` any number."""
        self._request("subscribe", {"queue": queue, "topic": topic, "when_full": when_full})

    def unsubscribe(self, queue: str, topic: str) -> bool:
        """End the subscription with just that pattern. False if there was none."""
        return bool(self._request("unsubscribe", {"queue": queue, "topic": topic})["removed"])

    def subscriptions(self, queue: str | None = None) -> list[dict[str, Any]]:
        """Every subscription: its `queue`, `topic`, `when_full` and `skipped_total`."""
        return list_all(self._request, "subscriptions", to_wire(queue=queue))


class AsyncTopics:
    _request: Callable[..., Awaitable[Args]]

    async def publish(
        self,
        topic: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> Published:
        """Put a copy into every subscribed queue, or into none. With `must`, no subscriber is `NotFound`."""
        return published(await self._request("publish", requests.publish(topic, body, json, must, options)))

    async def publish_many(
        self,
        topic: str,
        bodies: Iterable[Body] | None = None,
        *,
        json: Iterable[Any] | None = None,
        messages: Iterable[NewMessage] | None = None,
        must: bool = True,
        **options: Unpack[MessageOptions],
    ) -> Published:
        """Publish all of the messages in order, or none. They are given as to `put_many`."""
        args = requests.publish_many(topic, bodies, json, messages, must, options)
        return published(await self._request("publish", args) if args else None)

    async def subscribe(self, queue: str, topic: str, *, when_full: WhenFull = "refuse") -> None:
        """Have the queue get what is published from now on. In `topic`, `*` is a word and `#` any number."""
        await self._request("subscribe", {"queue": queue, "topic": topic, "when_full": when_full})

    async def unsubscribe(self, queue: str, topic: str) -> bool:
        """End the subscription with just that pattern. False if there was none."""
        return bool((await self._request("unsubscribe", {"queue": queue, "topic": topic}))["removed"])

    async def subscriptions(self, queue: str | None = None) -> list[dict[str, Any]]:
        """Every subscription: its `queue`, `topic`, `when_full` and `skipped_total`."""
        return await list_all_async(self._request, "subscriptions", to_wire(queue=queue))
