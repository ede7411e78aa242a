"""Keeping pages of other sites from using a visitor's browser to reach the daemon."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp import web

from qd.errors import Refusal
from qd.ops.arguments import quoted

_OTHER_SITE = "requests from pages of other sites are refused"
# The dashboard sends it. A page can add it only for its own origin, since the daemon grants no CORS.
_PROOF_OF_SAME_ORIGIN = "X-Requested-With"


def check_host(request: web.Request, names: Collection[str]) -> None:
    """A site can point its own name at this machine, and is then no other site to the browser."""
    header = request.headers.get("Host")
    if header is not None and not _has_known_host(f"//{header}", names):
        raise Refusal("forbidden", f"unexpected Host {quoted(header)}; allow that name with --http-host")


def _has_known_host(url: str, names: Collection[str]) -> bool:
    """Whether its host is one of these names, or an IP address."""
    if "*" in names:
        return True
    try:
        host = (urlsplit(url).hostname or "").removesuffix(".")
        return host in names or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def check_site(request: web.Request, names: Collection[str]) -> None:
    headers = request.headers
    if "Sec-Fetch-Site" in headers:
        if headers["Sec-Fetch-Site"] not in ("same-origin", "none"):
            raise Refusal("forbidden", _OTHER_SITE)
        return
    origin = headers.get("Origin")
    if origin is None or origin.lower() in (f"{it}://{request.host.lower()}" for it in ("http", "https")):
        return
    if _PROOF_OF_SAME_ORIGIN not in headers:
        raise Refusal(
            "forbidden",
            f"{_OTHER_SITE}, and Origin {quoted(origin)} is not Host {quoted(request.host)}; a proxy must "
            "pass on the Host header (in nginx: proxy_set_header Host $http_host)",
        )
    # A proxy has replaced Host, so only Origin tells which name the browser used.
    if not _has_known_host(origin, names):
        raise Refusal("forbidden", f"unexpected Origin {quoted(origin)}; allow that name with --http-host")


def check_deliberate(request: web.Request) -> None:
    """For a GET that puts or pops, which an image tag or a browser's guess could also send."""
    headers = request.headers
    if "Sec-Purpose" in headers or "Purpose" in headers:
        raise Refusal("forbidden", "a prefetch must not change a queue")
    # Over plain HTTP, browsers say where a GET comes from only to loopback. All of them claim Gecko.
    unexplained = "Sec-Fetch-Site" not in headers and "Authorization" not in headers
    if unexplained and "Gecko" in headers.get("User-Agent", ""):
        raise Refusal("forbidden", "this browser does not say which site sent it; use localhost or HTTPS")
