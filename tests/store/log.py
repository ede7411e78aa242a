"""Drives a store as the writer does, with frames whose contents a test chooses."""

import asyncio
import functools

from qd.records.batch import Batch
from qd.records.frame import salt_of
from qd.records.parcel import contents_of, decode_stored
from qd.records.position import Checkpoint, Mark


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(asyncio.wait_for(test(*args, **fixtures), 60))

    return run


async def until(check):
    while not check():
        await asyncio.sleep(0.002)


class Log:
    def __init__(self, store):
        self.store = store
        self.notes = []
        """What the one record of each frame that was replayed names."""

    async def replay(self):
        self.head = await self.store.open()
        self.end = self.head.checkpoint.start
        async for frame in self.store.scan(self.end):
            self.notes.append(frame.records()[0][1])
            self.end = frame.header.end
        return self

    async def lead(self):
        await self.replay()
        self.epoch = await self.store.acquire(self.end)
        self.position = self.store.position_after(self.end.position, 0)
        return self

    async def add(self, note, body=b"body", roll=False):
        """Commit one frame, and return the reference of its parcel."""
        store, batch = self.store, Batch(self.position)
        assert store.reserve(batch.end + len(body) + 1024)
        start = batch.end
        batch.add_parcel((), contents_of([body]))
        batch.records.append(("delete", note))
        pieces, self.end = batch.seal(salt_of(self.head.log_id), self.epoch, self.end)
        self.position = store.position_after(self.end.position, self.end.position - batch.position, roll)
        await store.append(batch.position, pieces, self.end)
        return start, batch.end - start

    async def checkpoint(self, drop=()):
        start = Mark(self.position, self.end.checksum)
        checkpoint = Checkpoint(start, (await self.add("checkpoint"),))
        await self.store.publish(checkpoint, drop)
        return checkpoint

    async def bodies(self, refs):
        found = zip(refs, await self.store.read_many(refs), strict=True)
        return [data and decode_stored(position, data).bodies[0] for (position, _), data in found]
