"""The daemon's settings, as click options.

click takes each from its flag, else from its `QD_*` variable, else from the TOML file, which is its
`default_map`. A setting that is given nowhere keeps the default of `Options`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from qd.errors import Fatal
from qd.ops.rules import QUEUE_SETTINGS
from qd.settings.config import KIB, MIB, Limits
from qd.settings.defaults import NO_DEFAULTS
from qd.settings.options import Options, parse_listen_address
from qd.settings.parameter_types import Parsed, UserPath
from qd.settings.queue_tables import heading_of, name_of, read_queue_tables
from qd.settings.sizes import show_size
from qd.settings.toml import read_toml
from qd_client._units import Endpoint, parse_endpoint, parse_size

# For the clients, or set by Kubernetes for a service whose name starts with "qd".
_NOT_SETTINGS = re.compile(r"QD_(CONFIG|URL|TOKEN|(\w+_)?(SERVICE_HOST|PORT(_\w+)?))")
_MESSAGE_OVERHEAD = 32 * KIB
_QUEUE_DEFAULTS = "qd.queue_defaults"
"""Where the file leaves them in click's context, since they have no flag."""


def _flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Setting(click.Option):
    """An option with a variable. Spaces around a value are dropped, and a blank variable is unset."""

    def __init__(self, name: str, kind: Any, metavar: str | None, help: str, multiple: bool = False) -> None:
        flag = _flag_of(name)
        super().__init__(
            [f"{flag}/--no-{flag[2:]}" if kind is click.BOOL else flag],
            type=kind,
            default=None,
            envvar=f"QD_{name.upper()}",
            multiple=multiple,
            metavar=metavar,
            help=help + (" (repeatable)" if multiple else ""),
        )

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        # Not through super(): click 8.2.0 takes any value of a switch's variable, even "false", for true.
        return os.environ.get(str(self.envvar), "").strip() or None

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        def stripped(item: Any) -> Any:
            if isinstance(item, str) and not (item := item.strip()):
                raise click.BadParameter("must not be empty", ctx, self)
            return item

        is_list = self.multiple and isinstance(value, list | tuple)
        return super().type_cast_value(ctx, [*map(stripped, value)] if is_list else stripped(value))

    def get_error_hint(self, ctx: click.Context | None) -> str:
        return f"{self.opts[0]} or {self.envvar}"


def _path(text: str) -> Path:
    if "://" in text or "\0" in text:
        raise ValueError("must be a path, not a URL")
    return Path(os.path.expanduser(text))


def _socket_mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{3}", text):
        raise ValueError(f'{text!r} must be three octal digits, such as "660"')
    return int(text, 8)


def _host_name(text: str) -> str:
    if not re.fullmatch(r"\*|[\w.-]+", text, re.ASCII):
        raise ValueError(f"{text!r} must be a host name without scheme or port, or *")
    return text


def _reachable(text: str) -> Endpoint:
    endpoint = parse_endpoint(text)
    if not endpoint.port or endpoint.host in ("0.0.0.0", "::"):
        raise ValueError(f"{text!r} must be a host and a port that clients can connect to")
    return endpoint


def _store_url(text: str) -> str:
    """A stray @, /, ? or # would turn part of the password into a host or a port, which errors quote."""
    with suppress(ValueError):
        url = urlsplit(text)
        well_escaped = text.count("@") == url.netloc.count("@") <= 1 and len(text.split()) == 1
        if well_escaped and text.startswith(("postgresql://", "postgres://")):
            return text
    raise ValueError(
        "must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @ / ? # [ ] or space in a part percent-encoded"
    )


def _size(low: int, high: int) -> Parsed:
    def parse(text: str) -> int:
        if not low <= (size := parse_size(text)) <= high:
            bounds = f"from {show_size(low)} to {show_size(high)}".replace(".0 ", "")
            raise ValueError(f"{text!r} must be a size {bounds}")
        return size

    return Parsed("size", parse)


def _one_of(*choices: str) -> "click.Choice[str]":
    return click.Choice(choices, case_sensitive=False)


def _up_to(most: int) -> click.IntRange:
    return click.IntRange(1, most)


