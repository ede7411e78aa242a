"""`search`: the messages of one state that match, as their ids or as previews."""

from typing import Any

from qd.engine.commands import reading
from qd.engine.commands.core import Engine, Result
from qd.engine.state.placement import Found
from qd.engine.tables.runs import Run
from qd.ops import causes
from qd.ops.grouping import Stretches, end_of_stretch
from qd.ops.phrases import PIECE_CHARACTERS, Phrase, Words
from qd.ops.sweep import Step, Stored, Sweep, error_on_disk
from qd.records.parcel import Body, attachment_in
from qd.records.position import Ref
from qd.writer.messages import fill_in, has_headers, message_of

_PREVIEW_CHARACTERS = 200
_ID_BYTES = 9
# The numbers of a message, and the names of all its fields.
_FIELD_BYTES = 512


class Search:
    def __init__(
        self, engine: Engine, sweep: Sweep, match: dict[str, Any], most: int, previews: bool
    ) -> None:
        self._engine, self._sweep, self._match = engine, sweep, match
        self._most, self._previews = most, previews
        self._text = Phrase(match["text"]) if "text" in match else None
        self._error_text = Phrase(match["error_text"]) if "error_text" in match else None
        self._error_words = Words(match["error_words"]) if "error_words" in match else None
        self._sifts_errors = bool(match.keys() & {"error", "error_text", "error_words", "cause"})
        self._sifts_parcels = bool(self._text or match.get("headers"))
        self._found: list[Result | int] = []
        self._size = 0
        self._notes: dict[int, Result] = {}

    async def page(self, stretches: Stretches | None) -> Result:
        """With `stretches`, it passes over those that are known to lack its cause."""
        sweep = self._sweep
        while True:
            known = (await stretches.next_of(sweep))[1] if stretches else None
            if known and self._match["cause"] not in known.tally.groups:
                sweep.skip_to(known.stop, known.letters)
            else:
                await self._search_slice(end_of_stretch(sweep) if stretches else sweep.end)
            if not sweep.goes_on:
                return sweep.result({"messages" if self._previews else "ids": self._found}, self._size)

    async def _search_slice(self, end: int) -> None:
        async with self._sweep.slice(self._needs, end) as steps:
            if not self._match.keys().isdisjoint(reading.MATCHED_IN_ROW):
                steps = [step for step in steps if reading.may_match(step[1].run, self._match)]
            if self._previews:  # A lease may end during a read.
                self._notes = {mark: reading.note_of(self._engine, found, True) for mark, found in steps}
            await self._collect(await self._with_matching_error(steps) if self._sifts_errors else steps)

    def _needs(self, run: Run) -> list[Ref]:
        return [*(error_on_disk(run) if self._sifts_errors else ()), *self._needs_once_chosen(run)]

    def _needs_once_chosen(self, run: Run) -> list[Ref]:
        if self._previews:
            return [(run.position, run.length), *_texts_of(run)]
        return [(run.position, run.length)] if self._sifts_parcels else []

    async def _with_matching_error(self, steps: list[Step]) -> list[Step]:
        sweep, kept = self._sweep, []
        stored = await sweep.read_errors(steps)
        for step in steps:
            if sweep.turn_is_over():
                await sweep.give_way()
            if self._error_matches(stored.error_of(step[1].run) or ""):
                kept.append(step)
        return kept

    def _error_matches(self, error: str) -> bool:
        match, phrase, words = self._match, self._error_text, self._error_words
        return (
            match.get("error", "") in error
            and (phrase is None or phrase.is_in_error(error))
            and (words is None or words.are_in_error(error))
            and ("cause" not in match or match["cause"] == causes.cause_of(error))
        )

    async def _collect(self, steps: list[Step]) -> None:
        sweep = self._sweep
        if not self._sifts_parcels:
            steps = steps[: self._most - len(self._found)]
        stored = await sweep.read([ref for _, found in steps for ref in self._needs_once_chosen(found.run)])
        for mark, found in steps:
            run = found.run
            for index in range(run.n):
                if sweep.turn_is_over():
                    await sweep.give_way()
                if self._sifts_parcels and not await self._parcel_matches(stored, run, index):
                    continue
                self._add(stored, mark, found, index)
                if len(self._found) == self._most or self._size >= sweep.reply_room:
                    sweep.stop_at(mark + index + 1)
                    return

    async def _parcel_matches(self, stored: Stored, run: Run, index: int) -> bool:
        label, bodies, _ = stored.parcel(run.position)
        if not label or not has_headers(label[3], self._match.get("headers")):
            return False
        if self._text is None:
            return True
        if (text := _as_text(bodies[run.slot + index])) is None:
            return False
        if len(text) <= PIECE_CHARACTERS:
            return self._text.is_in(text)
        for is_there in self._text.in_pieces(text):
            if is_there:
                return True
            if self._sweep.turn_is_over():
                await self._sweep.give_way()
        return False

    def _add(self, stored: Stored, mark: int, found: Found, index: int) -> None:
        if not self._previews:
            self._found.append(found.run.id + index)
            self._size += _ID_BYTES
            return
        run = found.carve(found.run.id + index, 1)[0]
        message = _preview(stored, run) | reading.outline_of(found.state, run) | self._notes[mark]
        self._found.append(message)
        texts = [it for it in message.values() if isinstance(it, str)]
        self._size += _FIELD_BYTES + run.label_bytes + len("".join(texts).encode())


def _texts_of(run: Run) -> list[Ref]:
    return [ref for ref in run.attachments(of_failures=False) if ref != run.result]


def _as_text(body: Body | None) -> str | None:
    try:
        return body.decode() if isinstance(body, bytes) else body
    except UnicodeDecodeError:
        return None


def _preview(stored: Stored, run: Run) -> Result:
    label, bodies, _ = stored.parcel(run.position)
    put_at, headers, body = (label[2], label[3], bodies[run.slot]) if label else (run.ready_at, None, None)
    message = message_of(run, None, put_at, headers, delivered=False)
    del message["body"]
    texts = {ref: attachment_in(stored.parcel(ref[0])) for ref in _texts_of(run)}
    fill_in(message, run.replace(result=None), texts, with_failures=False)
    if run.error:
        message["error"] = causes.headline(message["error"])
    if body is None:
        message["damaged"] = True
    elif (text := _as_text(body)) is not None:
        message["preview"] = text[:_PREVIEW_CHARACTERS]
    return message
