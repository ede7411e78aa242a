"""The daemon's settings. Each is a flag, a `QD_*` variable and a key in a TOML file; the first found wins."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from qd.cli.exits import Exit, Failure
from qd.cli.units import parse_size, show_size
from qd.errors import Fatal
from qd.server.logs import without_passwords
from qd.settings.config import KIB, MIB, Limits
from qd.settings.options import Endpoint, Options, parse_endpoint, parse_place
from qd.settings.toml import read_toml

_TRUTH = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
# For the clients, or set by Kubernetes for a service whose name starts with "qd".
_NOT_SETTINGS = re.compile(r"QD_(CONFIG|URL|TOKEN|(\w+_)?(SERVICE_HOST|PORT(_\w+)?))")
_MESSAGE_OVERHEAD = 32 * KIB


class Setting(NamedTuple):
    parse: Callable[[str], Any]
    metavar: str | None
    """None for a switch."""
    help: str
    many: bool = False


def _path(text: str) -> Path:
    if "://" in text or "\0" in text:
        raise ValueError("must be a path")
    return Path(os.path.expanduser(text))


def _switch(text: str) -> bool:
    return _TRUTH[_choice(*_TRUTH)(text)]


def _choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(_nearest(text.lower(), choices) or f"must be one of {', '.join(choices)}")
        return text.lower()

    return parse


def _matching(pattern: str, rule: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {rule}")
        return text

    return parse


def _count(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9][0-9_]{0,18}", text) or not low <= int(text.replace("_", "")) <= high:
            raise ValueError(f"must be a whole number from {low} to {high}")
        return int(text.replace("_", ""))

    return parse


def _size(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if low <= (size := parse_size(text)) <= high:
                return size
        except ValueError:
            pass
        raise ValueError(f"must be a size from {show_size(low)} to {show_size(high)}".replace(".0 ", ""))

    return parse


def _reachable(text: str) -> Endpoint:
    endpoint = parse_endpoint(text)
    if not endpoint.port or endpoint.host in ("0.0.0.0", "::"):
        raise ValueError("must be a host and a port that clients can connect to")
    return endpoint


_mode = _matching("0?[0-7]{3}", 'three octal digits, such as "660"')
_host = _matching(r"\*|[\w.-]+", "a host name without scheme or port, or *")
# A stray @, /, ? or # would turn part of the password into a host or a port, which errors quote.
_store = _matching(
    r"postgres(ql)?://([^@/?#\s]*@)?[^@\s]*",
    "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? # or space in a part percent-encoded",
)

SETTINGS = {
    "data": Setting(_path, "DIR", "The data directory. Default: ./qd-data"),
    "listen": Setting(parse_place, "ADDRESS", "HOST:PORT or unix:PATH. Default: 127.0.0.1:7733", many=True),
    "socket_mode": Setting(lambda text: int(_mode(text), 8), "MODE", "Of Unix sockets. Default: 600"),
    "http": Setting(parse_endpoint, "HOST:PORT", "Serve HTTP, metrics and the dashboard here."),
    "http_host": Setting(_host, "NAME", "A name that HTTP clients may use for this daemon.", many=True),
    "token_file": Setting(_path, "FILE", "Require one of these tokens; see 'qd token'."),
    "allow_anonymous": Setting(_switch, None, "Listen beyond loopback even without tokens."),
    "tls_cert": Setting(_path, "FILE", "Serve TLS with this PEM certificate chain."),
    "tls_key": Setting(_path, "FILE", "Its private key, unless that is in the same file."),
    "tls_client_ca": Setting(_path, "FILE", "Require client certificates from this authority."),
    "store": Setting(_store, "URL", "Keep the log in PostgreSQL, and not in --data."),
    "log": Setting(str, "NAME", "Which log in that database. Default: default"),
    "advertise": Setting(_reachable, "HOST:PORT", "Where standbys send clients while this daemon leads."),
    "log_format": Setting(_choice("text", "json"), "text|json", "Of standard error. Default: text"),
    "log_level": Setting(
        _choice("debug", "info", "warning", "error"), "LEVEL", "debug, info, warning or error. Default: info"
    ),
    "max_body": Setting(_size(16 * KIB, 256 * MIB), "SIZE", "One body. Default: 16MiB"),
    "max_frame": Setting(
        _size(64 * KIB, 512 * MIB), "SIZE", "One request or reply. Default: 32MiB, or twice a larger body"
    ),
    "max_messages": Setting(_count(1, 30_000), "N", "In one request. Default: 10000"),
    "max_headers": Setting(_size(KIB, MIB), "SIZE", "Of one message. Default: 64KiB"),
    "max_key": Setting(_count(64, 255), "N", "Bytes in a key or group. Default: 255"),
    "max_queues": Setting(_count(1, 1_000_000), "N", "Default: 100000"),
    "max_waiting": Setting(_count(1, 100_000), "N", "Waiting requests of one connection. Default: 1000"),
    "max_connections": Setting(_count(1, 1_000_000), "N", "Besides those of HTTP. Default: 10000"),
    "max_http_connections": Setting(_count(1, 1_000_000), "N", "Default: 1000"),
}
_NEEDS = {"tls_key": "tls_cert", "tls_client_ca": "tls_cert", "log": "store"}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _variable_of(name: str) -> str:
    return f"QD_{name.upper()}"


def _nearest(name: str, known: Iterable[str]) -> str:
    return "".join(f"did you mean {close}?" for close in get_close_matches(name[:60], known, 1))


def _usage(message: str) -> Failure:
    return Failure(without_passwords(message), Exit.USAGE)


def read_options(flags: Mapping[str, Any], environment: Mapping[str, str], file: Path | None) -> Options:
    """Every source is checked, even where a later one overrides it."""
    values = _from_file(file) if file else {}
    for name, setting in SETTINGS.items():
        if text := environment.get(_variable_of(name), "").strip():
            values[name] = _parse(name, text.split(",") if setting.many else text, _variable_of(name))
        if flags.get(name) not in (None, ()):
            values[name] = _parse(name, flags[name], flag_of(name))
    for name, needed in _NEEDS.items():
        if name in values and needed not in values:
            raise _usage(f"{flag_of(name)} has no use without {flag_of(needed)}; give both or neither")
    if values.get("listen") == ():
        raise _usage("listen needs at least one address")
    limits = {name: values.pop(f"max_{name}") for name in Limits.__slots__ if f"max_{name}" in values}
    return Options(**values, limits=_limits(limits))


def stray_variables(environment: Mapping[str, str]) -> list[str]:
    """Only warnings, since other programs share the environment."""
    known = [*map(_variable_of, SETTINGS), "QD_CONFIG"]
    return [
        f"{name} is not a setting, and is ignored; {_nearest(name.upper(), known) or 'see qd serve -h'}"
        for name in environment
        if name.upper().startswith("QD_") and name not in known and not _NOT_SETTINGS.fullmatch(name)
    ]


def _limits(given: dict[str, int]) -> Limits:
    limits = Limits(**{"frame": max(Limits().frame, 2 * given.get("body", 0))} | given)
    if limits.frame < (least := limits.body + 2 * limits.headers + _MESSAGE_OVERHEAD):
        raise _usage(
            f"a frame must hold the largest message, which takes {least} bytes; "
            "raise --max-frame to that, or lower --max-body or --max-headers"
        )
    return limits


def _from_file(file: Path) -> dict[str, Any]:
    try:
        table = read_toml(file)
    except Fatal as error:
        raise _usage(str(error)) from None
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if isinstance(value, dict):
            example = _nearest(f"{name}_{next(iter(value), '')}", SETTINGS)
            raise _usage(f"{file}: remove [{key}], since settings are not in tables; {example}".rstrip("; "))
        if name not in SETTINGS:
            raise _usage(f"{file}: unknown setting {key!r}; {_nearest(name, SETTINGS) or 'see qd serve -h'}")
        if name in values:
            raise _usage(f"{file}: {name} is given twice")
        values[name] = _parse(name, value, f"{file}: {key}", file.parent)
    return values


def _parse(name: str, value: Any, source: str, folder: Path = Path()) -> Any:
    """A relative path starts at `folder`."""

    def one(item: Any) -> Any:
        try:
            if not isinstance(item, str | int) or (isinstance(item, bool) and setting.metavar):
                raise ValueError("must be one string or whole number")
            if name == "socket_mode" and isinstance(item, int):
                # TOML's 0o660 arrives as 432, which would pass for another mode.
                raise ValueError('must be in quotes, such as "660"')
            if not (text := str(item).strip()):
                raise ValueError("must not be empty")
            parsed = setting.parse(text)
        except ValueError as error:
            shown = "" if name == "store" else f" {str(item)[:200]!r}"
            raise _usage(f"{source}{shown}: {error}") from None
        return folder / parsed if isinstance(parsed, Path) else parsed

    setting = SETTINGS[name]
    if not setting.many:
        return one(value)
    return tuple(map(one, value if isinstance(value, list | tuple) else [value]))
