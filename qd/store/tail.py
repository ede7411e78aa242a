"""What a start cuts off after the last whole frame.

That is nearly always a write that a crash left unfinished. But damage to the very last frame can look
the same, so the bytes are first copied to a file.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from qd.records.frame import HEADER_BYTES
from qd.records.position import Mark, Ref, extent_of, offset_of, position_at
from qd.store import segments
from qd.store.disk import BLOCK, NO_ROOM, Disk
from qd.store.manifest import Manifest
from qd.store.segments import Segments, name_of

log = logging.getLogger(__name__)

MOST_COPIES = 8


def find(disk: Disk, manifest: Manifest, end: Mark) -> list[Ref]:
    """The position and length of each piece to cut off. Raise Damage if one is known to be confirmed."""
    reader = Segments(disk, manifest.log_id)
    torn = {it.position: it.length for it in reader.torn_tail(end, manifest.segments, manifest.durable)}
    return sorted((dict(_without_header(disk, reader, manifest, end)) | torn).items())


def _without_header(disk: Disk, reader: Segments, manifest: Manifest, end: Mark) -> Iterator[Ref]:
    """With no header to give a frame's length, all that follows in its segment is taken."""
    for position in end.position, position_at(extent_of(end.position) + 1):
        number, offset = extent_of(position), offset_of(position)
        if number not in manifest.segments:
            continue
        # A recycled segment holds old frames, but a commit pads the block in which it ends with zeros.
        if (
            segments.began_zeroed(disk, number)
            or any(reader.read(position, -offset % BLOCK))
            or _resembles_header(reader.read(position, HEADER_BYTES), position, end)
        ) and (length := segments.end_of_data(disk, number, offset) - offset):
            yield position, length


def _resembles_header(data: bytes, position: int, end: Mark) -> bool:
    """Whether any field that ties a header to this place is left: position, durable end or previous."""
    fields = (4, position.to_bytes(8)), (12, end.position.to_bytes(8)), (24, end.checksum.to_bytes(4))
    return any(any(field) and data.startswith(field, at) for at, field in fields)


def erase_draft(disk: Disk, manifest: Manifest) -> None:
    for number in manifest.segments:
        if number >= extent_of(manifest.durable):
            offset = offset_of(max(manifest.durable, position_at(number)))
            with disk.opened(name_of(number), write=True) as file:
                # All of it, since after a failed sync the medium may hold what the cache does not.
                length = disk.size(file) - offset
                disk.write_synced(file, offset, [bytes(length)], length)


def cut_off(disk: Disk, manifest: Manifest, piece: Ref) -> None:
    name, offset = name_of(extent_of(piece[0])), offset_of(piece[0])
    with disk.opened(name, write=True) as file:
        data = disk.read(file, offset, piece[1])
        copy = _keep(disk, manifest, data)
        log.warning(
            "cutting off an unfinished write in %s at offset %d, or a damaged last frame: %d bytes, %s",
            disk.path / name,
            offset,
            len(data),
            f"kept in {disk.path / copy}" if copy else "which the disk has no room to keep",
        )
        disk.write_synced(file, offset, [bytes(len(data))], len(data))


def _keep(disk: Disk, manifest: Manifest, data: bytes) -> str | None:
    prefix = f"cut-off-{manifest.log_id.hex()[:8]}-"
    # With the checksum in its name, a whole copy survives a start that crashes while it erases.
    name = f"{prefix}{manifest.epoch:06}-{crc32(data):08x}"
    earlier = sorted(it for it in disk.names() if it.startswith(prefix) and len(it) == len(name))
    for oldest in [it for it in earlier if it != name][: 1 - MOST_COPIES]:
        disk.remove(oldest)
    try:
        with disk.opened(name, write=True) as file:
            disk.allocate(file, 0, len(data))
            disk.write_synced(file, 0, [data], len(data))
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        with suppress(FileNotFoundError):
            disk.remove(name)
        return None
    disk.sync_directory()
    return name
