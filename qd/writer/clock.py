"""The real clock of a writer. It leaves out the time in which the daemon could not serve.

Nobody can extend or settle a lease while the process is stopped, its loop is blocked, its disk hangs or
it has paused to make room, so that time must cost no lease. While there are leases, a heartbeat lets the
clock run a little further each time, and without the heartbeat the clock stands still. With no lease there
is no heartbeat, so that an idle daemon sleeps.
"""

import asyncio
import time
from collections.abc import Callable

from qd.writer.writer import Clock, Writer

_BEAT_S = 0.1
_RUN_AFTER_BEAT_NS = 250_000_000
"""Also the most that one stall costs a lease."""
_FOR_EVER = 1 << 80


def serving_clock(monotonic_ns: Callable[[], int] = time.monotonic_ns) -> Clock:
    served = _ServedTime(monotonic_ns)
    return Clock(time.time_ns, served.now_ns, served.watch, is_real=True)


class _ServedTime:
    def __init__(self, monotonic_ns: Callable[[], int]) -> None:
        self._monotonic_ns = monotonic_ns
        self._runs_until_ns = _FOR_EVER
        self._left_out_ns = 0

    def now_ns(self) -> int:
        real_ns = self._monotonic_ns()
        if real_ns > self._runs_until_ns:
            self._left_out_ns += real_ns - self._runs_until_ns
            self._runs_until_ns = real_ns
        return real_ns - self._left_out_ns

    def watch(self, writer: Writer) -> None:
        # At once, since the commit that comes next may block the loop.
        self._runs_until_ns, writer.unwatched = self._monotonic_ns() + _RUN_AFTER_BEAT_NS, False
        writer.spawn(self._beat(writer))

    async def _beat(self, writer: Writer) -> None:
        earlier_commit = None  # One that two beats running find under way counts as hanging.
        while writer.engine.state.leases:
            real_ns = self.now_ns() + self._left_out_ns
            hangs = writer.commit_under_way is not None and writer.commit_under_way == earlier_commit
            if not hangs and not writer.space.paused:
                self._runs_until_ns = real_ns + _RUN_AFTER_BEAT_NS
            earlier_commit = writer.commit_under_way
            await asyncio.sleep(_BEAT_S)
        self._runs_until_ns, writer.unwatched = _FOR_EVER, True
