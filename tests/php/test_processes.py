"""Signals, forks and other children."""

import signal
import ssl

import pytest

from qd_client import Client
from tests.languages.peer import Peer, leader
from tests.php.php import run_php, start_php
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def test_signals_and_calls_from_their_handlers_do_no_harm(daemon, client):
    code = """
    $qd = patient();
    pcntl_async_signals(true);
    pcntl_signal(SIGUSR1, fn () => show($qd->put('signals', 'x')));
    show($qd->call('pop', ['queue' => 'q', 'wait_ms' => 60_000])['messages'][0]['body']);
    """
    with start_php(code, QD_URL=daemon.url) as script:
        eventually(lambda: client.stats("q")["waiting"])
        for _ in range(5):
            script.process.send_signal(signal.SIGUSR1)
            script.value()
        client.put("q", "awaited")
        assert script.values() == ["awaited"]
    assert client.length("signals") == 5


def test_a_call_that_a_signal_handler_throws_out_of_leaves_no_reply_for_the_next():
    def script(op, args):
        if op == "take":
            php.process.send_signal(signal.SIGUSR1)
            php.value()
        return leader(op, args)

    code = """
    $qd = patient();
    pcntl_async_signals(true);
    pcntl_signal(SIGUSR1, function () { show('signalled'); throw new Exception(); });
    fgets(STDIN);
    thrown(fn () => $qd->take('q'));
    show($qd->put('q', 'x'));
    """
    with Peer(script) as peer, start_php(code, QD_URL=peer.address) as php:
        php.proceed()
        php.process.wait(60)
        assert php.values() == [7]


def test_it_works_with_more_descriptors_than_select_can_watch(daemon):
    code = """
    posix_setrlimit(POSIX_RLIMIT_NOFILE, 2048, 2048);
    $files = array_map(fn () => fopen('/dev/null', 'r'), range(0, 1100));
    show(patient()->take('q', wait_ms: 20));
    """
    assert run_php(code, QD_URL=daemon.url) == [None]


@pytest.mark.parametrize("is_used", [False, True])
def test_forked_cloned_and_unserialized_producers_each_store_their_message(daemon, client, is_used):
    code = """
    $qd = patient();
    if (getenv('USED')) $qd->put('other', 'x');
    foreach (['a', 'b', 'c'] as $body) {
        if (pcntl_fork() === 0) exit($qd->put('q', $body) ? 0 : 1);
    }
    while (pcntl_wait($status) > 0) show($status);
    foreach (['d' => clone $qd, 'e' => unserialize(serialize($qd)), 'f' => $qd] as $body => $copy) {
        $copy->put('q', $body);
    }
    """
    with Proxy(daemon.port) as proxy:
        assert run_php(code, QD_URL=proxy.url, USED=int(is_used)) == [0, 0, 0]
    assert sorted(message.body for message in client.peek("q", 9)) == list("abcdef")
    assert proxy.accepted == 6


@pytest.mark.parametrize("ending", ["exit", "$qd->call('ping'); exit", "throw new Error()"])
def test_a_childs_end_breaks_no_call_of_its_parent_over_tls(tls_url, ending):
    """A pop cannot be sent again, so it shows any break. One child ends during it, and one just before."""
    code = f"""
    $qd = patient();
    $qd->call('ping');
    if (pcntl_fork() === 0) {{ pause(); {ending}; }}
    pcntl_async_signals(true);
    pcntl_signal(SIGCHLD, fn () => show('ended'));
    show($qd->call('pop', ['queue' => 'forks', 'wait_ms' => 60_000])['messages'][0]['body']);
    pcntl_signal(SIGCHLD, SIG_DFL);
    if (($child = pcntl_fork()) === 0) {{ {ending}; }}
    pcntl_waitpid($child, $status);
    show($qd->call('pop', ['queue' => 'forks']));
    """
    with Client(tls_url) as client, start_php(code, QD_URL=tls_url) as script:
        assert script.value() == "paused"
        eventually(lambda: client.stats("forks")["waiting"])
        script.proceed()
        assert script.value() == "ended"
        client.put("forks", "x")
        assert script.values() == ["x", {"messages": []}]
        assert "warning" not in script.errors.lower()