_PATH = Parsed("path", _path)
_ROWS: dict[str, tuple[Any, str | None, str]] = {
    "data": (_PATH, "DIR", "The data directory. Default: ./qd-data"),
    "must_exist": (click.BOOL, None, "Refuse to start where there is no log yet, rather than make one."),
    "listen": (
        Parsed("address", parse_listen_address),
        "ADDRESS",
        "HOST:PORT or unix:PATH. Default: 127.0.0.1:7733",
    ),
    "socket_mode": (Parsed("mode", _socket_mode), "MODE", "Of Unix sockets. Default: 600"),
    "http": (Parsed("address", parse_endpoint), "HOST:PORT", "Serve HTTP, metrics and the dashboard here."),
    "http_host": (Parsed("name", _host_name), "NAME", "A name that HTTP clients may use for this daemon."),
    "token_file": (_PATH, "FILE", "Require one of these tokens; see 'qd token'."),
    "allow_anonymous": (click.BOOL, None, "Listen beyond loopback even without tokens."),
    "tls_cert": (_PATH, "FILE", "Serve TLS with this PEM certificate chain."),
    "tls_key": (_PATH, "FILE", "Its private key, unless that is in the same file."),
    "tls_client_ca": (_PATH, "FILE", "Require client certificates from this authority."),
    "store": (Parsed("url", _store_url), "URL", "Keep the log in PostgreSQL, and not in --data."),
    "log": (click.STRING, "NAME", "Which log in that database. Default: default"),
    "advertise": (
        Parsed("address", _reachable),
        "HOST:PORT",
        "Where standbys send clients while this daemon leads.",
    ),
    "log_format": (_one_of("text", "json"), None, "Of standard error. Default: text"),
    "log_level": (_one_of("debug", "info", "warning", "error"), None, "Default: info"),
    "max_body": (_size(16 * KIB, 256 * MIB), "SIZE", "One body. Default: 16MiB"),
    "max_frame": (
        _size(64 * KIB, 512 * MIB),
        "SIZE",
        "One request or reply. Default: 32MiB, or twice a larger body",
    ),
    "max_messages": (_up_to(30_000), "N", "In one request. Default: 10000"),
    "max_headers": (_size(KIB, MIB), "SIZE", "Of one message. Default: 64KiB"),
    "max_key": (click.IntRange(64, 255), "N", "Bytes in a key or group. Default: 255"),
    "max_queues": (_up_to(1_000_000), "N", "Default: 100000"),
    "max_schedules": (_up_to(1_000_000), "N", "Default: 100000"),
    "max_subscriptions": (_up_to(1_000_000), "N", "Default: 100000"),
    "max_waiting": (_up_to(100_000), "N", "Waiting requests of one connection. Default: 1000"),
    "max_connections": (_up_to(1_000_000), "N", "Besides those of HTTP. Default: 10000"),
    "max_http_connections": (_up_to(1_000_000), "N", "Default: 1000"),
}
SETTINGS = {
    name: Setting(name, *row, multiple=name in ("listen", "http_host")) for name, row in _ROWS.items()
}
_ONLY_OF_QUEUES = QUEUE_SETTINGS.keys() - SETTINGS.keys()
_NEEDS = {"tls_key": "tls_cert", "tls_client_ca": "tls_cert", "log": "store"}


def options_from(values: Mapping[str, Any]) -> Options:
    """From what click found for each of SETTINGS."""
    given = {name: value for name, value in values.items() if value not in (None, ())}
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise click.UsageError(
                f"{_flag_of(name)} has no use without {_flag_of(needed)}; give both or neither"
            )
    limits = {name: given.pop(f"max_{name}") for name in Limits.__slots__ if f"max_{name}" in given}
    queue_defaults = click.get_current_context().meta.get(_QUEUE_DEFAULTS)
    return Options(**given, limits=_limits(limits), queue_defaults=queue_defaults)


def _limits(given: dict[str, int]) -> Limits:
    limits = Limits(**{"frame": max(Limits().frame, 2 * given.get("body", 0))} | given)
    if limits.frame < (least := limits.body + 2 * limits.headers + _MESSAGE_OVERHEAD):
        raise click.UsageError(
            f"a frame must hold the largest message, which takes {least} bytes; "
            "raise --max-frame to that, or lower --max-body or --max-headers"
        )
    return limits


