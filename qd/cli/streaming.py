"""`--lines`. A pipe's lines are stored as they come, through a full queue and a daemon that is away.

A pipe cannot be read again, so what can be waited out is, and no line is read while earlier ones wait.
"""

import itertools
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import click

from qd.cli import rehearsal
from qd.cli.connection import limits
from qd.cli.exits import Exit, Failure
from qd.cli.lines import Entry, LineReader, PipeReader, in_batches
from qd.cli.loading import Loaded, load, span_of, telling
from qd.cli.output import remark
from qd.cli.pipe import Pipe, is_pipe, reading
from qd.cli.steps import Destination, steps_of
from qd_client import Client, DiskFull, Forbidden, OutcomeUnknown, QdError, QueueFull, Unauthorized
from qd_client._patience import OUTAGES
from qd_client._retry import _RESEND_WINDOW_S

Report = Callable[[Loaded], None]
"""Hears of lines once they are stored. To keep memory bounded, it takes the ids out."""

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5
_QUIET_S = 60


def store_lines(
    client: Client, to: Destination, source: BinaryIO, options: dict[str, Any], report: Report
) -> Loaded:
    """Each line is a body. However this fails, the error says what was stored."""
    allowed = limits(client)
    if not is_pipe(source):
        checking = LineReader(lambda number, line: Entry(number, line, options), allowed.body)
        loaded = load(client, to, source, checking)
        report(loaded)
        return loaded
    loaded, reader = Loaded(), PipeReader(options, allowed.body, remark)
    with telling(loaded.so_far), reading(source) as pipe:
        shipper = _Shipper(client, to, pipe, loaded, report)

        def ship(entries: Iterator[Entry]) -> None:
            bad_lines: list[Failure] = []
            for batch in in_batches(_until_bad(entries, bad_lines), to.name, allowed):
                shipper.store(batch.entries)
            if bad_lines:
                raise bad_lines[0]

        try:
            for chunk in pipe.chunks():
                ship(reader.feed(chunk))
            if not pipe.stopped_by:
                ship(reader.finish())
        except KeyboardInterrupt:
            pipe.stopped_by = pipe.stopped_by or signal.SIGINT
        if pipe.stopped_by:
            # The same Ctrl-C may have stopped the writer within a line, and half a line is no message.
            why = f" before the end of line {reader.unfinished_line}" if reader.unfinished_line else ""
            if pipe.stopped_by == signal.SIGTERM:
                raise Failure(f"terminated{why}", Exit.TERMINATED)
            raise Failure(f"interrupted{why}", Exit.INTERRUPTED)
    return loaded


def _until_bad(entries: Iterator[Entry], bad_lines: list[Failure]) -> Iterator[Entry]:
    """So that what is stored before a bad line does not depend on how the bytes arrived."""
    try:
        yield from entries
    except Failure as failure:
        bad_lines.append(failure)


class _Shipper:
    def __init__(self, client: Client, to: Destination, pipe: Pipe, loaded: Loaded, report: Report) -> None:
        self._client, self._to, self._pipe, self._loaded, self._report = client, to, pipe, loaded, report
        self._identity, self._sequence = os.urandom(16), itertools.count(1)
        retry_ms = click.get_current_context().params["retry_ms"]
        self._patience_s = math.inf if retry_ms is None else retry_ms / 1000
        self._noted_at: dict[bool, float] = {}
        self._give_up_at, self._pause_s = math.inf, _FIRST_PAUSE_S

    def store(self, entries: list[Entry]) -> None:
        """A part that is refused is halved, which finds the line at fault, or what there is room for."""
        self._start_afresh()
        most = len(entries)
        while part := entries[:most]:
            refusal = self._send(part)
            if refusal is None:
                self._report(self._loaded)
                self._start_afresh()
                entries, most = entries[most:], 2 * most
            elif len(part) > 1:
                most = len(part) // 2
            elif isinstance(refusal, (QueueFull, DiskFull)):
                most = 1
                self._wait_out(refusal)
            else:
                rehearsal.name_refused_line(self._client, self._to, part, refusal)

    def _send(self, entries: list[Entry]) -> QdError | None:
        """The daemon's refusal, if any. Every try has the same `once`, so the lines are stored once."""
        steps, number = steps_of(self._to, entries, {}), next(self._sequence)
        doubted_since = math.inf
        while True:
            sent_at, self._loaded.in_doubt = time.monotonic(), span_of(entries)
            try:
                result = self._client.call("atomic", ops=steps, once=(self._identity, number, number))
                break
            except (*OUTAGES, Unauthorized, Forbidden) as error:  # None of these tells of an earlier try.
                if isinstance(error, OutcomeUnknown):
                    doubted_since = min(doubted_since, sent_at)
                elif doubted_since == math.inf:
                    self._loaded.in_doubt = ""
                self._wait_out_outage(error, doubted_since)
            except QdError as refusal:
                self._loaded.in_doubt = ""
                return refusal
        self._loaded.add(entries, steps, result["results"])
        return None

    def _wait_out_outage(self, error: QdError, doubted_since: float) -> None:
        try:
            if not isinstance(error, OUTAGES) or time.monotonic() - doubted_since > _RESEND_WINDOW_S:
                raise error
            self._wait_out(error)
        except QdError:
            if self._loaded.in_doubt:
                raise OutcomeUnknown(error.message) from error
            raise

    def _wait_out(self, error: QdError) -> None:
        if self._pipe.stopped_by:
            raise KeyboardInterrupt
        now = time.monotonic()
        if now >= self._give_up_at:
            raise error
        is_outage = isinstance(error, OUTAGES)
        if now - self._noted_at.get(is_outage, -math.inf) > _QUIET_S:
            self._noted_at[is_outage] = now
            remark(f"Waiting to store line {self._loaded.last_line + 1}: {error.message}")
        self._pipe.pause(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _start_afresh(self) -> None:
        self._give_up_at, self._pause_s = time.monotonic() + self._patience_s, _FIRST_PAUSE_S
