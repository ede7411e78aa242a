"""Puts the rows of one claim, so that each is stored once and none holds up another."""

import logging
from collections.abc import Callable
from contextlib import suppress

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

Request = Callable[[str, Args], Args]
LOGGER = "qd_client.outbox"

_log = logging.getLogger(LOGGER)
_OF_THE_ROW = (BadRequest, TooLarge, NotFound, FlowCancelled)
_OF_THE_QUEUE = (QueueFull, Forbidden, Busy)
_LONGEST_PARKING_S = 60
_ERROR_CHARS = 1000


class Sending:
    """Any error that is not of a row or of a queue is an outage, which counts against no row."""

    def __init__(self, claim: Claim, request: Request) -> None:
        self._claim, self._request = claim, request
        self._refused_queues: dict[str, QdError] = {}
        self.stored: list[str] = []
        """The tokens of the rows that qd has."""

    def run(self, may_be_stored: bool) -> QdError | None:
        """Delete the rows that qd has, park those that it refuses, and return any outage that left others."""
        outage = None
        try:
            for run in self._runs(may_be_stored):
                self._put(run)
        except QdError as error:
            outage = error
        if self.stored:
            self._claim.delete(self.stored)
        return outage

    def _runs(self, may_be_stored: bool) -> list[list[tuple[Row, Args]]]:
        """One for each request, in order within each queue."""
        by_queue: dict[str, list[list[tuple[Row, Args]]]] = {}
        for row in self._claim.rows:
            try:
                message = row.message()
            except ValueError as error:
                self._park(row, f"its request is damaged: {error!r}")
                continue
            runs = by_queue.setdefault(row.queue, [[]])
            if _has_own_key(row, message):
                runs += [[(row, message)], []]
            elif may_be_stored and self._is_known(row):
                self.stored.append(row.token)
            else:
                runs[-1].append((row, message))
        return [run for runs in by_queue.values() for run in runs if run]

    def _is_known(self, row: Row) -> bool:
        """A message that is dead or cancelled has let go of its key, but its history may still tell."""
        with suppress(NotFound, Forbidden, BadRequest, Busy):
            return bool(self._request("get", {"queue": row.queue, "key": row.token}))
        return False

    def _put(self, run: list[tuple[Row, Args]]) -> None:
        first, message = run[0]
        if refusal := self._refused_queues.get(first.queue):
            for row, _ in run:
                self._park(row, str(refusal))
            return
        args: Args = dict(message) if len(run) == 1 else {"messages": [it for _, it in run]}
        args["queue"] = first.queue
        if has_once := _has_own_key(first, message):
            # Its key means what the application chose. A refusal is remembered too, so the next try is new.
            args["once"] = (first.token, first.refusals + 1, first.refusals + 1)
        try:
            self._request("put", args)
        except (*_OF_THE_ROW, *_OF_THE_QUEUE, DiskFull) as error:
            if isinstance(error, DiskFull) and not has_once:
                raise
            self._retreat(run, error)
        else:
            self.stored += [row.token for row, _ in run]

    def _retreat(self, run: list[tuple[Row, Args]], refusal: QdError) -> None:
        if half := len(run) // 2:
            self._put(run[:half])
            self._put(run[half:])
            return
        row, _ = run[0]
        if isinstance(refusal, _OF_THE_QUEUE):
            self._refused_queues[row.queue] = refusal
        self._park(row, str(refusal))

    def _park(self, row: Row, error: str) -> None:
        if not row.refusals:
            _log.error("outbox row %s for queue %r is parked, and will be tried again: %s", *row[:2], error)
        wait_s = min(2 ** min(row.refusals, 10), _LONGEST_PARKING_S)
        self._claim.park(row, error[:_ERROR_CHARS].replace("\0", ""), now_ms() + 1000 * wait_s)


def _has_own_key(row: Row, message: Args) -> bool:
    return bool(message["key"] != row.token)
