"""The methods for schedules, of `Client` and of `AsyncClient`."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from . import _requests as requests
from ._info import moment, optional_moment
from ._listings import list_all, list_all_async
from ._requests import NO_JSON, Args, Body, Duration, Moment, to_wire

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo


class ScheduleOptions(TypedDict, total=False):
    cron: str | None
    every: Duration | None
    tz: "str | ZoneInfo | None"
    start_at: Moment | None
    missed: Literal["once", "skip"] | None
    overlap: Literal["allow", "skip"] | None
    headers: Mapping[str, str] | None
    priority: int | None
    group: str | None
    tenant: str | None
    ttl: Duration | None
    keep: Duration | None
    max_attempts: int | None
    backoff: Duration | None
    backoff_max: Duration | None


def _zone_name(tz: object) -> str | None:
    if tz is None or isinstance(tz, str):
        return tz
    name = "UTC" if tz is UTC else getattr(tz, "key", None)
    if not isinstance(name, str):
        raise TypeError(f'tz= is a name such as "Europe/Berlin", or a ZoneInfo made from one, not {tz!r}')
    return name


def schedule_args(queue: str, name: str, body: Body | None, json: Any, options: ScheduleOptions) -> Args:
    requests.refuse_unknown(options, ScheduleOptions, "schedule")
    if (options.get("cron") is None) == (options.get("every") is None):
        raise TypeError("give either cron= or every=")
    content = "" if body is None and json is NO_JSON else requests.content("body", body, json)
    terms = {**options, "tz": _zone_name(options.get("tz"))}
    return {"queue": queue, "name": name, "body": content} | to_wire(**terms)


class Schedules:
    _request: Callable[..., Args]

    def schedule(
        self,
        queue: str,
        name: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        **options: Unpack[ScheduleOptions],
    ) -> list[datetime]:
        """Have the daemon put this message at each time of `cron`, or `every` so long. Returns the next five.

        It creates or replaces by queue and name. With the same timing, the next time and a pause stay.
        """
        result = self._request("schedule", schedule_args(queue, name, body, json, options))
        return list(map(moment, result["upcoming"]))

    def unschedule(self, queue: str, name: str) -> bool:
        """Remove a schedule, but not the messages that it has put. False if there was none."""
        return bool(self._request("unschedule", {"queue": queue, "name": name})["removed"])

    def trigger(self, queue: str, name: str) -> int:
        """Fire a schedule now, even a paused one, and return the message's id. Its next time stays."""
        return int(self._request("trigger", {"queue": queue, "name": name})["ids"][0])

    def pause_schedule(self, queue: str, name: str, paused: bool = True) -> datetime | None:
        """Stop a schedule or, with False, resume it. Returns its next time. Those in a pause are skipped."""
        result = self._request("pause_schedule", {"queue": queue, "name": name, "paused": paused})
        return optional_moment(result["next_at_ms"])

    def schedules(
        self, queue: str | None = None, *, prefix: str | None = None, bodies: bool = True
    ) -> list[dict[str, Any]]:
        """Every schedule whose name begins with `prefix`, under the protocol's names and units."""
        return list_all(
            self._request, "schedules", to_wire(queue=queue, prefix=prefix or None, bodies=bodies)
        )


class AsyncSchedules:
    _request: Callable[..., Awaitable[Args]]

    async def schedule(
        self,
        queue: str,
        name: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        **options: Unpack[ScheduleOptions],
    ) -> list[datetime]:
        """Have the daemon put this message at each time of `cron`, or `every` so long. Returns the next five.

        It creates or replaces by queue and name. With the same timing, the next time and a pause stay.
        """
        result = await self._request("schedule", schedule_args(queue, name, body, json, options))
        return list(map(moment, result["upcoming"]))

    async def unschedule(self, queue: str, name: str) -> bool:
        """Remove a schedule, but not the messages that it has put. False if there was none."""
        return bool((await self._request("unschedule", {"queue": queue, "name": name}))["removed"])

    async def trigger(self, queue: str, name: str) -> int:
        """Fire a schedule now, even a paused one, and return the message's id. Its next time stays."""
        return int((await self._request("trigger", {"queue": queue, "name": name}))["ids"][0])

    async def pause_schedule(self, queue: str, name: str, paused: bool = True) -> datetime | None:
        """Stop a schedule or, with False, resume it. Returns its next time. Those in a pause are skipped."""
        result = await self._request("pause_schedule", {"queue": queue, "name": name, "paused": paused})
        return optional_moment(result["next_at_ms"])

    async def schedules(
        self, queue: str | None = None, *, prefix: str | None = None, bodies: bool = True
    ) -> list[dict[str, Any]]:
        """Every schedule whose name begins with `prefix`, under the protocol's names and units."""
        args = to_wire(queue=queue, prefix=prefix or None, bodies=bodies)
        return await list_all_async(self._request, "schedules", args)
