"""Transfers that take over twice as long as both the client's `timeout` and its patience with silence."""

import math
import sys
from contextlib import ExitStack

import pytest
import trustme

from qd.testing import Daemon
from qd_client import OutcomeUnknown, _retry
from tests.support.proxy import Proxy

TIMEOUT_S = 0.8
BYTES_PER_S = 100_000
BODY = bytes(180_000)


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A daemon with TLS, and its authority's file."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "cert")
    with Daemon(folder / "data", "--tls-cert", str(folder / "cert")) as daemon:
        yield daemon, folder / "ca"


@pytest.fixture
def links(daemon, secure, connect):
    """Makes a plain and a TLS client, each connected through a proxy of its own. Neither resends."""

    def make(**options):
        plain = proxies.enter_context(Proxy(daemon.port, **options))
        tls = proxies.enter_context(Proxy(secure[0].port, **options))
        urls = {plain: plain.url, tls: f"qds://127.0.0.1:{tls.port}?ca={secure[1]}"}
        clients = {proxy: connect(url, timeout=TIMEOUT_S, retry_for=0) for proxy, url in urls.items()}
        for client in clients.values():
            client.ping()
        return clients

    with ExitStack() as proxies:
        yield make


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how an upload is getting on")
def test_an_upload_that_the_kernel_sees_moving_is_not_silence(links, queue, background):
    puts = {}
    for proxy, client in links(buffer_bytes=4096).items():
        proxy.bytes_per_s, proxy.refusing = BYTES_PER_S, True  # the link has no room for a probe
        puts[client] = background(client.put, queue, BODY)
    for client, put in puts.items():
        assert [put.result(30)] == [message.id for message in client.scan(queue)]


def test_an_upload_that_a_proxy_hides_is_not_silence(links, queue, background):
    puts = {}
    for proxy, client in links().items():
        proxy.bytes_per_s = BYTES_PER_S
        puts[client] = background(client.put, queue, BODY)
    for client, put in puts.items():
        assert [put.result(30)] == [message.id for message in client.scan(queue)]


def test_a_download_that_moves_is_not_silence(links, queue, background):
    pops = []
    for proxy, client in links().items():
        client.put(queue, BODY)
        proxy.bytes_per_s = BYTES_PER_S
        pops.append(background(client.pop, queue))
    assert [pop.result(30).body for pop in pops] == [BODY, BODY]


def test_a_daemon_that_freezes_under_a_large_upload_is_left(links, queue, background):
    puts = []
    for proxy, client in links().items():
        proxy.freeze()
        puts.append(background(client.put, queue, bytes(8 << 20)))
    for put in puts:
        with pytest.raises(OutcomeUnknown):
            put.result(30)


def test_a_dead_connection_to_a_live_daemon_is_left_once_any_link_would_be_through(connect, proxy, queue):
    client = connect(proxy.url, heartbeat=0.2, retry_for=math.inf)
    client.ping()
    proxy.silence()
    assert [client.put(queue, bytes(6000))] == [message.id for message in client.scan(queue)]


def test_a_slow_resend_ends_before_the_daemon_may_forget_the_first(connect, daemon, queue, monkeypatch):
    monkeypatch.setattr(_retry, "_RESEND_WINDOW_S", 0.5)
    with Proxy(daemon.port, buffer_bytes=4096) as proxy:
        proxy.drop_reply(to=b"put", then=lambda: setattr(proxy, "bytes_per_s", 20_000))
        with pytest.raises(OutcomeUnknown):
            connect(proxy.url, heartbeat=0.4).put(queue, BODY)
