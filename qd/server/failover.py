"""A node that shares its log with others: a standby until it wins the log, and again once it loses it."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from qd.errors import Fatal
from qd.ops.dispatch import Dispatcher
from qd.ops.standby import Standby
from qd.server.node import Node
from qd.settings.config import Limits, Tuning
from qd.store import postgres
from qd.store.postgres.database import Database, StartOver
from qd.store.postgres.store import PostgresStore
from qd.writer.clock import serving_clock
from qd.writer.defaults import adopt_defaults
from qd.writer.ids import fresh_start
from qd.writer.writer import Writer

log = logging.getLogger(__name__)

T = TypeVar("T")


class FailoverNode(Node):
    drain_s = 0.5  # Nobody is served until the log is handed over, so one slow reader must not delay that.
    _store: PostgresStore

    def __init__(self, database: Database, limits: Limits, tuning: Tuning, must_exist: bool) -> None:
        super().__init__(PostgresStore(database, tuning, must_exist=must_exist), limits, tuning)
        self._database, self._must_exist = database, must_exist
        self._has_role = asyncio.Event()
        self._life: asyncio.Task[None] | None = None
        self.dispatcher = Standby(lambda: self.leader)

    async def start(self) -> None:
        """Return once this node leads, or has caught up with the one that does."""
        self._life = asyncio.create_task(self._live())
        try:
            await self.unless_failed(self._has_role.wait())
        except BaseException:
            await self.close()
            raise

    async def unless_failed(self, work: Coroutine[Any, Any, T]) -> T:
        assert self._life is not None
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, self._life], return_when=asyncio.FIRST_COMPLETED)
            if self._life.done():
                self._life.result()
            return task.result()
        finally:
            task.cancel()

    async def close(self) -> None:
        # A writer that is still starting waits for its first commit, so it may have to be told twice.
        while self._life and not self._life.done():
            self._life.cancel()
            await asyncio.wait([self._life], timeout=self._database.takeover_ms / 1000)

    async def _live(self) -> None:
        while True:
            try:
                await self._lead(await self._follow())
            except StartOver as reason:
                log.warning("starting over as a standby: %s", reason)
            self._store = PostgresStore(
                self._database, self._tuning, witness=self._store.witness, must_exist=self._must_exist
            )
            # The old state has cycles, and must not stay beside the new one.
            gc.unfreeze()
            gc.collect()

    async def _follow(self) -> Writer:
        store = self._store
        store.address, store.on_follow = self.address, self._note_leader
        writer = await Writer.start(store, self.limits, self._tuning, serving_clock(_outage_free_ns(store)))
        writer.maintenance.checkpoint = store.checkpoint
        return writer

    def _note_leader(self, address: str | None) -> None:
        if address != self.leader or not self._has_role.is_set():
            log.info("standing by for %s, led by %s", self._database.name, address or "an earlier process")
        self.leader = address
        self._has_role.set()

    async def _lead(self, writer: Writer) -> None:
        log.info("leading %s, in epoch %d", self._database.name, writer.epoch)
        try:
            if self._store.must_skip_ids:
                await writer.unless_failed(self._skip_lost_ids(writer))
            await writer.unless_failed(adopt_defaults(writer, self.queue_defaults))
            self._become(writer)
            self._has_role.set()
            raise await asyncio.shield(writer.failed)
        finally:
            self._become(None)
            # Its clients are gone, so nothing that it has yet to commit would be confirmed.
            writer.fail(Fatal("this daemon no longer leads"))
            await writer.close()

    async def _skip_lost_ids(self, writer: Writer) -> None:
        writer.catch_up()
        state = writer.engine.state
        start = fresh_start(max(state.next_id, state.next_lease), writer.engine.wall)
        writer.engine.emit("open", start, start)
        await writer.committed()
        await self._store.mark_ids_skipped()
        log.warning("commits were lost, so ids and leases go on from %d", start)

    def _become(self, writer: Writer | None) -> None:
        self.writer, self.leader = writer, None
        self.dispatcher = Dispatcher(writer) if writer else Standby(lambda: self.leader)
        for notify in self.on_change:
            notify()


def _outage_free_ns(store: PostgresStore) -> Callable[[], int]:
    """Stands still while the database is away, even with no lease open, so that `once` outcomes last too."""
    latest_ns = 0

    def monotonic_ns() -> int:
        nonlocal latest_ns
        latest_ns = max(latest_ns, time.monotonic_ns() - int(store.stalled_s * 1e9))
        return latest_ns

    return monotonic_ns


def postgres_node(url: str, log: str, limits: Limits, tuning: Tuning, must_exist: bool = False) -> Node:
    return FailoverNode(postgres.connect(url, log), limits, tuning, must_exist)
