"""Child processes that leave marks in a directory, and wait at gates that a test opens."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.environment import eventually

ROOT = Path(__file__).parents[2]
_OURS = ("QD_", "PYTHONUNBUFFERED")


def mark(text):
    """In a child: note that something happened."""
    with open(Path(os.environ["MARKS"], "marks"), "a") as file:
        file.write(f"{text}\n")


def is_open(gate):
    return Path(os.environ["MARKS"], gate).exists()


def wait_at(gate):
    """In a child: block until the test opens this gate."""
    deadline = time.monotonic() + 120
    while not is_open(gate) and time.monotonic() < deadline:
        time.sleep(0.01)


class Processes:
    def __init__(self, directory):
        self.directory = directory
        self._log = directory / "output"
        self._log.touch()
        self._started = []

    def start(self, *arguments, cwd=None, stderr=None, through=(), **environment):
        """Run `python -m ARGUMENTS` in a process group of its own, as the arguments of `through` if given."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS)}
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [*through, sys.executable, "-m", *map(str, arguments)],
                cwd=cwd or self.directory,
                env=inherited | {"MARKS": str(self.directory), "PYTHONPATH": str(ROOT)} | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=stderr or log,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def kill(self, process):
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def marks(self, prefix=""):
        path = self.directory / "marks"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line for line in lines if line.startswith(prefix)]

    def numbers(self, prefix):
        """The number at the end of each such mark."""
        return [int(line.split()[-1]) for line in self.marks(prefix)]

    def await_mark(self, text, times=1):
        eventually(lambda: self.marks().count(text) >= times)

    def await_log(self, text):
        eventually(lambda: text in self.log)

    def open(self, gate):
        (self.directory / gate).touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            self.kill(process)
        print(self.log[-20_000:])


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def counts(client, queue):
    """The states that hold any message."""
    stats = client.stats(queue)
    return {state: stats[state] for state in ("ready", "delayed", "leased", "dead") if stats[state]}


def fenced_blocks(path):
    """The language and the text of each, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", path.read_text(), re.DOTALL | re.MULTILINE)


def examples(page):
    """The fenced blocks of a page of the docs that name a language."""
    return [text for language, text in fenced_blocks(ROOT / "docs" / page) if language]
