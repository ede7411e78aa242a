"""The relays that run beside `manage.py qd_worker`: one for each backend of qd's and each database."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.management import CommandError
from django.db import Error as DatabaseError
from django.db import connections
from django.tasks import task_backends

from qd_client._outbox.relay import TIMEOUT_S, Relay, Sender
from qd_client.django._backend import Backend
from qd_client.django._outbox import RelayedTable, databases_of


def _outboxes() -> Iterator[tuple[Sender, RelayedTable]]:
    """Also of the backends that are not served, whose workers may belong to another project."""
    for backend in task_backends.all():
        if isinstance(backend, Backend):
            for database in databases_of(backend._options.databases):
                yield backend._clients.sender, RelayedTable(backend.alias, database)


@contextmanager
def relaying(burst: bool) -> Iterator[None]:
    """A burst first sends what was left, or it could end before those tasks arrive."""
    stopping = threading.Event()
    if burst:
        for sender, table in _outboxes():
            try:
                Relay(sender, table).drain(stopping)
            except DatabaseError as error:
                hint = "If it has no outbox, leave it out of the backend's option DATABASES."
                raise CommandError(f"Cannot relay from {table.name}: {str(error).strip()}\n{hint}") from None
    connections.close_all()
    threads = [threading.Thread(target=_run, args=(Relay(*it), stopping), daemon=True) for it in _outboxes()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(TIMEOUT_S)  # A relay may be cut off at any point.


def _run(relay: Relay, stopping: threading.Event) -> None:
    try:
        relay.run(stopping)
    finally:
        connections.close_all()
