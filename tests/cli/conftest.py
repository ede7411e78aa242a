import itertools
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from qd.testing import Daemon
from qd_client import Client
from tests.support.command import Qd
from tests.support.wire import Wire

_queue_numbers = itertools.count()


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    """Shared, since each test has a queue of its own."""
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture
def qd(daemon):
    return Qd(daemon.url)


@pytest.fixture
def shell_env(daemon):
    """An environment in which a child process finds `qd` and the daemon."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "QD_URL": daemon.url, "TERM": "xterm", "COLUMNS": "80"}


@pytest.fixture
def after_each_request(monkeypatch):
    """Lets a test change things between any two requests of a command."""

    @contextmanager
    def meddling(meanwhile):
        call = Client.call

        def call_and_meddle(*arguments, **options):
            result = call(*arguments, **options)
            meanwhile()
            return result

        with monkeypatch.context() as patch:
            patch.setattr(Client, "call", call_and_meddle)
            yield

    return meddling


class Queue(str):
    """A queue's name, with a way to see and fill it that does not go through the command line."""

    def call(self, op, **arguments):
        return self.wire.call(op, queue=str(self), **arguments)

    def fill(self, *bodies, **options):
        return self.call("put", bodies=list(bodies), **options)["ids"]

    def messages(self, state="ready"):
        return self.call("peek", state=state, max=10_000)["messages"]

    def bodies(self, state="ready"):
        return [message["body"] for message in self.messages(state)]

    def finish(self, body, result=None, **options):
        """Put a kept message and ack it. The queue must have nothing ready."""
        [id_] = self.call("put", body=body, keep_ms=3_600_000, **options)["ids"]
        self.settle_next("ack", result=result)
        return id_

    def settle_next(self, op, **arguments):
        self.wire.call(op, lease=self.call("take", wait_ms=30_000)["lease"], all=True, **arguments)

    def kill_first(self, error):
        self.settle_next("nack", dead=True, error=error)


@pytest.fixture
def new_queue(daemon):
    with Wire(daemon.port) as wire:

        def new_queue():
            queue = Queue(f"queue-{next(_queue_numbers):04}")
            queue.wire = wire
            return queue

        yield new_queue


@pytest.fixture
def queue(new_queue):
    return new_queue()
