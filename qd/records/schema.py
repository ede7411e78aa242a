"""What is stored, told once. The engine, checkpoints, `qd log` and repair all read it from here.
`qd.records.entries` goes on with the entries of a checkpoint and `qd.records.flows` with the tables of flows,
under the same rules.

Stored data outlives this file, so it only ever grows:

- A column or a fact is added at the end, with the default that older data stands for.
- A record kind, a state, an index or a counter is added under a new name or number.
- Nothing is removed or reordered, and a name in quotes is stored, so it never changes.
- The first such change after a release raises FORMAT_VERSION. A daemon stores that number before its
  first frame, so an older one refuses the log whole.

The settings of queues and tenants are stored under their names in the protocol, which are as fixed.
"""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from qd.errors import Fatal
from qd.records.position import Ref

FORMAT_VERSION = 2

Shape = type[Any]
"""A named tuple type. Its fields are what is stored, in order."""


def shape_of(*names: str, **added: Any) -> Shape:
    return namedtuple("Stored", [*names, *added], defaults=added.values())


def too_new(what: str) -> Fatal:
    return Fatal(f"the log holds {what}, which this qd does not know; upgrade qd")


def padding(shape: Shape, stored_fields: int) -> tuple[Any, ...]:
    """The defaults of the fields that were added after a tuple of this length was stored."""
    if stored_fields > len(shape._fields):
        raise too_new(f"a field after `{shape._fields[-1]}`")
    return tuple([shape._field_defaults[name] for name in shape._fields[stored_fields:]])


def decode(shape: Shape, stored: Sequence[Any]) -> Any:
    """A stored tuple of any version, as today's."""
    if len(stored) == len(shape._fields):
        return tuple.__new__(shape, stored)
    return tuple.__new__(shape, (*stored, *padding(shape, len(stored))))


# Rows.

Text = str | Ref
"""A short text; or an attachment, which is a parcel whose one body is a longer text or a result."""


class RunRow(NamedTuple):
    """A run: messages with consecutive ids that lie side by side in one parcel and differ in nothing else.

    Every message pays for every column. So what few messages have goes into `rare`, and what is large
    belongs in a parcel that the row points to.
    """

    place: int
    """What a state's messages are sorted by. Ready: the arrival, less ID_LIMIT for each step of priority.
    Arrivals are drawn from the ids, so for a put with no options the place is the id. Dead or done: the order
    of ending. All these count up through the run. Delayed: the due time, or AFTER_LEASE for a follow-up.
    Waiting: the id."""
    sub_place: tuple[int, ...]
    """Sorts a message that was inserted between two places. Otherwise empty."""
    id: int
    """Of the first message."""
    n: int
    """How many messages."""
    slot: int
    """Which body of the parcel is the first."""
    size: int
    """Of the bodies together."""
    sizes: bytes
    """Each body's size as a u32, or nothing if all are the same."""
    position: int
    length: int
    """Of the parcel, as are `position` and `label_bytes`."""
    label_bytes: int
    ready_at: int
    attempt: int = 0
    """Attempts spent, which excludes the one under way."""
    indexed: bool = False
    """Whether indexes may list it. False only while it is ready at its id, with no option."""
    deliver_alone: bool = False
    priority: int = 0
    group: str | None = None
    key: str | None = None
    dedup_until: int = 0
    ttl_ms: int = 0
    expires_at: int = 0
    due_at: int = 0
    error: Text | None = None
    rare: Mapping[str, Any] | None = None
    """Those of RARE_FACTS that it has. Runs share this map, so it is never changed in place."""
    keep_ms: int = 0
    """This and the next three are the columns of kept messages, of which there may be millions."""
    taken_at: int = 0
    ended_at: int = 0
    """Every dead letter has it too, kept or not, unless it died under format 1."""
    result: Ref | None = None
    tenant: str | None = None
    flow: str | None = None


AS_ITS_FLOW = -1
"""The `keep_ms` of a member that has none of its own."""
DELIVERED = "delivered"
"""A worker had it, though `attempt` may no longer tell: it was released, or redriven."""
PROGRESS = "progress"
FAILURES = "failures"
"""Of a kept message. Each is the fields of a Failure."""
OUTCOME = "outcome"
"""Of a done message."""
SERIES_AT = "series_at"
"""When the first was put of the undelivered messages that it has replaced, or it itself."""
TOPIC, SCHEDULE = "topic", "schedule"
STANDS_FOR = "stands_for"
"""The time of its schedule. A retry changes `due_at`."""
EARLY = "early"
"""It was delayed when it last entered an outgoing batch, and so has not joined its group."""
OVERRIDES = "max_attempts", "backoff_ms", "backoff_max_ms"
"""The settings of the queue that a put may give for its own messages."""
RARE_FACTS: Mapping[str, Any] = {
    DELIVERED: False,
    PROGRESS: None,
    FAILURES: (),
    OUTCOME: "acked",
    SERIES_AT: 0,
    TOPIC: None,
    SCHEDULE: None,
    STANDS_FOR: 0,
    EARLY: False,
    **dict.fromkeys(OVERRIDES),
}
"""Each with the value that its absence stands for."""


