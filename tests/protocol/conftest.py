"""Tests here share one daemon and keep apart by queue name. Those that stop it ask for `own_daemon`."""

import itertools
from contextlib import ExitStack

import pytest

from qd.testing import Daemon
from tests.protocol.flows import Flow
from tests.protocol.helpers import Queue
from tests.support.wire import Wire

_names = (f"queue-{number:05}" for number in itertools.count())


@pytest.fixture(scope="package")
def qd_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("shared")) as daemon:
        yield daemon


@pytest.fixture
def own_daemon(tmp_path):
    with Daemon(tmp_path / "data") as daemon:
        yield daemon


@pytest.fixture
def queue(wire):
    return Queue(wire, next(_names))


@pytest.fixture
def other(wire):
    return Queue(wire, next(_names))


@pytest.fixture
def jobs(harness):
    """A queue in this process, whose clocks the test moves."""
    return Queue(harness, "jobs")


@pytest.fixture
def flow(harness):
    return Flow(harness)


@pytest.fixture
def elsewhere(qd_daemon, queue):
    """Makes views of `queue` through further connections."""
    with ExitStack() as links:
        yield lambda: Queue(links.enter_context(Wire(qd_daemon.port)), queue.name)
