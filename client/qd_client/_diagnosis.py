"""The methods that find out what is wrong and act on a search, of `Client` and of `AsyncClient`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from . import _requests as requests
from ._listings import PER_PAGE, pages, pages_async
from ._requests import Args, State, to_wire

OnScanned = Callable[[int], object] | None
"""Told after each page how many more messages the daemon has looked at."""

# The daemon serves nobody else during a step, which is atomic.
IDS_PER_STEP = 500


class Match(TypedDict, total=False):
    cause: str | None
    error_text: str | None
    error_words: str | None
    error: str | None
    text: str | None
    key: str | None
    group: str | None
    tenant: str | None
    headers: Mapping[str, str] | None


def _search(queue: str, state: State, match: Match) -> Args:
    requests.refuse_unknown(match, Match, "search")
    return to_wire(queue=queue, state=state, match=to_wire(**match) or None)


def _require_condition(match: Match, op: str) -> None:
    """A variable that was left empty must not mean every message. The empty cause is that of no error."""
    if not any(match.values()) and match.get("cause") is None:
        raise ValueError(f"{op}_matching needs a condition; for every message, use {op}")


def _told(page: Args, on_scanned: OnScanned) -> Args:
    if on_scanned:
        on_scanned(page["scanned"])
    return page


def _add_up(causes: dict[str, Args], page: Args) -> None:
    """Pages come in the order of death, so the later one has the last time and the sample."""
    for later in page["errors"]:
        if earlier := causes.get(later["cause"]):
            later["count"] += earlier["count"]
            later["first_at_ms"] = earlier["first_at_ms"]
        causes[later["cause"]] = later


def _largest_first(causes: dict[str, Args]) -> list[Args]:
    return sorted(causes.values(), key=lambda it: (-it["count"], it["cause"]))


def _more_clients(queue: str | None, listed: list[Args]) -> Args:
    return to_wire(queue=queue, after=listed[-1]["name"] if listed else None, max=PER_PAGE)


def _more_events(queue: str | None, most: int, listed: list[Args]) -> Args:
    before = listed[-1]["number"] if listed else None
    return to_wire(queue=queue, before=before, max=min(most - len(listed), PER_PAGE))


class Diagnosis:
    _request: Callable[..., Args]

    def attention(self, queue: str | None = None, *, max: int | None = None) -> dict[str, Any]:
        """What is wrong: `findings`, the worst `max` of each kind, and the `counts` of each kind."""
        return self._request("attention", to_wire(queue=queue, max=max))

    def activity(self, queue: str | None = None) -> dict[str, Any]:
        """The last hour, as `points` that are `step_ms` apart, oldest first."""
        return self._request("activity", to_wire(queue=queue))

    def errors(self, queue: str, *, on_scanned: OnScanned = None) -> list[dict[str, Any]]:
        """The causes of the queue's dead letters, largest first, each with its `count` and a sample."""
        causes: dict[str, Args] = {}
        for page in pages(self._request, "errors", {"queue": queue}, per_page=None):
            _add_up(causes, _told(page, on_scanned))
        return _largest_first(causes)

    def search(
        self, queue: str, state: State, *, on_scanned: OnScanned = None, **match: Unpack[Match]
    ) -> Iterator[list[int]]:
        """Yield the ids of the matches, in lists that each fit one `redrive` or `purge`."""
        for page in pages(self._request, "search", _search(queue, state, match), IDS_PER_STEP):
            if ids := _told(page, on_scanned)["ids"]:
                yield ids

    def redrive_matching(self, queue: str, *, on_scanned: OnScanned = None, **match: Unpack[Match]) -> int:
        """Redrive each dead letter that matches, once and in the order of death, and return how many."""
        _require_condition(match, "redrive")
        count = 0
        for ids in self.search(queue, "dead", on_scanned=on_scanned, **match):
            count += self._request("redrive", {"queue": queue, "ids": ids})["count"]
        return count

    def purge_matching(
        self, queue: str, state: State, *, on_scanned: OnScanned = None, **match: Unpack[Match]
    ) -> int:
        """Drop the messages in that state that match, and return how many."""
        _require_condition(match, "purge")
        count = 0
        for ids in self.search(queue, state, on_scanned=on_scanned, **match):
            count += self._request("purge", {"queue": queue, "state": state, "ids": ids})["count"]
        return count

    def clients(self, queue: str | None = None) -> list[dict[str, Any]]:
        """Who is connected, by `name`, with the `queues` in which each holds or waits for messages."""
        listed: list[Args] = []
        while page := self._request("clients", _more_clients(queue, listed))["clients"]:
            listed += page
        return listed

    def audit(self, queue: str | None = None, *, max: int = 100) -> list[dict[str, Any]]:
        """The latest events of the audit trail, newest first."""
        listed: list[Args] = []
        while len(listed) < max:
            if not (page := self._request("audit", _more_events(queue, max, listed))["events"]):
                break
            listed += page
        return listed


