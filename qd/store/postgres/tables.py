"""The SQL. A log is one schema: `head`, `manifest`, a table of frames for each extent, and perhaps `loss`.

Every write is a single message to the server, so a daemon that freezes leaves no transaction open.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import asyncpg

from qd.errors import Fatal
from qd.records.position import EXTENT_SHIFT, ORIGIN, Checkpoint, Mark, Ref, extent_of
from qd.records.schema import FORMAT_VERSION
from qd.store.manifest import unknown_version
from qd.store.postgres.connections import DURABILITY, Pool, Server, explain
from qd.store.postgres.database import Fence, HeadRow, Loss, Manifest, Piece, Uncertain, Witness
from qd.store.postgres.location import Location

_SIDE_CONNECTIONS = 3
_LARGE_FRAME = 32 << 20

# IF NOT EXISTS would ask for a right that the owner of a prepared schema does not need.
_CREATE_SCHEMA = "IF to_regnamespace('{log}') IS NULL THEN CREATE SCHEMA {log}; END IF;"
_CREATE = """
    DO $$ BEGIN {create_schema} END $$;
    CREATE TABLE IF NOT EXISTS {log}.head (
        id int PRIMARY KEY CHECK (id = 1), format int NOT NULL, log_id bytea NOT NULL,
        restoring bool NOT NULL, epoch bigint NOT NULL, owner bytea, address text NOT NULL,
        takeover_ms int NOT NULL, turn bigint NOT NULL,
        end_position bigint NOT NULL, checksum bigint NOT NULL, durable bigint NOT NULL
    ) WITH (vacuum_truncate = false);
    CREATE TABLE IF NOT EXISTS {log}.manifest (
        id int PRIMARY KEY CHECK (id = 1), start bigint NOT NULL, checksum bigint NOT NULL,
        parts bigint[] NOT NULL, kept bigint[] NOT NULL, sizes bigint[] NOT NULL
    );
    INSERT INTO {log}.head
    VALUES (1, {format}, decode('{log_id}', 'hex'), {restoring}, {epoch}, NULL, '', 0, 0, {at}, 0, {at})
    ON CONFLICT DO NOTHING;
    INSERT INTO {log}.manifest VALUES (1, {at}, 0, '{{}}', '{{}}', '{{}}') ON CONFLICT DO NOTHING;
"""
_ERASE_UNFINISHED = """
    DO $$ BEGIN
        IF (SELECT restoring FROM {log}.head FOR UPDATE) THEN DROP TABLE IF EXISTS {tables}; END IF;
    END $$
"""
# Stored uncompressed, so that `substring` reads only the slice. Rows never change, so need no vacuum.
_CREATE_EXTENT = """
    DO $$ BEGIN
        IF to_regclass('{extent}') IS NULL THEN
            CREATE TABLE {extent} (position bigint PRIMARY KEY, frame bytea NOT NULL)
            WITH (toast_tuple_target = 8160, autovacuum_enabled = false, toast.autovacuum_enabled = false);
            ALTER TABLE {extent} ALTER frame SET STORAGE EXTERNAL;
        END IF;
    END $$
"""
# The drop comes after the manifest in the server's own log, so no replica has the one without the other.
_DROP_EXTENT = """
    DO $$ BEGIN
        IF (SELECT start >> {shift} > {number} AND {number} <> ALL (kept) FROM {log}.manifest) THEN
            DROP TABLE IF EXISTS {extent};
        END IF;
    END $$
"""
_EXTENTS = """
    SELECT substr(relname, 8)::bigint FROM pg_class
    WHERE relnamespace = to_regnamespace($1) AND relname ~ '^extent_[0-9]+$' ORDER BY 1
"""
# The format is raised before this leader's first frame, so that an older standby stops short of it.
_CLAIM = """
    UPDATE {log}.head SET epoch = epoch + 1, turn = 0, owner = $4, address = $5, takeover_ms = $6, format = $7
    WHERE id = 1 AND log_id = $1 AND epoch = $2 AND turn = $3
