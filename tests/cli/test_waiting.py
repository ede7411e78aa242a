"""`put --wait` and `get --wait`, as processes, while the test plays the worker."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from qd.testing import Daemon
from qd_client import Client
from tests.support.command import Qd
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy

HOUR_MS = 3_600_000


@pytest.fixture
def start(shell_env):
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "qd", *map(str, arguments)]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, env=shell_env, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def end_of(process):
    printed, remarks = process.communicate(timeout=60)
    return process.returncode, printed, remarks.decode()


@pytest.mark.parametrize(
    ("result", "printed"), [("é\n", "é\n".encode()), (bytes(range(256)), bytes(range(256))), (None, b"")]
)
def test_put_prints_exactly_the_result_on_a_queue_that_keeps_nothing(start, queue, result, printed):
    put = start("put", queue, "job", "--wait")
    queue.settle_next("nack", error="not yet", delay_ms=0)
    queue.settle_next("ack", result=result)
    assert end_of(put) == (0, printed, "")


@pytest.mark.parametrize(
    "arguments", ["Q job --wait", "Q job -w 1m", "--wait Q job", "--wait 1m Q job", "Q --wait --key k job"]
)
def test_wait_goes_with_or_without_a_duration(start, queue, arguments):
    put = start("put", *arguments.replace("Q", queue).split())
    queue.settle_next("ack", result="ok")
    assert end_of(put) == (0, b"ok", "")
    assert queue.bodies("done") == ["job"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["job", "--wait", "30"], "give a unit"),
        (["--wait", "job"], "write --wait last"),
        (["job", "--keep", "0", "--wait"], "--keep 0"),
        (["job", "--lines", "--wait"], "--lines"),
        (["job", "--data", ".", "--wait"], "--wait cannot go with --data"),
    ],
)
def test_a_wait_that_cannot_work_stores_nothing(qd, queue, arguments, cause):
    assert cause in qd("put", queue, *arguments, code=2).stderr
    assert queue.bodies() == []


def ack_first(queue, result):
    queue.wire.call("ack", lease=queue.call("take")["lease"], all=True, result=result)


@pytest.mark.parametrize(
    ("end", "code", "cause"),
    [
        (lambda queue: queue.kill_first("no such file"), 7, "is dead: no such file"),
        (lambda queue: queue.call("cancel", key="k"), 8, "cancelled"),
        (lambda queue: queue.call("put", body="newer", key="k", replace=True), 8, "replaced"),
        (lambda queue: queue.call("purge", state="ready"), 4, "gone"),
        (lambda queue: ack_first(queue, "result lost: no JSON form"), 6, "no JSON form"),
    ],
)
def test_each_other_end_has_its_exit_code_and_prints_no_result(start, queue, end, code, cause):
    put = start("put", queue, "job", "--key", "k", "--wait")
    eventually(queue.bodies)
    end(queue)
    exit_code, printed, remarks = end_of(put)
    assert (exit_code, printed) == (code, b"")
    assert cause in remarks


def test_an_expired_message_ends_the_wait(qd, queue):
    [message] = qd.json("put", queue, "job", "--ttl", "1ms", "--wait", "1m", code=8)
    assert message["outcome"] == "expired"


def test_a_timeout_names_the_message_and_get_takes_the_wait_up_again(qd, start, queue):
    late = qd("put", queue, "job", "--wait", "50ms", code=9)
    [message] = queue.messages()
    assert (late.stdout, late.stderr) == ("", f"qd: message {message['id']} is still ready\n")
    assert qd("get", queue, message["id"], "--result", code=9).stdout == ""
    get = start("get", queue, message["id"], "--result", "--wait")
    queue.settle_next("ack", result="late")
    assert end_of(get) == (0, b"late", "")


@pytest.mark.parametrize(
    ("of_queue", "flags", "kept"),
    [(0, [], HOUR_MS), (1, [], 60_000), (9 * HOUR_MS, [], 9 * HOUR_MS), (0, ["--keep", "5s"], 5000)],
)
def test_the_message_is_kept_long_enough_to_be_read(qd, queue, of_queue, flags, kept):
    queue.call("configure", settings={"keep_ms": of_queue})
    assert qd.json("put", queue, "job", *flags, "--wait", "0", code=9)[0]["keep_ms"] == kept


def test_a_held_key_gives_the_result_of_its_holder(qd, queue):
    queue.finish("first", "its result", key="k", dedup_ms=HOUR_MS)
    again = qd("put", queue, "second", "--key", "k", "--wait", "1m")
    assert (again.stdout, "Stored nothing" in again.stderr) == ("its result", True)


def test_waiting_for_a_message_that_is_not_kept_fails_at_once(qd, queue):
    [id_] = queue.fill("job")
    assert "keep_ms" in qd("get", queue, id_, "--wait", code=1).stderr


def test_get_tells_of_a_dead_message_and_fails_only_if_asked_to_wait(qd, queue):
    [id_] = queue.fill("job")
    queue.kill_first("broken")
    assert qd("get", queue, id_, "--wait", code=7).stdout == qd("get", queue, id_).stdout


def test_an_interrupted_wait_names_the_message_that_stays(start, daemon, queue):
    with Proxy(daemon.port) as proxy:
        put = start("put", queue, "job", "--url", proxy.url, "--wait")
        eventually(lambda: b"wait_ms" in proxy.sent)
        put.send_signal(signal.SIGINT)
        code, _, remarks = end_of(put)
    assert (code, f"message {queue.messages()[0]['id']} is not cancelled" in remarks) == (130, True)


@pytest.fixture
def waiting_put(start, qd_daemon):
    with Proxy(qd_daemon.port) as proxy:

        def waiting_put(*flags):
            put = start("put", "q", "job", "--url", proxy.url, *flags)
            eventually(lambda: b"wait_ms" in proxy.sent)
            return put

        yield waiting_put


@pytest.mark.parametrize("end", [Daemon.kill, Daemon.stop])
def test_a_wait_lasts_through_a_restart(waiting_put, qd_daemon, qd_client, end):
    put = waiting_put("--wait", "--json")
    end(qd_daemon)
    assert b"Still waiting" in put.stderr.readline()
    qd_daemon.start()
    qd_client.take("q").ack("after all")
    code, printed, _ = end_of(put)
    assert (code, json.loads(printed)["result"]) == (0, "after all")


def test_a_daemon_that_stays_away_is_a_timeout_since_the_message_is_stored(waiting_put, qd_daemon):
    put = waiting_put("--wait", "3s")
    qd_daemon.kill()
    code, _, remarks = end_of(put)
    assert (code, "gave up waiting for message 1" in remarks) == (9, True)


def test_the_same_id_in_another_log_is_not_taken_for_the_message(waiting_put, qd_daemon, tmp_path):
    with Daemon(tmp_path / "other") as other, Client(other.url) as client:
        client.put("q", "another job", keep=3600)
        client.take("q").ack("another result")
    put = waiting_put("--wait")
    qd_daemon.kill()
    shutil.rmtree(qd_daemon.data)
    other.data.rename(qd_daemon.data)
    qd_daemon.start()
    code, printed, remarks = end_of(put)
    assert (code, printed, "another log" in remarks) == (4, b"", True)


def test_a_token_needs_results_and_without_it_nothing_is_stored(start, tmp_path):
    guarded = Guarded(tmp_path)
    grants = "--produce", "mine.*", "--results", "mine.*"
    secret = Qd("")("token", "web", "--file", guarded.file, *grants).stdout.strip()
    with guarded, Client(guarded.url, token=guarded.secrets["root"]) as worker:
        refused = Qd(guarded.url)("put", "mine.q", "x", "--token", guarded.secrets["produce"], "-w", code=1)
        assert ("`results`" in refused.stderr, worker.queues()) == (True, [])
        put = start("put", "mine.q", "x", "--url", guarded.url, "--token", secret, "--wait")
        worker.take("mine.q", wait=30).ack("allowed")
        assert end_of(put) == (0, b"allowed", "")
