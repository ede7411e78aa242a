"""The log in PostgreSQL: one row for each frame, and one head row that says who may add the next.

`store` follows and wins the log, `tenure` writes to it, and both reach the server only through the
`Database` interface, which `tables` meets with SQL. `losses` has the rules for a database that lost commits.
"""

from qd.errors import Fatal
from qd.settings.config import Tuning
from qd.store.postgres.database import Database
from qd.store.postgres.location import parse_location
from qd.store.postgres.store import PostgresStore


def connect(url: str, log: str) -> Database:
    """Check the URL and the name. Nothing is sent until the database is first used."""
    location = parse_location(url, log)
    try:
        from qd.store.postgres.tables import Tables
    except ModuleNotFoundError as error:
        raise Fatal(
            f"a log in PostgreSQL needs {error.name}; in qd's source, run: pip install '.[postgres]'"
        ) from None
    return Tables(location)


def postgres_store(url: str, log: str, tuning: Tuning) -> PostgresStore:
    return PostgresStore(connect(url, log), tuning)
