"""One queue of the model: a single list holds every message, and each question is answered by walking it."""

from dataclasses import dataclass

STATES = ("ready", "delayed", "leased", "dead")
DEFAULTS = {
    "lease_ms": 30_000,
    "max_attempts": 25,
    "backoff_ms": 1000,
    "backoff_max_ms": 3_600_000,
    "dedup_ms": 0,
    "ttl_ms": 0,
    "max_messages": 0,
    "max_bytes": 0,
    "rate_per_s": 0,
    "paused": False,
}


def size(bodies):
    return sum(len(body.encode() if isinstance(body, str) else body) for body in bodies)


@dataclass(eq=False)
class Message:
    id: int
    body: bytes | str
    put_at_ms: int
    ttl_ms: int
    dedup_ms: int
    headers: dict | None = None
    priority: int = 0
    group: str | None = None
    key: str | None = None
    state: str = "delayed"
    attempt: int = 0
    error: str | None = None
    due: int | None = None
    jitter: int = 0  # how much sooner than `due` the daemon may have chosen
    first_ready: int | None = None
    turn: int | None = None  # its place in its group, while it has one
    holds_key: bool = False
    alone: bool = False
    delivered: bool = False

    def shown(self):
        optional = {name: getattr(self, name) for name in ("headers", "priority", "group", "key", "error")}
        optional["due_at_ms"] = self.due
        fixed = {name: getattr(self, name) for name in ("id", "body", "attempt", "put_at_ms")}
        return fixed | {name: value for name, value in optional.items() if value}

    def matches(self, group=None, headers=None, error=None):
        return (
            group in (None, self.group)
            and (headers or {}).items() <= (self.headers or {}).items()
            and (error or "") in (self.error or "")
        )


class Queue:
    def __init__(self):
        self.settings = dict(DEFAULTS)
        self.configured = False
        self.messages = []  # by arrival in ready or in dead; a leased message keeps its place
        self.remembered = []  # finished messages that still hold their keys
        self.turns = 0
        self.allowance = (0, 0)  # the least and the most that the rate may allow now, in thousandths

    def listed(self, state):
        order = {
            "ready": lambda message: -message.priority,
            "delayed": lambda message: (message.due, message.id),
            "leased": lambda message: message.id,
            "dead": lambda message: 0,
        }
        return sorted((message for message in self.messages if message.state == state), key=order[state])

    def find(self, id=None, key=None):
        return next((m for m in self.messages if m.id == id or (m.holds_key and m.key == key)), None)

    def holder(self, key):
        return next((m for m in self.messages + self.remembered if m.holds_key and m.key == key), None)

    def is_blocked(self, message):
        return message.turn is not None and any(
            other.group == message.group and other.turn is not None and other.turn < message.turn
            for other in self.messages
        )

    def is_spent(self, message):
        return 0 < self.settings["max_attempts"] <= message.attempt

    def is_idle(self):
        return not (self.configured or self.messages or self.remembered)

    def has_room(self, bodies):
        bodies = [*bodies, *(message.body for message in self.messages)]
        most, most_bytes = self.settings["max_messages"], self.settings["max_bytes"]
        return not (0 < most < len(bodies) or 0 < most_bytes < size(bodies))

    def backoff(self, message):
        return min(self.settings["backoff_ms"] * 2 ** (message.attempt - 1), self.settings["backoff_max_ms"])

    def stats(self):
        return {
            **{state: len(self.listed(state)) for state in STATES},
            "blocked": sum(self.is_blocked(message) for message in self.listed("ready")),
            "bytes": size(message.body for message in self.messages),
        }

    def configure(self, settings):
        self.settings.update(settings)
        self.configured = True
        if "rate_per_s" in settings:
            self.forget_allowance()

    def claim_key(self, message):
        message.holds_key = message.key is not None and self.holder(message.key) is None

    def _to_back(self, message, state):
        self.messages.remove(message)
        self.messages.append(message)
        message.state = state

    def make_ready(self, message, since):
        self._to_back(message, "ready")
        message.first_ready = message.first_ready or since
        if message.group is not None and message.turn is None:
            message.turn = self.turns = self.turns + 1

    def schedule(self, message, due, wall):
        if due <= wall:
            message.due = None
            self.make_ready(message, wall)
        else:
            message.state, message.due = "delayed", due

    def reschedule(self, message, due, wall):
        if message.state == "ready" and due <= wall:
            return
        if self.is_blocked(message):
            message.turn = None
        self.schedule(message, due, wall)

    def deliver(self, most, seen):
        """Lease the next batch. `seen` is how many the daemon gave, where that is known."""
        batch = []
        for message in [] if self.settings["paused"] else self.listed("ready"):
            if self.is_blocked(message):
                continue
            if len(batch) == most or (batch and (message.alone or batch[0].alone)):
                break
            batch.append(message)
        if self.settings["rate_per_s"]:
            batch = batch[: self._spend(len(batch), seen)]
        for message in batch:
            message.state, message.alone, message.delivered = "leased", False, True
            message.attempt += 1
        return batch

    def _spend(self, wanted, seen):
        least, most = self.allowance
        count = min(wanted, most // 1000)
        if seen is not None and min(wanted, least // 1000) <= seen <= count:
            count = seen
        self.allowance = (max(0, least - count * 1000), most - count * 1000)
        return count

    def refill(self, ms):
        rate = self.settings["rate_per_s"]
        self.allowance = tuple(min(bound + ms * rate, rate * 1000) for bound in self.allowance)

    def forget_allowance(self):
        self.allowance = (0, self.settings["rate_per_s"] * 1000)

    def finish(self, message):
        self.messages.remove(message)
        if message.holds_key and message.dedup_ms:
            self.remembered.append(message)

    def kill(self, message):
        self._to_back(message, "dead")
        message.turn, message.holds_key = None, False

    def time_out(self, message):
        if self.is_spent(message):
            message.error = "lease"
            self.kill(message)
        else:
            message.state, message.alone = "ready", True

    def revive(self, message, wall):
        message.attempt, message.error, message.due, message.first_ready = 0, None, None, None
        self.claim_key(message)
        self.make_ready(message, wall)

    def run_timers(self, wall):
        for message in self.listed("delayed"):
            if message.due <= wall:
                self.make_ready(message, message.due)
        for message in list(self.messages):
            running = message.ttl_ms and message.first_ready and message.attempt == 0
            if running and message.first_ready + message.ttl_ms <= wall:
                self.messages.remove(message)
        self.forget_keys(wall)

    def forget_keys(self, wall):
        self.remembered = [m for m in self.remembered if wall < m.put_at_ms + m.dedup_ms]
