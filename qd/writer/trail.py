"""The audit trail: a line of the log for each event, and the latest events in memory."""

import json
import logging
from collections import deque
from collections.abc import Iterator
from time import time_ns
from typing import Any

Event = dict[str, Any]

log = logging.getLogger("qd.audit")

KEPT_EVENTS = 1000


class Trail:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._latest_number = 0

    def add(self, action: str, **fields: Any) -> None:
        """Fields that are None or empty do not apply. Its level leaves an embedding program in peace."""
        given = {name: value for name, value in fields.items() if value not in (None, {})}
        event = {"action": action, "token_name": None, "address": None} | given
        self._latest_number += 1
        self._events.append({"number": self._latest_number, "at_ms": time_ns() // 1_000_000} | event)
        details = given.pop("details", {})
        words = [f"{name}={_quoted(value)}" for name, value in (given | details).items()]
        log.info("audit: %s", " ".join([action, *words]), extra={"audit": event})

    def newest_first(self) -> Iterator[Event]:
        return reversed(self._events)


def _quoted(value: object) -> str:
    """What a user chose can pass neither for another field nor for another line."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
