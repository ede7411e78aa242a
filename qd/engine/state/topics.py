"""Subscriptions: a table for each queue, which is stored, and one tree of all their patterns, which is not.

The tree has a branch for each word. A match follows only the branches that its topic can take, so it costs
nothing for the subscriptions that lie along others.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from qd.engine.tables.table import Pool, Table
from qd.records.schema import SUBSCRIPTIONS, SubscriptionRow

_ONE_WORD, _ANY_WORDS = "*", "#"

Subscribers = dict[str, dict[str, str]]
"""For each queue, the `when_full` of each of its patterns that matches."""


class Match(NamedTuple):
    queues: Subscribers
    steps: int
    """The work that it took: a step for each branch that each word reached."""


class Subscriptions(Table[SubscriptionRow]):
    """Of one queue, by pattern."""

    __slots__ = ("count",)
    shape, named_rows, text_column = SubscriptionRow, True, 0

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self.count = 0

    def stored_tables(self) -> Iterator[tuple[str, Table[Any]]]:
        yield SUBSCRIPTIONS, self


class _Branch:
    __slots__ = ("branches", "pattern", "queues", "repeats")

    def __init__(self, repeats: bool = False) -> None:
        self.repeats = repeats
        """Whether its word is `#`."""
        self.branches: dict[str, _Branch] = {}
        self.pattern = ""
        self.queues: dict[str, str] = {}
        """Those whose pattern ends here, with their `when_full`."""


class Topics:
    def __init__(self) -> None:
        self._root = _Branch()
        self.count = 0

    def add(self, queue: str, row: SubscriptionRow) -> None:
        branch = self._root
        for word in row.topic.split("."):
            if word not in branch.branches:
                branch.branches[word] = _Branch(repeats=word == _ANY_WORDS)
            branch = branch.branches[word]
        branch.pattern, branch.queues[queue] = row.topic, row.when_full
        self.count += 1

    def remove(self, queue: str, pattern: str) -> None:
        words, path = pattern.split("."), [self._root]
        for word in words:
            path.append(path[-1].branches[word])
        del path[-1].queues[queue]
        self.count -= 1
        while words and not (path[-1].queues or path[-1].branches):
            del path[-1]
            del path[-1].branches[words.pop()]

    def match(self, topic: str) -> Match:
        reached, steps = _with_empty_matches([self._root]), 0
        for word in topic.split("."):
            steps += len(reached)
            further = [it.branches.get(key) for it in reached for key in (word, _ONE_WORD)]
            reached = _with_empty_matches([*filter(None, further), *(it for it in reached if it.repeats)])
        subscribers: Subscribers = {}
        for branch in reached:
            for queue, when_full in branch.queues.items():
                subscribers.setdefault(queue, {})[branch.pattern] = when_full
        return Match(subscribers, steps)


def _with_empty_matches(branches: Iterable[_Branch]) -> dict[_Branch, None]:
    """These, and each `#` that follows one of them, since that may stand for no word."""
    reached: dict[_Branch, None] = {}
    branch: _Branch | None
    for branch in branches:
        while branch and branch not in reached:
            reached[branch] = None
            branch = branch.branches.get(_ANY_WORDS)
    return reached
