"""Operations that deliver messages and settle leases."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from zlib import crc32

from qd.engine.commands import rotation, timers
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.footprint import split_bytes
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run, Span, spans_of
from qd.errors import NoRoom, NotYet, Refusal
from qd.records.parcel import ATTACHMENT_OVERHEAD, Body, bytes_of_body
from qd.records.position import Ref
from qd.records.schema import BLOCKED, TO_DEAD, Record, Text

ERROR_BYTES = 4096
_TEXT_BYTES_IN_ROW = 32
"""A longer error or progress is an attachment."""
NO_ROOM_FOR_ERROR = "(not kept: disk full)"
# Upper bounds on what a reply takes beside bodies, headers and texts.
_REPLY_BYTES = 1024
_MESSAGE_BYTES = 128
_OPTION_BYTES = 72
_STORY_BYTES = 224
# What the parcels of one take may hold beside its own bodies.
_MOST_UNWANTED_BYTES = 32 << 20
_FEW_RUNS = 128
_MOST_HEADS = 500
_MOST_TURNS = 1000
_FEW_WAITING = 16_384
"""With more rows than this waiting, a take meets cold pages, and is cut short by the two limits above."""
_SHORT_REDRIVE = 2048


def fitting(
    engine: Engine, runs: Iterable[Run], most: int, extra_bytes: int = 0, bodies: bool = True
) -> list[Run]:
    """The first messages of `runs` that one reply can hold. The very first always goes.

    Raises NoRoom if that reply must wait.
    """
    chosen: list[Run] = []
    room = capacity = engine.limits.frame - _REPLY_BYTES
    for run in runs:
        if run.n > most:
            run = run.split(most)[0]
        overhead = run.label_bytes + _MESSAGE_BYTES + extra_bytes
        if run.indexed:
            overhead += _OPTION_BYTES + len(f"{run.group}{run.key}{run.tenant}{run.flow}".encode())
            overhead += run.text_bytes
            overhead += _STORY_BYTES if run.keep_ms or run.rare else 0
        if (size := run.size + run.n * overhead) > room:
            if n := min(run.n, max(room // (run.largest + overhead), 0 if chosen else 1)):
                chosen.append(run.split(n)[0])
                room -= chosen[-1].size + n * overhead
            break
        chosen.append(run)
        room -= size
        most -= run.n
        if not most:
            break
    if (size := capacity - room) > engine.reply_room:
        size -= 0 if bodies else sum([run.size for run in chosen])
        if size > engine.reply_room:
            raise NoRoom(size)
    return chosen


def deliver(
    engine: Engine,
    name: str,
    most: int,
    lease_ms: int | None,
    holder: str | None,
    transient: bool,
    waits: bool,
) -> Fetch | None:
    """Lease up to `most` messages to `holder`; with no holder, pop them. If it `waits`, it will be back."""
    state = engine.state
    queue = state.queues.get(name)
    if queue is None or queue.settings.paused:
        return None
    if queue.has_members and state.flows.has_work:
        _cancel_front(engine, queue)
    is_settled = not (queue.expiring.pages or queue.detached) or _settle_front(engine, queue)
    if not queue.is_plain:
        most = min(most, _allowance(engine, queue, needs_slots=holder is not None))
    if not most:
        return None
    first = _first_up(engine, queue) if is_settled else next(_unaffected(engine, queue, False), None)
    if first is None:
        if is_settled or waits:
            return None
        raise NotYet
    if most > 1 and holder is not None:
        wanted = min(most, queue.ready.count + queue.tenanted.count)
        most = engine.room.grant_rows(wanted, split_bytes(queue)) or 1
    if most == 1 or first.deliver_alone:
        runs = fitting(engine, (first,), 1)
    else:
        order = (_next_up if is_settled else _unaffected)(engine, queue, holder is not None)
        most_runs = _MOST_TURNS if queue.tenanted.row_count > _FEW_WAITING else None
        runs = fitting(engine, islice(takewhile(lambda run: not run.deliver_alone, order), most_runs), most)
    if queue.has_members and not (runs := list(takewhile(partial(_is_wanted, engine), runs))):
        if waits:
            return None
        raise NotYet
    if len(runs) > _FEW_RUNS and holder is not None:
        runs = _soon_read(runs)
    if len(runs) > _MOST_HEADS and queue.tables[BLOCKED].row_count > _FEW_WAITING:
        runs = _soon_settled(runs)
    spans, at = [run.span for run in runs], engine.wall
    runs = [run.taken(at) if run.indexed else run for run in runs]
    engine.log_rate_time(queue)
    turns = len(runs) if queue.tenants else 0
    if holder is None:
        engine.emit_large(("pop", name, spans, at), sum([run.indexed for run in runs]), turns)
        return Fetch({"queue": name}, name, runs, True, True)
    lease, lease_ms = state.next_lease, lease_ms or queue.settings.lease_ms
    engine.emit_large(("take", name, spans, lease, lease_ms, holder, transient, at), len(runs) - 1, turns)
    return Fetch({"queue": name, "lease": lease, "lease_ms": lease_ms}, name, runs, True)


def _is_wanted(engine: Engine, run: Run) -> bool:
    """False for a member that a `cancel_flow` has yet to come to."""
    flows = engine.state.flows
    return not (run.flow and flows.has_work and flows.is_cancelled(run.flow))


def _cancel_front(engine: Engine, queue: Queue) -> None:
    """So that what lies behind a few members of a cancelled flow need not wait for all the rest of it."""
    for _ in range(_FEW_RUNS):
        if (run := _first_up(engine, queue)) is None or _is_wanted(engine, run):
            return
        engine.emit_large(("remove", queue.name, [run.span], engine.wall), 1)


def _soon_read(runs: list[Run]) -> list[Run]:
    """A lease runs while its parcels are read, so a take ends before it needs too many."""
    positions: set[int] = set()
    unwanted_bytes = 0
    for index, run in enumerate(runs):
        if unwanted_bytes > _MOST_UNWANTED_BYTES:
            return runs[:index]
        if run.position not in positions:
            positions.add(run.position)
            unwanted_bytes += run.length
        unwanted_bytes -= run.size
    return runs


def _soon_settled(runs: list[Run]) -> list[Run]:
    """Ending a group's head looks up its successor in cold pages, and one ack ends all of a lease."""
    heads = [index for index, run in enumerate(runs) if run.group]
    return runs[: heads[_MOST_HEADS]] if len(heads) > _MOST_HEADS else runs


