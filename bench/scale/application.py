"""Messages as an application sends them: a request each, with headers and `once`."""

import os
from collections.abc import Callable, Iterable
from hashlib import shake_128

from bench.integrity import Ledger, WrongAnswer, serial_of
from bench.scale.neighbour import KEY_PREFIX
from bench.scale.pipeline import WINDOW, Cost, Fields, pipeline
from bench.scale.rig import Rig, expect
from bench.workloads import BODY_BYTES

HOUR_MS = 3_600_000
SLICE = 5_000
MOST = 10_000  # that one request may return
_CHECKED = ("headers", "key", "group", "due_at_ms", "error", "keep_ms", "result")

Labels = Callable[[int], Fields]
"""From a serial number to what that message has besides body and headers, named as the daemon returns it."""


def noise(serial: int, digits: int) -> str:
    """Hex digits that look random, and that the check can make again."""
    return shake_128(serial.to_bytes(8)).hexdigest(digits // 2)


def headers_of(serial: int) -> dict[str, str]:
    return {"job-type": "send-mail", "traceparent": f"00-{serial:032x}-{1:016x}-01"}


def random_key(serial: int) -> Fields:
    it = noise(serial, 32)
    return {"key": f"{it[:8]}-{it[8:12]}-{it[12:16]}-{it[16:20]}-{it[20:]}"}


class Application:
    """Fills one queue, and can prove later that the queue holds just what it was given."""

    def __init__(self, rig: Rig, labels: Labels, queue: str = "backlog", **options: object) -> None:
        """`options` go with each put, and are not read back."""
        self.rig, self.queue, self.count, self._options = rig, queue, 0, options
        self._labels, self._ledger = labels, Ledger(BODY_BYTES)
        self._client, self._seq = os.urandom(16), 0

    def put(self, count: int) -> Cost:
        cost = Cost()
        for left in range(count, 0, -SLICE):
            cost += self._pipeline("put", map(self._put_args, self._ledger.issue(min(left, SLICE))))
        self.count += count
        return cost

    def bury(self, count: int) -> Cost:
        """Take that many and fail each for good, with its own error. The cost is that of the nacks."""
        return self._settle_each("nack", count, "error", dead=True)

    def finish(self, count: int) -> Cost:
        """As `bury`, with an ack and a result for each."""
        return self._settle_each("ack", count, "result")

    def _settle_each(self, op: str, count: int, own: str, **shared: bool) -> Cost:
        cost = Cost()
        while cost.requests < count:
            taken = self.take(min(count - cost.requests, SLICE))
            common = {"lease": taken["lease"], **shared}
            requests = [
                common | {"ids": [it["id"]], own: self._labels(serial_of(it["body"]))[own]}
                for it in taken["messages"]
            ]
            cost += self._pipeline(op, requests)
        return cost

    def take(self, most: int) -> Fields:
        taken = self.rig.call("take", queue=self.queue, max=most, lease_ms=HOUR_MS)
        if not taken["messages"]:
            raise WrongAnswer(f"a take found nothing in {self.queue}")
        return taken

    def verify(self, state: str, among_others: bool = False) -> None:
        """Read every message back, and leave it there. This can be done once."""
        if not among_others:
            expect(state, self.rig.call("stats", queue=self.queue)[state], self.count)
        with self.rig.daemon.client() as client:
            args: Fields = {"queue": self.queue, "state": state, "max": MOST, "bodies": True}
            while True:
                page = client.call("scan", **args)
                own = (it for it in page["messages"] if not it.get("key", "").startswith(KEY_PREFIX))
                self._ledger.receive(map(self._body_if_intact, own))
                if page["cursor"] is None:
                    break
                args["cursor"] = page["cursor"]
        self._ledger.close("qd")

    def _fields(self, body: bytes) -> Fields:
        serial = serial_of(body)
        return {"headers": headers_of(serial)} | self._labels(serial)

    def _put_args(self, body: bytes) -> Fields:
        args = {"queue": self.queue, "body": body} | self._options | self._fields(body)
        args.pop("error", None)
        args.pop("result", None)
        if "due_at_ms" in args:
            args["at_ms"] = args.pop("due_at_ms")
        return args

    def _body_if_intact(self, message: Fields) -> bytes:
        body: bytes = message["body"]
        return body if {it: message[it] for it in _CHECKED if it in message} == self._fields(body) else b""

    def _pipeline(self, op: str, requests: Iterable[Fields]) -> Cost:
        first, numbered = self._seq + 1, []
        for index, args in enumerate(requests):
            floor = first + max(index // WINDOW - 1, 0) * WINDOW
            numbered.append(args | {"once": [self._client, first + index, floor]})
        self._seq += len(numbered)
        return pipeline(self.rig, op, numbered)
