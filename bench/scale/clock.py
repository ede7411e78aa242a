"""Stepping a daemon's wall clock ahead, as after an outage."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.scale.rig import Rig


@contextmanager
def clock_to_step(rig: Rig) -> Iterator[Callable[[int], None]]:
    """Yield the function that sets the clock so many seconds ahead. It works from the next restart on."""
    with tempfile.NamedTemporaryFile(buffering=0) as ahead:

        def step(seconds: int) -> None:
            ahead.seek(0)
            ahead.write(seconds.to_bytes(8, sys.byteorder))

        step(0)
        rig.daemon.env = rig.load.preloading("clock_ahead") | {"CLOCK_AHEAD_FILE": ahead.name}
        yield step
