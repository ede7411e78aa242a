"""Bringing the queues of a log in line with the defaults that its daemon was started with."""

import logging

from qd.settings.defaults import QueueDefaults
from qd.writer.pacing import Abandoned, Pacer
from qd.writer.writer import Writer

log = logging.getLogger(__name__)

_RECORD_BYTES = 1024
"""At most, with the longest name and every setting."""


async def adopt_defaults(writer: Writer, defaults: QueueDefaults | None) -> None:
    """Before the first request. With None, as for a daemon without its file, queues keep what they have."""
    engine, queues = writer.engine, writer.engine.state.queues
    if defaults is None:
        if count := sum([bool(queue.defaults) for queue in queues.values()]):
            log.info("the configuration has no [queues], so queues keep their earlier defaults: %d", count)
        return
    engine.defaults, pacer = defaults, Pacer(writer)
    outdated = [name for name, queue in queues.items() if queue.defaults != defaults.of(name)]
    for done, name in enumerate(outdated):
        try:
            await pacer.make_room(_RECORD_BYTES)
        except Abandoned:
            left = len(outdated) - done
            log.warning("the disk is full, so queues keep their earlier defaults until a restart: %d", left)
            return
        if name in queues:
            engine.emit_large(("defaults", name, defaults.of(name)), 1)
    if outdated:
        await writer.committed()
        log.info("queues whose defaults have changed: %d, such as %r", len(outdated), outdated[0])
