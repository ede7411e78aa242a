"""Large requests and answers, against budgets that are shrunk to a few of them."""

import base64
import json
import os
import re
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path

import pytest

from qd.settings.config import KIB, MIB
from qd.testing import Daemon
from qd.web import codec
from tests.support.environment import eventually
from tests.web.http import WITH_HTTP, answer_of, http_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the daemon's memory from /proc")

# More than the kernel buffers for a client that does not read. The budget then has room for one such answer.
LARGE = 8 * MIB
SMALL_BUDGETS = f"""
from qd.server.node import Node
from qd.web import uploads
from qd.writer import output
uploads._BUDGET_BYTES = output.BUDGET_BYTES = {2 * LARGE}
output._TICK_S = Node.drain_s = 0.1
"""
PATIENT = "output._STALLED_TICKS = output._STALLED_TICKS_AT_STOP = 10**6"


class Scene(Daemon):
    def __init__(self, folder, settings=""):
        (folder / "sitecustomize.py").write_text(SMALL_BUDGETS + settings)
        super().__init__(folder / "data", *WITH_HTTP, env=os.environ | {"PYTHONPATH": str(folder)})
        self._links = ExitStack()

    def start(self):
        super().start()
        self.http = http_of(self)

    def __exit__(self, *_):
        self._links.close()
        self.kill()
        assert "Traceback" not in self.log

    def begin(self, *request):
        return self._links.enter_context(closing(self.http.begin(*request)))

    def put_large(self, count=1):
        for _ in range(count):
            self.http.call("put", queue="q", body="x" * LARGE)

    def stats(self):
        return self.http.call("stats", queue="q")

    def peak_memory(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * KIB


@pytest.fixture
def scene(tmp_path):
    """It cuts off no reader, however long the test takes to read."""
    with Scene(tmp_path, PATIENT) as scene:
        yield scene


def test_pops_wait_for_unread_answers_and_lose_nothing(scene):
    scene.put_large(3)
    pops = [scene.begin("GET", "/dequeue/q") for _ in range(3)]
    eventually(lambda: (it := scene.stats())["ready"] == it["waiting"] == 2)
    scene.http.call("put", queue="small", body="passes")
    assert scene.http.get("/dequeue/small").body == b"passes"
    with ThreadPoolExecutor(3) as pool:
        assert [len(answer.body) for answer in pool.map(answer_of, pops)] == [LARGE] * 3


def test_half_closed_pop_that_has_no_room_is_not_told_that_the_queue_is_empty(scene):
    scene.put_large(2)
    scene.begin("GET", "/dequeue/q").sock.recv(1)
    pop = scene.begin("GET", "/dequeue/q")
    pop.sock.shutdown(socket.SHUT_WR)
    assert (answer_of(pop).json["error"]["code"], scene.stats()["ready"]) == ("busy", 1)


def test_stalled_reader_is_cut_off_and_logged_once_another_waits(tmp_path):
    with Scene(tmp_path) as scene:
        scene.put_large()
        stalled = scene.begin("POST", "/v1/peek", '{"queue": "q"}').getresponse()
        assert len(scene.http.get("/dequeue/q").body) == LARGE
        assert "cut off 'http 127.0.0.1'" in scene.log
        with pytest.raises((IncompleteRead, ConnectionError)), stalled:
            stalled.read()


def test_stop_waits_for_a_client_that_has_yet_to_read_its_popped_message(scene):
    scene.put_large()
    upload = scene.begin("POST", "/v1/put", None, {"Content-Length": "10"})
    with scene.begin("POST", "/v1/pop", '{"queue": "q"}').getresponse() as popped:
        os.kill(scene.pid, signal.SIGTERM)
        assert answer_of(upload).json["error"]["code"] == "busy"
        # The log is closed by now, so another daemon can open it.
        with Daemon(scene.data):
            assert len(json.load(popped)["messages"][0]["body"]) == LARGE
    assert os.waitid(os.P_PID, scene.pid, os.WEXITED | os.WNOWAIT).si_status == 0


def test_stop_cuts_off_a_client_that_reads_nothing(tmp_path):
    with Scene(tmp_path) as scene:
        scene.put_large()
        scene.begin("GET", "/dequeue/q").sock.recv(1)
        assert scene.stop() == 0
        assert "has read nothing" in scene.log


def test_answers_that_json_inflates_take_no_more_memory_read_or_unread(scene):
    scene.http.call("put", queue="q", body_base64=base64.b64encode(bytes(LARGE)).decode())
    before = scene.peak_memory()
    assert scene.http.call("peek", queue="q")["messages"][0]["body"] == "\0" * LARGE
    for _ in range(10):
        scene.begin("POST", "/v1/peek", '{"queue": "q"}')
    for _ in range(10):
        scene.stats()
    assert scene.peak_memory() - before < 4 * LARGE


@pytest.mark.parametrize("cut_short", [False, True], ids=["whole", "cut short"])
def test_connection_keeps_nothing_of_a_large_request_that_is_over(scene, cut_short):
    body = b"{}".ljust(LARGE)

    def upload():
        link = scene.begin("POST", "/v1/ping", body, {"Content-Length": str(LARGE + cut_short)})
        if cut_short:
            link.sock.shutdown(socket.SHUT_WR)
        with link.getresponse() as response:
            assert (response.status, bool(response.read())) == (400 if cut_short else 200, True)

    upload()
    before = scene.peak_memory()
    for _ in range(12):
        upload()
    assert scene.peak_memory() - before < 6 * LARGE


def test_chunked_long_polls_are_charged_what_they_use(scene):
    for _ in range(5):
        scene.begin("POST", "/v1/take", iter([b'{"queue": "q", ', b'"wait_ms": 60000}']))
    eventually(lambda: scene.stats()["waiting"] == 5)
    assert scene.http.call("put", queue="other", body="x" * MIB)["ids"]


@pytest.mark.parametrize("chunked", [False, True], ids=["announced", "chunked"])
def test_large_uploads_that_hang_are_bounded_and_small_requests_go_on(scene, chunked):
    size = 2 * LARGE
    header = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": str(size)}
    upload = HTTPConnection("127.0.0.1", scene.http.port, timeout=30)
    with closing(upload):
        upload.putrequest("POST", "/v1/put")
        upload.putheader(*header.popitem())
        upload.endheaders(b"%x\r\n%s" % (size, bytes(size)) if chunked else None)
        eventually(lambda: scene.http.post("/v1/ping", " " * 100 * KIB).status == 503)
        assert scene.http.call("ping") == {}
    eventually(lambda: scene.http.post("/v1/ping", " " * 100 * KIB).status == 200)


def test_json_in_parts_is_the_same_as_json_whole():
    text = '"é\\\0\N{GRINNING FACE}' * 20_000
    messages = [{"id": 1, "body": text, "headers": {"a": text, '"': ""}}, *({"id": n} for n in range(1000))]
    result = {"messages": messages, "cursor": None, "none": []}
    assert b"".join(codec.dump_in_parts(result)) == codec.dump(result)
