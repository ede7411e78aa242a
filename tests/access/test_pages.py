"""The examples in the pages on configuration, security and HTTP, with free ports for the printed ones."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from qd.settings.tokens import read_tokens
from qd.testing import Daemon
from tests.support.environment import require
from tests.web.http import http_of

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"^```(toml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", re.MULTILINE)


class Terminal:
    def __init__(self, stack):
        self._stack, self._ports = stack, {}
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("QD_")}
        self._env |= {"no_proxy": "*"}

    def run(self, command):
        if command.endswith("&"):
            return self._serve(shlex.split(command.replace(":7780", ":0"))[2:-1])
        for printed, real in self._ports.items():
            command = command.replace(printed, real)
        script = f'qd() {{ {shlex.quote(sys.executable)} -m qd "$@"; }}; exec 2>&1; {command}'
        return subprocess.run(["bash", "-c", script], env=self._env, capture_output=True, text=True).stdout

    def _serve(self, flags):
        daemon = self._stack.enter_context(Daemon(Path("qd-data"), *flags, env=self._env))
        self._env = self._env | {"QD_URL": daemon.url}
        self._ports[":7733"] = f":{daemon.port}"
        if "--http" in flags:
            self._ports[":7780"] = f":{http_of(daemon).port}"
        return ""


@pytest.mark.parametrize(
    ("page", "program"), [("configuration.md", "bash"), ("security.md", "openssl"), ("http.md", "curl")]
)
def test_examples_print_what_the_page_shows(page, program, tmp_path, monkeypatch):
    require(program)
    monkeypatch.chdir(tmp_path)
    steps = 0
    with ExitStack() as stack:
        terminal = Terminal(stack)
        for kind, block in BLOCK.findall((DOCS / page).read_text()):
            if kind == "toml":
                named = re.match(r"# (\S+)", block)
                (file := Path(named[1] if named else "shown-tokens.toml")).write_text(block)
                assert named or read_tokens(file)
            for command, shown in STEP.findall(block):
                printed = terminal.run(command).strip()
                assert re.fullmatch(re.escape(shown.strip()).replace(r"\.\.\.", ".*"), printed), (
                    command,
                    printed,
                )
                steps += 1
    assert steps >= 3
