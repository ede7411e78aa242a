"""What a forwarder tells: its counts to a callback, and its waits to the log as well. No I/O."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._requests import Args

log = logging.getLogger("qd_client.forward")

_QUIET_S = 60
_COUNT_BACKLOG_S = 1


@dataclass(frozen=True, slots=True)
class Forwarded:
    """What one run has done so far."""

    moved: int = 0
    duplicates: int = 0
    """Not stored, since the destination held their keys."""
    expired: int = 0
    """Dropped, since their time to live ran out while they were held."""
    backlog: int | None = None
    """About how many are ready, delayed or leased at the source. None until it has been asked."""
    waiting_for: str | None = None
    left: Mapping[str, int] | None = None
    """How many stay at the source, by reason. None unless a burst has come to its end."""


class Progress:
    def __init__(self, callback: Callable[[Forwarded], object] | None) -> None:
        self._callback = callback
        self.so_far = Forwarded()
        self._counted_at = -math.inf
        self._last_met: dict[object, float] = {}
        self._has_said_it_waits = False

    @property
    def wants_backlog(self) -> bool:
        return self._callback is not None and time.monotonic() > self._counted_at + _COUNT_BACKLOG_S

    def note_backlog(self, stats: Args, is_final: bool = False) -> None:
        self._counted_at = time.monotonic()
        backlog = stats["ready"] + stats["delayed"] + stats["leased"]
        self._update(backlog=backlog, left=_by_reason(stats) if is_final else None)

    def add(self, moved: int = 0, duplicates: int = 0, expired: int = 0) -> None:
        before = self.so_far
        self._update(
            moved=before.moved + moved,
            duplicates=before.duplicates + duplicates,
            expired=before.expired + expired,
            backlog=before.backlog and max(0, before.backlog - moved - duplicates - expired),
        )

    def wait(self, kind: object, what: str) -> None:
        """A spell is logged once, even if a draining queue or a poor link lets some puts by."""
        now = time.monotonic()
        if now - self._last_met.get(kind, -math.inf) > _QUIET_S:
            log.warning("Waiting for %s", what)
            self._has_said_it_waits = True
        self._last_met[kind] = now
        self._update(waiting_for=what)

    def go_on(self) -> None:
        if self._has_said_it_waits:
            log.info("Forwarding again.")
            self._has_said_it_waits = False
        self._update(waiting_for=None)

    def _update(self, **changes: Any) -> None:
        before, self.so_far = self.so_far, replace(self.so_far, **changes)
        if self._callback and self.so_far != before:
            self._callback(self.so_far)


def _by_reason(stats: Args) -> dict[str, int]:
    if stats["paused"]:
        queued = {"paused": stats["ready"] + stats["delayed"]}
    else:
        blocked = stats["blocked"]
        queued = {"ready": stats["ready"] - blocked, "blocked": blocked, "delayed": stats["delayed"]}
    left = queued | {"leased": stats["leased"], "waiting": stats["pending"], "dead": stats["dead"]}
    return {reason: count for reason, count in left.items() if count}
