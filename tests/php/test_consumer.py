import signal

import pytest

from qd_client import Client
from qd_client.worker import enqueue
from tests.client.full_disk import FillableDaemon
from tests.languages.peer import Peer, refuse
from tests.php.php import run_php, start_php
from tests.support.environment import eventually
from tests.support.proxy import Proxy


def test_what_a_handler_returns_is_the_result_of_a_kept_job(daemon, client):
    code = r"""
    $qd = patient();
    show((new Consumer($qd, ['empty', 'q'], log: show(...)))->run(fn (Message $job) => match ($job->type) {
        'echo' => [$job->version, $job->json(associative: false)],
        'text' => 'zoë',
        'bytes' => new Binary("\xff"),
        'nothing' => null,
        'own' => $job->ack('plain'),
        'atomic' => $qd->atomic([['ack', $job]]),
        'nan', 'not kept' => NAN,
    }, limit: 8));
    """
    types = ["echo", "text", "bytes", "nothing", "own", "atomic", "nan"]
    ids = [enqueue(client, "q", type, [{}, 1.0], version=3, keep=60) for type in types]
    enqueue(client, "q", "not kept")
    client.put("q", "beyond the limit")
    warning, handled = run_php(code, QD_URL=daemon.url)
    assert warning.startswith(f"message {ids[-1]} is acked without its result")
    *results, note = (client.get("q", id_).result for id_ in ids)
    assert results == ["[3,[{},1.0]]", '"zo\\u00eb"', b"\xff", "null", "plain", None]
    assert note.startswith("result lost: Inf and NaN")
    assert (handled, client.stats("q")["done_total"], client.peek("q")[0].attempt) == (8, 8, 0)


def test_a_throw_nacks_and_is_logged_on_one_line(daemon, client):
    code = r"""
    function charge(string $card): void { throw new DomainException("declined\nby \xff"); }
    (new Consumer(patient(), 'q', log: show(...)))->run(fn () => charge('4111'), limit: 1);
    """
    job = client.put("q", "x", max_attempts=1)
    [logged] = run_php(code, QD_URL=daemon.url)
    error = client.get("q", job).error
    assert error.startswith("DomainException: declined\nby \ufffd\n  at Command line code:")
    assert "4111" not in error
    assert "Consumer.php" not in error
    assert logged.startswith(f'message {job} failed: "DomainException: declined\\nby')


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_wait_and_the_applications_handlers_stay(daemon, client, number):
    code = """
    pcntl_signal(SIGTERM, $own = fn () => show('own'));
    show((new Consumer(patient(), 'q'))->run(fn () => null));
    show([pcntl_signal_get_handler(SIGTERM) === $own, pcntl_signal_get_handler(SIGINT) === SIG_DFL]);
    """
    with start_php(code, QD_URL=daemon.url) as script:
        eventually(lambda: client.stats("q")["waiting"])
        script.process.send_signal(number)
        script.process.wait(15)  # Half of the consumer's wait.
        assert script.values() == ["own"] * (number == signal.SIGTERM) + [0, [True, True]]


@pytest.mark.parametrize(
    ("stop", "settings"),
    [("posix_kill(getmypid(), SIGTERM)", []), ("$consumer->stop()", ["disable_functions=pcntl_signal"])],
)
def test_a_stop_lets_the_handler_finish_and_takes_no_more(daemon, client, stop, settings):
    code = f"""
    $consumer = new Consumer(patient(), 'q');
    show($consumer->run(function () use ($consumer) {{ {stop}; show($consumer->isStopping()); }}));
    """
    client.put_many("q", ["first", "second"])
    assert run_php(code, *settings, QD_URL=daemon.url) == [True, 1]
    assert client.stats("q")["leased"] == 0
    assert [(message.body, message.attempt) for message in client.peek("q", 9)] == [("second", 0)]


def test_a_message_that_crosses_the_stop_spends_no_attempt(daemon, client):
    code = """
    pcntl_signal(SIGTERM, fn () => show('stopping'));
    show((new Consumer(patient(), 'q'))->run(fn () => null));
    """
    with Proxy(daemon.port) as proxy, start_php(code, QD_URL=proxy.url) as script:
        eventually(lambda: client.stats("q")["waiting"])
        proxy.freeze()
        client.put("q", "x")
        eventually(lambda: client.stats("q")["leased"])
        script.process.terminate()
        assert script.value() == "stopping"
        proxy.thaw()
        assert script.values() == [0]
    assert [message.attempt for message in client.peek("q")] == [0]


