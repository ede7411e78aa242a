"""Sends a session's rows when it has really committed.

In `after_commit` the session can run no SQL, but the connection that it is about to give back can. Using that
one needs nothing of the pool, and finds the same schema and the same in-memory database.
"""

from collections import defaultdict
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Table, event
from sqlalchemy.orm import Session, SessionTransaction

from qd_client._outbox.relay import Sender
from qd_client.sqlalchemy._table import BoundTable


class _Added:
    def __init__(self) -> None:
        self.tokens: defaultdict[tuple[Sender, Table, Connection], list[str]] = defaultdict(list)
        self.interruption: BaseException | None = None


_added: WeakKeyDictionary[SessionTransaction, _Added] = WeakKeyDictionary()


def send_at_commit(
    session: Session, sender: Sender, table: Table, connection: Connection, token: str
) -> None:
    outermost = session.get_transaction()
    assert outermost is not None
    _added.setdefault(outermost, _Added()).tokens[sender, table, connection].append(token)


@event.listens_for(Session, "after_commit")
def _send(session: Session) -> None:
    outermost = session.get_transaction()
    if outermost is None or (added := _added.get(outermost)) is None:
        return
    try:
        for (sender, table, connection), tokens in added.tokens.items():
            # It still is after a savepoint, or if the session has joined a transaction of somebody else's.
            if not connection.in_transaction():
                sender.send_committed(BoundTable(table, connection), tokens)
    except BaseException as interruption:
        # From here, a cancellation would leave the session half committed, and unable even to roll back.
        added.interruption = interruption


@event.listens_for(Session, "after_transaction_end")
def _forget(_session: Session, transaction: SessionTransaction) -> None:
    if (added := _added.pop(transaction, None)) and added.interruption:
        raise added.interruption
