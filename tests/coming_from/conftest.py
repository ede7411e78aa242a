import pytest

from qd.testing import Daemon
from qd_client import Client


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data")) as shared:
        yield shared


@pytest.fixture
def client(daemon, monkeypatch):
    monkeypatch.setenv("QD_URL", daemon.url)
    monkeypatch.delenv("QD_TOKEN", raising=False)
    with Client() as connected:
        yield connected
        for queue in connected.queues():
            connected.delete(queue["name"])
