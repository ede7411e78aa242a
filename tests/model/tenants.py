"""The tenants of one queue: their settings, what holds them back, and what is shown of them."""

import math
from dataclasses import dataclass, field

from tests.model.allowance import Allowance, Bounds, Rate

_UNLIMITED = {"concurrency": 0, "rate_per_s": 0, "weight": 1, "paused": False}
_COUNTED_ON_FOR_MS = 60_000


def free_slots(concurrency, leased, takes_slots):
    """How many deliveries they allow."""
    if not concurrency or (leased < concurrency and not takes_slots):
        return math.inf
    return max(0, concurrency - leased)


@dataclass
class Turn:
    place: Bounds = Bounds(0, 0)  # noqa: RUF009 - a tuple
    """On the queue's timeline: where the turn under way began, or else where the last one ended."""
    used: int = 0
    has_begun: Bounds = Bounds(False, False)  # noqa: RUF009

    def place_with(self, first):
        """`first` is the tenant's next message of this priority."""
        least, most = self.place
        return Bounds(
            least if self.has_begun.most else max(least, first.arrival),
            most if self.has_begun.least else max(most, first.arrival),
        )

    def begin(self, first):
        self.place, self.has_begun = self.place_with(first), Bounds(True, True)


@dataclass
class Tenant:
    own: dict = field(default_factory=dict)
    hold_ends_at_ms: int | None = None
    allowance: Allowance = field(default_factory=Allowance)
    turns: dict = field(default_factory=dict)  # by priority
    absent_ms: int = 0
    was_purged: bool = False
    """Purged messages keep a tenant, and so its places, in being until they are tidied."""


class Tenants:
    def __init__(self, queue):
        self._queue = queue
        self.named = {}
        """All that there ever were."""
        self._nobody = Tenant()

    def __getitem__(self, name):
        return self._nobody if name is None else self.named[name]

    def admit(self, name, wall):
        if name is not None:
            self.named.setdefault(name, Tenant()).absent_ms = 0
            self.follow_rates(wall)

    def in_force(self, name):
        if name is None:
            return _UNLIMITED
        inherited = {it: self._queue.settings[f"tenant_{it}"] for it in ("concurrency", "rate_per_s")}
        return _UNLIMITED | inherited | self[name].own

    def rate_of(self, name):
        return Rate.of(self.in_force(name)["rate_per_s"], self._queue.settings["rate_burst"])

    def follow_rates(self, wall):
        for name, tenant in self.named.items():
            tenant.allowance.set_rate(self.rate_of(name), wall)

    def configure(self, name, settings, reset, lift_hold, wall):
        self.admit(name, wall)
        tenant, weight = self[name], self.in_force(name)["weight"]
        tenant.own = ({} if reset else tenant.own) | settings
        if lift_hold:
            tenant.hold_ends_at_ms = None
        if self.in_force(name)["weight"] != weight:
            self._queue.promises.excuse(name)
            for turn in tenant.turns.values():
                turn.used = 0
        self.perhaps_forget(name)

    def turn_of(self, message):
        return self[message.tenant].turns.setdefault(message.priority, Turn())

    def perhaps_forget(self, name):
        if name is None or self[name].own or self._messages(name):
            return
        self._queue.promises.excuse(name)
        self._queue.promises.end_wait(name)
        if not self[name].was_purged:
            self[name].turns.clear()
        for turn in self[name].turns.values():
            turn.place, turn.has_begun = Bounds(0, turn.place.most), Bounds(False, turn.has_begun.most)

    def hold(self, name, until):
        if name is not None:
            self[name].hold_ends_at_ms = max(self[name].hold_ends_at_ms or 0, until)

    def end_holds(self, wall):
        for tenant in self.named.values():
            if (tenant.hold_ends_at_ms or 0) <= wall:
                tenant.hold_ends_at_ms = None

    def advance(self, ms):
        for name, tenant in self.named.items():
            tenant.absent_ms = 0 if self._exists(name).most else tenant.absent_ms + ms

    def _messages(self, name, state=None):
        return [it for it in self._queue.messages if it.tenant == name and state in (None, it.state)]

    def limits(self, name, takes_slots=True):
        """How many deliveries each allows now, in the order of `held_by`."""
        settings, leased = self.in_force(name), len(self._messages(name, "leased"))
        certain = {
            "paused": 0 if settings["paused"] else math.inf,
            "hold": 0 if self[name].hold_ends_at_ms else math.inf,
            "concurrency": free_slots(settings["concurrency"], leased, takes_slots),
        }
        return {it: Bounds(n, n) for it, n in certain.items()} | {"rate": self[name].allowance.deliveries()}

    def room(self, name, takes_slots):
        return Bounds(*map(min, zip(*self.limits(name, takes_slots).values(), strict=True)))

    def _exists(self, name):
        tenant = self[name]
        if tenant.own or tenant.hold_ends_at_ms or self._messages(name):
            return Bounds(True, True)
        return Bounds(*map(bool, tenant.allowance.owed()))

    def certain(self):
        return [name for name in self.named if self._exists(name).least]

    def count(self):
        counted = [
            n for n, it in self.named.items() if it.absent_ms < _COUNTED_ON_FOR_MS or self._exists(n).most
        ]
        return Bounds(len(self.certain()), len(counted))

    def stats(self):
        return {
            "tenants_paused": sum(self.in_force(name)["paused"] for name in self.named),
            "tenants_on_hold": sum(bool(tenant.hold_ends_at_ms) for tenant in self.named.values()),
        }

    def listing(self, order, after, most, seen, wall):
        """`seen` is the daemon's, which settles what is in doubt, such as the order of equal depths."""
        seen = {entry["name"]: entry for entry in seen}
        names = [name for name in sorted(self.named) if name > after and self._exists(name)[name in seen]]
        entries = [self._entry(name, seen.get(name, {}), wall) for name in names]
        if order == "ready":
            places = {name: at for at, name in enumerate(seen)}
            entries.sort(key=lambda entry: (-entry["ready"], places.get(entry["name"], math.inf)))
        return entries[:most]

    def _entry(self, name, seen, wall):
        tenant, ready = self[name], self._messages(name, "ready")
        in_doubt = seen.get("held_by") == "rate"
        holding = [
            it for it, room in self.limits(name).items() if not (room.least if in_doubt else room.most)
        ]
        ages = [max(0, wall - message.last_ready) for message in ready] or [0]
        return {
            "name": name,
            "ready": len(ready),
            "leased": len(self._messages(name, "leased")),
            # After a step of the clock, the first to arrive need not be the oldest.
            "oldest_ready_ms": Bounds(ages[0], max(ages)).adopt(seen.get("oldest_ready_ms")),
            "paused": self.in_force(name)["paused"],
            "settings": dict(tenant.own),
            "held_by": holding[0] if holding else None,
        } | ({"hold_ends_at_ms": tenant.hold_ends_at_ms} if tenant.hold_ends_at_ms else {})
