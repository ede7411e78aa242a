import re

import pytest
from playwright.sync_api import expect, sync_playwright

from qd.testing import Daemon
from qd_client import Client
from tests.dashboard.helpers import NAMED_LOOPBACK, launch
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy
from tests.web.http import WITH_HTTP, http_of

PATIENCE_MS = 30_000
ON_LOOPBACK = re.compile(rf"://(127\.0\.0\.1|\w+\.{NAMED_LOOPBACK}):")

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, breaks the content policy or asks anything of another host."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda it: ON_LOOPBACK.search(it.url) or faults.append(it.url))
        yield page
    assert faults == []


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), *WITH_HTTP) as daemon:
        yield daemon


@pytest.fixture
def url(daemon):
    return f"{http_of(daemon).url}/"


@pytest.fixture
def link(daemon):
    """A way to the shared daemon's dashboard that a test can break or slow down."""
    with Proxy(http_of(daemon).port) as proxy:
        yield proxy


@pytest.fixture(scope="package")
def guarded(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as daemon:
        yield daemon


def tidy_client(url, token=None):
    with Client(url, token=token) as client:
        yield client
        for row in client.call("queues")["queues"]:
            client.call("delete", queue=row["name"])


@pytest.fixture
def client(daemon):
    """Of a daemon that tests share, and that has no queue when each begins."""
    yield from tidy_client(daemon.url)


@pytest.fixture
def root(guarded):
    """As `client`, of the daemon that requires tokens, and with every right."""
    yield from tidy_client(guarded.url, guarded.secrets["root"])
