import subprocess
from pathlib import Path

import pytest

from tests.support.environment import missing

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
def test_django_tasks_pass_on_a_python_that_django_supports():
    if not (python := ROOT / ".venv/django/bin/python").exists():
        missing("Django 6, on Python 3.12 or later")
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parent]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
