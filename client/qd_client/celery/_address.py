"""Celery's ways to write an address, as the one URL that a client takes."""

import re
from collections.abc import Iterable

from celery.exceptions import ImproperlyConfigured

_CREDENTIALS = re.compile(r"(?<=://)(?!/)[^?;]*@")
_AROUND_THE_HOSTS = re.compile(r"(qds?://(?:[^?]*@)?)([^?]*?)/*(\?.*)?")


def one_url(urls: str | Iterable[str]) -> str:
    """`qd://a;qd://b` becomes `qd://a,b`, so that the client fails over, and keeps leases as it does."""
    listed = urls.split(";") if isinstance(urls, str) else urls
    distinct = list(dict.fromkeys(url.strip() for url in listed if url.strip()))
    if len(distinct) == 1:
        return distinct[0]
    parts = [found for url in distinct if (found := _AROUND_THE_HOSTS.fullmatch(url))]
    if len(parts) < len(distinct) or len({(each[1], each[3]) for each in parts}) != 1:
        raise ImproperlyConfigured(
            "the URLs of a failover list must all be qd:// or all qds://, with the same token and options"
        )
    return parts[0][1] + ",".join(each[2] for each in parts) + (parts[0][3] or "")


def masked(url: str, mask: str = "**") -> str:
    return _CREDENTIALS.sub(f"{mask}@", url)


def without_token(url: str) -> str:
    return _CREDENTIALS.sub("", url)
