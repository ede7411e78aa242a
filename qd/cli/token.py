"""`qd token`."""

from pathlib import Path

import click

from qd.cli.output import note
from qd.settings.access import Right
from qd.settings.parameter_types import UserPath
from qd.settings.tokens import add_token


@click.command()
@click.argument("name")
@click.option(
    "--file",
    "--token-file",
    "file",
    required=True,
    envvar="QD_TOKEN_FILE",
    show_envvar=True,
    type=UserPath(dir_okay=False, path_type=Path),
    help="The daemon's token file, made if need be.",
)
@click.option("--produce", metavar="PATTERN", multiple=True, help="Put, cancel and reschedule.")
@click.option("--consume", metavar="PATTERN", multiple=True, help="Take, settle and read messages.")
@click.option("--results", metavar="PATTERN", multiple=True, help="Read kept messages by id or key.")
@click.option("--admin", metavar="PATTERN", multiple=True, help="Everything, purge and delete included.")
@click.option("--monitor", metavar="PATTERN", multiple=True, help="Only see counts and metrics.")
def token(name: str, file: Path, **patterns: tuple[str, ...]) -> None:
    """Add a token to a token file, and print its secret, which cannot be shown again.

    A pattern is a queue's name, in which * stands for any text. Quote it, and repeat a flag for several:

    \b
      qd token mailer --file tokens.toml --consume 'emails.*' --produce bounces
    """
    grants = {right: patterns[right] for right in Right if patterns[right]}
    if not grants:
        raise click.UsageError("Give at least one of --produce, --consume, --results, --admin and --monitor.")
    print(add_token(file, name, grants))
    rights = "; ".join(f"{right} on {', '.join(where)}" for right, where in grants.items())
    note(f"Added [{name}] to {file}: {rights}. A running daemon reads it at SIGHUP.")
