"""How the Node client finds, trusts and leaves a daemon, against scripted peers."""

import socket
import ssl
import tempfile

import pytest
import trustme

from tests.languages.node import run_node, start_node
from tests.languages.peer import HangUp, Peer, closed_port, leader, refuse
from tests.support.environment import eventually

PUT = "print(await new Client().put('q', 'x').catch((error) => [error.code, error.message]));"


def test_urls():
    run_node("""
    import { parseUrl } from "./src/address.js";

    for (const [url, ...names] of [
      ["qd://example", "example:7733"],
      [" QD://Example:1/\\n", "example:1"],
      ["example:1", "example:1"],
      [":1", "127.0.0.1:1"],
      ["qd://a:1, b,[::1]:3", "a:1", "b:7733", "[::1]:3"],
    ]) assert.deepEqual(parseUrl(url).addresses.map(({ name }) => name), names);
    assert.equal(parseUrl("qd+unix:///run/my%20qd.sock").addresses[0].path, "/run/my qd.sock");
    assert.deepEqual(parseUrl("qds://a?ca=/c++/a%20b.pem").tlsFiles, { ca: "/c++/a b.pem" });
    for (const url of ["qd://s%40t@a", "qd://user:s%40t@a:1"]) assert.equal(parseUrl(url).token, "s@t");

    for (const [url, cause] of [
      ["redis://secret@a", /unknown scheme "redis"/],
      ["qd://", /no address/],
      ["qd://secret@a:70000", /1 to 65535/],
      ["qd://a,,b", /host:port/],
      ["qd://::1", /IPv6/],
      ["qd://a?ca=file", /needs qds/],
      ["qds://a?token=secret", /unknown parameter "token"/],
      ["qds://a?key=file", /needs "cert"/],
    ]) {
      assert.throws(() => parseUrl(url), ({ message }) => cause.test(message) && !message.includes("secret"));
    }

    assert.throws(() => new Client("qd://a", { timeout: 5 }), /unknown option "timeout"/);
    assert.throws(() => new Client("qd://a", { timeout_ms: Infinity }), RangeError);
    """)


def test_the_token_comes_from_the_option_then_the_url_then_the_environment():
    code = """
    const at = process.env.QD_URL;
    await new Client(`qd://url@${at}`, { token: "option", name: "mailer" }).call("ping");
    await new Client(`qd://url@${at}`).call("ping");
    await new Client().call("ping");
    """
    with Peer() as peer:
        run_node(code, QD_URL=peer.address, QD_TOKEN="environment\n")
    assert [hello["token"] for hello in peer.seen("hello")] == ["option", "url", "environment"]
    assert peer.seen("hello")[0] == {"version": 1, "token": "option", "name": "mailer"}


def test_a_wrong_token_is_not_tried_again():
    with Peer(lambda op, args: refuse("unauthorized")) as peer:
        assert run_node(PUT, QD_URL=peer.address) == [["unauthorized", "scripted unauthorized"]]
    assert [op for op, _ in peer.requests] == ["hello"]


def test_a_busy_daemon_is_tried_again():
    with Peer(lambda op, args: refuse("busy") if len(peer.requests) < 3 else leader(op, args)) as peer:
        assert run_node(PUT, QD_URL=peer.address) == [7]


@pytest.mark.parametrize("start", ["{}", "~"])
def test_a_unix_socket(start):
    # A short path: pytest's own may be too long for a socket.
    with tempfile.TemporaryDirectory() as folder, Peer(family=socket.AF_UNIX, address=f"{folder}/a%20?é"):
        assert run_node(PUT, QD_URL=f"qd+unix://{start.format(folder)}/a%2520%3F%C3%A9", HOME=folder) == [7]


def test_ipv6():
    try:
        peer = Peer(family=socket.AF_INET6, address=("::1", 0))
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    with peer:
        assert run_node(PUT, QD_URL=f"qd://[::1]:{peer.port}") == [7]


