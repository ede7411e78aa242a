"""A program as a handler: the body is its standard input, and its exit code settles the message.

What it prints is the result of a kept message.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import cast

import psutil

from qd_client._log_lines import timestamp
from qd_client._requests import Args
from qd_client.worker._host.app import Handler, Hook, Program, Run
from qd_client.worker._jobs import Failed, GiveUp
from qd_client.worker._link import Manifest
from qd_client.worker._results import Result, is_kept, lost

_BAD_DATA = 65  # EX_DATAERR of sysexits.h.
_KEPT_ERROR_BYTES = 3000
_KEPT_OUTPUT_BYTES = 16 * 2**20
_EXIT_PATIENCE_S = 1.0
_LAST_OUTPUT_S = 0.05


class _Watcher(asyncio.SubprocessProtocol):
    """Tells the exit apart from the end of standard error, which a background child can hold open."""

    def __init__(self, open_transports: set[asyncio.BaseTransport]) -> None:
        self._open_transports = open_transports
        self.exited = asyncio.Event()
        self.silent = asyncio.Event()
        self.last_words = b""
        self.output = bytearray()
        """Its standard output, if that is a pipe."""
        self.output_ended = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._open_transports.add(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        """Only now: a closed pipe would kill a background child at its next word."""
        self._open_transports.discard(self._transport)
        self._transport.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.last_words = (self.last_words + data)[-_KEPT_ERROR_BYTES:]
        elif len(self.output) <= _KEPT_OUTPUT_BYTES:
            self.output += data
        ours = sys.stderr.buffer if fd == 2 else sys.stdout.buffer
        with contextlib.suppress(OSError):
            ours.write(data)
            ours.flush()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self.silent.set()
        elif fd == 1:
            self.output_ended.set()

    def process_exited(self) -> None:
        self.exited.set()


def _whole_output(output: bytearray) -> Result:
    if len(output) > _KEPT_OUTPUT_BYTES:
        return lost(f"the command printed more than {_KEPT_OUTPUT_BYTES // 2**20} MiB")
    return bytes(output)


class Command(Program, Handler):
    starts_on_loop = True
    needs_thread = False
    encode = staticmethod(_whole_output)

    def __init__(self, queue: str, command: Sequence[str], urls: Sequence[str | None]) -> None:
        self.manifest, self._command, self._urls = Manifest([queue], [], []), command, urls
        self._open_transports: set[asyncio.BaseTransport] = set()

    def shutdown(self) -> Iterable[Hook]:
        return [transport.close for transport in self._open_transports]

    def handler_for(self, queue: str, message: Args) -> Handler:
        return self

    async def call_async(self, run: Run) -> None:
        await _run_command(self._command, self._urls[run.log_number], run, _Watcher(self._open_transports))


async def _run_command(command: Sequence[str], url: str | None, run: Run, watcher: _Watcher) -> None:
    due_at_ms = run.message.get("due_at_ms")
    environment = os.environ | {
        "QD_JOB_ID": str(run.message["id"]),
        "QD_JOB_LOG_ID": run.log_id or "",
        "QD_JOB_URL": url or "",
        "QD_JOB_QUEUE": run.queue,
        "QD_JOB_TENANT": run.message.get("tenant", ""),
        "QD_JOB_SCHEDULE": run.message.get("schedule", ""),
        "QD_JOB_TOPIC": run.message.get("topic", ""),
        "QD_JOB_FLOW": run.message.get("flow", ""),
        "QD_JOB_DUE_AT": "" if due_at_ms is None else timestamp(due_at_ms / 1000),
        "QD_JOB_ATTEMPT": str(run.message["attempt"]),
        "QD_JOB_HEADERS": json.dumps(run.message.get("headers", {}), ensure_ascii=False),
    }
    stdout = asyncio.subprocess.PIPE if is_kept(run.message) else None
    # A session of its own lets one signal reach the command and its children, and no other job.
    process, _ = await asyncio.get_running_loop().subprocess_exec(
        lambda: watcher, *command, stdout=stdout, env=environment, start_new_session=True
    )
    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
    stdin.write(run.body)
    stdin.close()
    try:
        await watcher.exited.wait()
    except asyncio.CancelledError:
        await _end_group(process.get_pid(), watcher)
        raise
    # Something in the background may hold it open. Only a failure needs the last words.
    await _briefly(watcher.silent, _EXIT_PATIENCE_S if process.get_returncode() else _LAST_OUTPUT_S)
    _judge(cast(int, process.get_returncode()), watcher.last_words.decode(errors="replace").strip())
    if stdout:
        await _briefly(watcher.output_ended, _EXIT_PATIENCE_S)
        run.returned = watcher.output


def _judge(code: int, last_words: str) -> None:
    if code:
        ending = f"exit code {code}" if code > 0 else f"ended by signal {-code}"
        reason = f"{ending}: {last_words}" if last_words else ending
        raise GiveUp(reason) if code == _BAD_DATA else Failed(reason, code)


async def _end_group(group: int, watcher: _Watcher) -> None:
    groups = {group}
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(group).children(recursive=True):
            with contextlib.suppress(ProcessLookupError):
                groups.add(os.getpgid(descendant.pid))  # `timeout`, for one, starts a group of its own.
    try:
        _signal_groups(groups, signal.SIGTERM)
        await _briefly(watcher.exited, _EXIT_PATIENCE_S)
    finally:
        _signal_groups(groups, signal.SIGKILL)
    await watcher.exited.wait()


def _signal_groups(groups: set[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


async def _briefly(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
