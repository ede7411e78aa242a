"""Waiting for a message to end, and turning its end into output and an exit code."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from qd.cli import messages
from qd.cli.connection import is_unattended
from qd.cli.exits import Exit, Failure
from qd.cli.messages import Message
from qd.cli.output import note
from qd.settings.parameter_types import Parsed
from qd_client import Busy, Client, NotFound, NotLeader, Unreachable
from qd_client._info import ENDED
from qd_client._lost_results import is_lost
from qd_client._units import parse_duration

FOR_A_MESSAGE = "Wait until the message is done or dead, at most this long."

_FLAGS = ("-w", "--wait")
_FOREVER = "forever"
FOREVER_MS = 2**62
_LONGEST_REQUEST_MS = 3_600_000
_PAUSE_S = 0.2
_DEFAULT_KEEP_MS = 3_600_000
# With less, the result could lapse while the daemon restarts.
_SHORTEST_KEEP_MS = 60_000


def _parse_wait(text: str) -> int:
    try:
        return FOREVER_MS if text == _FOREVER else parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{error}; to wait without a limit, write --wait last") from None


def wait_option(help_text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        *_FLAGS,
        "wait_ms",
        type=Parsed("duration", _parse_wait),
        metavar="[DURATION]",
        is_flag=False,
        flag_value=_FOREVER,
        help=help_text,
    )


class WaitingCommand(click.Command):
    """Reads `--wait QUEUE ...` as it is meant. Anywhere else, the word after `--wait` is its duration."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        match args:
            case [flag, word, *rest] if flag in _FLAGS and word != _FOREVER and not word[:1].isdecimal():
                args = [flag, _FOREVER, word, *rest]
        left = super().parse_args(ctx, args)
        if ctx.params.get("wait_ms") is not None and is_unattended(ctx.params.get("data")):
            ctx.fail("--wait cannot go with --data unless an application or a worker has the directory open.")
        return left


def check_readable(client: Client, queue: str) -> None:
    """Fail if the token may not read results there. The daemon judges, so its rules need no copy here."""
    with suppress(NotFound):
        client.call("get", queue=queue, key=os.urandom(16).hex())


def keep_for_waiting(client: Client, queue: str) -> int:
    of_queue: int = client.call("stats", queue=queue)["settings"].get("keep_ms", 0)
    return max(of_queue or _DEFAULT_KEEP_MS, _SHORTEST_KEEP_MS)


def has_ended(message: Message) -> bool:
    return message["state"] in ENDED


def await_end(client: Client, queue: str, message_id: int, wait_ms: int, log_id: str) -> Message:
    """The message at its end, or as it is after `wait_ms`."""

    def ask(asked_ms: int) -> Message:
        return messages.of_get(client.call("get", queue=queue, id=message_id, wait_ms=asked_ms))

    return await_answer(client, f"message {message_id}", ask, has_ended, wait_ms, log_id)


def await_answer(
    client: Client,
    subject: str,
    ask: Callable[[int], dict[str, Any]],
    is_final: Callable[[dict[str, Any]], bool],
    wait_ms: int,
    log_id: str,
) -> dict[str, Any]:
    """Ask, with the time that is left, until the answer is final. The wait lasts through outages."""
    deadline = time.monotonic() + wait_ms / 1000
    told = False
    while True:
        left_ms = max(math.ceil((deadline - time.monotonic()) * 1000), 0)
        try:
            answer = ask(min(left_ms, _LONGEST_REQUEST_MS))
            if client.hello()["log_id"] != log_id:
                raise Failure(f"the daemon serves another log than that of {subject}", Exit.NOTHING)
            # A daemon that stops answers early.
            if is_final(answer) or time.monotonic() >= deadline:
                return answer
        except (Unreachable, NotLeader, Busy) as error:
            if not left_ms:
                raise Failure(f"gave up waiting for {subject}: {error.message}", Exit.UNFINISHED) from None
            if not told:
                note(f"Still waiting for {subject}: {error.message}")
                told = True
        time.sleep(min(_PAUSE_S, left_ms / 1000))


def print_result(message: Message) -> None:
    if "result" in message and not is_lost(message["result"]):
        messages.print_bare(message["result"], end=b"")


def require_success(message: Message) -> None:
    """Fail, with an exit code for each case, unless the message was acked and its result is whole."""
    name, state, error = f"message {message['id']}", message["state"], message.get("error")
    last_error = "; its last error" if error else ""
    if state == "dead":
        raise Failure(f"{name} is dead", Exit.DEAD, quoting=error)
    if state != "done":
        raise Failure(f"{name} is still {state}{last_error}", Exit.UNFINISHED, quoting=error)
    if message["outcome"] != "acked":
        raise Failure(f"{name} ended as {message['outcome']}{last_error}", Exit.DROPPED, quoting=error)
    if message.get("result_lost"):
        raise Failure(f"{name} was acked, but its result is damaged on disk", Exit.LOSS)
    if is_lost(result := message.get("result")):
        raise Failure(f"{name} was acked; {result}", Exit.LOSS)
