"""Passes on the progress of jobs from a thread of its own, so that a handler only sets an attribute."""

import itertools
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from qd_client.worker._endings import cut

_EVERY_S = 0.2
_MOST_BYTES = 1024  # The daemon's limit.


class Progress:
    """The latest report of one job. Handlers take no lock here, as an interruption could leave it held."""

    def __init__(self, relay: "Relay", send: Callable[[str], None]) -> None:
        self._relay, self._send = relay, send
        self._latest = ""
        self._sent: str | None = None
        self._is_queued = False
        self._sending = threading.Lock()

    def set(self, text: str) -> None:
        self._latest = text
        if not self._is_queued:
            self._is_queued = True
            self._relay.add(self)

    def flush(self) -> None:
        with self._sending:
            self._is_queued = False
            if (text := self._latest) != self._sent:
                self._sent = text
                self._send(cut(text, _MOST_BYTES))


class Relay:
    """Its thread starts at the first report."""

    def __init__(self) -> None:
        self._queued: SimpleQueue[Progress | None] = SimpleQueue()
        self._additions = itertools.count()

    def add(self, progress: Progress) -> None:
        self._queued.put(progress)
        if next(self._additions) == 0:
            threading.Thread(target=self._flush_in_rounds, name="qd-progress", daemon=True).start()

    def close(self) -> None:
        self._queued.put(None)

    def _flush_in_rounds(self) -> None:
        while True:
            first = self._queued.get()
            for progress in [first, *(self._queued.get() for _ in range(self._queued.qsize()))]:
                if progress is None:
                    return
                progress.flush()
            time.sleep(_EVERY_S)
