"""The real scheduler, which tells what it fires and can be made to wait as it would for a full batch."""

import asyncio

from qd.writer.scheduler import Scheduler

FIRE = "fire"
"""In place of an op. Its arguments and its result are those of the model's `op_fire`."""


class WatchedScheduler(Scheduler):
    """It starts out held, since the model must have followed the clocks before anything fires."""

    def __init__(self, writer):
        super().__init__(writer)
        self._released, self._task = asyncio.Event(), None
        self.is_overtaken = False
        """Whether a request or a step of the clock has come since it chose what to fire."""

    def hold(self):
        self._released.clear()
        self.is_overtaken = True

    def release(self):
        self._released.set()

    def _is_in_its_task(self):
        """And not in a request, such as a `trigger`."""
        return self._task is not None and asyncio.current_task(self._task.get_loop()) is self._task

    async def _pass_gate(self):
        while not self._released.is_set():
            await self._released.wait()
            await self._writer.room_in_batch()

    async def _fire_slice(self):
        self._task = asyncio.current_task()
        await self._pass_gate()
        self.is_overtaken = False
        await super()._fire_slice()

    async def read(self, rows):
        templates = await super().read(rows)
        if self._is_in_its_task():
            await self._pass_gate()
        return templates

    def watch(self, on_firing):
        """Call it with the arguments and the result of each."""
        emit_large = self._engine.emit_large

        def watched(record, *weights):
            emit_large(record, *weights)
            match record:
                case ("atomic", [_, ("advance", queue, name, *_, id_)]) | ("advance", queue, name, *_, id_):
                    if self._is_in_its_task():
                        args = {"queue": queue, "name": name, "in_any_order": self.is_overtaken}
                        on_firing(args, {"ids": [id_] if id_ else []})

        self._engine.emit_large = watched
