"""Putting or publishing a file's lines, so that a bad line is named before anything is stored.

The file is read to its end into batches, which wait in a temporary file. One batch is one `atomic`. Where
there are several, the daemon first rehearses each.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO

from qd.cli import rehearsal
from qd.cli.connection import limits
from qd.cli.exits import Exit, Failure, explain
from qd.cli.flow_import import FlowImporter
from qd.cli.lines import Entry, LineReader, Setup, in_batches
from qd.cli.output import counted
from qd.cli.spool import Spool, temporary_file
from qd.cli.steps import Destination, Step, steps_of, with_inputs_in_order
from qd_client import Client, NotLeader, OutcomeUnknown, QdError, TooLarge, Unreachable


@dataclass
class Loaded:
    ids: "array[int]" = field(default_factory=lambda: array("Q"))
    copies: "dict[str, array[int]]" = field(default_factory=dict)
    """In place of `ids` where the lines are published: those of each queue."""
    copied: Counter[str] = field(default_factory=Counter)
    """How many lines each queue got."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many lines each full queue went without."""
    setting_up: bool = False
    lines: int = 0
    duplicates: int = 0
    replaced: int = 0
    last_line: int = 0
    in_doubt: str = ""

    def so_far(self) -> str:
        if self.in_doubt:
            return (
                f"Of {self.in_doubt}, all or none were stored; earlier lines were, and later ones were not."
            )
        if self.lines:
            return f"Stored {counted(self.lines - self.duplicates)}; go on from line {self.last_line + 1}."
        if self.setting_up:
            return "No message was stored. Some schedules or subscriptions may be, and can be imported again."
        return "Nothing was stored."

    def add(self, entries: list[Entry], steps: list[Step], results: list[dict[str, Any]]) -> None:
        for step, result in zip(steps, results, strict=True):
            self._add_step(step, result)
        self.last_line, self.in_doubt = entries[-1].line, ""

    def _add_step(self, step: Step, result: dict[str, Any]) -> None:
        op, arguments = step
        count = len(arguments["bodies"]) if "bodies" in arguments else 1
        self.lines += count
        if op == "publish":
            for queue, ids in result["queues"].items():
                self.copies.setdefault(queue, array("Q")).extend(ids)
                self.copied[queue] += len(ids)
            self.skipped.update(dict.fromkeys(result["skipped"], count))
        else:
            self.ids.extend(result["ids"])
            self.duplicates += bool(result.get("duplicate"))
            self.replaced += "replaced" in result


def span_of(entries: list[Entry]) -> str:
    return f"lines {entries[0].line} to {entries[-1].line}"


@contextmanager
def telling(so_far: Callable[[], str]) -> Iterator[None]:
    """Add to any failure what was stored."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if failure := explain(error):
            raise Failure(f"{failure.message.rstrip('.')}. {so_far()}", Exit(failure.exit_code)) from None
        raise


def load(
    client: Client,
    to: Destination,
    source: BinaryIO,
    reader: LineReader,
    setups: Sequence[tuple[int, Setup]] = (),
    flows: FlowImporter | None = None,
) -> Loaded:
    """However this fails, the error says what was stored. `reader` fills `setups` and `flows` as it goes."""
    allowed = limits(client)
    loaded = Loaded()
    with telling(lambda: _so_far(loaded, flows)), temporary_file() as file:
        entries = chain(reader.read(source), flows.held_back() if flows else ())
        spool = Spool(file, (batch.packed for batch in in_batches(entries, to.name, allowed)))
        in_steps = len(spool.sizes) > 1 or to.is_topic or setups
        if in_steps and allowed.messages > 1:  # A rehearsal needs room for its veto.
            spool.replay("Checking", _in_parts(to, lambda part: rehearsal.check(client, to, part)))
        _set_up(setups, loaded)
        spool.replay("Storing", _in_parts(to, lambda part: _store(client, to, part, loaded, flows)))
    return loaded


def _so_far(loaded: Loaded, flows: FlowImporter | None) -> str:
    """Members are not stored in the order of their lines, so with them there is no line to go on from."""
    if not (flows and flows.count and (loaded.lines or loaded.in_doubt)):
        return loaded.so_far()
    doubt = ", and perhaps one step more" if loaded.in_doubt else ""
    return f"Stored {counted(loaded.lines - loaded.duplicates)}{doubt}. {flows.so_far()}"


def _set_up(setups: Sequence[tuple[int, Setup]], loaded: Loaded) -> None:
    for number, setup in setups:
        loaded.setting_up = True
        try:
            setup()
        except (OutcomeUnknown, Unreachable, NotLeader):
            raise
        except QdError as error:
            raise Failure(f"line {number}: {error.message}") from None


def _in_parts(to: Destination, handle: Callable[[list[Entry]], None]) -> Callable[[list[Any]], None]:
    """Every copy of a published line counts towards the limits, and only the daemon knows their number."""

    def handle_what_fits(rows: list[Any]) -> None:
        entries = list(map(Entry._make, rows))
        most = len(entries)
        while part := entries[:most]:
            try:
                handle(part)
                entries = entries[most:]
            except TooLarge:  # For a single line, that is a Failure which names it.
                if not to.is_topic or len(part) == 1:
                    raise
                most = len(part) // 2

    return handle_what_fits


def _store(
    client: Client, to: Destination, entries: list[Entry], loaded: Loaded, flows: FlowImporter | None
) -> None:
    if not flows or not flows.count:
        _commit(client, to, entries, steps_of(to, entries, {}), loaded)
        return
    for part in with_inputs_in_order(entries):
        flows.prepare_to_store(part)
        _commit(client, to, part, steps_of(to, part, flows.id_of_line), loaded)
        flows.note_stored(part, loaded.ids[-len(part) :])


def _commit(client: Client, to: Destination, entries: list[Entry], steps: list[Step], loaded: Loaded) -> None:
    try:
        results = client.call("atomic", ops=steps)["results"]
    except (OutcomeUnknown, KeyboardInterrupt):
        loaded.in_doubt = span_of(entries)
        raise
    except (Unreachable, NotLeader):
        raise
    except QdError as error:
        rehearsal.name_refused_line(client, to, entries, error)
        raise
    loaded.add(entries, steps, results)
