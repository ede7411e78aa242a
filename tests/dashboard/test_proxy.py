"""The dashboard behind a reverse proxy, over plain HTTP and under a name, where browsers say least."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from qd.testing import Daemon
from tests.dashboard.helpers import NAMED_LOOPBACK, button, place
from tests.web.http import WITH_HTTP, http_of

LISTED, UNLISTED = f"qd.{NAMED_LOOPBACK}", f"other.{NAMED_LOOPBACK}"


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), *WITH_HTTP, "--http-host", LISTED) as daemon:
        yield http_of(daemon)


@pytest.fixture
def proxy_port(upstream):
    class Forwarder(BaseHTTPRequestHandler):
        """As nginx's `proxy_pass` does by default, it replaces Host and adds no header."""

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            answer = upstream.request(self.command, self.path, body, headers)
            self.send_response_only(answer.status)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body)

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        yield proxy.server_port
        proxy.shutdown()


def test_it_works_behind_a_proxy_that_replaces_the_host_header(page, upstream, proxy_port):
    upstream.call("put", queue="jobs", body="x")
    page.goto(place(f"http://{LISTED}:{proxy_port}/", "jobs"))
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    assert upstream.call("stats", queue="jobs")["paused"]


def test_under_a_name_that_is_not_listed_it_says_how_to_list_it(page, proxy_port):
    page.goto(f"http://{UNLISTED}:{proxy_port}/")
    expect(page.locator("#trouble")).to_contain_text("allow that name with --http-host")
