"""The real engine, writer and store in this process, on a disk in memory and a clock that tests move."""

import asyncio
import itertools
from contextlib import suppress

import msgpack

from qd.ops.dispatch import Dispatcher
from qd.settings.config import Limits, Tuning
from qd.settings.defaults import QueueDefaults
from qd.store.files import FileStore
from qd.writer.defaults import adopt_defaults
from qd.writer.pacing import Abandoned
from qd.writer.session import Session
from qd.writer.writer import Clock, Writer
from tests.support.memory_disk import MemoryDisk
from tests.support.wire import Refused

TINY = Tuning(
    extent_bytes=32 << 10,
    parcel_bytes=256,
    cache_bytes=4 << 10,
    page_rows=4,
    open_pages=8,
    slice_rows=2,
    flow_rows=8,
    lapse_every_ms=0,
    slice_bytes=2 << 10,
    checkpoint_bytes=24 << 10,
    checkpoint_record_bytes=8 << 10,
    garbage_bytes=32 << 10,
)


async def checkpoint_now(maintenance):
    with suppress(Abandoned):
        async with maintenance.working:
            await maintenance.tidy_log()


class Caller(Session):
    """Collects replies by tag, as they would come off the wire."""

    def __init__(self, dispatcher):
        super().__init__("harness")
        self.replies, self._dispatcher, self._unsent = {}, dispatcher, []

    def submit(self, tag, op, args):
        self._unsent.append((tag, op, msgpack.unpackb(msgpack.packb(args))))
        if len(self._unsent) == 1:
            self.resume()

    def resume(self):
        while self._unsent and self._dispatcher.submit(self, *self._unsent[0]):
            del self._unsent[0]

    def send(self, replies):
        self.replies |= {tag: outcome for tag, *outcome in msgpack.unpackb(msgpack.packb(replies))}


class Harness:
    def __init__(self, disk=None, tuning=TINY, limits=None, defaults=None):
        self.disk, self.tuning, self.limits = disk or MemoryDisk(), tuning, limits or Limits()
        self.wall_ms, self._monotonic_ms = 1_800_000_000_000, 0
        self.defaults = defaults
        """The tables under `queues` in the configuration of the next start."""
        self._tags = itertools.count(1)
        self._loop = None
        self.start()

    def start(self):
        self._loop = asyncio.new_event_loop()
        clock = Clock(lambda: self.wall_ms * 10**6, lambda: self._monotonic_ms * 10**6)
        store = FileStore(self.disk, self.tuning, new_log_id=bytes(range(16)))
        try:
            self.writer = self._loop.run_until_complete(Writer.start(store, self.limits, self.tuning, clock))
            defaults = None if self.defaults is None else QueueDefaults(self.defaults)
            self._loop.run_until_complete(adopt_defaults(self.writer, defaults))
        except BaseException:
            self.crash()
            raise
        self.caller = Caller(Dispatcher(self.writer))
        self.settle()

    def settle(self):
        """Run until nothing is left that could happen without a request or the clock."""
        while self._loop._ready:
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
        if self.writer.failed.done():
            raise self.writer.failed.result()

    def send(self, op, /, **args):
        tag = next(self._tags)
        self.caller.submit(tag, op, args)
        return tag

    def result(self, tag):
        self.settle()
        error, result = self.caller.replies.pop(tag)
        if error:
            raise Refused(error)
        return result

    def call(self, op, /, **args):
        return self.result(self.send(op, **args))

    def advance(self, ms, with_wall=True):
        self._monotonic_ms += ms
        self.step_wall(ms if with_wall else 0)

    def step_wall(self, ms):
        self.wall_ms += ms
        self.writer.wake()
        self.settle()

    def checkpoint(self):
        self.writer.spawn(checkpoint_now(self.writer.maintenance))
        self.settle()

    def crash(self):
        """As `kill -9`: nothing more runs, and the disk keeps all that was written."""
        loop, self._loop = self._loop, None
        if loop:
            for task in asyncio.all_tasks(loop):
                task.cancel()
            loop.run_until_complete(asyncio.sleep(0))
            loop.close()

    close = crash

    def stop(self):
        self._loop.run_until_complete(self.writer.close())
        self.crash()

    def restart(self):
        self.crash()
        self.start()
