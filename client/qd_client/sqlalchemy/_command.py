"""`python -m qd_client.sqlalchemy`: a relay that needs none of the application's code."""

import argparse
import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, NoSuchModuleError
from sqlalchemy.util import greenlet_spawn

from qd_client._log_lines import LineFormatter
from qd_client._outbox.relay import TIMEOUT_S, Relay
from qd_client._outbox.sending import LOGGER
from qd_client.sqlalchemy._outbox import Outbox
from qd_client.sqlalchemy._table import BoundTable, MissingTable

_log = logging.getLogger(LOGGER)
_URL_FORM = "write it as postgresql+psycopg://USER:PASSWORD@HOST/NAME, with %40 for any other @"
# A pooler in transaction mode may lose a prepared statement, or show it to the next client.
_WITHOUT_PREPARED_STATEMENTS: dict[str, dict[str, Any]] = {
    "psycopg": {"prepare_threshold": None},
    "asyncpg": {
        "statement_cache_size": 0,
        "prepared_statement_cache_size": 0,
        "prepared_statement_name_func": lambda: "",
    },
}


def main() -> int:
    parser = _parser()
    # argparse would quote a stray argument, which may be a URL.
    options, stray = parser.parse_known_args()
    if stray:
        parser.error("it takes one database URL, and the options above")
    if not (database := options.database or os.environ.get("DATABASE_URL")):
        parser.error("give the database's URL, or set DATABASE_URL")
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json=False))
    logging.basicConfig(handlers=[handler])
    _log.setLevel(logging.INFO)
    try:
        engine, outbox = _engine(_url(database)), Outbox(sa.MetaData(schema=options.schema), options.url)
        _until_signal(partial(_relay, outbox, engine, options.burst), engine.dialect.is_async)
    except Exception as error:
        print(f"cannot relay: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m qd_client.sqlalchemy",
        description="Send the rows of a database's outbox to qd, until SIGTERM or SIGINT.",
    )
    parser.add_argument("database", nargs="?", help="a SQLAlchemy URL, sync or async (default: DATABASE_URL)")
    parser.add_argument("--url", help="the daemon (default: QD_URL, with QD_TOKEN)")
    parser.add_argument("--schema", help="the schema that holds the table qd_outbox")
    parser.add_argument(
        "--burst", action="store_true", help="exit once no row is due, and with 1 in an outage"
    )
    return parser


def _url(text: str) -> sa.URL:
    """No error quotes the text, which may hold a password."""
    try:
        url = sa.make_url(text)
    except (ArgumentError, ValueError):
        raise ValueError(f"the database's URL is malformed; {_URL_FORM}") from None
    if url.get_backend_name() == "sqlite":
        # Connecting would create it.
        if "uri" not in url.query and not os.path.exists(url.database or ""):
            raise ValueError(f"there is no SQLite file {url.database or ''!r}")
    elif "@" in f"{url.host}{url.database}{url.query.keys()}":  # The rest of a password.
        raise ValueError(f"the database's URL is ambiguous; {_URL_FORM}")
    return url.set(drivername="postgresql") if url.drivername == "postgres" else url


def _engine(url: sa.URL) -> sa.Engine:
    try:
        return sa.create_engine(url, connect_args=_WITHOUT_PREPARED_STATEMENTS.get(url.get_driver_name(), {}))
    except (ImportError, NoSuchModuleError) as error:
        raise ValueError(
            f"no driver for {url.drivername}:// is installed ({error}); "
            "install it, or name another, as in postgresql+asyncpg://"
        ) from None


def _relay(outbox: Outbox, engine: sa.Engine, burst: bool, stopping: threading.Event) -> None:
    """It may block even with an async driver, since nothing else runs on the loop."""
    table = BoundTable(outbox.table, engine)
    relay = Relay(outbox._sender, table)
    try:
        if burst:
            relay.drain(stopping)
            return
        _check_table(table)
        _log.info("relaying the outbox of %s to %s", table.name, outbox._client._settings)
        relay.run(stopping)
    finally:
        engine.dispose()


def _check_table(table: BoundTable) -> None:
    """At the start a missing table means a wrong URL or a missing migration. An outage is the relay's."""
    try:
        table.has_due(0)
    except MissingTable:
        raise
    except Exception:
        return


def _until_signal(work: Callable[[threading.Event], None], is_async: bool) -> None:
    """The work has a thread, so that a database that hangs cannot keep the process from stopping."""
    stopping, ended = threading.Event(), Future[None]()

    def run() -> None:
        try:
            if is_async:
                asyncio.run(greenlet_spawn(work, stopping))
            else:
                work(stopping)
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    try:
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        threading.Thread(target=run, daemon=True).start()
        ended.result()
    except KeyboardInterrupt:
        stopping.set()
        with suppress(KeyboardInterrupt):
            wait([ended], TIMEOUT_S + 1)
