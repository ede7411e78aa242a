import pytest

from tests.worker.processes import Processes


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def start(processes, qd_daemon):
    def start(*arguments, **options):
        return processes.start("qd", "worker", "--url", qd_daemon.url, *arguments, **options)

    return start