class Failure(NamedTuple):
    attempt: int
    at_ms: int
    holder: str
    error: Text | None


AFTER_LEASE = 1 << 60
"""The place of a follow-up among the delayed. It never falls due: the end of a lease moves it."""

OUTGOING_MS = 1 << 42
"""The `lease_ms` that marks an outgoing batch. It is 139 years, which no request can ask for."""

PUT_OPTIONS = {
    "place": "place",
    "tie": "sub_place",
    "priority": "priority",
    "group": "group",
    "key": "key",
    "dedup_until": "dedup_until",
    "ttl_ms": "ttl_ms",
    "due_at": "due_at",
    "slot": "slot",
    "keep_ms": "keep_ms",
    "rare": "rare",
    "tenant": "tenant",
    "flow": "flow",
}
"""The keys in a put record's `options`, and the column that each sets. Only a repair gives a slot."""


class StoredBodies(NamedTuple):
    """The parcel of a put or a move."""

    n: int
    size: int
    sizes: bytes
    position: int
    length: int
    label_bytes: int


class Outcome(NamedTuple):
    """Of a request with `once`. Format 1 did not say what the request was."""

    error: Mapping[str, Any] | None
    result: Mapping[str, Any] | None
    op: str | None = None
    queue: str | None = None


# A queue's tables and counters.


class MessageState(NamedTuple):
    table: str | None
    """The name of its table in a checkpoint. Leased messages are kept in their leases."""
    shown_as: str
    """Its name in the protocol."""
    timed: bool = False
    """Whether the place is a time at which something is due, which all messages of a run share."""


READY, BLOCKED, DELAYED, DEAD, LEASED, DONE, TENANTED, WAITING = range(8)
"""A message that has a tenant is TENANTED wherever another would be READY."""
STATES = {
    READY: MessageState("ready", "ready"),
    BLOCKED: MessageState("blocked", "ready"),
    DELAYED: MessageState("delayed", "delayed", timed=True),
    DEAD: MessageState("dead", "dead"),
    LEASED: MessageState(None, "leased"),
    DONE: MessageState("done", "done"),
    TENANTED: MessageState("tenanted", "ready"),
    WAITING: MessageState("waiting", "waiting"),
}
SHOWN_AS_READY = READY, TENANTED, BLOCKED
STATE_OF_TABLE = {state.table: number for number, state in STATES.items() if state.table}
PURGED = {
    "ready": SHOWN_AS_READY,
    "delayed": (DELAYED,),
    "dead": (DEAD,),
    "done": (DONE,),
    "waiting": (WAITING,),
    "all": (*SHOWN_AS_READY, DELAYED, DEAD, WAITING),
}
"""What the `state` of a purge record stands for."""


class Index(NamedTuple):
    attribute: str
    """Its name in memory."""
    row: Shape
    text: str | None = None
    """The column that holds a str of the user's."""
    timed: bool = False
    """Whether the first column is a time at which something is due."""
    outlives_messages: bool = False
    """Whether its rows can stand for messages that have ended. Those keep an empty queue in being."""


class Receipt(NamedTuple):
    """How far a source has forwarded into a queue."""

    source: str
    forwarder: int
    """Drawn by whoever made the batch. It tells apart copies of one log, whose leases are the same."""
    batch: int
    """Its lease in the source."""
    last: int
    """The number of the last message of it that is stored."""


