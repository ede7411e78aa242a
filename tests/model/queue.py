"""One queue of the model: a list holds its messages, and each question is answered by walking it."""

import math
from collections import Counter
from dataclasses import replace

from tests.model.allowance import Allowance, Bounds, Rate
from tests.model.history import History
from tests.model.message import size
from tests.model.promises import Promises
from tests.model.rotation import Rotation
from tests.model.tenants import Tenants, free_slots

STATES = ("waiting", "ready", "delayed", "leased", "dead", "done")
DEFAULTS = {
    "lease_ms": 30_000,
    "max_attempts": 25,
    "backoff_ms": 1000,
    "backoff_max_ms": 3_600_000,
    "dedup_ms": 0,
    "ttl_ms": 0,
    "keep_ms": 0,
    "max_messages": 0,
    "max_bytes": 0,
    "concurrency": 0,
    "rate_per_s": 0,
    "tenant_concurrency": 0,
    "tenant_rate_per_s": 0,
    "rate_burst": 0,
    "paused": False,
}

_ORDERS = {
    "ready": lambda message: -message.priority,
    "delayed": lambda message: (math.inf if message.follows else message.due, message.id),
    "waiting": lambda message: message.id,
    "leased": lambda message: message.id,
    "dead": lambda message: 0,
}


