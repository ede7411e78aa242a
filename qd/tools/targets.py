"""Where a new log goes. Until its block has ended well it is marked unfinished, and daemons refuse it."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from qd.errors import Fatal
from qd.records.position import ORIGIN
from qd.settings.config import Tuning
from qd.store import manifest, segments, strays
from qd.store.base import Store
from qd.store.disk import BLOCK, LOCK, Disk
from qd.store.files import FileStore
from qd.store.manifest import UNFINISHED
from qd.store.postgres import postgres_store

NewLog = tuple[Store, bytes]
"""A store that is ready for `append`, and its log id."""

# A file system of its own is a usual place for data.
_HARMLESS = {"lost+found"}
_MARK = re.compile(rb"(?:[0-9a-f]{32}\n)?")


@asynccontextmanager
async def new_directory(path: Path) -> AsyncIterator[NewLog]:
    with closing(_Unfinished(path)) as claim:
        claim.begin()
        try:
            store = FileStore(claim.disk, Tuning(), claim.log_id)
            try:
                head = await store.open()
                await store.acquire(ORIGIN)
                yield store, head.log_id
            finally:
                await store.close()
        except BaseException:
            claim.clear()
            raise
        claim.finish()


@asynccontextmanager
async def new_postgres_log(url: str, log: str) -> AsyncIterator[NewLog]:
    store, log_id = postgres_store(url, log, Tuning()), os.urandom(16)
    try:
        await store.begin_restore(log_id)
        yield store, log_id
        await store.finish_restore()
    finally:
        await store.close()


class _DiskUnderClaim(Disk):
    """The store neither sees the mark nor lets go of the directory."""

    def names(self) -> list[str]:
        return [name for name in super().names() if name != UNFINISHED]

    def lock(self, create: bool = True, read_only: bool = False) -> None:
        pass

    def unlock(self) -> None:
        pass


class _Unfinished:
    """The mark holds the id of the unfinished log, which tells its files from any that were put there."""

    def __init__(self, path: Path) -> None:
        self.disk, self.log_id = _DiskUnderClaim(path), os.urandom(16)

    def begin(self) -> None:
        disk = self.disk
        try:
            Disk.lock(disk)
            left_by_us = self._left_by_earlier_try()
            if set(Disk.names(disk)).difference(_HARMLESS, self._lock_file(), left_by_us):
                raise Fatal(f"{disk.path} is not empty; choose a new or empty directory")
            disk.make_lock_file()
        except BlockingIOError:
            raise Fatal(f"{disk.path} is in use by another qd; choose a new or empty directory") from None
        self._remove([name for name in left_by_us if name != UNFINISHED])
        mark = f"{self.log_id.hex()}\n".encode()
        with disk.opened(UNFINISHED, write=True) as file:
            disk.write_synced(file, 0, [mark], len(mark))
        disk.sync_directory()

    def _lock_file(self) -> list[str]:
        """One that holds anything is a user's."""
        return [LOCK] if self.disk.exists(LOCK) and not (self.disk.path / LOCK).stat().st_size else []

    def _left_by_earlier_try(self) -> list[str]:
        disk = self.disk
        if not disk.exists(UNFINISHED):
            return []
        with disk.opened(UNFINISHED) as file:
            mark = disk.read(file, 0, BLOCK).rstrip(b"\0")
        if not _MARK.fullmatch(mark):
            return []
        return [UNFINISHED, *self._files_of(bytes.fromhex(mark.decode()) or self._id_in_files())]

    def _id_in_files(self) -> bytes:
        """For a mark that is empty."""
        found, _ = manifest.read(self.disk)
        labels = (strays.beginning_of(self.disk, number) or b"" for number in segments.numbers_in(self.disk))
        return found.log_id if found else next(filter(None, map(segments.log_id_of, labels)), self.log_id)

    def _files_of(self, log_id: bytes) -> list[str]:
        """In an order of removal after any part of which the rest is still recognised."""
        disk, last, names = self.disk, 0, []
        for number in segments.numbers_in(disk):
            labelled = segments.log_id_of(strays.beginning_of(disk, number) or b"") == log_id
            if labelled or strays.is_leftover(disk, log_id, number, last):
                last = number
                names.append(segments.name_of(number))
        copies = {name: manifest.read_copy(disk, name) for name in manifest.COPIES if disk.exists(name)}
        return names[::-1] + [name for name, copy in copies.items() if not copy or copy.log_id == log_id]

    def clear(self) -> None:
        """The mark stays: a daemon that started here would serve an empty log as if it were the data."""
        self._remove(self._files_of(self.log_id) + self._lock_file())

    def _remove(self, names: list[str]) -> None:
        for name in names:
            self.disk.remove(name)
        self.disk.sync_directory()

    def finish(self) -> None:
        self.disk.remove(UNFINISHED)
        self.disk.sync_directory()

    def close(self) -> None:
        Disk.unlock(self.disk)
