"""The daemon's standard error. Whoever reads it slowly, or never, must not hold up the clients."""

import io
import os
import select
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

MOST_BYTES = 16 << 20
PATIENCE_S = 1.0


class Outlet(io.RawIOBase):
    """Writes at once what the file takes without waiting. The rest is kept for a thread, in order."""

    def __init__(self, file: IO[Any], tell_loss: Callable[[int], bytes]) -> None:
        self._file, self._tell_loss = file, tell_loss
        self._lock = threading.RLock()  # The collector may log at any moment.
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = self._lost = self._written_late = 0
        self._thread: threading.Thread | None = None
        """There is one for as long as anything is unwritten."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        line = bytes(data)
        with self._lock:
            if self._thread is None and len(line) <= select.PIPE_BUF and self._has_room(0):
                self._put(line)
            else:
                self._keep(line)
        return len(line)

    def finish(self) -> None:
        """Wait for the backlog, unless its reader makes no headway."""
        written = None
        while (thread := self._thread) and written != self._written_late:
            written = self._written_late
            thread.join(PATIENCE_S)

    def _has_room(self, wait_s: float | None) -> bool:
        return bool(select.select([], [self._file], [], wait_s)[1])

    def _put(self, data: bytes) -> None:
        with suppress(OSError):  # Messages matter more than a closed pipe or a full disk under the log.
            while data:
                try:
                    data = data[os.write(self._file.fileno(), data) :]
                except BlockingIOError:
                    self._has_room(None)

    def _keep(self, line: bytes) -> None:
        self._backlog.append(line)
        self._backlog_bytes += len(line)
        while self._backlog_bytes > MOST_BYTES:
            self._backlog_bytes -= len(self._backlog.popleft())
            self._lost += 1
        if self._thread is None:
            self._thread = threading.Thread(target=self._write_backlog, name="qd-log", daemon=True)
            self._thread.start()

    def _write_backlog(self) -> None:
        while True:
            with self._lock:
                lost, self._lost, lines = self._lost, 0, self._next_lines()
                if not (lost or lines):
                    self._thread = None
                    return
            if lost:
                self._put(self._tell_loss(lost))
            self._put(lines)
            self._written_late += len(lines)

    def _next_lines(self) -> bytes:
        """As many as a pipe keeps together, since others may write to it too."""
        backlog, lines = self._backlog, b""
        while backlog and (not lines or len(lines) + len(backlog[0]) <= select.PIPE_BUF):
            lines += backlog.popleft()
        self._backlog_bytes -= len(lines)
        return lines
