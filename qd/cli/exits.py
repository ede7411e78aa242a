"""How a command ends: one line on standard error, and an exit code that scripts can tell apart."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO, Any

import click

from qd.cli.output import lines_of, safe

_log = logging.getLogger(__name__)


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    UNREACHABLE = 3
    NOTHING = 4
    UNKNOWN = 5
    LOSS = 6
    DEAD = 7
    DROPPED = 8
    UNFINISHED = 9
    INTERRUPTED = 130  # What a shell reports for SIGINT,
    PIPE_CLOSED = 141  # for SIGPIPE,
    TERMINATED = 143  # and for SIGTERM.


_EXIT_OF_WIRE_CODE = {
    "not_found": Exit.NOTHING,
    "unreachable": Exit.UNREACHABLE,
    "not_leader": Exit.UNREACHABLE,
    "outcome_unknown": Exit.UNKNOWN,
}


class Failure(click.ClickException):
    def __init__(self, message: str, code: Exit = Exit.REFUSED, quoting: str | None = None) -> None:
        """`quoting` is a user's text to follow the message, with its further lines indented below."""
        first, *self._below = lines_of(quoting or "")
        super().__init__(f"{message}: {first}" if quoting else message)
        self.exit_code = code  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo("\n    ".join([f"qd: {safe(self.message)}", *self._below]), file, err=True)


def explain(error: BaseException) -> Failure | None:
    """The failure that a user should see, or None where the error is a bug, which deserves its traceback."""
    from qd.errors import Fatal
    from qd_client import QdError

    match error:
        case Failure():
            return error
        case KeyboardInterrupt() | click.Abort():
            return Failure("interrupted", Exit.INTERRUPTED)
        case QdError():
            return Failure(error.message, _EXIT_OF_WIRE_CODE.get(error.code, Exit.REFUSED))
        case OSError(filename=str(path)):
            return Failure(f"{path}: {error.strerror}")
        case Fatal() | OSError():
            return Failure(str(error))
    return None


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except (click.ClickException, click.exceptions.Exit):
        raise
    except BrokenPipeError:
        raise click.exceptions.Exit(Exit.PIPE_CLOSED) from None
    except (Exception, KeyboardInterrupt) as error:
        failure = explain(error)
        if failure is None:
            raise
        _log.debug("the cause", exc_info=True)
        raise failure from None
    finally:
        _abandon_unwritable_output()


def _abandon_unwritable_output() -> None:
    """Python flushes again as it exits, and would complain about a closed pipe or a full disk."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
