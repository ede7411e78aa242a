"""The settings that queues get by their names, unless they are configured otherwise."""

from collections.abc import Mapping
from typing import Any

from qd.settings.access import matcher


def _specificity(pattern: str) -> tuple[bool, int]:
    return "*" not in pattern, len(pattern.replace("*", ""))


class QueueDefaults:
    def __init__(self, by_pattern: Mapping[str, Mapping[str, Any]]) -> None:
        """Of two patterns that are as specific, the later wins."""
        self._rules = [(matcher([it]), by_pattern[it]) for it in sorted(by_pattern, key=_specificity)]

    def of(self, queue: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for matches, settings in self._rules:
            if matches(queue):
                found |= settings
        return found


NO_DEFAULTS = QueueDefaults({})
