"""How much of a batch goes in one put. No I/O."""

from collections.abc import Mapping

from .._flows.graph import bytes_on_wire
from .._requests import Args

_MOST_BYTES = 1 << 20  # More saves no commits worth having, and a broken link wastes all of it.
_BYTES_OF_OPTIONS = 32  # A guess. A part that is too large after all is refused, and halved.
_PARTS_BEFORE_GROWING_ON_A_BAD_LINK = 8


class Parts:
    def __init__(self, batch: int) -> None:
        self._most = self._batch = batch
        self._growth_in = 0

    def first_of(self, messages: list[Args], limits: Mapping[str, int]) -> list[Args]:
        part = messages[: min(self._most, limits["messages"])]
        room = min(_MOST_BYTES, limits["frame"])
        for count, message in enumerate(part):
            room -= bytes_on_wire(message["body"]) + _BYTES_OF_OPTIONS * (1 + len(message["options"] or ()))
            if headers := message.get("headers"):
                room -= sum(map(len, headers)) + sum(map(len, headers.values()))
            if room < 0:
                return part[: count or 1]
        return part

    def refused(self, count: int) -> None:
        self._most = max(1, count // 2)

    def unanswered(self, count: int) -> None:
        """Each such try can cost a whole timeout, so it shrinks faster and grows later."""
        self._most = max(1, count // 4)
        self._growth_in = _PARTS_BEFORE_GROWING_ON_A_BAD_LINK

    def stored(self, count: int, share_of_timeout: float) -> None:
        if share_of_timeout > 1 / 2:
            self.refused(count)
        elif self._growth_in:
            self._growth_in -= 1
        elif share_of_timeout < 1 / 8:
            self._most = min(self._batch, max(self._most, 2 * count))
