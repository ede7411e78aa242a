import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.store.rig import Rig


@pytest.fixture
def rig():
    started = Rig().start()
    yield started
    started.kill()


@pytest.fixture
def mount(tmp_path):
    """Mounts a file system of the test's own, until the test ends."""
    with ExitStack() as mounted:

        def mount(name, *how):
            (path := tmp_path / name).mkdir()
            if (
                sys.platform != "linux"
                or subprocess.run(["mount", *how, path], capture_output=True).returncode
            ):
                pytest.skip("needs the right to mount file systems on Linux")
            mounted.callback(subprocess.run, ["umount", path], check=True)
            return path

        yield mount
