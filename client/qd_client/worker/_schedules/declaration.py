"""From the options of `@worker.job` and `@worker.task` to the arguments of a `schedule` request."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from qd_client._requests import NO_JSON, Args, PutOptions
from qd_client._schedules import ScheduleOptions, schedule_args

PREFIX = "worker:"
"""Sets these names apart from those that people choose, and lets the daemon list them alone."""
JOB_TERMS = (
    *("body", "headers", "priority", "group", "tenant", "ttl_ms", "keep_ms"),
    *("max_attempts", "backoff_ms", "backoff_max_ms"),
)


class NamedSchedule(ScheduleOptions, total=False):
    schedule: str | None


class JobSchedule(NamedSchedule, total=False):
    data: Any
    queue: str


TIMING = NamedSchedule.__optional_keys__ - PutOptions.__optional_keys__
"""The options that are the schedule's own, and not its job's."""

Content = Callable[[], tuple[str, Mapping[str, Any]]]
"""Returns a job's body and its put options. It may need names that the application defines later."""


class Declaration(NamedTuple):
    name: str
    queue: str
    timing: Mapping[str, Any]
    content: Content

    def request(self) -> Args:
        body, options = self.content()
        return self._request(body, options)

    def message(self) -> Args:
        """The arguments of a `put` of its job."""
        return {term: value for term, value in self.request().items() if term in ("queue", *JOB_TERMS)}

    def _request(self, body: str, options: Mapping[str, Any]) -> Args:
        terms = {**options, **self.timing}
        known = {name: value for name, value in terms.items() if name in ScheduleOptions.__annotations__}
        request = schedule_args(self.queue, self.name, body, NO_JSON, cast(ScheduleOptions, known))
        json.dumps(request)  # What cannot reach the dispatcher fails here, with a traceback.
        return request


def is_scheduled(options: Mapping[str, Any]) -> bool:
    """`cron=None` declares nothing, so that a setting can turn a schedule off and leave its other options."""
    if options and not options.keys() & {"cron", "every"}:
        raise TypeError(f"{min(options)}= belongs to a schedule, so it needs cron= or every=")
    return options.get("cron") is not None or options.get("every") is not None


def declare(type: str, queue: str, options: Mapping[str, Any], content: Content) -> Declaration:
    """The name has neither the version nor the function's name, so that a deploy finds the same schedule."""
    name = type if options.get("schedule") is None else options["schedule"]
    if not isinstance(name, str) or not name:
        raise ValueError(f'schedule= is a name such as "nightly", not {name!r}')
    timing = {option: value for option, value in options.items() if option in TIMING}
    declaration = Declaration(PREFIX + name, queue, timing, content)
    declaration._request("", options)  # A mistake fails where it was written.
    return declaration
