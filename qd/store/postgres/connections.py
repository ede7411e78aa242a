"""Connections to the primary, on which a statement either is known to have committed or raises Uncertain."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from qd.errors import Fatal
from qd.store.postgres.database import Uncertain
from qd.store.postgres.location import Host, Location

log = logging.getLogger(__name__)

_Watched = tuple["asyncpg.Connection[Any]", list[str]]
"""A connection, and the warnings that it has had."""

_SLOWEST_BYTES_PER_S = 4 << 20
# However short the takeover time, a busy server must get to finish a login or a commit.
_LEAST_PATIENCE_S = 2
# Not in strict alternation, which a pooler that rotates two servers would pass.
_TURNS_OF_OTHER = [False, True, True, False] * 3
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


async def _server_process(connection: "asyncpg.Connection[Any]") -> int:
    """By COPY, since any other way to fetch a row leaves a prepared statement in the session."""
    output = bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    await connection.copy_from_query("SELECT pg_backend_pid()", output=collect)
    return int(output)


def explain(error: BaseException) -> str:
    return str(error).partition("\n")[0] or "no answer in time"


class Server:
    """Finds the primary among the URL's hosts, and checks that it keeps what it commits."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self.patience_s = max(location.takeover_ms / 1000, _LEAST_PATIENCE_S)
        self._login_s = location.connect_timeout_s or self.patience_s
        self._first_host = 0
        self._reached = False
        self._probing = asyncio.Lock()
        self.unreplicated = False

    def suspect(self) -> None:
        """The host in use has gone silent, so try the others first."""
        self._first_host += 1

    async def connect(self) -> "asyncpg.Connection[Any]":
        hosts, causes = self._location.hosts, []
        for host in range(self._first_host, self._first_host + len(hosts)):
            try:
                async with asyncio.timeout(self._login_s):
                    connection = await self._connect(hosts[host % len(hosts)])
            except (*_FAILURES, ValueError) as error:
                causes.append(explain(error))
                if not self._reached and isinstance(error, (*_MISTAKES, ValueError)):
                    raise Fatal(f"cannot use {self._location.server}: {causes[-1]}") from None
            else:
                self._first_host, self._reached = host, True
                return connection
        raise Uncertain("; ".join(sorted(set(causes))))

    async def _log_in(self, host: Host) -> "asyncpg.Connection[Any]":
        dsn = self._location.dsn
        return await asyncpg.connect(dsn, host=host.name or None, port=host.port, timeout=self._login_s)

    async def _connect(self, host: Host) -> "asyncpg.Connection[Any]":
        connection = await self._log_in(host)
        try:
            self._set_socket_options(connection)
            await self._require_own_session(connection, host)
            if await connection.fetchval("SHOW transaction_read_only") == "on":
                raise ConnectionError("the server is read-only, as a standby is")
            self._require_on("synchronous_commit", await connection.fetchval("SHOW synchronous_commit"))
            self.check_durability(await connection.fetchrow(f"SELECT {DURABILITY}"))
            await connection.execute(_SESSION.format(lock_ms=self._location.takeover_ms // 4))
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _set_socket_options(self, connection: "asyncpg.Connection[Any]") -> None:
        # asyncpg has no public way to its socket.
        link = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
        if link.family != socket.AF_UNIX:
            for option in self._location.socket_options:
                link.setsockopt(*option)

    async def _require_own_session(self, connection: "asyncpg.Connection[Any]", host: Host) -> None:
        """A pooler that shares sessions would give our settings to others, and run our commits without them.

        A pooler makes up the process id that it reports at login. It does not tell its mode, so two clients
        take turns: each must keep to one server process, and not the other's.
        """
        if (ours := await _server_process(connection)) == connection.get_server_pid():
            return
        async with self._probing:
            other = await self._log_in(host)
            try:
                seen = [await _server_process(other if turn else connection) for turn in _TURNS_OF_OTHER]
            finally:
                other.terminate()
        if len({ours, *seen}) != 2 or [process != ours for process in seen] != _TURNS_OF_OTHER:
            raise Fatal(
                f"{self._location.server} is a pooler that shares sessions, as PgBouncer does in transaction "
                "mode; connect to PostgreSQL directly, or set pool_mode = session for qd's database or role"
            )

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
