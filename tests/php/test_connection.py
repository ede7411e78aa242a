"""Addresses, trust and time. Takeovers and slow links are in the scenarios that all clients share."""

import socket
import ssl

import pytest

from tests.access.test_transports import has_ipv6
from tests.languages.peer import HangUp, Peer, closed_port, refuse
from tests.php.php import run_php, start_php
from tests.support.environment import eventually
from tests.support.proxy import Proxy

PUT = "show(patient()->put('q', 'x'));"


def test_each_form_of_url_is_read():
    code = r"""
    foreach ([
        'Host', ':9', 'QD://a:1,[::1],b/', 'qd://user:s%40cret@a', 'qd+unix://~/a%25b.sock',
        'qds://a?ca=/c++/a%20b.pem&cert=~/c',
    ] as $text) {
        $url = new Qd\Internal\Url(new Qd\Internal\Secret($text));
        show([array_column($url->addresses, 'name'), $url->token->reveal(), $url->tlsFiles]);
    }
    """
    assert run_php(code, HOME="/home/ada") == [
        [["host:7733"], "", None],
        [["127.0.0.1:9"], "", None],
        [["a:1", "[::1]:7733", "b:7733"], "", None],
        [["a:7733"], "s@cret", None],
        [["/home/ada/a%b.sock"], "", None],
        [["a:7733"], "", {"ca": "/c++/a b.pem", "cert": "/home/ada/c"}],
    ]


def test_bad_settings_are_refused_at_once():
    code = r"""
    foreach ([
        'http://a', 'qd://', 'qd://a:0', 'qd://a:65536', 'qd://a,,b', 'qd://[x]', 'qd://a/b', 'qd://a?ca=x',
        'qds://a?verify=0', 'qds://a?ca=', 'qds://a?key=k',
    ] as $url) {
        show(kind(fn () => new Client($url)));
    }
    foreach ([
        ['timeout_ms' => 0], ['timeout_ms' => 600_001], ['silence_ms' => -1], ['name' => "\xff"],
    ] as $options) {
        show(kind(fn () => new Client(...$options)));
    }
    """
    assert run_php(code) == ["InvalidArgumentException"] * 15


def test_a_unix_socket(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "qd")
    with Peer(family=socket.AF_UNIX, address=path):
        assert run_php(PUT, QD_URL=f"qd+unix://{path}") == [7]


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6 on loopback")
def test_ipv6():
    with Peer(family=socket.AF_INET6, address=("::1", 0)) as peer:
        assert run_php(PUT, QD_URL=f"qd://[::1]:{peer.port}") == [7]


def test_it_needs_nothing_of_pcntl_posix_or_filter(tls_url):
    code = f"new Client('qd://[::1]'); {PUT}"
    absent = "disable_functions=pcntl_fork,pcntl_signal,posix_getpid,filter_var,ini_set"
    assert run_php(code, absent, "default_socket_timeout=0", QD_URL=tls_url)[0] > 0


def test_tls_carries_a_large_body_both_ways(tls_url):
    code = """
    $qd = patient();
    $qd->put('large', $body = random_bytes(8_000_000));
    show($qd->take('large')->body === $body);
    """
    assert run_php(code, QD_URL=tls_url) == [True]


@pytest.mark.parametrize(
    ("host", "query", "cause"),
    [
        ("127.0.0.1", "", "certificate verify failed"),
        ("127.0.0.1", "ca={0.stranger}", "certificate verify failed"),
        ("localhost", "ca={0.ca}", "certificate CN"),
        ("127.0.0.1", "ca={0.ca}.missing", "cannot read the ca file"),
        ("127.0.0.1", "ca={0.ca}&cert={0.ca}&key={0.key}", "key"),
    ],
)
def test_a_failure_of_trust_is_named_at_once_and_sends_no_token(certificates, host, query, cause):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)
    code = """
    stream_context_set_default(['ssl' => ['verify_peer' => false, 'verify_peer_name' => false]]);
    show(thrown(fn () => (new Client(timeout_ms: 600_000))->call('ping'))->getMessage());
    """
    with Peer(tls=context) as peer:
        [error] = run_php(code, QD_URL=f"qds://s3cret@{host}:{peer.port}?{query.format(certificates)}")
    assert error.startswith("unreachable")
    assert cause in error
    assert peer.requests == []


