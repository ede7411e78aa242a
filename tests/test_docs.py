"""Every Python block of the README and the docs runs as a script, with QD_URL naming a fresh daemon.

A block that another test runs has `<!-- tested in tests/PATH.py -->` on the line before it.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.transcript import check_transcript

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(
    r"(?:<!-- tested in (?P<test>\S+) -->\s*)?^(?P<indent> *)```python\b[^\n]*\n(?P<code>.*?)^(?P=indent)```",
    re.MULTILINE | re.DOTALL,
)


def blocks(marked):
    for page in PAGES:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            if bool(block["test"]) == marked:
                yield f"{page.name}:{len(text[: block.start('code')].splitlines())}", block


@pytest.mark.parametrize("code", [pytest.param(block["code"], id=place) for place, block in blocks(False)])
def test_example_runs(code, qd_daemon, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(textwrap.dedent(code))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("QD_")}
    environment["QD_URL"] = qd_daemon.url
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr


def test_each_marker_names_a_test_that_reads_its_page():
    for place, block in blocks(True):
        assert place.split(":")[0] in (ROOT / block["test"]).read_text(), place


def test_the_readme_prints_what_it_shows(qd_daemon, tmp_path):
    page = (ROOT / "README.md").read_text()
    (tmp_path / "tasks.py").write_text(BLOCK.search(page)["code"])
    check_transcript(page, tmp_path, QD_URL=qd_daemon.url)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], path
