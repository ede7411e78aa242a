import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import qd
from qd.testing import Daemon
from qd_client import Client, ClientClosed, LeaseLost
from tests.support.environment import eventually


def test_a_daemon_serves_what_was_put_without_one(tmp_path):
    with qd.open(tmp_path / "new" / "data") as queues:
        assert isinstance(queues, Client)
        ids = queues.put_many("mail", [b"one", "two"])
    with Daemon(tmp_path / "new" / "data") as daemon, Client(daemon.url) as client:
        assert [(it.id, it.body) for it in client.pop_many("mail", 5)] == [(ids[0], b"one"), (ids[1], "two")]
        client.put("mail", b"three")
    with qd.open(tmp_path / "new" / "data") as queues:
        assert queues.pop("mail").body == b"three"


def test_after_a_crash_the_next_take_returns_the_unconfirmed_message(tmp_path):
    script = """
import os, signal, sys, qd
queues = qd.open(sys.argv[1])
queues.put_many("jobs", ["done", "unconfirmed", "untouched"])
queues.take("jobs").ack()
print(queues.take("jobs", lease=3600).lease, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    crashed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert crashed.returncode == -signal.SIGKILL, crashed.stderr
    with qd.open(tmp_path) as queues:
        message = queues.take("jobs")
        assert (message.body, message.attempt) == ("unconfirmed", 2)
        with pytest.raises(LeaseLost):
            queues.call("ack", lease=int(crashed.stdout), all=True)


def test_a_daemons_leases_outlive_embedded_use(tmp_path):
    with Daemon(tmp_path) as daemon, Client(daemon.url) as client:
        client.put("jobs", "held")
        message = client.take("jobs")
        daemon.stop()
        with qd.open(tmp_path) as queues:
            assert queues.take("jobs") is None
        daemon.start()
        message.ack()
        assert client.stats("jobs")["leased"] == 0


def test_tenants_keep_their_settings_holds_and_spent_rates_but_not_their_slots(tmp_path):
    with qd.open(tmp_path) as queues:
        queues.configure("hooks", tenant_concurrency=1)
        queues.configure("hooks", tenant="slow", rate_per_s=0.001)
        for tenant in ("busy", "held", "slow"):
            queues.put_many("hooks", ["1", "2"], tenant=tenant)
        _, held, slow = queues.take_many("hooks", 9)
        held.release(delay=600, hold_tenant=True)
        slow.ack()
        assert [it["held_by"] for it in queues.tenants("hooks")] == ["concurrency", "hold", "rate"]
    with qd.open(tmp_path) as queues:
        assert [it["held_by"] for it in queues.tenants("hooks")] == [None, "hold", "rate"]
        assert [(it.tenant, it.body, it.attempt) for it in queues.take_many("hooks", 9)] == [("busy", "1", 2)]


def test_schedules_and_subscriptions_last_into_the_next_run(tmp_path):
    with qd.open(tmp_path) as queues:
        queues.subscribe("audit", "orders.#")
        first, *_ = queues.schedule("jobs", "tick", "x", every=1)
    with qd.open(tmp_path) as queues:
        sent = queues.publish("orders.paid", "x")
        assert sent.queues == {"audit": [queues.pop("audit").id]}
        fired = queues.pop("jobs", wait=20)
        assert (fired.schedule, fired.due_at.microsecond) == ("tick", first.microsecond)


def test_a_directory_has_one_user_at_a_time(tmp_path):
    with qd.open(tmp_path), pytest.raises(qd.Fatal, match="in use by another qd"):
        qd.open(tmp_path)
    qd.open(tmp_path).put("mail", "from a client that is never closed")
    gc.collect()
    with qd.open(tmp_path) as queues:
        assert queues.length("mail") == 1


def test_one_thread_waits_while_others_put(tmp_path):
    with qd.open(tmp_path) as queues, ThreadPoolExecutor(4) as threads:
        waiting = threads.submit(queues.pop, "go", wait=30)
        ids = list(threads.map(lambda number: queues.put("mail", str(number)), range(100)))
        queues.put("go", "now")
        assert waiting.result().body == "now"
        assert len(set(ids)) == queues.length("mail") == 100


def test_one_thread_waits_for_the_result_of_another_which_a_later_run_can_read(tmp_path):
    with qd.open(tmp_path) as queues:
        job = queues.put("jobs", "x", keep=3600)
        queues.take("jobs").report("begun")
    with qd.open(tmp_path) as queues, ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(queues.get, "jobs", job, wait=60)
        queues.take("jobs").ack(b"\x00done")
        assert waiting.result().result == b"\x00done"
    with qd.open(tmp_path) as queues:
        story = queues.get("jobs", job)
    assert (story.outcome, story.result, story.attempt) == ("acked", b"\x00done", 2)
    assert [failure.holder for failure in story.failures] == [f"process {os.getpid()}"]


def test_closing_ends_a_wait_for_a_result(tmp_path):
    with ThreadPoolExecutor(1) as threads:
        with qd.open(tmp_path) as queues:
            waiting = threads.submit(queues.get, "jobs", queues.put("jobs", "x", keep=60), wait=600)
            eventually(lambda: queues.stats()["connections"] == 2)
        with pytest.raises(ClientClosed):
            waiting.result(30)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_use_the_log(tmp_path):
    with qd.open(tmp_path) as queues:
        queues.put("mail", "before")
        if (child := os.fork()) == 0:
            try:
                queues.put("mail", "in the child")
            except qd.Fatal as error:
                os._exit(0 if "before a fork" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert queues.length("mail") == 1


def test_a_tilde_means_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    qd.open("~/jobs").close()
    assert os.listdir() == ["home"] and (tmp_path / "home" / "jobs" / "manifest-a").exists()


def test_the_program_may_change_its_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with qd.open("jobs") as queues:
        monkeypatch.chdir("/")
        queues.put("q", "kept")
        queues.call("compact")
        assert queues.pop("q").body == "kept"


def test_calls_say_why_once_the_directory_is_gone(tmp_path):
    with qd.open(tmp_path / "jobs") as queues:
        shutil.rmtree(tmp_path / "jobs")
        with pytest.raises(qd.Fatal, match="removed or moved"):
            for _ in range(1000):
                queues.put("q", "lost")


def run_with_a_body_on_disk(script, data):
    with qd.open(data) as queues:
        queues.put("q", "on disk")
        queues.call("compact")
    ran = subprocess.run([sys.executable, "-c", script, data], capture_output=True, text=True, timeout=100)
    assert ran.stdout == "on disk\n", ran.stderr


@pytest.mark.parametrize("opened", ["qd.open(sys.argv[1])", "None"], ids=["before", "after"])
def test_a_thread_goes_on_after_the_main_one_returns(tmp_path, opened):
    script = f"""
