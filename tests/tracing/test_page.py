import json
import re
import urllib.request

import pytest

from qd_client.worker import enqueue
from tests.support.environment import eventually
from tests.tracing.conftest import traceparent
from tests.worker.processes import Processes, counts, examples

APP, WEB, TREE, CONSUMER = examples("tracing.md")

STUCK_APP = """
import time
from app import worker

time.sleep = lambda seconds, sleep=time.sleep: sleep(120 if seconds == 1 else seconds)  # Until it is killed.
"""

FLOW_APP = """
from app import provider, worker
from qd_client.worker import enqueue
import atexit

atexit.unregister(provider.shutdown)  # Only the child's own flush is left.
worker.job("split")(lambda job: enqueue(job.flow, job.queue, "part") and None)
worker.job("part")(print)
"""


@pytest.fixture
def processes(tmp_path):
    modules = {"app": APP, "web": WEB, "consumer": CONSUMER, "stuck_app": STUCK_APP, "flow_app": FLOW_APP}
    for name, code in modules.items():
        (tmp_path / f"{name}.py").write_text(code)
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def start(processes, daemon):
    def start(*words, export_ms=600_000):
        """By default a span appears only when its process flushes it."""
        return processes.start(*words, QD_URL=daemon.url, OTEL_BSP_SCHEDULE_DELAY=str(export_ms))

    return start


def printed(processes):
    return [json.loads(text) for text in re.findall(r"^{$.*?^}$", processes.log, re.DOTALL | re.MULTILINE)]


def tree(spans, parent=None, depth=0):
    return "".join(
        f"{'  ' * depth}{span['name']}\n{tree(spans, span['context']['span_id'], depth + 1)}"
        for span in spans
        if span["parent_id"] == parent
    )


def test_a_request_and_the_attempt_after_a_kill_are_one_trace(client, processes, start):
    start("web", 0, export_ms=20)
    doomed = start("qd", "worker", "stuck_app:worker", "--lease", "1s")
    port = eventually(lambda: re.search(r"^port (\d+)$", processes.log, re.MULTILINE))[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/invoices?7", b"", 30) as reply:
        assert reply.status == 202
    processes.await_log("drawing 7 in attempt 1")
    processes.kill(doomed)

    successor = start("qd", "worker", "app:worker")
    processes.await_log("drawing 7 in attempt 2")
    successor.terminate()
    assert successor.wait(30) == 0
    processes.await_log('"name": "POST /invoices"')

    spans = printed(processes)
    assert tree(spans) == TREE
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert [it["attributes"]["messaging.qd.attempt"] for it in spans if "process" in it["name"]] == [2]
    assert counts(client, "invoices") == {}


def test_the_consumer_continues_one_message_and_links_to_a_batch(client, processes, start):
    assert start("consumer").wait(30) == 0
    spans = printed(processes)
    assert tree(spans) == "import\n  send rows\n    process rows\nprocess rows\n"
    assert [link["context"] for link in spans[-1]["links"]] == [spans[0]["context"]]
    assert "stored 2 rows" in processes.log
    assert counts(client, "rows") == {}


def test_members_keep_their_trace_through_a_supervisor_that_traces_nothing(
    client, queue, spans, processes, start
):
    with client.flow("f") as flow:
        enqueue(flow, queue, "split")
    assert start("qd", "worker", "flow_app:worker", "--queue", queue, "--burst").wait(30) == 0
    sent = "0x" + traceparent(spans.one("send")).split("-")[2]
    assert tree(printed(processes), sent) == f"process {queue}\n  send {queue}\n    process {queue}\n"
