"""`qd serve`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from qd.cli.configuration import SETTINGS, flag_of, read_options, stray_variables
from qd.cli.exits import Exit, Failure
from qd.errors import Fatal
from qd.server import daemon, logs

log = logging.getLogger(__name__)


def _setting_flags(command: Callable[..., None]) -> Callable[..., None]:
    for name, setting in reversed(SETTINGS.items()):
        flag = flag_of(name)
        if setting.metavar is None:
            option = click.option(f"{flag}/--no-{flag[2:]}", default=None, help=setting.help)
        else:
            text = setting.help + (" (repeatable)" if setting.many else "")
            option = click.option(flag, metavar=setting.metavar, multiple=setting.many, help=text)
        command = option(command)
    return command


@click.command()
@click.option(
    "--config", metavar="FILE", envvar="QD_CONFIG", type=click.Path(path_type=Path), help="Settings in TOML."
)
@click.option("--check", is_flag=True, help="Check the settings, tokens and certificates, and exit.")
@_setting_flags
def serve(config: Path | None, check: bool, **flags: Any) -> None:
    """Run the daemon.

    A setting such as --max-body may also be given as the variable QD_MAX_BODY, or as max_body in the file.
    A flag overrides a variable, and a variable the file. SIGHUP reloads tokens and certificates.
    """
    options = read_options(flags, os.environ, config)
    logs.configure(options.log_format, options.log_level)
    for warning in stray_variables(os.environ):
        log.warning("%s", warning)
    try:
        if check:
            daemon.check(options)
            print("the configuration is valid")
        else:
            daemon.run(options)
    except Exception as error:
        expected = isinstance(error, Fatal | OSError)
        if expected and options.log_format == "text":
            raise Failure(logs.without_passwords(str(error))) from None
        log.critical("%s", error, exc_info=not expected)
        raise click.exceptions.Exit(Exit.REFUSED) from None
