"""The client behind `--data`. It joins whoever has the directory open, or else opens it itself.

It chooses anew for each connection, so a command outlasts the process that it joined, and gives way to an
application.
"""

import logging
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from qd.server import sockets
from qd.server.embedded import LocalClient
from qd.server.opening import RETRY_S, Opening

_log = logging.getLogger(__name__)

_LEAST_WAIT_S = 0.5
# Long enough for an application that waits for the directory to get it first.
_STAND_BACK_S = 0.25


def _url_of(path: Path) -> str:
    return f"qd+unix://{quote(os.fsencode(path))}"


class JoiningClient(LocalClient):
    """Never opens the directory."""

    def __init__(self, path: Path, retry_s: float) -> None:
        self._path = path.absolute()
        super().__init__(_url_of(self._path), name="qd-cli", retry_for=retry_s)

    def _open_socket(self) -> socket.socket:
        if link := sockets.connect(self._path):
            return link
        raise ConnectionError("the process that had it open has closed it")


class DirectoryClient(JoiningClient):
    def __init__(self, path: Path, retry_s: float, waits: bool) -> None:
        """Unless it `waits`, it soon gives up on a holder that it cannot reach, which is usually a daemon."""
        super().__init__(path, retry_s)
        self._choosing = threading.Lock()
        self._opening: Opening | None = None
        self._vacant_since: float | None = None
        give_up_at = time.monotonic() + max(retry_s if waits else 0, _LEAST_WAIT_S)
        while not sockets.answers(self._path):
            try:
                self._open()
                return
            except sockets.InUse:
                if time.monotonic() >= give_up_at:
                    raise
            time.sleep(RETRY_S)

    def _open(self) -> Opening:
        _log.debug("opening %s", self._path)
        opening = Opening(self._path, is_command=True)
        opening.open()
        self._opening = opening
        return opening

    def _open_socket(self) -> socket.socket:
        with self._choosing:
            if self._opening and self._opening.stopping:
                self._opening.close()
                self._opening = None
            link = self._opening.connect() if self._opening else sockets.connect(self._path)
            link = link or self._take_over()
            self._vacant_since = None
            return link

    def _take_over(self) -> socket.socket:
        self._vacant_since = self._vacant_since or time.monotonic()
        if self._pool.closed or time.monotonic() < self._vacant_since + _STAND_BACK_S:
            raise ConnectionError("the process that had it open has closed it")
        try:
            return self._open().connect()
        except sockets.InUse as error:
            raise ConnectionError(str(error)) from None

    def call(self, op: str, /, **args: Any) -> dict[str, Any]:
        """A process that closes the directory ends every wait early. The rest is spent at the next."""
        until = time.monotonic() + (args.get("wait_ms") or 0) / 1000
        while True:
            result = super().call(op, **args)
            left_ms = int((until - time.monotonic()) * 1000)
            if op not in ("take", "pop") or result["messages"] or left_ms <= 0 or self._pool.closed:
                return result
            time.sleep(RETRY_S)  # Until it has hung up, a pop would be in doubt.
            args["wait_ms"] = left_ms

    def _listen(self, path: Path) -> str:
        """Let other processes reach the log at this path, whoever serves it. Returns its URL."""
        if self._opening and not sockets.answers(self._path):
            self._opening.listen(path)
        else:
            path.symlink_to(self._path / sockets.SERVICE)
        return _url_of(path)

    def close(self) -> None:
        try:
            super().close()
        finally:
            with self._choosing:
                if self._opening:
                    self._opening.close()
