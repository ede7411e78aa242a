"""A real daemon for tests. With `pytest_plugins = ["qd.testing"]`, ask for `qd_daemon` or `qd_client`."""

import re
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import pytest

from qd_client import Client
from qd_client._retry import reread_environment

__all__ = ["Daemon", "qd_client", "qd_daemon"]

_PATIENCE_S = 60


class Daemon:
    """`qd serve` in a child process, on a free loopback port that it keeps across restarts."""

    def __init__(self, data: Path, *flags: str, env: Mapping[str, str] | None = None) -> None:
        self.data = data
        self.url = ""
        self.port = 0
        self._flags = flags
        self._env = env
        self._process: subprocess.Popen[bytes] | None = None
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 - lives as long as this object

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RuntimeError("the daemon is not running")
        return self._process.pid

    @property
    def log(self) -> str:
        """What the daemon has logged so far."""
        return Path(self._log.name).read_text(errors="replace")

    def start(self) -> None:
        """Return once the daemon serves."""
        where = ["--data", str(self.data), "--listen", f"127.0.0.1:{self.port}"]
        command = [sys.executable, "-m", "qd", "serve", *where, *self._flags]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, env=self._env)
        assert self._process.stdout is not None
        spoke, _, _ = select.select([self._process.stdout], [], [], _PATIENCE_S)
        found = spoke and re.search(r"qds?://\S+:(\d+)", self._process.stdout.readline().decode())
        if not found:
            self.kill()
            raise RuntimeError(f"the daemon did not start: {self.log}")
        self.url, self.port = found[0], int(found[1])

    def stop(self) -> int | None:
        """Stop with SIGTERM and return the exit code, or None if it was not running."""
        return self._end(signal.SIGTERM)

    def kill(self) -> None:
        """Crash it, as `kill -9` does."""
        self._end(signal.SIGKILL)

    def restart(self) -> None:
        """Crash it and start it again on the same directory and port."""
        self.kill()
        self.start()

    def _end(self, number: int) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with process:
            process.send_signal(number)
            try:
                return process.wait(_PATIENCE_S)
            finally:
                process.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


@pytest.fixture
def qd_daemon(tmp_path: Path) -> Iterator[Daemon]:
    """A running daemon with an empty log. Every client without a URL goes to it, even one made earlier."""
    with tempfile.TemporaryDirectory(dir=tmp_path) as data, Daemon(Path(data)) as daemon:
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("QD_URL", daemon.url)
                patch.delenv("QD_TOKEN", raising=False)
                reread_environment()
                yield daemon
        finally:
            reread_environment()


@pytest.fixture
def qd_client(qd_daemon: Daemon) -> Iterator[Client]:
    """A client of `qd_daemon`."""
    with Client(qd_daemon.url) as client:
        yield client