"""
_FENCE = "id = 1 AND epoch = $1 AND owner = $2 AND turn < $3"
# A database that lost commits ends before the position that the leader knows to be durable.
_MARK_DURABLE = "durable = least($4, end_position)"
_TOUCH = f"""
    UPDATE {{log}}.head SET turn = $3, {_MARK_DURABLE} WHERE {_FENCE}
    RETURNING end_position, checksum, {DURABILITY}
"""
_APPEND = f"""
    WITH fenced AS (
        UPDATE {{log}}.head SET turn = $3, durable = $4, end_position = $8, checksum = $9
        WHERE {_FENCE} AND end_position = $4 AND checksum = $5 RETURNING 1
    )
    INSERT INTO {{extent}} SELECT $6, $7 FROM fenced RETURNING {DURABILITY}
"""
_PUBLISH = f"""
    WITH fenced AS (UPDATE {{log}}.head SET turn = $3 WHERE {_FENCE} RETURNING 1)
    INSERT INTO {{log}}.manifest SELECT 1, $4, $5, $6, $7, $8 FROM fenced
    ON CONFLICT (id) DO UPDATE SET start = $4, checksum = $5, parts = $6, kept = $7, sizes = $8
    RETURNING {DURABILITY}
"""
_FINISH_RESTORE = f"""
    UPDATE {{log}}.head SET turn = $3, restoring = false WHERE {_FENCE} RETURNING {DURABILITY}
"""
_RELEASE = f"""
    UPDATE {{log}}.head SET turn = $3, {_MARK_DURABLE}, owner = NULL WHERE {_FENCE} RETURNING {DURABILITY}
"""
# The log may be gone. Releases that know nothing of this table are kept out by the format.
_RECORD_LOSS = """
    DO $$ BEGIN
        {create_schema}
        CREATE TABLE IF NOT EXISTS {log}.loss (
            log_id bytea, epoch bigint, position bigint, end_position bigint, checksum bigint NOT NULL,
            noticed_at timestamptz NOT NULL DEFAULT now(), accepted_at timestamptz,
            ids_skipped bool NOT NULL DEFAULT false, PRIMARY KEY (log_id, epoch, end_position)
        );
        INSERT INTO {log}.loss VALUES (decode('{log_id}', 'hex'), {epoch}, {position}, {end}, {checksum})
        -- A repeat must write too, or its commit would not wait for replication.
        ON CONFLICT (log_id, epoch, end_position) DO UPDATE SET checksum = excluded.checksum;
        IF to_regclass('{log}.head') IS NOT NULL THEN
            UPDATE {log}.head SET epoch = greatest(epoch, {epoch}) + 1, turn = 0, owner = NULL,
                format = greatest(format, {format});
        END IF;
    END $$
"""
_LOSSES = """
    SELECT log_id, epoch, position, end_position, checksum, accepted_at IS NOT NULL, ids_skipped
    FROM {log}.loss
"""
_ACCEPT_LOSS = """
    UPDATE {log}.loss SET accepted_at = coalesce(accepted_at, now())
    WHERE log_id = $1 AND epoch = $2 AND end_position = $3
"""
_MARK_IDS_SKIPPED = f"""
    WITH fenced AS (UPDATE {{log}}.head SET turn = $3 WHERE {_FENCE} RETURNING 1),
        marked AS (UPDATE {{log}}.loss SET ids_skipped = true FROM fenced)
    SELECT {DURABILITY} FROM fenced