def stray_variables(environment: Mapping[str, str]) -> list[str]:
    """Only warnings, since other programs share the environment."""
    known = [*(str(setting.envvar) for setting in SETTINGS.values()), "QD_CONFIG"]
    return [
        f"{name} is not a setting, and is ignored; {_suggestion(name.upper(), known) or 'see qd serve -h'}"
        for name in environment
        if name.upper().startswith("QD_") and name not in known and not _NOT_SETTINGS.fullmatch(name)
    ]


def _suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f"did you mean {close}?" for close in get_close_matches(name[:60], known, 1))


def _read_file(context: click.Context, _option: click.Parameter, file: Path | None) -> None:
    """Every key is checked, even one that a flag or a variable overrides."""
    if file is None:
        return
    try:
        table = read_toml(file)
    except Fatal as error:
        raise click.UsageError(str(error)) from None
    context.default_map = defaults = {}
    for key, value in table.items():
        name = name_of(key)
        if name == "queues":
            _read_queues(context, value, file)
            continue
        if isinstance(value, dict):
            raise click.UsageError(f"{file}: {_stray_table(key, value)}")
        if name in _ONLY_OF_QUEUES:
            where = f"{heading_of('*')}, or a narrower pattern"
            raise click.UsageError(f"{file}: {name} is a setting of queues; put it under {where}")
        if name not in SETTINGS:
            hint = _suggestion(name, SETTINGS) or "see qd serve -h"
            raise click.UsageError(f"{file}: unknown setting {key!r}; {hint}")
        if name in defaults:
            raise click.UsageError(f"{file}: {name} is given twice")
        try:
            defaults[name] = _from_toml(context, SETTINGS[name], value, file.parent)
        except click.BadParameter as error:
            raise click.UsageError(f"{file}: {key}: {error.message}") from None
    context.meta.setdefault(_QUEUE_DEFAULTS, NO_DEFAULTS)


def _read_queues(context: click.Context, tables: Any, file: Path) -> None:
    if _QUEUE_DEFAULTS in context.meta:
        raise click.UsageError(f"{file}: queues is spelt in two ways")
    try:
        context.meta[_QUEUE_DEFAULTS] = read_queue_tables(tables, SETTINGS)
    except ValueError as error:
        raise click.UsageError(f"{file}: {error}") from None


def _stray_table(key: str, table: dict[str, Any]) -> str:
    first = next(iter(table), "")
    if isinstance(table.get(first), dict):
        return f"unknown table [{key}]; the defaults of queues go under {heading_of(first)}"
    if name_of(first) in _ONLY_OF_QUEUES:
        return f"unknown table [{key}]; the defaults of queues go under {heading_of(key)}"
    hint = _suggestion(name_of(f"{key}_{first}"), SETTINGS)
    return f"remove [{key}], since settings are not in tables; {hint}".rstrip("; ")


def _from_toml(context: click.Context, setting: Setting, value: Any, folder: Path) -> Any:
    """A value is read as the same text would be after the flag, but a relative path starts at `folder`."""

    def as_text(item: Any) -> str:
        if not isinstance(item, str | int) or (isinstance(item, bool) and not setting.is_flag):
            raise click.BadParameter("must be one string or whole number")
        if setting.name == "socket_mode" and isinstance(item, int):
            # TOML's 0o660 arrives as 432, which would pass for another mode.
            raise click.BadParameter('must be in quotes, such as "660"')
        return str(item)

    def from_folder(item: Any) -> Any:
        return folder / item if isinstance(item, Path) else item

    if not setting.multiple:
        return from_folder(setting.type_cast_value(context, as_text(value)))
    if setting.name == "listen" and value == []:
        raise click.BadParameter("needs at least one address")
    texts = [*map(as_text, value if isinstance(value, list) else [value])]
    return [*map(from_folder, setting.type_cast_value(context, texts))]


FILE_OPTION = click.Option(
    ["--config"],
    metavar="FILE",
    envvar="QD_CONFIG",
    type=UserPath(path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_read_file,
    help="Settings in TOML.",
)
