import pytest

import qd
from qd_client.worker import Worker
from tests.worker.processes import Processes


@pytest.fixture
def client(tmp_path):
    with qd.open(tmp_path / "data") as client:
        yield client


@pytest.fixture
def worker():
    return Worker("jobs")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def start(processes, qd_daemon):
    def start(*arguments, **options):
        return processes.start("qd", "worker", "--url", qd_daemon.url, *arguments, **options)

    return start
