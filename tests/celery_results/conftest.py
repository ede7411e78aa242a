import contextlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from qd.testing import Daemon
from qd_client import Client
from qd_client.celery._results import backend, link
from tests.celery_results.app import make_app

SMALL = "--max-messages=2", "--max-waiting=3", "--max-key=64", "--max-body=16KiB"


class Site:
    """An app with a prefix of its own, and a look at what it has in the daemon."""

    def __init__(self, url, broker="memory://", options=(), **settings):
        self.prefix = f"mine.{uuid.uuid4().hex[:8]}."
        self.settings = settings | {
            "broker_transport_options": {"queue_prefix": self.prefix},
            "result_backend_transport_options": dict(options),
        }
        self.app = make_app(url, broker, **self.settings)
        self.backend, self.result, self.tasks = self.app.backend, self.app.AsyncResult, self.app.tasks
        self.client = Client(url.split(";")[-1])

    def stats(self, queue="results"):
        return self.client.stats(f"{self.prefix}celery.{queue}")

    def holds(self, queue="results"):
        stats = self.stats(queue)
        return sum(stats[count] for count in ("ready", "delayed", "dead", "done", "bytes", "done_bytes"))

    def close(self):
        self.app.close()
        self.client.close()


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture(scope="package")
def small_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), *SMALL) as daemon:
        yield daemon


@pytest.fixture
def open_site(daemon, monkeypatch):
    monkeypatch.setattr(link, "_in_worker", False)
    with contextlib.ExitStack() as stack:
        yield lambda url=daemon.url, **more: stack.enter_context(contextlib.closing(Site(url, **more)))


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture
def quick_to_free(monkeypatch):
    monkeypatch.setattr(backend, "_TRAIL_MS", 1)


@pytest.fixture
def as_worker(open_site, monkeypatch):
    monkeypatch.setattr(link, "_in_worker", True)


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(16)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)
