"""Reading a pipe or a terminal as its bytes come, until it ends or a signal says to stop."""

import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from qd.cli.lines import CHUNK_BYTES

# A writer that has filled the pipe was held up by us, so it gets a moment to make the batch a full one.
_SMALLEST_PIPE_BYTES = 16 << 10
_LINGER_S = 0.01
_GRACE_S = 5


def is_pipe(source: BinaryIO) -> bool:
    return not source.seekable() or source.isatty()


class Pipe:
    def __init__(self, source: BinaryIO, wakeups: int) -> None:
        self._descriptor, self._wakeups = source.fileno(), wakeups
        self._ended = False
        self.stopped_by: int | None = None

    def chunks(self) -> Iterator[bytes]:
        """Each is all that has come so far. After a signal there is one more, with what the pipe held."""
        while not (self._ended or self.stopped_by):
            select.select([self._descriptor, self._wakeups], [], [])
            yield self._gather()
        if not self._ended:
            yield self._gather()

    def pause(self, seconds: float) -> None:
        select.select([self._wakeups], [], [], seconds)

    def stop(self, number: int, _frame: object) -> None:
        """A second signal changes nothing, since `timeout` sends two."""
        if not self.stopped_by:
            self.stopped_by = number
            signal.alarm(_GRACE_S)

    def _gather(self) -> bytes:
        chunk = bytearray()
        linger_until = time.monotonic() + _LINGER_S
        while len(chunk) < CHUNK_BYTES and not self._ended:
            wait_s = max(linger_until - time.monotonic(), 0) if len(chunk) >= _SMALLEST_PIPE_BYTES else 0
            if not select.select([self._descriptor], [], [], wait_s)[0]:
                break
            piece = os.read(self._descriptor, CHUNK_BYTES - len(chunk))
            chunk += piece
            self._ended = not piece
        return bytes(chunk)


@contextmanager
def reading(source: BinaryIO) -> Iterator[Pipe]:
    """SIGINT and SIGTERM only end the reading. Work that outlasts the grace gets a KeyboardInterrupt."""
    with ExitStack() as undo:
        wakeups, waker = os.pipe()
        undo.callback(os.close, wakeups)
        undo.callback(os.close, waker)
        os.set_blocking(waker, False)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(waker))
        pipe = Pipe(source, wakeups)
        undo.callback(
            signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, signal.default_int_handler)
        )
        undo.callback(signal.alarm, 0)
        for number in signal.SIGINT, signal.SIGTERM:
            undo.callback(signal.signal, number, signal.signal(number, pipe.stop))
        yield pipe
