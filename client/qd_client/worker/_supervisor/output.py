"""The supervisor's standard error. A thread writes it, so that a stalled reader cannot cost a lease."""

import logging
import os
import select
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from qd_client._log_lines import LineFormatter, json_line, text_line, timestamp
from qd_client.worker._dispatch.leases import Delivery
from qd_client.worker._endings import LOGGER, Ending

_STDERR = 2
_GATHER_S = 0.01  # After a write, so that a busy worker makes few.
_MOST_WAITING = 2000
_PARTING_S = 3.0

_Entry = str | tuple[float, Sequence[Delivery], Ending]


class Output(logging.Handler):
    def __init__(self, as_json: bool, level: int) -> None:
        super().__init__(level)
        self.setFormatter(LineFormatter(as_json))
        self._as_json = as_json
        self._entries: SimpleQueue[_Entry | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, name="qd-output", daemon=True)
        self._writer.start()

    def has_room(self) -> bool:
        return self._entries.qsize() < _MOST_WAITING

    def emit(self, record: logging.LogRecord) -> None:
        self._entries.put(self.format(record))

    def tell(self, deliveries: Sequence[Delivery], ending: Ending) -> None:
        """A line for each job. A `LogRecord` for each would cost more than all else that a job needs."""
        if ending.level >= self.level and (self._as_json or not ending.is_shown):
            self._entries.put((time.time(), deliveries, ending))

    def finish(self) -> None:
        self._entries.put(None)
        self._writer.join(_PARTING_S)

    def _write_all(self) -> None:
        while True:
            entries = [self._entries.get()]
            with suppress(Empty):
                while len(entries) < _MOST_WAITING:
                    entries.append(self._entries.get_nowait())
            _write("".join([f"{line}\n" for entry in entries if entry for line in self._lines(entry)]))
            if None in entries:
                return
            time.sleep(_GATHER_S)

    def _lines(self, entry: _Entry) -> Iterator[str]:
        if isinstance(entry, str):
            yield entry
            return
        at, deliveries, ending = entry
        moment, level = timestamp(at), logging.getLevelName(ending.level)
        for delivery in deliveries:
            report = delivery.report(ending)
            if self._as_json:
                yield json_line(moment, level, LOGGER, report.sentence(), ending.trace, report.fields())
            else:
                yield text_line(moment, level, report.sentence(), ending.trace)


def _write(text: str) -> None:
    """In whole lines of a size that a pipe keeps together, since the children write to it too."""
    data, at = text.encode(errors="backslashreplace"), 0
    while at < len(data):
        end = data.rfind(b"\n", at, at + select.PIPE_BUF) + 1 or data.index(b"\n", at) + 1
        try:
            at += os.write(_STDERR, data[at:end])
        except BlockingIOError:
            select.select([], [_STDERR], [])
        except OSError:  # Jobs matter more than a closed pipe or a full disk under the log.
            return
