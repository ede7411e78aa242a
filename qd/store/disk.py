"""Every file call of the store. Tests put a simulated disk in its place."""

import asyncio
import errno
import fcntl
import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from qd.errors import Fatal
from qd.store.threads import Threads
from qd.store.watch import Watch

log = logging.getLogger(__name__)

T = TypeVar("T")

BLOCK = 4096
LOCK = "lock"
"""An empty file. Over NFS, a lock on a directory holds on one host only, and one on a file holds on all."""
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)

_UNSUPPORTED = (errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)
_MOST_PIECES = 1024
_ON_LINUX = sys.platform == "linux"
# Handing a write to a thread costs about 0.13 ms: worth it only where the loop would stall for longer.
_SLOW_WRITE_S = 0.002
_LARGE_WRITE_BYTES = 4 << 20
_READ_THREADS = 8
_RETRY_OPEN_S = 0.02
# Looking a name up takes microseconds, which even the quickest disk does not notice this seldom.
_CHECK_NAME_S = 0.001


class Disk:
    """The files of one directory, by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        """The program that embeds qd may change its working directory."""
        self._directory = self._lock_file = -1
        self._usual_write_s = self._name_checked_at = 0.0
        # Builds of Python for old C libraries, such as conda-forge's, lack the flag.
        self._sync_flag: int = getattr(os, "RWF_DSYNC", 0)
        self._watch = Watch(self._absolute)
        self._threads: dict[str, Threads] = {}
        self._loop_thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def lock(self, create: bool = True, read_only: bool = False) -> None:
        """Take the directory for this process. Raise BlockingIOError if another has it."""
        if create:
            made = [path for path in (self._absolute, *self._absolute.parents) if not path.exists()]
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            for path in made:
                with _closing(os.open(path.parent, os.O_RDONLY)) as parent:
                    self.sync(parent)
        self._directory = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(self._directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with suppress(FileNotFoundError):
            # NFS gives an exclusive lock only on a file that is open for writing.
            self._lock(*((os.O_RDONLY, fcntl.LOCK_SH) if read_only else (os.O_RDWR, fcntl.LOCK_EX)))

    def make_lock_file(self) -> None:
        """Comes before the first change, and not in `lock`, so that a refused start leaves no file."""
        try:
            if self._lock_file < 0:
                self._lock(os.O_RDWR | os.O_CREAT | os.O_EXCL, fcntl.LOCK_EX)
        except FileExistsError:
            raise BlockingIOError from None
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            log.warning("no room for %s: only this host is kept from using the log twice", self.path / LOCK)

    def _lock(self, flags: int, kind: int) -> None:
        self._lock_file = self._open(LOCK, flags)
        fcntl.flock(self._lock_file, kind | fcntl.LOCK_NB)
        self._watch.add(LOCK, os.fstat(self._lock_file))

    def unlock(self) -> None:
        for file in self._lock_file, self._directory:
            if file >= 0:
                os.close(file)
        self._directory = self._lock_file = -1

    def start(self, on_loss: Callable[[Fatal], None]) -> None:
        """Start the threads. `on_loss` is called on the loop if the directory or a watched file goes."""
        loop, self._loop_thread = asyncio.get_running_loop(), threading.current_thread()
        # Apart, so that no kind of work queues behind another.
        counts = {"commit": 1, "housekeeping": 1, "read": _READ_THREADS}
        self._threads = {work: Threads(work, count) for work, count in counts.items()}
        self._watch.start(os.fstat(self._directory), lambda loss: loop.call_soon_threadsafe(on_loss, loss))

    def stop(self) -> None:
        """Return once no thread uses a file."""
        self._stopping.set()
        self._watch.stop()
        while self._threads:
            self._threads.popitem()[1].stop()

    def watch(self, name: str) -> None:
        """From now on it is a loss if anything but `rename` or `remove` takes the file from its name."""
        try:
            self._watch.add(name, os.stat(name, dir_fd=self._directory))
        except FileNotFoundError:
            raise self._watch.lost(name, "removed or moved") from None

    def watch_commits(self, name: str, log_id: bytes) -> None:
        """Commits go to this watched file next, and it is a loss too if its label loses the log's id."""
        self._watch.set_in_use(name, log_id)

    def make_private(self) -> None:
        if os.fstat(self._directory).st_uid == os.geteuid():
            os.fchmod(self._directory, 0o700)

    def names(self) -> list[str]:
        return os.listdir(self._absolute)

    def exists(self, name: str) -> bool:
        try:
            os.lstat(name, dir_fd=self._directory)
        except FileNotFoundError:
            return False
        return True

    def free_bytes(self) -> int:
        usage = os.statvfs(self._directory)
        return usage.f_bavail * usage.f_frsize

    def total_bytes(self) -> int:
        usage = os.statvfs(self._directory)
        return usage.f_blocks * usage.f_frsize

    def open(self, name: str, write: bool = False) -> int:
        """For writing, the file is made if it is missing, unless it is watched."""
        create = 0 if name in self._watch else os.O_CREAT
        if write and not create:
            self._watch.check(name)  # What has taken its place must not be written over.
        try:
            return self._open_patiently(name, os.O_RDWR | create if write else os.O_RDONLY)
        except FileNotFoundError:
            self._watch.check(name)
            raise

    def _open_patiently(self, name: str, flags: int) -> int:
        """A thread waits for a free file descriptor. The loop cannot: it may be the one to free it."""
        for attempt in itertools.count():
            try:
                file = self._open(name, flags)
                break
            except OSError as error:
                on_loop = self._loop_thread in (None, threading.current_thread())
                if error.errno not in NO_DESCRIPTOR or on_loop or self._stopping.wait(_RETRY_OPEN_S):
                    raise
                if not attempt:
                    log.warning("waiting to open %s: %s", self.path / name, error.strerror)
        return file

    def _open(self, name: str, flags: int) -> int:
        file = os.open(name, flags, 0o600, dir_fd=self._directory)
        if flags & os.O_RDWR and os.geteuid() == 0:
            # A command under sudo must not lock the directory's owner out.
            directory = os.fstat(self._directory)
            with suppress(PermissionError):
                os.fchown(file, directory.st_uid, directory.st_gid)
        return file

    def close(self, file: int) -> None:
        os.close(file)

    @contextmanager
    def opened(self, name: str, write: bool = False) -> Iterator[int]:
        file = self.open(name, write)
        try:
            yield file
        finally:
            self.close(file)

    def size(self, file: int) -> int:
        return os.fstat(file).st_size

    def read(self, file: int, offset: int, length: int) -> bytes:
        return os.pread(file, length, offset)

    def write_synced(self, file: int, offset: int, pieces: Sequence[bytes], length: int) -> None:
        """Return once the `length` bytes of `pieces`, and the file's size, are on stable storage."""
        if len(pieces) > _MOST_PIECES:
            pieces = [b"".join(pieces)]
        flag = self._sync_flag
        try:
            _write(file, offset, pieces, length, flag)
        except OSError as error:
            if not flag or error.errno not in _UNSUPPORTED:
                raise
            # The kernel refuses the flag, as gVisor does.
            flag = self._sync_flag = 0
            _write(file, offset, pieces, length, flag)
        if not flag:
            (os.fdatasync if _ON_LINUX else self.sync)(file)

    async def commit(self, file: int, offset: int, pieces: Sequence[bytes], length: int) -> None:
        """`write_synced`, on the loop while the disk is quick and in a thread while it is not."""
        if self._usual_write_s < _SLOW_WRITE_S and length < _LARGE_WRITE_BYTES:
            self._timed_write(file, offset, pieces, length)
        else:
            await self._threads["commit"].run(self._timed_write, file, offset, pieces, length)

    def _timed_write(self, file: int, offset: int, pieces: Sequence[bytes], length: int) -> None:
        began = perf_counter()
        self.write_synced(file, offset, pieces, length)
        ended = perf_counter()
        self._usual_write_s += (ended - began - self._usual_write_s) / 16
        if ended - self._name_checked_at > _CHECK_NAME_S:
            self._name_checked_at = ended
            self._watch.check_in_use_exists()

    def sync(self, file: int) -> None:
        if sys.platform == "darwin":
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        else:
            os.fsync(file)

    def allocate(self, file: int, offset: int, length: int) -> None:
        """Claim blocks, so that writing there cannot find the disk full."""
        if _ON_LINUX:
            try:
                os.posix_fallocate(file, offset, length)
                return
            except OSError as error:
                # Unlike glibc, musl does not stand in for a file system that lacks the call.
                if error.errno not in _UNSUPPORTED:
                    raise
        if self.free_bytes() < 2 * length:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(file, size)

    def uncache(self, file: int) -> None:
        """Drop its clean pages, so that the next read comes from the disk.

        Also after large writes: they leave large pages, and a later small write would sync a whole one.
        """
        if _ON_LINUX:
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)

    def rename(self, old: str, new: str) -> None:
        self._watch.check(old)
        self._watch.discard(old)
        os.rename(old, new, src_dir_fd=self._directory, dst_dir_fd=self._directory)

    def remove(self, name: str) -> None:
        self._watch.check(name)
        self._watch.discard(name)
        os.unlink(name, dir_fd=self._directory)

    def sync_directory(self) -> None:
        self.sync(self._directory)

    async def offload(self, function: Callable[..., T], *args: Any) -> T:
        """Run housekeeping without holding up the loop."""
        return await self._threads["housekeeping"].run(function, *args)

    async def offload_read(self, function: Callable[..., T], *args: Any) -> T:
        return await self._threads["read"].run(function, *args)


def _write(file: int, offset: int, pieces: Sequence[bytes], length: int, flags: int) -> None:
    while (written := os.pwritev(file, pieces, offset, flags)) < length:
        offset, length, pieces = offset + written, length - written, [b"".join(pieces)[written:]]


@contextmanager
def _closing(file: int) -> Iterator[int]:
    try:
        yield file
    finally:
        os.close(file)
