"""A child and its warden as the operating system knows them. Nothing here knows of jobs."""

import asyncio
import json
import mmap
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import ClassVar

import psutil

from qd_client.worker._link import CELLS_PER_SLOT
from qd_client.worker._supervisor import warden

_CELL_BYTES = 8


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        name = signal.Signals(-code).name
        return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")
    return f"was killed by signal {-code}"


def _shared_file() -> int:
    if hasattr(os, "memfd_create"):  # It needs no room on any disk.
        return os.memfd_create("qd-board")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Process:
    _wardens: ClassVar[set[int]] = set()

    def __init__(self, slots: int, write_bytecode: bool) -> None:
        self.link, their_link = socket.socketpair()
        self.feed, their_feed = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        with their_link, their_feed, their_lifeline, open(_shared_file(), "r+b") as file:
            file.truncate(slots * CELLS_PER_SLOT * _CELL_BYTES)
            self.board = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
            shared = their_lifeline.fileno(), their_link.fileno(), their_feed.fileno(), file.fileno()
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
            python = [sys.executable, *flags, "-P", *([] if write_bytecode else ["-B"])]
            # A session of its own keeps Ctrl-C from the handlers and their subprocesses.
            self._warden = subprocess.Popen(
                [*python, warden.__file__, json.dumps([*shared, sys.path])],
                pass_fds=shared,
                start_new_session=True,
            )
        self._wardens.add(self._warden.pid)
        self._born = psutil.Process(self._warden.pid).create_time()
        self._lifeline.setblocking(False)
        self._child: psutil.Process | None = None
        self._helpers: set[psutil.Process] = set()

    @property
    def pid(self) -> int:
        return self._child.pid if self._child else self._warden.pid

    def started(self, pid: int) -> None:
        with suppress(psutil.Error):
            self._child = psutil.Process(pid)

    def note_helpers(self) -> None:
        """The processes that start-up has made belong to no job."""
        self._helpers = self._family()

    def has_strays(self, among_subprocesses: bool) -> bool:
        """Whether a job may have left a process running: an orphan or, if asked, any subprocess."""
        return bool(self._family(among_subprocesses) - self._helpers)

    def _family(self, recursive: bool = True) -> set[psutil.Process]:
        family = set()
        with suppress(psutil.Error):
            for process in psutil.Process(self._warden.pid).children(recursive):
                with suppress(psutil.NoSuchProcess):
                    if process.status() != psutil.STATUS_ZOMBIE:
                        family.add(process)
        return family

    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return self._child.memory_info().rss if self._child else 0
        return 0

    def cpu_s_by_thread(self) -> dict[int, float]:
        with suppress(psutil.Error):
            return {
                it.id: it.user_time + it.system_time for it in (self._child.threads() if self._child else ())
            }
        return {}

    def kill(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    async def wait(self) -> int:
        """Return the child's exit code, once every process below the warden is gone."""
        loop, said = asyncio.get_running_loop(), b""
        with self._lifeline:
            while data := await loop.sock_recv(self._lifeline, 16):
                said += data
        self._warden.wait()
        self._wardens.discard(self._warden.pid)
        if said:
            return int(said)
        # The warden was killed, and its orphans are ours. An older child is not among them: a shell can leave
        # one, as in `proxy & exec qd worker`.
        older = {it.pid for it in psutil.Process().children() if it.create_time() < self._born}
        warden.end_descendants(spare=self._wardens | older)
        return self._warden.returncode
