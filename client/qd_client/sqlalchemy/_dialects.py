"""What each database needs so that a claim is a transaction, and a savepoint lies within one.

All of it is SQL, since the connection is the application's, whose driver must stay as it was set.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from sqlalchemy import Connection, Dialect, Table, event, false

from qd_client._outbox.databases import POSTGRESQL_CLAIM, SQLITE_PAUSE_S

MYSQL = ("mysql", "mariadb")
_KNOWN = ("postgresql", "sqlite", *MYSQL)

_guarded: WeakSet[Connection] = WeakSet()


def check_supported(dialect: Dialect) -> None:
    if dialect.name not in _KNOWN:
        raise ValueError(f"an outbox needs PostgreSQL, MySQL, MariaDB or SQLite, not {dialect.name}")


def pause_s(dialect: Dialect) -> float:
    return SQLITE_PAUSE_S if dialect.name == "sqlite" else 0


@contextmanager
def claiming(connection: Connection, table: Table) -> Iterator[None]:
    """A transaction, also under AUTOCOMMIT, in which `FOR UPDATE` or SQLite's write lock guards the rows."""
    with connection.begin():
        is_ours_to_end = _begin(connection, table)
        try:
            yield
            if is_ours_to_end:
                connection.exec_driver_sql("COMMIT")
        except BaseException:
            if is_ours_to_end and not connection.invalidated:
                connection.exec_driver_sql("ROLLBACK")
            raise


def _begin(connection: Connection, table: Table) -> bool:
    """Return whether it took a BEGIN that the driver knows nothing of."""
    run, dialect = connection.exec_driver_sql, connection.dialect
    if dialect.name == "sqlite":
        if not _driver(connection).in_transaction:
            run("BEGIN IMMEDIATE")
            return True
        # The application has seen to a BEGIN. A write must come first, or it could not wait for the lock.
        connection.execute(table.delete().where(false()))
        return False
    if dialect.name == "postgresql":
        dbapi_connection: Any = connection.connection.dbapi_connection
        if autocommits := dialect.detect_autocommit_setting(dbapi_connection):
            run("BEGIN")
        # The application's `begin` hook may have queried, and then the level stays as it is.
        for statement in POSTGRESQL_CLAIM[1:] if connection.dispatch.begin else POSTGRESQL_CLAIM:
            run(statement)
        return autocommits
    run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")  # MySQL's default would lock out inserts.
    run("BEGIN")
    return True


def guard_savepoints(connection: Connection) -> None:
    """Python's sqlite3 sends no BEGIN ahead of a SAVEPOINT, whose release would then commit for good.

    SQLite releases the latest savepoint of a name. With a second one to release, the first stays open as the
    transaction, until the real commit or rollback.
    """
    if connection.dialect.name != "sqlite" or not connection.in_nested_transaction():
        return
    driver = _driver(connection)
    begins_by_itself = driver.isolation_level is not None and getattr(driver, "autocommit", -1) == -1
    if begins_by_itself and connection not in _guarded:
        _guarded.add(connection)
        event.listen(connection, "release_savepoint", _double_savepoint)


def _double_savepoint(connection: Connection, name: str, _context: None) -> None:
    connection.dialect.do_savepoint(connection, name)


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection
