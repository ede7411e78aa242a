import re

import pytest
from playwright.sync_api import expect, sync_playwright

from qd.testing import Daemon
from qd_client import Client
from tests.dashboard.helpers import NAMED_LOOPBACK, launch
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
def client(daemon):
    """Of a daemon that tests share, and that has no queue when each begins."""
    with Client(daemon.url) as client:
        yield client
        for row in client.call("queues")["queues"]:
            client.call("delete", queue=row["name"])
