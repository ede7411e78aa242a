import pytest

from qd_client.worker import Worker
from tests.worker.conftest import processes, start

__all__ = ["processes", "start"]


@pytest.fixture
def worker():
    return Worker("jobs")
