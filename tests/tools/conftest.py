import pytest

from tests.support.command import Qd
from tests.tools.rig import QUIET, Log


@pytest.fixture
def qd():
    """For commands that need no daemon, or are given its URL."""
    return Qd(None)


@pytest.fixture
def log():
    """A log that writes a checkpoint only when told to."""
    log = Log(tuning=QUIET)
    yield log
    log.close()
