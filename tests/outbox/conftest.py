import secrets

import pytest

from qd_client import Client
from qd_client._outbox import relay
from qd_client.sqlalchemy import _dialects
from tests.client.full_disk import FillableDaemon
from tests.outbox.rig import App
from tests.worker.processes import Processes


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    """Shared, so a test leaves it running."""
    with FillableDaemon(tmp_path_factory.mktemp("outbox")) as shared:
        yield shared


@pytest.fixture(autouse=True)
def no_needless_waits(monkeypatch):
    monkeypatch.setattr(relay, "POLL_S", 0.02)
    monkeypatch.setattr(_dialects, "SQLITE_PAUSE_S", 0)


@pytest.fixture
def app_on(request, daemon, tmp_path):
    def app_on(database):
        if database == "sqlite":
            url = f"sqlite:///{tmp_path}/app.db"
        else:
            url = request.getfixturevalue("cluster").url.replace("://", "+psycopg://")
        app = App(url, client, daemon.url, f"q-{secrets.token_hex(4)}")
        request.addfinalizer(app.exits.close)
        return app

    with Client(daemon.url) as client:
        yield app_on


@pytest.fixture(params=["sqlite", "postgresql"])
def app(request, app_on):
    return app_on(request.param)


@pytest.fixture
def lite(app_on):
    """For what does not depend on the database, or is SQLite's alone."""
    return app_on("sqlite")


@pytest.fixture
def postgres(app_on):
    return app_on("postgresql")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
