"""Files that are named like a segment, but that the manifest does not list.

A name proves nothing. Only what a crash of this log left behind is removed; a user's file is never
removed or overwritten.
"""

import errno
import itertools
import logging
from collections.abc import Iterable

from qd.errors import Fatal
from qd.records.frame import MAGIC
from qd.records.position import FIRST_OFFSET
from qd.store import segments
from qd.store.disk import Disk
from qd.store.segments import name_of

log = logging.getLogger(__name__)

# A directory, a dangling link or another user's file.
_NOT_A_SEGMENT = (errno.EISDIR, errno.ENOENT, errno.ELOOP, errno.EACCES)
_MOST_NAMED = 5


def beginning_of(disk: Disk, number: int) -> bytes | None:
    """Where a segment has its label and first frame's magic. None if this is no file that qd can read."""
    try:
        with disk.opened(name_of(number)) as file:
            return disk.read(file, 0, FIRST_OFFSET + len(MAGIC))
    except OSError as error:
        if error.errno not in _NOT_A_SEGMENT:
            raise
        return None


def may_be_segment(disk: Disk, number: int) -> bool:
    """Of any log, and however damaged."""
    data = beginning_of(disk, number) or b""
    return segments.log_id_of(data) is not None or data[FIRST_OFFSET:] == MAGIC or data[:512] == bytes(512)


def is_of_another_log(disk: Disk, log_id: bytes, number: int) -> bool:
    return bool(beginning_of(disk, number)) and segments.log_id_in(disk, number) not in (None, log_id)


def refuse_other_logs(disk: Disk, log_id: bytes, numbers: Iterable[int]) -> None:
    if others := [name_of(number) for number in numbers if is_of_another_log(disk, log_id, number)]:
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        raise Fatal(
            f"{disk.path} holds segments of another log than its manifest's: "
            f"{', '.join(others[:_MOST_NAMED])}{more}; nothing was changed: give each log its own directory"
        )


def is_leftover(disk: Disk, log_id: bytes, number: int, last: int) -> bool:
    """Whether this log, whose last segment is `last`, was making, recycling or removing the file."""
    if (data := beginning_of(disk, number)) is None:
        return False
    if segments.log_id_of(data) == log_id:
        # Even if every segment was being recycled, none got a higher number. That is somebody's copy.
        return number <= max(2 * last, 1)
    return number == last + 1 and _is_half_made(disk, log_id, number, data)


def _is_half_made(disk: Disk, log_id: bytes, number: int, beginning: bytes) -> bool:
    """It holds nothing but zeros and pieces of its label, in which a power cut may have garbled a byte."""
    label = segments.label(log_id, number, zeroed=True)
    foreign = sum(found not in (0, wanted) for found, wanted in zip(beginning, label, strict=False))
    garbled = foreign == 1 and len(beginning) > FIRST_OFFSET
    return (not foreign or garbled) and segments.end_of_data(disk, number, FIRST_OFFSET) == FIRST_OFFSET


def make_way(disk: Disk, number: int) -> None:
    """Segments are numbered without gaps, so a user's file that has the next name is given another."""
    if disk.exists(name := name_of(number)):
        names = (f"{name}.not-qd-{count}" for count in itertools.count(1))
        disk.rename(name, aside := next(itertools.filterfalse(disk.exists, names)))
        disk.sync_directory()
        log.warning("%s is not part of the log, which needs its name: renamed to %s", disk.path / name, aside)
