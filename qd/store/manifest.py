"""The manifest names the log's segments and its checkpoint.

It is kept twice and rewritten in place, one copy after the other. So one copy is always whole, the
loss of either is mended from the other, and a full disk cannot stop an update.
"""

import json
import re
from dataclasses import dataclass
from zlib import crc32

from qd.errors import Fatal
from qd.records.position import NO_CHECKPOINT, Checkpoint, Mark
from qd.records.schema import FORMAT_VERSION
from qd.store.disk import BLOCK, Disk

COPIES = ("manifest-a", "manifest-b")
UNFINISHED = "unfinished"
"""A file that stands in a directory while a restore or a repair fills it."""
_TEXT = re.compile(rb"qd manifest (\d+) ([0-9a-f]{8})\n([^\n]*)\n")
_HEADROOM = 60 << 10


@dataclass(frozen=True, slots=True)
class Manifest:
    log_id: bytes
    generation: int = 0
    epoch: int = 0
    segments: tuple[int, ...] = ()
    checkpoint: Checkpoint = NO_CHECKPOINT
    durable: int = 0
    """The log is known to reach this position."""
    draft: bool = False
    """All that follows `durable` is a checkpoint under way, which nothing depends on. A start erases it."""

    def encode(self) -> bytes:
        fields = {
            "log_id": self.log_id.hex(),
            "generation": self.generation,
            "epoch": self.epoch,
            "durable": self.durable,
            "start": self.checkpoint.start,
            "parts": self.checkpoint.parts,
            "segments": self.segments,
        }
        if self.draft:
            fields["draft"] = True
        body = json.dumps(fields, separators=(",", ":")).encode()
        return b"qd manifest %d %08x\n%s\n" % (FORMAT_VERSION, crc32(body, FORMAT_VERSION), body)


def unknown_version(where: object, version: int) -> Fatal:
    return Fatal(
        f"{where} has format version {version}, and this qd reads up to {FORMAT_VERSION}; upgrade qd"
    )


def refuse_unfinished(disk: Disk) -> None:
    if UNFINISHED in disk.names():
        raise Fatal(f"a `qd restore` or `qd repair` into {disk.path} did not finish; run it again")


def read_copy(disk: Disk, name: str) -> Manifest | None:
    """None if this copy is missing or damaged."""
    try:
        with disk.opened(name) as file:
            # After a crash it may be in the cache alone, and about to become the only whole copy.
            disk.sync(file)
            # After a failed sync the cache can show a whole copy where the disk has a torn one.
            disk.uncache(file)
            found = _TEXT.match(disk.read(file, 0, disk.size(file)))
    except FileNotFoundError:
        return None
    if not found or crc32(found[3], int(found[1]) & 0xFFFFFFFF) != int(found[2], 16):
        return None
    if int(found[1]) > FORMAT_VERSION:
        raise unknown_version(disk.path / name, int(found[1]))
    fields = json.loads(found[3])
    checkpoint = Checkpoint(Mark(*fields["start"]), tuple(map(tuple, fields["parts"])))
    log_id, segments = bytes.fromhex(fields["log_id"]), tuple(fields["segments"])
    durable, draft = fields["durable"], fields.get("draft", False)
    return Manifest(log_id, fields["generation"], fields["epoch"], segments, checkpoint, durable, draft)


def read(disk: Disk) -> tuple[Manifest | None, tuple[str, ...]]:
    """The newest whole copy, and the order in which to write the next so that this one goes last."""
    copies = {name: read_copy(disk, name) for name in COPIES}
    if len({copy.log_id for copy in copies.values() if copy}) > 1:
        raise Fatal(
            f"{' and '.join(COPIES)} in {disk.path} belong to different logs; "
            "nothing was changed: remove the one that was copied there"
        )
    order = sorted(COPIES, key=lambda name: copy.generation if (copy := copies[name]) else -1)
    return copies[order[-1]], tuple(order)


def was_written(disk: Disk) -> bool:
    """Whether the files show more than a first start that was cut short: part of the first copy."""
    if disk.exists(COPIES[1]):
        return True
    if not disk.exists(COPIES[0]):
        return False
    with disk.opened(COPIES[0]) as file:
        data = disk.read(file, 0, BLOCK)
    padded = data.endswith(b"\0") and not any(data[BLOCK // 8 :])
    return not padded and not b"qd manifest ".startswith(data[:12])


def write(disk: Disk, manifest: Manifest, order: tuple[str, ...] = COPIES) -> None:
    text = manifest.encode()
    text += bytes(-len(text) % BLOCK)
    for name in order:
        with disk.opened(name, write=True) as file:
            size = disk.size(file)
            padded = text if len(text) <= size else text + bytes(_HEADROOM)
            disk.write_synced(file, 0, [padded], len(padded))
        if not size:
            disk.sync_directory()


def keep_headroom(disk: Disk, manifest: Manifest) -> None:
    """Lengthen the copies while the disk has room, so that no later update needs any."""
    length = len(manifest.encode())
    for name in COPIES:
        with disk.opened(name, write=True) as file:
            if (size := disk.size(file)) < length + _HEADROOM * 3 // 4:
                disk.allocate(file, size, length + _HEADROOM - size)
