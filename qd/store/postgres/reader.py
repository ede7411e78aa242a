"""Reading the chain of frames, and telling why it breaks: a drop, a database that lost commits, or damage."""

import logging
from collections.abc import AsyncIterator
from typing import NoReturn

from qd.records.frame import HEADER_BYTES, Frame, decode_header, salt_of
from qd.records.position import ORIGIN, Damage, extent_of, position_at
from qd.store.postgres import losses
from qd.store.postgres.database import Database, HeadRow, Loss, Manifest, Pace, StartOver, Uncertain, Witness
from qd.store.postgres.losses import HEADLINE

log = logging.getLogger(__name__)

_READ_BYTES = 1 << 20


class Reader:
    def __init__(self, database: Database, pace: Pace, witness: Witness | None) -> None:
        self._database, self._pace = database, pace
        self.witness = witness
        self.log_id = witness.log_id if witness else b""
        self.mark = ORIGIN
        """How far the log has been read."""
        self.losses: list[Loss] = []
        """As of the last head. All have been accepted."""
        self._losses_read_in: tuple[int, bytes | None] | None = None
        self._recording = Pace(database)

    async def head(self) -> HeadRow:
        return await self._checked_head(compare_frame=False)

    async def check_witness(self) -> None:
        """A log that lost its end may have grown past that point again, with other frames."""
        await self._checked_head(compare_frame=True)

    async def _checked_head(self, compare_frame: bool) -> HeadRow:
        while True:
            head = await self._pace.insist(self._database.head)
            if not self.witness or await self._holds(head, self.witness, compare_frame):
                break
            # If this fails, the next server to answer may be one that has lost nothing.
            await self._try_to_record_loss(self.witness)
            compare_frame = True
        if head is None or head.log_id != self.log_id:
            raise StartOver(f"{self._database.name} was replaced")
        # Recording a loss changes these, so it also defeats a claim on the head that was read before it.
        if self._losses_read_in != (head.epoch, head.owner):
            self.losses = await self._pace.insist(self._database.losses)
            losses.refuse_if_open(self._database, self.losses)
            self._losses_read_in = head.epoch, head.owner
        return head

    async def _holds(self, head: HeadRow | None, witness: Witness, compare_frame: bool) -> bool:
        if head is None or head.log_id != witness.log_id or head.end.position < witness.end.position:
            return False
        if not compare_frame:
            return True
        (data,) = await self._pace.insist(lambda: self._database.slices([(witness.position, HEADER_BYTES)]))
        header = decode_header(salt_of(self.log_id), witness.position, data)
        if header is not None and header.end == witness.end:
            return True
        return not (await self.manifest()).needs(extent_of(witness.position))

    async def _try_to_record_loss(self, witness: Witness) -> None:
        """Returns only if the database did not confirm the record."""
        database = self._database
        try:
            if losses.is_accepted(witness, await database.losses()):
                self.witness = None
                raise StartOver(f"{database.name} has lost commits, and an operator has accepted that")
            if not self._recording.failures:
                log.critical("%s of %s; this daemon runs until it has recorded that", HEADLINE, database.name)
            await database.record_loss(witness)
        except Uncertain as error:
            # Reads may succeed meanwhile, so this has a pace of its own, which logs each cause once.
            await self._recording.after_failure(error)
        else:
            raise losses.refusal(database, witness)

    async def manifest(self) -> Manifest:
        # Twice, since a failover can undo a new log, and a resend make it again before the head is read.
        for _ in range(2):
            if manifest := await self._pace.insist(self._database.manifest):
                return manifest
            await self.head()
        raise Damage(0, "its manifest is missing")

    async def frames(self, limit: int) -> AsyncIterator[Frame]:
        """One read's worth of the frames after `mark`. The log is durable up to `limit`, which lies ahead."""
        for start in self.mark.position, position_at(extent_of(self.mark.position) + 1):
            stop = min(limit, start + _READ_BYTES)
            if start < stop and (rows := await self._rows(start, stop)):
                break
        else:
            await self.broken()
        salt = salt_of(self.log_id)
        for position, data in rows:
            header = decode_header(salt, position, data)
            if header is None or header.previous != self.mark.checksum:
                await self.broken()
            frame = Frame(header, data)
            frame.verify()
            self.mark, self.witness = header.end, Witness(self.log_id, header.epoch, position, header.end)
            yield frame

    async def _rows(self, start: int, stop: int) -> list[tuple[int, bytes]]:
        return await self._pace.insist(lambda: self._database.frames(start, stop))

    async def broken(self) -> NoReturn:
        await self.check_witness()
        if (await self.manifest()).checkpoint.start.position > self.mark.position:
            raise StartOver(f"{self._database.name} has dropped frames that this process had not read")
        raise Damage(self.mark.position, "a confirmed frame is missing or damaged")
