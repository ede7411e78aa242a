"""The outbox's table, in SQLAlchemy Core."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGBLOB
from sqlalchemy.exc import DBAPIError

from qd_client._outbox.databases import groups_to_delete
from qd_client._outbox.rows import QUEUE_CHARS, TABLE, TOKEN_CHARS, Row
from qd_client.sqlalchemy import _dialects


class MissingTable(LookupError):
    pass


def define(metadata: sa.MetaData) -> sa.Table:
    return sa.Table(
        TABLE,
        metadata,
        # SQLite numbers only a key that is called INTEGER, which has 64 bits there.
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True),
        sa.Column("token", sa.String(TOKEN_CHARS), nullable=False, unique=True),
        sa.Column("queue", sa.String(QUEUE_CHARS), nullable=False),
        sa.Column("request", sa.LargeBinary().with_variant(LONGBLOB, *_dialects.MYSQL), nullable=False),
        sa.Column("added_at_ms", sa.BigInteger, nullable=False),
        sa.Column("refusals", sa.Integer, nullable=False),
        sa.Column("retry_at_ms", sa.BigInteger, nullable=False),
        sa.Column("error", sa.Text),
        keep_existing=True,
    )


def insert(connection: sa.Connection, table: sa.Table, row: Row) -> None:
    _dialects.check_supported(connection.dialect)
    _dialects.guard_savepoints(connection)
    connection.execute(table.insert().inline(), row._asdict() | {"retry_at_ms": 0})


class _Claim:
    def __init__(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        self._connection, self._table, self.rows = connection, table, rows

    def delete(self, tokens: Sequence[str]) -> None:
        for some in groups_to_delete(tokens, self._connection.dialect.name in _dialects.MYSQL):
            self._connection.execute(self._table.delete().where(self._table.c.token.in_(some)))

    def park(self, row: Row, error: str, retry_at_ms: int) -> None:
        update = self._table.update().where(self._table.c.token == row.token)
        self._connection.execute(
            update, {"refusals": row.refusals, "error": error, "retry_at_ms": retry_at_ms}
        )


class BoundTable:
    """The table in one database: through an engine's pool, or on a connection that is in no transaction."""

    def __init__(self, table: sa.Table, bind: sa.Engine | sa.Connection) -> None:
        _dialects.check_supported(bind.dialect)
        self._table, self._bind = table, bind

    @property
    def name(self) -> str:
        url = self._bind.engine.url  # Its query may hold a password too.
        return str(sa.URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database))

    def has_due(self, now_ms: int) -> bool:
        table = self._table
        due = sa.select(table.c.id).where(table.c.retry_at_ms <= now_ms).limit(1)
        with self._connect() as connection:
            try:
                with connection.begin():
                    return connection.scalar(due) is not None
            except DBAPIError as error:
                if error.connection_invalidated:
                    raise
                with connection.begin():
                    if sa.inspect(connection).has_table(table.name, connection.schema_for_object(table)):
                        raise
        raise MissingTable(f"there is no table {table.fullname}; create it with a migration or create_all")

    @contextmanager
    def claim(self, now_ms: int, max: int, tokens: Sequence[str] | None) -> Iterator[_Claim]:
        columns = self._table.c
        due = sa.select(*(columns[name] for name in Row._fields)).where(columns.retry_at_ms <= now_ms)
        if tokens is not None:
            due = due.where(columns.token.in_(tokens))
        first = due.order_by(columns.id).limit(max).with_for_update(skip_locked=True)
        with self._connect() as connection, _dialects.claiming(connection, self._table):
            yield _Claim(connection, self._table, [Row(*row) for row in connection.execute(first)])

    def pause_s(self) -> float:
        return _dialects.pause_s(self._bind.dialect)

    def _connect(self) -> AbstractContextManager[sa.Connection]:
        return self._bind.connect() if isinstance(self._bind, sa.Engine) else nullcontext(self._bind)
