import uuid

import pytest

from qd.testing import Daemon
from tests.node_worker.snippets import Node


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Shared, so each test keeps to queues of its own."""
    with Daemon(tmp_path_factory.mktemp("data"), "--max-body", "64KiB") as shared:
        yield shared


@pytest.fixture
def node(daemon, client):
    queue = f"jobs-{uuid.uuid4().hex}"
    client.configure(queue, backoff=3600, keep=3600)  # A failed job stays put, and an ended one readable.
    return Node(daemon.url, queue)
