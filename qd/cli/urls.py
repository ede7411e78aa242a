"""`--url`, which a few commands take once for each of several logs, and all others once."""

from typing import Any

import click

_DEFAULT = "qd://127.0.0.1:7733"


class _Url(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        """QD_URL is one URL to every client, though it may have spaces in a path or after a comma."""
        return [rv]


def _only_one(_context: click.Context, _option: click.Parameter, urls: tuple[str, ...]) -> str:
    if len(urls) > 1:
        raise click.UsageError(
            "Give --url once: only ls, top and worker work on several logs. "
            "A leader and its standbys go in one URL, as qd://HOST1,HOST2."
        )
    return urls[0]


def _none_empty(_context: click.Context, _option: click.Parameter, urls: tuple[str, ...]) -> tuple[str, ...]:
    if len(urls) > 1 and not all(map(str.strip, urls)):  # A client would turn to QD_URL.
        raise click.BadParameter("one of them is empty")
    return urls


_SHARED: dict[str, Any] = {
    "metavar": "URL",
    "type": _Url(),
    "multiple": True,  # Otherwise click would take the last, and say nothing.
    "envvar": "QD_URL",
    "default": [_DEFAULT],
    "show_envvar": True,
    "show_default": True,
}
url_option = click.option("--url", callback=_only_one, help="The daemon's address.", **_SHARED)
urls_option = click.option(
    "--url", "urls", callback=_none_empty, help="The daemon's address; repeat it for several logs.", **_SHARED
)