def _settle_front(engine: Engine, queue: Queue) -> bool:
    """Whether the next messages are sure to be the right ones, though expiry or tidying may have work left.

    If not, it raises NotYet, unless that work is long and tenants that have no part in it may go ahead.
    """
    has_expired_all = not queue.expiring.pages or timers.expire_before_delivery(engine, queue)
    unsettled = queue.first_unsettled_place
    # Any tenant may yet turn out to be next.
    front = queue.ready.firsts[0][0] if queue.ready.pages and not queue.has_tenants else math.inf
    is_in_order = unsettled == math.inf or front < unsettled
    if has_expired_all and is_in_order:
        return True
    if not queue.has_tenants or not (is_in_order or queue.redriving > _SHORT_REDRIVE):
        raise NotYet
    return False


def _unaffected(engine: Engine, queue: Queue, needs_slots: bool) -> Iterator[Run]:
    """In turn, what has not expired and has nothing ahead of it that a redrive has yet to bring back."""
    tenants, unsettled = queue.ensure_tenants(), queue.first_unsettled_place

    def must_wait(run: Run) -> bool:
        if 0 < run.expires_at <= engine.wall and not run.attempt:
            return True
        return run.place >= unsettled and bool(run.group or not run.tenant or tenants.ensure(run.tenant).dead)

    return rotation.in_turn(engine, queue, tenants, needs_slots, must_wait)


def _first_up(engine: Engine, queue: Queue) -> Run | None:
    if queue.tenants and queue.tenanted.pages:
        return rotation.first_in_turn(engine, queue, queue.tenants)
    return queue.ready.first() if queue.ready.pages else None


def _next_up(engine: Engine, queue: Queue, needs_slots: bool) -> Iterator[Run]:
    if queue.tenants and queue.tenanted.pages:
        return rotation.in_turn(engine, queue, queue.tenants, needs_slots)
    unsettled = queue.first_unsettled_place
    return takewhile(lambda run: run.place < unsettled, queue.ready.starting_at())


