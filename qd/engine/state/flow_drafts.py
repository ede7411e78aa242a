"""The flows as the steps of an `atomic` see them while they are planned."""

from qd.engine.state.flows import Flow, Flows
from qd.engine.tables.runs import Run
from qd.records.flows import FlowRow


class DraftFlows(Flows):
    """It reads the real ones, and notes what joins them. No step depends on the stage of a member."""

    def __init__(self, behind: Flows) -> None:  # It has no tables, which would slow every `atomic`.
        outer = behind if isinstance(behind, DraftFlows) else None
        self.real: Flows = outer.real if outer else behind
        self.named = 0
        """Of the outermost draft: how many inputs the request has named so far."""
        self.drafts: list[DraftFlows] = [*(outer.drafts if outer else ()), self]
        self._begun: dict[str, Flow] = {}
        self.members_known: dict[str, set[int]] = {}
        self._new_queues: dict[str, set[str]] = {}
        """These three go by flow."""
        self._waiting: set[int] = set()

    def look(self, name: str) -> Flow | None:
        for draft in self.drafts:
            if name in draft._begun:
                return draft._begun[name]
        return self.real.look(name)

    def spans(self, flow: Flow, queue: str) -> bool:
        is_new = any(queue in it._new_queues.get(flow.name, ()) for it in self.drafts)
        return is_new or self.real.spans(flow, queue)

    def queue_count(self, flow: Flow) -> int:
        return flow.queue_count + sum([len(it._new_queues.get(flow.name, ())) for it in self.drafts])

    def note_join(self, row: FlowRow, queue: str, ids: range, waits: bool) -> None:
        if (flow := self.look(row.name)) is None:
            flow = self._begun[row.name] = Flow(row)
        self.members_known.setdefault(row.name, set()).update(ids)
        if not self.spans(flow, queue):
            self._new_queues.setdefault(row.name, set()).add(queue)
        self._waiting.update(ids if waits else ())

    def is_waiting(self, run: Run) -> bool:
        return run.id in self._waiting

    def mark(self, name: str, first: int, n: int, stage: int) -> None:
        pass

    def begin_atomic(self) -> None:
        pass

    def end_atomic(self) -> None:
        pass
