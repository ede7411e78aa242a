"""Where a log is. No message here quotes the URL, since any part of a mistyped one may be the password."""

import re
import socket
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from qd.errors import Fatal
from qd.store.postgres import libpq

_TAKEOVER_MS = 4000
_TAKEOVER_RANGE_MS = range(200, 600_001)
_PORTS = range(1, 1 << 16)
_DEFAULT_PORT = 5432
_LOG_NAME = re.compile(r"[a-z0-9_-]{1,60}")
_FORM = (
    "the store must be postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
    "with any of @ / ? # & [ ] inside a part percent-encoded"
)
# Each option's name in `socket`, and what Linux allows. 0 leaves the system's default.
_TCP_OPTIONS = {
    "keepalives_idle": ("TCP_KEEPIDLE", range(1 << 15)),
    "keepalives_interval": ("TCP_KEEPINTVL", range(1 << 15)),
    "keepalives_count": ("TCP_KEEPCNT", range(1 << 7)),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT", range(1 << 31)),
}
_INTEGERS = range(-(1 << 31), 1 << 31)


class Host(NamedTuple):
    name: str
    """Or the folder of a Unix socket. Empty for the usual places on this machine."""
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True, slots=True)
class Location:
    hosts: tuple[Host, ...]
    dsn: str = field(repr=False)
    """All else that asyncpg needs."""
    server: str
    """Fit to be shown."""
    log: str
    takeover_ms: int
    connect_timeout_s: int | None
    socket_options: tuple[tuple[int, int, int], ...]
    """Arguments of `setsockopt`, for TCP."""

    @property
    def schema(self) -> str:
        return f"qd_{self.log}"


def parse_location(url: str, log: str) -> Location:
    if not _LOG_NAME.fullmatch(log):
        raise Fatal(f"{log!r} cannot name a log; use up to 60 lower-case letters, digits, _ and -")
    try:
        in_url = _options_in(url.strip())
    except ValueError:
        raise Fatal(_FORM) from None
    # Each step takes out the options that it deals with.
    options = libpq.resolve(in_url)
    hosts = _take_hosts(options)
    takeover_ms = _take_number(options, "takeover_ms", _TAKEOVER_MS, _TAKEOVER_RANGE_MS)
    timeout_s = _take_number(options, "connect_timeout", 0, _INTEGERS)
    socket_options = _take_socket_options(options)
    options.setdefault("application_name", options.pop("fallback_application_name", "qd"))
    server = f"postgresql://{','.join(map(str, hosts))}/{options.get('dbname', '')}"
    dsn = f"postgresql://?{urlencode(options)}"
    return Location(
        hosts, dsn, server, log, takeover_ms, timeout_s if timeout_s > 0 else None, socket_options
    )


def _options_in(url: str) -> dict[str, str]:
    # urlsplit allows brackets around one host only, so they are hidden from it until the list is split.
    parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))
    has_stray_mark = "#" in url or not url.count("@") == parts.netloc.count("@") <= 1
    if has_stray_mark or not url.lower().startswith(("postgresql://", "postgres://")):
        raise ValueError
    addresses = parts.netloc.rpartition("@")[2].replace("%5B", "[").replace("%5D", "]")
    names, ports = zip(*map(_split_address, addresses.split(",")), strict=True)
    found = {
        "user": parts.username or "",
        "password": parts.password or "",
        "host": ",".join(names),
        "port": ",".join(ports) if any(ports) else "",
        "dbname": parts.path[1:],
    }
    options = {name: unquote(value, errors="strict") for name, value in found.items()}
    # To libpq a plus is a plus, and not a space.
    query = dict(parse_qsl(parts.query.replace("+", "%2B"), strict_parsing=True, errors="strict"))
    if twice := [name for name, value in options.items() if value and query.get(name, value) != value]:
        raise Fatal(f"the store's URL gives {twice[0]} twice, with different values")
    return options | query


def _split_address(address: str) -> tuple[str, str]:
    port = urlsplit(f"//{address}").port
    # Not `hostname`, which is in lower case and would miss its line in a password file.
    name = address.removesuffix(":") if port is None else address.rpartition(":")[0]
    return name.strip("[]"), "" if port is None else str(port)


def _take_hosts(options: dict[str, str]) -> tuple[Host, ...]:
    name, address = options.pop("host", ""), options.pop("hostaddr", "")
    if name and address and name != address:
        raise Fatal(f"{libpq.named('hostaddr')} is not supported beside a host; give only one of them")
    names, ports = (name or address).split(","), options.pop("port", "").split(",")
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names):
        raise Fatal(f"{libpq.named('port')} must be one number, or one for each host")
    numbers = [_number("port", port, _PORTS) if port else _DEFAULT_PORT for port in ports]
    return tuple(map(Host, names, numbers))


def _take_socket_options(options: dict[str, str]) -> tuple[tuple[int, int, int], ...]:
    keepalives = _take_number(options, "keepalives", 1, _INTEGERS)
    found = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(keepalives != 0))]
    for name, (constant, allowed) in _TCP_OPTIONS.items():
        if value := _take_number(options, name, 0, allowed):
            if not hasattr(socket, constant):
                raise Fatal(f"{libpq.named(name)} is not supported on this system")
            found.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return tuple(found)


def _take_number(options: dict[str, str], name: str, default: int, allowed: range) -> int:
    return _number(name, options.pop(name), allowed) if name in options else default


def _number(name: str, text: str, allowed: range) -> int:
    if not re.fullmatch(r"-?[0-9]{1,10}", text.strip()) or int(text) not in allowed:
        raise Fatal(f"{libpq.named(name)} must be a whole number from {allowed[0]} to {allowed[-1]}")
    return int(text)
