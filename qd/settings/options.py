"""What a daemon is told at its start. `configuration` reads it from flags, variables and a file."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from qd.settings.config import Limits
from qd_client._wire import DEFAULT_HOST, DEFAULT_PORT

_HOST = re.compile(r"[\w.:%-]+", re.ASCII)
_UNIX_PREFIXES = ("qd+unix://", "unix://", "unix:")


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_endpoint(text: str) -> Endpoint:
    # A template such as "[$POD_IP]:7733" also puts brackets around IPv4, which `urlsplit` refuses.
    netloc = text.replace("[", "").replace("]", "") if text.count(":") == 1 else text
    with suppress(ValueError):
        url = urlsplit(f"//{netloc}")
        host = url.hostname or DEFAULT_HOST
        if url.netloc == netloc and url.username is None and url.port is not None and _HOST.fullmatch(host):
            return Endpoint(host, url.port)
    raise ValueError(f"{text!r} must be HOST:PORT, such as 127.0.0.1:7733 or [::1]:7733")


def parse_listen_address(text: str) -> Endpoint | Path:
    """A Path is that of a Unix socket. It is taken as written, not as part of a URL."""
    prefix = next((it for it in _UNIX_PREFIXES if text.lower().startswith(it)), "")
    if (path := text[len(prefix) :]) and (prefix or path.lstrip(".~").startswith("/")):
        return Path(os.path.expanduser(path))
    try:
        return parse_endpoint(text)
    except ValueError as error:
        raise ValueError(f"{error}, or unix:PATH") from None


@dataclass(frozen=True, slots=True)
class Options:
    data: Path = Path("qd-data")
    must_exist: bool = False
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
