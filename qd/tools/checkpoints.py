"""Reading what is left of a checkpoint, and finding checkpoints that no manifest points to."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import msgpack

from qd.engine.state.snapshot import Entry, frozen_page, pages_of
from qd.engine.tables.pages import FrozenPage
from qd.records.entries import PageRow, decode_entry
from qd.records.position import Checkpoint, Ref
from qd.records.schema import Shape, decode
from qd.tools.source import Flaw, Progress, Source
from qd.writer.checkpoint import decode_pointer

_DAMAGED = "a piece of the checkpoint is damaged"


@dataclass(slots=True)
class SavedQueue:
    entries: list[tuple[Entry, list[bytes | None]]] = field(default_factory=list)
    """Each with the pages that it refers to. None stands for a damaged one."""
    has_all_entries: bool = True

    @property
    def whole(self) -> bool:
        return self.has_all_entries and not any(None in pages for _, pages in self.entries)

    def pages(self) -> Iterator[tuple[str, PageRow, FrozenPage | None]]:
        """Each with the name of its table. None stands for a damaged one."""
        label = ""
        for entry, pages in self.entries:
            kind, facts = decode_entry(entry)
            label = facts.name if kind == "table" else label
            for stored, data in zip(facts.pages if pages else (), pages, strict=True):
                row = decode(PageRow, stored)
                yield label, row, frozen_page(row, data) if data else None

    def rows(self, table: str | None, shape: Shape) -> Iterator[Any]:
        """Those that can be read."""
        for label, _, page in self.pages():
            if page and label == table:
                yield from page.rows(shape)

    def has_all_of(self, table: str | None) -> bool:
        return self.has_all_entries and all(page for label, _, page in self.pages() if label == table)

    def holes_in(self, table: str) -> Callable[[str], bool]:
        """For a table that is sorted by a name: a test of whether that one may have been in what is lost."""
        pages = [(row.first_key[0], page) for label, row, page in self.pages() if label == table]

        def may_be_lost(name: str) -> bool:
            number = bisect_right(pages, name, key=itemgetter(0))
            if number == len(pages) and not self.has_all_entries:
                return True
            return number > 0 and pages[number - 1][1] is None

        return may_be_lost


class Saved:
    """A checkpoint, sorted by queue, so that damage to one queue costs no other."""

    def __init__(self, source: Source, checkpoint: Checkpoint) -> None:
        self.start = checkpoint.start.position
        self.flaws: list[Flaw] = []
        self.queues: dict[str, SavedQueue] = {}
        self.counters: Entry | None = None
        self.callers: list[Entry] = []
        self.names_every_queue = True
        self.flows = queue = SavedQueue()
        """Their entries come before those of the queues."""
        for entry in entries_of(source, checkpoint, self.flaws):
            if entry is None:
                # It may have begun another queue, so what follows belongs to none.
                queue.has_all_entries, self.names_every_queue, queue = False, False, SavedQueue()
            elif entry[0] == "counters":
                self.counters = entry
            elif entry[0] == "callers":
                self.callers.append(entry)
                queue = SavedQueue()
            else:
                if entry[0] == "queue":
                    queue = self.queues[entry[1]] = SavedQueue()
                pages = [_pieces(source, ref, self.flaws)[0] for ref in pages_of(entry)]
                queue.entries.append((entry, pages))


def entries_of(source: Source, checkpoint: Checkpoint, flaws: list[Flaw]) -> Iterator[Entry | None]:
    """None stands for damaged entries, whose place is added to `flaws`."""
    for part in checkpoint.parts:
        for piece in _pieces(source, part, flaws):
            yield None if piece is None else msgpack.unpackb(piece, use_list=False)


def _pieces(source: Source, ref: Ref, flaws: list[Flaw]) -> list[bytes | None]:
    found = source.parcel(*ref)
    if not found or not found.intact:
        flaws.append(Flaw(*ref, _DAMAGED))
    return [body if isinstance(body, bytes) else None for body in found.bodies] if found else [None]


def find_checkpoints(source: Source, progress: Progress) -> list[Checkpoint]:
    """Each ends with a pointer to itself. The oldest comes first."""
    pointers = (
        decode_pointer(found.bodies[0])
        for _, _, found in source.all_parcels(progress, "Looking for checkpoints")
        if not found.label and found.intact
    )
    return list(filter(None, pointers))
