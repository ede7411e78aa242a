"""Writing the answer to a request. A large one goes in pieces, so that it is in memory only once."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, cast

from aiohttp import web

from qd.engine.commands.core import Result
from qd.ops import jsonform
from qd.settings.config import KIB, MIB
from qd.web import codec

_JSON = "application/json"
_PIECE_BYTES = 256 * KIB
# JSON can take six times the room of its text, so a larger result is never encoded whole.
_ENCODED_WHOLE_BYTES = 1 * MIB

NoteUnread = Callable[[int], None]
"""Told how much memory an answer holds until its client has read it."""


class Answer(NamedTuple):
    head: web.StreamResponse
    """It has no body, since aiohttp keeps a connection's last response for as long as that stays idle."""
    pieces: Iterable[bytes]
    held_bytes: int


def json_response(result: Result, status: int = 200) -> web.Response:
    """For a result that is small, and has no messages."""
    return web.Response(body=codec.dump(result), status=status, content_type=_JSON)


async def of(result: web.Response | Result) -> Answer:
    """A result is answered as JSON."""
    if isinstance(result, web.Response):
        head = web.StreamResponse(status=result.status, headers=result.headers)
        return _of_bytes(head, cast(bytes, result.body))
    head = web.StreamResponse(headers={"Content-Type": _JSON})
    result = jsonform.to_records(result)
    if (held_bytes := codec.footprint(result)) <= _ENCODED_WHOLE_BYTES:
        return _of_bytes(head, codec.dump(result))
    length = 0
    for piece in _joined(codec.dump_in_parts(result)):
        length += len(piece)
        await asyncio.sleep(0)
    head.content_length = length
    return Answer(head, _joined(codec.dump_in_parts(result)), held_bytes)


def _of_bytes(head: web.StreamResponse, body: bytes) -> Answer:
    head.content_length = size = len(body)
    return Answer(head, (body[at : at + _PIECE_BYTES] for at in range(0, size, _PIECE_BYTES)), size)


def _joined(parts: Iterable[bytes]) -> Iterator[bytes]:
    piece = bytearray()
    for part in parts:
        piece += part
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


async def send(request: web.Request, answer: Answer, note_unread: NoteUnread) -> None:
    head, pieces, held_bytes = answer
    # Counted in, since a figure that shrinks is how the output budget sees progress.
    pieces_left = (head.content_length or 0) // _PIECE_BYTES + 2
    with suppress(ConnectionError):
        note_unread(held_bytes + pieces_left)
        await head.prepare(request)
        for piece in pieces if request.method != "HEAD" else ():
            await head.write(piece)
            if len(piece) >= _PIECE_BYTES:
                pieces_left -= 1
                note_unread(held_bytes + pieces_left)
                await asyncio.sleep(0)  # A fast reader must not keep the loop to itself.
        await head.write_eof()
