"""The options that say which daemon, or which stopped directory, a command works on."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import qd
from qd.cli.units import DURATION
from qd.settings.config import Limits
from qd.settings.parameter_types import UserPath
from qd_client import Client
from qd_client._settings import parse_url

_log = logging.getLogger(__name__)

_TAKEOVER_RETRY_S = 30

_OPTIONS = [
    click.option(
        "--url",
        metavar="URL",
        envvar="QD_URL",
        default="qd://127.0.0.1:7733",
        show_envvar=True,
        show_default=True,
        help="The daemon's address.",
    ),
    click.option("--token", metavar="TOKEN", envvar="QD_TOKEN", show_envvar=True, help="An access token."),
]
_retry_option = click.option(
    "--retry",
    "retry_ms",
    type=DURATION,
    help=f"Wait this long for a daemon that is away (0; {_TAKEOVER_RETRY_S}s with several addresses).",
)
data_option = click.option(
    "--data",
    metavar="DIR",
    type=UserPath(exists=True, file_okay=False, path_type=Path),
    help="Work on a stopped daemon's directory instead.",
)


def url_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--url` and `--token`, for a command that makes its own client."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--url`, `--token`, `--retry` and `--data`, and pass an open client as the first argument."""

    @functools.wraps(command)
    def run(url: str, token: str | None, retry_ms: int | None, data: Path | None, **parameters: Any) -> None:
        with _open_directory(data) if data else open_url(url, token, retry_ms) as client:
            command(client, **parameters)

    return url_options(_retry_option(data_option(run)))


def connected_to_daemon(command: Callable[..., None]) -> Callable[..., None]:
    """As `connected`, without `--data`."""

    @functools.wraps(command)
    def run(url: str, token: str | None, retry_ms: int | None, **parameters: Any) -> None:
        with open_url(url, token, retry_ms) as client:
            command(client, **parameters)

    return url_options(_retry_option(run))


def limits(client: Client) -> Limits:
    """What every request must stay within. Another version of the daemon may name more or fewer."""
    told = client.hello()["limits"]
    return Limits(**{name: told[name] for name in Limits.__slots__ if name in told})


class _LoggingClient(Client):
    def call(self, op: str, /, **args: Any) -> dict[str, Any]:
        _log.debug("%s to %s", op, self._settings)
        return super().call(op, **args)


def open_url(url: str, token: str | None, retry_ms: int | None) -> Client:
    try:
        if retry_ms is None:
            # Several addresses mean that a standby will take over, which is worth the wait.
            retry_ms = 1000 * _TAKEOVER_RETRY_S if len(parse_url(url).addresses) > 1 else 0
        return _LoggingClient(url, token=token, name="qd-cli", retry_for=retry_ms / 1000)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--url") from None


def check_directory(data: Path) -> None:
    from qd.server.node import holds_log

    if click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --url or --data, not both.")
    # Opening would start a new log there, and show a wrong path as empty queues.
    if not holds_log(data):
        raise click.BadParameter(f"{data} holds no qd log; check the path", param_hint="--data")


def _open_directory(data: Path) -> Client:
    check_directory(data)
    _log.debug("opening %s", data)
    return qd.open(data)
