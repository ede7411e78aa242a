"""What the dashboard asks for, with many queues: at rest, and when each has changed since the last call."""

import asyncio
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from bench.report import MB
from bench.scale.neighbour import Neighbour
from bench.scale.rig import Finding, Rig, expect
from qd.server.node import file_node
from qd.settings.config import Limits, Tuning
from qd.writer.activity import STEP_MS
from qd_client import Client

_REQUESTS: dict[str, tuple[str, dict[str, Any]]] = {
    "attention": ("attention", {}),
    "activity": ("activity", {}),
    "ranking by name": ("ranking", {}),
    "ranking by rate": ("ranking", {"order": "put_per_s"}),
}
_CALLS = 5
_BUSY_SHARE = 10
"""One queue in so many changes in each step."""


def _time_ms(client: Client, op: str, args: dict[str, Any]) -> float:
    began = time.perf_counter()
    client.call(op, **args)
    return (time.perf_counter() - began) * 1000


def diagnosis(rig: Rig) -> Iterator[Finding]:
    count = rig.scaled(10_000)
    with rig.daemon.client() as client:

        def put_in_each() -> None:
            for start in range(0, count, 100):
                puts = [
                    ["put", {"queue": f"q{n}", "body": b""}] for n in range(start, min(start + 100, count))
                ]
                client.call("atomic", ops=puts)

        def poll() -> None:
            for op, args in [*_REQUESTS.values()] * _CALLS:
                client.call(op, **args)

        for what, request in _REQUESTS.items():
            put_in_each()
            yield Finding(
                f"{what}, after a put in each of {count:,} queues", _time_ms(client, *request), "ms"
            )
            yield Finding(f"{what}, at rest", median(_time_ms(client, *request) for _ in range(_CALLS)), "ms")
        expect("ready", client.call("activity")["points"][-1]["ready"], count * len(_REQUESTS))
        put_in_each()
        yield from Neighbour(rig, "neighbour").during(f"each request {_CALLS} times", poll)
    with TemporaryDirectory(dir=rig.daemon.data.parent) as folder:
        size = asyncio.run(_memory_of_an_hour(Path(folder), count))
    yield Finding(f"memory of an hour, with {count // _BUSY_SHARE:,} busy in each step", size / MB, "MB")


async def _memory_of_an_hour(folder: Path, count: int) -> int:
    """At its peak. This runs in-process on a quickened clock, and moves the counters without any message."""
    loop, now_ms = asyncio.get_running_loop(), 0
    loop.time = lambda: now_ms / 1000  # type: ignore[method-assign]
    node = file_node(folder, Limits(), Tuning())
    await node.start()
    assert node.writer
    state, activity = node.writer.engine.state, node.writer.activity
    names = [state.changing(f"q{number}").name for number in range(count)]
    tracemalloc.start()
    try:
        for step in range(3_600_000 // STEP_MS):
            state.now = now_ms
            for name in names[step % _BUSY_SHARE :: _BUSY_SHARE]:
                state.changing(name).put_total += 1
            activity.wake()
            await asyncio.sleep(0)
            now_ms += STEP_MS
            await asyncio.sleep(0)
            while not activity.is_idle or activity.is_sampling:
                await asyncio.sleep(0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        await node.close()
