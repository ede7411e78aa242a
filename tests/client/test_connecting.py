"""Addresses, TLS, tokens and standbys, against mocks that answer as the protocol says."""

import os
import socket
import socketserver
import ssl
import tempfile
import threading
from contextlib import ExitStack, suppress
from urllib.parse import quote

import msgpack
import pytest
import trustme

from qd_client import Client, NotLeader, OutcomeUnknown, QdError, Unauthorized, Unreachable
from qd_client._settings import parse_url
from tests.support.wire import frame


def agree(op, args):
    return None, {}


def refuse(code, only=None, **more):
    return lambda op, args: (
        ({"code": code, "message": code, **more}, None) if only in (None, op) else (None, {})
    )


class Mock(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, answer, address, family, tls):
        self.address_family, self.answer, self.tls, self.requests = family, answer, tls, []
        super().__init__(address, None)
        self.where = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, sock, _):
        with suppress(OSError):
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            with sock, sock.makefile("rb") as stream:
                while prefix := stream.read(4):
                    tag, op, args = msgpack.unpackb(stream.read(int.from_bytes(prefix, "big")))
                    self.requests.append((op, args))
                    answer = self.answer(op, args)
                    sock.sendall(answer if isinstance(answer, bytes) else frame([tag, *answer]))


@pytest.fixture
def mock():
    def start(answer=agree, address=("127.0.0.1", 0), family=socket.AF_INET, tls=None):
        server = servers.enter_context(Mock(answer, address, family, tls))
        servers.callback(server.shutdown)
        return server

    with ExitStack() as servers:
        yield start


@pytest.mark.parametrize(
    ("url", "addresses"),
    [
        ("qd://host", "host:7733"),
        (" QD://my-host.example:1/\r\n", "my-host.example:1"),
        ("host:1", "host:1"),
        ("qds://:secret@a:1, [::1]:2,[::2]?ca=x", "a:1 [::1]:2 [::2]:7733"),
        ("qd+unix:///run/my%20qd.sock", "/run/my qd.sock"),
    ],
)
def test_urls(url, addresses):
    assert " ".join(map(str, parse_url(url).addresses)) == addresses


@pytest.mark.parametrize(
    "rest", ["a:port", "a:70000", "::1", "a,,b", "a..b", "", "a/queue", "a?ca=x", "a?token=secret"]
)
def test_a_bad_url_is_refused_without_showing_its_token(rest):
    with pytest.raises(ValueError, match="qds://") as refused:
        Client(f"qd://:secret@{rest}")
    assert "secret" not in str(refused.value)


