"""What a daemon is told at its start. `configuration` reads it from flags, variables and a file."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from qd.settings.config import Limits
from qd.settings.defaults import QueueDefaults
from qd_client._units import Endpoint, parse_endpoint
from qd_client._wire import DEFAULT_HOST, DEFAULT_PORT

_UNIX_PREFIXES = ("qd+unix://", "unix://", "unix:")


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
    queue_defaults: QueueDefaults | None = None
    """None if there is no file."""
