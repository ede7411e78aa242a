"""Another client, whose keyed puts show how long an event holds up a queue."""

import time
from collections.abc import Callable, Iterator

from bench.scale.rig import Finding, Rig
from bench.servers import PATIENCE_S
from bench.workloads import Workload

KEY_PREFIX = "order-"  # of the keys that the generator makes
# So many connections that no put waits for a free one unless the target is missed anyway.
_PUTS = Workload("neighbour", "put", connections=64)
_PUTS_A_SECOND = 200
_BUSY = 0.3  # of a core


class Neighbour:
    def __init__(self, rig: Rig, queue: str) -> None:
        self._rig, self._queue = rig, queue
        self._serial = 0

    def during(self, what: str, event: Callable[[], object]) -> Iterator[Finding]:
        rig = self._rig
        options = {"headers": 1, "keys": 1, "once": 1, "keep": 1, "first": self._serial}
        with rig.load.start(rig.daemon, _PUTS, self._queue, rate=_PUTS_A_SECOND, **options) as load:
            began = time.perf_counter()
            event()
            took = time.perf_counter() - began
            self._await_rest()
            load.stop()
            run = load.result()
        self._serial += run.messages + _PUTS.connections  # past those in flight, so that no key recurs
        yield Finding(what, took, "s")
        yield Finding("longest wait of another client", run.latency.max_ms, "ms", at_most=250)

    def _await_rest(self) -> None:
        """A purge or a redrive goes on after its reply."""
        window_s, deadline = max(self._rig.scaled(1000) / 1000, 0.1), time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            before = self._rig.cpu_s()
            time.sleep(window_s)
            if self._rig.cpu_s() - before < _BUSY * window_s:
                return
