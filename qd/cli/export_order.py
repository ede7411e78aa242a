"""The order of an export: the ids of a queue's messages, so arranged that putting them again makes a copy.

The daemon has two ways to list messages. `scan` goes by id, and misses nothing that stays. `peek` goes in
the order of delivery, but by row, and consumers move the rows. So a scan says which messages there are, and
`peek` only says how to arrange them. Within a group, the scan says that too.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain, compress
from typing import NamedTuple

from qd.cli.jsonl import keeps_its_delay
from qd.cli.messages import Message
from qd.cli.reading import Pages

Ids = Iterable[int]

_AFTER_ALL_OTHERS_MS = 2**63
"""When a follow-up without a time of its own is due, as far as the order goes."""


class _Member(NamedTuple):
    """A message that has joined its group."""

    group: str
    place: int
    """Its `group_place`."""


class _Survey:
    """What one scan found. Most messages are ready and in no group, and cost only their id."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.last_id = 0
        self.in_progress: list[int] = []
        """Leased, or delayed as the first of a group."""
        self.ready = array("Q")
        self.delayed: list[tuple[int, int]] = []
        """Due time and id."""
        self.dead = array("Q")
        self.members: dict[int, _Member] = {}
        for message in messages:
            self._add(message)

    def _add(self, message: Message) -> None:
        id_: int = message["id"]
        self.last_id = id_
        if message["state"] == "dead":
            self.dead.append(id_)
        elif message["state"] == "waiting":
            pass  # It has no place yet, so it comes after all that have.
        elif keeps_its_delay(message) and "group_place" not in message:
            self.delayed.append((message.get("due_at_ms", _AFTER_ALL_OTHERS_MS), id_))
        else:
            (self.ready if message["state"] == "ready" else self.in_progress).append(id_)
            if group := message.get("group"):
                self.members[id_] = _Member(group, message.get("group_place", id_))


def export_order(pages: Pages, state: str | None) -> tuple[Ids, int]:
    """The ids in `state`, or in any, and the highest id that the export needs to look at.

    First come the messages in progress, then the ready, the delayed and the dead.
    """
    survey = _Survey(pages.scan_present(state))
    by_row, missed = _arranged(survey.ready, _rows_from_the_back(pages) if survey.ready else ())
    live = chain(survey.in_progress, merge(by_row, missed))
    groups = _groups_in_order(survey.members)
    # A group's members keep the positions that they hold between them, and swap to get into order.
    live_in_order = (
        next(groups[survey.members[id_].group]) if id_ in survey.members else id_ for id_ in live
    )
    by_death = (message["id"] for message in pages.scan_present("dead"))
    dead = _arranged(survey.dead, reversed(array("Q", by_death)))[0] if survey.dead else ()
    return chain(live_in_order, (id_ for _, id_ in sorted(survey.delayed)), dead), survey.last_id


def _rows_from_the_back(pages: Pages) -> Iterator[int]:
    """The ids of the ready messages, last row first, some of them more than once.

    Taking moves rows to the front, so from the back it only makes some be read again. Handing messages back
    moves rows the other way, and for that each window of rows overlaps the one before.
    """
    counts = pages.counts()
    width = pages.rows_in_one_reply(counts)
    start = counts["ready"]
    while start > 0:
        start = max(start - (width - width // 4), 0)
        window: list[int] = []
        while len(window) < width and (page := pages.peek("ready", start + len(window), width - len(window))):
            window += (message["id"] for message in page)
        yield from reversed(window)


def _arranged(ids: "array[int]", backwards: Ids) -> "tuple[array[int], array[int]]":
    """The ascending `ids` in the reverse order of `backwards`, and apart those that it does not name."""
    found, missing = array("Q"), bytearray(b"\1") * len(ids)
    for id_ in backwards:
        index = bisect_left(ids, id_)
        if index < len(ids) and ids[index] == id_ and missing[index]:
            missing[index] = False
            found.append(id_)
    found.reverse()
    return found, array("Q", compress(ids, missing))


def _groups_in_order(members: dict[int, _Member]) -> dict[str, Iterator[int]]:
    groups = defaultdict(list)
    for id_ in sorted(members, key=lambda id_: (members[id_].place, id_)):
        groups[members[id_].group].append(id_)
    return {group: iter(ids) for group, ids in groups.items()}


def with_groups_held(exported: Iterable[Message]) -> Iterator[Message]:
    """Where the first of a group was put off, the rest become due with it. Their copies would overtake it."""
    held_until: dict[str, int] = {}
    for message in exported:
        until = held_until.get(message.get("group", ""))
        if until and message["state"] in ("ready", "delayed") and message.get("due_at_ms", 0) < until:
            message = message | {"at_ms": until}
        elif message.get("group_place") == 0 and keeps_its_delay(message):
            held_until[message["group"]] = message["due_at_ms"]
        yield message
