"""Saying so when a command names a queue that does not exist, which to the daemon is just an empty one.

It is a remark and changes no exit code, since the daemon drops an idle queue, under a script's feet too.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any

from qd.cli.exits import Exit, Failure
from qd.cli.output import note
from qd.cli.reading import names_in_one_reply
from qd_client import Client, NotFound, QdError

Command = Callable[..., None]

# Between `mial` and `mail` it is 0.75.
_SIMILARITY_OF_A_TYPO = 0.75


def _names(client: Client, prefix: str, most: int) -> list[str]:
    return [row["name"] for row in client.call("queues", prefix=prefix, max=most)["queues"]]


def exists(client: Client, queue: str) -> bool:
    """Also false where the token may not see it, so say nothing before the daemon has had its say."""
    return _names(client, queue, 1) == [queue]  # A name sorts before all others that begin with it.


def _hint(client: Client, queue: str) -> str:
    if "*" in queue:
        return "; a name is not a pattern"
    most = names_in_one_reply(client)
    near = {*_names(client, "", most), *_names(client, queue[: len(queue) // 2], most)} - {queue}
    close = get_close_matches(queue, near, 1, _SIMILARITY_OF_A_TYPO)
    return f"; did you mean {close[0]!r}?" if close else ""


def no_such_queue(client: Client, queue: str) -> str:
    return f"no such queue: {queue!r}{_hint(client, queue)}"


def remark_on_missing(client: Client, queue: str) -> None:
    note(f"There is no such queue: {queue!r}{_hint(client, queue) or '.'}")


def remark_on_new(client: Client, queue: str) -> None:
    note(f"There was no such queue, so {queue!r} is new{_hint(client, queue) or '.'}")


@contextmanager
def remarking_if_new(client: Client, queue: str) -> Iterator[None]:
    """Around a put. Making its queue is an everyday matter there, so only a person is told."""
    is_new = sys.stderr.isatty() and not exists(client, queue)
    yield
    with suppress(QdError):  # The put has succeeded.
        if is_new and exists(client, queue):
            remark_on_new(client, queue)


def checks_queue(command: Command) -> Command:
    """For a command with a QUEUE, which it may or may not create. It goes below `connected`."""

    @functools.wraps(command)
    def run(client: Client, queue: str | None, **parameters: Any) -> None:
        if queue is None or exists(client, queue):
            command(client, queue, **parameters)
            return
        try:
            command(client, queue, **parameters)
        except (Failure, NotFound) as failure:
            if isinstance(failure, Failure) and failure.exit_code != Exit.NOTHING:
                raise
            why = no_such_queue(client, queue)
            raise Failure(f"{failure.message}; there is {why}", Exit.NOTHING) from None
        sys.stdout.flush()
        with suppress(QdError):  # The command has succeeded.
            (remark_on_new if exists(client, queue) else remark_on_missing)(client, queue)

    return run