def test_a_wrong_scheme_or_a_missing_certificate_is_suggested(daemon, tls_url):
    code = "show(thrown(fn () => (new Client(timeout_ms: 1500))->call('ping'))->getMessage());"
    with (
        start_php(code, QD_URL=tls_url.partition("?")[0].replace("qds:", "qd:")) as plain,
        start_php(code, QD_URL=tls_url.partition("&")[0]) as anonymous,
        start_php(code, QD_URL=daemon.url.replace("qd:", "qds:")) as secure,
    ):
        assert "use qds://" in plain.value()
        assert "client certificate" in anonymous.value()
        assert "use qd://" in secure.value()


def test_a_token_shows_in_no_dump_or_trace():
    code = """
    [$token, $address] = [getenv('SECRET'), getenv('ADDRESS')];
    $clients = [new Client("qd://$token@$address"), new Client($address, $token)];
    $things = $clients;
    foreach ($clients as $qd) {
        $qd->call('ping');
        $things[] = serialize($qd);
        $things[] = thrown(fn () => $qd->put('q', 'x'));
    }
    foreach (["qd://$token@a:0", "qd://a?$token", "$token://a"] as $url) {
        try { new Client($url, $token); } catch (InvalidArgumentException $error) { $things[] = $error; }
    }
    // PHP 8.1 ignores the attribute that hides an argument.
    foreach (thrown(fn () => (new Client($address, $token, 'refused'))->call('ping'))->getTrace() as $frame) {
        $isHidden = fn ($argument) => $argument instanceof SensitiveParameterValue;
        $things[] = array_map(fn ($hidden) => $hidden->getValue(), array_filter($frame['args'], $isHidden));
    }
    var_dump($things);
    var_export($clients);
    """

    def script(op, args):
        if op == "put":
            raise HangUp
        return refuse("unauthorized") if len(peer.requests) % 4 == 0 or args.get("name") else {}

    with Peer(script) as peer, start_php(code, SECRET="s3cret", ADDRESS=peer.address) as php:
        dump = "\n".join(php.lines())
    assert [hello["token"] for hello in peer.seen("hello")] == ["s3cret"] * 5
    assert dump.count("bad qd URL") == 3
    assert "s3cret" not in dump


def test_by_default_a_daemon_that_is_down_or_frozen_costs_a_few_seconds():
    code = """
    $qd = new Client();
    $began = hrtime(true);
    show([kind(fn () => $qd->%s), (hrtime(true) - $began) / 1e9]);
    """
    put, wait = code % "put('q', 'x')", code % "take('q', wait_ms: 600_000)"
    with (
        closed_port() as down,
        Peer(lambda op, args: None) as frozen,
        Peer(lambda op, args: {} if op == "hello" else None) as hung,
        start_php(put, QD_URL=down) as first,
        start_php(wait, QD_URL=frozen.address) as second,
        start_php(put, QD_URL=hung.address) as third,
    ):
        kinds, seconds = zip(first.value(), second.value(), third.value(), strict=True)
    assert kinds == ("unreachable", "unreachable", "outcome_unknown")
    assert 5 <= min(seconds) <= max(seconds) < 15


def test_the_leader_is_found_behind_a_frozen_a_dead_and_a_standby_address():
    with (
        Peer(lambda op, args: None) as frozen,
        closed_port() as down,
        Peer() as found,
        Peer(lambda op, args: {} if op == "hello" else refuse("not_leader", leader=found.address)) as standby,
    ):
        code = "show((new Client(timeout_ms: 60_000, silence_ms: 300))->call('pop', ['queue' => 'q']));"
        assert run_php(code, QD_URL=f"qd://{frozen.address},{down},{standby.address}") == [{"messages": []}]
    assert len(found.seen("pop")) == 1


