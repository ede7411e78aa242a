"""What an application uses.

There is one implementation, which blocks. For an async driver it runs in SQLAlchemy's greenlet, where each
wait for the database, for qd or for the clock yields to the event loop.
"""

import asyncio
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from sqlalchemy import Connection, Engine, MetaData, StaticPool
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only, greenlet_spawn

from qd_client import Client, QdError
from qd_client import _requests as requests
from qd_client._outbox.relay import TIMEOUT_S, Relay, Sender, Stopping
from qd_client._outbox.rows import Row
from qd_client._requests import NO_JSON, Args, Body, Duration, PutOptions
from qd_client.sqlalchemy import _table
from qd_client.sqlalchemy._commits import send_at_commit
from qd_client.worker import Prepared
from qd_client.worker._tasks.sending import request_async
from qd_client.worker._tasks.task import _put_options

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session

    AsyncTransacting = AsyncSession | async_scoped_session[Any] | AsyncConnection

Transacting = Session | scoped_session[Any] | Connection


class Outbox:
    """Adds the table `qd_outbox` to `metadata`. `url` and `token` default to QD_URL and QD_TOKEN.

    `dedup` is for the jobs that have no key of their own.
    Threads, forked processes and event loops may share one.
    """

    def __init__(
        self,
        metadata: MetaData,
        url: str | None = None,
        *,
        token: str | None = None,
        dedup: Duration | None = None,
    ) -> None:
        if not isinstance(metadata, MetaData):
            raise TypeError(f"an Outbox takes a MetaData, such as Base.metadata, not {metadata!r}")
        self._client = client = Client(url, token=token, timeout=TIMEOUT_S, retry_for=0)
        self._sender = Sender(client._pool.request_each)
        self._async_sender = Sender(lambda op, each: await_only(_request_each(client, op, each)), _sleep)
        self._unless_keyed = requests.to_wire(dedup=dedup)
        self.table = _table.define(metadata)

    def put(
        self,
        session: Transacting,
        queue: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        **options: Unpack[PutOptions],
    ) -> str:
        """Store a message if and when the session's transaction commits. Return the message's key."""
        return self._add(session, requests.put(queue, body, json, options))

    async def put_async(
        self,
        session: "AsyncTransacting",
        queue: str,
        body: Body | None = None,
        *,
        json: Any = NO_JSON,
        **options: Unpack[PutOptions],
    ) -> str:
        return await self._add_async(session, requests.put(queue, body, json, options))

    def enqueue(self, session: Transacting, job: Prepared[Any]) -> str:
        """As `put`, for what a task's `prepare` returns."""
        return self._add(session, self._put_of(job))

    async def enqueue_async(self, session: "AsyncTransacting", job: Prepared[Any]) -> str:
        return await self._add_async(session, self._put_of(job))

    def relay(self, engine: Engine, *, burst: bool = False, stop: threading.Event | None = None) -> None:
        """Send the rows that others have left, through any outage, until `stop` is set.

        With `burst`, return once no row is due, and raise in an outage.
        """
        if not isinstance(engine, Engine):
            raise TypeError(f"relay takes an Engine, and relay_async an AsyncEngine; this is {type(engine)}")
        self._relay(engine, burst, stop or threading.Event())

    async def relay_async(self, engine: "AsyncEngine", *, burst: bool = False) -> None:
        """As `relay`, until it is cancelled."""
        if isinstance(engine, Engine):
            raise TypeError("relay_async takes an AsyncEngine; for an Engine, call relay in a thread")
        await greenlet_spawn(self._relay, engine.sync_engine, burst, _UntilCancelled())

    def close(self) -> None:
        """Disconnect from qd."""
        self._client.close()

    def _put_of(self, job: Prepared[Any]) -> Args:
        if not isinstance(job, Prepared):
            raise TypeError(f"enqueue takes task.prepare(...), not {job!r}")
        options, here = job._task._all_options(), self._client._settings
        if (client := options.get("client")) is not None:
            there = getattr(client, "_settings", None)  # An atomic group has none.
            if there is None or set(there.addresses) != set(here.addresses):
                raise ValueError(f"the task has client={client!r}, but this outbox sends to {here}")
        return requests.put(options["queue"], job._body, NO_JSON, _put_options(options))

    def _add(self, session: Transacting, put: Args) -> str:
        row = Row.of(put if "key" in put else self._unless_keyed | put)
        if isinstance(session, scoped_session):
            session = session()
        if isinstance(session, Connection):
            _table.insert(session, self.table, row)  # No event follows its commit, so a relay sends it.
        elif isinstance(session, Session):
            connection = self._connection_of(session)
            _table.insert(connection, self.table, row)
            send_at_commit(session, self._sender_for(connection), self.table, connection, row.token)
        else:
            raise TypeError(
                f"give a Session or a Connection, not {type(session).__name__}; "
                "with an async one, await the method whose name ends in _async"
            )
        return str(put.get("key", row.token))

    async def _add_async(self, session: "AsyncTransacting", put: Args) -> str:
        # Not at the top, since it needs greenlet.
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

        if isinstance(session, async_scoped_session):
            session = session()
        if not isinstance(session, AsyncSession | AsyncConnection):
            raise TypeError(f"give an AsyncSession or an AsyncConnection, not {type(session).__name__}")
        return await session.run_sync(self._add, put)

    def _connection_of(self, session: Session) -> Connection:
        """Going through `session.execute` would flush objects that the application has yet to complete."""
        try:
            return session.connection({"clause": self.table.insert()})
        except UnboundExecutionError as error:
            error.add_note("Name the outbox's database too: binds={..., outbox.table: engine}")
            raise

    def _sender_for(self, bind: Engine | Connection) -> Sender:
        return self._async_sender if bind.dialect.is_async else self._sender

    def _relay(self, engine: Engine, burst: bool, stopping: Stopping) -> None:
        if isinstance(engine.pool, StaticPool) and not burst:
            raise ValueError("a StaticPool has one connection, where a relay would send uncommitted rows")
        relay = Relay(self._sender_for(engine), _table.BoundTable(self.table, engine))
        (relay.drain if burst else relay.run)(stopping)


async def _request_each(client: Client, op: str, each: Sequence[Args]) -> list[Args | QdError]:
    async def answer(args: Args) -> Args | QdError:
        try:
            return await request_async(client, op, args)
        except QdError as error:
            return error

    return await asyncio.gather(*map(answer, each))


def _sleep(seconds: float) -> None:
    await_only(asyncio.sleep(seconds))


class _UntilCancelled:
    def is_set(self) -> bool:
        return False

    def wait(self, timeout: float, /) -> bool:
        _sleep(timeout)
        return False
