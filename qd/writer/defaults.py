"""Bringing the queues of a log in line with the defaults that its daemon was started with."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable

from qd.engine.commands.core import Engine
from qd.engine.state.queue import Queue
from qd.errors import NotYet
from qd.settings.defaults import QueueDefaults
from qd.writer.writer import Writer

log = logging.getLogger(__name__)

_RECORD_BYTES = 1024
"""At most, with the longest name and every setting."""
_COMPARED_IN_SLICE = 256


async def adopt_defaults(writer: Writer, defaults: QueueDefaults | None) -> None:
    """Before the first request. With None, as for a daemon without a file, queues keep what they have."""
    engine, queues = writer.engine, writer.engine.state.queues
    if defaults is None:
        if count := sum([bool(queue.defaults) for queue in queues.values()]):
            log.info("there is no configuration file, so queues keep their earlier defaults: %d", count)
        return
    engine.defaults = defaults
    if outdated := await _outdated(engine):
        log.info("queues whose defaults have changed: %d, such as %r", len(outdated), outdated[0])
        await _update(writer, outdated)
    if outdated:
        log.warning("the disk is full, so queues keep their earlier defaults for now: %d", len(outdated))
        writer.spawn(_update_as_room_returns(writer, outdated))
    _report_overrides(queues.values())


async def _outdated(engine: Engine) -> deque[str]:
    names: deque[str] = deque()
    for number, queue in enumerate(list(engine.state.queues.values()), 1):
        if queue.defaults != engine.defaults.of(queue.name):
            names.append(queue.name)
        if not number % _COMPARED_IN_SLICE:
            await asyncio.sleep(0)  # A leader that gives no sign of life is replaced.
    return names


async def _update(writer: Writer, names: deque[str]) -> None:
    """Those for which the disk has no room are left in `names`."""
    engine, before = writer.engine, len(names)
    while names and await _has_room(writer):
        if (name := names.popleft()) in engine.state.queues:
            engine.emit_large(("defaults", name, engine.defaults.of(name)), 1)
    if len(names) < before:
        await writer.committed()


async def _has_room(writer: Writer) -> bool:
    """As for a put. The last room of a full disk is for its checkpoint."""
    while True:
        await writer.room_in_batch()
        try:
            return not writer.space.paused and writer.space.reserve(_RECORD_BYTES, 0)
        except NotYet:
            await writer.space.settled()
            await writer.give_way()


async def _update_as_room_returns(writer: Writer, names: deque[str]) -> None:
    room_changed = writer.scheduler.room_changed
    while names:
        await room_changed.wait()
        room_changed.clear()
        await _update(writer, names)
    log.info("every queue now has the defaults of the file")


def _report_overrides(queues: Iterable[Queue]) -> None:
    """Nothing else tells an operator why a line of the file has no effect."""
    if overriding := [queue for queue in queues if _overridden(queue)]:
        first = overriding[0]
        sample = f"{first.name!r} ({', '.join(_overridden(first))})"
        log.info("queues whose own settings override the file: %d, such as %s", len(overriding), sample)


def _overridden(queue: Queue) -> list[str]:
    return [name for name, value in queue.defaults.items() if getattr(queue.settings, name) != value]
