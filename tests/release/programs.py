"""The released versions of qd, taken from git's history, and the one in this checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from qd.testing import Daemon
from tests.support.environment import eventually, missing, require
from tests.support.wire import Refused, Wire

ROOT = Path(__file__).parents[2]


class Release(NamedTuple):
    commit: str
    format: int
    timers_module: str
    once_module: str


RELEASES = [
    Release("03692e16d08301a034293a3e397eb8ba4bf4646f", 1, "qd.engine.timers", "qd.engine.once"),
]

# No request can bring these about at will. Neither changes what a record means or how it is written.
_RARE_MOMENTS = """
import {timers_module} as timers, {once_module} as once

once._MOST_CLIENTS = 2
tidy, slices = timers._tidy, []

def tidy_three_slices(engine, rows):
    if len(slices) < 3 and (done := tidy(engine, 5)):
        slices.append(done)
        return done
    return 0

timers._tidy = tidy_three_slices
"""


class Program:
    """One source tree, run by this Python."""

    def __init__(self, tree, *first_on_path):
        self.tree = tree
        path = os.pathsep.join(map(str, [*first_on_path, tree, tree / "client"]))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("QD_")}
        # Without PYTHONSAFEPATH the working directory, which is this checkout, would come first.
        self.env = inherited | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}

    def python(self, *arguments, codes=(0,), cwd=None, **variables):
        command, env = [sys.executable, *map(str, arguments)], self.env | variables
        done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)
        assert done.returncode in codes and "Traceback" not in done.stderr, done.stderr
        return done

    def qd(self, *arguments, **options):
        return self.python("-m", "qd", *arguments, **options)

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.qd(*arguments, "--json", **options).stdout.splitlines()]

    def daemon(self, log):
        return Server(log.folder, *log.flags, env=self.env)


class Server(Daemon):
    def leads(self):
        with Wire(self.port) as wire:
            try:
                return wire.call("ping") == {}
            except (Refused, ConnectionError):  # A standby drops its connections as it takes over.
                return False

    def connect(self):
        """Once it leads."""
        eventually(self.leads)
        return Wire(self.port)

    def exit_code(self):
        """Once it has ended by itself."""
        return self._process.wait(60)


CURRENT = Program(ROOT)


def unpack(release, folder):
    archive = subprocess.run([require("git"), "archive", release.commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"commit {release.commit[:7]} in this clone's history; try `git fetch --unshallow`")
    subprocess.run([require("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    return Program(folder)


def with_rare_moments(release, program, folder):
    """A daemon that leaves every large purge and redrive half done, and remembers only two clients."""
    (folder / "sitecustomize.py").write_text(_RARE_MOMENTS.format(**release._asdict()))
    return Program(program.tree, folder)
