"""Reading more than one reply holds."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from qd.cli.connection import limits
from qd.cli.exits import Failure
from qd.cli.messages import Message
from qd.cli.output import progress
from qd.cli.parameters import QUEUED_STATES, Rows, given
from qd_client import Client

PAGE = 1000
# Generous for what a reply tells of a message beside its body.
_FIELD_BYTES = 256
_MOST_BYTES_FOR_A_NAME = 1024  # With the counts of its queue or tenant.


def names_in_one_reply(client: Client) -> int:
    allowed = limits(client)
    return min(PAGE, allowed.messages, allowed.frame // _MOST_BYTES_FOR_A_NAME)


def by_name(client: Client, op: str, after: str | None = None, **where: Any) -> Iterator[dict[str, Any]]:
    """Every row of `queues`, `tenants` or `flows`."""
    most = names_in_one_reply(client)
    while page := client.call(op, **given(after=after, **where), max=most)[op]:
        yield from page
        after = page[-1]["name"]


def by_cursor(client: Client, op: str, **where: Any) -> Iterator[dict[str, Any]]:
    """Every row of `schedules` or of `subscriptions`."""
    return _to_the_last_cursor(client, op, op, {"max": names_in_one_reply(client)} | where)


def members(client: Client, flow: str, state: str | None = None, page: int = PAGE) -> Iterator[Message]:
    """Those of a flow by id, without their bodies."""
    args = {"name": flow, "state": state, "max": min(page, limits(client).messages)}
    return _to_the_last_cursor(client, "flow", "messages", args)


def _to_the_last_cursor(
    client: Client, op: str, field: str, args: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    cursor = None
    while True:
        result = client.call(op, **given(**args, cursor=cursor))
        yield from result[field]
        if (cursor := result.get("cursor")) is None:
            return


class Pages:
    """Reads one queue in requests that stay within the daemon's limits."""

    def __init__(self, client: Client, queue: str) -> None:
        self._client, self._queue = client, queue
        self.with_group_places = False
        """Whether scans ask for each message's `group_place`."""
        allowed = limits(client)
        self._frame_bytes = allowed.frame
        self.size = min(PAGE, allowed.messages)
        """The most messages that one request asks for."""

    def counts(self) -> dict[str, int]:
        """The queue's stats, where each state has its count under its own name."""
        not_in_older_daemons = dict.fromkeys(("done", "pending", "schedules", "subscriptions"), 0)
        stats = not_in_older_daemons | self._client.call("stats", queue=self._queue)
        return stats | {"waiting": stats["pending"]}

    def rows_in_one_reply(self, counts: dict[str, int]) -> int:
        """Where the messages are up to twice the queue's average size."""
        average = counts["bytes"] // max(sum(counts[state] for state in QUEUED_STATES), 1) + _FIELD_BYTES
        return max(min(self.size, self._frame_bytes // (2 * average)), 1)

    def rows_present(self, state: str, rows: Rows) -> int:
        return min(rows.size, max(self.counts()[state] - rows.offset, 0))

    def peek(self, state: str, offset: int, most: int) -> list[Message]:
        where = {"queue": self._queue, "state": state, "offset": offset}
        page: list[Message] = self._client.call("peek", **where, max=min(most, self.size))["messages"]
        return page

    def by_row(self, state: str, rows: Rows) -> Iterator[Message]:
        """The messages in these rows, each with its `row` and `state`."""
        offset, last_id = rows.offset, None
        end = offset + self.rows_present(state, rows)
        with progress("Reading", end - offset, prints=True) as advance:
            while offset < end:
                page = self.peek(state, offset, end - offset)
                if last_id is not None and [it["id"] for it in self.peek(state, offset - 1, 1)] != [last_id]:
                    raise Failure(
                        f"the rows of {self._queue} moved while they were read; 'qd pause' holds them still"
                    )
                if not page:
                    return
                for row, message in enumerate(page, start=offset + 1):
                    yield {"row": row, "state": state} | message
                offset, last_id = offset + len(page), page[-1]["id"]
                advance(len(page))

    def scan(
        self, state: str | None, match: dict[str, Any] | None = None, *, bodies: bool = False
    ) -> Iterator[Message]:
        """At least the messages that match throughout: by id, or for "dead" in the order of death."""
        cursor = None
        while True:
            where = given(queue=self._queue, state=state, match=match or None, cursor=cursor)
            where |= given(group_places=self.with_group_places or None)
            result = self._client.call("scan", **where, max=self.size, bodies=bodies)
            yield from result["messages"]
            if (cursor := result.get("cursor")) is None:
                return

    def scan_present(self, state: str | None, *, bodies: bool = False) -> Iterator[Message]:
        """A scan that ends however fast newcomers arrive, since they sort after all that are there now."""
        counts = self.counts()
        present = counts["dead"] if state == "dead" else sum(counts[name] for name in QUEUED_STATES)
        if state == "done":  # Those that are queued now may end meanwhile, and sort among the done.
            present += counts["done"]
        return islice(self.scan(state, bodies=bodies), present)
