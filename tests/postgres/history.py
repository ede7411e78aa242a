"""What clients saw, and what is wrong with it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple


class Put(NamedTuple):
    """One that was confirmed. Every body is put once."""

    body: str
    id: int
    asked_at: float
    answered_at: float


class Delivery(NamedTuple):
    body: str
    id: int
    attempt: int
    lease: int
    lease_s: float
    asked_at: float
    answered_at: float


class Ack(NamedTuple):
    """One that was confirmed."""

    id: int
    lease: int


class Ending(NamedTuple):
    """Of a kept message. Its result is the lease that acked it."""

    id: int
    attempt: int
    result: str | None


@dataclass
class History:
    """Of a queue that was drained in the end, by consumers that either ack or let the lease run out."""

    puts: list[Put] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    acks: list[Ack] = field(default_factory=list)
    kept: set[int] = field(default_factory=set)
    endings: list[Ending] = field(default_factory=list)

    def faults(self):
        acked = Counter(ack.id for ack in self.acks)
        ids = {put.body: put.id for put in self.puts}
        found = [f"lost: {put}" for put in self.puts if not acked[put.id]]
        found += [f"issued twice: id {id_}" for id_, n in Counter(ids.values()).items() if n > 1]
        found += [f"doubled: {it}" for it in self.deliveries if ids.get(it.body) != it.id]
        found += [f"acked twice: id {id_}" for id_, n in acked.items() if n > 1]
        return found + list(self._redeliveries()) + self._wrong_endings()

    def _wrong_endings(self):
        attempts = {Ack(it.id, it.lease): it.attempt for it in self.deliveries}
        right = {Ending(ack.id, attempts[ack], str(ack.lease)) for ack in self.acks if ack.id in self.kept}
        forgotten = [f"forgotten: {it}" for it in sorted(right - set(self.endings))]
        return forgotten + [f"never happened: {it}" for it in self.endings if it not in right]

    def _redeliveries(self):
        by_id, acks = defaultdict(list), set(self.acks)
        for delivery in sorted(self.deliveries, key=lambda it: it.attempt):
            by_id[delivery.id].append(delivery)
        for deliveries in by_id.values():
            for first, second in pairwise(deliveries):
                # The daemon rounds times down to the millisecond.
                too_soon = second.answered_at < first.asked_at + first.lease_s - 0.001
                if (first.id, first.lease) in acks:
                    yield f"back after its ack: {second}"
                elif too_soon or first.attempt == second.attempt:
                    yield f"under two live leases: {first} and {second}"
