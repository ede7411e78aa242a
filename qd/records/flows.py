"""The rows of the tables that hold the flows. They only ever grow, by the rules in `qd.records.schema`.

A flow's *number* is the id of its first member. Its rows begin with that, so those of the flows in use lie
together whatever their names.
"""

from typing import NamedTuple

from qd.records.schema import shape_of


class Stage:
    """What a flow knows of a member. From ACKED on it is done, and its stage never changes again."""

    WAITING, READY, DELAYED, LEASED, DEAD, ACKED, CANCELLED, EXPIRED, REPLACED = range(9)


STAGE_NAMES = "waiting", "ready", "delayed", "leased", "dead", "acked", "cancelled", "expired", "replaced"
NO_MEMBERS = (0,) * (Stage.CANCELLED + 1)
"""Counts by stage, where CANCELLED stands for those after it too."""
KEEP_MS = 86_400_000
"""Of a flow whose first member has none."""


class FlowRow(NamedTuple):
    number: int
    name: str
    first_queue: str
    started_at: int
    keep_ms: int
    next_id: int = 0
    """Above that of every member."""
    queue_count: int = 0
    counts: tuple[int, ...] = NO_MEMBERS
    work_counts: tuple[int, ...] = NO_MEMBERS
    """Of the members that are no final steps."""
    levels: int = 0
    """A bit for each size of block that its edges have."""
    awaited_for_success: bool = False
    awaited_for_end: bool = False
    """Whether a member with `after: "flow"` and these needs has had no notice yet."""
    next_notice: int = 0
    is_busy: bool = False
    """Whether a `settle` record has work to do."""
    is_cancelled: bool = False
    is_forgotten: bool = False
    cursor: int = 0
    """The id from which its members have yet to be cancelled or forgotten. Otherwise 0."""
    lapses_at: int = 0
    expects_more: bool = False
    """Whether further parts follow, or would have if it had not been cancelled."""


class MemberRow(NamedTuple):
    """Members with consecutive ids that differ in nothing else."""

    flow: int
    id: int
    n: int
    stage: int
    is_final_step: bool
    queue: str


FREED, DOOMED = -1, -2


class WaitRow(NamedTuple):
    """The members of one put with `after`."""

    flow: int
    id: int
    n: int
    needs_end: bool
    unmet: int
    """How many inputs do not count yet, as far as notices have told; or FREED, or DOOMED to be cancelled."""
    work_below: int
    """With `after: "flow"`, its inputs are the work with lower ids. Otherwise 0."""


class InputRow(NamedTuple):
    """Consecutive ids in the `after` of a put."""

    flow: int
    dependant: int
    offset: int
    first: int
    n: int


ALL_FOR_SUCCESS, ALL_FOR_END = -1, -2
"""The blocks that stand for all the work."""
LEVEL_SHIFT = 53


class EdgeRow(NamedTuple):
    flow: int
    block: int
    """Of 2**level ids, from a multiple of that on: level << LEVEL_SHIFT | first id >> level."""
    dependant: int


class NoticeRow(NamedTuple):
    """Members have changed their stage, and their dependants have yet to be told."""

    flow: int
    sequence: int
    before: int
    after: int
    first: int
    n: int
    """0 if it is about all the work. Then `block` says for whom."""
    below: int
    """Dependants from this id on joined later, and saw the new stage."""
    block: int = 0
    dependant: int = 0
    """With `block`, the edge to go on from."""


class SweepRow(NamedTuple):
    """A queue was deleted, and the flows have yet to learn that its members are gone."""

    queue: str
    below: int
    flow: int = 0
    id: int = 0
    """With `flow`, the member to go on from."""


NameRow = shape_of("name", "flow")
QueueOfFlowRow = shape_of("flow", "queue")
FlowOfQueueRow = shape_of("queue", "flow")
DueRow = shape_of("flow", "dependant")
"""One that is to be freed or cancelled."""
BusyRow = shape_of("flow", "name")
LapseRow = shape_of("lapses_at", "flow")

FLOW_TABLES = {
    "flows": "rows",
    "flow_names": "names",
    "flow_queues": "queues",
    "queue_flows": "by_queue",
    "flow_members": "members",
    "flow_waits": "waits",
    "flow_inputs": "inputs",
    "flow_edges": "edges",
    "flow_notices": "notices",
    "flow_due": "due",
    "busy_flows": "busy",
    "flow_lapses": "lapses",
    "sweeps": "sweeps",
}
"""The name of each in a checkpoint, and in memory."""
