"""The `backup` operation: hold the log still for one connection, and let it read the bytes."""

from contextlib import suppress

from qd.engine.commands.core import Result
from qd.errors import NotYet, Refusal
from qd.ops.arguments import bad
from qd.ops.service import Call
from qd.records.position import FIRST_OFFSET, extent_of, offset_of
from qd.records.schema import FORMAT_VERSION
from qd.settings.config import MIB
from qd.writer.session import HeldLog, Session
from qd.writer.space import Effect
from qd.writer.writer import Writer

LARGEST_READ = MIB


def backup(call: Call, position: int | None = None, length: int | None = None, done: bool = False) -> object:
    if call.writer.space.paused:
        raise NotYet  # Extents are being recycled.
    if position is None and length is None:
        return _finish(call) if done else _begin(call)
    if done:
        raise bad("give either `done`, or `position` and `length`")
    if position is None or length is None:
        raise bad("give both `position` and `length`, or neither")
    _check_still_held(held := _begun(call.session))
    size = held.sizes.get(extent_of(position), 0)
    if not FIRST_OFFSET <= offset_of(position) <= size - length:
        raise bad("`position` and `length` reach outside the extents of this backup")
    return _read(call.writer, held, position, length)


def _begun(session: Session) -> HeldLog:
    if session.backup is None:
        raise bad("no backup was begun on this connection; send `backup` with no arguments first")
    return session.backup


def _check_still_held(held: HeldLog) -> None:
    if not held.sizes:
        raise Refusal("disk_full", "the disk is full and needed the room that this backup held; begin again")


def _begin(call: Call) -> Result:
    """Like any reply, this one waits until all that it tells of is durable."""
    writer, session, _ = call
    if session.backup:
        session.backup.release()
    session.backup = held = writer.maintenance.hold_still()
    return {
        "format": FORMAT_VERSION,
        "log_id": writer.log_id.hex(),
        "taken_at_ms": held.taken_at_ms,
        "start": held.checkpoint.start,
        "parts": held.checkpoint.parts,
        "end": writer.end.position,
        "extents": sorted(held.sizes.items()),
    }


def _finish(call: Call) -> Result:
    """The copy is good even if a full disk has since ended the hold, or has no room to note the time."""
    writer, session, _ = call
    held = _begun(session)
    with suppress(Refusal):
        writer.space.admit(Effect.CLEARS)
        writer.engine.emit("backed_up", held.taken_at_ms)
    held.release()
    session.backup = None
    return {}


async def _read(writer: Writer, held: HeldLog, position: int, length: int) -> Result:
    (data,) = await writer.store.read_many([(position, length)])
    _check_still_held(held)
    return {} if data is None else {"data": data.ljust(length, b"\0")}
