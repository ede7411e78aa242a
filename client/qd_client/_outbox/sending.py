"""Puts the rows of one claim, so that each is stored once and none holds up another.

A sender may die between its put and its delete, and the next cannot tell. So each row has a request of its
own, whose `once` is stored in the row: qd answers a repeat as it did the first, whatever became of the
message. When qd has forgotten that, the message's key still stands guard.
"""

import logging
from collections.abc import Callable, Sequence

from qd_client import (
    BadRequest,
    Busy,
    DiskFull,
    FlowCancelled,
    Forbidden,
    NotFound,
    QdError,
    QueueFull,
    TooLarge,
)
from qd_client._outbox.rows import Claim, Row, now_ms
from qd_client._requests import Args

RequestEach = Callable[[str, Sequence[Args]], Sequence[Args | QdError]]
"""Sends the requests in order without waiting for replies, so that they share qd's commits."""
LOGGER = "qd_client.outbox"

_log = logging.getLogger(LOGGER)
_OF_THE_ROW = (BadRequest, TooLarge, NotFound, FlowCancelled, QueueFull, Forbidden, Busy)
_CLAIM_BYTES = 1 << 20  # On SQLite the application's writers wait for the upload.
_SURELY_REMEMBERED_MS = 60_000
_LONGEST_PARKING_S = 60
_ERROR_CHARS = 1000


class Sending:
    """Any error that is not of a row is an outage, which delays no row beyond its end."""

    def __init__(self, claim: Claim, request_each: RequestEach) -> None:
        self._claim, self._request_each, self._now_ms = claim, request_each, now_ms()
        self._stored: list[str] = []
        self._outage: QdError | None = None
        count = _how_many_fit(claim.rows)
        self._rows = claim.rows[:count]
        self.untried = [row.token for row in claim.rows[count:]]
        """The tokens that are left for the next claim."""

    def run(self) -> QdError | None:
        """Delete the rows that qd has, park those that it refuses, and return any outage that left others."""
        puts = self._puts(self._not_in_history())
        for row, answer in zip(puts, self._request_each("put", list(puts.values())), strict=True):
            self._settle(row, answer)
        if self._stored:
            self._claim.delete(self._stored)
        return self._outage

    def _not_in_history(self) -> list[Row]:
        """A message that is dead or cancelled has let go of its key, but may be kept."""
        old = [row for row in self._rows if self._now_ms - row.added_at_ms > _SURELY_REMEMBERED_MS]
        answers = self._request_each("get", [{"queue": row.queue, "key": row.token} for row in old])
        for row, answer in zip(old, answers, strict=True):
            if not isinstance(answer, QdError):
                self._stored.append(row.token)
            elif not isinstance(answer, NotFound | Forbidden | BadRequest):
                raise answer
        return [row for row in self._rows if row.token not in self._stored]

    def _puts(self, rows: Sequence[Row]) -> dict[Row, Args]:
        puts = {}
        for row in rows:
            try:
                puts[row] = row.message() | {"queue": row.queue}
            except ValueError as error:
                self._park(row, f"its request is damaged: {error!r}")
        return puts

    def _settle(self, row: Row, answer: Args | QdError) -> None:
        if not isinstance(answer, QdError):
            self._stored.append(row.token)
        elif isinstance(answer, _OF_THE_ROW):
            self._park(row, str(answer))
        else:
            self._outage = answer
            if isinstance(answer, DiskFull):
                self._count_refusal(row, str(answer), 0)

    def _park(self, row: Row, error: str) -> None:
        if not row.refusals:
            _log.error("outbox row %s for queue %r is parked, and will be tried again: %s", *row[:2], error)
        wait_s = min(2 ** min(row.refusals, 10), _LONGEST_PARKING_S)
        self._count_refusal(row, error, self._now_ms + 1000 * wait_s)

    def _count_refusal(self, row: Row, error: str, retry_at_ms: int) -> None:
        refused = row._replace(refusals=row.refusals + 1)
        self._claim.park(refused, error[:_ERROR_CHARS].replace("\0", ""), retry_at_ms)


def _how_many_fit(rows: Sequence[Row]) -> int:
    size = 0
    for count, row in enumerate(rows, 1):
        size += len(row.request)
        if size >= _CLAIM_BYTES:
            return count
    return len(rows)
