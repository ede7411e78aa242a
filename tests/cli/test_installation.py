"""What pip leaves when both wheels were installed, and one is then removed or replaced."""

import subprocess
import sys
from pathlib import Path

import click
import msgpack
import pytest

import qd


@pytest.mark.parametrize(
    ("left", "cause"),
    [
        ({}, "is missing"),
        ({"__pycache__/stale.pyc": ""}, "is missing"),
        (
            {"__init__.py": '__version__ = "0.0.9"'},
            f"qd {qd.__version__}, but its package qd_client is 0.0.9",
        ),
    ],
    ids=["removed", "emptied", "replaced"],
)
@pytest.mark.parametrize("command", ["serve", "ls"])
def test_a_missing_or_unlike_client_package_gets_its_remedy(tmp_path, left, cause, command):
    for package in qd, click, msgpack:
        (tmp_path / package.__name__).symlink_to(Path(package.__file__).parent)
    for name, content in left.items():
        (file := tmp_path / "qd_client" / name).parent.mkdir(parents=True)
        file.write_text(content)
    # With -S, this folder is all that is installed.
    done = subprocess.run(
        [sys.executable, "-S", "-E", "-m", "qd", command, "-h"], cwd=tmp_path, capture_output=True, text=True
    )
    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line
    assert "pip uninstall qd-client qd-server" in line
