"""A disk that keeps only what it must.

File data is durable by sector, and a file's size and its name are each durable apart from that. A synced
write makes its own range durable and no other. A failed sync leaves the new bytes in the cache, counted as
clean, so that no later sync writes them, as Linux does.
"""

import errno
import os
from collections import Counter
from pathlib import Path

from qd.store.disk import Disk
from tests.simulation.faults import Crash

SECTOR = 512
PAGE = 4096
PLENTY = 1 << 40


def _error(number):
    return OSError(number, os.strerror(number))


def _sectors(offset, length):
    return range(offset // SECTOR, -(-(offset + length) // SECTOR))


def _resize(data, size):
    data[size:] = bytes(max(0, size - len(data)))


class File:
    def __init__(self, data=b""):
        self.cached, self.durable = bytearray(data), bytearray(data)
        self.dirty, self.forgotten = set(), set()

    def write(self, offset, data):
        if offset > len(self.cached):
            _resize(self.cached, offset)
        self.cached[offset : offset + len(data)] = data
        self.dirty.update(_sectors(offset, len(data)))

    def flush(self, sectors):
        """Make a range of sectors durable, and the size."""
        _resize(self.durable, len(self.cached))
        span = slice(sectors.start * SECTOR, sectors.stop * SECTOR)
        self.durable[span] = self.cached[span]
        self.dirty.difference_update(sectors)
        self.forgotten.difference_update(sectors)

    def sync(self):
        self.flush(range(0))
        for sector in list(self.dirty):
            self.flush(range(sector, sector + 1))

    def fail_sync(self, rng):
        self._land_some(rng, max(len(self.cached), len(self.durable)))
        self.forgotten |= self.dirty
        self.dirty = set()

    def evict(self):
        """Forgotten sectors are read from the medium again."""
        for sector in self.forgotten - self.dirty:
            span = slice(sector * SECTOR, min((sector + 1) * SECTOR, len(self.cached)))
            self.cached[span] = self.durable[span].ljust(len(self.cached[span]), b"\0")
        self.forgotten = set()

    def lose_power(self, rng):
        """With no `rng`, all that was not synced is lost. Return what became of the sectors in flight."""
        fates = []
        if rng and (self.dirty or len(self.cached) != len(self.durable)):
            sizes = len(self.durable), len(self.cached)
            fates = self._land_some(rng, rng.choice([*sizes, rng.randint(min(sizes), max(sizes))]))
        self.cached[:] = self.durable
        self.dirty, self.forgotten = set(), set()
        return fates

    def _land_some(self, rng, size):
        """Any subset lands, which covers every order. A sector in flight may tear, or land scrambled."""
        _resize(self.durable, size)
        share, roughness = rng.choice([0, 0.5, 0.9, 1]), rng.choice([0, 0, 0.3])
        fates = []
        for sector in sorted(self.dirty):
            span = slice(sector * SECTOR, min((sector + 1) * SECTOR, size, len(self.cached)))
            old, new = self.durable[span], self.cached[span]
            if old == new:
                continue
            if rng.random() >= share:
                fates.append("lost")
                continue
            fate = "landed out of order" if "lost" in fates else "landed"
            if rng.random() < roughness:
                # Bytes that the write leaves as they were come to no harm: see docs/durability.md.
                at = rng.choice([at for at in range(len(new)) if old[at] != new[at]])
                flipped = new[:at] + bytes([new[at] ^ 1 << rng.randrange(8)]) + new[at + 1 :]
                new = rng.choice([new[:at] + old[at:], old[:at] + new[at:], flipped])
                fate = "scrambled" if new is flipped else "torn"
            self.durable[span] = new
            fates.append(fate)
        return fates


class Medium:
    """One directory, with the kernel's cache of it. It outlives each process."""

    def __init__(self, contents=None):
        self.files = {name: File(data) for name, data in (contents or {}).items()}
        self.capacity = PLENTY
        self._durable_names, self._changes = dict(self.files), []

    def contents(self):
        return {name: bytes(file.cached) for name, file in self.files.items()}

    def used_bytes(self):
        return sum([len(file.cached) for file in self.files.values()])

    def relink(self, old, new):
        """Create (no `old`), rename or remove (no `new`), as one change."""
        if old and old not in self.files:
            raise _error(errno.ENOENT)
        file = self.files.pop(old) if old else File()
        if new:
            self.files[new] = file
        self._changes.append((old, new, file))

    def sync_names(self):
        self._durable_names, self._changes = dict(self.files), []

    def lose_power(self, rng=None):
        """Return counts of what became of all that was in flight."""
        self.files, fates = self._durable_names, Counter()
        for old, new, file in self._changes:
            lands = rng and rng.random() < 0.5
            fates[f"unsynced names: {'landed' if lands else 'lost'}"] += 1
            if lands:
                self.files.pop(old, None)
                if new:
                    self.files = {name: it for name, it in self.files.items() if it is not file} | {new: file}
        self.sync_names()
        for file in self.files.values():
            fates.update(f"unsynced sectors: {fate}" for fate in file.lose_power(rng))
        return fates


class SimulatedDisk(Disk):
    """One process's view of a medium. Every call that changes something is a place to crash."""

    def __init__(self, medium, loop, rng, fuse, pace):
        super().__init__(Path("simulated"))
        self.medium, self._loop, self._rng, self._fuse, self._pace = medium, loop, rng, fuse, pace
        self._in_background = False
        self.last_commit = None
        """The file, offset and length of the frame written last."""

    def _nothing(self, *_, **__):
        pass

    lock = unlock = make_private = close = _nothing
    make_lock_file = start = stop = watch = watch_commits = _nothing

    def _step(self, call):
        if self._in_background:
            # The loop goes on between the calls of a thread.
            self._in_background = False
            for _ in range(self._rng.choice(self._pace.between_calls)):
                self._loop.turn()
            self._in_background = True
        self._fuse.step(call, self._in_background)

    def _sync_step(self, call, file=None):
        self._step(call)
        if self._fuse.fails_sync():
            if file:
                file.fail_sync(self._rng)
            raise _error(errno.EIO)

    def names(self):
        return list(self.medium.files)

    def exists(self, name):
        return name in self.medium.files

    def free_bytes(self):
        return max(0, self.medium.capacity - self.medium.used_bytes())

    def open(self, name, write=False):
        if name not in self.medium.files:
            if not write:
                raise _error(errno.ENOENT)
            self._step("create")
            self.medium.relink(None, name)
        return self.medium.files[name]

    def size(self, file):
        return len(file.cached)

    def read(self, file, offset, length):
        return bytes(file.cached[offset : offset + length])

    def _claim(self, file, end):
        if end > len(file.cached) and end - len(file.cached) > self.free_bytes():
            raise _error(errno.ENOSPC)

    def _write(self, call, file, offset, pieces, length):
        data = b"".join(pieces)
        assert len(data) == length
        self._step(call)
        self._claim(file, offset + length)
        try:
            self._fuse.step(call, self._in_background)
        except Crash:
            file.write(offset, data[: self._rng.randint(0, length // PAGE) * PAGE + -offset % PAGE])
            raise
        file.write(offset, data)

    def _finish_write(self, call, file, offset, length):
        self._sync_step(call, file)
        file.flush(_sectors(offset, length))
        self._step(call)

    def write_synced(self, file, offset, pieces, length):
        self._write("write", file, offset, pieces, length)
        self._finish_write("write", file, offset, length)

    async def commit(self, file, offset, pieces, length):
        self._write("commit", file, offset, pieces, length)
        self.last_commit = file, offset, length
        await self._loop.pause(self._rng.choice(self._pace.commit))
        self._finish_write("commit", file, offset, length)

    def sync(self, file):
        self._sync_step("sync", file)
        file.sync()

    def allocate(self, file, offset, length):
        self._step("allocate")
        self._claim(file, offset + length)
        _resize(file.cached, max(len(file.cached), offset + length))

    def truncate(self, file, size):
        self._step("truncate")
        _resize(file.cached, size)

    def uncache(self, file):
        file.evict()

    def rename(self, old, new):
        self._step("rename")
        self.medium.relink(old, new)

    def remove(self, name):
        self._step("unlink")
        self.medium.relink(name, None)

    def sync_directory(self):
        self._sync_step("directory sync")
        self.medium.sync_names()

    async def offload(self, function, *args):
        done = self._loop.create_future()
        self._loop.after(self._rng.choice(self._pace.background), self._work, done, function, args)
        return await done

    offload_read = offload

    def _work(self, done, function, args):
        self._in_background = True
        try:
            settle, outcome = done.set_result, function(*args)
        except Exception as error:
            settle, outcome = done.set_exception, error
        self._in_background = False
        if not done.done():
            settle(outcome)
