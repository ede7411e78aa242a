from contextlib import closing

import pytest

from qd_client import Client
from tests.support.environment import missing
from tests.support.harness import Harness
from tests.support.postgres import Cluster, find_programs
from tests.support.wire import Wire

pytest_plugins = ["qd.testing"]
pytest.register_assert_rewrite("tests.protocol.helpers", "tests.protocol.broadcast")


@pytest.fixture
def wire(qd_daemon):
    with Wire(qd_daemon.port) as link:
        yield link


@pytest.fixture
def client(daemon):
    """Of the `daemon` that the test's own package or module sets up."""
    with Client(daemon.url) as connected:
        yield connected


@pytest.fixture
def harness():
    with closing(Harness()) as in_memory:
        yield in_memory


@pytest.fixture(scope="session")
def installed():
    if find_programs() is None:
        missing("PostgreSQL")


@pytest.fixture(scope="session")
def cluster(installed):
    """Shared, so a test uses a log of its own and leaves the settings as it found them."""
    with closing(Cluster.primary()) as server:
        yield server
