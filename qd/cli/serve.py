"""`qd serve`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from qd.cli.exits import Exit, Failure
from qd.errors import Fatal
from qd.server import daemon, logs
from qd.settings.configuration import FILE_OPTION, SETTINGS, options_from, stray_variables

log = logging.getLogger(__name__)


@contextmanager
def _usage_errors_in_one_line() -> Iterator[None]:
    """They end up in a supervisor's log, where neither a usage text nor a password belongs."""
    try:
        yield
    except click.UsageError as error:
        raise Failure(logs.without_passwords(error.format_message()), Exit.USAGE) from None


class _ServeCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _usage_errors_in_one_line():
            return super().parse_args(ctx, args)


@click.command(cls=_ServeCommand, params=[FILE_OPTION, *SETTINGS.values()])
@click.option("--check", is_flag=True, help="Check the settings, tokens and certificates, and exit.")
def serve(check: bool, **settings: Any) -> None:
    """Run the daemon.

    A setting such as --max-body may also be given as the variable QD_MAX_BODY, or as max_body in the file.
    A flag overrides a variable, and a variable the file. SIGHUP reloads tokens and certificates.
    """
    with _usage_errors_in_one_line():
        options = options_from(settings)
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
