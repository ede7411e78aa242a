"""Whether a burst or a drain is over, once a take has come back empty.

What a rate or a lack of slots only slows is waited for. What a pause or a hold has *stopped* is not, and
neither is what waits behind it in a group. The caller sends each request that is yielded.
"""

from collections.abc import Generator, Iterable
from time import monotonic
from typing import TypeVar

from qd_client import _requests as requests
from qd_client._requests import Args

BURST_WAIT_S = 0.1
_WAIT_PER_LOOK = 4  # Listing very many tenants takes the daemon a while, so that is done less often.
_STOPPED = ("paused", "hold")

_T = TypeVar("_T")
Asking = Generator[tuple[str, Args], Args, _T]
"""Yields an operation and its arguments, and is sent the result."""


class Leftovers:
    def __init__(self) -> None:
        self._proven_at: dict[str, float] = {}
        """By queue: an empty take after this time shows that no limit is the cause."""
        self._looked_at = 0.0

    def note_delivery(self) -> None:
        self._proven_at.clear()

    def next_wait(self, queues: Iterable[str]) -> Asking[float | None]:
        """How long the next take should wait, or None if there is nothing to wait for."""
        started_at, wait_s = monotonic(), None
        for queue in queues:
            if (own_s := (yield from self._wait_for(queue))) is not None:
                wait_s = own_s
            if wait_s:
                wait_s = max(wait_s, _WAIT_PER_LOOK * (monotonic() - started_at))
                break
        self._looked_at = monotonic()
        return wait_s

    def _wait_for(self, queue: str) -> Asking[float | None]:
        stats = yield "stats", {"queue": queue}
        is_slowed = yield from _is_slowed(queue, stats)
        if is_slowed is not None:
            self._proven_at.pop(queue, None)
            return BURST_WAIT_S if is_slowed else None
        # Only a take can tell. No count shows whether the queue's rate is spent, so it gets time to refill.
        rate_per_s = stats["settings"]["rate_per_s"]
        proven_at = self._proven_at.setdefault(queue, monotonic() + (1 / rate_per_s if rate_per_s else 0))
        if self._looked_at >= proven_at:
            return None
        return BURST_WAIT_S if rate_per_s else 0


def _is_slowed(queue: str, stats: Args) -> Asking[bool | None]:
    """None if the counts leave it open, since `blocked` does not say whose messages those are."""
    if stats["paused"] or stats["ready"] <= stats["blocked"]:
        return False
    if not (stats.get("tenants_paused") or stats.get("tenants_on_hold")):  # An older daemon has neither.
        return True
    listed: list[Args] = []
    stopped = moving = 0
    for args in requests.tenants(queue, "name", None, None, listed):
        listed += (page := (yield "tenants", args)["tenants"])
        for tenant in page:
            if tenant["held_by"] in _STOPPED:
                stopped += tenant["ready"]
            elif tenant["ready"]:
                moving += tenant["ready"]
                if tenant["held_by"] or moving > stats["blocked"]:
                    return True
    # Messages without a tenant show only in the queue's count. A stopped tenant's can grow during the
    # listing, so the count from before it is a lower bound, and the one from after it an upper.
    if stats["ready"] - stopped > stats["blocked"]:
        return True
    stats = yield "stats", {"queue": queue}
    if stats["ready"] <= stopped:
        return False
    return True if 0 < stats["settings"]["concurrency"] <= stats["leased"] else None
