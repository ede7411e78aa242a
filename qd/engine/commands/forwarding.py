"""Moving messages to another queue, perhaps of another log, exactly once.

The source holds one *outgoing batch* for each queue, and shows the same one to every forwarder until it is
acked. The destination stores each part of it together with a *receipt*, and so knows a part that comes again.
"""

from collections.abc import Iterator
from heapq import heappop, heappush, merge
from itertools import islice
from operator import attrgetter

from qd.engine.commands import timers
from qd.engine.commands.consuming import fitting
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.state.footprint import split_bytes
from qd.engine.state.forwarding import expiry_of
from qd.engine.state.leases import Lease
from qd.engine.state.queue import Queue
from qd.engine.tables.runs import Run
from qd.errors import NotYet, Refusal
from qd.records.schema import (
    AFTER_LEASE,
    DELAYED,
    OVERRIDES,
    SCHEDULE,
    SERIES_AT,
    STANDS_FOR,
    TOPIC,
    Receipt,
)

# The most that `number` and `options` add to a message, with four texts of 255 bytes.
_NOTE_BYTES = 1280
# Each may need a look into cold pages, and one that is settled alone a look through the rest.
_MOST_RUNS = 1000
_MOST_DELAYED_ROWS = 20_000


def take_outgoing(engine: Engine, name: str, most: int, holder: str) -> Fetch | None:
    """The queue's outgoing batch, which is made for `holder` if there is none."""
    if (queue := engine.state.queues.get(name)) is None:
        return None
    if not (batch := queue.leased.outgoing or _new_batch(engine, queue, most, holder)):
        return None
    runs = fitting(engine, sorted(batch.runs, key=attrgetter("arrival")), engine.limits.messages, _NOTE_BYTES)
    singles: list[Run] = []
    notes: list[Result] = []
    for run in runs:
        options = _options_of_copy(run, engine.wall)
        singles += run.singles()
        notes += [
            {"number": number, "options": options} for number in range(run.arrival, run.arrival + run.n)
        ]
    result = {"queue": name, "lease": batch.id, "lease_ms": batch.lease_ms, "holder": batch.holder}
    return Fetch(result, name, singles, delivered=True, notes=notes)


def _new_batch(engine: Engine, queue: Queue, most: int, holder: str) -> Lease | None:
    if queue.settings.paused:
        return None
    if queue.is_reordering or (queue.expiring.pages and not timers.expire_before_delivery(engine, queue)):
        raise NotYet
    if not (queue.has_deliverable or queue.tables[DELAYED].pages):
        return None
    most = engine.room.grant_rows(min(most, queue.count), split_bytes(queue)) or 1
    if not (runs := fitting(engine, islice(_that_go_together(queue), _MOST_RUNS), most, _NOTE_BYTES)):
        return None
    lease = engine.state.next_lease
    record = "forward", queue.name, [run.span for run in runs], lease, holder
    engine.emit_large(record, len(runs), sum([run.n for run in runs]))
    return engine.state.leases[lease]


def _that_go_together(queue: Queue) -> Iterator[Run]:
    for count, run in enumerate(_ready_then_delayed(queue)):
        if count and (run.flow or run.sub_place):
            return
        if run.flow:
            why = f"message {run.id} is a member of the flow {run.flow!r}, which cannot leave its log"
            raise Refusal("bad_request", f"{why}; let workers finish the flow, or cancel it")
        yield run
        if run.sub_place:
            return  # It has no arrival of its own to be numbered by.


def _ready_then_delayed(queue: Queue) -> Iterator[Run]:
    """In the queue's order, as if each were acked before the next is chosen."""
    freed: list[Run] = []

    def free_next_after(run: Run, is_head: bool) -> Run:
        if run.group and queue.group_members.pages:
            row = queue.group_members.at_or_after((run.group, 0 if is_head else run.arrival + run.n))
            # A batch is sent by arrival, and a head that has backed off arrived after its followers.
            if row and row[0] == run.group and row[1] > run.arrival and (found := queue.find(row[2])):
                heappush(freed, found.run)
        return run

    for run in merge(queue.ready.starting_at(), queue.tenanted.starting_at()):
        while freed and freed[0] < run:
            yield free_next_after(heappop(freed), is_head=False)
        yield free_next_after(run, is_head=True)
    while freed:
        yield free_next_after(heappop(freed), is_head=False)
    for run in islice(queue.tables[DELAYED].starting_at(), _MOST_DELAYED_ROWS):
        # Others depend on these being here: a group waits for its head, and a debounce may yet be replaced.
        is_head = run.group and queue.group_heads.find(run.group, run.id)
        if not (is_head or run.place == AFTER_LEASE or run.fact(SERIES_AT)):
            yield run


def _options_of_copy(run: Run, wall: int) -> Result | None:
    """The arguments of a put that copies its messages now. None if they have expired."""
    options = {
        name: value for name in ("priority", "group", "key", "tenant") if (value := getattr(run, name))
    }
    if run.due_at > wall:
        options["at_ms"] = run.due_at
    if run.ttl_ms and not run.attempt:
        options["ttl_ms"] = expiry_of(run) - max(wall, run.due_at)
        if options["ttl_ms"] <= 0:
            return None
    if run.dedup_until:
        options["dedup_ms"] = max(0, run.dedup_until - wall)
    if run.keep_ms:
        options["keep_ms"] = run.keep_ms
    if rare := run.rare:
        options |= {name: rare[name] for name in OVERRIDES if name in rare}
        if SERIES_AT in rare:
            options["replace"] = True
        if SCHEDULE in rare:
            options["origin"] = {"schedule": rare[SCHEDULE], "due_at_ms": rare[STANDS_FOR]}
        elif TOPIC in rare:
            options["origin"] = {"topic": rare[TOPIC]}
    return options


def standing_receipt(
    engine: Engine, name: str, source: str, forwarder: int, batch: int, first: int, last: int
) -> Result | None:
    """The receipt that keeps this part of a batch from being stored, if one does."""
    queue = engine.state.queues.get(name)
    if not (queue and (row := queue.receipts.find(source))):
        return None
    held = Receipt(*row)
    if batch > held.batch or ((batch, forwarder) == (held.batch, held.forwarder) and first > held.last):
        return None
    return {"forwarder": held.forwarder, "batch": held.batch, "last": held.last}
