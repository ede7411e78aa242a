"""Operations that deliver messages and settle leases."""

import math
from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

from qd.engine.commands import timers
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run, Span, spans_of
from qd.errors import NoRoom, NotYet, Refusal
from qd.records.position import Ref
from qd.records.schema import BLOCKED, TO_DEAD
from qd.settings.config import Settings

_ERROR_BYTES = 4096
_ERROR_BYTES_IN_ROW = 32
"""A longer error lies on disk."""
_BYTES_AROUND_ERROR = 32
NO_ROOM_FOR_ERROR = "(not kept: disk full)"
# Upper bounds on what a reply takes beside bodies, headers and errors.
_REPLY_BYTES = 1024
_MESSAGE_BYTES = 128
_OPTION_BYTES = 64
# What the parcels of one take may hold beside its own bodies.
_MOST_UNWANTED_BYTES = 32 << 20
_FEW_RUNS = 128
_MOST_HEADS = 500
_FEW_BLOCKED = 16_384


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
            overhead += _OPTION_BYTES + len(f"{run.group}{run.key}".encode()) + run.error_bytes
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
    engine: Engine, name: str, most: int, lease_ms: int | None, holder: str | None, transient: bool
) -> Fetch | None:
    """Lease up to `most` messages to `holder`; with no holder, pop them."""
    state = engine.state
    queue = state.queues.get(name)
    if queue is None or queue.settings.paused:
        return None
    if queue.expiring.pages:
        timers.expire_before_delivery(engine, queue)
    if queue.detached and queue.is_reordering and not _front_is_settled(queue):
        raise NotYet
    if queue.settings.rate_per_s:
        most = min(most, _allowance(queue, state.now))
    if not queue.ready.pages or not most:
        return None
    if most > 1 and holder is not None:
        most = engine.room.grant_rows(min(most, queue.ready.count)) or 1
    runs = fitting(engine, _next_up(queue), most)
    if len(runs) > _FEW_RUNS and holder is not None:
        runs = _soon_read(runs)
    if len(runs) > _MOST_HEADS and queue.tables[BLOCKED].row_count > _FEW_BLOCKED:
        runs = _soon_settled(runs)
    spans = [run.span for run in runs]
    if queue.settings.rate_per_s:
        queue.allowance -= sum([n for _, n in spans])
    if holder is None:
        engine.emit_large(("pop", name, spans), sum([run.indexed for run in runs]))
        return Fetch({"queue": name}, name, runs, True, True)
    lease, lease_ms = state.next_lease, lease_ms or queue.settings.lease_ms
    engine.emit_large(("take", name, spans, lease, lease_ms, holder, transient), len(runs) - 1)
    return Fetch({"queue": name, "lease": lease, "lease_ms": lease_ms}, name, runs, True)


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


def _front_is_settled(queue: Queue) -> bool:
    return bool(queue.ready.pages) and queue.ready.firsts[0][0] < queue.first_unsettled_place


def _next_up(queue: Queue) -> Iterator[Run]:
    first = queue.ready.first()
    if first.deliver_alone:
        yield first.split(1)[0]
        return
    yield first
    unsettled, rest = queue.first_unsettled_place, queue.ready.starting_at()
    next(rest)
    for run in rest:
        if run.deliver_alone or run.place >= unsettled:
            return
        yield run


def _allowance(queue: Queue, now: int) -> int:
    rate = queue.settings.rate_per_s
    queue.allowance = min(rate, queue.allowance + (now - queue.allowance_at) * rate / 1000)
    queue.allowance_at = now
    return int(queue.allowance + 1e-9)


def throttled_until(engine: Engine, name: str) -> int | None:
    """When the queue's rate next allows a delivery, if that is all that holds one back."""
    queue = engine.state.queues.get(name)
    if queue is None or not queue.settings.rate_per_s or queue.settings.paused or not queue.ready.pages:
        return None
    return engine.state.now + max(1, math.ceil((1 - queue.allowance) * 1000 / queue.settings.rate_per_s))


def ack(engine: Engine, lease: int, ids: Sequence[int] | None = None) -> Result:
    return _settle(engine, "ack", lease, ids)


def release(engine: Engine, lease: int, ids: Sequence[int] | None = None) -> Result:
    return _settle(engine, "release", lease, ids)


def _settle(engine: Engine, kind: str, lease: int, ids: Sequence[int] | None) -> Result:
    _, spans, runs = _named(engine, lease, ids)
    count = runs[0].n if len(runs) == 1 else sum([run.n for run in runs])
    if count:
        engine.emit_large((kind, lease, spans), sum([run.indexed for run in runs]))
    return {"count": count}


def nack(
    engine: Engine,
    lease: int,
    ids: Sequence[int] | None = None,
    delay_ms: int | None = None,
    error: str | None = None,
    dead: bool = False,
) -> Result:
    held, _, runs = _named(engine, lease, ids)
    settings = engine.state.queues[held.queue].settings
    fates = []
    for run in runs:
        if dead or 0 < settings.max_attempts <= run.attempt + 1:
            fates.append((run.id, run.n, TO_DEAD))
        else:
            wait_ms = _backoff_ms(settings, run, lease) if delay_ms is None else delay_ms
            fates.append((run.id, run.n, engine.wall + wait_ms))
    count = sum([run.n for run in runs])
    if count:
        kept = error and _error_to_keep(engine, error, len(fates))
        engine.emit_large(("nack", lease, engine.wall, kept, fates), len(fates), count)
    return {"count": count}


def _error_to_keep(engine: Engine, error: str, rows: int) -> str | Ref:
    """A full disk gives up the text, since the messages can be settled without it."""
    raw = error[:_ERROR_BYTES].encode()[:_ERROR_BYTES]
    if not engine.room.reserve(len(raw) + _BYTES_AROUND_ERROR, rows * min(len(raw), _ERROR_BYTES_IN_ROW)):
        return NO_ROOM_FOR_ERROR
    text = raw.decode(errors="ignore")
    return text if len(raw) <= _ERROR_BYTES_IN_ROW else engine.batch.add_error(text)


def _backoff_ms(settings: Settings, run: Run, lease: int) -> int:
    full = min(settings.backoff_ms << min(run.attempt, 64), settings.backoff_max_ms)
    jitter = crc32(b"%d %d" % (run.id, lease))
    return full - (full * jitter >> 34)


def extend(engine: Engine, lease: int, lease_ms: int) -> Result:
    _named(engine, lease, None)
    engine.emit("extend", lease, lease_ms)
    return {"lease_ms": lease_ms}


def _named(engine: Engine, id_: int, ids: Sequence[int] | None) -> tuple[Lease, list[Span] | None, list[Run]]:
    lease = engine.live_lease(id_)
    if lease is None:
        raise Refusal("lease_lost", f"lease {id_} has run out or is settled; leave its messages to others")
    if ids is None:
        return lease, None, lease.runs
    spans = [(ids[0], 1)] if len(ids) == 1 else spans_of(sorted(set(ids)))
    if len(lease.runs) == 1 and spans == [lease.runs[0].span]:
        return lease, None, lease.runs
    runs = lease.parts(spans)
    if runs is None:
        stray = next(other for other in ids if lease.run_with(other) is None)
        raise Refusal("lease_lost", f"lease {id_} does not hold message {stray}; nothing was settled")
    return lease, None if runs == lease.runs else spans, runs
