"""Listings that the daemon pages by cursor. Only a nil cursor ends one: a page may be empty."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from ._requests import Args, to_wire

PER_PAGE = 1000

Request = Callable[[str, Args], Args]
AsyncRequest = Callable[[str, Args], Awaitable[Args]]


def pages(request: Request, op: str, args: Args, per_page: int | None = PER_PAGE) -> Iterator[Args]:
    following: Args | None = args | to_wire(max=per_page)
    while following:
        yield (page := request(op, following))
        following = _after(page, following)


async def pages_async(
    request: AsyncRequest, op: str, args: Args, per_page: int | None = PER_PAGE
) -> AsyncIterator[Args]:
    following: Args | None = args | to_wire(max=per_page)
    while following:
        yield (page := await request(op, following))
        following = _after(page, following)


def list_all(request: Request, op: str, args: Args) -> list[Args]:
    return [each for page in pages(request, op, args) for each in page[op]]


async def list_all_async(request: AsyncRequest, op: str, args: Args) -> list[Args]:
    return [each async for page in pages_async(request, op, args) for each in page[op]]


def _after(page: Args, args: Args) -> Args | None:
    return None if page.get("cursor") is None else args | {"cursor": page["cursor"]}
