"""Waits that sit out outages themselves, since the client's own retries could pass the timeout. No I/O."""

import math
import time

from ._errors import Busy, NotLeader, OutcomeUnknown, QdError, Unreachable
from ._requests import POLL_S, Duration, seconds

OUTAGES = (Unreachable, OutcomeUnknown, NotLeader, Busy)
PAUSE_S = 0.2  # between tries in an outage


class Patience:
    """One such wait. `lack` begins the text of its `TimeoutError`."""

    def __init__(self, timeout: Duration | None, retry_for_s: float, lack: str) -> None:
        self._timeout_s = math.inf if timeout is None else seconds(timeout)
        if not self._timeout_s >= 0:
            raise ValueError(f"timeout must be 0 or more, not {timeout!r}")
        self._retry_for_s, self._lack = retry_for_s, lack
        self._deadline = time.monotonic() + self._timeout_s
        self._away_since = math.inf

    def next_wait_s(self) -> float:
        # After an outage it does not wait, so that the daemon's return shows at once.
        longest_s = POLL_S if self._away_since == math.inf else 0
        return max(0, min(longest_s, self._deadline - time.monotonic()))

    def not_yet(self, news: str) -> None:
        """The daemon has answered, and the wait goes on if there is time."""
        self._away_since = math.inf
        self._check_time(news)

    def pause_after(self, error: QdError) -> float:
        """Or raise. Without a timeout, an outage may last for the client's `retry_for`."""
        now = time.monotonic()
        self._away_since = min(self._away_since, now)
        if not isinstance(error, OUTAGES) or (
            self._deadline == math.inf and now >= self._away_since + self._retry_for_s
        ):
            raise error
        self._check_time(str(error))
        return min(PAUSE_S, self._deadline - now)

    def _check_time(self, news: str) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError(f"{self._lack} after {self._timeout_s:g} s: {news}")
