"""Operations that change nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import islice, takewhile
from operator import itemgetter
from typing import Any

from qd.engine.commands.consuming import fitting
from qd.engine.commands.control import describe, locate
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.order import ready_from
from qd.engine.state.placement import Found
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import ID_LIMIT, Run, RunTable, bytes_of
from qd.errors import Refusal
from qd.records.parcel import as_text
from qd.records.schema import (
    BLOCKED,
    DEAD,
    DELAYED,
    DONE,
    LEASED,
    OUTCOME,
    READY,
    SHOWN_AS_READY,
    STATE_OF_TABLE,
    STATES,
    TENANTED,
    WAITING,
)

STATE_NAMES = ("ready", "delayed", "leased", "dead", "done", "waiting")
"""What a request may ask for."""
MATCHED_IN_ROW = ("group", "key", "tenant")

_SCAN_ROWS = 2000
_SCAN_ERROR_BYTES = 1 << 20
# A state, a holder, a deadline, a place in a group and an outline.
_NOTE_BYTES = 448
_BYTES_AROUND_FAILURES = 640
_INSERTED_LOOKAHEAD = 64
_DEATHS_OF_KEY = 100
_NO_QUEUE: Result = {
    **dict.fromkeys(("ready", "blocked", "delayed", "leased", "dead", "bytes", "oldest_ready_ms"), 0),
    **dict.fromkeys(("done", "done_bytes", "tenants", "tenants_paused", "tenants_on_hold", "stopped"), 0),
    **dict.fromkeys(("schedules", "schedules_paused", "schedule_late_ms", "schedule_skipped_total"), 0),
    **dict.fromkeys(("subscriptions", "publish_skipped_total", "pending"), 0),
    **dict.fromkeys(("put_total", "done_total", "expired_total", "dead_total"), 0),
    **dict.fromkeys(("nacked_total", "lease_expired_total"), 0),
}


def peek(engine: Engine, queue: str, state: str = "ready", offset: int = 0, max: int = 1) -> Result | Fetch:
    source = engine.settled_queue(queue)
    if source is None:
        return {"messages": []}
    if state == "leased":
        found = (Found(LEASED, run, lease) for lease, run in source.leased.from_offset(offset))
        return _show(engine, queue, found, max, {})
    if state == "done":
        found = (Found(DONE, run) for run in source.table_of(DONE).last_first(offset))
        return _show(engine, queue, found, max, {})
    table = source.tables[STATE_OF_TABLE[state]]
    runs = ready_from(source, offset) if state == "ready" else table.from_offset(offset)
    return Fetch({}, queue, fitting(engine, runs, max))


def look_up(engine: Engine, name: str, id_: int | None, key: str | None = None) -> Found:
    """The one message that a `get` names."""
    if located := locate(engine, name, id_, key):
        return located[1].only(located[0])
    if key and (queue := engine.state.queues.get(name)) and (ended := _last_kept_with(queue, key)):
        return ended
    raise Refusal("not_found", f"{describe(name, id_, key)} is gone or never existed")


def _last_kept_with(queue: Queue, key: str) -> Found | None:
    """Among those that have ended."""
    done = queue.history.last_put_with(key) if queue.history else None
    ended, place = [Found(DONE, done)] if done else [], ID_LIMIT
    for _ in range(_DEATHS_OF_KEY if queue.has_kept_messages else 0):
        if not (row := queue.dead_keys.before((key, place))) or row[0] != key:
            break
        _, place, id_ = row
        if (dead := queue.find(id_)) and dead.run.keep_ms:
            ended.append(dead)
    return max(ended, key=lambda found: found.run.id, default=None)


def has_ended(engine: Engine, name: str, id_: int) -> bool:
    queue = engine.state.queues.get(name)
    found = queue.find(id_) if queue else None
    return found is None or found.state == DEAD


def get(engine: Engine, name: str, found: Found, bodies: bool = True) -> Fetch:
    """`found` is from `look_up`."""
    run, result = found.run, {"state": STATES[found.state].shown_as}
    failure_bytes = run.failure_bytes + _BYTES_AROUND_FAILURES if run.keep_ms else 0
    shown = found if bodies else found._replace(run=run.replace(result=None))
    fetch = _show(engine, name, [shown], 1, result, bodies=bodies, extra_bytes=failure_bytes)
    fetch.single = True
    if fetch.notes and not bodies:
        fetch.notes[0] |= outline_of(found.state, run)
    return fetch


def outline_of(state: int, run: Run) -> Result:
    """What is added to a single message that is shown without its body and its result."""
    outline = {"size": run.size} | ({"result_size": run.result_bytes} if run.result else {})
    return outline | ({"died_at_ms": died_at(run)} if state == DEAD else {})


def _show(
    engine: Engine,
    name: str,
    found: Iterable[Found],
    most: int,
    result: Result,
    with_state: bool = False,
    bodies: bool = True,
    extra_bytes: int = 0,
    group_places: bool = False,
) -> Fetch:
    notes: list[Result] = []

    def runs() -> Iterator[Run]:
        for each in found:
            notes.append(note_of(engine, each, with_state))
            if group_places and each.run.group:
                notes[-1] |= _place_in_group(engine.state.queues[name], each, engine.wall)
            yield each.run

    shown = fitting(engine, runs(), most, _NOTE_BYTES + extra_bytes, bodies)
    return Fetch(result, name, shown, notes=notes, bodies=bodies)


def note_of(engine: Engine, found: Found, with_state: bool) -> Result:
    """The fields that its messages have by their state."""
    state, run, lease = found
    note: Result = {"state": STATES[state].shown_as} if with_state else {}
    if state == DONE:
        note["outcome"] = run.fact(OUTCOME)
    elif lease:
        note |= {"holder": lease.holder, "deadline_at_ms": engine.deadline_of(lease)}
        note["attempt"] = run.attempt + 1
    return note


def _place_in_group(queue: Queue, found: Found, wall: int) -> Result:
    """Ids do not tell a group's order: a delayed or redriven message joins it late."""
    state, run, lease = found
    if state != BLOCKED and queue.group_heads.find(run.group, run.id):
        return {"group_place": 0}
    has_joined = state == BLOCKED or (lease and lease.is_outgoing and run.due_at <= wall)
    return {"group_place": run.arrival} if has_joined else {}


