"""What a claim must heed in each kind of database, whichever framework makes it."""

from collections.abc import Sequence

POSTGRESQL_CLAIM = (
    # At a stricter level a claim could fail, or make the application's transactions fail.
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
    # The rows of a sender whose machine vanished would else stay locked until TCP gives up, hours later.
    "SET LOCAL idle_in_transaction_session_timeout = 60000",
)
SQLITE_PAUSE_S = 0.12  # A writer that waits for the lock looks every 100 ms.


def groups_to_delete(tokens: Sequence[str], is_mysql: bool) -> list[Sequence[str]]:
    """For a list MySQL may scan the table, and so deadlock on the rows that others have claimed."""
    return [[token] for token in tokens] if is_mysql else [tokens]
