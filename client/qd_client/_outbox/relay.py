"""When rows are sent: by their own process right after its commit, and else by a relay that polls."""

import logging
import math
import threading
import time
from collections.abc import Sequence

from qd_client import QdError
from qd_client._outbox.rows import Table, now_ms
from qd_client._outbox.sending import LOGGER, Request, Sending

TIMEOUT_S = 3
"""Of an outbox's client, which also never retries. A claim on SQLite stops other writers, who wait 5 s."""
POLL_S = 1.0

_log = logging.getLogger(LOGGER)
_BATCH = 100
_LEFT_TO_RELAYS_S = 5


class Sender:
    """Threads may share one."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._away_at = -math.inf
        self._has_answered = False

    def send_committed(self, table: Table, tokens: Sequence[str]) -> None:
        """Never raises, since the transaction stands and a relay will do the rest.

        Only what the table holds is sent, so `tokens` may include rows that were rolled back.
        """
        if time.monotonic() < self._away_at + _LEFT_TO_RELAYS_S:
            return  # Or every web request would wait for a frozen daemon.
        try:
            for start in range(0, len(tokens), _BATCH):
                self._send(table, tokens[start : start + _BATCH])
        except Exception as error:
            _log.warning("the outbox of %s keeps its jobs for a relay: %s", table.name, error)

    def send_due(self, table: Table) -> int:
        """Send one batch, and return how many rows it had. Raises in an outage of either side."""
        return self._send(table, None) if table.has_due(now_ms()) else 0

    def _send(self, table: Table, tokens: Sequence[str] | None) -> int:
        try:
            if not self._has_answered:
                self._request("ping", {})  # Wait for it without holding a lock.
                self._has_answered = True
            with table.claim(now_ms(), _BATCH, tokens) as claim:
                count = len(claim.rows)
                outage = Sending(claim, self._request).run(may_be_stored=tokens is None)
            if outage:
                raise outage
        except QdError:
            self._away_at, self._has_answered = time.monotonic(), False
            raise
        self._away_at = -math.inf
        return count


class Relay:
    """Sends what others have left in one table. Any number may run at once."""

    def __init__(self, sender: Sender, table: Table) -> None:
        self._sender, self._table = sender, table
        self.trouble: str | None = None

    def drain(self, stopping: threading.Event) -> None:
        """Return once no row is left to claim. Raises in an outage of either side."""
        while self._sender.send_due(self._table) and not stopping.wait(self._table.pause_s()):
            pass

    def run(self, stopping: threading.Event) -> None:
        """Sits out any outage. It polls, since a notification would not pass a connection pooler."""
        while not stopping.is_set():
            try:
                self.drain(stopping)
            except Exception as error:
                if self.trouble is None:
                    _log.warning("cannot relay the outbox of %s, still trying: %s", self._table.name, error)
                self.trouble = str(error)
            else:
                if self.trouble is not None:
                    _log.info("relaying the outbox of %s again", self._table.name)
                self.trouble = None
            stopping.wait(POLL_S)
