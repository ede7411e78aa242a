"""The outgoing batch of a queue: whom it is held for, and the puts that copy it."""

import hashlib
import os
import re
import time

from .._errors import CannotForward
from .._listings import pages
from .._requests import Args
from .._sync import Client
from .ends import End

_HOLDER = re.compile(r"forward (?P<forwarder>\d+) (?P<digest>\w+) to (?P<where>.*)", re.DOTALL)
_NAME_BYTES_IN_HOLDER = 128
_BEYOND_ANY_LEASE_S = 101 * 365 * 86_400
# What is left of a time to live goes stale. Taking again may use a tenth of the time, even on a slow link.
_FRESH_S, _FRESH_FOR_TAKES = 1, 10


def _digest(end: End) -> str:
    return hashlib.sha256(f"{end.log_id}\0{end.queue}".encode()).hexdigest()[:32]


def _holder(destination: End) -> str:
    """Drawn for each batch: a source that is rolled back gives the same run the same lease again."""
    forwarder = int.from_bytes(os.urandom(6))
    name = destination.queue.encode()[:_NAME_BYTES_IN_HOLDER].decode(errors="ignore")
    return f"forward {forwarder} {_digest(destination)} to {name} in log {destination.log_id}"


class Outgoing:
    """`messages` are those that the source still held at the take, less those acked since."""

    def __init__(self, source: End, destination: End, taken: Args, took_s: float) -> None:
        holder = _HOLDER.fullmatch(taken["holder"])
        if not holder or holder["digest"] != _digest(destination):
            raise CannotForward(
                f"a batch of {source.queue!r} is on its way to another destination "
                f"({holder['where'] if holder else taken['holder']}); finish it by forwarding there, or "
                "give it back with `qd forward --give-back`, which doubles whatever of it has arrived"
            )
        self.lease: int = taken["lease"]
        self.messages: list[Args] = taken["messages"]
        self.identity = {"forwarder": int(holder["forwarder"]), "batch": self.lease}
        self._source = _digest(source)
        self._stale_at = time.monotonic() + max(_FRESH_S, _FRESH_FOR_TAKES * took_s)

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._stale_at

    def put_of(self, part: list[Args]) -> Args:
        numbers = {"first": part[0]["number"], "last": part[-1]["number"]}
        copies = [
            {"body": it["body"], **it["options"], **({"headers": it["headers"]} if "headers" in it else {})}
            for it in unexpired(part)
        ]
        return {"messages": copies, "receipt": {"source": self._source, **self.identity, **numbers}}


def unexpired(messages: list[Args]) -> list[Args]:
    return [message for message in messages if message["options"] is not None]


async def try_rights(source: End, destination: End) -> None:
    """With a put of nothing, so that no batch is held for a destination that would never take it."""
    receipt = {"source": _digest(source), "forwarder": 0, "batch": 0, "first": 0, "last": 0}
    await destination.call("put", queue=destination.queue, messages=[], receipt=receipt)


async def take(source: End, destination: End, most: int, wait_ms: int) -> Outgoing | None:
    began = time.monotonic()
    taken = await source.call(
        "take", queue=source.queue, max=most, wait_ms=wait_ms, forward=_holder(destination)
    )
    took_s = max(0, time.monotonic() - began - wait_ms / 1000)
    return Outgoing(source, destination, taken, took_s) if taken["messages"] else None


def is_outgoing(held: Args) -> bool:
    """Of a message, or of what a client holds in a queue."""
    return bool((held.get("deadline_at_ms") or 0) > (time.time() + _BEYOND_ANY_LEASE_S) * 1000)


def give_back(source: Client, queue: str) -> int:
    """Return the outgoing batch to its queue, and say how many messages it had."""
    # A take would make a batch where there is none.
    leased = pages(source._request, "scan", {"queue": queue, "state": "leased"})
    if not any(is_outgoing(message) for page in leased for message in page["messages"]):
        return 0
    taken = source.call("take", queue=queue, forward="given back")
    return int(source.call("release", lease=taken["lease"], all=True)["count"]) if taken["messages"] else 0
