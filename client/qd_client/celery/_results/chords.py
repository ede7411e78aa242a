"""The tally of one chord, and the right to finish it. It knows nothing of Celery's messages.

The tally is a flow of cells. So a key counts a part once, the daemon keeps the counts, the whole lasts as
long as its latest part, and one request frees it. Beside the flow lies the chord's *seal*: a claim, while a
worker sends the body, and then a note that the chord has ended.

The flow is cancelled only after the body has been sent. Whoever dies before that leaves a full tally and a
claim that runs out, so the redelivery of any part finishes the chord.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial

from qd_client import FlowCancelled, NotFound, QdError
from qd_client._listings import pages
from qd_client._patience import OUTAGES
from qd_client._requests import Args
from qd_client.celery._results.cells import Cell, Cells, key_of, lasting
from qd_client.celery._results.link import NO_ROOM, patiently
from qd_client.celery._results.once import REMEMBERED_MS, sending_once

Finish = Callable[[list[Cell], Cell | None], None]
"""It is given the parts in the order of their arrival, and the shape, if one was noted."""

_FORGETTING_S = 0.05
_finishing: ContextVar[tuple[str, ...]] = ContextVar("finishing", default=())


class Chord:
    def __init__(self, cells: Cells, name: str, lifetime_ms: int, claim_ms: int) -> None:
        self._cells, self._link, self._name = cells, cells.link, name
        self._lifetime_ms, self._claim_ms = lifetime_ms, claim_ms
        self._flow = f"{cells.queue}.{name}"
        self._seal, self._size, self._shape = self._key("seal"), self._key("size"), self._key("shape")

    def _key(self, of: str) -> str:
        return key_of(f"{of} {self._name}".encode())

    def begin(self, shape: bytes | None) -> None:
        """A frozen chord that is sent again has the same name, and counts anew."""
        if self._await_seal(self._cells.read(self._seal)):
            self._cells.delete(self._seal)
        if shape:
            self._join(self._shape, shape, replace=True)

    def set_size(self, size: int) -> None:
        self._join(self._size, b"%d" % size, replace=True)

    def expect(self, task: str) -> None:
        """One more part than its size. Such notes are its only acked members, so the daemon counts them."""
        where = self._cells.at(self._key(f"added {task}"))

        def note() -> None:
            try:
                self._link.client.call("get", **where)  # The daemon checks no key of an ended member.
            except NotFound:
                self._link.client.call(
                    "put", **where, body=b"", flow=self._flow, ended={"outcome": "acked"}, keep_ms=1
                )

        # The header may still be on its way, and a flow of notes alone would be forgotten at once.
        if not self._link.find("get", **self._cells.at(self._size)):
            self._join(self._size, b"")
        with suppress(FlowCancelled):  # A late redelivery.
            patiently(note, OUTAGES + NO_ROOM)

    def count(self, part: str, value: bytes, finish: Finish) -> None:
        """The first value of a part stands. If the tally is full, the chord has ended when this returns."""
        if self._flow in _finishing.get():  # The body's failure has led back here.
            return
        key = self._key(f"part {part}")
        self._join(key, value, headers={"part": ""})
        while True:
            seal, expected = self._look()
            if self._await_seal(seal):
                self._cells.delete(key)  # It is late, and has begun a tally that nothing would complete.
                return
            if seal:
                continue
            if expected is None:
                return
            claim = self._put(self._seal, b"", **lasting(self._claim_ms))
            if not claim.get("duplicate") and self._finish(claim["ids"][0], finish):
                return

    def still_needs(self, part: str) -> bool:
        """Whether the chord would hang if this part, which has run, did not return once more."""
        counted = self._link.find("get", **self._cells.at(self._key(f"part {part}")))
        seal, expected = self._look()
        return not (seal and "ended" in seal.labels) and (not counted or expected is not None)

    def _put(self, key: str, value: bytes, **options: object) -> Args:
        return patiently(
            partial(self._link.call, "put", **self._cells.at(key), body=value, **options), NO_ROOM
        )

    def _join(self, key: str, value: bytes, **options: object) -> None:
        while True:
            with suppress(FlowCancelled):  # It has just ended, and its name is about to be free.
                self._put(key, value, flow=self._flow, **lasting(self._lifetime_ms), **options)
                return
            time.sleep(_FORGETTING_S)

    def _look(self) -> tuple[Cell | None, int | None]:
        """The seal and, if the flow has enough members to be complete, how many parts that takes."""
        flow, size, seal = self._link.find_all(
            [
                ("flow", {"name": self._flow}),
                *(("get", self._cells.at(key)) for key in (self._size, self._seal)),
            ]
        )
        stated = size and size["message"].get("outcome") != "cancelled" and Cell(size["message"]).value
        if not (flow and stated):
            return Cell.current(seal), None
        added = flow["counts"]["acked"]
        expected = int(stated) + added
        return Cell.current(seal), expected if flow["counts"]["total"] - added - 1 >= expected else None

    def _await_seal(self, seal: Cell | None) -> bool:
        """Sit out any claim, and tell whether the chord has ended."""
        while seal and "ended" not in seal.labels:
            self._link.find("get", queue=self._cells.queue, id=seal.id, wait_ms=self._claim_ms)
            seal = self._cells.read(self._seal)
        return seal is not None

    def _finish(self, claim: int, finish: Finish) -> bool:
        """False if the claim was lost on the way, as in a long outage."""
        with self._holding(claim) as renew:
            expected = self._look()[1]
            members = self._members()
            # The count was an upper bound: it includes the shape, old sizes and expired copies of parts.
            parts: dict[str, Cell] = {}
            for member in members:
                if "part" in member.labels:
                    parts.setdefault(member.message["key"], member)
            if not renew():
                return False
            if expected is None or len(parts) < expected:
                self._link.call("cancel", queue=self._cells.queue, id=claim)
                return True
            shape = next((each for each in reversed(members) if each.message["key"] == self._shape), None)
            with sending_once(f"{self._flow} {members[0].id}"):
                finish(list(parts.values()), shape)
            self._link.find("cancel_flow", name=self._flow)
            ended = lasting(min(self._lifetime_ms, REMEMBERED_MS))
            self._put(self._seal, b"", headers={"ended": ""}, replace=True, **ended)
            return True

    def _members(self) -> list[Cell]:
        reads: list[tuple[str, Args]] = []
        with suppress(NotFound):
            for page in pages(lambda op, args: self._link.call(op, **args), "flow", {"name": self._flow}):
                reads += [("get", {"queue": self._cells.queue, "id": it["id"]}) for it in page["messages"]]
        return [Cell(answer["message"]) for answer in self._link.find_all(reads) if answer]

    @contextmanager
    def _holding(self, claim: int) -> Iterator[Callable[[], bool]]:
        """Sending can outlast a claim, as when the broker is away."""
        done = threading.Event()
        later = {"queue": self._cells.queue, "id": claim, "delay_ms": self._claim_ms}

        def keep_renewing() -> None:
            while not done.wait(self._claim_ms / 3000):
                with suppress(QdError):
                    self._link.client.call("reschedule", **later)

        threading.Thread(target=keep_renewing, name="qd-chord-claim", daemon=True).start()
        previous = _finishing.set((*_finishing.get(), self._flow))
        try:
            yield lambda: bool(
                patiently(partial(self._link.call, "reschedule", **later), NO_ROOM)["rescheduled"]
            )
        finally:
            _finishing.reset(previous)
            done.set()
