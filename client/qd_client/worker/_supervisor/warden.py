"""The parent of one child, which sees to it that nothing the child started outlives it or the supervisor.

A supervisor that is killed can end nobody, and a frozen child cannot notice. So between the two stands this
process, which runs no user code and adopts every orphan below it. When the child exits, or the *lifeline*
to the supervisor closes, it kills all its descendants, waits for them, and reports how the child ended.

It is run as a script, and forks before it imports anything large.
"""

import ctypes
import fcntl
import json
import os
import select
import signal
import sys
from collections.abc import Container
from contextlib import suppress

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # From linux/prctl.h.


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def adopt_orphans() -> None:
    _prctl(_SET_CHILD_SUBREAPER, 1)


def end_descendants(spare: Container[int] = ()) -> dict[int, int]:
    """Kill all but the trees of the `spare` children. Return the exit codes of the children among them."""
    import psutil

    def kill_tree(root: psutil.Process) -> bool:
        for process in [root, *root.children(recursive=True)]:
            try:
                process.kill()
            except psutil.Error:  # It is gone, or belongs to another user, as after `sudo`.
                if process is root:
                    return False
        return True

    codes = {}
    # What forks or is orphaned meanwhile becomes a child, for the next round.
    while killed := [it.pid for it in psutil.Process().children() if it.pid not in spare and kill_tree(it)]:
        for pid in killed:
            codes[pid] = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return codes


def _wait(child: int, lifeline: int) -> int | None:
    """Return the child's exit code, or None if the lifeline closes first."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == child:
                return os.waitstatus_to_exitcode(reaped[1])
        if lifeline in select.select([lifeline, woken], [], [])[0]:
            return None
        os.read(woken, 4096)


def _kill_group_at_close(lifeline: int, group: int) -> None:
    """The kernel does it as the supervisor dies, where this process might wait for its turn on a CPU."""
    if sys.platform == "linux":
        with suppress(OSError):  # The child has died already.
            os.setpgid(group, group)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _guard(child: int, lifeline: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    _kill_group_at_close(lifeline, child)
    import psutil  # noqa: F401 - now, so that the killing need not wait for it

    code = _wait(child, lifeline)
    codes = end_descendants()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)  # Only Linux lets a process adopt orphans.
    with suppress(OSError):
        os.write(lifeline, b"%d" % (codes.get(child, -signal.SIGKILL) if code is None else code))
    os._exit(0)


def _main() -> None:
    lifeline, *for_child, sys.path[:] = json.loads(sys.argv[1])
    adopt_orphans()
    if child := os.fork():
        for descriptor in for_child:
            os.close(descriptor)
        _guard(child, lifeline)
    os.close(lifeline)
    os.setpgid(0, 0)
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    from qd_client.worker._host.child import main

    main(*for_child)


if __name__ == "__main__":
    _main()
