import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from qd.testing import Daemon
from qd_client import Client, Forwarded, forward
from tests.support.environment import eventually
from tests.support.proxy import Proxy

_queue_numbers = itertools.count()


@pytest.fixture(scope="package")
def near(tmp_path_factory):
    """The source's daemon. It is shared, since each test has a queue of its own."""
    with Daemon(tmp_path_factory.mktemp("near")) as daemon:
        yield daemon


@pytest.fixture(scope="package")
def far(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("far")) as daemon:
        yield daemon


@pytest.fixture
def source(near):
    with Client(near.url) as client:
        yield client


@pytest.fixture
def destination(far):
    with Client(far.url) as client:
        yield client


@pytest.fixture
def queue():
    return f"mine.{next(_queue_numbers):04}"


@pytest.fixture
def link(far):
    """To the destination."""
    with Proxy(far.port) as proxy:
        yield proxy


class Running:
    """`forward` on another thread."""

    def __init__(self, threads, *arguments, **options):
        self.stop, self.latest = threading.Event(), Forwarded()
        self._future = threads.submit(forward, *arguments, stop=self.stop, on_progress=self._note, **options)

    def _note(self, so_far):
        self.latest = so_far

    def waits_for(self, what):
        eventually(lambda: self._future.done() or what in (self.latest.waiting_for or ""))
        assert not self._future.done(), self._future.result()

    def result(self):
        return self._future.result(60)

    def finish(self):
        self.stop.set()
        return self.result()


@pytest.fixture
def start():
    with ThreadPoolExecutor(4) as threads, ExitStack() as cleanup:

        def start(*arguments, **options):
            running = Running(threads, *arguments, **options)
            cleanup.callback(running.stop.set)
            return running

        yield start
