"""Completing a result with its messages. A slow read holds up that one reply and nothing else."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, Protocol

from qd.engine.commands.consuming import likely_next
from qd.engine.commands.core import Engine, Fetch, Result
from qd.engine.tables.runs import Run, bytes_of, usage_of
from qd.errors import NotYet, Refusal
from qd.records.parcel import Parcel, attachment_in
from qd.records.position import Ref
from qd.records.schema import DEAD
from qd.settings.config import KIB, MIB
from qd.store.base import Store
from qd.writer.cache import BytesRead, Cache, decode
from qd.writer.messages import fill_in, has_headers, message_of, with_each_body
from qd.writer.output import OWN_BYTES
from qd.writer.session import Reply, Session, Taker

log = logging.getLogger(__name__)

_SESSION_FETCHING_BYTES = 4 * MIB
_ALL_FETCHING_BYTES = 64 * MIB
# A reply whose parcels hold more than this beside its own messages is read a slice of them at a time.
_SLICE_BYTES = 2 * MIB
_FEW_RUNS = 32
# A reply of this size needs no place in the output budget while that is not tight.
SMALL_BYTES = 2 * OWN_BYTES
_FIRST_WINDOW = 16 * KIB
_LARGEST_WINDOW = 2 * MIB
_RUNS_IN_WINDOW = 512
# Working out whose turn it will be costs far more than reading a table in order.
_TURNS_IN_WINDOW = 128
_PARCELS_IN_SLICE = 1024
_MOST_TRIGGERS = 1024
_WEIGHT_OF_MESSAGE = 64
_MOST_BYTES_IN_FIELDS = 4 * KIB
"""Of a reply with one message, beside its body, headers and texts."""


class _Excerpt(Parcel):
    """A parcel with only the bodies of one run."""

    __slots__ = ()


class Replier(Protocol):
    store: Store
    engine: Engine

    def reply(self, session: Session, reply: Reply, weight: int = 0) -> None: ...

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]": ...

    def next_commit(self) -> "asyncio.Future[None]": ...

    async def room_in_batch(self) -> None: ...


class Fetcher:
    def __init__(self, writer: Replier, cache: Cache, try_again: Callable[[Taker], None]) -> None:
        """`try_again` gets a taker whose messages all turned out to be damaged."""
        self._writer, self._cache, self._state = writer, cache, writer.engine.state
        self._try_again = try_again
        self._fetching_bytes = 0
        self._answering: set[asyncio.Task[None]] = set()
        self._triggers: dict[int, int] = {}
        """Delivering from one of these parcels starts the next read-ahead, of so many bytes."""

    @property
    def busy(self) -> bool:
        """Whether a reply waits for a read. Its end wakes the writer."""
        return self._fetching_bytes > 0

    def has_room(self, session: Session) -> bool:
        return session.fetching_bytes < _SESSION_FETCHING_BYTES and self._fetching_bytes < _ALL_FETCHING_BYTES

    def check_room(self, session: Session) -> None:
        """Comes before whatever may return bodies."""
        if self._fetching_bytes and not self.has_room(session):
            raise NotYet
        budget = session.budget
        self._writer.engine.reply_room = budget.room_for(session) if budget.tight else budget.room

    async def finish_reads(self) -> None:
        if self._answering:
            await asyncio.wait(self._answering)

    def at_hand(self, run: Run) -> Parcel | None:
        """The parcel, if the first message of this run can be delivered from it with no more ado."""
        if run.position in self._triggers or run.size > run.n * SMALL_BYTES or run.deliver_alone:
            return None
        if type(run.error) is tuple or (run.flow and self._state.flows.is_cancelled(run.flow)):
            return None
        parcel = self._cache.get(run.position)
        return parcel if parcel and parcel.intact and run.label_bytes <= SMALL_BYTES else None

    def answer(self, session: Session, tag: int, fetch: Fetch, taker: Taker | None = None) -> None:
        cache, window = self._cache, 0
        if unread := self._attach_from_cache(fetch):
            size = sum(dict([*unread, *([] if fetch.told_bytes else _parcels_of(fetch.runs))]).values())
            self._answer_after(self._read_with_attachments(fetch, unread), size, session, tag, fetch, taker)
            window = max(_FIRST_WINDOW, 4 * size)
        elif fetch.told_bytes:
            self._finish(session, tag, fetch, [], taker)
        elif len(runs := fetch.runs) > _FEW_RUNS and _needs_slices(runs):
            size = _SLICE_BYTES + sum([run.size + run.n * run.label_bytes for run in runs])
            self._answer_after(self._read_in_slices(fetch), size, session, tag, fetch, taker)
            return
        elif all(parcels := [cache.get(run.position) for run in runs]):
            self._finish(session, tag, fetch, parcels, taker)  # type: ignore[arg-type]
        else:
            missing = [run for run, found in zip(runs, parcels, strict=True) if found is None]
            size = sum([run.length + run.n * run.label_bytes for run in missing])
            size += sum([length for _, length in fetch.attachments])
            # What is being read was foreseen, and its trigger keeps the reads coming.
            if any(cache.lacks(run.position) for run in missing):
                window = max(_FIRST_WINDOW, 4 * size)
            reading = self._complete(_parcels_of(runs), parcels, cache.read(_parcels_of(missing)))
            self._answer_after(reading, size, session, tag, fetch, taker)
        if self._triggers and not fetch.told_bytes:
            window = max([window] + [self._triggers.pop(run.position, 0) for run in fetch.runs])
        if window and fetch.delivered:
            self._read_ahead(fetch.queue, fetch.runs[-1].tenant, min(window, _LARGEST_WINDOW))

    def _attach_from_cache(self, fetch: Fetch) -> list[Ref]:
        """Give it the attachments of its runs, or else return what to read."""
        having = [run for run in fetch.runs if run.error or run.rare or run.result]
        if refs := {ref for run in having for ref in run.attachments(of_failures=fetch.single)}:
            cached = [self._cache.get(position) for position, _ in islice(refs, _FEW_RUNS)]
            if len(refs) > _FEW_RUNS or not all(cached):
                return sorted(refs)
            fetch.attachments = dict(zip(refs, map(attachment_in, cached), strict=True))
        if fetch.narrow:
            fetch.narrow()
        return []

    async def _read_with_attachments(self, fetch: Fetch, unread: list[Ref]) -> list[Parcel]:
        for start in range(0, len(unread), _PARCELS_IN_SLICE):
            refs = unread[start : start + _PARCELS_IN_SLICE]
            fetch.attachments |= zip(refs, map(attachment_in, await self.read(refs)), strict=True)
        if fetch.narrow:
            fetch.narrow()
        return [] if fetch.told_bytes else await self._read_in_slices(fetch)

    def _answer_after(
        self,
        reading: Coroutine[Any, Any, list[Parcel]],
        size: int,
        session: Session,
        tag: int,
        fetch: Fetch,
        taker: Taker | None,
    ) -> None:
        """`reading` holds `size` bytes, and gives a parcel for each run once the batch has room."""
        session.fetching_bytes += size
        self._fetching_bytes += size
        withdraw = session.budget.promise(session, _reply_bytes(fetch))
        # Pinned now: a pop leaves nothing else that refers to these extents.
        unpin = self._cache.pin(usage_of(fetch.runs))

        async def answer() -> None:
            self._finish(session, tag, fetch, await reading, taker)
            withdraw()
            unpin()
            session.fetching_bytes -= size
            self._fetching_bytes -= size

        task = self._writer.spawn(answer())
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)
        task.add_done_callback(lambda _: reading.close())  # It may be cancelled before it begins.

    async def read(self, refs: list[Ref]) -> list[Parcel]:
        """Return, caught up, once the batch has room. The caller has pinned their extents."""
        found = [self._cache.get(position) for position, _ in refs]
        reads = self._cache.read(ref for ref, parcel in zip(refs, found, strict=True) if parcel is None)
        return await self._complete(refs, found, reads)

    async def _complete(
        self, refs: list[Ref], parcels: list[Parcel | None], reads: "Iterable[asyncio.Task[BytesRead]]"
    ) -> list[Parcel]:
        stored: BytesRead = {}
        for read in reads:
            stored |= await read
        await self._writer.room_in_batch()
        return [
            found or self._cache.get(position) or decode(position, stored[position])
            for (position, _), found in zip(refs, parcels, strict=True)
        ]

    async def _read_in_slices(self, fetch: Fetch) -> list[Parcel]:
        excerpts = {}
        for runs in _slices(fetch.runs):
            await asyncio.sleep(0)
            for run, parcel in zip(runs, await self.read(_parcels_of(runs)), strict=True):
                excerpts[run.id] = _Excerpt(
                    parcel.label, parcel.bodies[run.slot : run.slot + run.n], parcel.intact
                )
                self._evict_if_spent(fetch, run, parcel)
        return [excerpts[run.id] for run in fetch.runs]

    def _read_ahead(self, name: str, just_served: str | None, window: int) -> None:
        """Keep one to two windows of the queue's next bodies coming, doubling while it is drained."""
        if (queue := self._state.queues.get(name)) is None:
            return
        wanted: list[Run] = []
        seen, lacks = 0, self._cache.lacks
        most = _TURNS_IN_WINDOW if queue.tenanted.pages else _RUNS_IN_WINDOW
        for run in islice(likely_next(self._writer.engine, queue, just_served), 2 * most):
            seen += run.length + bytes_of(run.error)
            if seen > 2 * window or len(wanted) == most:
                break
            if lacks(run.position) or (type(run.error) is tuple and lacks(run.error[0])):
                wanted.append(run)
        if wanted:
            if len(self._triggers) >= _MOST_TRIGGERS:
                self._triggers.clear()
            self._triggers[wanted[0].position] = 2 * window
            self._cache.read(
                [*_parcels_of(wanted), *(run.error for run in wanted if type(run.error) is tuple)]
            )

    def _finish(
        self, session: Session, tag: int, fetch: Fetch, parcels: list[Parcel], taker: Taker | None
    ) -> None:
        messages: list[Result] = []
        if weight := fetch.told_bytes:
            for run, message in zip(fetch.runs, fetch.notes or (), strict=True):
                fill_in(message, run, fetch.attachments, with_failures=False)
            messages = fetch.result["messages"]
        for index, parcel in enumerate(parcels):
            run = fetch.runs[index]
            shown = _messages(run, parcel, fetch)
            if fetch.notes:
                shown = [message | fetch.notes[index] for message in shown]
            if not parcel.intact:
                shown = self._without_damage(fetch, run, shown)
            if run.keep_ms and (fetch.single or run.result) and shown and self._overflows_frame(run):
                del shown[0]["body"]
            messages += shown
            weight += run.size + _bytes_beside_bodies(run)
            if type(parcel) is Parcel:
                self._evict_if_spent(fetch, run, parcel)
        writer = self._writer
        if weight > OWN_BYTES or session.budget.tight:
            writer.next_commit().add_done_callback(session.budget.promise(session, _reply_bytes(fetch)))
        if taker is None:
            writer.reply(session, _shaped(tag, fetch, messages), weight)
        elif messages:
            fetch.result["messages"] = messages
            writer.reply(session, (tag, None, fetch.result), weight)
        else:
            self._try_again(taker)

    def _evict_if_spent(self, fetch: Fetch, run: Run, parcel: Parcel) -> None:
        if fetch.delivered and run.slot + run.n >= len(parcel.bodies):
            self._cache.evict(run.position)

    def _overflows_frame(self, run: Run) -> bool:
        """A frame holds any body or any result, but not both at their largest."""
        size = run.size + run.label_bytes + run.text_bytes + run.failure_bytes + _MOST_BYTES_IN_FIELDS
        return size > self._writer.engine.limits.frame

    def _without_damage(self, fetch: Fetch, run: Run, messages: list[Result]) -> list[Result]:
        """A message with a damaged body dies. Only as a dead letter, or as done, is it shown, and marked."""
        writer, kept = self._writer, []
        error = f"its body is damaged, in {writer.store.describe(run.position)}"
        for message in messages:
            id_, queue = message["id"], self._state.queues.get(fetch.queue)
            if message["body"] is not None:
                kept.append(message)
            elif "outcome" in message:
                kept.append(message | {"body": b"", "damaged": True})
            elif queue and (found := queue.find(id_)) and found.state == DEAD and not fetch.delivered:
                kept.append({"error": error} | message | {"body": b"", "damaged": True})
            elif queue and (found or fetch.removed):
                log.error("message %d of queue %r is dead: %s", id_, fetch.queue, error)
                popped = None if found else run.carve(id_, 1)[0]
                writer.engine.emit("bury", fetch.queue, id_, error, popped, writer.engine.wall)
        return kept


