"""The conformance driver of `Client` or, with --async, of `AsyncClient`. See docs/other-languages.md."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable
from typing import Any, TypeVar

from qd_client import AsyncClient, AsyncMessage, Client, Message, MessageInfo, QdError

T = TypeVar("T")

timeout_s, silence_s = (int(os.environ[name]) / 1000 for name in ("QD_TIMEOUT_MS", "QD_SILENCE_MS"))
kind = AsyncClient if "--async" in sys.argv else Client
client = kind(timeout=timeout_s, retry_for=timeout_s, heartbeat=silence_s / 2)
taken: dict[int, Message | AsyncMessage] = {}


async def result_of(call: T | Awaitable[T]) -> T:
    return await call if isinstance(call, Awaitable) else call


def describe(message: Message | AsyncMessage | MessageInfo | None) -> dict[str, Any]:
    if message is None:
        return {}
    body = message.body.encode() if isinstance(message.body, str) else message.body
    return {"id": message.id, "body": body.hex()}


async def carry_out(command: dict[str, Any]) -> dict[str, Any]:
    match command:
        case {"op": "put", "queue": queue, "body": body}:
            return {"id": await result_of(client.put(queue, bytes.fromhex(body)))}
        case {"op": "take", "queue": queue, "wait_ms": wait_ms}:
            taking = client.take(queue, wait=wait_ms / 1000)
            message = await taking if isinstance(taking, Awaitable) else taking
            if message is not None:
                taken[message.id] = message
            return describe(message)
        case {"op": "ack", "id": message_id}:
            await result_of(taken[message_id].ack())
            return {}
        case {"op": "pop", "queue": queue}:
            return describe(await result_of(client.pop(queue)))
    raise ValueError(f"unknown command {command}")


async def main() -> None:
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            answer = await carry_out(json.loads(line))
        except QdError as error:
            answer = {"error": error.code, "message": error.message}
        print(json.dumps(answer), flush=True)


asyncio.run(main())