def died_at(run: Run) -> int:
    """Older formats did not store it for every dead letter. Then it is the last time that the row knows."""
    return run.ended_at or max(run.ready_at, run.due_at)


def scan(
    engine: Engine,
    queue: str,
    state: str | None = None,
    match: dict[str, Any] | None = None,
    cursor: int = 0,
    max: int = 100,
    bodies: bool = False,
    group_places: bool = False,
) -> Result | Fetch:
    source = engine.settled_queue(queue)
    if source is None:
        return {"messages": [], "cursor": None}
    match = match or {}
    marks: list[int] = []
    stopped_at: int | None = None

    def matching() -> Iterator[Found]:
        nonlocal stopped_at
        error_bytes = 0
        for seen, (mark, found) in enumerate(walk(source, state, cursor)):
            if (seen >= _SCAN_ROWS or (error_bytes > _SCAN_ERROR_BYTES and seen >= max)) and mark > cursor:
                stopped_at = mark
                return
            if found and may_match(found.run, match):
                marks.append(mark)
                error_bytes += bytes_of(found.run.error) if "error" in match else 0
                yield found
        marks.append(ID_LIMIT)

    most = engine.limits.messages if "error" in match else max
    fetch = _show(
        engine, queue, matching(), most, {}, with_state=True, bodies=bodies, group_places=group_places
    )
    if stopped_at is None and marks[-1] != ID_LIMIT:
        last = len(fetch.runs) - 1
        stopped_at = marks[last] + fetch.runs[last].n
    fetch.result["cursor"] = stopped_at
    fetch.headers = match.get("headers")
    if "error" in match:
        fetch.narrow = lambda: _keep_first_matches(fetch, match, marks, max)
    return fetch


def may_match(run: Run, match: dict[str, Any]) -> bool:
    """An error that lies on disk may."""
    error = run.error
    if "error" in match and not isinstance(error, tuple) and (error is None or match["error"] not in error):
        return False
    return all(getattr(run, name) == match[name] for name in MATCHED_IN_ROW if name in match)


def _keep_first_matches(fetch: Fetch, match: dict[str, Any], marks: list[int], most: int) -> None:
    candidates = zip(fetch.runs, fetch.notes or (), marks, strict=False)
    fetch.runs, fetch.notes, fetch.narrow = [], [], None
    for run, note, mark in candidates:
        if not isinstance(run.error, tuple) or match["error"] in as_text(fetch.attachments[run.error]):
            fetch.runs.append(run := run.carve(run.id, most)[0])
            fetch.notes.append(note)
            if not (most := most - run.n):
                fetch.result["cursor"] = mark + run.n
                return


def walk(queue: Queue, state: str | None, cursor: int) -> Iterator[tuple[int, Found | None]]:
    """Rows from `cursor` on, each after the cursor that leads to it.

    Dead letters go in the order of death. Anything else goes by id, which no change of state alters. A row
    that shows no message in `state` still counts as work, so it yields None.
    """
    if state == "dead":
        return ((run.place, Found(DEAD, run)) for run in queue.tables[DEAD].from_place(cursor))
    if state == "done":
        return ((it.id, Found(DONE, it)) for it in (queue.history.from_id(cursor) if queue.history else ()))
    return _by_id(queue, cursor, state)