def _parcels_of(runs: list[Run]) -> list[Ref]:
    return [(run.position, run.length) for run in runs]


def _needs_slices(runs: list[Run]) -> bool:
    parcels = dict(_parcels_of(runs))
    unwanted_bytes = sum(parcels.values()) - sum([run.size for run in runs])
    return len(parcels) > _PARCELS_IN_SLICE or unwanted_bytes > _SLICE_BYTES


def _slices(runs: list[Run]) -> Iterator[list[Run]]:
    """In the order of the log, so that each parcel is read once."""
    chosen: list[Run] = []
    size = 0
    for run in sorted(runs, key=attrgetter("position")):
        if not chosen or run.position != chosen[-1].position:
            if size >= _SLICE_BYTES or len(chosen) >= _PARCELS_IN_SLICE:
                yield chosen
                chosen, size = [], 0
            size += run.length
        chosen.append(run)
    if chosen:
        yield chosen


def _reply_bytes(fetch: Fetch) -> int:
    return fetch.told_bytes or sum(
        [run.size * fetch.bodies + _bytes_beside_bodies(run) for run in fetch.runs]
    )


def _bytes_beside_bodies(run: Run) -> int:
    return run.n * (run.label_bytes + _WEIGHT_OF_MESSAGE + (run.text_bytes if run.indexed else 0))


def _messages(run: Run, parcel: Parcel, fetch: Fetch) -> list[Result]:
    if parcel.label:
        _, _, put_at, headers = parcel.label
        bodies = parcel.bodies if type(parcel) is _Excerpt else parcel.bodies[run.slot : run.slot + run.n]
    else:
        put_at, headers, bodies = run.ready_at, None, [None] * run.n
    first = message_of(run, bodies[0], put_at, headers, fetch.delivered)
    if fetch.attachments or fetch.single:
        fill_in(first, run, fetch.attachments, with_failures=fetch.single)
    return [first] if run.n == 1 else with_each_body(first, bodies)


def _shaped(tag: int, fetch: Fetch, messages: list[Result]) -> tuple[int, Result | None, Result | None]:
    if wanted := fetch.headers:
        messages = [message for message in messages if has_headers(message.get("headers"), wanted)]
    if not fetch.bodies:
        for message in messages:
            message.pop("body", None)
    if not fetch.single:
        return tag, None, fetch.result | {"messages": messages}
    if messages:
        return tag, None, fetch.result | {"message": messages[0]}
    return tag, Refusal("not_found", "its body is damaged, so the message is now a dead letter").error, None
