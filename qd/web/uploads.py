"""Reading the bodies of requests, within a budget that all requests share."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from qd.errors import Refusal
from qd.ops.arguments import bad
from qd.settings.config import KIB, MIB

# A request may hold this much by itself. Beyond that it draws on the budget.
_OWN_BYTES = 64 * KIB
_BUDGET_BYTES = 128 * MIB
_ARRIVAL_S = 60.0


class Uploads:
    def __init__(self, largest_bytes: int) -> None:
        self._largest_bytes = largest_bytes
        self._charges: dict[object, int] = {}
        self._charged_bytes = 0

    async def read(self, request: web.Request, payer: object) -> bytes:
        """`payer` is charged the announced length, or else what arrives, until `release` is called."""
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise bad("the request's body must not be compressed")
        self._charge(payer, request.content_length or 0)
        # Not `request.read`, whose copy would last as long as the connection stays idle.
        body = bytearray()
        try:
            async with asyncio.timeout(_ARRIVAL_S):
                async for chunk in request.content.iter_any():
                    self._charge(payer, len(body) + len(chunk))
                    body += chunk
            return bytes(body)
        except TimeoutError:
            raise bad(f"the request's body did not arrive whole within {_ARRIVAL_S:g} seconds") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise bad("the request's body is cut short, or its chunks are malformed") from None
        finally:
            # The request keeps its exception, and that this frame: a cycle, which is rarely collected.
            body.clear()

    def _charge(self, payer: object, size: int) -> None:
        if size > (limit := self._largest_bytes):
            raise Refusal("too_large", f"the request's body is over the limit of {limit} bytes; split it")
        so_far = self._charges.get(payer, 0)
        if size <= max(so_far, _OWN_BYTES):
            return
        if self._charged_bytes - so_far >= _BUDGET_BYTES:
            raise Refusal("busy", "too many large requests are arriving; try again later")
        self._charged_bytes += size - so_far
        self._charges[payer] = size

    def release(self, payer: object) -> None:
        self._charged_bytes -= self._charges.pop(payer, 0)
