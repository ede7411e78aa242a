"""Outcomes of requests that a client may send again."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from qd.engine.tables.alarms import NEVER
from qd.engine.tables.runs import ID_LIMIT
from qd.errors import Refusal

_SILENCE_MS = 15 * 60_000
# So that a busy client is moved to the back only now and then.
_HEARD_AHEAD_MS = 100
_MOST_CLIENTS = 100_000
_MOST_OUTCOMES = 100_000
# The most that these take in a checkpoint, beside an outcome's own bytes.
_CALLER_BYTES = 96
_OUTCOME_BYTES = 16

ClientId = bytes | str


@dataclass(slots=True)
class Caller:
    heard_at: int
    floor: int = 0
    outcomes: dict[int, bytes] = field(default_factory=dict)
    """By seq, as msgpack of an Outcome."""


class Outcomes:
    def __init__(self) -> None:
        self.callers: OrderedDict[ClientId, Caller] = OrderedDict()
        """The longest silent first."""
        self.soonest = NEVER
        """No client is to be forgotten before this time."""
        self.footprint = 0
        """The most that they take in a checkpoint."""
        self.unsaved: dict[ClientId, Caller] = {}
        """Callers that the checkpoint under way has not yet copied."""
        self.saved: list[tuple[ClientId, int, list[tuple[int, bytes]]]] = []

    def is_next(self, once: Any) -> bool:
        """Whether an unchecked `once` is sound, of a known client, and new. If not, it may still be any."""
        try:
            client, seq, floor = once
            caller = self.callers[client]
            if type(seq) is type(floor) is int and seq not in caller.outcomes:
                return caller.floor <= floor <= seq < ID_LIMIT and seq - floor < _MOST_OUTCOMES
        except (KeyError, TypeError, ValueError):
            pass
        return False

    def recall(self, client: ClientId, seq: int, floor: int) -> bytes | None:
        """The first outcome of a repeat; None for a new request."""
        caller = self.callers.get(client)
        if caller is None:
            return None
        if seq < caller.floor:
            message = f"seq {seq} is below this client's floor of {caller.floor}, so its outcome was dropped"
            raise Refusal("outcome_unknown", message)
        outcome = caller.outcomes.get(seq)
        if outcome is None and len(caller.outcomes) >= _MOST_OUTCOMES and floor <= caller.floor:
            raise Refusal(
                "busy", f"this client has {_MOST_OUTCOMES} outcomes kept; raise the floor in `once`"
            )
        return outcome

    def hear(self, client: ClientId, now: int) -> None:
        """Its silence begins anew."""
        if caller := self.callers.get(client):
            caller.heard_at = now + _HEARD_AHEAD_MS
            self.callers.move_to_end(client)

    def keep(self, client: ClientId, seq: int, floor: int, outcome: bytes, now: int) -> None:
        if self.unsaved:
            self.save(client)
        caller = self.callers.get(client)
        if caller is None:
            self._add(client, caller := Caller(now))
        elif caller.heard_at < now:
            caller.heard_at = now + _HEARD_AHEAD_MS
            self.callers.move_to_end(client)
        outcomes = caller.outcomes
        if floor == caller.floor + 1 and (dropped := outcomes.pop(caller.floor, None)):
            # As with one request in flight.
            caller.floor, outcomes[seq] = floor, outcome
            self.footprint += len(outcome) - len(dropped)
            return
        if floor > caller.floor:
            passed = range(caller.floor, floor)
            for old in passed if len(passed) <= len(outcomes) else [old for old in outcomes if old < floor]:
                if dropped := outcomes.pop(old, None):
                    self.footprint -= _OUTCOME_BYTES + len(dropped)
            caller.floor = floor
        outcomes[seq] = outcome
        self.footprint += _OUTCOME_BYTES + len(outcome)

    def load(self, client: ClientId, floor: int, outcomes: Sequence[tuple[int, bytes]], now: int) -> None:
        if (caller := self.callers.get(client)) is None:
            self._add(client, caller := Caller(now, floor))
        caller.outcomes.update(outcomes)
        self.footprint += sum([_OUTCOME_BYTES + len(outcome) for _, outcome in outcomes])

    def forget(self, client: ClientId) -> None:
        if caller := self.callers.pop(client, None):
            kept = caller.outcomes.values()
            self.footprint -= _CALLER_BYTES + sum(map(len, kept)) + _OUTCOME_BYTES * len(kept)

    def save(self, client: ClientId) -> None:
        if caller := self.unsaved.pop(client, None):
            self.saved.append((client, caller.floor, list(caller.outcomes.items())))

    def _add(self, client: ClientId, caller: Caller) -> None:
        self.footprint += _CALLER_BYTES
        self.callers[client] = caller
        crowded = len(self.callers) > _MOST_CLIENTS
        self.soonest = 0 if crowded else min(self.soonest, caller.heard_at + _SILENCE_MS)

    def to_forget(self, now: int, most: int) -> list[ClientId]:
        clients: list[ClientId] = []
        for client, caller in islice(self.callers.items(), most):
            if now < caller.heard_at + _SILENCE_MS and len(self.callers) - len(clients) <= _MOST_CLIENTS:
                self.soonest = caller.heard_at + _SILENCE_MS
                break
            clients.append(client)
        if not self.callers:
            self.soonest = NEVER
        return clients
