"""One suite for both clients: `connect` makes a `Client`, or an `AsyncClient` dressed as one."""

import asyncio
import inspect
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from qd.testing import Daemon
from qd_client import AsyncAtomic, AsyncBatch, AsyncClient, AsyncFlow, AsyncMessage, Client
from tests.support.proxy import Proxy


class Blocking:
    """Runs an async object's methods on a loop in another thread, and waits for them."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _settled(self, value):
        if inspect.isawaitable(value):

            async def wait(awaitable):
                return await awaitable

            value = asyncio.run_coroutine_threadsafe(wait(value), self._loop).result()
        dressed = isinstance(value, (AsyncAtomic, AsyncBatch, AsyncClient, AsyncFlow, AsyncMessage))
        return Blocking(value, self._loop) if dressed or inspect.isasyncgen(value) else value

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return (lambda *args, **options: self._settled(value(*args, **options))) if callable(value) else value

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *failure):
        return self.__aexit__(*failure)

    def __bool__(self):
        return bool(self._target)

    def __len__(self):
        return len(self._target)

    def __getitem__(self, index):
        return self._settled(self._target[index])

    def __iter__(self):
        return self if inspect.isasyncgen(self._target) else map(self._settled, self._target)

    def __next__(self):
        try:
            return self.__anext__()
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self):
        self._settled(self._target.aclose() if inspect.isasyncgen(self._target) else self._target.close())


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    monkeypatch.delenv("QD_URL", raising=False)
    monkeypatch.delenv("QD_TOKEN", raising=False)


@pytest.fixture(scope="package")
def loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["sync", "async"])
def connect(request, loop):
    def make(*args, **options):
        sync = request.param == "sync"
        client = Client(*args, **options) if sync else Blocking(AsyncClient(*args, **options), loop)
        return clients.enter_context(client)

    with ExitStack() as clients:
        yield make


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    """Shared by the tests that leave it running, each on queues of its own."""
    with Daemon(tmp_path_factory.mktemp("data")) as daemon:
        yield daemon


@pytest.fixture
def queue():
    return uuid.uuid4().hex


@pytest.fixture
def client(daemon, connect):
    return connect(daemon.url)


@pytest.fixture
def proxy(daemon):
    with Proxy(daemon.port) as proxy:
        yield proxy


@pytest.fixture
def background():
    threads = ThreadPoolExecutor(8)
    yield threads.submit
    threads.shutdown(wait=False)
