"""The record of a put that takes a key over."""

from collections.abc import Mapping
from typing import Any

from qd.engine.state.adding import admit, enqueue
from qd.engine.state.ending import finish
from qd.engine.state.queue import Queue
from qd.engine.state.state import State
from qd.engine.tables.runs import ID_LIMIT, Run
from qd.records.schema import AFTER_LEASE, DELAYED, SHOWN_AS_READY, StoredBodies


def replace(
    state: State,
    name: str,
    id_: int,
    at: int,
    stored: StoredBodies,
    options: Mapping[str, Any],
    replaced: int | None,
    follows: bool,
) -> None:
    """It `follows` a leased message. That one keeps its row in `keys`, which `follow_ups` overrides."""
    queue = state.changing(name)
    if not follows:
        queue.free_key(options["key"])
    new = admit(state, queue, id_, at, stored, options, holds_key=not follows)
    for found, old in state.extract(queue, () if replaced is None else ((replaced, 1),)):
        if found.state in SHOWN_AS_READY and new.due_at <= at and not follows:
            new = _in_place_of(queue, old, new)
        finish(state, queue, old, "replaced", at)
    if follows:
        queue.link(DELAYED, new.replace(place=AFTER_LEASE, expires_at=0))
    else:
        enqueue(state, queue, new, at)


def _in_place_of(queue: Queue, old: Run, new: Run) -> Run:
    if new.group and (head := queue.group_heads.find(new.group)):
        if new.group != old.group:
            return new  # It would overtake members of its group.
        if head[1] == old.id:
            queue.group_heads.discard(head)
            queue.group_heads.add((new.group, new.id))
    return new.replace(place=old.arrival - new.priority * ID_LIMIT, ready_at=old.ready_at)