@pytest.mark.parametrize(
    ("op", "refused", "code", "kind"),
    [
        ("put", "hello", "unauthorized", "outcome_unknown"),
        ("put", "hello", "busy", "outcome_unknown"),
        ("put", "put", "forbidden", "outcome_unknown"),
        ("put", "put", "not_leader", "outcome_unknown"),
        ("put", "put", "queue_full", "queue_full"),
        ("stats", "hello", "unauthorized", "unauthorized"),
        ("pop", None, None, "outcome_unknown"),
        ("remove", None, None, "outcome_unknown"),
    ],
)
def test_what_is_known_of_a_call_that_was_cut_off(op, refused, code, kind):
    def script(asked, args):
        if len(peer.requests) == 2:
            raise HangUp
        return refuse(code) if len(peer.requests) > 2 and asked == refused else {}

    timeout_ms = 1000 if code in ("busy", "not_leader") else 60_000
    program = f"show(kind(fn () => (new Client(timeout_ms: {timeout_ms}))->call('{op}')));"
    with Peer(script) as peer:
        assert run_php(program, QD_URL=peer.address) == [kind]
    assert (len(peer.requests) > 2) == bool(refused)


@pytest.mark.parametrize("fault", [Proxy.cut, Proxy.silence])
def test_a_connection_that_went_stale_is_replaced_before_a_pop(daemon, fault):
    code = """
    $qd = new Client(timeout_ms: 60_000, silence_ms: %d);
    $qd->put('q', 'x');
    pause();
    usleep(%d);
    show($qd->call('pop', ['queue' => 'q'])['messages'][0]['body']);
    """ % ((20_000, 0) if fault is Proxy.cut else (700, 700_000))  # noqa: UP031 - PHP has braces
    with Proxy(daemon.port) as proxy, start_php(code, QD_URL=proxy.url) as script:
        assert script.value() == "paused"
        fault(proxy)
        script.proceed()
        assert script.values() == ["x"]


def test_a_producer_and_a_waiting_consumer_go_on_through_a_crash(qd_daemon, qd_client):
    produce = "$qd = patient(); for ($n = 0; $n < 300; $n++) show($qd->put('q', (string) $n));"
    consume = "(new Consumer(patient(), 'mail'))->run(fn ($message) => show($message->body), limit: 1);"
    with start_php(consume, QD_URL=qd_daemon.url) as consumer:
        eventually(lambda: qd_client.stats("mail")["waiting"])
        with start_php(produce, QD_URL=qd_daemon.url) as producer:
            first = producer.value()
            qd_daemon.restart()
            ids = [first, *producer.values()]
        qd_client.put("mail", "after")
        assert consumer.values() == ["after"]
    assert [(int(message.body), message.id) for message in qd_client.peek("q", 999)] == list(enumerate(ids))


def test_a_lease_is_sent_to_no_other_log():
    def script(op, args):
        if op == "hello":
            return {"log_id": "new" if peer.seen("ack") else "old"}
        if op == "take":
            message = {"id": 1, "body": "", "attempt": 1}
            return {"queue": "q", "lease": len(peer.seen("take")), "lease_ms": 9, "messages": [message]}
        if op == "ack":
            raise HangUp
        return {}

    code = """
    $qd = patient();
    $old = $qd->take('q');
    $held = ['lease' => $old->lease, 'all' => true];
    show(kind($old->ack(...)));
    $new = $qd->take('q');
    show(kind(fn () => $qd->call('ack', $held)));
    show(kind(fn () => $qd->call('atomic', ['ops' => [['ack', $held]]])));
    show(kind(fn () => $qd->atomic([['ack', $new], ['ack', $old]])));
    show(kind(fn () => patient()->call('ack', $held, log_id: $old->log_id)));
    $new->release();
    """
    with Peer(script) as peer:
        assert run_php(code, QD_URL=peer.address) == ["lease_lost"] * 5
    assert [op for op, _ in peer.requests if op not in ("hello", "take")] == ["ack", "release"]


def test_a_wait_for_a_result_goes_on_when_the_daemon_ends_it_early():
    done = {"state": "done", "message": {"id": 1, "outcome": "acked", "result": "3"}}
    answers = iter([{}, {"state": "ready"}, done])
    with Peer(lambda op, args: next(answers)) as peer:
        assert run_php("show(patient()->result('q', 1, wait_ms: 60_000));", QD_URL=peer.address) == [3]
