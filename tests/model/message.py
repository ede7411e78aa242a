"""One message of the model, and what a client is shown of it."""

from dataclasses import dataclass

_MOST_FAILURES = 10
_OVERRIDES = "max_attempts", "backoff_ms", "backoff_max_ms"


def size(bodies):
    return sum(len(body.encode() if isinstance(body, str) else body) for body in bodies)


@dataclass(eq=False, slots=True)
class Message:
    id: int
    body: bytes | str
    put_at_ms: int
    ttl_ms: int
    dedup_ms: int
    keep_ms: int
    headers: dict | None = None
    priority: int = 0
    group: str | None = None
    key: str | None = None
    tenant: str | None = None
    topic: str | None = None
    schedule: str | None = None
    flow: str | None = None
    stands_for: int | None = None  # the time of its schedule
    max_attempts: int | None = None
    backoff_ms: int | None = None
    backoff_max_ms: int | None = None
    state: str = "delayed"
    attempt: int = 0
    error: str | None = None
    progress: str | None = None
    holder: str | None = None
    taken_at_ms: int | None = None
    ended_at_ms: int | None = None
    outcome: str | None = None
    result: bytes | str | None = None
    failures: tuple = ()
    due: int | None = None
    jitter: int = 0  # how much sooner than `due` the daemon may have chosen
    first_ready: int | None = None
    last_ready: int | None = None
    arrival: float = 0  # on the timeline that it shares with the ends of turns
    series_began: int | None = None  # if it was put with `replace`
    follows: int | None = None  # the id of the running message whose follow-up it is
    turn: int | None = None  # its place in its group, while it has one
    holds_key: bool = False
    alone: bool = False
    is_inserted: bool = False  # before another, so that it has no arrival of its own
    number: int | None = None  # in an outgoing batch, once the daemon has told it
    was_sent_out: bool = False  # in an outgoing batch, now or earlier
    is_called_off: bool = False  # its flow is cancelled

    @property
    def is_kept(self):
        return bool(self.keep_ms or self.flow)

    @property
    def was_delivered(self):
        return bool(self.taken_at_ms or self.attempt or self.was_sent_out)

    def shown(self):
        fields = {"id": self.id, "body": self.body, "attempt": self.attempt, "put_at_ms": self.put_at_ms}
        fields |= self.given("group", "key", "tenant", "topic", "schedule", "flow", "error", "progress")
        due = self.stands_for if self.schedule and self.state != "delayed" else self.due
        unless_empty = {"headers": self.headers, "priority": self.priority, "due_at_ms": due}
        unless_empty["keep_ms"] = self.keep_ms
        unless_empty["scheduled_at_ms"] = self.state == "delayed" and self.stands_for
        fields |= {name: value for name, value in unless_empty.items() if value}
        if self.state != "done":
            fields |= self.given(*_OVERRIDES)
        if self.is_kept:
            fields |= self.given("taken_at_ms", "ended_at_ms", "outcome", "result")
        return fields

    def given(self, *names):
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def story(self):
        """What only `get` shows."""
        return {"failures": list(self.failures)} if self.is_kept else {}

    def matches(self, group=None, key=None, tenant=None, headers=None, error=None):
        return (
            group in (None, self.group)
            and key in (None, self.key)
            and tenant in (None, self.tenant)
            and (headers or {}).items() <= (self.headers or {}).items()
            and (error or "") in (self.error or "")
        )

    def note_failure(self, error, wall):
        failure = {"attempt": self.attempt, "at_ms": wall, "holder": self.holder, "error": error}
        self.failures = (*self.failures, failure)[-_MOST_FAILURES:]

    def start_of_series(self):
        return self.series_began or self.last_ready or self.put_at_ms
