"""What a daemon is told at its start. qd/cli/configuration.py reads it from flags, variables and a file."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qd.settings.config import Limits
from qd_client._wire import DEFAULT_HOST, DEFAULT_PORT

_HOST_AND_PORT = re.compile(r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.?)*+)):([0-9]{1,5})", re.ASCII)
_UNIX = re.compile(r"(?:qd\+unix://|unix:(?://)?|(?=\.*/))(.+)", re.IGNORECASE)


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_endpoint(text: str) -> Endpoint:
    found = _HOST_AND_PORT.fullmatch(text)
    if not found or int(found[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:7733 or [::1]:7733")
    return Endpoint((found[1] or found[2] or DEFAULT_HOST).lower(), int(found[3]))


def parse_place(text: str) -> Endpoint | Path:
    if found := _UNIX.fullmatch(text):
        return Path(found[1])
    try:
        return parse_endpoint(text)
    except ValueError as error:
        raise ValueError(f"{error}, or unix:PATH") from None


@dataclass(frozen=True, slots=True)
class Options:
    data: Path = Path("qd-data")
    listen: tuple[Endpoint | Path, ...] = (Endpoint(DEFAULT_HOST, DEFAULT_PORT),)
    socket_mode: int = 0o600
    http: Endpoint | None = None
    http_host: tuple[str, ...] = ()
    token_file: Path | None = None
    allow_anonymous: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    store: str | None = field(default=None, repr=False)  # It may hold a password.
    log: str = "default"
    advertise: Endpoint | None = None
    log_format: str = "text"
    log_level: str = "info"
    max_http_connections: int = 1_000
    limits: Limits = field(default_factory=Limits)
