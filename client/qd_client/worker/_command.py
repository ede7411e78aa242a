"""A program as a handler: the body is its standard input, and its exit code settles the message."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import cast

from qd_client import Message
from qd_client._holding import body_bytes
from qd_client.worker._jobs import GiveUp, Retry

_BAD_DATA = 65  # EX_DATAERR of sysexits.h.
_KEPT_ERROR_BYTES = 3000
_EXIT_PATIENCE_S = 1.0


class _Watcher(asyncio.SubprocessProtocol):
    """Tells the exit apart from the end of standard error, which a background child can hold open."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.silent = asyncio.Event()
        self.last_words = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.last_words = (self.last_words + data)[-_KEPT_ERROR_BYTES:]
        with contextlib.suppress(OSError):
            sys.stderr.buffer.write(data)
            sys.stderr.buffer.flush()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self.silent.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_command(command: Sequence[str], message: Message) -> None:
    environment = os.environ | {
        "QD_JOB_ID": str(message.id),
        "QD_JOB_LOG_ID": message.log_id or "",
        "QD_JOB_QUEUE": message.queue,
        "QD_JOB_ATTEMPT": str(message.attempt),
        "QD_JOB_HEADERS": json.dumps(dict(message.headers), ensure_ascii=False),
    }
    # A session of its own keeps Ctrl-C from the command, and lets one signal reach all its children.
    process, watcher = await asyncio.get_running_loop().subprocess_exec(
        _Watcher, *command, stdout=None, env=environment, start_new_session=True
    )
    with contextlib.closing(process):
        stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        stdin.write(body_bytes(message))
        stdin.close()
        try:
            await watcher.exited.wait()
        except asyncio.CancelledError:
            await _end_group(process.get_pid(), watcher)
            raise
        await _briefly(watcher.silent)
    _judge(cast(int, process.get_returncode()), watcher.last_words.decode(errors="replace").strip())


def _judge(code: int, last_words: str) -> None:
    if code:
        ending = f"exit code {code}" if code > 0 else f"ended by signal {-code}"
        reason = f"{ending}: {last_words}" if last_words else ending
        raise GiveUp(reason) if code == _BAD_DATA else Retry(reason)


async def _end_group(group: int, watcher: _Watcher) -> None:
    try:
        _signal_group(group, signal.SIGTERM)
        await _briefly(watcher.exited)
    finally:
        _signal_group(group, signal.SIGKILL)
    await _briefly(watcher.exited)


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


async def _briefly(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), _EXIT_PATIENCE_S)
