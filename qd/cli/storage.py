"""Commands that work on the whole log: backup and restore, and the tools for a stopped directory."""

import asyncio
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import click

from qd.cli import findings
from qd.cli.connection import check_directory, data_option, open_url, url_options
from qd.cli.directory import JoiningClient
from qd.cli.exits import Exit, Failure
from qd.cli.output import counted, json_option, note, print_json, progress, safe
from qd.records.frame import Frame
from qd.records.parcel import as_text, attachment_in
from qd.records.position import extent_of, offset_of
from qd.server import sockets
from qd.settings.options import Options
from qd.settings.parameter_types import UserFile, UserPath
from qd.store.segments import name_of
from qd.tools import listing
from qd.tools.archive import Archive
from qd.tools.backup import Copied, copy_directory, copy_log, passing_on, replacing
from qd.tools.directory import stopped_directory
from qd.tools.rewrite import rewrite
from qd.tools.salvage import Salvage
from qd.tools.source import Advance, Flaw, Source
from qd.tools.targets import NewLog, new_directory, new_postgres_log
from qd.tools.walk import walk
from qd_client import BadRequest, Client, OutcomeUnknown, QdError, Unreachable

_directory_argument = click.argument(
    "directory", metavar="DIR", type=UserPath(exists=True, file_okay=False, path_type=Path)
)
_NEW_DIRECTORY = UserPath(file_okay=False, path_type=Path)
_BACKUP_TRIES = 4
_BACKUP_PAUSE_S = 0.2


class _CutOff(Failure):
    def __init__(self) -> None:
        super().__init__("the connection to the daemon broke; no backup was made", Exit.UNREACHABLE)


def _bar(step: str, total: int) -> AbstractContextManager[Advance]:
    return progress(step, total, in_bytes=True)


@click.command()
@click.argument("file", type=UserPath(dir_okay=False, allow_dash=True))
@url_options
@data_option
def backup(file: str, url: str, token: str | None, data: Path | None) -> None:
    """Copy all that a daemon holds to FILE, or with - to standard output. The daemon goes on.

    With --data it copies a directory that is stopped, or that an application has open and goes on using.
    """
    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("A backup is not text; name a file, or redirect the output.")
    copied = _back_up_directory(data, file) if data else _back_up_live(open_url(url, token, 0), file)
    for flaw in copied.flaws:
        note(f"Damage in {flaw}. Any message with a body there will be restored as a dead letter.")
    if file != "-":
        print(safe(f"Wrote {counted(copied.size, 'byte')} to {file}."))


def _output(file: str) -> AbstractContextManager[BinaryIO]:
    return passing_on(sys.stdout.buffer) if file == "-" else replacing(Path(file))


def _back_up_live(client: Client, file: str) -> Copied:
    with client:
        try:
            with _output(file) as stream:
                copied = copy_log(client.call, stream, _bar)
        except (OutcomeUnknown, BadRequest):
            raise _CutOff from None
        try:
            client.call("backup", done=True)
        except QdError as error:
            note(f"The backup is good, but the daemon may not count it as its last one: {error.message}")
    return copied


def _back_up_directory(data: Path, file: str) -> Copied:
    check_directory(data)
    if file != "-" and Path(file).resolve().is_relative_to(data.resolve()):
        raise click.UsageError("FILE must lie outside DIR, which is never changed.")
    # The directory may change hands meanwhile. What went to standard output cannot be taken back.
    passing = (sockets.InUse,) if file == "-" else (sockets.InUse, _CutOff, Unreachable)
    for _ in range(_BACKUP_TRIES - 1):
        with suppress(*passing):
            return _back_up_as_it_is_now(data, file)
        time.sleep(_BACKUP_PAUSE_S)
    return _back_up_as_it_is_now(data, file)


def _back_up_as_it_is_now(data: Path, file: str) -> Copied:
    if sockets.answers(data):
        return _back_up_live(JoiningClient(data, retry_s=0), file)
    instead = "back up the running daemon, with --url in place of --data"
    with stopped_directory(data, _bar, instead) as source, _output(file) as stream:
        return copy_directory(source, stream, _bar)


@click.command()
@click.argument("file", type=UserFile("rb"))
@click.option("--data", metavar="DIR", type=_NEW_DIRECTORY, help="A new or empty directory.")
@click.option("--store", metavar="URL", envvar="QD_STORE", show_envvar=True, help="A PostgreSQL database.")
@click.option("--log", metavar="NAME", envvar="QD_LOG", help=f"A new log in it.  [default: {Options().log}]")
@json_option
def restore(file: BinaryIO, data: Path | None, store: str | None, log: str | None, as_json: bool) -> None:
    """Check the backup in FILE, or with - on standard input, and make a new log of it.

    Leased messages return to ready, and new ids and leases begin far beyond the old.
    """
    source_of = click.get_current_context().get_parameter_source
    if data and click.core.ParameterSource.COMMANDLINE in (source_of("store"), source_of("log")):
        raise click.UsageError("Give --data, or --store with its --log, not both.")
    if data:
        target = new_directory(data)
    elif store:
        target = new_postgres_log(store, log or Options().log)
    else:
        raise click.UsageError("Say where to restore to, with --data DIR or --store URL.")
    with _seekable(file) as stream:
        archive = Archive(stream, _name_of(file), _bar)
        found = findings.findings(asyncio.run(_fill(target, lambda: _restorable(archive))))
    _report(found, as_json, [], f"Restored {findings.contents(found)}{_voided(found)}.")
    _fail_if_lossy(found, "restore")