def _by_id(queue: Queue, cursor: int, state: str | None) -> Iterator[tuple[int, Found | None]]:
    wanted = {number for number, it in STATES.items() if state in (None, it.shown_as)}
    if (first := queue.find(cursor)) and first.run.id < cursor and first.state in wanted:
        yield cursor, first._replace(run=first.carve(cursor, ID_LIMIT)[0])
        cursor = first.run.id + first.run.n
    sources: list[Iterator[tuple[int, Found | None]]] = []
    if state in (None, "ready"):
        plain = queue.ready.starting_at((cursor,))
        sources.append((run.place, None if run.indexed else Found(READY, run)) for run in plain)
        tenanted = queue.tenanted.starting_at((cursor,))
        sources.append((run.place, Found(TENANTED, run) if run.is_single_at_id else None) for run in tenanted)
    if any(queue.tables[it].pages for it in wanted - {LEASED, DONE}):
        located = queue.locations.starting_at((cursor,))
        sources.append(
            (row[0], _in_state(queue.find(row[0]), wanted) if row[2] in wanted else None) for row in located
        )
    if state in (None, "leased"):
        sources.append((run.id, Found(LEASED, run, lease)) for lease, run in queue.leased.from_id(cursor))
    # The cursor must never point into a run that was already shown.
    shown_to = cursor
    for mark, found in merge(*sources, key=itemgetter(0)):
        yield max(mark, shown_to), found
        if found:
            shown_to = mark + found.run.n


def _in_state(found: Found | None, wanted: set[int]) -> Found | None:
    return found if found and found.state in wanted else None


def stats_of(engine: Engine, name: str) -> Result:
    queue = engine.state.queues.get(name)
    if queue is None:
        return _NO_QUEUE | {"paused": engine.settings_of(name).paused}
    blocked, delayed, dead = (queue.tables[it] for it in (BLOCKED, DELAYED, DEAD))
    ready, tenants, schedules = [queue.tables[it] for it in SHOWN_AS_READY], queue.tenants, queue.schedules
    oldest = min([_oldest(table, engine.wall) for table in ready])
    return {
        "ready": sum([table.count for table in ready]) + queue.redriving,
        "blocked": blocked.count,
        "stopped": min(tenants.stopped, queue.tenanted.count) if tenants else 0,
        "delayed": delayed.count,
        "leased": queue.leased.count,
        "dead": dead.count,
        "pending": queue.tables[WAITING].count,
        "done": queue.history.runs.count if queue.history else 0,
        "bytes": queue.size,
        "done_bytes": queue.history.size if queue.history else 0,
        "oldest_ready_ms": engine.wall - oldest,
        "put_total": queue.put_total,
        "done_total": queue.done_total,
        "expired_total": queue.expired_total,
        "dead_total": queue.dead_total,
        "nacked_total": queue.nacked_total,
        "lease_expired_total": queue.lease_expired_total,
        "tenants": len(tenants.by_name) if tenants else 0,
        "tenants_paused": tenants.paused if tenants else 0,
        "tenants_on_hold": tenants.on_hold if tenants else 0,
        "schedules": schedules.count if schedules else 0,
        "schedules_paused": schedules.paused if schedules else 0,
        "schedule_late_ms": max(0, engine.wall - (schedules.earliest or engine.wall)) if schedules else 0,
        "schedule_skipped_total": queue.schedule_skipped_total,
        "subscriptions": queue.subscriptions.count if queue.subscriptions else 0,
        "publish_skipped_total": queue.publish_skipped_total,
        "paused": queue.settings.paused,
    }


def _oldest(table: RunTable, oldest: int) -> int:
    """Each priority is in the order of arrival, but for inserted messages."""
    key: tuple[int, ...] = ()
    while table.pages and (run := table.at_or_after(key)):
        oldest = min(oldest, run.ready_at)
        if run.sub_place:
            oldest = min(oldest, *[it.ready_at for it in islice(table.starting_at(key), _INSERTED_LOOKAHEAD)])
        if not run.priority:
            break
        key = ((1 - run.priority) * ID_LIMIT,)
    return oldest


def add_stats(total: Result, more: Result) -> Result:
    longest = {name: max(total[name], more[name]) for name in ("oldest_ready_ms", "schedule_late_ms")}
    return {name: total[name] + more[name] for name in _NO_QUEUE} | longest


def no_stats() -> Result:
    return dict(_NO_QUEUE)


def names(engine: Engine, prefix: str = "", after: str = "") -> Iterator[str]:
    state = engine.state
    if state.sorted_names is None:
        state.sorted_names = sorted(state.queues)
    known = state.sorted_names
    start = max(bisect_left(known, prefix), bisect_right(known, after))
    return takewhile(lambda name: name.startswith(prefix), islice(known, start, None))
