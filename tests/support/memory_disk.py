"""A Disk whose files are bytearrays."""

import asyncio
import errno
import itertools
import os
from pathlib import Path

from qd.store.disk import Disk


class MemoryDisk(Disk):
    def __init__(self, capacity=1 << 40):
        super().__init__(Path("memory"))
        self.files, self.capacity = {}, capacity
        self._open, self._descriptors = {}, itertools.count(3)

    def _nothing(self, *_, **__):
        pass

    lock = unlock = make_private = sync = sync_directory = uncache = _nothing
    make_lock_file = start = stop = watch = watch_commits = _nothing

    def exists(self, name):
        return name in self.files

    def names(self):
        return list(self.files)

    def free_bytes(self):
        return self.capacity - sum(map(len, self.files.values()))

    def total_bytes(self):
        return self.capacity

    def open(self, name, write=False):
        if name not in self.files and not write:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        file = next(self._descriptors)
        self._open[file] = self.files.setdefault(name, bytearray())
        return file

    def close(self, file):
        del self._open[file]

    def size(self, file):
        return len(self._open[file])

    def read(self, file, offset, length):
        return bytes(self._open[file][offset : offset + length])

    def write_synced(self, file, offset, pieces, length):
        self.allocate(file, offset, length)
        self._open[file][offset : offset + length] = b"".join(pieces)

    async def commit(self, file, offset, pieces, length):
        self.write_synced(file, offset, pieces, length)

    def allocate(self, file, offset, length):
        if (more := offset + length - self.size(file)) > 0:
            if more > self.free_bytes():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._open[file] += bytes(more)

    def truncate(self, file, size):
        del self._open[file][size:]

    def rename(self, old, new):
        self.files[new] = self.files.pop(old)

    def remove(self, name):
        if self.files.pop(name, None) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))

    async def offload(self, function, *args):
        await asyncio.sleep(0)
        return function(*args)

    offload_read = offload
