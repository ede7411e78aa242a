"""A fast wrong answer cannot score, and a stall cannot hide."""

import time
from contextlib import closing

import pytest
from hdrh.histogram import HdrHistogram

from bench import client
from bench.integrity import Ledger, WrongAnswer
from bench.peers import PEERS
from bench.servers import UsersQd
from bench.workloads import AT_THE_WIRE, THROUGH_A_CLIENT, Workload
from tests.bench.tamperer import tampering
from tests.support.environment import eventually, missing


def flip(body, index):
    changed = bytearray(body)
    changed[index] ^= 1
    return bytes(changed)


def replace_first(change):
    return lambda args: args["bodies"].__setitem__(slice(0, 1), change(args["bodies"][0]))


FAULTS = {
    "lost": (lambda body: [], "1 lost, 0 doubled, 0 altered"),
    "doubled": (lambda body: [body, body], "0 lost, 1 doubled, 0 altered"),
    "last byte": (lambda body: [flip(body, -1)], "1 lost, 0 doubled, 1 altered"),
    "serial number": (lambda body: [flip(body, 7)], "1 lost, 0 doubled, 1 altered"),
    "cut short": (lambda body: [body[:-1]], "1 lost, 0 doubled, 1 altered"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("mode", ["put", "cycle"])
@pytest.mark.parametrize("view", ["wire", "client"])
def test_one_wrong_message_fails_the_run(daemon, request, view, mode, fault):
    change, verdict = FAULTS[fault]
    measure = request.getfixturevalue("generator").measure if view == "wire" else client.measure
    with tampering(daemon.port, replace_first(change)) as url, pytest.raises(WrongAnswer, match=verdict):
        measure(UsersQd(url), Workload("w", mode, batch=10), 0.05)


def test_a_failed_check_prints_no_rate_and_exits_nonzero(daemon, run):
    with tampering(daemon.port, lambda args: args.update(body=b"other")) as url:
        result = run("quick", "--url", url, "--seconds", "0.01", fails=True)
    assert "1 altered" in result.stderr
    assert [table["title"] for table in result.tables] == ["Machine"]


def test_an_error_reply_fails_the_run(daemon, generator):
    with (
        tampering(daemon.port, lambda args: args.update(typo=1)) as url,
        pytest.raises(WrongAnswer, match="bad_request"),
    ):
        generator.measure(UsersQd(url), Workload("w", "put"), 0.05)


def test_a_body_that_comes_back_as_text_is_altered():
    ledger = Ledger(16)
    ledger.receive(body.decode("latin-1") for body in ledger.issue(1))
    with pytest.raises(WrongAnswer, match="1 altered"):
        ledger.close("qd")


def test_a_drain_checks_what_an_earlier_run_put(daemon, generator):
    drain = Workload("w", "drain", batch=10)
    generator.run(daemon, Workload("w", "put", batch=10), "later", count=95, keep=1)
    assert generator.run(daemon, drain, "later", count=45, keep=1).messages == 45
    with daemon.client() as other:
        other.pop("later")
    with pytest.raises(WrongAnswer, match="1 lost, 0 doubled, 0 altered"):
        generator.run(daemon, drain, "later", first=45, count=50, keep=1)


def test_once_is_sent_as_the_client_sends_it(daemon, generator):
    seen = []
    with tampering(daemon.port, lambda args: seen.append(args["once"])) as url:
        generator.measure(UsersQd(url, once=True), Workload("w", "cycle"), 0.05)
    [(name, seq, floor)] = seen
    assert (type(name), len(name), seq, floor) == (bytes, 16, 1, 1)


@pytest.mark.parametrize("stall_outlasts_the_run", [False, True])
def test_every_put_that_a_stall_delays_is_counted(daemon, generator, stall_outlasts_the_run):
    """One connection sees one slow reply. The schedule sees all that should have been sent meanwhile."""
    queue = f"stalled-{stall_outlasts_the_run}"

    def ready():
        with daemon.client() as other:
            return other.call("stats", queue=queue)["ready"]

    with generator.start(daemon, Workload("w", "put"), queue, rate=200) as load:
        eventually(lambda: ready() > 1)
        daemon.process.itself.suspend()
        time.sleep(0.4)
        if not stall_outlasts_the_run:
            daemon.process.itself.resume()
            eventually(lambda: ready() > 100)
        load.stop()
        eventually(lambda: not load.running())
        daemon.process.itself.resume()
        histogram = HdrHistogram.decode(load.result().latency.histogram)
    slow = [step for step in histogram.get_recorded_iterator() if step.value_iterated_to > 100_000]
    assert sum(step.count_at_value_iterated_to for step in slow) >= 55


@pytest.mark.parametrize("name", PEERS)
def test_each_peer_passes_every_workload_and_fails_on_a_stray_message(name, generator, tmp_path):
    with closing(PEERS[name]()) as peer:
        if not peer.installed():
            missing(peer.program)
        with peer.turn(tmp_path):
            for workload in (it for it in AT_THE_WIRE if not it.is_jobs):
                with closing(peer.connect()) as driver:
                    count = workload.batch * 4 if workload.connections <= 4 else 1
                    options = {"count": count} if workload.mode == "put" else {"seconds": 0.4}
                    assert generator.run(peer, workload, driver.queue, **options).messages
            for workload in THROUGH_A_CLIENT:
                assert client.measure(peer, workload, 0.02).messages
            with closing(peer.connect()) as driver, pytest.raises(WrongAnswer, match="0 doubled, 1 altered"):
                driver.put([bytes(256)])
                generator.run(peer, Workload("w", "put"), driver.queue, count=5)
            listening = [
                link.laddr.ip
                for member in peer.process.family()
                for link in member.net_connections()
                if link.status == "LISTEN"
            ]
            assert set(listening) == {"127.0.0.1"}