def _name_of(file: BinaryIO) -> str:
    return getattr(file, "name", "<stdin>")


def _restorable(archive: Archive) -> Salvage:
    salvage = Salvage(archive, _bar)
    if salvage.losses.records:
        raise archive.refusal("is of a log that lacks records")
    return salvage


@contextmanager
def _seekable(file: BinaryIO) -> Iterator[BinaryIO]:
    if file.seekable():
        yield file
        return
    if file.isatty():
        raise click.UsageError("Name a backup, or redirect one to the input.")
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


async def _fill(target: AbstractAsyncContextManager[NewLog], read: Callable[[], Salvage]) -> Salvage:
    """The target is claimed first, so that a wrong one is refused before the long work."""
    async with target as (store, log_id):
        salvage = read()
        await rewrite(salvage, store, log_id, _bar)
    return salvage


def _fail_if_lossy(found: dict[str, Any], command: str) -> None:
    if any(findings.sentences(found)):
        advice = "the new log is whole, but read the report before you serve it"
        raise Failure(f"the {command} could not keep everything; {advice}", Exit.LOSS)


def _voided(found: dict[str, Any]) -> str:
    return f"; {found['leased']:,} went back from leased to ready" if found["leased"] else ""


def _report(found: dict[str, Any], as_json: bool, flaws: list[Flaw], summary: str) -> None:
    if as_json:
        print_json(found)
        return
    for line in [*map(str, flaws), *findings.sentences(found), summary]:
        print(safe(line))


@click.command()
@click.argument("path", metavar="DIR|FILE", type=UserPath(exists=True, allow_dash=True))
@json_option
def verify(path: str, as_json: bool) -> None:
    """Check every checksum in a stopped daemon's DIR, or in a backup FILE, and say what would be lost.

    With - it reads a backup from standard input.
    """
    if path == "-" or not Path(path).is_dir():
        with click.open_file(path, "rb") as file:
            _verify_backup(cast(BinaryIO, file), as_json)
        return
    with stopped_directory(Path(path), _bar) as source:
        salvage = Salvage(source, _bar)
    _report_verdict(salvage, as_json, "repair")
    if salvage.flaws:
        raise _damaged(Path(path), len(salvage.flaws))


def _verify_backup(file: BinaryIO, as_json: bool) -> None:
    with _seekable(file) as stream:
        salvage = _restorable(Archive(stream, _name_of(file), _bar))
    _report_verdict(salvage, as_json, "restore")
    if salvage.flaws:
        places = counted(len(salvage.flaws), "place")
        raise Failure(f"{_name_of(file)} can be restored, but is of a log that was damaged in {places}")


def _report_verdict(salvage: Salvage, as_json: bool, remedy: str) -> None:
    found = findings.findings(salvage)
    verdict = f"A {remedy} would keep" if salvage.flaws else "No damage:"
    _report(found, as_json, salvage.flaws, f"{verdict} {findings.contents(found)}.")


def _damaged(directory: Path, count: int) -> Failure:
    way_out = "restore a backup, or salvage the rest with `qd repair DIR NEW`"
    return Failure(f"{directory} is damaged in {counted(count, 'place')}; {way_out}")


@click.command()
@_directory_argument
@click.argument("new", type=_NEW_DIRECTORY)
@json_option
def repair(directory: Path, new: Path, as_json: bool) -> None:
    """Salvage a stopped daemon's DIR into the directory NEW, and say what was lost. DIR is not changed.

    The exit code is 6 if NEW is whole but something was lost.
    """
    if new.resolve().is_relative_to(directory.resolve()):
        raise click.UsageError("NEW must lie outside DIR, which is never changed.")
    with stopped_directory(directory, _bar) as source:
        salvage = asyncio.run(_fill(new_directory(new), lambda: Salvage(source, _bar)))
    found = findings.findings(salvage)
    summary = f"Wrote {findings.contents(found)} to {new}{_voided(found)}."
    whole = not any(findings.sentences(found))
    _report(found, as_json, salvage.flaws, f"{summary} Nothing was lost." if whole else summary)
    _fail_if_lossy(found, "repair")


@click.command()
@_directory_argument
@json_option
def log(directory: Path, as_json: bool) -> None:
    """Print the operations that a stopped daemon's DIR still holds, oldest first and one to a line."""
    with stopped_directory(directory, _bar) as source:
        damaged = len(source.flaws)
        for flaw in source.flaws:
            note(str(flaw))
        with progress("Reading", sum(source.sizes.values()), in_bytes=True, prints=True) as advance:
            for step in walk(source, advance):
                if isinstance(step, Frame):
                    _print_frame(source, step, as_json)
                elif isinstance(step, Flaw):
                    damaged += 1
                    note(str(step))
    if damaged:
        raise _damaged(directory, damaged)


def _print_frame(source: Source, frame: Frame, as_json: bool) -> None:
    file, offset = name_of(extent_of(frame.header.position)), offset_of(frame.header.position)
    for operation in listing.operations(
        frame.records(), lambda ref: as_text(attachment_in(source.parcel(*ref)))
    ):
        if as_json:
            print_json({"file": file, "offset": offset} | operation)
        else:
            words = [f"{file}:{offset}", operation.pop("op")]
            words += [f"{name}={_compact(value)}" for name, value in operation.items()]
            print(safe(" ".join(words)))


_compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