"""
# A link that fails just before a statement's last bytes leaves its server process holding the head.
_END_STRANDED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = session_user AND datname = current_database() AND state NOT LIKE 'idle%'
        AND backend_xid IS NOT NULL AND wait_event = 'ClientRead'
        AND pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass($1) AND mode = 'RowExclusiveLock')
"""
_FRAMES = "SELECT position, frame FROM {extent} WHERE position >= $1 AND position < $2 ORDER BY position"
_SLICES = """
    SELECT coalesce((
        SELECT string_agg(substring(frame, (start - position + 1)::int, length::int), '' ORDER BY position)
        FROM {extent}
        WHERE position >= (SELECT max(position) FROM {extent} WHERE position <= start)
            AND position < start + length
    ), '')
    FROM unnest($1::bigint[], $2::bigint[]) WITH ORDINALITY AS ref (start, length, number) ORDER BY number
"""
_MISSING = asyncpg.UndefinedTableError, asyncpg.InvalidSchemaNameError


class Tables:
    def __init__(self, location: Location) -> None:
        self.name = f"log {location.log} in {location.server}"
        self.takeover_ms = location.takeover_ms
        self._log = f'"{location.schema}"'
        self._server = Server(location)
        # Reads and drops have their own connections, so that no commit waits behind them.
        self._main, self._side = Pool(self._server, 1), Pool(self._server, _SIDE_CONNECTIONS)

    @property
    def unreplicated(self) -> bool:
        return self._server.unreplicated

    def _extent(self, number: int) -> str:
        return f"{self._log}.extent_{number}"

    def _defining(self, template: str, values: Mapping[str, object]) -> str:
        """A statement that makes tables can take no parameters."""
        create_schema = _CREATE_SCHEMA.format(log=self._log)
        return template.format(log=self._log, create_schema=create_schema, format=FORMAT_VERSION, **values)

    async def _read(self, pool: Pool, query: str, *args: object, size: int = 0) -> list[Any]:
        async with pool.connection(size) as connection:
            with suppress(*_MISSING):
                return await connection.fetch(query, *args)
        return []

    async def _write(self, query: str, *args: object, extent: int = 0, size: int = 0) -> list[Any]:
        query = query.format(log=self._log, extent=self._extent(extent))
        try:
            async with self._main.connection(size) as connection:
                try:
                    return await connection.fetch(query, *args)
                except asyncpg.LockNotAvailableError:
                    if not await connection.fetch(_END_STRANDED, f"{self._log}.head"):
                        raise
                    return await connection.fetch(query, *args)
                except _MISSING:
                    return []
        except Uncertain:
            self._side.disconnect()  # They may lead to a server that is no longer the primary.
            raise

    async def _fenced(self, query: str, fence: Fence, *args: object, extent: int = 0, size: int = 0) -> Any:
        for row in await self._write(query, *fence, *args, extent=extent, size=size):
            self._server.check_durability(row)
            return row
        return None

    async def create(self, log_id: bytes, epoch: int, restoring: bool) -> None:
        values = {"log_id": log_id.hex(), "epoch": epoch, "restoring": restoring, "at": ORIGIN.position}
        async with self._main.connection() as connection:
            try:
                await connection.execute(self._defining(_CREATE, values))
            except asyncpg.InsufficientPrivilegeError as error:
                way_out = f"grant CREATE on the database, or give this role the schema {self._log}"
                raise Fatal(f"cannot create {self.name}: {explain(error)}; {way_out}") from None

    async def erase_unfinished(self) -> None:
        tables = [f"{self._log}.head", f"{self._log}.manifest", *map(self._extent, await self.extents())]
        async with self._main.connection(_LARGE_FRAME) as connection:
            await connection.execute(_ERASE_UNFINISHED.format(log=self._log, tables=", ".join(tables)))

    async def head(self) -> HeadRow | None:
        for row in await self._read(self._main, f"SELECT * FROM {self._log}.head WHERE id = 1"):
            if row["format"] > FORMAT_VERSION:
                raise unknown_version(self.name, row["format"])
            columns = dict(row, end=Mark(row["end_position"], row["checksum"]))
            return HeadRow._make(columns[name] for name in HeadRow._fields)
        return None

    async def manifest(self) -> Manifest | None:
        query = f"SELECT start, checksum, parts, kept, sizes FROM {self._log}.manifest WHERE id = 1"
        for start, checksum, parts, kept, sizes in await self._read(self._side, query):
            checkpoint = Checkpoint(Mark(start, checksum), tuple(zip(parts[::2], parts[1::2], strict=True)))
            return Manifest(checkpoint, dict(zip(kept, sizes, strict=True)))
        return None

    async def claim(self, seen: HeadRow, owner: bytes, address: str) -> None:
        claimant = owner, address, self.takeover_ms, FORMAT_VERSION
        await self._write(_CLAIM, seen.log_id, seen.epoch, seen.turn, *claimant)

    async def touch(self, fence: Fence, durable: int) -> Mark | None:
        row = await self._fenced(_TOUCH, fence, durable)
        return Mark(row["end_position"], row["checksum"]) if row else None

    async def append(self, fence: Fence, previous: Mark, frame: Piece, end: Mark) -> bool:
        extent, size = extent_of(frame[0]), len(frame[1])
        return bool(await self._fenced(_APPEND, fence, *previous, *frame, *end, extent=extent, size=size))

    async def publish(self, fence: Fence, manifest: Manifest) -> bool:
        (start, parts), kept = manifest
        arrays = list(chain.from_iterable(parts)), list(kept), list(kept.values())
        return bool(await self._fenced(_PUBLISH, fence, *start, *arrays))

    async def finish_restore(self, fence: Fence) -> bool:
        return bool(await self._fenced(_FINISH_RESTORE, fence))

    async def release(self, fence: Fence, durable: int) -> bool:
        return bool(await self._fenced(_RELEASE, fence, durable))

    async def losses(self) -> list[Loss]:
        rows = await self._read(self._main, _LOSSES.format(log=self._log))
        return [
            Loss(Witness(log_id, epoch, position, Mark(end, checksum)), accepted, ids_skipped)
            for log_id, epoch, position, end, checksum, accepted, ids_skipped in rows
        ]

    async def record_loss(self, witness: Witness) -> None:
        log_id, epoch, position, (end, checksum) = witness
        facts = {
            "log_id": log_id.hex(),
            "epoch": epoch,
            "position": position,
            "end": end,
            "checksum": checksum,
        }
        await self._write(self._defining(_RECORD_LOSS, facts))

    async def accept_loss(self, witness: Witness) -> None:
        await self._write(_ACCEPT_LOSS, witness.log_id, witness.epoch, witness.end.position)

    async def mark_ids_skipped(self, fence: Fence) -> bool:
        return bool(await self._fenced(_MARK_IDS_SKIPPED, fence))

    async def frames(self, start: int, stop: int) -> list[Piece]:
        query = _FRAMES.format(extent=self._extent(extent_of(start)))
        return list(map(tuple, await self._read(self._side, query, start, stop, size=_LARGE_FRAME)))

    async def slices(self, refs: Sequence[Ref]) -> list[bytes]:
        starts, lengths = zip(*refs, strict=True)
        query = _SLICES.format(extent=self._extent(extent_of(starts[0])))
        rows = await self._read(self._side, query, starts, lengths, size=sum(lengths))
        return [row[0] for row in rows] or [b""] * len(refs)

    async def extents(self) -> list[int]:
        return [row[0] for row in await self._read(self._side, _EXTENTS, self._log)]

    async def create_extent(self, extent: int) -> None:
        async with self._main.connection() as connection:
            await connection.execute(_CREATE_EXTENT.format(extent=self._extent(extent)))

    async def drop_extent(self, extent: int) -> None:
        query = _DROP_EXTENT.format(
            log=self._log, extent=self._extent(extent), number=extent, shift=EXTENT_SHIFT
        )
        async with self._side.connection() as connection:
            await connection.execute(query)

    def disconnect(self) -> None:
        self._main.disconnect()
        self._side.disconnect()
