"""The settings that queues get by their names, unless they are configured otherwise."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from qd.settings.access import matcher


class _Rule(NamedTuple):
    rank: int
    matches: Callable[[str], object]
    settings: Mapping[str, Any]


def _specificity(pattern: str) -> tuple[bool, int]:
    return "*" not in pattern, len(pattern.replace("*", ""))


class QueueDefaults:
    """Every queue is looked up at each start, so a name is tried only on patterns that share its ends."""

    def __init__(self, by_pattern: Mapping[str, Mapping[str, Any]]) -> None:
        """Of two patterns that are as specific, the later wins."""
        self._by_ends: dict[tuple[str, str], list[_Rule]] = {}
        """By the text before a pattern's first star, and that after its last."""
        for rank, pattern in enumerate(sorted(by_pattern, key=_specificity)):
            head, _, rest = pattern.partition("*")
            rules = self._by_ends.setdefault((head, rest.rpartition("*")[2]), [])
            rules.append(_Rule(rank, matcher([pattern]), by_pattern[pattern]))
        self._lengths = {(len(head), len(tail)) for head, tail in self._by_ends}

    def of(self, queue: str) -> dict[str, Any]:
        length = len(queue)
        ends = [
            (queue[:head], queue[length - tail :]) for head, tail in self._lengths if head + tail <= length
        ]
        found: dict[str, Any] = {}
        for rule in sorted([it for key in ends for it in self._by_ends.get(key, ()) if it.matches(queue)]):
            found |= rule.settings
        return found


NO_DEFAULTS = QueueDefaults({})