def test_ipv6_and_unix_sockets(mock, connect):
    with tempfile.TemporaryDirectory() as short:
        server = mock(address=f"{short}/qd", family=socket.AF_UNIX)
        connect(f"qd+unix://{short}/qd").ping()
    assert server.requests[-1] == ("ping", {})
    try:
        server = mock(address=("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    connect(f"qd://[::1]:{server.server_address[1]}").ping()
    assert server.requests[-1] == ("ping", {})


@pytest.mark.parametrize("name", ["100%25 a+b?c#d@é", "\udcff"], ids=["punctuation", "not UTF-8"])
def test_a_socket_path_is_percent_decoded_once_and_may_start_at_home(mock, connect, monkeypatch, name):
    with tempfile.TemporaryDirectory() as short:
        monkeypatch.setenv("HOME", short)
        server = mock(address=f"{short}/{name}", family=socket.AF_UNIX)
        for folder in (short, "~"):
            connect(f"qd+unix://{folder}/{quote(os.fsencode(name))}", retry_for=0).ping()
    assert server.requests.count(("ping", {})) == 2


def test_the_token_comes_from_the_argument_then_the_url_then_the_environment(mock, connect, monkeypatch):
    server = mock()
    monkeypatch.setenv("QD_URL", f"qd://{server.where}")
    monkeypatch.setenv("QD_TOKEN", "environment\n")
    connect(f"qd://:url@{server.where}", token="argument").ping()
    connect(f"qd://:url@{server.where}").ping()
    connect().ping()
    assert [args["token"] for op, args in server.requests if op == "hello"] == [
        "argument",
        "url",
        "environment",
    ]


def test_a_wrong_token_fails_at_once(mock, connect):
    server = mock(refuse("unauthorized"))
    with pytest.raises(Unauthorized):
        connect(server.where).put("q", "x")
    assert [op for op, _ in server.requests] == ["hello"]


def test_a_refusal_after_a_lost_reply_does_not_claim_that_nothing_changed(mock, connect, proxy, queue):
    locked = mock(refuse("unauthorized"))
    proxy.drop_reply(to=b"put", then=lambda: setattr(proxy, "target_port", locked.server_address[1]))
    with pytest.raises(OutcomeUnknown, match="unauthorized"):
        connect(proxy.url).put(queue, "x")


def test_tls_checks_the_daemon_and_shows_a_client_certificate(mock, connect, tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca")
    mine = authority.issue_cert("worker")
    mine.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    mine.private_key_pem.write_to_path(tmp_path / "key")
    server = mock(tls=context)
    files = f"ca={tmp_path}/ca&cert={tmp_path}/cert&key={tmp_path}/key"
    for url, words in [
        (f"qds://{server.where}", "CERTIFICATE_VERIFY_FAILED"),
        (f"qds://localhost:{server.server_address[1]}?{files}", "mismatch"),
    ]:
        with pytest.raises(Unreachable, match=words):
            connect(url, retry_for=3600).ping()
    with pytest.raises(Unreachable):
        connect(f"qds://{server.where}?ca={tmp_path}/ca", retry_for=0).ping()
    with pytest.raises(ValueError, match="missing"):
        connect(f"qds://{server.where}?ca={tmp_path}/missing")
    assert server.requests == []
    client = connect(f"qds://{server.where}?{files}", retry_for=0)
    client.ping()
    client.call("ping", padding=bytes(1 << 20))
    assert [op for op, _ in server.requests] == ["hello", "ping", "ping"]


@pytest.mark.parametrize("refusing", [None, "put"])
def test_a_standby_sends_the_client_to_the_leader(mock, connect, daemon, queue, refusing):
    standby = mock(refuse("not_leader", refusing, leader=f"127.0.0.1:{daemon.port}"))
    client = connect(standby.where, retry_for=0)
    client.put(queue, "x")
    asked = len(standby.requests)
    assert client.length(queue) == 1
    assert len(standby.requests) == asked


def test_stale_hints_do_not_hide_the_rest_of_the_list(mock, connect, daemon, queue):
    first, second, third = mock(), mock(), mock(refuse("not_leader", leader="not an address"))
    first.answer = refuse("not_leader", leader=second.where)
    second.answer = refuse("not_leader", leader=first.where)
    client = connect(f"{first.where},{second.where},{third.where},127.0.0.1:{daemon.port}", retry_for=0)
    assert client.length(queue) == 0
    with pytest.raises(NotLeader):
        connect(f"{first.where},{second.where}", retry_for=0.05).ping()


def test_another_protocol_is_named_at_once(mock, connect):
    server = mock(lambda op, args: b"HTTP/1.1 400 Bad Request\r\n\r\n")
    with pytest.raises(Unreachable, match="protocol"):
        connect(server.where, retry_for=3600).ping()


def test_an_error_code_from_a_newer_daemon_is_kept(mock, connect):
    with pytest.raises(QdError) as refused:
        connect(mock(refuse("novel", "ping")).where).ping()
    assert refused.value.code == "novel"


def test_a_daemon_that_answers_only_pings_times_out(mock, connect):
    server = mock(lambda op, args: b"" if op == "put" else (None, {}))
    with pytest.raises(OutcomeUnknown):
        connect(server.where, timeout=0.3, retry_for=0).put("q", "x")
