"""Notices that a live log's files were taken away.

Writes to an open file succeed after it is removed, and are lost with the process. So the names are
looked up again and again: that of the segment in use after commits, and all of them from a thread.
"""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from qd.errors import Fatal
from qd.store.threads import THREAD_PREFIX

_PERIOD_S = 0.2
_LABEL_READ_BYTES = 64
_DIRECTORY = ""
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


class Watch:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._identities: dict[str, tuple[int, int]] = {}
        """The device and inode that each name must lead to."""
        self._in_use, self._path_in_use = (_DIRECTORY, b""), os.fsencode(path)
        self._stopped = threading.Event()

    def add(self, name: str, status: os.stat_result) -> None:
        self._identities[name] = status.st_dev, status.st_ino

    def discard(self, name: str) -> None:
        self._identities.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._identities

    def set_in_use(self, name: str, log_id: bytes) -> None:
        """Name the file that commits go to, and the id that its label must go on showing."""
        self._in_use, self._path_in_use = (name, log_id), os.fsencode(self._path / name)

    def start(self, directory: os.stat_result, report: Callable[[Fatal], object]) -> None:
        self.add(_DIRECTORY, directory)
        threading.Thread(target=self._run, args=(report,), name=f"{THREAD_PREFIX}watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check_in_use_exists(self) -> None:
        """For after a commit. A `stat` there would make Linux update the file's times at every write."""
        if not os.access(self._path_in_use, os.F_OK):
            self.check(self._in_use[0])

    def check(self, name: str) -> None:
        """Raise Fatal if the name, or else the directory, is watched and no longer leads to its file."""
        identity = self._identities.get(name)
        try:
            status = os.stat(f"{self._path}/{name}")
            what = "replaced" if identity != (status.st_dev, status.st_ino) else None
        except OSError as error:
            what = "removed or moved" if error.errno in _GONE else None
        if what and name != _DIRECTORY:
            self.check(_DIRECTORY)
        # The store discards a name before it removes the file, which it may have done meanwhile.
        if what and identity and name in self:
            raise self.lost(name, what)

    def lost(self, name: str, what: str) -> Fatal:
        return Fatal(
            f"{self._path / name} was {what} while the log was in use; put it back or restore a backup, "
            "and keep log cleaners out of the data directory"
        )

    def _run(self, report: Callable[[Fatal], object]) -> None:
        changed_at = [0, 0]
        try:
            while not self._stopped.wait(_PERIOD_S):
                self.check(_DIRECTORY)
                # Any other error, such as a lack of file descriptors, is no sign of a loss.
                with suppress(OSError):
                    # Names are checked twice after a change, since two changes can share a timestamp.
                    latest = os.stat(self._path).st_ctime_ns
                    if latest != changed_at[0]:
                        for name in list(self._identities):
                            self.check(name)
                    changed_at = [changed_at[1], latest]
                    self.check(self._in_use[0])
                    self._check_label()
        except Fatal as loss:
            with suppress(RuntimeError):  # The loop has closed.
                report(loss)

    def _check_label(self) -> None:
        name, log_id = in_use = self._in_use
        if log_id:
            with open(self._path / name, "rb", buffering=0) as file:
                if log_id not in file.read(_LABEL_READ_BYTES) and in_use is self._in_use:
                    raise self.lost(name, "emptied or overwritten")