def likely_next(engine: Engine, queue: Queue, just_served: str | None) -> Iterator[Run]:
    """To read ahead. The tenant just served may be waiting for its slot, but will be back."""
    with suppress(NotYet):
        yield from _next_up(engine, queue, needs_slots=False)
    if just_served and queue.tenants:
        yield from rotation.lane_of(queue, queue.tenants, just_served)


def _allowance(engine: Engine, queue: Queue, needs_slots: bool) -> int:
    """How many messages the queue's own limits let go now."""
    settings, most = queue.settings, engine.limits.messages
    if 0 < settings.concurrency <= queue.leased.count:
        return 0
    if settings.concurrency and needs_slots:
        most = settings.concurrency - queue.leased.count
    if settings.rate_per_s:
        most = min(most, queue.bucket.allowance(settings.rate_per_s, queue.burst, engine.rate_time))
    return most


def throttled_until(engine: Engine, name: str) -> int | None:
    """When a rate next allows a delivery, if that may be all that holds one back."""
    queue = engine.state.queues.get(name)
    if queue is None or queue.settings.paused or 0 < queue.settings.concurrency <= queue.leased.count:
        return None
    if queue.has_deliverable and not _allowance(engine, queue, needs_slots=False):
        at = queue.bucket.allows_at(1, queue.settings.rate_per_s, queue.burst)
    elif queue.tenants and queue.tenanted.pages and queue.tenants.wakes.pages:
        at = queue.tenants.wakes.firsts[0][0]
    else:
        return None
    return engine.state.now + max(1, at - engine.rate_time)


def ack(
    engine: Engine,
    lease: int,
    ids: Sequence[int] | None = None,
    result: Body | None = None,
    more: bool = False,
) -> Result:
    _, spans, runs = _named(engine, lease, ids)
    stored = None if result is None else _result_to_keep(engine, runs, result)
    if more:
        _note_cut_short(engine, runs)
    return _settle(engine, ("ack", lease, spans, engine.wall, stored), runs)


def ack_with_results(engine: Engine, lease: int, ids: list[int], results: list[Body | None]) -> bool:
    """As an `atomic` of one `ack` for each id. False, with nothing done, if it might refuse one."""
    held, spans = engine.live_lease(lease), [(id_, 1) for id_ in ids]
    runs = held and len(set(ids)) == len(ids) and held.parts(spans)
    sizes = [bytes_of_body(result) for result in results if result is not None]
    if not runs or not sizes or max(sizes) > engine.limits.body:
        return False
    if not engine.room.reserve(sum(sizes) + len(sizes) * ATTACHMENT_OVERHEAD, 0):
        return False
    attach, at = engine.batch.add_attachment, engine.wall
    acks = [
        ("ack", lease, [span], at, attach(result) if run.keep_ms and result is not None else None)
        for span, run, result in zip(spans, runs, results, strict=True)
    ]
    engine.emit_large(("atomic", acks), sum([run.indexed for run in runs]))
    return True


def _note_cut_short(engine: Engine, runs: list[Run]) -> None:
    """They had members to add, which a cancelled flow does not take. So it must not pass for done."""
    for name in dict.fromkeys(run.flow for run in runs if run.flow):
        if (flow := engine.state.flows.look(name)) and flow.is_cancelled and not flow.expects_more:
            engine.emit("expect", name, True)


def _result_to_keep(engine: Engine, runs: list[Run], result: Body) -> Ref | None:
    if (count := sum([run.n for run in runs])) != 1:
        raise Refusal(
            "bad_request", f"a `result` needs an ack of exactly one message, and this names {count}"
        )
    size, is_kept = checked_result_bytes(engine, result), runs[0].keep_ms != 0
    engine.require_room(is_kept * (size + ATTACHMENT_OVERHEAD), "an ack without a `result` still works")
    return engine.batch.add_attachment(result) if is_kept else None


def checked_result_bytes(engine: Engine, result: Body) -> int:
    size, limit = bytes_of_body(result), engine.limits.body
    if size > limit:
        raise Refusal("too_large", f"a result of {size} bytes is over the limit of {limit}; send a reference")
    return size


