"""What a client is told at its creation: the URL, credentials and its patience."""

import math
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, unquote_to_bytes

from ._requests import Duration, seconds
from ._wire import DEFAULT_HOST, DEFAULT_PORT, VERSION

if TYPE_CHECKING:
    from ssl import SSLContext

NO_TOKEN = " "
"""As `token`: present none. With an empty one, QD_TOKEN would be presented."""

_FORMS = "use qd://HOST:PORT, qds://HOST:PORT, qd://[::1]:PORT or qd+unix:///PATH"


class Address(NamedTuple):
    """A TCP endpoint or, with no port, the path of a Unix socket."""

    host: str
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|((?:[\w-]{1,63}\.?)*+))(?::([0-9]{1,5}))?", text.strip())
    if not found or not found[0] or not 0 < int(found[3] or DEFAULT_PORT) < 65536:
        raise ValueError(f"{text!r} is not an address; {_FORMS}")
    return Address(found[1] or found[2] or DEFAULT_HOST, int(found[3] or DEFAULT_PORT))


def _path(quoted: str) -> str:
    """A file's name need not be UTF-8, and no shell expands a `~` inside a URL."""
    path = os.fsdecode(unquote_to_bytes(os.fsencode(quoted)))
    return os.path.expanduser(path) if quoted.startswith("~") else path


class Url(NamedTuple):
    addresses: list[Address]
    secure: bool
    token: str
    files: dict[str, str]


def parse_url(url: str) -> Url:
    """Errors quote only the faulty part, since the whole may hold a token."""
    scheme, separator, rest = url.strip().partition("://")
    scheme, rest = (scheme.lower(), rest) if separator else ("qd", scheme)
    if scheme not in ("qd", "qds", "qd+unix"):
        raise ValueError(f"unknown URL scheme {scheme!r}; {_FORMS}")
    where, _, query = rest.partition("?")
    files = {}
    for option in filter(None, query.split("&")):
        name, _, path = option.partition("=")
        if scheme != "qds" or name not in ("ca", "cert", "key"):
            raise ValueError(f"unknown URL option {name!r}; only qds:// has options: ca, cert and key")
        files[name] = _path(path)
    if scheme == "qd+unix":
        if not where:
            raise ValueError(f"the URL names no socket; {_FORMS}")
        return Url([Address(_path(where))], False, "", files)
    credentials, _, hosts = where.rpartition("@")
    addresses = [parse_address(host) for host in hosts.rstrip("/").split(",")]
    return Url(addresses, scheme == "qds", unquote(credentials.split(":", 1)[-1]), files)


def _tls_context(files: dict[str, str]) -> "SSLContext":
    import ssl

    if "key" in files and "cert" not in files:
        raise ValueError("the URL option 'key' needs 'cert' beside it")
    try:
        context = ssl.create_default_context(cafile=files.get("ca"))
        if "cert" in files:
            context.load_cert_chain(files["cert"], files.get("key"))
    except OSError as error:
        named = ", ".join(f"{name}={path}" for name, path in files.items())
        raise ValueError(f"cannot load the TLS files ({named}): {error}") from error
    return context


class Settings:
    def __init__(
        self,
        url: str | None,
        token: str | None,
        name: str | None,
        timeout: Duration,
        retry_for: Duration,
        heartbeat: Duration | None,
        ssl: "SSLContext | None",
    ) -> None:
        self.from_environment = not url
        self._token, self._name, self._ssl = token, name, ssl
        parsed = self.locate(url)
        if ssl is not None and (parsed.files or not parsed.secure):
            raise ValueError("ssl= needs a qds:// URL without ca, cert or key")
        if heartbeat is None:
            # Leaving a slow daemon early pays only where there is another to go to.
            heartbeat = 1.5 if len(self.addresses) > 1 else 5
        self.timeout_s, self.retry_for_s = seconds(timeout), seconds(retry_for)
        if not (0 < self.timeout_s < math.inf and seconds(heartbeat) > 0 and self.retry_for_s >= 0):
            raise ValueError("timeout must be finite and above 0, heartbeat above 0, and retry_for 0 or more")
        self.heartbeat_s = min(seconds(heartbeat), self.timeout_s / 2)
        self.silence_s = 2 * self.heartbeat_s

    def locate(self, url: str | None) -> Url:
        parsed = parse_url(url or os.environ.get("QD_URL") or DEFAULT_HOST)
        self.addresses = parsed.addresses
        self.tls = (self._ssl or _tls_context(parsed.files)) if parsed.secure else None
        token = (self._token or parsed.token or os.environ.get("QD_TOKEN", "")).strip()
        self.hello: dict[str, Any] = {"version": VERSION, "token": token or None, "name": self._name}
        return parsed

    def __str__(self) -> str:
        return ",".join(map(str, self.addresses))
