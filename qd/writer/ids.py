"""Where ids and leases go on in a log that lacks its latest commits: after a restore, repair or loss."""

import secrets

from qd.engine.commands.core import OPEN_JUMP
from qd.engine.tables.runs import ID_LIMIT
from qd.errors import Fatal

# A clock that runs faster than a daemon can issue ids, from 2025 until the 2080s.
_CLOCK_STARTS_MS = 1_735_689_600_000
_IDS_IN_MS = 1 << 12
_BLIND_JUMP = 1 << 39
_HIGHEST_START = ID_LIMIT - (1 << 50)


def fresh_start(highest: int, now_ms: int) -> int:
    """The next id and lease, beyond all that any earlier life of this data has issued.

    Those lives went on past `highest`, and may themselves have begun from the same backup, so no fixed
    step would do. The clock is the one thing that they share.
    """
    by_clock = (now_ms - _CLOCK_STARTS_MS) * _IDS_IN_MS
    if highest + OPEN_JUMP < by_clock < _HIGHEST_START:
        return by_clock
    # This clock or an earlier one is wrong. Chance keeps two restores of one backup apart.
    start = highest + _BLIND_JUMP + secrets.randbelow(_BLIND_JUMP)
    if start >= ID_LIMIT - _BLIND_JUMP:
        raise Fatal("this log has used up its ids; move its messages with `qd export` and `qd import`")
    return start
