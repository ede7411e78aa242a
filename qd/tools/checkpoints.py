"""Reading what is left of a checkpoint, and finding checkpoints that no manifest points to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgpack

from qd.engine.state.snapshot import Entry, pages_of
from qd.records.position import Checkpoint, Ref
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


class Saved:
    """A checkpoint, sorted by queue, so that damage to one queue costs no other."""

    def __init__(self, source: Source, checkpoint: Checkpoint) -> None:
        self.start = checkpoint.start.position
        self.flaws: list[Flaw] = []
        self.queues: dict[str, SavedQueue] = {}
        self.counters: Entry | None = None
        self.callers: list[Entry] = []
        self.names_every_queue = True
        queue = SavedQueue()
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
