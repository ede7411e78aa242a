"""A log that is being served, and the dispatcher that its transports submit to."""

from collections import Counter
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from qd.ops.dispatch import Dispatcher
from qd.ops.standby import Standby
from qd.settings.config import Limits, Tuning
from qd.settings.defaults import QueueDefaults
from qd.store import manifest, segments
from qd.store.base import Store
from qd.store.disk import Disk
from qd.store.files import FileStore
from qd.writer.clock import serving_clock
from qd.writer.defaults import adopt_defaults
from qd.writer.trail import Trail
from qd.writer.writer import Writer

T = TypeVar("T")


class Node:
    drain_s = 5.0
    """How long a stop may go on serving the requests that have arrived."""

    def __init__(self, store: Store, limits: Limits, tuning: Tuning) -> None:
        self._store, self.limits, self._tuning = store, limits, tuning
        self.queue_defaults: QueueDefaults | None = None
        """To be set before `start`."""
        self.dispatcher: Dispatcher | Standby
        self.writer: Writer | None = None
        """None while this node does not lead."""
        self.leader: str | None = None
        """The address of the one that does, where known."""
        self.address = ""
        """Where clients reach it, once it listens."""
        self.on_change: list[Callable[[], None]] = []
        """Called when `dispatcher` is replaced. Sessions of the old one will get no more replies."""
        self.trail = Trail()
        self.refusals: Counter[str] = Counter()
        """By code. A transport counts each as it sends it, so none is missed or counted twice."""

    async def start(self) -> None:
        """Return once `dispatcher` can be used."""
        self.writer = await Writer.start(self._store, self.limits, self._tuning, serving_clock())
        await self.writer.unless_failed(adopt_defaults(self.writer, self.queue_defaults))
        self.dispatcher = Dispatcher(self.writer)

    async def unless_failed(self, work: Coroutine[Any, Any, T]) -> T:
        """Await the work, or raise what ended this node."""
        assert self.writer is not None
        return await self.writer.unless_failed(work)

    async def close(self) -> None:
        if self.writer:
            await self.writer.close()


def holds_log(data: Path) -> bool:
    """Whether this is a data directory, sound or not. It looks only at names, so a daemon may be using it."""
    disk = Disk(data)
    return data.is_dir() and bool(set(manifest.COPIES) & set(disk.names()) or segments.numbers_in(disk))


def file_node(data: Path, limits: Limits, tuning: Tuning, must_exist: bool = False) -> Node:
    return Node(FileStore(Disk(data), tuning, must_exist=must_exist), limits, tuning)