def test_outages_longer_than_the_timeout_are_sat_out(daemon, client):
    code = """
    $consumer = new Consumer(new Client(timeout_ms: 500), 'q', lease_ms: 60_000, log: error_log(...));
    $consumer->run(fn () => pause(), limit: 1);
    """
    with Proxy(daemon.port) as proxy:
        proxy.refusing = True
        with start_php(code, QD_URL=proxy.url) as script:
            eventually(lambda: "cannot take messages, still trying: unreachable" in script.errors)
            client.put_many("q", ["x"] * 5)  # On a busy machine, so short a timeout may lose a take.
            proxy.refusing = False
            assert script.value() == "paused"
            proxy.refusing = True
            proxy.cut()
            script.proceed()
            eventually(lambda: "cannot settle" in script.errors)
            proxy.refusing = False
            assert script.values() == []
    assert client.stats("q")["done_total"] == 1


def test_an_error_that_will_not_pass_ends_the_run():
    with Peer(lambda op, args: {} if op == "hello" else refuse("forbidden")) as peer:
        code = "show(kind(fn () => (new Consumer(patient(), 'q'))->run(fn () => null)));"
        assert run_php(code, QD_URL=peer.address) == ["forbidden"]


def test_keep_alive_holds_a_lease_cheaply_and_throws_once_it_is_lost(daemon, client):
    code = """
    (new Consumer(patient(), 'q', lease_ms: 1500, log: show(...)))->run(function (Message $job) {
        for ($ends = hrtime(true) + 1.7e9; hrtime(true) < $ends; usleep(1000)) $job->keepAlive();
        show('outlasted');
        while (true) { $job->keepAlive(); usleep(1000); }
    }, limit: 1);
    """
    job = client.put("q", "x")
    with Proxy(daemon.port) as proxy, start_php(code, QD_URL=proxy.url) as script:
        assert script.value() == "outlasted"
        assert proxy.sent.count(b"extend") <= 4
        assert client.call("cancel", queue="q", id=job, force=True)["state"] == "leased"
        assert all("lease_lost" in logged for logged in [script.value(), *script.values()])


def test_keep_alive_does_not_take_a_refusal_that_will_pass_for_a_lost_lease():
    def script(op, args):
        taken = {"queue": "q", "lease": 1, "lease_ms": 1, "messages": [{"id": 1, "body": "", "attempt": 1}]}
        return refuse("busy") if op == "extend" else taken

    code = "$job = patient()->take('q'); usleep(1000); $job->keepAlive(); show(kind($job->extend(...)));"
    with Peer(script) as peer:
        assert run_php(code, QD_URL=peer.address) == ["busy"]
    assert len(peer.seen("extend")) == 2


def test_a_full_disk_is_drained(tmp_path):
    code = """
    $handler = fn (Message $job) => match ($job->body) {
        'fails' => throw new Exception(),
        'hides its failure' => thrown($job->nack(...)),
        'returns', 'member that returns' => 5,
        'member' => null,
    };
    (new Consumer(patient(), 'q', lease_ms: 1000))->run($handler, limit: 5);
    """
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        client.configure("q", max_attempts=1, keep=60)
        bodies = ["fails", "hides its failure", "member that returns", "returns", "member"]
        ids = [client.put("q", body, flow="f" if "member" in body else None) for body in bodies]
        daemon.fill()
        with start_php(code, QD_URL=daemon.url) as script:
            assert script.lines() == []
            assert script.errors.count("cannot take") == 1
            assert script.errors.count("may run again: disk_full") == 2
            assert script.errors.count("acked without its result") == 1
        assert [client.get("q", id_).outcome for id_ in ids] == [None, None, None, "acked", "acked"]
        assert daemon.refused_takes() > 1
        read = f"""
        show(kind(fn () => patient()->result('q', {ids[3]})));
        show(patient()->result('q', {ids[4]}));
        """
        assert run_php(read, QD_URL=daemon.url) == ["result_lost", None]
