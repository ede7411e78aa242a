"""What tenants are promised, checked on the deliveries that the daemon made.

It knows nothing of turns or of buckets, so it also catches a rule that the model and the daemon share.
"""

from collections import Counter

from tests.model.allowance import ROUNDING

_LONGEST_WINDOW = 40  # deliveries


class Broken(AssertionError):
    pass


def require(is_kept, complaint):
    if not is_kept:
        raise Broken(complaint)


class Promises:
    def __init__(self, queue):
        self._queue = queue
        self._overtaken = {}
        """By priority and waiting tenant: how many deliveries each other tenant has had meanwhile."""
        self._ledgers = {}
        """By tenant, or None for the queue: its rate, and the times of its deliveries under that rate."""
        self._now_ms = self._stepped_ms = 0

    def check(self, batch, takes_slots):
        """Before the model has delivered it."""
        queue, tenants = self._queue, self._queue.tenants
        self._check_limits(None, queue.settings, queue.allowance.rate, batch, takes_slots)
        for name in dict.fromkeys(it.tenant for it in batch if it.tenant is not None):
            require(not tenants[name].hold_ends_at_ms, f"a delivery to {name}, which is on hold")
            own = [it for it in batch if it.tenant == name]
            self._check_limits(name, tenants.in_force(name), tenants.rate_of(name), own, takes_slots)
        if tenants.named:
            self._check_fairness(batch, takes_slots)

    def _check_limits(self, name, settings, rate, batch, takes_slots):
        who = name or "the queue"
        require(not settings["paused"], f"a delivery to {who}, which is paused")
        if most := settings["concurrency"]:
            leased = sum(name in (None, it.tenant) for it in self._queue.listed("leased"))
            needed = leased + (len(batch) if takes_slots else 1)
            require(needed <= most, f"{who} uses {needed} slots, of {most}")
        if rate.per_s:
            _, times = self._ledgers.setdefault(name, (rate, []))
            times += [self._now_ms] * len(batch)
            for count, since in enumerate(reversed(times), 1):
                ms = self._now_ms - since
                allowed = rate.burst + rate.per_s * ms / 1000 + ROUNDING
                require(count <= allowed, f"{who} had {count} deliveries in {ms} ms, at {rate}")
            del times[:-_LONGEST_WINDOW]

    def _check_fairness(self, batch, takes_slots):
        tenants, lines = self._queue.tenants, self._queue.lines()
        rooms = {name: tenants.room(name, takes_slots).least for name in lines}
        for message in batch:
            name, priority = message.tenant, message.priority
            require(message in lines.get(name, ())[:1], f"{message.id} is not the next message of {name}")
            waiting = [
                line[0] for other, line in lines.items() if line and rooms[other] > 0 and other != name
            ]
            before, self._overtaken[priority] = self._overtaken.get(priority, {}), {}
            for other in waiting:
                require(other.priority <= priority, f"{message.id} went before the more urgent {other.id}")
                if other.priority == priority:
                    wait = other.tenant
                    counts = self._overtaken[priority][wait] = before.get(wait, Counter()) + Counter([name])
                    complaint = f"{name} had {counts[name]} deliveries while {other.tenant} waited"
                    require(counts[name] <= tenants.in_force(name)["weight"], complaint)
            del lines[name][0]
            rooms[name] -= 1

    def excuse(self, name):
        """It begins anew, with another weight or after it ceased to exist."""
        for waits in self._overtaken.values():
            for counts in waits.values():
                counts.pop(name, None)

    def end_wait(self, name):
        for waits in self._overtaken.values():
            waits.pop(name, None)

    def follow_rates(self):
        for name, (rate, _) in list(self._ledgers.items()):
            if rate != (self._queue.allowance.rate if name is None else self._queue.tenants.rate_of(name)):
                del self._ledgers[name]

    def advance(self, monotonic_ms, wall_ms):
        self._now_ms += monotonic_ms
        self._stepped_ms += max(0, wall_ms - monotonic_ms)

    def restart(self):
        """A restart cannot tell a step of the clock from downtime."""
        self._now_ms, self._stepped_ms = self._now_ms + self._stepped_ms, 0
        if not self._queue.allowance.rate.survives_restart_of_queue:
            self._ledgers.pop(None, None)
