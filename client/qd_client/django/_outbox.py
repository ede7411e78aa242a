"""The outbox on Django's ORM: one table in each database, shared by the backends."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet

from qd_client._outbox.databases import POSTGRESQL_CLAIM, SQLITE_PAUSE_S, groups_to_delete
from qd_client._outbox.relay import Sender
from qd_client._outbox.rows import TABLE, Row

if TYPE_CHECKING:
    from qd_client.django.models import OutboxRow

APP = "qd_client.django"
_NO_DATABASE = "django.db.backends.dummy"
_MOST_UNSENT = 10_000  # Rollbacks leave their tokens behind. A relay sends the rows that are not remembered.

_unsent: WeakKeyDictionary[BaseDatabaseWrapper, dict[str, deque[str]]] = WeakKeyDictionary()
_migrated: set[tuple[str, Any]] = set()


class _Claim:
    def __init__(self, table: "QuerySet[OutboxRow]", rows: Sequence[Row]) -> None:
        self._table, self.rows = table, rows

    def delete(self, tokens: Sequence[str]) -> None:
        for some in groups_to_delete(tokens, connections[self._table.db].vendor == "mysql"):
            self._table.filter(token__in=some)._raw_delete(self._table.db)  # Without model signals.

    def park(self, row: Row, error: str, retry_at_ms: int) -> None:
        parked = self._table.filter(token=row.token)
        parked.update(refusals=row.refusals, error=error, retry_at_ms=retry_at_ms)


class Table:
    """The rows of one backend in one database."""

    def __init__(self, backend: str, database: str) -> None:
        self._backend, self._database = backend, database
        self.name = f"database {database!r}"

    @property
    def _connection(self) -> BaseDatabaseWrapper:
        return connections[self._database]

    @property
    def _all(self) -> "QuerySet[OutboxRow]":
        from qd_client.django.models import OutboxRow  # This module is imported before the apps are loaded.

        return OutboxRow.objects.using(self._database).filter(backend=self._backend)

    def exists(self) -> bool:
        """A project may have databases that it never migrates, and a replica's table is not its own."""
        known = self._database, self._connection.settings_dict["NAME"]
        is_new = apps.is_installed(APP) and known not in _migrated and not self.is_read_only()
        if is_new and TABLE in self._connection.introspection.table_names(include_views=True):
            _migrated.add(known)
        return known in _migrated

    def is_read_only(self) -> bool:
        if self._connection.vendor != "postgresql":
            return False
        with self._connection.cursor() as cursor:
            cursor.execute("SHOW transaction_read_only")
            return bool(cursor.fetchone()[0] == "on")

    def is_in_transaction(self) -> bool:
        connection = self._connection
        if connection.connection is None:
            return not connection.settings_dict["AUTOCOMMIT"]
        return connection.in_atomic_block or not connection.autocommit

    def add(self, row: Row, sender: Sender) -> None:
        # No model signals: a receiver for all models may itself enqueue.
        self._all.bulk_create([self._all.model(backend=self._backend, **row._asdict())])
        connection = self._connection
        if connection.in_atomic_block:  # Django tells of no other commit, so a relay sends those.
            unsent = _unsent.setdefault(connection, {}).setdefault(self._backend, deque(maxlen=_MOST_UNSENT))
            unsent.append(row.token)
            connection.on_commit(partial(self._send_all, unsent, sender))

    def _send_all(self, unsent: deque[str], sender: Sender) -> None:
        """Each row has a hook, since a savepoint may take any away. The first that runs does the work."""
        if tokens := list(unsent):
            unsent.clear()
            sender.send_committed(self, tokens)

    def find(self, token: str) -> Row | None:
        return next(iter(_read(self._all.filter(token=token))), None) if self.exists() else None

    def has_due(self, now_ms: int) -> bool:
        return self.exists() and self._all.filter(retry_at_ms__lte=now_ms).exists()

    @contextmanager
    def claim(self, now_ms: int, max: int, tokens: Sequence[str] | None) -> Iterator[_Claim]:
        due = self._all.filter(retry_at_ms__lte=now_ms).order_by("id")
        if tokens is not None:
            due = due.filter(token__in=tokens)
        with transaction.atomic(self._database):
            features = self._connection.features
            if self._connection.vendor == "postgresql" and len(self._connection.atomic_blocks) == 1:
                with self._connection.cursor() as cursor:
                    for statement in POSTGRESQL_CLAIM:
                        cursor.execute(statement)
            if features.has_select_for_update:
                due = due.select_for_update(skip_locked=features.has_select_for_update_skip_locked)
            else:
                self._all.filter(id=0).update(refusals=0)  # Matches nothing, and takes SQLite's write lock.
            yield _Claim(self._all, _read(due[:max]))

    def pause_s(self) -> float:
        return 0 if self._connection.features.has_select_for_update else SQLITE_PAUSE_S


class RelayedTable(Table):
    """For a thread that does nothing else, and so looks after its own connection."""

    def has_due(self, now_ms: int) -> bool:
        try:
            if not self._connection.get_autocommit():
                self._connection.set_autocommit(True)
            return super().has_due(now_ms)
        except Exception:
            self._connection.close()  # The next look connects anew.
            raise


def _read(rows: "QuerySet[OutboxRow]") -> list[Row]:
    return [Row(it.token, it.queue, bytes(it.request), it.added_at_ms, it.refusals) for it in rows]


def databases_of(chosen: Sequence[str] | None) -> Sequence[str]:
    if chosen is not None:
        return chosen
    known = connections.settings.items()
    real = [alias for alias, it in known if it["ENGINE"] != _NO_DATABASE and not it["TEST"]["MIRROR"]]
    return sorted(real, key=lambda alias: alias != DEFAULT_DB_ALIAS)


def table_of_transaction(tables: Sequence[Table]) -> Table | None:
    """The first with a transaction that this thread has open."""
    candidates = [table for table in tables if table.is_in_transaction()]
    for table in candidates:
        if table.exists():
            return table
    if writable := [table for table in candidates if not table.is_read_only()]:
        raise ImproperlyConfigured(
            f"A task was enqueued in a transaction of {writable[0].name}, which has no table {TABLE}. "
            f"Put {APP!r} in INSTALLED_APPS and run `manage.py migrate` for that database, "
            "or leave it out of the backend's option DATABASES."
        )
    return None
