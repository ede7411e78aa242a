"""Operations that add messages."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from qd.engine.commands.atomic import Step, atomic, its_queue_and_keys
from qd.engine.commands.core import Engine, Headers, Result
from qd.engine.commands.forwarding import standing_receipt
from qd.engine.commands.joining import Joining, Membership, note_more
from qd.engine.state.order import ready_from
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run
from qd.engine.tables.sub_places import sub_place_between
from qd.errors import Refusal
from qd.records.parcel import BYTES_PER_BODY, Body, Contents, contents_of
from qd.records.schema import AFTER_LEASE, BLOCKED, DELIVERED, LEASED, OVERRIDES, SERIES_AT, Receipt

PARCEL_OVERHEAD = 320
"""The most that a parcel takes beside its bodies and headers."""


def put(
    engine: Engine,
    queue: str,
    messages: Sequence[Result] | None = None,
    receipt: Result | None = None,
    **args: Any,
) -> Result:
    """Each of `messages` already has the options from beside the list."""
    if messages is None:
        return _put_for(args)(engine, queue, **args)
    if receipt and (standing := standing_receipt(engine, queue, **receipt)):
        return {"ids": [], "duplicates": [], "receipt": standing}
    puts = _together(messages) if receipt else messages  # Others may need a refusal's exact `index`.
    steps = [Step(_put_for(it), {"queue": queue} | args | it, its_queue_and_keys) for it in puts]
    try:
        results = atomic(engine, steps)["results"]
    except Refusal as refusal:
        if receipt:
            refusal.error.pop("index", None)  # It counts puts, which are no longer the messages.
        raise
    if receipt and messages:
        # In the same frame as its messages.
        engine.emit("receipt", queue, *[receipt[name] for name in Receipt._fields])
    ids: list[int] = []
    duplicates = []
    for result in results:
        if "duplicate" in result:
            duplicates.append(len(ids))
        ids += result["ids"]
    replaced = [result["replaced"] for result in results if "replaced" in result]
    return {"ids": ids, "duplicates": duplicates} | ({"replaced": replaced} if replaced else {})


def _together(messages: Sequence[Result]) -> Iterator[Result]:
    """Neighbours that differ only in their bodies share a put, which is far cheaper to store and to hold."""
    for options, neighbours in groupby(messages, key=lambda message: message | {"body": None}):
        if "key" in options or "membership" in options:
            yield from neighbours
        else:
            yield options | {"bodies": contents_of([message["body"] for message in neighbours])}


def _put_for(args: Result) -> Callable[..., Result]:
    return _put_member if "membership" in args else _put


def _put_member(engine: Engine, queue: str, membership: Membership, **args: Any) -> Result:
    result = _put(engine, queue, membership=membership, **args)
    note_more(engine, membership)
    return result


def _put(
    engine: Engine,
    queue: str,
    body: Body | None = None,
    bodies: Contents | None = None,
    headers: Headers = None,
    key: str | None = None,
    replace: bool = False,
    max_delay_ms: int | None = None,
    membership: Membership | None = None,
    earlier: Sequence[Result] | None = None,
    **given: Any,
) -> Result:
    """`earlier` are the results of the steps before it, if it is one of an `atomic` and names any."""
    contents = _checked(engine, bodies or contents_of([body]))
    joining = Joining(engine, queue, membership, earlier) if membership else None
    if not contents.sizes:
        return {"ids": []}
    target = engine.queue_or_draft(queue)
    if joining and membership and (ended := membership.ended):
        terms = joining.with_flow(options_of(engine, target, key, **given))
        engine.check_if_new(queue)
        if ended["outcome"] == "dead":  # A done message takes none of its queue's room.
            make_room(engine, target, contents, headers, terms)
        size, _ = _layout(engine, contents, headers, by_turns=False)
        return joining.put_ended(ended, contents, headers, terms, size)
    owner = target.key_claimant(key, engine.wall) if key else None
    if owner is not None and joining:
        joining.check_holder(owner)
    if owner is not None and not replace:
        return {"ids": [owner], "duplicate": True}
    options = options_of(engine, target, key, **given)
    if joining:
        options = joining.with_flow(options)
    if replace:
        assert options
        if owner is not None:
            return _replace(engine, target, owner, contents, headers, options, max_delay_ms, joining)
        _join_series(options, engine.wall, max_delay_ms)
    return _store(engine, target, contents, headers, options, joining)


def options_of(
    engine: Engine,
    queue: Queue,
    key: str | None,
    group: str | None = None,
    keep_ms: int | None = None,
    max_attempts: int | None = None,
    tenant: str | None = None,
    delay_ms: int = 0,
    at_ms: int = 0,
    priority: int = 0,
    ttl_ms: int | None = None,
    dedup_ms: int | None = None,
    backoff_ms: int | None = None,
    backoff_max_ms: int | None = None,
    origin: Result | None = None,
) -> Result | None:
    """Those of a put's record, from its arguments and the queue's settings. `origin` holds rare facts."""
    options: Result = {}
    if queue.configured:
        settings = queue.settings
        ttl_ms = settings.ttl_ms if ttl_ms is None else ttl_ms
        dedup_ms = settings.dedup_ms if dedup_ms is None else dedup_ms
        keep_ms = settings.keep_ms if keep_ms is None else keep_ms
    if delay_ms or at_ms:
        options["due_at"] = at_ms or engine.wall + delay_ms
    if priority:
        options["priority"] = priority
    if ttl_ms:
        options["ttl_ms"] = ttl_ms
    if keep_ms:
        options["keep_ms"] = keep_ms
    if max_attempts is not None or backoff_ms is not None or backoff_max_ms is not None:
        given = zip(OVERRIDES, (max_attempts, backoff_ms, backoff_max_ms), strict=True)
        options["rare"] = {name: value for name, value in given if value is not None}
    if origin:
        options["rare"] = options.get("rare", {}) | origin
    if group:
        options["group"] = group
    if tenant:
        options["tenant"] = tenant
    if key:
        options["key"] = key
        if dedup_ms:
            options["dedup_until"] = engine.wall + dedup_ms
    return options or None


def _replace(
    engine: Engine,
    queue: Queue,
    owner: int,
    contents: Contents,
    headers: Headers,
    options: Result,
    max_delay_ms: int | None,
    joining: Joining | None,
) -> Result:
    engine.settled_queue(queue.name)
    found, id_, wall = queue.find(owner), engine.state.next_id, engine.wall
    old = found.run if found and found.state != LEASED else None
    follows = found is not None and (old is None or old.place == AFTER_LEASE)
    is_unbroken = old is not None and not old.attempt and not old.fact(DELIVERED)
    _join_series(
        options, (old.fact(SERIES_AT) or old.ready_at) if old and is_unbroken else wall, max_delay_ms
    )
    _check_capacity(queue, 1, contents.size, old)
    _reserve(engine, contents, headers, by_turns=False)
    if joining:
        joining.join(1, options)
    stored = engine.batch.add_parcel((queue.name, id_, wall, headers), contents)
    replaced = old.id if old else None
    engine.emit_large(("replace", queue.name, id_, wall, stored, options, replaced, follows), 1)
    return {"ids": [id_]} | ({"replaced": replaced} if old else {})


def _join_series(options: Result, began_at: int, max_delay_ms: int | None) -> None:
    options["rare"] = options.get("rare", {}) | {SERIES_AT: began_at}
    if max_delay_ms is not None and "due_at" in options:
        options["due_at"] = min(options["due_at"], began_at + max_delay_ms)


def insert(engine: Engine, queue: str, offset: int, body: Body, headers: Headers = None) -> Result:
    target = engine.settled_queue(queue)
    if target is None or (displaced := next(ready_from(target, offset), None)) is None:
        return _put(engine, queue, body, headers=headers)
    place, *sub_place = _just_before(target, displaced, engine.state.next_id)
    options = {"place": place, "tie": tuple(sub_place), "priority": displaced.priority}
    options |= target.inherited_options
    return _store(engine, target, _checked(engine, contents_of([body])), headers, options)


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
    queue: Queue,
    contents: Contents,
    headers: Headers,
    options: Result | None,
    joining: Joining | None = None,
) -> Result:
    limit, first = make_room(engine, queue, contents, headers, options), engine.state.next_id
    if joining and options:
        joining.join(len(contents.sizes), options)
    engine.store(queue.name, contents, headers, options, limit)
    return {"ids": list(range(first, first + len(contents.sizes)))}


def make_room(
    engine: Engine, queue: Queue, contents: Contents, headers: Headers, options: Result | None
) -> int:
    """In the queue and on disk, or else refuse. Return the size of the parcels to make."""
    engine.check_if_new(queue.name)
    if queue.configured:
        _check_capacity(queue, len(contents.sizes), contents.size)
    return _reserve(engine, contents, headers, by_turns=bool(options and "tenant" in options))


def _reserve(engine: Engine, contents: Contents, headers: Headers, by_turns: bool) -> int:
    """Return the size of the parcels to make."""
    size, limit = _layout(engine, contents, headers, by_turns)
    engine.require_room(size)
    return limit


def has_room_in_each(engine: Engine, queues: Collection[Queue], args: Result) -> bool:
    """Whether a put with these arguments is sure to be refused by none of them, or else by the first."""
    if "messages" in args or args.get("replace"):
        return False
    contents = args["bodies"] if "bodies" in args else contents_of([args["body"]])
    if any(exceeded_limit(queue, len(contents.sizes), contents.size) for queue in queues if queue.configured):
        return False
    size, _ = _layout(engine, contents, args.get("headers"), by_turns="tenant" in args)
    return engine.room.reserve(len(queues) * size, 0)


def _layout(engine: Engine, contents: Contents, headers: Headers, by_turns: bool) -> tuple[int, int]:
    """The most that the parcels of a put take together, and the size to make each.

    Those of many tenants are each read for one message at a time, and so must fit the cache together.
    """
    count, limit = len(contents.sizes), engine.tuning.parcel_bytes
    stored = contents.size + count * BYTES_PER_BODY
    label = PARCEL_OVERHEAD + (sum([4 * len(k + v) + 6 for k, v in headers.items()]) if headers else 0)
    if by_turns:
        limit = min(limit, max(limit // 8, 2 * label))
    return stored + min(count, 1 + 2 * stored // limit) * label, limit


def _check_capacity(queue: Queue, count: int, size: int, replaced: Run | None = None) -> None:
    if name := exceeded_limit(queue, count, size, replaced):
        why = f"queue {queue.name!r} is at its {name} of {getattr(queue.settings, name)}"
        raise Refusal("queue_full", f"{why}; drain it or raise that")


def exceeded_limit(queue: Queue, count: int, size: int, replaced: Run | None = None) -> str | None:
    """A message has the room of the one that it replaces, even in a queue that is over its limits."""
    settings = queue.settings
    for name, limit, used, more in (
        ("max_messages", settings.max_messages, queue.count, count - (replaced.n if replaced else 0)),
        ("max_bytes", settings.max_bytes, queue.size, size - (replaced.size if replaced else 0)),
    ):
        if 0 < limit < used + more and (more > 0 or not replaced):
            return name
    return None