class Queue:
    def __init__(self, defaults=None):
        self.defaults, self.own_settings = defaults or {}, {}
        self.settings = DEFAULTS | self.defaults
        self.configured = False
        self.messages = []  # by arrival in ready or in dead; a leased message keeps its place
        self.history = History()
        self.remembered = []  # finished messages that still hold their keys
        self.schedules, self.subscriptions = {}, {}  # by name, and by pattern
        self.receipts = {}  # by source
        self.schedule_skipped_total = self.publish_skipped_total = 0
        self.nacked_total = self.lease_expired_total = 0
        self.turns = 0
        self._timeline = 0
        self.allowance, self.tenants, self.promises = Allowance(), Tenants(self), Promises(self)

    def everything(self):
        return self.messages + self.history.messages

    def listed(self, state):
        if state == "done":
            return self.history.messages[::-1]
        return sorted([message for message in self.messages if message.state == state], key=_ORDERS[state])

    def find(self, id=None, key=None):
        return next((m for m in self.everything() if m.id == id or (m.holds_key and m.key == key)), None)

    def last_kept(self, key):
        dead = [m for m in self.listed("dead") if m.key == key]
        kept = [m for m in self.history.messages + dead if m.key == key and m.is_kept]
        return max(kept, key=lambda m: m.id, default=None)

    def follow_up(self, running):
        return next((message for message in self.messages if message.follows == running.id), None)

    def holder(self, key):
        live = (m for m in self.messages if m.holds_key)
        return next((m for m in (*live, *self.remembered) if m.key == key), None)

    def members(self, group):
        return sorted((it for it in self.messages if it.turn and it.group == group), key=lambda it: it.turn)

    def is_blocked(self, message):
        return message.turn is not None and any(
            other.group == message.group and other.turn is not None and other.turn < message.turn
            for other in self.messages
        )

    def _setting(self, message, name):
        own = getattr(message, name)
        return self.settings[name] if own is None else own

    def is_spent(self, message):
        return 0 < self._setting(message, "max_attempts") <= message.attempt

    def is_idle(self):
        holds = self.everything() or self.remembered or self.schedules or self.subscriptions
        return not (self.configured or holds or self.receipts or self.tenants.certain())

    def has_room(self, bodies, replaced=None):
        """A message has the room of the one that it replaces, even in a queue that is over its limits."""
        before = [message.body for message in self.messages]
        after = [*bodies, *(message.body for message in self.messages if message is not replaced)]
        return all(
            not most or measure(after) <= (max(most, measure(before)) if replaced else most)
            for measure, most in ((len, self.settings["max_messages"]), (size, self.settings["max_bytes"]))
        )

    def backoff(self, message):
        doubled = self._setting(message, "backoff_ms") * 2 ** (message.attempt - 1)
        return min(doubled, self._setting(message, "backoff_max_ms"))

    def stats(self):
        states = [message.state for message in self.everything()]
        return {
            **{"pending" if state == "waiting" else state: states.count(state) for state in STATES},
            "blocked": sum(self.is_blocked(message) for message in self.listed("ready")),
            "bytes": size(message.body for message in self.messages),
            "done_bytes": self.history.bytes(),
            **self.tenants.stats(),
            "schedules": len(self.schedules),
            "schedules_paused": sum(schedule.paused for schedule in self.schedules.values()),
            "subscriptions": len(self.subscriptions),
            "schedule_skipped_total": self.schedule_skipped_total,
            "publish_skipped_total": self.publish_skipped_total,
            "nacked_total": self.nacked_total,
            "lease_expired_total": self.lease_expired_total,
        }

    def stopped(self):
        lines = [(self.tenants.limits(name), line) for name, line in self.lines().items()]
        return sum(len(line) for limits, line in lines if not (limits["paused"].most and limits["hold"].most))

    def configure(self, settings, tenant, reset, lift_hold, wall):
        """Return the settings in force."""
        if tenant is None:
            self.own_settings |= settings
            self.settings |= settings
        else:
            self.tenants.configure(tenant, settings, reset, lift_hold, wall)
        self.configured = True
        self.allowance.set_rate(Rate.of(self.settings["rate_per_s"], self.settings["rate_burst"]), wall)
        self.tenants.follow_rates(wall)
        self.promises.follow_rates()
        return dict(self.settings if tenant is None else self.tenants.in_force(tenant))

    def change_defaults(self, defaults):
        """None of them is a rate."""
        self.defaults, self.settings = defaults, DEFAULTS | defaults | self.own_settings

    def claim_key(self, message):
        message.holds_key = message.key is not None and self.holder(message.key) is None

    def take_key_over(self, message):
        if holder := self.holder(message.key):
            holder.holds_key = False
            self.remembered = [m for m in self.remembered if m is not holder]
            message.follows = holder.id if holder.state == "leased" else holder.follows
            holder.follows = None
        message.holds_key = True

    def move_before(self, message, other):
        self.messages.remove(message)
        self.messages.insert(self.messages.index(other), message)
        message.arrival = math.ceil(other.arrival) - 0.5

    def keep_place(self, leaving, besides=None):
        """For the tenant of a message that is about to leave undelivered."""
        lines = {name: [it for it in line if it is not besides] for name, line in self.lines().items()}
        if leaving not in (line := lines.get(leaving.tenant, ())):
            return
        if any(name and line for name, line in lines.items()):
            self.tenants.turn_of(leaving).begin(next(it for it in line if it.priority == leaving.priority))
        else:
            self.promises.end_wait(None)

    def withdraw(self, message, outcome, wall):
        turn = self.tenants.turn_of(message)
        before = replace(turn)
        self.keep_place(message)
        if outcome == "expired" and turn != before and any(it.alone or it.due for it in self.messages):
            # What fell due in the same step, or whose lease ran out, may not yet have been ready.
            turn.place = Bounds(before.place.least, max(turn.place.most, message.arrival))
            if message.tenant is None or message.due or message.alone:
                turn.has_begun = Bounds(before.has_begun.least, True)
                self.promises.end_wait(message.tenant)
        self.end(message, outcome, wall)

    def purge(self, message, wall):
        self.tenants[message.tenant].was_purged = True
        self.promises.end_wait(message.tenant)
        self.drop(message, wall)

    def replace(self, old, new, wall):
        self.keep_place(old, besides=new)
        if old.state == new.state == "ready":
            members = [m for m in self.messages if m.turn and m.group == new.group and m is not new]
            if old.group == new.group or not members:
                self.move_before(new, old)
                new.arrival, new.last_ready = old.arrival, old.last_ready
            if old.group == new.group:
                new.turn = old.turn
        self.end(old, "replaced", wall)

    def _to_back(self, message, state):
        self.messages.remove(message)
        self.messages.append(message)
        message.state, message.is_inserted = state, False

    def tick(self):
        self._timeline += 1
        return self._timeline

    def make_ready(self, message, since):
        self._to_back(message, "ready")
        message.arrival = self.tick()
        message.first_ready, message.last_ready = message.first_ready or since, since
        if message.group is not None and message.turn is None:
            message.turn = self.turns = self.turns + 1

    def schedule(self, message, due, wall):
        if self.is_blocked(message):
            message.turn = None
        if message.follows:
            message.due = due if due > wall else None
        elif due <= wall:
            message.due = None
            self.make_ready(message, wall)
        else:
            message.state, message.due = "delayed", due

    def reschedule(self, message, due, wall):
        if message.state == "ready" and due <= wall:
            return
        self.schedule(message, due, wall)

    def lines(self):
        """By tenant, the ready messages that no group blocks."""
        lines = {}
        for message in self.listed("ready"):
            if not self.is_blocked(message):
                lines.setdefault(message.tenant, []).append(message)
        return lines

    def room(self, takes_slots):
        """How many deliveries the queue's own limits allow now."""
        slots = free_slots(self.settings["concurrency"], len(self.listed("leased")), takes_slots)
        return self.allowance.deliveries().capped(0 if self.settings["paused"] else slots)

    def deliver(self, most, takes_slots, seen, holder, wall):
        """Lease the next batch. `seen` has the ids that the daemon gave, where they are known."""
        by_id = {message.id: message for message in self.messages}
        if seen and by_id.keys() >= set(seen):
            self.promises.check([by_id[number] for number in seen], takes_slots)
        batch = Rotation(self, takes_slots, seen).deal(most)
        self.allowance.spend(len(batch), wall)
        for name, count in Counter(message.tenant for message in batch).items():
            self.tenants[name].allowance.spend(count, wall)
        for message in batch:
            message.state, message.alone, message.progress = "leased", False, None
            message.holder, message.taken_at_ms = holder, wall
            message.attempt += 1
        return batch

    def send_out(self, message, holder):
        """Into an outgoing batch, which is no delivery."""
        self.keep_place(message)
        self.promises.end_wait(message.tenant)
        if message.state == "delayed":
            self._to_back(message, "leased")
            message.arrival = self.tick()
        message.state, message.holder, message.number, message.alone = "leased", holder, None, False
        message.attempt += 1
        message.was_sent_out = True

    def take_back(self, message, wall):
        """From an outgoing batch, to its time or its place."""
        if (due := message.due or 0) > wall:
            self.schedule(message, due, wall)
            return
        message.first_ready, message.last_ready = (
            message.first_ready or due,
            max(message.last_ready or 0, due),
        )
        if message.group is not None and message.turn is None:
            members = self.members(message.group)
            for member in members[:1] + sorted([*members[1:], message], key=self.messages.index):
                member.turn = self.turns = self.turns + 1

    def allowances(self):
        return [self.allowance, *(tenant.allowance for tenant in self.tenants.named.values())]

    def advance(self, monotonic_ms, wall_ms):
        self.promises.advance(monotonic_ms, wall_ms)
        self.tenants.advance(monotonic_ms)
        for allowance in self.allowances():
            allowance.advance(monotonic_ms)

    def restart(self, wall):
        self.promises.restart()
        for allowance in self.allowances():
            allowance.restart(wall)
        if not self.allowance.rate.survives_restart_of_queue:
            self.allowance.fill()

    def drop(self, message, wall):
        """The message leaves the queue, however that came about."""
        self.messages.remove(message)
        self.tenants.perhaps_forget(message.tenant)
        if message.follows:
            self.find(id=message.follows).holds_key = True
        message.holds_key, message.follows = False, None
        if follow_up := self.follow_up(message):
            follow_up.follows = None
            if (follow_up.due or 0) <= wall:
                self.make_ready(follow_up, wall)

    def end(self, message, outcome, wall):
        if outcome == "acked" and message.holds_key and message.dedup_ms:
            self.remembered.append(message)
        self.drop(message, wall)
        message.state, message.outcome, message.ended_at_ms = "done", outcome, wall
        if message.is_kept:
            self.history.messages.append(message)

    def gives_way(self, message, wall):
        """End one that would run again, if it has a follow-up or a cancelled flow. Return whether so."""
        outcome = "cancelled" if message.is_called_off else self.follow_up(message) and "replaced"
        if outcome:
            self.end(message, outcome, wall)
        return bool(outcome)

    def kill(self, message, wall):
        self._to_back(message, "dead")
        message.turn, message.holds_key, message.ended_at_ms = None, False, wall

    def time_out(self, message, wall):
        self.lease_expired_total += 1
        message.note_failure("lease", wall)
        if self.gives_way(message, wall):
            return
        if self.is_spent(message):
            message.error = "lease"
            self.kill(message, wall)
        else:
            message.state, message.alone = "ready", True

    def revive(self, message, wall):
        message.attempt = 0
        message.error = message.due = message.first_ready = message.ended_at_ms = None
        self.claim_key(message)
        self.make_ready(message, wall)

    def fall_due(self, wall):
        due = [m for m in self.messages if m.state == "delayed" and not m.follows and m.due <= wall]
        for message in sorted(due, key=_ORDERS["delayed"]):
            self.make_ready(message, message.due)

    def expire(self, wall):
        """Return the messages whose time to live has ended."""
        running = [m for m in self.messages if m.ttl_ms and m.first_ready and m.attempt == 0]
        if not running:
            return []
        expired = [m for m in running if m.first_ready + m.ttl_ms <= wall]
        for message in sorted(expired, key=lambda m: (m.first_ready + m.ttl_ms, m.id)):
            self.withdraw(message, "expired", message.first_ready + message.ttl_ms)
        return expired

    def lapse(self, wall):
        self.history.lapse(wall, self.settings["max_bytes"])
        self.forget_keys(wall)
        self.tenants.end_holds(wall)

    def forget_keys(self, wall):
        self.remembered = [m for m in self.remembered if wall < m.put_at_ms + m.dedup_ms]
