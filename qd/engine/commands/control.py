"""Operations that change messages in place, or whole queues."""

from collections.abc import Sequence
from typing import Any

from qd.engine.commands import tenants
from qd.engine.commands.consuming import fitting
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.order import ready_from
from qd.engine.state.placement import Found
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import spans_of
from qd.errors import NotYet, Refusal
from qd.records.schema import DEAD, DELAYED, DELIVERED, DONE, LEASED, PURGED, SHOWN_AS_READY, STATES

# Taking messages out of the middle of a run leaves two.
_NO_ROOM_TO_SPLIT = "the disk is too full to split a batch; drain from the front, or free space"


def locate(engine: Engine, name: str, id_: int | None, key: str | None) -> tuple[int, Found] | None:
    """By id it finds a done message too, and by key only one that holds the key."""
    if (queue := engine.state.queues.get(name)) is None:
        return None
    if key is not None:
        id_ = queue.key_claimant(key, engine.wall)
    if id_ is None:
        return None
    found = queue.find_even_done(id_) if key is None else queue.find(id_)
    if found is None and queue.redriving and queue.location_of(id_):
        raise NotYet
    return (id_, found) if found else None


def describe(name: str, id_: int | None, key: str | None) -> str:
    return (
        f"message {id_} of queue {name!r}"
        if key is None
        else f"the message with key {key!r} of queue {name!r}"
    )


def cancel(
    engine: Engine,
    queue: str,
    id: int | None = None,
    key: str | None = None,
    force: bool = False,
    must: bool = False,
) -> Result:
    result: Result = {"cancelled": False, "state": None, "attempt": None, "delivered": False}
    why = "is gone or never existed"
    if located := locate(engine, queue, id, key):
        id_, (state, run, _) = located
        attempt = run.attempt + (state == LEASED)
        result.update(
            state=STATES[state].shown_as, attempt=attempt, delivered=attempt > 0 or run.fact(DELIVERED)
        )
        why = "is done" if state == DONE else "is leased; use force to cancel it all the same"
        if state != DONE and (force or state != LEASED):
            if state != LEASED and run.id < id_ < run.id + run.n - 1:
                engine.require_rows(engine.state.queues[queue], _NO_ROOM_TO_SPLIT)
            engine.emit("remove", queue, [(id_, 1)], engine.wall)
            result["cancelled"] = True
    if must and not result["cancelled"]:
        raise Refusal("not_found", f"{describe(queue, id, key)} {why}")
    return result


def reschedule(
    engine: Engine,
    queue: str,
    id: int | None = None,
    key: str | None = None,
    delay_ms: int | None = None,
    at_ms: int | None = None,
    priority: int | None = None,
) -> Result:
    if not (located := locate(engine, queue, id, key)):
        return {"rescheduled": False, "state": None}
    id_, (state, run, _) = located
    if run.group:
        engine.settled_queue(queue)  # What becomes of it depends on whether it is the head.
    due_at = at_ms if delay_ms is None else engine.wall + delay_ms
    if due_at is not None and due_at <= engine.wall and state != DELAYED:
        due_at = None  # It stays where it is.
    movable = state in (*SHOWN_AS_READY, DELAYED)
    if movable and (due_at is not None or priority not in (None, run.priority)):
        engine.emit("reschedule", queue, id_, due_at, engine.wall, priority)
    return {"rescheduled": movable, "state": STATES[state].shown_as}


def remove(engine: Engine, queue: str, offset: int, max: int = 1) -> Result | Fetch:
    source = engine.settled_queue(queue)
    if source is None or not (runs := fitting(engine, ready_from(source, offset), max)):
        return {"messages": []}
    if offset and any(table.row_count < table.count for table in (source.ready, source.tenanted)):
        engine.require_rows(source, _NO_ROOM_TO_SPLIT)
    engine.emit_large(("remove", queue, [run.span for run in runs], engine.wall), len(runs))
    return Fetch({}, queue, runs, removed=True)


def purge(engine: Engine, queue: str, state: str, ids: Sequence[int] | None = None) -> Result:
    target = engine.settled_queue(queue)
    if target and ids is not None:
        return _purge_ids(engine, target, PURGED[state], ids)
    count = sum([target.table_of(table).count for table in PURGED[state]]) if target else 0
    if count:
        engine.emit("purge", queue, state)
        _tidy_a_little(engine, queue)
    return {"count": count}


def _purge_ids(engine: Engine, queue: Queue, states: Sequence[int], ids: Sequence[int]) -> Result:
    spans, splits = [], 0
    for first, n in spans_of(sorted(set(ids))):
        id_, end = first, first + n
        while id_ < end:
            found = queue.find(id_)
            end_of_run = sum(found.run.span) if found else id_ + 1
            if found and found.state in states:
                spans.append((id_, min(end, end_of_run) - id_))
                splits += found.run.id < id_ and end < end_of_run
            id_ = end_of_run
    if splits:
        engine.require_rows(queue, _NO_ROOM_TO_SPLIT, splits)
    if spans:
        engine.emit_large(("purge_ids", queue.name, spans, engine.wall), len(spans))
    return {"count": sum([n for _, n in spans])}


def redrive(engine: Engine, queue: str, ids: Sequence[int] | None = None) -> Result:
    target = engine.settled_queue(queue)
    if target is None:
        return {"count": 0}
    if ids is None:
        spans, rows, count = None, 0, target.tables[DEAD].count
    else:
        found = [(id_, target.find(id_)) for id_ in set(ids)]
        dead = sorted((it.run.place + id_ - it.run.id, id_) for id_, it in found if it and it.state == DEAD)
        spans = spans_of(id_ for _, id_ in dead)
        rows, count = len(spans), len(dead)
    if count:
        engine.emit_large(("redrive", queue, engine.wall, spans), rows, count)
        _tidy_a_little(engine, queue)
    return {"count": count}


def _tidy_a_little(engine: Engine, queue: str) -> None:
    """A small purge or redrive is over before its reply, and holds nobody up."""
    if queue in engine.state.queues_to_tidy:
        rows = engine.tuning.page_rows
        engine.emit_large(("tidy", queue, rows), rows)


def configure(engine: Engine, queue: str, settings: dict[str, Any] | None = None, **of_tenant: Any) -> Result:
    if "tenant" in of_tenant:
        return tenants.configure(engine, queue, settings=settings, **of_tenant)
    target = engine.state.queues.get(queue)
    if target is None:
        engine.check_if_new(queue)
        engine.require_room(0)
        engine.start_if_new(queue)
    own = target.own_settings if target else None
    if (merged := {**(own or {}), **(settings or {})}) != own:
        engine.emit("configure", queue, merged)
    return {"settings": engine.settings_of(queue)._asdict()}


def delete(engine: Engine, queue: str) -> Result:
    if (target := engine.state.queues.get(queue)) is None:
        return {"count": 0}
    count = target.count
    engine.emit("delete", queue)
    return {"count": count}
