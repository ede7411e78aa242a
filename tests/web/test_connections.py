"""Clients that close their sending side, and a listener that has all the connections it may have."""

import re
import socket

import pytest

from qd.testing import Daemon
from qd_client import Client
from tests.support.environment import eventually
from tests.web.http import WITH_HTTP, answer_of, http_of


def request(line, body=""):
    return f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def half_closed(http, data):
    """Send as `nc -N` does. Return the status and body of each answer, once the daemon has closed."""
    with socket.create_connection(("127.0.0.1", http.port), 30) as link, link.makefile("rb") as replies:
        link.sendall(data)
        link.shutdown(socket.SHUT_WR)
        answers = re.split(r"HTTP/1\.\d ", replies.read().decode())[1:]
    return [(int(answer[:3]), answer.partition("\r\n\r\n")[2]) for answer in answers]


def test_half_closed_puts_and_pops_are_answered(http):
    bodies = [*map(str, range(20)), "x" * 1_000_000]
    for body in bodies:
        assert half_closed(http, request("POST /enqueue/q", f'{{"payload": "{body}"}}')) == [(200, "OK")]
    for body in bodies:
        assert half_closed(http, request("GET /dequeue/q")) == [(200, body)]


def test_every_request_before_a_half_close_is_answered(http):
    bodies = [str(number) for number in range(100)]
    http.call("put", queue="q", bodies=bodies)
    assert half_closed(http, request("GET /dequeue/q") * 100) == [(200, body) for body in bodies]


@pytest.mark.parametrize(
    ("data", "statuses"),
    [
        (b"", []),
        (request("GET /health"), [200]),
        (request("GET /metrics"), [200]),
        (request("GET /health") + request("GET /?name=q&message=x")[:-2], [200]),
        (request("POST /enqueue/q", '{"payload": "x"}   ')[:-1], [400]),
        (request("GET /health") + request("POST /enqueue/q", '{"payload": "x"}   ')[:-1], [200, 400]),
        (b"not HTTP\r\n\r\n", [400]),
    ],
    ids=["nothing", "health", "metrics", "cut in head", "cut in body", "second cut in body", "garbage"],
)
def test_half_close_ends_the_connection_and_no_partial_request_is_carried_out(http, data, statuses):
    assert [status for status, _ in half_closed(http, data)] == statuses
    assert http.call("queues") == {"queues": []}


def test_half_closed_long_poll_is_answered_empty_since_its_client_may_be_gone(http):
    assert half_closed(http, request("GET /dequeue/q?wait_ms=600000") * 2) == [(200, "")] * 2


def test_head_has_the_length_but_no_body(http):
    assert half_closed(http, request("HEAD /length/q") + request("GET /length/q")) == [(200, ""), (200, "0")]
    assert http.request("HEAD", "/length/q").headers["Content-Length"] == "1"


def test_monitoring_is_served_while_long_polls_hold_every_connection(tmp_path):
    with Daemon(tmp_path, *WITH_HTTP, "--max-http-connections", "3") as daemon, Client(daemon.url) as client:
        http = http_of(daemon)
        polls = [http.begin("GET", "/dequeue/q?wait_ms=60000") for _ in range(3)]
        eventually(lambda: client.call("stats", queue="q")["waiting"] == 3)
        # More than are accepted past the limit at once, by clients that would keep their connections.
        for path in ["/health", "/leader", "/metrics"] * 10:
            with socket.create_connection(("127.0.0.1", http.port), 30) as link, link.makefile("rb") as reply:
                link.sendall(request(f"GET {path}"))
                assert reply.read().startswith(b"HTTP/1.1 200 ")
        assert http.get("/length/q").status == 503
        client.call("put", queue="q", bodies=["x"] * 3)
        assert [answer_of(poll).body for poll in polls] == [b"x"] * 3