@pytest.fixture
def tls_peer(tmp_path):
    """Has a certificate for 127.0.0.1, and demands one. The files are in `tmp_path`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca")
    mine = authority.issue_cert("client.example")
    mine.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    mine.private_key_pem.write_to_path(tmp_path / "key")
    mine.private_key_and_cert_chain_pem.write_to_path(tmp_path / "both")
    with Peer(tls=context) as peer:
        yield peer


@pytest.mark.parametrize("query", ["ca={0}/ca&cert={0}/cert&key={0}/key", "ca={0}/ca&cert={0}/both"])
def test_tls_with_a_client_certificate(tls_peer, tmp_path, query):
    assert run_node(PUT, QD_URL=f"qds://{tls_peer.address}?{query.format(tmp_path)}") == [7]


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "cert={0}/both", "certificate"),
        ("localhost", "ca={0}/ca&cert={0}/both", "does not match"),
        ("127.0.0.1", "ca={0}/ca", "certificate required"),
        ("127.0.0.1", "ca={0}/absent", "no such file"),
    ],
)
def test_a_failure_of_trust_is_named_and_sends_no_token(tls_peer, tmp_path, host, query, cause):
    url = f"qds://{host}:{tls_peer.port}?{query.format(tmp_path)}"
    [[code, message]] = run_node(PUT, QD_URL=url, QD_TOKEN="secret")
    assert code == "unreachable"
    assert "cannot be used" in message
    assert cause in message
    assert tls_peer.requests == []


def test_another_kind_of_server_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        with (
            start_node(PUT, QD_URL=f"127.0.0.1:{server.getsockname()[1]}") as script,
            server.accept()[0] as link,
        ):
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "does not speak qd's protocol" in script.value()[1]


def test_no_daemon_is_unreachable_after_the_timeout():
    code = """
    const client = new Client(undefined, { timeout_ms: 300 });
    await assert.rejects(client.put("q", "x"), { code: "unreachable", message: /300 ms.*ECONNREFUSED/ });
    await assert.rejects(client.take("q", { wait_ms: 3_600_000 }), { code: "unreachable" });
    assert.equal(await client.take("q", { wait_ms: 3_600_000, signal: AbortSignal.timeout(1) }), undefined);
    """
    with closed_port() as address:
        run_node(code, QD_URL=address)


@pytest.mark.parametrize("greets", [True, False])
def test_a_standby_leads_to_a_leader_that_the_url_does_not_name(greets):
    def standby(op, args):
        return {} if greets and op == "hello" else refuse("not_leader", leader=chosen.address)

    code = """
    const client = new Client();
    print(await Promise.all([client.put("q", "x"), client.call("pop", { queue: "q" })]));
    """
    with closed_port() as down, Peer() as chosen, Peer(standby) as other:
        assert run_node(code, QD_URL=f"qd://{down},{other.address}") == [[7, {"messages": []}]]


def test_standbys_that_name_each_other_do_not_hide_the_leader():
    with (
        Peer(lambda op, args: refuse("not_leader", leader=second.address)) as first,
        Peer(lambda op, args: refuse("not_leader", leader=first.address)) as second,
        Peer() as third,
    ):
        assert run_node(PUT, QD_URL=f"qd://{first.address},{second.address},{third.address}") == [7]


def test_a_frozen_leader_is_left_in_mid_poll_and_calls_are_resent_in_order():
    code = """
    const client = new Client();
    const poll = client.take("q", { wait_ms: 3_600_000 });
    const pop = client.call("pop", { queue: "q", wait_ms: 3_600_000 }).catch((error) => error.code);
    print(await Promise.all([poll, pop, client.put("q", "1"), client.put("q", "2")]));
    """
    with Peer(lambda op, args: {} if op == "hello" else None) as frozen, Peer() as heir:
        [outcomes] = run_node(code, QD_URL=f"qd://{frozen.address},{heir.address}")
    assert outcomes == [None, "outcome_unknown", 7, 7]
    assert [op for op, _ in heir.requests] == ["hello", "take", "put", "put"]
    assert heir.seen("put") == frozen.seen("put")
    assert heir.seen("take")[0]["wait_ms"] <= 3_597_000


def test_a_daemon_that_answers_pings_is_kept_even_if_this_process_stalls():
    code = """
    void new Client(undefined, { silence_ms: 900 }).take("q", { wait_ms: 3_600_000 });
    await proceed();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    """
    with (
        Peer(lambda op, args: None if op == "take" else {}) as peer,
        start_node(code, QD_URL=peer.address) as script,
    ):
        eventually(lambda: peer.seen("take"))
        script.proceed()
        eventually(lambda: len(peer.seen("ping")) >= 4)
    assert len(peer.seen("hello")) == 1


def test_an_unanswered_change_is_unknown_and_stops_holding_the_floor():
    code = """
    const client = new Client();
    const stuck = client.call("put", { queue: "q", body: "stuck" }, { timeout_ms: 1000 });
    await client.put("q", "beside");
    await assert.rejects(stuck, { code: "outcome_unknown" });
    await client.put("q", "after");
    """
    with Peer(lambda op, args: None if args.get("body") == "stuck" else leader(op, args)) as peer:
        run_node(code, QD_URL=peer.address)
    assert [put["once"][1:] for put in peer.seen("put")] == [[1, 1], [2, 1], [3, 3]]


@pytest.mark.parametrize(("refused", "code"), [("hello", "unauthorized"), ("put", "forbidden")])
def test_a_refused_resend_does_not_claim_that_nothing_changed(refused, code):
    def revoking(op, args):
        if len(peer.requests) == 2:
            raise HangUp
        return refuse(code) if op == refused and len(peer.requests) > 2 else {}

    with Peer(revoking) as peer:
        [[reported, message]] = run_node(PUT, QD_URL=peer.address)
    assert reported == "outcome_unknown"
    assert code in message


def test_max_is_lowered_to_the_daemons_limit():
    with Peer(lambda op, args: {"limits": {"messages": 10}} if op == "hello" else leader(op, args)) as peer:
        run_node("await new Client().takeMany('q', 16, { wait_ms: 1000 });", QD_URL=peer.address)
    assert peer.seen("take")[0]["max"] == 10


def test_a_lease_reaches_no_log_but_its_own():
    def replaced_at_the_ping(op, args):
        if op == "ping" and len(peer.seen("ping")) == 1:
            raise HangUp
        taken = {"queue": "q", "lease": 1, "lease_ms": 1000, "messages": [{"id": 1, "body": ""}]}
        return {"hello": {"log_id": "new" if peer.seen("ping") else "old"}, "take": taken}.get(op, {})

    code = """
    const client = new Client();
    const old = await client.take("q");
    await client.call("ping");
    const fresh = await client.take("q");
    assert.deepEqual([old.log_id, fresh.log_id], ["old", "new"]);
    await assert.rejects(old.ack(), { code: "lease_lost" });
    await assert.rejects(old.extend(), { code: "lease_lost" });
    const ops = [["ack", { lease: old.lease, all: true }]];
    await assert.rejects(client.call("atomic", { ops }, { log_id: old.log_id }), { code: "lease_lost" });
    await assert.rejects(client.atomic([["ack", old]]), { code: "lease_lost" });
    await assert.rejects(client.atomic([["ack", fresh], ["ack", old]]), { code: "lease_lost", index: 1 });
    await fresh.ack();
    """
    with Peer(replaced_at_the_ping) as peer:
        run_node(code, QD_URL=peer.address)
    assert [op for op, _ in peer.requests if op not in ("hello", "ping")] == ["take", "take", "ack"]