import sys, threading, qd

def work(queues):
    threading.main_thread().join()
    with queues or qd.open(sys.argv[1]) as queues:
        body = queues.pop("q").body
        queues.put("large", bytes(5 << 20))
        queues.call("compact")
    print(body)

threading.Thread(target=work, args=[{opened}]).start()
"""
    run_with_a_body_on_disk(script, tmp_path)


def test_a_program_may_run_out_of_file_descriptors_for_a_while(tmp_path):
    script = """
import contextlib, logging, os, resource, sys, threading, qd
queues, hoard, waiting = qd.open(sys.argv[1]), [], threading.Event()
queues.put("other", "connects")
logging.getLogger("qd.store.disk").addFilter(lambda record: waiting.set())
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
with contextlib.suppress(OSError):
    while True:
        hoard.append(os.dup(1))
for _ in range(20):
    queues.put("other", bytes(1 << 20))

def connect_anew():
    waiting.wait()
    threading.Timer(0.1, lambda: list(map(os.close, hoard))).start()
    queues.pop("none", wait=0.01)
    queues.put("from a thread", "")

(thread := threading.Thread(target=connect_anew)).start()
body = queues.take("q").body
thread.join()
assert queues.length("from a thread") == 1 and queues.length("other") == 21
queues.close()
print(body)
"""
    run_with_a_body_on_disk(script, tmp_path)


def test_the_public_names():
    assert qd.__all__ == ["Fatal", "__version__", "open", "open_async"]


def test_the_plugin_example_passes_in_a_users_project(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "embedded.md").read_text()
    (tmp_path / "test_mail.py").write_text(page.split("```python\n")[-1].split("```")[0])
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in ran.stdout, ran.stdout
