"""A supervisor's child: it loads the application, runs its hooks, and hosts its jobs."""

import asyncio
import faulthandler
import io
import json
import mmap
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from qd_client import Client, _tracing
from qd_client.worker._endings import Ending, Report, stand_in_error
from qd_client.worker._host.app import App, Program
from qd_client.worker._host.default_log import DefaultLog
from qd_client.worker._host.failures import ending_of
from qd_client.worker._host.hooks import hooks_around
from qd_client.worker._host.host import Ends, Host
from qd_client.worker._host.loading import Unservable, load
from qd_client.worker._host.offshoots import any_thread_may_work_for_job, follow_tasks
from qd_client.worker._link import CELLS_PER_SLOT, HostEnd
from qd_client.worker._signals import catching_stops
from qd_client.worker._tasks.clients import use_in_this_process

# An abort's two waits for its jobs. The shutdown hooks have what is left of the supervisor's patience.
_NOTICE_S, _UNWIND_S = 0.25, 0.4
_LOOK_S = 0.02


class Setup(NamedTuple):
    """The first message on a child's feed. It holds the token, which is why it is not on the command line."""

    targets: list[str]
    queues: list[str]
    command: list[str]
    """If there is one, it runs for each message of the one queue, and there are no targets."""
    urls: Sequence[str | None]
    token: str | None
    retry_for_s: float
    log_as_json: bool
    log_level: int
    argv: list[str]


class _ChildHost(Host):
    _is_leaving = False

    def run(self, loop: asyncio.AbstractEventLoop) -> None:
        with self.serving(loop):
            while not self._is_leaving:
                # A job's subtask throws these out of the loop, as well as into the job, which they fail.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()

    def on_exit(self) -> None:
        self._call_on_loop(self._leave)

    def _leave(self) -> None:
        self._is_leaving = True
        self.loop.stop()

    def on_abort(self) -> None:
        self._is_aborted = True
        tickets = [run.ticket for run in list(self._runs.values())]
        for ticket in tickets:
            self.on_stop(ticket, "shutdown")
        self._wait_for_jobs(_NOTICE_S)
        for ticket in tickets:
            self.on_interrupt(ticket)
        os.killpg(0, signal.SIGTERM)  # Lets the handlers' subprocesses clean up. This process catches it.
        self._wait_for_jobs(_UNWIND_S)
        self.on_exit()

    def report_stopped(self, slot: int, older_threads: list[threading.Thread]) -> None:
        def once_quiet() -> None:
            time.sleep(_LOOK_S)  # A pool may have yet to pick up the job's last call.
            while isinstance(self.program, App) and any_thread_may_work_for_job(older_threads):
                time.sleep(_LOOK_S)
            self._link.send("stopped", slot)

        self._start_thread(once_quiet, "qd-offshoots")

    def _wait_for_jobs(self, longest_s: float) -> None:
        deadline = time.monotonic() + longest_s
        while self._runs and time.monotonic() < deadline:
            time.sleep(0.005)

    def on_log(self, fields: list[Any]) -> None:
        report = Report._make([*fields[:-1], Ending(*fields[-1])])
        # A log handler may block, and this thread must not.
        error = stand_in_error(report.ending)
        threading.Thread(target=report.log, args=(error,), name="qd-log", daemon=False).start()

    def break_down(self, error: BaseException | None) -> None:
        if error is not None:
            with suppress(Exception):
                traceback.print_exception(error)
        os.killpg(0, signal.SIGKILL)


def main(link_fd: int, feed_fd: int, board_fd: int) -> None:
    for descriptor in link_fd, feed_fd:
        os.set_inheritable(descriptor, False)
    link, feed = HostEnd(socket.socket(fileno=link_fd)), HostEnd(socket.socket(fileno=feed_fd))
    board = memoryview(mmap.mmap(board_fd, 0)).cast("d")
    os.close(board_fd)
    setup = Setup(*json.loads(_first_item(feed)))
    sys.argv[:] = setup.argv
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)
    with ExitStack() as stack:
        try:
            clients = [
                Client(url, token=setup.token, name="qd-worker", retry_for=setup.retry_for_s)
                for url in setup.urls
            ]
            default_log = DefaultLog(setup.log_as_json)
            use_in_this_process(clients[0])
            program = _program(setup, [stack.enter_context(client) for client in clients])
            default_log.set_level(setup.log_level)
            runner = stack.enter_context(asyncio.Runner())
            follow_tasks(runner.get_loop())
            stack.enter_context(catching_stops(runner.get_loop(), lambda _: link.send("signalled")))
            link.send("loaded", os.getpid())
            stack.callback(_tracing.flush)  # Not left to `atexit`, which waits for the application's threads.
            context = stack.enter_context(hooks_around(program, runner))
            default_log.install()
        except Unservable as error:
            link.send("broken", str(error), "")
        except BaseException as error:
            ending = ending_of(error)
            link.send("broken", ending.reason, ending.trace or ending.error)
        else:
            host = _ChildHost(program, Ends(link, feed, board), context, len(board) == CELLS_PER_SLOT)
            host.run(runner.get_loop())
    # What is left, such as an error tracker's last upload, must not be cut short by a repeated signal.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _first_item(feed: HostEnd) -> str:
    while not (messages := feed.read()):
        if messages is None:
            sys.exit()
    return str(messages[0][0])


def _program(setup: Setup, clients: Sequence[Client]) -> Program:
    if not setup.command:
        return load(setup.targets, setup.queues, clients)
    from qd_client.worker._host.command import Command  # It needs psutil, which takes time and memory.

    return Command(setup.queues[0], setup.command, setup.urls)
