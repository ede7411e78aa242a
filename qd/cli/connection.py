"""The options that say which daemon, or which directory, a command works on."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from qd.cli.exits import Exit, Failure
from qd.cli.units import DURATION
from qd.cli.urls import url_option
from qd.server.sockets import answers, is_anothers
from qd.settings.config import Limits
from qd.settings.parameter_types import UserPath
from qd_client import Client
from qd_client._settings import parse_url

_log = logging.getLogger(__name__)

_TAKEOVER_RETRY_S = 30

token_option = click.option(
    "--token", metavar="TOKEN", envvar="QD_TOKEN", show_envvar=True, help="An access token."
)
retry_option = click.option(
    "--retry",
    "retry_ms",
    type=DURATION,
    help=f"Wait this long for an absent daemon (0; {_TAKEOVER_RETRY_S}s for several addresses or --data).",
)
data_option = click.option(
    "--data",
    metavar="DIR",
    type=UserPath(exists=True, file_okay=False, path_type=Path),
    help="Work on this directory instead, even while an application has it open.",
)


def url_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--url` and `--token`, for a command that makes its own client."""
    return url_option(token_option(command))


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--url`, `--token`, `--retry` and `--data`, and pass an open client as the first argument."""

    @functools.wraps(command)
    def run(url: str, token: str | None, retry_ms: int | None, data: Path | None, **parameters: Any) -> None:
        with open_directory(data, retry_ms) if data else open_url(url, token, retry_ms) as client:
            command(client, **parameters)

    return url_options(retry_option(data_option(run)))


def connected_to_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """As `connected`, for a command that reads the memory of a process that was there before it."""
    connect = connected(command)

    @functools.wraps(connect)
    def run(data: Path | None, **parameters: Any) -> None:
        if data and is_unattended(data):
            check_directory(data)
            problem = f"no application has {data} open, and this is kept only in memory"
            raise Failure(f"{problem}; for a daemon, use --url", Exit.UNREACHABLE)
        connect(data=data, **parameters)

    return run


def is_unattended(data: Path | None) -> bool:
    """Whether `--data` names a directory in which no other process could be doing any work."""
    return data is not None and not (answers(data) or is_anothers(data))


def limits(client: Client) -> Limits:
    """What every request must stay within. Another version of the daemon may name more or fewer."""
    told = client.hello()["limits"]
    return Limits(**{name: told[name] for name in Limits.__slots__ if name in told})


class _LoggingClient(Client):
    def call(self, op: str, /, **args: Any) -> dict[str, Any]:
        _log.debug("%s to %s", op, self._settings)
        return super().call(op, **args)


def open_url(url: str, token: str | None, retry_ms: int | None, heartbeat: float | None = None) -> Client:
    try:
        if retry_ms is None:
            # Several addresses mean that a standby will take over, which is worth the wait.
            retry_ms = 1000 * _TAKEOVER_RETRY_S if len(parse_url(url).addresses) > 1 else 0
        return _LoggingClient(url, token=token, name="qd-cli", retry_for=retry_ms / 1000, heartbeat=heartbeat)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--url") from None


def check_directory(data: Path) -> None:
    from qd.server.node import holds_log

    if ParameterSource.COMMANDLINE in map(click.get_current_context().get_parameter_source, ("url", "urls")):
        raise click.UsageError("Give --url or --data, not both.")
    # Opening would start a new log there, and show a wrong path as empty queues.
    if not holds_log(data):
        raise click.BadParameter(f"{data} holds no qd log; check the path", param_hint="--data")


def open_directory(data: Path, retry_ms: int | None = None) -> Client:
    from qd.cli.directory import DirectoryClient

    check_directory(data)
    return DirectoryClient(
        data, _TAKEOVER_RETRY_S if retry_ms is None else retry_ms / 1000, waits=bool(retry_ms)
    )
