"""Putting or publishing a file's lines, so that a bad line is named before anything is stored.

The file is read to its end into batches, which wait in a temporary file. One batch is one `atomic`. Where
there are several, the daemon first rehearses each, so that its rules need no copy here.
"""

import io
import itertools
import os
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, BinaryIO, NamedTuple

import msgpack

from qd.cli.connection import limits
from qd.cli.exits import Exit, Failure, explain
from qd.cli.output import counted, progress
from qd.settings.config import Limits
from qd_client import Client, NotFound, NotLeader, OutcomeUnknown, QdError, TooLarge, Unreachable

# A line's number, its body, and the other arguments of its put.
Entry = tuple[int, str | bytes, dict[str, Any]]
Setup = Callable[[], object]
"""What a line that is no message does. That comes before any message is stored, and is safe to repeat."""
Parsed = tuple[str | bytes, dict[str, Any]] | Setup | None
"""None for a line that is to be passed over."""
Parser = Callable[[str], Parsed]

# Small enough that the daemon's other clients barely wait for a batch.
_BATCH_MESSAGES = 1000
_BATCH_BYTES = 1 << 20
_SPOOL_MEMORY_BYTES = 16 << 20
_LONGEST_JSON_ESCAPE = len(r"\u0000")
_ROOM_FOR_OPTIONS = 1 << 20
# What a request takes beside its lines, the veto included, and what a put takes beside its line and queue.
_REQUEST_BYTES = 1024
_PUT_BYTES = 64


class Destination(NamedTuple):
    name: str
    is_topic: bool = False

    def step(self, options: dict[str, Any], **content: Any) -> list[Any]:
        op, argument = ("publish", "topic") if self.is_topic else ("put", "queue")
        return [op, {**options, argument: self.name, **content}]


@dataclass
class Loaded:
    ids: "array[int]" = field(default_factory=lambda: array("Q"))
    copies: "dict[str, array[int]]" = field(default_factory=dict)
    """In place of `ids` where the lines are published: those of each queue."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many lines each full queue went without."""
    setups: list[tuple[int, Setup]] = field(default_factory=list)
    setting_up: bool = False
    lines: int = 0
    duplicates: int = 0
    replaced: int = 0
    passed_over: int = 0
    last_line: int = 0
    in_doubt: str = ""

    def so_far(self) -> str:
        if self.in_doubt:
            return (
                f"Of {self.in_doubt}, all or none were stored; earlier lines were, and later ones were not."
            )
        if self.last_line:
            return f"Stored {counted(self.lines - self.duplicates)}; go on from line {self.last_line + 1}."
        if self.setting_up:
            return "No message was stored. Some schedules or subscriptions may be, and can be imported again."
        return "Nothing was stored."

    def add(self, step: list[Any], result: dict[str, Any]) -> None:
        op, arguments = step
        count = len(arguments["bodies"]) if "bodies" in arguments else 1
        self.lines += count
        if op == "publish":
            for queue, ids in result["queues"].items():
                self.copies.setdefault(queue, array("Q")).extend(ids)
            self.skipped.update(dict.fromkeys(result["skipped"], count))
        else:
            self.ids.extend(result["ids"])
            self.duplicates += bool(result.get("duplicate"))
            self.replaced += "replaced" in result


class _Spool:
    def __init__(self, file: IO[bytes], batches: Iterable[list[bytes]]) -> None:
        self._file = file
        self._total = 0
        self.sizes: list[int] = []
        with progress("Reading"):
            for batch in batches:
                self.sizes.append(
                    file.write(msgpack.Packer().pack_array_header(len(batch)) + b"".join(batch))
                )
                self._total += len(batch)

    def replay(self, label: str, handle: Callable[[list[Entry]], None]) -> None:
        self._file.seek(0)
        with progress(label, self._total) as advance:
            for size in self.sizes:
                entries = msgpack.unpackb(self._file.read(size))
                handle(entries)
                advance(len(entries))


def load(client: Client, to: Destination, source: BinaryIO, parse: Parser) -> Loaded:
    """However this fails, the error says what was stored."""
    allowed = limits(client)
    longest = (allowed.body + allowed.headers) * _LONGEST_JSON_ESCAPE + _ROOM_FOR_OPTIONS
    loaded = Loaded()
    try:
        with tempfile.SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as file:
            spool = _Spool(file, _batches(_packed_entries(source, parse, longest, loaded), to.name, allowed))
            in_steps = len(spool.sizes) > 1 or to.is_topic or loaded.setups
            if in_steps and allowed.messages > 1:  # A rehearsal needs room for its veto.
                spool.replay("Checking", _in_parts(to, lambda entries: _check(client, to, entries)))
            _set_up(loaded)
            spool.replay("Storing", _in_parts(to, lambda entries: _store(client, to, entries, loaded)))
    except (Exception, KeyboardInterrupt) as error:
        if failure := explain(error):
            raise Failure(
                f"{failure.message.rstrip('.')}. {loaded.so_far()}", Exit(failure.exit_code)
            ) from None
        raise
    return loaded


