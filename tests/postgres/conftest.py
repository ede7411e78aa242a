import pytest

from tests.postgres.rig import TAKEOVER_MS, Pair


@pytest.fixture
def pair(cluster):
    with Pair([cluster.port], TAKEOVER_MS) as daemons:
        yield daemons