def test_a_process_that_does_not_fork_keeps_its_tls_connection(certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)
    code = "$qd = patient(); foreach ([1, 2, 3] as $_) show($qd->put('q', 'x'));"
    with Peer(tls=context) as peer:
        assert run_php(code, QD_URL=f"qds://{peer.address}?ca={certificates.ca}") == [7, 7, 7]
    assert len(peer.seen("hello")) == 1


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_take_that_is_thrown_out_of_stops_waiting_whoever_holds_its_socket(daemon, tls_url, over_tls):
    """A program that PHP starts inherits the socket, and the exception's trace refers to it."""
    code = """
    $qd = patient();
    $qd->call('ping');
    $child = proc_open(['cat'], [['pipe', 'r']], $pipes);
    pcntl_async_signals(true);
    pcntl_signal(SIGALRM, fn () => throw new Exception('time limit'));
    $kept = thrown(fn () => $qd->take('abandoned', wait_ms: 600_000));
    pause();
    """
    url = tls_url if over_tls else daemon.url
    with Client(url) as client, start_php(code, QD_URL=url) as script:
        eventually(lambda: client.stats("abandoned")["waiting"])
        script.process.send_signal(signal.SIGALRM)
        assert script.value() == "paused"
        eventually(lambda: not client.stats("abandoned")["waiting"])


def test_close_ends_the_connection_in_its_own_process_alone(daemon, client):
    code = """
    $qd = patient();
    $qd->put('q', 'x');
    $job = $qd->take('q', expire_on_close: true, lease_ms: 600_000);
    if (pcntl_fork() === 0) exit($qd->close() ?? 0);
    pcntl_wait($status);
    $job->extend();
    $child = proc_open(['cat'], [['pipe', 'r']], $pipes);
    $qd->close();
    pause();
    """
    with Proxy(daemon.port) as proxy, start_php(code, QD_URL=proxy.url) as script:
        assert script.value() == "paused"
        eventually(lambda: client.stats("q")["ready"])
    assert proxy.accepted == 1


@pytest.mark.parametrize(
    "interrupted",
    [
        r"function set_error_handler($new) { $old = \set_error_handler($new); \ring(); return $old; }",
        r"function restore_error_handler() { \ring(); \restore_error_handler(); }",
        r"function restore_error_handler() { \restore_error_handler(); \ring(); }",
    ],
    ids=["after setting", "before restoring", "after restoring"],
)
def test_a_signal_handler_that_throws_leaves_the_applications_error_handler(daemon, interrupted):
    code = r"""
    function ring(): void { static $times = 0; if ($times++ === 0) throw new Exception('time limit'); }
    eval('namespace Qd\Internal; ' . getenv('INTERRUPTED'));
    set_error_handler(fn (int $level, string $text) => show($text));
    trigger_error(thrown(fn () => patient()->call('ping'))->getMessage());
    """
    assert run_php(code, QD_URL=daemon.url, INTERRUPTED=interrupted) == ["time limit"]


def test_descendants_that_get_a_dead_ancestors_process_id_each_store_their_message(daemon, client):
    code = r"""
    eval('namespace Qd\Internal; function getmypid() { return 7; }');
    $qd = patient();
    $qd->put('q', 'ancestor');
    foreach (['a', 'b'] as $body) {
        if (pcntl_fork() === 0) exit($qd->put('q', $body) ? 0 : 1);
        pcntl_wait($status);
        show($status);
    }
    """
    assert run_php(code, QD_URL=daemon.url) == [0, 0]
    assert [message.body for message in client.peek("q", 9)] == ["ancestor", "a", "b"]


def test_a_handlers_child_neither_settles_its_message_nor_consumes(daemon, client):
    code = """
    $handler = function (Message $job): void {
        if (pcntl_fork() !== 0) {
            pcntl_wait($status);
            $job->extend();
        } elseif ($job->body === 'throws') {
            throw new DomainException();
        }
    };
    try {
        show((new Consumer(patient(), 'q', log: show(...)))->run($handler, limit: 2));
    } catch (Throwable $error) {
        show($error::class);
    }
    """
    client.put_many("q", ["throws", "returns"])
    assert run_php(code, QD_URL=daemon.url) == ["DomainException", "LogicException", 2]
    assert client.stats("q")["done_total"] == 2