def _packed_entries(source: BinaryIO, parse: Parser, longest: int, loaded: Loaded) -> Iterator[bytes]:
    # Latin-1 passes each byte through, so this only splits lines. Each is then decoded alone, which gives
    # an error its line, and drops the byte-order mark at each seam of files that were joined.
    lines = io.TextIOWrapper(source, encoding="latin-1")
    pack = msgpack.Packer().pack
    for number, raw in enumerate(iter(lambda: lines.readline(longest), ""), start=1):
        try:
            if len(raw) == longest:
                raise ValueError("longer than any message can be")
            line = raw.encode("latin-1").decode("utf-8-sig").removesuffix("\n")
            if "\0" in line:
                raise ValueError(
                    "not UTF-8 lines of text, since it has a NUL byte: if the file is UTF-16, save it as "
                    "UTF-8; if the NUL is meant, write it as \\u0000 in a line for 'qd import'"
                )
            if not line.strip():
                continue
            if callable(parsed := parse(line)):
                loaded.setups.append((number, parsed))
            elif parsed:
                yield pack((number, *parsed))
            else:
                loaded.passed_over += 1
        except UnicodeDecodeError:
            raise Failure(f"line {number}: not UTF-8 text: save the file as UTF-8") from None
        except (ValueError, OverflowError) as error:
            raise Failure(f"line {number}: {error}") from None


def _batches(entries: Iterable[bytes], name: str, allowed: Limits) -> Iterator[list[bytes]]:
    """Each fits one request, even with a put for every line and with the veto."""
    most = min(_BATCH_MESSAGES, max(allowed.messages - 1, 1))
    room = min(_BATCH_BYTES, allowed.frame - _REQUEST_BYTES)
    put_bytes = _PUT_BYTES + len(os.fsencode(name))
    batch: list[bytes] = []
    size = 0
    for entry in entries:
        if batch and (len(batch) == most or size + len(entry) + put_bytes > room):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += len(entry) + put_bytes
    if batch:
        yield batch


def _set_up(loaded: Loaded) -> None:
    for number, setup in loaded.setups:
        loaded.setting_up = True
        try:
            setup()
        except (OutcomeUnknown, Unreachable, NotLeader):
            raise
        except QdError as error:
            raise Failure(f"line {number}: {error.message}") from None


def _in_parts(to: Destination, handle: Callable[[list[Entry]], None]) -> Callable[[list[Entry]], None]:
    """Every copy of a published line counts towards the limits, and only the daemon knows their number."""

    def handle_what_fits(entries: list[Entry]) -> None:
        most = len(entries)
        while part := entries[:most]:
            try:
                handle(part)
                entries = entries[most:]
            except TooLarge:  # For a single line, that is a Failure which names it.
                most = len(part) // 2

    return handle_what_fits if to.is_topic else handle


def _puts(to: Destination, entries: list[Entry]) -> list[Any]:
    """Neighbours with the same options share one put, which the daemon stores far more cheaply."""
    puts: list[Any] = []
    # By repr, because 1 == True and the daemon accepts only one of them.
    for _, neighbours in itertools.groupby(entries, key=lambda entry: repr(entry[2])):
        run = list(neighbours)
        options = run[0][2]
        if "key" in options:
            puts += (_put(to, entry) for entry in run)
        else:
            puts.append(to.step(options, bodies=[body for _, body, _ in run]))
    return puts


def _put(to: Destination, entry: Entry) -> list[Any]:
    _, body, options = entry
    return to.step(options, body=body)


def _rehearse(client: Client, to: Destination, puts: list[Any]) -> QdError | None:
    """What the daemon has against these puts. The veto, a last step that must fail, keeps them unstored.

    The right to publish to a topic is also that to cancel in a queue of its name, which need not exist.
    """
    veto = ["cancel", {"queue": to.name, "key": os.urandom(16).hex(), "must": True}]
    try:
        client.call("atomic", ops=[*puts, veto])
    except (OutcomeUnknown, Unreachable, NotLeader) as error:
        raise Unreachable(f"lost the daemon while checking the lines: {error.__cause__ or error}") from error
    except QdError as error:
        if error.index != len(puts):
            return error
    return None


def _check(client: Client, to: Destination, entries: list[Entry]) -> None:
    if error := _rehearse(client, to, _puts(to, entries)):
        _name_refused_line(client, to, entries, error)


def _name_refused_line(client: Client, to: Destination, entries: list[Entry], refusal: QdError) -> None:
    """Fail with the first line that the daemon refuses, if it still refuses one."""
    if isinstance(refusal, NotFound):
        raise Failure(f"no queue subscribes to the topic {to.name!r}", Exit.NOTHING) from None
    if to.is_topic and isinstance(refusal, TooLarge) and len(entries) > 1:
        raise refusal  # Fewer lines may fit.
    error = refusal if len(entries) == 1 else _rehearse(client, to, [_put(to, entry) for entry in entries])
    if error:
        raise Failure(f"line {entries[error.index or 0][0]}: {error.message}") from None


def _store(client: Client, to: Destination, entries: list[Entry], loaded: Loaded) -> None:
    puts = _puts(to, entries)
    try:
        results = client.call("atomic", ops=puts)["results"]
    except (OutcomeUnknown, KeyboardInterrupt):
        loaded.in_doubt = f"lines {entries[0][0]} to {entries[-1][0]}"
        raise
    except (Unreachable, NotLeader):
        raise
    except QdError as error:
        _name_refused_line(client, to, entries, error)
        raise
    loaded.last_line = entries[-1][0]
    for put, result in zip(puts, results, strict=True):
        loaded.add(put, result)
