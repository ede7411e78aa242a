"""One flow of the model. It counts nothing: each question is answered by walking the graph."""

from dataclasses import dataclass, field

from tests.model.message import Message

A_DAY_MS = 86_400_000
ACTIVE = "ready", "delayed", "leased"
COUNTED = "waiting", *ACTIVE, "dead", "acked", "cancelled"
FREE, CANCEL, LET_GO = "freed", "cancelled", "let go"
_LISTED = "outcome", "result", "error", "progress", "attempt", "taken_at_ms", "ended_at_ms"
SHAPES = (
    [[], [0], [1], [2], [3]],
    [[], [0], [0], [1, 2]],
    [[], [], [1, 0]],
    [[], [0], [0], [0]],
    [[], "flow", [1]],
    [[], [0], "flow", "flow"],
)
"""Graphs to test with: for each step, the positions that it waits for."""


@dataclass(eq=False)
class Member:
    queue: str
    message: Message
    after: list | str
    """Members, or "flow"."""
    needs: str
    is_final: bool
    is_erased: bool = False  # by `purge`, `delete` or a full disk
    could_be_freed: bool = False
    """At some moment, if no longer. Freeing lags, so a redrive or new work may come between."""
    least_work: int | None = None
    most_work: int | None = None
    """With `after: "flow"`, how much work there was when its wait could first end, and when it was freed."""

    @property
    def id(self):
        return self.message.id

    @property
    def state(self):
        """As in `counts`."""
        if self.message.state != "done":
            return self.message.state
        return "acked" if self.message.outcome == "acked" else "cancelled"

    def erase(self):
        self.is_erased = True
        if self.message.state != "done":
            self.message.state, self.message.outcome = "done", "cancelled"

    def shown(self):
        message, whole = self.message, self.message.shown()
        fields = {"id": self.id, "queue": self.queue, "state": message.state}
        if not self.is_erased:
            return fields | {name: whole[name] for name in _LISTED if name in whole}
        lost = {"result_lost": True} if self.state == "acked" else {}
        return fields | {"outcome": message.outcome} | lost

    def edges(self):
        if not self.after:
            return {}
        return {
            "after": "flow" if self.after == "flow" else [it.id for it in self.after],
            "needs": self.needs,
        }


@dataclass(eq=False)
class Flow:
    started_at_ms: int
    keep_ms: int
    members: list = field(default_factory=list)  # by id
    is_cancelled: bool = False
    is_forced: bool = False
    expects_more: bool = False
    over_at_ms: int | None = None
    settled_at_ms: int | None = None
    """When its last member became done, and by when the daemon had noticed."""

    def find(self, id):
        return next((member for member in self.members if member.id == id), None)

    def work(self):
        return [member for member in self.members if not member.is_final]

    def inputs(self, member):
        return self.work() if member.after == "flow" else member.after

    def verdict(self, member):
        """What is about to befall it, if anything."""
        if self.is_cancelled:
            spared = "acked", "cancelled", *([] if self.is_forced else ["leased"])
            return None if member.state in spared else CANCEL
        if member.state != "waiting":
            return None
        inputs = self.inputs(member)
        states = {it.state for it in inputs}
        if member.needs == "success" and "cancelled" in states:
            return CANCEL
        if member.after == "flow" and self.expects_more:
            return None
        if member.needs == "success":
            return FREE if states <= {"acked"} else None
        if member.after == "flow":
            return None if self._is_moving(inputs) else FREE
        return FREE if states <= {"acked", "cancelled", "dead"} else None

    def _is_moving(self, members):
        return any(member.state in ACTIVE or self.verdict(member) for member in members)

    def owed(self):
        """By id, the verdicts that the daemon has yet to carry out."""
        return {member.id: verdict for member in self.members if (verdict := self.verdict(member))}

    def status(self):
        if self._is_moving(self.members):
            return "running"
        states = {member.state for member in self.members}
        if "dead" in states:
            return "failed"
        if self.expects_more:
            return "cancelled" if self.is_cancelled else "running"
        return "cancelled" if "cancelled" in states else "done"

    def summary(self):
        states = [member.state for member in self.members]
        counts = {"total": len(states)} | {state: states.count(state) for state in COUNTED}
        fields = {"status": self.status(), "counts": counts, "started_at_ms": self.started_at_ms}
        return fields | ({"more": True} if self.expects_more else {})

    def is_over(self):
        is_whole = self.is_cancelled or not self.expects_more
        return is_whole and all(member.message.state == "done" for member in self.members)

    def note_moment(self, wall):
        for member in self.members:
            verdict = member.state == "waiting" and self.verdict(member)
            member.could_be_freed |= verdict == FREE
            if member.after == "flow" and member.least_work is None and verdict is not None:
                member.least_work = len(self.work())
        if self.is_over():
            self.over_at_ms = self.over_at_ms or wall
