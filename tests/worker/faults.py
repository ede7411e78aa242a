"""Handlers that do what a worker fears. Each marks its start with its attempt and its process."""

import asyncio
import contextlib
import ctypes
import fcntl
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qd_client.worker import Retry, Worker
from tests.worker.processes import is_open, mark, wait_at

worker = Worker("jobs")
LIMIT_S = 0.3
_hoard = []


@worker.middleware
def marked(job):
    mark(f"start {job.type} {job.attempt}")
    mark(f"pid {os.getpid()}")
    yield
    mark(f"end {job.type} {job.attempt}")


@contextlib.contextmanager
def sole_user(name):
    """The lock lasts as long as any thread or process that has the file, so it shows who outlives a job."""
    with open(Path(os.environ["MARKS"], f"{name}.lock"), "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            mark(f"overlap {name}")
        yield file.fileno()


def block(*_):
    with sole_user("block"):
        ctypes.CDLL(None).sleep(120)


def start_sleeper(**options):
    with sole_user("block") as lock:
        sleeper = subprocess.Popen(["sleep", "120"], pass_fds=[lock], **options)
    mark(f"sleeper {sleeper.pid}")
    return sleeper


@worker.job("note")
def note(job):
    pass


@worker.job("neighbour")
def neighbour(job):
    wait_at("gate")


@worker.job("async-neighbour")
async def async_neighbour(job):
    while not is_open("gate"):
        await asyncio.sleep(0.01)


@worker.job("starved", time_limit=2)
def starved(job):
    """It needs no time, unless a neighbour freezes the process while it waits."""
    mark("starved is waiting")
    if not is_open("frozen"):
        wait_at("frozen")
        time.sleep(0.2)


@worker.job("freeze", time_limit=3)
def freeze(job):
    if not is_open("frozen"):
        Path(os.environ["MARKS"], "frozen").touch()
    re.match("(a+)+$", "a" * 60 + "b")


@worker.job("log-loop", time_limit=0.2)
def log_loop(job):
    log = logging.Logger("busy")
    log.addHandler(_to_nowhere)
    try:
        while True:
            log.warning("%d", sum(range(200)))
    finally:
        mark("unwound")


_to_nowhere = logging.FileHandler(os.devnull)


@worker.job("regex", time_limit=LIMIT_S)
def regex(job):
    with sole_user("block"):
        re.match("(a+)+$", "a" * 60 + "b")


@worker.job("native-sleep", time_limit=LIMIT_S)
def native_sleep(job):
    """It holds the interpreter's lock, and uses no CPU."""
    with sole_user("block"):
        ctypes.PyDLL(None).sleep(120)


@worker.job("async-note")
async def async_note(job):
    pass


@worker.job("async-native-sleep", time_limit=LIMIT_S)
async def async_native_sleep(job):
    native_sleep(job)


worker.job("blocked", time_limit=LIMIT_S)(block)


@worker.job("subprocess", time_limit=LIMIT_S)
def in_subprocess(job):
    start_sleeper().wait()


@worker.job("detached", time_limit=LIMIT_S)
def detached(job):
    start_sleeper(start_new_session=True).wait()


@worker.job("async-subprocess", time_limit=LIMIT_S)
async def async_subprocess(job):
    start_sleeper()
    await asyncio.Event().wait()


@worker.job("async-thread", time_limit=LIMIT_S)
async def async_thread(job):
    await asyncio.to_thread(block)


@worker.job("async-task", time_limit=LIMIT_S)
async def async_task(job):
    async def go_on():
        with sole_user("block"):
            await asyncio.sleep(120)

    await asyncio.wait([asyncio.create_task(go_on())])


_pool = ThreadPoolExecutor()
worker.on_startup(lambda: _pool.submit(int).result())


@worker.job("async-pool", time_limit=LIMIT_S)
async def async_pool(job):
    await asyncio.wrap_future(_pool.submit(block))


@worker.job("own-thread", time_limit=LIMIT_S)
def own_thread(job):
    threading.Thread(target=block).start()
    until_told(job)


@worker.job("async-blocking", time_limit=LIMIT_S)
async def async_blocking(job):
    block()


@worker.job("async-sleep", time_limit=LIMIT_S)
async def async_sleep(job):
    await asyncio.to_thread(int)  # It leaves an idle thread.
    await asyncio.sleep(120)


@worker.job("async-swallow", time_limit=LIMIT_S)
async def async_swallow(job):
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(120)


def until_told(job):
    while not job.stop_reason:
        time.sleep(0.01)
    mark(f"told {job.stop_reason}")


worker.job("attentive", time_limit=LIMIT_S)(until_told)
worker.job("patient")(until_told)


@worker.job("segfault")
def segfault(job):
    ctypes.string_at(0)


@worker.job("out-of-memory")
def out_of_memory(job):
    os.kill(os.getpid(), signal.SIGKILL)


@worker.job("exit")
def exit_(job):
    os._exit(7)


@worker.job("family")
def family(job):
    """It leaves a child, a detached child and an orphan, and then may freeze its process."""
    for options in {}, {"start_new_session": True}:
        mark(f"sleeper {subprocess.Popen(['sleep', '120'], **options).pid}")
    orphan = subprocess.check_output("setsid sleep 120 >/dev/null & echo $!", shell=True, text=True)
    mark(f"sleeper {orphan.strip()}")
    (ctypes.PyDLL if job.data == "frozen" else ctypes.CDLL)(None).sleep(120)


@worker.job("checked-subprocess")
def checked_subprocess(job):
    if start_sleeper().wait():
        raise RuntimeError("the conversion failed")


@worker.job("fail-at-gate")
def fail_at_gate(job):
    wait_at("gate")
    raise RuntimeError("by itself")


@worker.job("pool")
def pool(job):
    context = multiprocessing.get_context(job.data)
    with context.Pool(2) as processes:
        assert processes.map(abs, [-1, -2]) == [1, 2]
    for _ in range(5):
        child = context.Process(target=time.sleep, args=(120,))
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM


@worker.job("fork")
def fork(job):
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    else:
        raise SystemExit(3)


@worker.job("leak")
def leak(job):
    _hoard.append(b"x" * (job.data << 20))


@worker.job("leave-frozen")
async def leave_frozen(job):
    def freeze_later():
        mark("frozen")
        re.match("(a+)+$", "a" * 60 + "b")

    asyncio.get_running_loop().call_later(0.1, freeze_later)


@worker.job("exit-in-subtask")
async def exit_in_subtask(job):
    async def step():
        raise SystemExit(3)

    await asyncio.gather(step())


class Unformattable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@worker.job("unformattable")
def unformattable(job):
    raise Unformattable


@worker.job("brief", time_limit=1)
async def brief(job):
    await asyncio.sleep(0.2)


@worker.job("hog", time_limit=1)
async def hog(job):
    time.sleep(2.2)


@worker.job("borderline", time_limit=0.02)
def borderline(job):
    time.sleep(job.data)


@worker.job("unlimited")
def unlimited(job):
    time.sleep(0.03)
    assert job.stop_reason in (None, "shutdown")


@worker.job("spin")
def spin(job):
    while not is_open("gate"):
        sum(range(100_000))


@worker.job("far-retry")
def far_retry(job):
    raise Retry(delay=1e12)


@worker.job("say")
def say(job):
    print(job.data)
    wait_at("gate")


@worker.job("grouped", time_limit=1)
def grouped(job):
    """`stalls` makes the first attempt overrun its limit in a subprocess."""
    group, number, stalls = job.data
    with sole_user(group) as lock:
        subprocess.run(
            ["sleep", "120" if stalls and job.attempt == 1 else "0.05"], pass_fds=[lock], check=True
        )
        mark(f"done {group} {number}")
