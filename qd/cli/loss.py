"""`qd accept-loss`."""

import asyncio

import click

from qd.cli.exits import Exit, Failure
from qd.cli.output import safe
from qd.settings.configuration import FILE_OPTION, SETTINGS
from qd.settings.options import Options
from qd.store import postgres
from qd.store.postgres import losses
from qd.store.postgres.database import Database, Uncertain


@click.command(params=[FILE_OPTION, SETTINGS["store"], SETTINGS["log"]])
@click.argument("code")
def accept_loss(code: str, store: str | None, log: str | None) -> None:
    """Let daemons serve a log again after PostgreSQL has lost confirmed commits of it.

    CODE is in the daemons' refusal, and names that loss alone. Confirmed puts may then be missing, and acked
    messages may return. New ids and leases begin far beyond the old.
    """
    if store is None:
        raise click.UsageError("Say where the log is, with the daemons' --store or --config.")
    database = postgres.connect(store, log or Options().log)
    asyncio.run(_accept(database, code))
    print(safe(f"Accepted the loss. Daemons can serve {database.name} again."))


async def _accept(database: Database, code: str) -> None:
    try:
        await losses.accept(database, code)
    except Uncertain as error:
        raise Failure(f"cannot use {database.name}: {error}; run this again", Exit.UNREACHABLE) from None
    finally:
        database.disconnect()
