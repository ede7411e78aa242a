"""Having the daemon judge entries without storing them, so that its rules need no copy here."""

import os

from qd.cli.exits import Exit, Failure
from qd.cli.lines import Entry
from qd.cli.steps import Destination, Step, steps_of
from qd_client import Client, NotFound, NotLeader, OutcomeUnknown, QdError, TooLarge, Unreachable


def check(client: Client, to: Destination, entries: list[Entry]) -> None:
    if error := _rehearse(client, to, steps_of(to, entries, {})):
        name_refused_line(client, to, entries, error)


def name_refused_line(client: Client, to: Destination, entries: list[Entry], refusal: QdError) -> None:
    """Fail with the first line that the daemon refuses, if it still refuses one."""
    if to.is_topic and isinstance(refusal, NotFound):
        raise Failure(f"no queue subscribes to the topic {to.name!r}", Exit.NOTHING) from None
    if to.is_topic and isinstance(refusal, TooLarge) and len(entries) > 1:
        raise refusal  # Fewer lines may fit.
    error = refusal if len(entries) == 1 else _rehearse(client, to, steps_of(to, entries, {}, shared=False))
    if error:
        code = Exit.NOTHING if isinstance(error, NotFound) else Exit.REFUSED
        raise Failure(f"line {entries[error.index or 0].line}: {error.message}", code) from None


def _rehearse(client: Client, to: Destination, puts: list[Step]) -> QdError | None:
    """What the daemon has against these puts. The veto, a last step that must fail, keeps them unstored.

    The right to publish to a topic is also that to cancel in a queue of its name, which need not exist.
    """
    queue = to.name or puts[0][1]["queue"]
    veto = ["cancel", {"queue": queue, "key": os.urandom(16).hex(), "must": True}]
    try:
        client.call("atomic", ops=[*puts, veto])
    except (OutcomeUnknown, Unreachable, NotLeader) as error:
        raise Unreachable(f"lost the daemon while checking the lines: {error.__cause__ or error}") from error
    except QdError as error:
        if error.index != len(puts):
            return error
    return None
