import secrets

import pytest
from kombu import Connection

from qd.testing import Daemon
from qd_client import Client
from tests.celery_broker.site import open_site


@pytest.fixture
def site(qd_daemon, tmp_path):
    with open_site(qd_daemon.url, tmp_path) as site:
        yield site


@pytest.fixture(scope="package")
def shared_daemon(tmp_path_factory):
    """For tests that leave it running, each under a `prefix` of its own."""
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture
def prefix():
    return f"{secrets.token_hex(4)}."


@pytest.fixture
def client(shared_daemon):
    with Client(shared_daemon.url) as client:
        yield client


@pytest.fixture
def url(shared_daemon):
    return shared_daemon.url


@pytest.fixture
def connect(url, prefix):
    opened = []

    def connect(**options):
        opened.append(Connection(url, transport_options={"global_keyprefix": prefix} | options))
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def prefixed_site(url, prefix, tmp_path):
    with open_site(url, tmp_path, broker_transport_options={"queue_prefix": prefix}) as site:
        yield site
