"""`python -m tests.conformance`, as the author of a client meets it, and the page that tells of it."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.conformance import driver
from tests.conformance.__main__ import main
from tests.conformance.scenarios import SCENARIOS
from tests.support.environment import eventually

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "other-languages.md").read_text()
PYTHON_DRIVER = [sys.executable, str(ROOT / "client" / "conformance" / "driver.py")]
STOPPED = "Stopped, since the driver has answered no command. Does it flush its output?"
FORMS = 'and the answer to the take is {"id": NUMBER, "body": "HEX"}, {} or {"error": "CODE"}'


@pytest.fixture
def run(capsys):
    """The exit status and the lines."""

    def run(*arguments):
        return main(arguments), [" ".join(it.split()) for it in capsys.readouterr().out.splitlines()]

    return run


def test_the_page_lists_the_scenarios():
    table = PAGE.split("| scenario | |\n|---|---|\n")[1].split("\n\n")[0]
    rows = [f"| `{name}` | {' '.join(it.__doc__.split())} |" for name, it in SCENARIOS.items()]
    assert table.splitlines() == rows


def test_a_driver_gives_the_answers_that_the_page_shows(qd_daemon, monkeypatch):
    for name in re.findall(r"^\| `(QD_\w+_MS)`", PAGE, re.MULTILINE):
        monkeypatch.setenv(name, "30000")
    commands = re.findall(r'^\| `({"op".*?})` \|', PAGE, re.MULTILINE)
    shown = re.findall(r'^\| `{"op".*?}` \| `({.*?})`', PAGE, re.MULTILINE)
    printed = subprocess.check_output(PYTHON_DRIVER, input="\n".join(commands), text=True, timeout=60)
    assert [json.loads(it) for it in printed.splitlines()] == [*map(json.loads, shown), {}]


def test_the_command_of_the_page_reports_each_scenario_and_ignores_the_users_settings(monkeypatch):
    monkeypatch.setenv("QD_MAX_BODY", "nonsense")
    (words,) = re.findall(r"^\.venv/bin/python (.*) -- \./my-driver$", PAGE, re.MULTILINE)
    naive = [sys.executable, Path(__file__).with_name("naive.py"), "stubborn"]
    command = [sys.executable, *words.split(), "--only", "pop-reply-lost", "--only", "bodies", "--", *naive]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    reason = "the pop gave message 2 with 6 bytes, b'second', and not the error outcome_unknown"
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [f"FAIL  pop-reply-lost  {reason}", "ok    bodies"]


def test_without_postgresql_a_takeover_is_skipped(run, monkeypatch):
    monkeypatch.setattr("tests.conformance.__main__.find_programs", lambda: None)
    line = "skip takeover-after-commit a standby needs PostgreSQL, and its initdb is not installed"
    assert run("--only", "takeover-after-commit", "--", *PYTHON_DRIVER) == (0, [line])


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            "echo oops >&2; exit 3",
            "the driver exited with status 3 at the take; its standard error ends: oops",
        ),
        ("echo Starting; cat", r"the driver printed b'Starting\n', " + FORMS),
        ("echo '{\"id\": 1}'; cat", "the driver printed b'{\"id\": 1}\\n', " + FORMS),
    ],
)
def test_a_driver_that_dies_or_prints_junk_is_named_once(run, script, reason):
    assert run("--", "sh", "-c", script) == (1, [f"FAIL bodies {reason}", STOPPED])


def test_a_driver_that_cannot_start_is_named(run):
    assert run("./absent") == (1, ["FAIL bodies cannot start ./absent: No such file or directory", STOPPED])


def test_a_driver_that_hangs_is_ended_with_its_children(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "SLACK_S", 0)
    noted = tmp_path / "pid"
    hanging = driver.Driver(["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', noted], "", "", 100, 100)
    try:
        child = psutil.Process(int(eventually(lambda: noted.exists() and noted.read_text())))
        hanging.begin("put", queue="q", body="00" * 300_000)  # More than its input holds.
        with pytest.raises(driver.Failed, match=r"no answer to the put in 0\.1 s"):
            hanging.outcome()
    finally:
        hanging.close()
    with suppress(psutil.NoSuchProcess):
        eventually(lambda: child.status() == psutil.STATUS_ZOMBIE)
