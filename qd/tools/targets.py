"""Where a new log goes. Until its block has ended well it is marked unfinished, and daemons refuse it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from qd.errors import Fatal
from qd.records.position import ORIGIN
from qd.settings.config import Tuning
from qd.store import manifest, segments
from qd.store.base import Store
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.store.manifest import UNFINISHED
from qd.store.postgres import postgres_store

NewLog = tuple[Store, bytes]
"""A store that is ready for `append`, and its log id."""

# A file system of its own is a usual place for data.
_HARMLESS = {"lost+found"}


@asynccontextmanager
async def new_directory(path: Path) -> AsyncIterator[NewLog]:
    with closing(_Unfinished(path)) as claim:
        claim.begin()
        try:
            store = FileStore(claim.disk, Tuning())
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

    def lock(self, create: bool = True) -> None:
        pass

    def unlock(self) -> None:
        pass


class _Unfinished:
    def __init__(self, path: Path) -> None:
        self.disk = _DiskUnderClaim(path)

    def begin(self) -> None:
        disk = self.disk
        try:
            Disk.lock(disk)
        except BlockingIOError:
            raise Fatal(f"{disk.path} is in use by another qd; choose a new or empty directory") from None
        names = set(Disk.names(disk)) - _HARMLESS
        left_by_us = {UNFINISHED, *self._log_files()} if UNFINISHED in names else set()
        if names - left_by_us:
            raise Fatal(f"{disk.path} is not empty; choose a new or empty directory")
        with disk.opened(UNFINISHED, write=True) as file:
            disk.sync(file)
        self.clear()

    def _log_files(self) -> list[str]:
        manifests = [name for name in self.disk.names() if name in manifest.COPIES]
        return [*manifests, *map(segments.name_of, segments.numbers_in(self.disk))]

    def clear(self) -> None:
        """The mark stays: a daemon that started here would serve an empty log as if it were the data."""
        for name in self._log_files():
            self.disk.remove(name)
        self.disk.sync_directory()

    def finish(self) -> None:
        self.disk.remove(UNFINISHED)
        self.disk.sync_directory()

    def close(self) -> None:
        Disk.unlock(self.disk)
