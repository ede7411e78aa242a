import pytest

from tests.support.command import Qd
from tests.tools.rig import QUIET, Log, files_in, losses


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


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def repair(qd, log, new, tmp_path):
    """Return the report, which verify must have foretold. Neither may change a byte."""

    def repair():
        old = log.save(tmp_path / "old")
        [foretold] = qd.json("verify", old, code=1)
        [report] = qd.json("repair", old, new, code=6 if losses(foretold) else 0)
        assert report == foretold
        assert files_in(old) == log.disk.files
        return report

    return repair