class AsyncDiagnosis:
    _request: Callable[..., Awaitable[Args]]

    async def attention(self, queue: str | None = None, *, max: int | None = None) -> dict[str, Any]:
        """What is wrong: `findings`, the worst `max` of each kind, and the `counts` of each kind."""
        return await self._request("attention", to_wire(queue=queue, max=max))

    async def activity(self, queue: str | None = None) -> dict[str, Any]:
        """The last hour, as `points` that are `step_ms` apart, oldest first."""
        return await self._request("activity", to_wire(queue=queue))

    async def errors(self, queue: str, *, on_scanned: OnScanned = None) -> list[dict[str, Any]]:
        """The causes of the queue's dead letters, largest first, each with its `count` and a sample."""
        causes: dict[str, Args] = {}
        async for page in pages_async(self._request, "errors", {"queue": queue}, per_page=None):
            _add_up(causes, _told(page, on_scanned))
        return _largest_first(causes)

    async def search(
        self, queue: str, state: State, *, on_scanned: OnScanned = None, **match: Unpack[Match]
    ) -> AsyncIterator[list[int]]:
        """Yield the ids of the matches, in lists that each fit one `redrive` or `purge`."""
        async for page in pages_async(self._request, "search", _search(queue, state, match), IDS_PER_STEP):
            if ids := _told(page, on_scanned)["ids"]:
                yield ids

    async def redrive_matching(
        self, queue: str, *, on_scanned: OnScanned = None, **match: Unpack[Match]
    ) -> int:
        """Redrive each dead letter that matches, once and in the order of death, and return how many."""
        _require_condition(match, "redrive")
        count = 0
        async for ids in self.search(queue, "dead", on_scanned=on_scanned, **match):
            count += (await self._request("redrive", {"queue": queue, "ids": ids}))["count"]
        return count

    async def purge_matching(
        self, queue: str, state: State, *, on_scanned: OnScanned = None, **match: Unpack[Match]
    ) -> int:
        """Drop the messages in that state that match, and return how many."""
        _require_condition(match, "purge")
        count = 0
        async for ids in self.search(queue, state, on_scanned=on_scanned, **match):
            count += (await self._request("purge", {"queue": queue, "state": state, "ids": ids}))["count"]
        return count

    async def clients(self, queue: str | None = None) -> list[dict[str, Any]]:
        """Who is connected, by `name`, with the `queues` in which each holds or waits for messages."""
        listed: list[Args] = []
        while page := (await self._request("clients", _more_clients(queue, listed)))["clients"]:
            listed += page
        return listed

    async def audit(self, queue: str | None = None, *, max: int = 100) -> list[dict[str, Any]]:
        """The latest events of the audit trail, newest first."""
        listed: list[Args] = []
        while len(listed) < max:
            if not (page := (await self._request("audit", _more_events(queue, max, listed)))["events"]):
                break
            listed += page
        return listed
