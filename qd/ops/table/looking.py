"""The rows that look at messages without taking them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from qd.engine.commands import reading
from qd.ops import arguments as a
from qd.ops import grouping, phrases, rights, service
from qd.ops.arguments import Check
from qd.ops.operation import Operation
from qd.ops.searching import Search
from qd.ops.service import Call
from qd.ops.sweep import Sweep
from qd.writer.space import Effect


class _Sweeps:
    """What the calls of `errors` and `search` on one daemon share."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._stretches = grouping.Stretches()

    def errors(self, call: Call, queue: str, cursor: str | None = None) -> object:
        return grouping.errors(Sweep(call, self._lock, queue, "dead", cursor), self._stretches)

    def search(
        self,
        call: Call,
        queue: str,
        state: str,
        match: dict[str, Any] | None = None,
        cursor: str | None = None,
        max: int = 100,
        previews: bool = False,
    ) -> object:
        sweep = Sweep(call, self._lock, queue, state, cursor)
        search = Search(call.writer.engine, sweep, match or {}, max, previews)
        return search.page(self._stretches if state == "dead" and "cause" in (match or ()) else None)


def _phrase(name: str, value: Any) -> str:
    """A blank one would match everything, and what a search finds may be deleted."""
    if not a.text(name, value).strip():
        raise a.bad(f"`{name}` must not be blank; leave it out to match every message")
    return str(a.label(phrases.LONGEST_BYTES)(name, value))


def of_looking(target: Mapping[str, Check], labels: Mapping[str, Check], most: Check) -> dict[str, Operation]:
    queue: dict[str, Check] = {"queue": a.queue_name}
    state = {"state": a.choice(*reading.STATE_NAMES)}
    exact = {**labels, "error": a.text}
    match = a.fields(exact, "key in `match`")
    typed = dict.fromkeys(("error_text", "error_words", "text"), _phrase)
    wide_match = a.fields(exact | {"cause": a.text} | typed, "key in `match`")
    sweeps = _Sweeps()
    return {
        "peek": Operation(
            reading.peek,
            rights.consume,
            Effect.READS,
            queue | state | {"offset": a.number, "max": most},
            ["queue"],
            returns_bodies=True,
            resendable=True,
        ),
        "scan": Operation(
            reading.scan,
            rights.consume,
            Effect.READS,
            queue
            | state
            | {"match": match, "cursor": a.number, "max": most, "bodies": a.flag, "group_places": a.flag},
            ["queue"],
            returns_bodies=True,
            resendable=True,
        ),
        "errors": Operation(
            sweeps.errors,
            rights.consume,
            Effect.READS,
            queue | {"cursor": a.text},
            ["queue"],
            by_service=True,
            resendable=True,
        ),
        "search": Operation(
            sweeps.search,
            rights.consume,
            Effect.READS,
            queue | state | {"match": wide_match, "cursor": a.text, "max": most, "previews": a.flag},
            ["queue", "state"],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
        "get": Operation(
            service.get,
            rights.results,
            Effect.READS,
            {**target, "wait_ms": a.duration, "bodies": a.flag},
            ["queue", ("id", "key")],
            by_service=True,
            returns_bodies=True,
            resendable=True,
        ),
    }
