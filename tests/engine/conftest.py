import pytest

from tests.support.harness import Harness


@pytest.fixture
def harness():
    harness = Harness()
    yield harness
    harness.close()
