"""How consumers outlive a full disk, since draining is the way out of one. No waiting is done here."""

import math
import time

from ._errors import DiskFull

_PAUSE_S = 0.2
_QUIET_S = 60


def warn(text: str, *args: object) -> None:
    import logging  # slow to load, and most programs never come here

    logging.getLogger("qd_client").warning(text, *args)


class RefusedTakes:
    """Logs each spell of refusals once. Takes that succeed do not end one: a lease at a time is allowed."""

    def __init__(self) -> None:
        self._latest = -math.inf

    def pause_after(self, error: DiskFull) -> float:
        """Return the seconds to pause before the next take."""
        now = time.monotonic()
        if now - self._latest > _QUIET_S:
            warn("cannot take messages, still trying: %s", error)
        self._latest = now
        return _PAUSE_S