RECEIPTS = "receipts"
INDEXES = {
    # Where each indexed run is, but for a single TENANTED message whose place is its id.
    "moved": Index("locations", shape_of("id", "n", "state", "place", "sub_place")),
    "expiring": Index("expiring", shape_of("expires_at", "id"), timed=True),
    # The blocked runs of each group.
    "members": Index("group_members", shape_of("group", "arrival", "id"), text="group"),
    "heads": Index("group_heads", shape_of("group", "id"), text="group"),
    # `held_until` is 0 while the message lives, and after that the end of its `dedup_ms`.
    "keys": Index("keys", shape_of("key", "id", "held_until"), text="key"),
    # For a redrive, which gives each of these its key back.
    "dead_keys": Index("dead_keys", shape_of("key", "place", "id"), text="key"),
    "remembered": Index(
        "key_deadlines", shape_of("held_until", "key"), text="key", timed=True, outlives_messages=True
    ),
    # Each stands for the holder of its key, while the row in `keys` names the leased message that it follows.
    "follow_ups": Index("follow_ups", shape_of("key", "id"), text="key"),
    RECEIPTS: Index("receipts", Receipt, text="source", outlives_messages=True),
}
HISTORY_INDEXES = {
    "done_places": Index("places", shape_of("id", "place", "n")),
    "done_lapses": Index("lapses", shape_of("lapses_at", "place")),
    # The digest is the key's BLAKE2b of 5 bytes, big-endian.
    "done_keys": Index("keys", shape_of("digest", "id")),
    # The runs outside flows that ended while the history had members of flows.
    "done_behind_members": Index("behind_members", shape_of("place")),
}
TENANT_INDEXES = {"lanes": TENANTED, "blocked_by_tenant": BLOCKED}
"""Each has a LaneRow for every run of one state that has a tenant."""


class LaneRow(NamedTuple):
    tenant: str
    negated_place: int
    id: int


SCHEDULES, SCHEDULE_TIMES, SUBSCRIPTIONS = "schedules", "schedule_times", "subscriptions"
"""The tables of the next three rows."""


class ScheduleRow(NamedTuple):
    """What was not given, or has not happened, is 0 or empty."""

    name: str
    next_at_ms: int = 0
    last_at_ms: int = 0
    last_id: int = 0
    skipped_total: int = 0
    paused: bool = False
    position: int = 0
    length: int = 0
    """Of its template, as is `position`: an attachment that holds msgpack of its body and its headers."""
    size: int = 0
    """Of the body."""
    digest: bytes = b""
    """The template's BLAKE2b of 16 bytes, which tells whether one that is sent again is the same."""
    cron: str = ""
    every_ms: int = 0
    tz: str = ""
    start_at_ms: int = 0
    missed: str = ""
    overlap: str = ""
    options: Mapping[str, Any] = {}
    """The further arguments of each put."""


ScheduleTimeRow = shape_of("next_at_ms", "name")


class SubscriptionRow(NamedTuple):
    topic: str
    when_full: str
    skipped_total: int


COUNTERS = {
    "size": "size",
    "prioritised": "has_used_priorities",
    "keeps": "has_kept_messages",
    "flows": "has_members",
    "put_total": "put_total",
    "done_total": "done_total",
    "expired_total": "expired_total",
    "dead_total": "dead_total",
    "nacked_total": "nacked_total",
    "lease_expired_total": "lease_expired_total",
    "schedule_skipped_total": "schedule_skipped_total",
    "publish_skipped_total": "publish_skipped_total",
}
"""A queue's counters, and the name of each in memory. One that is 0 is not stored."""
HISTORY_COUNTERS = {
    "done_place": "next_place",
    "result_bytes": "result_bytes",
    "done_members": "members",
    "done_member_bytes": "member_bytes",
}
SCHEDULE_COUNTERS = {"schedules": "count", "schedules_paused": "paused", "schedule_bytes": "size"}


# Records.


class AfterGap(Enum):
    """What a repair does with a record once earlier ones are lost."""

    APPLY = auto()
    """It passes over whatever is missing."""
    APPLY_IF_LEASE_IS_OPEN = auto()
    """Its first fact is a lease."""
    INTERPRET = auto()
    """It needs a method of its own in `qd.tools.replay`."""


class RecordKind(NamedTuple):
    facts: Shape
    after_gap: AfterGap


def _kind(after_gap: AfterGap, *facts: str, **added: Any) -> RecordKind:
    return RecordKind(shape_of(*facts, **added), after_gap)


