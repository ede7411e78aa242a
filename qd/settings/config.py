"""Limits that clients see, settings of a queue and of a tenant, and sizes that only tests change."""

from dataclasses import dataclass
from typing import Any, NamedTuple

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True, slots=True)
class Limits:
    body: int = 16 * MIB
    frame: int = 32 * MIB
    messages: int = 10_000
    headers: int = 64 * KIB
    key: int = 255
    queues: int = 100_000
    schedules: int = 100_000
    subscriptions: int = 100_000
    waiting: int = 1_000
    connections: int = 10_000


class Settings(NamedTuple):
    lease_ms: int = 30_000
    max_attempts: int = 25
    backoff_ms: int = 1_000
    backoff_max_ms: int = 3_600_000
    dedup_ms: int = 0
    ttl_ms: int = 0
    keep_ms: int = 0
    max_messages: int = 0
    max_bytes: int = 0
    rate_per_s: float = 0
    paused: bool = False
    concurrency: int = 0
    tenant_concurrency: int = 0
    tenant_rate_per_s: float = 0
    rate_burst: int = 0


def tenant_defaults(of_queue: dict[str, Any]) -> dict[str, Any]:
    """The settings of a tenant that has none of its own."""
    inherited = {name: of_queue[f"tenant_{name}"] for name in ("concurrency", "rate_per_s")}
    return inherited | {"weight": 1, "paused": False}


class TenantSettings(NamedTuple):
    """A tenant's own. None stands for one that was not given."""

    concurrency: int | None = None
    rate_per_s: float | None = None
    weight: int | None = None
    paused: bool | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in zip(self._fields, self, strict=True) if value is not None}


NO_OWN_SETTINGS = TenantSettings()


@dataclass(frozen=True, slots=True)
class Tuning:
    """Tests shrink these, so that a few operations roll segments, split pages and compact."""

    extent_bytes: int = 16 * MIB
    # Of a log in files that holds little and is not busy. Unless this is the lesser, no log is small.
    small_extent_bytes: int = 768 * KIB
    parcel_bytes: int = 64 * KIB
    batch_weight: int = 2 * MIB
    cache_bytes: int = 32 * MIB
    page_rows: int = 128
    open_pages: int = 512
    # One slice of background work, in rows or bytes, while clients are being served.
    slice_rows: int = 8
    slice_bytes: int = 16 * KIB
    # The rows of flows that one commit works off, to free or cancel dependants. Traffic adds to them.
    flow_rows: int = 256
    # Done messages lapse in batches this far apart, since a timer for each is dear in a busy queue.
    lapse_every_ms: int = 100
    # A checkpoint is due after this much log or freed space, or this many bytes of records to replay.
    checkpoint_bytes: int = 48 * MIB
    checkpoint_record_bytes: int = 2 * MIB
    # Waste in sparse extents that is cheaper to tolerate than to compact.
    garbage_bytes: int = 32 * MIB
