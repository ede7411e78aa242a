"""Requests sent faster than they are answered, and what they cost the daemon."""

import socket
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgpack

from bench.integrity import WrongAnswer
from bench.scale.rig import Rig
from bench.servers import PATIENCE_S
from qd_client._wire import PREFIX, frame_encoder

WINDOW = 250  # requests in one write; two writes are in flight

Fields = dict[str, Any]


@dataclass
class Cost:
    requests: int = 0
    seconds: float = 0
    cpu_s: float = 0

    def __iadd__(self, other: "Cost") -> Self:
        self.requests += other.requests
        self.seconds += other.seconds
        self.cpu_s += other.cpu_s
        return self

    @property
    def us(self) -> float:
        return self.seconds * 1e6 / self.requests

    @property
    def cpu_us(self) -> float:
        return self.cpu_s * 1e6 / self.requests


def pipeline(
    rig: Rig, op: str, requests: Iterable[Fields], receive: Callable[[Fields], None] = lambda result: None
) -> Cost:
    """Everything is encoded first, so that the time is the daemon's."""
    encode = frame_encoder()
    frames = [encode([index, op, args]) for index, args in enumerate(requests)]

    def await_replies(count: int) -> None:
        for _ in range(count):
            if not (prefix := replies.read(PREFIX.size)):
                raise WrongAnswer("qd closed the connection")
            _, error, result = msgpack.unpackb(replies.read(*PREFIX.unpack(prefix)))
            if error or result.get("duplicate"):
                raise WrongAnswer(f"qd answered {error or result}")
            receive(result)

    address = rig.daemon.host, rig.daemon.port
    with socket.create_connection(address, PATIENCE_S) as link, link.makefile("rb") as replies:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        began, cpu_s = time.perf_counter(), rig.cpu_s()
        earlier: Sequence[bytes] = ()
        for start in range(0, len(frames), WINDOW):
            link.sendall(b"".join(window := frames[start : start + WINDOW]))
            await_replies(len(earlier))
            earlier = window
        await_replies(len(earlier))
        return Cost(len(frames), time.perf_counter() - began, rig.cpu_s() - cpu_s)
