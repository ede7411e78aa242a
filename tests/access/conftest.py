import pytest

from tests.support.guarded import Guarded


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as daemon:
        yield daemon


@pytest.fixture
def root(guarded):
    """A connection with every right. The daemon has no queue when a test begins."""
    with guarded.tcp("root") as wire:
        yield wire
        for row in wire.call("queues")["queues"]:
            wire.call("delete", queue=row["name"])


@pytest.fixture(params=["tcp", "http"])
def connect(request, guarded):
    return getattr(guarded, request.param)
