import pytest

from tests.celery_broker.site import open_site


@pytest.fixture
def site(qd_daemon, tmp_path):
    with open_site(qd_daemon.url, tmp_path) as site:
        yield site
