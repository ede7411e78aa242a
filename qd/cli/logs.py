"""Commands that sum over several logs: asking all at once, and counting each log once."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from qd.cli.connection import data_option, open_directory, open_url, retry_option, token_option
from qd.cli.exits import Exit, Failure, explain
from qd.cli.output import note
from qd.cli.urls import urls_option
from qd_client import Client, QdError

_T = TypeVar("_T")

# A log that hangs is left after twice as long.
_HEARTBEAT_S = 1.5


def connected_to_logs(command: Callable[..., None]) -> Callable[..., None]:
    """As `connected`, but `--url` may be repeated, and the first argument is a list of clients."""

    @functools.wraps(command)
    def run(
        urls: Sequence[str], token: str | None, retry_ms: int | None, data: Path | None, **parameters: Any
    ) -> None:
        with ExitStack() as opened:
            if data:
                clients = [open_directory(data, retry_ms)]
            elif len(urls) == 1:
                clients = [open_url(urls[0], token, retry_ms)]
            else:  # Unless asked to, the others do not wait for one log's takeover.
                clients = [open_url(url, token, retry_ms or 0, heartbeat=_HEARTBEAT_S) for url in urls]
            command([opened.enter_context(client) for client in clients], **parameters)

    return urls_option(token_option(retry_option(data_option(run))))


def address_of(client: Client) -> str:
    """Unlike its URL, this holds no token."""
    return str(client._settings)


def log_of(client: Client) -> str:
    return str(client.hello().get("log_id") or address_of(client))


def by_queue(listings: Iterable[tuple[str, Iterable[_T]]], name_of: Callable[[_T], str]) -> list[list[_T]]:
    """Given logs' ids with their rows: for each queue by name, its row from each log that has it.

    Two listings of one log overlap only in part where their tokens see different queues.
    """
    queues: dict[str, dict[str, _T]] = {}
    for log, rows in listings:
        for row in rows:
            queues.setdefault(name_of(row), {}).setdefault(log, row)
    return [list(queues[name].values()) for name in sorted(queues)]


def show_sum(
    clients: Sequence[Client], read: Callable[[Client], _T], show: Callable[[list[tuple[str, _T]]], None]
) -> None:
    """Read all at once, and show what came, each with its log's id. Then fail if a log is missing from it."""
    asked = [_in_background(lambda it: (log_of(it), read(it)), client) for client in clients]
    answers, failures = [], []
    first_address: dict[str, str] = {}
    for address, future in zip(map(address_of, clients), asked, strict=True):
        try:
            log, answer = future.result()
        except QdError as error:
            note(f"{address} is left out: {error.message}")
            failures.append(error)
            continue
        if log in first_address:
            note(f"{address} serves the same log as {first_address[log]}, so it counts once.")
        first_address.setdefault(log, address)
        answers.append((log, answer))
    if answers:
        show(answers)
    if failures:
        cause = explain(failures[0])
        assert cause is not None
        raise Failure(f"the sum lacks {len(failures)} of the {len(clients)} logs", Exit(cause.exit_code))


def _in_background(work: Callable[[Client], _T], client: Client) -> Future[_T]:
    """An executor would make Ctrl-C wait for a log that is away."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work(client))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
