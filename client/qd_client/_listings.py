"""Whole listings of what the daemon pages by cursor. Only a nil cursor ends one: a page may be empty."""

from collections.abc import Awaitable, Callable

from ._requests import Args

_PER_PAGE = 1000


def list_all(request: Callable[[str, Args], Args], op: str, args: Args) -> list[Args]:
    listed: list[Args] = []
    following: Args | None = args | {"max": _PER_PAGE}
    while following:
        page = request(op, following)
        listed += page[op]
        following = _after(page, following)
    return listed


async def list_all_async(request: Callable[[str, Args], Awaitable[Args]], op: str, args: Args) -> list[Args]:
    listed: list[Args] = []
    following: Args | None = args | {"max": _PER_PAGE}
    while following:
        page = await request(op, following)
        listed += page[op]
        following = _after(page, following)
    return listed


def _after(page: Args, args: Args) -> Args | None:
    return None if page.get("cursor") is None else args | {"cursor": page["cursor"]}
