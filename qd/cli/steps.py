"""Turning a batch of entries into the steps of an `atomic`."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from qd.cli.lines import Entry

Step = list[Any]
"""An operation and its arguments."""

_ONLY_WITH_ONE_BODY = {"key", "ended"}


class Destination(NamedTuple):
    name: str
    """Empty where each entry names its own queue."""
    is_topic: bool = False

    def step(self, options: dict[str, Any], **content: Any) -> Step:
        op, argument = ("publish", "topic") if self.is_topic else ("put", "queue")
        return [op, {argument: self.name, **options, **content}]


def steps_of(
    to: Destination, entries: list[Entry], id_of_line: Mapping[int, int], *, shared: bool = True
) -> list[Step]:
    """Where `shared`, neighbours with the same options share a put, which the daemon stores far more cheaply.

    An input that is neither among the entries nor in `id_of_line` is left out, as suits a rehearsal.
    """
    position_of_line: dict[int, int] = {}
    steps: list[Step] = []
    for run in _runs(entries) if shared else ([entry] for entry in entries):
        first = run[0]
        options = first.options
        if first.inputs:
            options = options | {
                "after": [id_of_line[line] for line in first.inputs if line in id_of_line],
                "after_ops": [position_of_line[line] for line in first.inputs if line in position_of_line],
            }
        position_of_line[first.line] = len(steps)
        content = {"bodies": [entry.body for entry in run]} if len(run) > 1 else {"body": first.body}
        steps.append(to.step(options, **content))
    return steps


def _runs(entries: list[Entry]) -> Iterator[list[Entry]]:
    # A dependant names a whole put, so an input needs one of its own.
    awaited = {line for entry in entries if entry.inputs for line in entry.inputs}
    # By repr, because 1 == True and the daemon accepts only one of them.
    for _, neighbours in itertools.groupby(entries, key=lambda entry: (repr(entry.options), entry.inputs)):
        run = list(neighbours)
        if _ONLY_WITH_ONE_BODY & run[0].options.keys() or (awaited and any(it.line in awaited for it in run)):
            yield from ([entry] for entry in run)
        else:
            yield run


def with_inputs_in_order(entries: list[Entry]) -> Iterator[list[Entry]]:
    """Cut before an entry that names an input of its own request ahead of a stored one.

    The daemon lists `after` before `after_ops`, so the job would get its inputs' results in another order.
    """
    start, lines = 0, set[int]()
    for index, entry in enumerate(entries):
        if entry.inputs and (unstored := [line in lines for line in entry.inputs]) != sorted(unstored):
            yield entries[start:index]
            start, lines = index, set()
        lines.add(entry.line)
    yield entries[start:]
