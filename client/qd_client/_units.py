"""Durations, sizes and addresses as people type them, for every command line."""

import re
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple
from urllib.parse import urlsplit

from ._wire import DEFAULT_HOST

MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION_TERM = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(ms|[wdhms]) ?")
BYTES = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_TYPED_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12} | {
    unit.lower(): size for unit, size in BYTES.items()
}
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?([a-z]*)")
_HOST = re.compile(r"[\w.:%-]+", re.ASCII)


def parse_duration(text: str) -> int:
    """In milliseconds."""
    if text == "0":
        return 0
    if not text or _DURATION_TERM.sub("", text):
        raise ValueError(f"{text!r} is not a duration: give a unit, as in 500ms, 5s, 2m, 1h30m, 7d or 2w")
    return round(sum(Fraction(number) * MS[unit] for number, unit in _DURATION_TERM.findall(text)))


def parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text.lower())
    if not found or found[2] not in _TYPED_BYTES:
        raise ValueError(f"{text!r} is not a size such as 4096, 500kB or 2GiB")
    return round(Fraction(found[1]) * _TYPED_BYTES[found[2]])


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
