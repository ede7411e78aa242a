"""How fast `qd_client.forward` moves a backlog between two daemons, near and far."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import qd_client
from bench.harness import Bench
from bench.integrity import WrongAnswer
from bench.report import Table, with_spread
from bench.servers import LOOPBACK, Qd
from bench.workloads import BODY_BYTES
from qd_client import Client, NewMessage

_ROUND_TRIP_MS = 50
_AT_ONCE = 1000


def _body(number: int) -> bytes:
    return b"%0*d" % (BODY_BYTES, number)


KINDS: dict[str, Callable[[int], NewMessage]] = {
    "plain": lambda n: {"body": _body(n)},
    "one group": lambda n: {"body": _body(n), "group": "all"},
    "keyed, with headers": lambda n: {
        "body": _body(n),
        "key": f"key-{n}",
        "headers": {"job-type": "bench", "request": str(n)},
    },
}


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Pieces travel together, as on a long link, so the delay is no limit on bandwidth."""
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, piece = await under_way.get()
            await asyncio.sleep(due - time.monotonic())
            writer.write(piece)

    delivering = asyncio.create_task(deliver())
    try:
        with suppress(ConnectionError):
            while piece := await reader.read(1 << 20):
                under_way.put_nowait((time.monotonic() + _ROUND_TRIP_MS / 2000, piece))
    finally:
        delivering.cancel()
        writer.close()


@contextmanager
def _far_away(port: int) -> Iterator[str]:
    """A URL that leads to that port through the delay."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, requests = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(_carry(reader, requests), _carry(replies, writer))

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server, loop = runner.run(asyncio.start_server(relay, LOOPBACK, 0)), runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"qd://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def _rate(source: Client, destination: Qd, url: str, queue: str, kind: str, messages: int) -> float:
    for first in range(0, messages, _AT_ONCE):
        source.put_many(queue, messages=map(KINDS[kind], range(first, min(first + _AT_ONCE, messages))))
    with Client(url) as link:
        began = time.perf_counter()
        qd_client.forward(source, queue, link, burst=True)
        seconds = time.perf_counter() - began
    with destination.client() as near:
        arrived = []
        while popped := near.pop_many(queue, _AT_ONCE):
            arrived += [message.body for message in popped]
    if arrived != list(map(_body, range(messages))) or source.length(queue):
        raise WrongAnswer(f"{kind}: the messages did not each move once and in order")
    return messages / seconds


def run_forward(bench: Bench, rounds: int, messages: int) -> None:
    rows, queues = [], (f"forwarded-{number}" for number in count())
    with (
        Qd().turn(bench.directory) as near,
        Qd().turn(bench.directory) as destination,
        _far_away(destination.port) as far_url,
        near.client() as source,
        bench.progress(2 * rounds * len(KINDS)) as begin,
    ):
        links = {"loopback": destination.url, f"{_ROUND_TRIP_MS} ms a round trip": far_url}
        for kind in KINDS:
            rates: dict[str, list[float]] = {label: [] for label in links}
            for label, url in [*links.items()] * rounds:
                begin(f"{kind}: {label}")
                rates[label].append(_rate(source, destination, url, next(queues), kind, messages))
            rows.append([kind, *map(with_spread, rates.values())])
    title = f"Forwarding {messages:,} messages of {BODY_BYTES} bytes, {rounds} times: messages a second"
    bench.show(Table(title, ["messages", *links], rows))
