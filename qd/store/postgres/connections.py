"""Connections to the primary, on which a statement either is known to have committed or raises Uncertain."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from qd.errors import Fatal
from qd.store.postgres.database import Uncertain
from qd.store.postgres.location import Location

log = logging.getLogger(__name__)

_Watched = tuple["asyncpg.Connection[Any]", list[str]]
"""A connection, and the warnings that it has had."""

APPLICATION = "qd"
_SLOWEST_BYTES_PER_S = 4 << 20
# However short the takeover time, a busy server must get to finish a login or a commit.
_LEAST_PATIENCE_S = 2
_FAILURES = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.exceptions.InternalClientError,
)
# Waiting does not mend these. Later on they may be an operator's passing slip, and are waited out.
_MISTAKES = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.UndefinedObjectError,
    FileNotFoundError,
)
# A reload can change these under an open connection, so every write returns them. A server with no WAL
# senders waits for no standby, whatever names it has.
DURABILITY = """
    current_setting('fsync') AS fsync,
    current_setting('synchronous_standby_names') = '' OR current_setting('max_wal_senders') = '0'
        AS unreplicated
"""
# Set for the session, so that neither the role's defaults nor a reload can change them. The only sign
# of a cancelled wait for replication is a warning, and every query here is meant to use its index.
_SESSION = """
    SET synchronous_commit = on;
    SET client_min_messages = warning;
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off;
    SET jit = off;
    SET statement_timeout = 0;
    SET lock_timeout = {lock_ms};
    SET tcp_keepalives_idle = 30;
    SET tcp_user_timeout = 60000;
"""


def explain(error: BaseException) -> str:
    return str(error).partition("\n")[0] or "no answer in time"


class Server:
    """Finds the primary among the URL's hosts, and checks that it keeps what it commits."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self.patience_s = max(location.takeover_ms / 1000, _LEAST_PATIENCE_S)
        self._first_host = 0
        self._reached = False
        self.unreplicated = False

    def suspect(self) -> None:
        """The host in use has gone silent, so try the others first."""
        self._first_host += 1

    async def connect(self) -> "asyncpg.Connection[Any]":
        urls, causes = self._location.urls, []
        for host in range(self._first_host, self._first_host + len(urls)):
            try:
                async with asyncio.timeout(self.patience_s):
                    connection = await self._connect(urls[host % len(urls)])
            except (*_FAILURES, ValueError) as error:
                causes.append(explain(error))
                if not self._reached and isinstance(error, (*_MISTAKES, ValueError)):
                    raise Fatal(f"cannot use {self._location.server}: {causes[-1]}") from None
            else:
                self._first_host, self._reached = host, True
                return connection
        raise Uncertain("; ".join(sorted(set(causes))))

    async def _connect(self, url: str) -> "asyncpg.Connection[Any]":
        connection = await asyncpg.connect(url, server_settings={"application_name": APPLICATION})
        try:
            if await connection.fetchval("SHOW transaction_read_only") == "on":
                raise ConnectionError("the server is read-only, as a standby is")
            self._require_on("synchronous_commit", await connection.fetchval("SHOW synchronous_commit"))
            self.check_durability(await connection.fetchrow(f"SELECT {DURABILITY}"))
            await connection.execute(_SESSION.format(lock_ms=self._location.takeover_ms // 4))
        except BaseException:
            connection.terminate()
            raise
        return connection

    def check_durability(self, row: Any) -> None:
        """The row has the columns of DURABILITY."""
        self._require_on("fsync", row["fsync"])
        if row["unreplicated"] == self.unreplicated:
            return
        self.unreplicated = row["unreplicated"]
        if self.unreplicated:
            log.warning(
                "%s has no synchronous standby (synchronous_standby_names is empty, or max_wal_senders "
                "is 0): if its machine is lost, confirmed messages may be lost with it",
                self._location.server,
            )
        else:
            log.info("%s waits for a synchronous standby again", self._location.server)

    def _require_on(self, setting: str, value: str) -> None:
        if value == "off":
            raise Fatal(f"{self._location.server} has {setting} off, so it can lose commits; turn it on")


class Pool:
    """A few connections, opened on demand. One on which anything went wrong is never used again."""

    def __init__(self, server: Server, size: int) -> None:
        self._server = server
        self._free = asyncio.Semaphore(size)
        self._idle: list[_Watched] = []

    @asynccontextmanager
    async def connection(self, size: int = 0) -> "AsyncIterator[asyncpg.Connection[Any]]":
        """`size` is how many bytes will travel."""
        async with self._free:
            connection, warnings = self._idle.pop() if self._idle else await self._open()
            try:
                async with asyncio.timeout(self._server.patience_s + size / _SLOWEST_BYTES_PER_S):
                    yield connection
                if warnings:
                    raise Uncertain(warnings[0])
            except BaseException as error:
                connection.terminate()
                self.disconnect()
                if isinstance(error, TimeoutError):
                    self._server.suspect()
                if isinstance(error, _FAILURES):
                    raise Uncertain(explain(error)) from error
                raise
            self._idle.append((connection, warnings))

    async def _open(self) -> _Watched:
        connection, warnings = await self._server.connect(), list[str]()
        # A warning comes before its statement's result, and the listener runs before the caller does.
        connection.add_log_listener(lambda _, message: warnings.append(str(message).partition("\n")[0]))
        return connection, warnings

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop()[0].terminate()
