"""What a checkpoint stores. Each entry is a kind and its facts, as a record is.

It only ever grows, by the rules in `qd.records.schema`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from qd.records.schema import decode, shape_of, too_new

ENTRIES = {
    "counters": shape_of("next_id", "next_lease", rate_ms=0, rate_at_ms=0, last_backup_at_ms=0),
    # The tables that follow are those of `qd.records.flows`.
    "flows": shape_of("total", "running", "failed"),
    # The tables, tenants and leases that follow belong to it. Its `settings` are those that it was given
    # by `configure`, and override its `defaults`.
    "queue": shape_of("name", "settings", "counters", "redriving", spent=0, spent_at=0, defaults=None),
    # Format 1 did not measure a table, so its pages are opened to do that.
    "table": shape_of("name", "count", "size", "detached", rows=None, variable_bytes=None),
    # Of the table before.
    "pages": shape_of("pages"),
    "tenants": shape_of("tenants"),
    "leases": shape_of("leases"),
    "callers": shape_of("callers"),
}
DETACHED = "chore"
"""The name of a table that a purge or a redrive has yet to work off."""


def decode_entry(stored: Sequence[Any]) -> tuple[str, Any]:
    """Its kind, and its facts by name."""
    if (kind := stored[0]) not in ENTRIES:
        raise too_new(f"a checkpoint entry of the kind {kind!r}")
    return kind, decode(ENTRIES[kind], stored[1:])


class DetachedRow(NamedTuple):
    state: int
    decides_order: bool
    next_arrival: int
    redriven_at: int


class PageRow(NamedTuple):
    first_key: tuple[Any, ...]
    position: int
    length: int
    messages: int
    usage: tuple[tuple[int, int], ...]
    """The live bytes of its runs, by extent."""
    changed_rows: int = 0
    changes: bytes = b""
    """Since the page was written. The first key, the messages and the usage already take them in."""


class TenantRow(NamedTuple):
    """As `qd.engine.state.turns` explains it. The one with no name is for the messages without a tenant."""

    name: str
    messages: int
    ready: int
    blocked: int
    dead: int
    rank: int | None
    turns: Sequence[tuple[int, int, int | None]]
    """Each is a priority and its turn."""
    settings: Mapping[str, Any] | None
    held_until: int
    spent: float
    spent_at: int


class LeaseRow(NamedTuple):
    """A lease with many runs takes several of these in a row."""

    id: int
    lease_ms: int
    holder: str
    transient: bool
    runs: Sequence[Any]


class CallerRow(NamedTuple):
    """A client with many outcomes takes several of these in a row."""

    client: bytes | str
    floor: int
    outcomes: Sequence[tuple[int, bytes]]
    """Each seq, and msgpack of its Outcome."""
