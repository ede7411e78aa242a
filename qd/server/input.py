"""The budget that all connections share for large frames that are arriving."""

import asyncio
from collections import OrderedDict
from typing import Any, Protocol

from qd.errors import Refusal
from qd.settings.config import MIB

BUDGET_BYTES = 128 * MIB
# While others wait for the budget, a frame that holds some must arrive at this pace.
_PACE_CHECK_S = 1.0
_LEAST_PROGRESS = 1 * MIB


class Sender(Protocol):
    congested: bool
    paused: bool

    @property
    def buffered(self) -> int: ...

    def resume(self) -> None: ...

    def refuse(self, error: dict[str, Any]) -> None: ...


class InputBudget:
    def __init__(self) -> None:
        self._receiving: dict[Sender, int] = {}
        self._awaiting_budget: OrderedDict[Sender, int] = OrderedDict()
        self._pace_timer: asyncio.TimerHandle | None = None
        self._paced: dict[Sender, int] = {}
        """How much of each frame had come when that timer was set."""

    def begin(self, connection: Sender, size: int) -> bool:
        """Whether it may be read now. If not, `connection.resume` is called when it may."""
        if connection not in self._receiving:
            self._awaiting_budget[connection] = size
            self._grant(asking=connection)
        return connection in self._receiving

    def end(self, connection: Sender) -> None:
        self._awaiting_budget.pop(connection, None)
        self._paced.pop(connection, None)
        if self._receiving.pop(connection, None):
            self._grant()

    def _grant(self, asking: Sender | None = None) -> None:
        loop = asyncio.get_running_loop()
        free = BUDGET_BYTES - sum(self._receiving.values())
        # Smaller frames pass larger ones that must wait, so that tricklers cannot block everyone.
        for connection, size in list(self._awaiting_budget.items()):
            if size <= free or not self._receiving:
                free -= size
                self._receiving[connection] = self._awaiting_budget.pop(connection)
                if connection is not asking:
                    loop.call_soon(connection.resume)
        if self._awaiting_budget and not self._pace_timer:
            self._paced = {connection: connection.buffered for connection in self._receiving}
            self._pace_timer = loop.call_later(_PACE_CHECK_S, self._drop_tricklers)

    def _drop_tricklers(self) -> None:
        slow = [it for it, buffered in self._paced.items() if it.buffered - buffered < _LEAST_PROGRESS]
        # Waiting for the disk is not a client's fault, but leaving its replies unread is.
        tricklers = [it for it in slow if it.congested or not it.paused]
        if tricklers:
            # The line may be full of their like, so the smallest frames go first.
            self._awaiting_budget = OrderedDict(sorted(self._awaiting_budget.items(), key=lambda it: it[1]))
        for connection in tricklers:
            if self._awaiting_budget:
                connection.refuse(Refusal("busy", "this frame comes too slowly while others wait").error)
        self._pace_timer = None
        self._grant()
