"""Dead letters by cause, and the `--error` and `--cause` by which other commands pick them."""

import sys
from typing import Any

import click

from qd.cli import parameters
from qd.cli.connection import connected
from qd.cli.output import counted, json_option, lines_of, note, print_json, progress, safe
from qd.cli.parameters import COUNT
from qd.cli.queue_names import checks_queue
from qd.cli.suggesting import suggestion
from qd.cli.units import show_time
from qd.ops.causes import PLACEHOLDERS, headline
from qd.ops.phrases import Words
from qd.settings.parameter_types import Parsed
from qd_client import Client
from qd_client._diagnosis import Match

_NO_ERROR = "(no error)"
_SHOWN_UNASKED = 20


def _parse_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty, and would match every message")
    return text.strip()


def _as_cause(shown: str) -> Match:
    return {"cause": "" if shown == _NO_ERROR else shown}


def _can_only_be_a_cause(text: str) -> bool:
    return text == _NO_ERROR or any(it in text for it in PLACEHOLDERS)


_TEXT = Parsed("text", _parse_text)
error_part_option = click.option(
    "--error", type=_TEXT, help="With this in its error, in any case, or with this cause in 'qd errors'."
)
error_option = click.option(
    "--error",
    type=_TEXT,
    help="Those with this cause in 'qd errors', or else with these words in their error.",
)
cause_option = click.option("--cause", type=_TEXT, help="Only those with exactly this cause in 'qd errors'.")


def match_to_find(error: str) -> Match:
    return _as_cause(error) if _can_only_be_a_cause(error) else {"error_text": error}


def match_to_change(client: Client, queue: str, error: str | None, cause: str | None) -> Match:
    """Nobody sees these messages first, so it is the narrowest that the text can mean."""
    if error and cause:
        raise click.UsageError("Give either --error or --cause.")
    text = cause or error or ""
    if cause or _can_only_be_a_cause(text):
        return _as_cause(text)
    causes = {it["cause"] for it in _causes_of(client, queue)}
    if text not in causes:
        return {"error_words": text}
    if others := sum(map(Words(text).are_in_error, causes - {text})):
        note(f"That is a whole cause, so this leaves out {counted(others, 'other cause')} with those words.")
    return _as_cause(text)


def _causes_of(client: Client, queue: str) -> list[dict[str, Any]]:
    with progress("Reading", client.stats(queue)["dead"]) as advance:
        return client.errors(queue, on_scanned=advance)


@click.command()
@parameters.queue_argument
@click.option(
    "-n", "--max", "most", type=COUNT, help=f"List this many.  [default: {_SHOWN_UNASKED}; all with --json]"
)
@click.option("--full", is_flag=True, help="Show each sample's whole error.")
@json_option
@connected
@checks_queue
def errors(client: Client, queue: str, most: int | None, full: bool, as_json: bool) -> None:
    """Group the dead letters of QUEUE by cause, largest first.

    A cause is an error without its varying parts, such as ids, numbers and quoted values.
    """
    causes = _causes_of(client, queue)
    if as_json:
        for cause in causes[:most]:
            print_json(cause)
        return
    if not causes:
        note(f"{queue} has no dead letters.")
        return
    shown, width = causes[: most or _SHOWN_UNASKED], len(f"{causes[0]['count']:,}")
    for cause in shown:
        _print(cause, width, full)
    sys.stdout.flush()
    total = counted(sum(it["count"] for it in causes), "dead letter")
    rest = f", of which these are the largest {len(shown):,}; --max lists more" if causes != shown else ""
    note(f"{total} with {counted(len(causes), 'cause')}{rest}. Once the first is mended, run its jobs again:")
    note(f"  {suggestion('redrive', queue, cause=causes[0]['cause'] or _NO_ERROR)}")


def _print(cause: dict[str, Any], width: int, full: bool) -> None:
    """No table, which would cut a cause short: it must be there to copy."""
    first, last = (show_time(at) if at else "unknown" for at in (cause["first_at_ms"], cause["last_at_ms"]))
    error = cause["error"] or _NO_ERROR
    sample, *below = lines_of(error if full else headline(error))
    print(f"{cause['count']:{width},}  {safe(cause['cause'] or _NO_ERROR)}")
    for line in f"first {first}, last {last}", f"message {cause['id']}: {sample}", *below:
        print(f"{'':{width}}    {line}")
    print()