_APPLY, _IF_OPEN, _INTERPRET = AfterGap
RECORDS = {
    "open": _kind(_INTERPRET, "next_id", "next_lease"),
    "put": _kind(_INTERPRET, "queue", "id", "at_ms", "stored", "options"),
    "replace": _kind(_INTERPRET, "queue", "id", "at_ms", "stored", "options", "replaced", "follows"),
    "take": _kind(_INTERPRET, "queue", "spans", "lease", "lease_ms", "holder", "transient", at_ms=0),
    "take_each": _kind(_INTERPRET, "queue", "id", "lease", "lease_ms", "holders", "transient", at_ms=0),
    "hand_over": _kind(
        _INTERPRET, "queue", "id", "at_ms", "stored", "options", "lease", "lease_ms", "holder", "transient"
    ),
    "forward": _kind(_INTERPRET, "queue", "spans", "lease", "holder"),
    "receipt": _kind(_APPLY, "queue", *Receipt._fields),
    "pop": _kind(_INTERPRET, "queue", "spans", at_ms=0),
    "ack": _kind(_INTERPRET, "lease", "spans", at_ms=0, result=None),
    "ack_each": _kind(_INTERPRET, "leases", at_ms=0),
    "release": _kind(_INTERPRET, "lease", "spans", at_ms=0, due_at_ms=0, hold_tenant=False),
    "nack": _kind(_INTERPRET, "lease", "at_ms", "error", "fates"),
    "extend": _kind(_IF_OPEN, "lease", "lease_ms"),
    "progress": _kind(_IF_OPEN, "lease", "id", "value"),
    "timeout": _kind(_IF_OPEN, "lease", at_ms=0),
    "due": _kind(_APPLY, "queue", "spans"),
    "reschedule": _kind(_APPLY, "queue", "id", "due_at_ms", "at_ms", priority=None),
    "remove": _kind(_INTERPRET, "queue", "spans", at_ms=0),
    "lapse": _kind(_APPLY, "queue", "at_ms", "rows", "early"),
    "expire": _kind(_APPLY, "queue", "entries"),
    "free_keys": _kind(_APPLY, "queue", "entries"),
    "bury": _kind(_INTERPRET, "queue", "id", "error", "popped", at_ms=0),
    "redrive": _kind(_INTERPRET, "queue", "at_ms", "spans"),
    "purge": _kind(_INTERPRET, "queue", "state"),
    "purge_ids": _kind(_INTERPRET, "queue", "spans", "at_ms"),
    "tidy": _kind(_APPLY, "queue", "rows"),
    "configure": _kind(_APPLY, "queue", "settings"),
    "defaults": _kind(_APPLY, "queue", "settings"),
    "configure_tenant": _kind(_APPLY, "queue", "tenant", "settings", "lift_hold"),
    "end_holds": _kind(_APPLY, "queue", "entries"),
    "forget_tenants": _kind(_APPLY, "queue", "tenants"),
    "tick": _kind(_APPLY, "rate_ms", "at_ms"),
    "schedule": _kind(_APPLY, "queue", "name", **ScheduleRow._field_defaults),
    "unschedule": _kind(_INTERPRET, "queue", "name"),
    "advance": _kind(_INTERPRET, "queue", "name", "next_at_ms", "skipped", "due_at_ms", "id"),
    "pause_schedule": _kind(_APPLY, "queue", "name", "paused"),
    "move_schedule": _kind(_APPLY, "queue", "name", "old_position", **ScheduleRow._field_defaults),
    "subscribe": _kind(_APPLY, "queue", "topic", "when_full"),
    "unsubscribe": _kind(_APPLY, "queue", "topic"),
    "skip_copies": _kind(_APPLY, "queue", "topics", "count"),
    "join": _kind(
        _INTERPRET, "flow", "number", "queue", "id", "count", "at_ms", "keep_ms", "after", "needs_end"
    ),
    "expect": _kind(_APPLY, "flow", "more"),
    "put_ended": _kind(_APPLY, "queue", "id", "at_ms", "stored", "options", "outcome", "result", "error"),
    "settle": _kind(_INTERPRET, "flow", "at_ms", "rows"),
    "sweep": _kind(_APPLY, "queue", "rows"),
    "cancel_flow": _kind(_APPLY, "flow"),
    "forget_flow": _kind(_INTERPRET, "flow"),
    "delete": _kind(_INTERPRET, "queue"),
    "move": _kind(_INTERPRET, "queue", "id", "old_position", "stored", done=False),
    "move_attachment": _kind(_APPLY, "queue", "id", "old", "new"),
    "once": _kind(_APPLY, "client", "seq", "floor", "outcome"),
    "forget": _kind(_APPLY, "clients"),
    "backed_up": _kind(_APPLY, "taken_at_ms"),
    "atomic": _kind(_INTERPRET, "records"),
}
TO_DEAD = -1
"""In place of the due time in a nack's fate."""

Record = tuple[Any, ...]
"""A kind, such as "put", and then its facts."""

_WIDTHS = {kind: 1 + len(it.facts._fields) for kind, it in RECORDS.items() if kind != "atomic"}


def decode_records(stored: Sequence[Record]) -> list[Record]:
    return [record if len(record) == _WIDTHS.get(record[0]) else _decode_record(*record) for record in stored]


def _decode_record(kind: str, *stored: Any) -> Record:
    if kind not in RECORDS:
        raise too_new(f"a record of the kind {kind!r}")
    facts = decode(RECORDS[kind].facts, stored)
    return kind, *(facts._replace(records=decode_records(facts.records)) if kind == "atomic" else facts)
