"""When rows are sent: by their own process right after its commit, and else by a relay that polls."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from qd_client import QdError, _tracing
from qd_client._outbox.rows import Row, Table, now_ms
from qd_client._outbox.sending import LOGGER, RequestEach, Sending

TIMEOUT_S = 3
"""Of an outbox's client, which also never retries. A claim on SQLite stops other writers, who wait 5 s."""
POLL_S = 1.0

_log = logging.getLogger(LOGGER)
_BATCH = 100
_LEFT_TO_RELAYS_S = 5


class Stopping(Protocol):
    """As a `threading.Event`."""

    def is_set(self) -> bool: ...

    def wait(self, timeout: float, /) -> bool: ...


class Sender:
    """Threads may share one."""

    def __init__(self, request_each: RequestEach, sleep: Callable[[float], object] = time.sleep) -> None:
        self._request_each, self._sleep = request_each, sleep
        self._away_at = -math.inf
        self._batch = _BATCH
        """Fewer after large rows, of which a claim would read many and send few."""

    def send_committed(self, table: Table, tokens: Sequence[str]) -> None:
        """Never raises, since the transaction stands and a relay will do the rest.

        Only what the table holds is sent, so `tokens` may include rows that were rolled back.
        """
        if time.monotonic() < self._away_at + _LEFT_TO_RELAYS_S:
            return  # Or every web request would wait for a frozen daemon.
        if self._away_at > -math.inf:
            self._away_at = time.monotonic()  # One is enough to find out whether it is back.
        try:
            while tokens:
                batch = tokens[: self._batch]
                with _tracing.quiet():  # Each row has had its span.
                    _, untried = self._send(table, now_ms(), batch)
                if tokens := [*untried, *tokens[len(batch) :]]:
                    self._sleep(table.pause_s())
        except Exception as error:
            _log.warning("the outbox of %s keeps its jobs for a relay: %s", table.name, error)

    def send_due(self, table: Table) -> int:
        """Claim one batch, and return how many rows it had. Raises in an outage of either side."""
        with _tracing.quiet():
            if not table.has_due(now_ms()):
                return 0
            rows, _ = self._send(table, now_ms())
            # So many may be parked that the first are due again before the last have been tried.
            if rows and all(row.refusals for row in rows) and table.has_due(0):
                self._sleep(table.pause_s())
                self._send(table, 0)
            return len(rows)

    def _send(
        self, table: Table, due_at_ms: int, tokens: Sequence[str] | None = None
    ) -> tuple[Sequence[Row], list[str]]:
        """Return the rows that were claimed, and the tokens of those that are left for the next claim."""
        try:
            (pong,) = self._request_each("ping", [{}])  # Wait for a frozen daemon without holding a lock.
            if isinstance(pong, QdError):
                raise pong
            with table.claim(due_at_ms, len(tokens) if tokens else self._batch, tokens) as claim:
                sending = Sending(claim, self._request_each)
                outage = sending.run()
            if outage:
                raise outage
        except QdError:
            self._away_at = time.monotonic()
            raise
        self._away_at = -math.inf
        fitted = len(claim.rows) - len(sending.untried) if sending.untried else self._batch
        self._batch = min(2 * fitted, _BATCH)
        return claim.rows, sending.untried


class Relay:
    """Sends what others have left in one table. Any number may run at once."""

    def __init__(self, sender: Sender, table: Table) -> None:
        self._sender, self._table = sender, table
        self.trouble: str | None = None

    def drain(self, stopping: Stopping) -> None:
        """Return once no row is left to claim. Raises in an outage of either side."""
        while self._sender.send_due(self._table) and not stopping.wait(self._table.pause_s()):
            pass

    def run(self, stopping: Stopping) -> None:
        """Sits out any outage. It polls, since a notification would not pass a connection pooler."""
        logged: set[type] = set()
        while not stopping.is_set():
            try:
                count = self._sender.send_due(self._table)
            except Exception as error:
                if type(error) not in logged:
                    _log.warning("cannot relay the outbox of %s, still trying: %s", self._table.name, error)
                logged.add(type(error))
                count, self.trouble = 0, str(error)
            else:
                if logged:
                    _log.info("relaying the outbox of %s again", self._table.name)
                logged.clear()
                self.trouble = None
            stopping.wait(self._table.pause_s() if count else POLL_S)
