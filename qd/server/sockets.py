"""The sockets in a data directory that a process has open, and what they tell about that process."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qd.errors import Fatal

SERVICE = "embedded.sock"
"""Speaks the protocol."""
HANDOVER = "handover.sock"
"""Only a command has it. To connect is to ask for the directory."""

_LONGEST_ADDRESS = 103


@contextmanager
def address_of(directory: Path, name: str) -> Iterator[Path]:
    """A path that fits a socket's address, however deep the directory lies."""
    if len(os.fsencode(path := directory / name)) <= _LONGEST_ADDRESS:
        yield path
        return
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield Path(f"/proc/self/fd/{descriptor}", name)
    finally:
        os.close(descriptor)


def is_socket(path: Path) -> bool:
    """A link does not count: it is a user's, and may lead to another log."""
    with suppress(OSError):
        return stat.S_ISSOCK(path.lstat().st_mode)
    return False


def connect(directory: Path, name: str = SERVICE) -> socket.socket | None:
    """None if nobody listens there whom this user may reach."""
    if not is_socket(directory / name):
        return None
    link = socket.socket(socket.AF_UNIX)
    link.setblocking(False)  # The backlog of a process that is stopped may be full.
    try:
        with address_of(directory, name) as address:
            link.connect(str(address))
    except OSError:
        link.close()
        return None
    return link


def answers(directory: Path, name: str = SERVICE) -> bool:
    if link := connect(directory, name):
        link.close()
    return link is not None


def is_anothers(directory: Path) -> bool:
    """Whether it has a socket that this user may not connect to."""
    path = directory / SERVICE
    return is_socket(path) and not os.access(path, os.W_OK, effective_ids=True)


class InUse(Fatal):
    """Another process has the directory."""


def in_use(directory: Path, way_out: str) -> InUse:
    if is_anothers(directory):
        holder, way_out = "a process of another user", "run this as the directory's owner"
    elif not answers(directory):
        holder = "a daemon, or another process that --data cannot reach"
    elif is_socket(directory / HANDOVER):
        holder = "a command with --data"
    else:
        holder = "an application that has it open"
    return InUse(f"{directory} is in use by another qd: {holder}{_process_that_locks(directory)}; {way_out}")


def _process_that_locks(directory: Path) -> str:
    with suppress(OSError):
        status = directory.stat()
        file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
        for lock in Path("/proc/locks").read_text().splitlines():
            match lock.split():
                case [_, "FLOCK", _, _, pid, locked, *_] if locked == file and int(pid) > 0:
                    return f" (process {pid})"
    return ""
