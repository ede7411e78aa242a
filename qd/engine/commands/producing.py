"""Operations that add messages."""

from operator import attrgetter

from qd.engine.commands.core import Engine, Headers, Result
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run
from qd.engine.tables.sub_places import sub_place_between
from qd.errors import Refusal
from qd.records.parcel import BYTES_PER_BODY, Body, Contents, contents_of
from qd.records.schema import BLOCKED

PARCEL_OVERHEAD = 320
"""The most that a parcel takes beside its bodies and headers."""


def put(
    engine: Engine,
    queue: str,
    body: Body | None = None,
    bodies: Contents | None = None,
    headers: Headers = None,
    delay_ms: int = 0,
    at_ms: int = 0,
    priority: int = 0,
    ttl_ms: int | None = None,
    group: str | None = None,
    key: str | None = None,
    dedup_ms: int | None = None,
) -> Result:
    contents = _checked(engine, bodies or contents_of([body]))
    if not contents.sizes:
        return {"ids": []}
    target = engine.state.queues.get(queue)
    if key and target is not None and (owner := target.key_claimant(key, engine.wall)) is not None:
        return {"ids": [owner], "duplicate": True}
    options = options_of(engine, target, key, group, delay_ms, at_ms, priority, ttl_ms, dedup_ms)
    return _store(engine, queue, target, contents, headers, options)


def options_of(
    engine: Engine,
    queue: Queue | None,
    key: str | None,
    group: str | None,
    delay_ms: int = 0,
    at_ms: int = 0,
    priority: int = 0,
    ttl_ms: int | None = None,
    dedup_ms: int | None = None,
) -> Result | None:
    """Those of a put's record, from its arguments and the queue's settings."""
    options: Result = {}
    if queue is not None and queue.configured:
        ttl_ms = queue.settings.ttl_ms if ttl_ms is None else ttl_ms
        dedup_ms = queue.settings.dedup_ms if dedup_ms is None else dedup_ms
    if delay_ms or at_ms:
        options["due_at"] = at_ms or engine.wall + delay_ms
    if priority:
        options["priority"] = priority
    if ttl_ms:
        options["ttl_ms"] = ttl_ms
    if group:
        options["group"] = group
    if key:
        options["key"] = key
        if dedup_ms:
            options["dedup_until"] = engine.wall + dedup_ms
    return options or None


def insert(engine: Engine, queue: str, offset: int, body: Body, headers: Headers = None) -> Result:
    target = engine.settled_queue(queue)
    if target is None or (displaced := next(target.ready_from(offset), None)) is None:
        return put(engine, queue, body, headers=headers)
    place, *sub_place = _just_before(target, displaced, engine.state.next_id)
    options = {"place": place, "tie": tuple(sub_place), "priority": displaced.priority}
    options["ttl_ms"] = target.settings.ttl_ms
    return _store(engine, queue, target, _checked(engine, contents_of([body])), headers, options)


def _just_before(queue: Queue, displaced: Run, id_: int) -> tuple[int, ...]:
    """A place and sub-place that sort directly before `displaced`, and after any leased message that does."""
    rank = place, sub_place = displaced.rank
    if not sub_place:
        return place - 1, id_  # The new id exceeds the first number of every older sub-place.
    neighbours = [queue.ready.before(rank), queue.tables[BLOCKED].before(rank)]
    neighbours += [run for lease in queue.leased.leases.values() for run in lease.runs if run.sub_place]
    earlier = (run for run in neighbours if run and run.place == place and run.rank < rank)
    floor = max(earlier, key=attrgetter("rank"), default=None)
    return place, *sub_place_between(floor, displaced, id_)


def _checked(engine: Engine, contents: Contents) -> Contents:
    limit = engine.limits.body
    if contents.size > limit and (largest := max(contents.sizes)) > limit:
        raise Refusal(
            "too_large", f"a body of {largest} bytes is over the limit of {limit}; send a reference"
        )
    return contents


def _store(
    engine: Engine,
    name: str,
    queue: Queue | None,
    contents: Contents,
    headers: Headers,
    options: Result | None,
) -> Result:
    count, size = len(contents.sizes), contents.size
    if queue is None:
        engine.check_new_queue()
    elif queue.configured:
        _check_capacity(queue, count, size)
    stored = size + count * BYTES_PER_BODY
    parcels = min(count, 1 + 2 * stored // engine.tuning.parcel_bytes)
    label = PARCEL_OVERHEAD + (sum([4 * len(k + v) + 6 for k, v in headers.items()]) if headers else 0)
    engine.require_room(stored + parcels * label)
    first = engine.state.next_id
    engine.store(name, contents, headers, options)
    return {"ids": list(range(first, first + count))}


def _check_capacity(queue: Queue, count: int, size: int) -> None:
    settings = queue.settings
    for name, limit, wanted in (
        ("max_messages", settings.max_messages, queue.count + count),
        ("max_bytes", settings.max_bytes, queue.size + size),
    ):
        if 0 < limit < wanted:
            raise Refusal(
                "queue_full", f"queue {queue.name!r} is at its {name} of {limit}; drain it or raise that"
            )
