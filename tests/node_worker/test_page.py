"""The examples of docs/node-worker.md, run from a project that depends on the package."""

import re
import signal

import pytest

from tests.languages.node import ROOT, installed_package
from tests.languages.script import Script
from tests.support.environment import require
from tests.worker.processes import fenced_blocks

BLOCKS = fenced_blocks(ROOT / "docs" / "node-worker.md")
TSC_FLAGS = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--lib", "es2023"]


@pytest.mark.parametrize(("language", "code"), BLOCKS, ids=range(len(BLOCKS)))
def test_an_example_prints_what_it_says(daemon, tmp_path, language, code):
    node, package = require("node"), installed_package()
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules" / "qd-client").symlink_to(package)
    (tmp_path / f"example.m{language}").write_text(code)
    if language == "ts":
        tsc = package / "node_modules" / ".bin" / "tsc"
        with Script([node, tsc, *TSC_FLAGS, "example.mts"], tmp_path) as compiler:
            assert compiler.lines() == []
    [printed] = re.findall(r"// prints: (.*)", code)
    with Script([node, "example.mjs"], tmp_path, QD_URL=daemon.url) as script:
        assert script.line() == printed
        if "SIGTERM" in code:
            script.process.send_signal(signal.SIGTERM)
        assert (script.lines(), script.errors) == ([], "")
