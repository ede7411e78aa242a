"""A database that has lost confirmed commits, as after the promotion of a replica that lagged.

- Only a running daemon can tell, by its witness. It may have no disk, so it records the loss in the database
  itself, and exits only once that has committed. The same transaction deposes whoever leads.
- No daemon serves the log while a loss is open. The server that still has the commits has no such record.
- An acceptance covers the witness that was recorded and all before it. Recording raises the epoch, so it can
  never cover a commit that was made later.
"""

from collections.abc import Sequence
from hashlib import sha256

from qd.errors import Fatal
from qd.store.postgres.database import Database, Loss, Witness

HEADLINE = "THE DATABASE HAS LOST CONFIRMED COMMITS"


def code_of(witness: Witness) -> str:
    """What an operator types to accept the loss of this commit."""
    return sha256(f"{witness.log_id.hex()} {witness.epoch} {witness.end.position}".encode()).hexdigest()[:8]


def is_accepted(witness: Witness, losses: Sequence[Loss]) -> bool:
    return any(
        loss.accepted and loss.witness.log_id == witness.log_id and _order(witness) <= _order(loss.witness)
        for loss in losses
    )


def _order(witness: Witness) -> tuple[int, int]:
    return witness.epoch, witness.end.position


def refuse_if_open(database: Database, losses: Sequence[Loss]) -> None:
    if lost := [loss.witness for loss in losses if not is_accepted(loss.witness, losses)]:
        raise refusal(database, max(lost, key=_order))


def refusal(database: Database, witness: Witness) -> Fatal:
    return Fatal(
        f"{HEADLINE} of {database.name}; bring back the server that has them, or go on without them by "
        f"running `qd accept-loss {code_of(witness)}` with the same --store and --log"
    )


async def accept(database: Database, code: str) -> None:
    """Raise the refusal if a loss is still open afterwards. Safe to repeat."""
    named = [loss.witness for loss in await database.losses() if code_of(loss.witness) == code]
    for witness in named:
        await database.accept_loss(witness)
    refuse_if_open(database, await database.losses())
    if not named:
        raise Fatal(f"{database.name} has no loss with the code {code!r}; check --store and --log")