def release(
    engine: Engine, lease: int, ids: Sequence[int] | None = None, delay_ms: int = 0, hold_tenant: bool = False
) -> Result:
    _, spans, runs = _named(engine, lease, ids)
    due_at = delay_ms and engine.wall + delay_ms
    return _settle(engine, ("release", lease, spans, engine.wall, due_at, hold_tenant), runs)


def _settle(engine: Engine, record: Record, runs: list[Run]) -> Result:
    count = runs[0].n if len(runs) == 1 else sum([run.n for run in runs])
    if count:
        engine.emit_large(record, sum([run.indexed for run in runs]))
    return {"count": count}


def progress(engine: Engine, lease: int, id: int, value: str) -> Result:
    _named(engine, lease, [id])
    engine.require_room(len(value.encode()) + ATTACHMENT_OVERHEAD, "the message can still be settled")
    engine.emit_large(("progress", lease, id, text_to_store(engine, value)), 1)
    return {}


def text_to_store(engine: Engine, text: str) -> Text:
    return text if len(text.encode()) <= _TEXT_BYTES_IN_ROW else engine.batch.add_attachment(text)


def nack(
    engine: Engine,
    lease: int,
    ids: Sequence[int] | None = None,
    delay_ms: int | None = None,
    error: str | None = None,
    dead: bool = False,
) -> Result:
    held, _, runs = _named(engine, lease, ids)
    queue = engine.state.queues[held.queue]
    fates = []
    for run in runs:
        if dead or 0 < queue.setting_for(run, "max_attempts") <= run.attempt + 1:
            fates.append((run.id, run.n, TO_DEAD))
        else:
            wait_ms = _backoff_ms(queue, run, lease) if delay_ms is None else delay_ms
            fates.append((run.id, run.n, engine.wall + wait_ms))
    count = sum([run.n for run in runs])
    if count:
        kept = _error_to_keep(engine, error, len(fates)) if error else None
        engine.emit_large(("nack", lease, engine.wall, kept, fates), len(fates), count)
    return {"count": count}


def _error_to_keep(engine: Engine, error: str, rows: int) -> Text:
    """A full disk gives up the text, since the messages can be settled without it."""
    size = len((error := clipped_error(error)).encode())
    if not engine.room.reserve(size + ATTACHMENT_OVERHEAD, rows * min(size, _TEXT_BYTES_IN_ROW)):
        return NO_ROOM_FOR_ERROR
    return text_to_store(engine, error)


def clipped_error(error: str) -> str:
    return error[:ERROR_BYTES].encode()[:ERROR_BYTES].decode(errors="ignore")


def _backoff_ms(queue: Queue, run: Run, lease: int) -> int:
    first, longest = queue.setting_for(run, "backoff_ms"), queue.setting_for(run, "backoff_max_ms")
    full = min(first << min(run.attempt, 64), longest)
    jitter = crc32(b"%d %d" % (run.id, lease))
    return full - (full * jitter >> 34)


def extend(engine: Engine, lease: int, lease_ms: int) -> Result:
    if _named(engine, lease, None)[0].is_outgoing:
        raise Refusal("bad_request", f"lease {lease} is an outgoing batch, which never runs out")
    engine.emit("extend", lease, lease_ms)
    return {"lease_ms": lease_ms}


def _named(engine: Engine, id_: int, ids: Sequence[int] | None) -> tuple[Lease, list[Span] | None, list[Run]]:
    lease = engine.live_lease(id_)
    if lease is None:
        raise Refusal("lease_lost", f"lease {id_} has run out or is settled; leave its messages to others")
    if ids is None:
        return lease, None, lease.runs
    if len(ids) == len(lease.runs) > 1 and list(ids) == [run.id for run in lease.runs if run.n == 1]:
        return lease, None, lease.runs
    spans = [(ids[0], 1)] if len(ids) == 1 else spans_of(sorted(set(ids)))
    if len(lease.runs) == 1 and spans == [lease.runs[0].span]:
        return lease, None, lease.runs
    runs = lease.parts(spans)
    if runs is None:
        stray = next(other for other in ids if lease.run_with(other) is None)
        raise Refusal("lease_lost", f"lease {id_} does not hold message {stray}; nothing was settled")
    return lease, None if runs == lease.runs else spans, runs
