"""A queue's feeds, which are its schedules and subscriptions, as lines of an export.

A line is a row of their listing in JSON, or the arguments that make one.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from qd.cli.connection import limits
from qd.cli.lines import Setup
from qd.cli.output import counted, print_json
from qd.cli.parameters import given
from qd.cli.reading import by_cursor
from qd.errors import Refusal
from qd.ops import jsonform
from qd_client import Client

if TYPE_CHECKING:
    from qd.ops.operation import Operation

FEEDS = ("schedule", "subscription")
"""In the plural, each is the name of its listing and of its count."""

_NO_ARGUMENTS = ("queue", "paused", "next_at_ms", "last_at_ms", "last_id", "skipped_total")


def with_feeds(messages: int, feeds: Mapping[str, int], last: str = " and ") -> str:
    """As in "3 messages, 1 schedule and 2 subscriptions"."""
    *rest, final = counted(messages), *(counted(n, it) for it in FEEDS if (n := feeds.get(f"{it}s")))
    return f"{', '.join(rest)}{last}{final}" if rest else final


def print_feeds(client: Client, queue: str, feeds: Iterable[str]) -> list[str]:
    """Returns the names of the schedules that are left out, since their body is damaged on disk."""
    damaged = []
    for feed in feeds:
        for row in by_cursor(client, f"{feed}s", queue=queue):
            if row.get("damaged"):
                damaged.append(row["name"])
            else:
                print_json(jsonform.to_record(row))
    return damaged


class Importer:
    def __init__(self, client: Client, queue: str) -> None:
        self._client, self._queue = client, queue
        self._source: str | None = None
        self.counts = Counter[str]()

    def setup_of(self, record: dict[str, Any]) -> Setup | None:
        """None if the line is a message. Raises ValueError."""
        is_subscription = "when_full" in record or ("topic" in record and record.keys() <= {"queue", "topic"})
        if jsonform.is_message(record) or not (is_subscription or "cron" in record or "every_ms" in record):
            return None
        self._check_source(record.get("queue"))
        fields = jsonform.from_record(record)
        arguments = {name: value for name, value in fields.items() if name not in _NO_ARGUMENTS}
        if is_subscription:
            self.counts["subscriptions"] += 1
            return self._checked("subscribe", arguments)
        self.counts["schedules"] += 1
        return self._setup_of_schedule(fields, arguments)

    def _check_source(self, queue: Any) -> None:
        """A listing of the whole daemon must not end up in one queue."""
        self._source = self._source or queue
        if queue not in (None, self._source):
            raise ValueError(f"this is of {queue}, and an earlier line of {self._source}: import each apart")

    def _setup_of_schedule(self, fields: dict[str, Any], arguments: dict[str, Any]) -> Setup:
        if fields.get("damaged"):
            raise ValueError("this schedule's body was damaged on disk")
        if "body" not in fields:
            raise ValueError(
                'a schedule needs a "body", which may be ""; a listing has it if its token may consume'
            )
        if not isinstance(paused := fields.get("paused", False), bool):
            raise ValueError('"paused" must be true or false')
        origin = given(next_at_ms=fields.get("next_at_ms"), paused=paused)
        schedule = self._checked("schedule", {"origin": origin} | arguments)

        def setup() -> None:
            schedule()
            if paused:  # `origin` does not apply where the queue has this timing already.
                self._client.call("pause_schedule", queue=self._queue, name=arguments["name"], paused=True)

        return setup

    def _checked(self, op: str, arguments: dict[str, Any]) -> Setup:
        """By the daemon's own rules, but here: these operations cannot be rehearsed in an `atomic`."""
        arguments = arguments | {"queue": self._queue}
        try:
            self._operations[op].check(dict(arguments))
        except Refusal as refusal:
            raise ValueError(refusal.error["message"]) from None
        return partial(self._client.call, op, **arguments)

    @cached_property
    def _operations(self) -> "dict[str, Operation]":
        from qd.ops.table import operations  # It is slow to import.

        return operations(limits(self._client))
