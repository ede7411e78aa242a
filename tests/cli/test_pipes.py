"""`--lines` from a pipe. The command runs in this process, unless a test needs its signals or its output."""

import gzip
import io
import json
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from qd.cli import pipe, streaming
from qd.cli.lines import BATCH_MESSAGES, Entry, LineReader
from qd_client import Client
from tests.cli.test_files import BODIES, SAVED_AS
from tests.client.full_disk import FillableDaemon
from tests.support.command import Qd
from tests.support.environment import eventually, frozen
from tests.support.proxy import Proxy


@contextmanager
def pipe_from(writer):
    """A pipe's reading end. `writer` runs in a thread, and is given a function that writes to it."""
    reading, writing = os.pipe()

    def run():
        with open(writing, "wb", buffering=0) as end, suppress(BrokenPipeError):
            writer(end.write)

    with ThreadPoolExecutor() as pool:
        written = pool.submit(run)
        with open(reading, "rb") as source:
            yield source
        written.result()


def piped(qd, writer, *arguments, **options):
    with pipe_from(writer if callable(writer) else lambda write: write(writer)) as source:
        return qd(*arguments, "--lines", input=source, **options)


def numbered(count):
    bodies = [str(number) for number in range(count)]
    return bodies, "".join(f"{body}\n" for body in bodies).encode()


@pytest.fixture
def notes(monkeypatch):
    said = []
    monkeypatch.setattr(streaming, "remark", said.append)
    return said


@pytest.fixture
def shipper(shell_env, queue):
    ends = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-m", "qd", "put", queue, "--lines"]
    with subprocess.Popen(command, env=shell_env, bufsize=0, **ends) as process:
        process.stdin.write(b"first\n")
        try:
            eventually(queue.bodies)
            assert int(process.stdout.readline()) == queue.messages()[0]["id"]
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_line_is_stored_without_waiting_for_more(qd, queue, end):
    def writer(write):
        write(b"one" + end + "twö".encode()[:-1])
        eventually(lambda: queue.bodies() == ["one"])
        write("twö".encode()[-1:] + end)
        eventually(lambda: queue.bodies() == ["one", "twö"])
        write(b"no end")

    printed = piped(qd, writer, "put", queue).stdout
    assert queue.bodies() == ["one", "twö", "no end"]
    assert printed.split() == [str(message["id"]) for message in queue.messages()]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_pipe_gives_the_messages_of_a_file(qd, queue, save):
    piped(qd, save(BODIES).encode(), "put", queue)
    assert queue.bodies() == BODIES


def test_lines_and_their_numbers_do_not_depend_on_where_the_bytes_are_cut():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices(["a", "é", " ", "\r", "\n", "\r\n", "\x0c", "\u2028"], k=12))
        lines = enumerate(io.StringIO(text, newline=None), start=1)
        reader, source, entries = (
            LineReader(lambda *line: Entry(*line, {}), 100),
            io.BytesIO(text.encode()),
            [],
        )
        while chunk := source.read(chance.randint(1, 4)):
            entries += [*reader.feed(chunk), *reader.feed(b"")]
        entries += reader.finish()
        assert entries == [Entry(number, it.removesuffix("\n"), {}) for number, it in lines if it.strip()]


def test_lines_that_come_fast_share_requests_and_one_json_object(qd, queue, after_each_request):
    bodies, content = numbered(3 * BATCH_MESSAGES)
    requests = []
    with after_each_request(lambda: requests.append(1)):
        printed = piped(qd, content, "put", queue, "--json", "--group=g").stdout
    assert len(requests) < 10
    assert [(it["body"], it["group"]) for it in queue.messages()] == [(body, "g") for body in bodies]
    assert json.loads(printed) == {"ids": [it["id"] for it in queue.messages()]}
    assert piped(qd, b"", "put", queue, "--json").stdout == '{"ids": []}\n'


def test_memory_does_not_grow_with_the_input(qd, queue):
    block = (b"x" * 100_000 + b"\n") * 10
    tracemalloc.start()
    try:
        piped(qd, lambda write: [write(block) for _ in range(24)], "put", queue)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
    assert queue.call("purge", state="ready") == {"count": 240}


@pytest.mark.parametrize("first", [b"caf\xe9", b"8=FIX\x019=5\x01"])
def test_odd_lines_of_a_log_are_stored_as_they_are(qd, queue, first):
    said = piped(qd, first + b"\n\n\xff\xfe\n\0\nlast\n", "put", queue).stderr
    assert queue.bodies() == [first if b"\xe9" in first else first.decode(), b"\xff\xfe", "\0", "last"]
    assert said.count("not UTF-8") == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("one\ntwo\n".encode("utf-16"), "not UTF-8"),
        ("one\ntwo\n".encode("utf-16-le"), "UTF-16"),
        ("one\ntwo\n".encode("utf-16-be"), "UTF-16"),
        (gzip.compress(b"one\n", mtime=0), "not UTF-8"),
        (bytes(100), "binary"),
    ],
    ids=["utf-16", "little-endian", "big-endian", "gzip", "zeros"],
)
def test_a_stream_that_is_plainly_not_text_is_named(qd, queue, content, cause):
    error = piped(qd, content, "put", queue, code=1).stderr
    assert error.startswith("qd: line 1: ") and cause in error and error.endswith("Nothing was stored.\n")


def test_a_line_over_the_limit_ends_it_with_every_earlier_line_stored(qd, queue):
    error = piped(qd, b"a\n\nb\n" + b"x" * ((16 << 20) + 1) + b"\nc\n", "put", queue, code=1).stderr
    assert error.startswith("qd: line 4: ") and "limit" in error
    assert error.endswith("Stored 2 messages; go on from line 4.\n")
    assert queue.bodies() == ["a", "b"]


def test_a_line_that_never_ends_is_refused_at_the_limit(qd, queue):
    def writer(write):
        write(b"a\n")
        for _ in range(20):
            write(b"x" * (1 << 20))
        pytest.fail("it read on")

    error = piped(qd, writer, "put", queue, code=1).stderr
    assert error.startswith("qd: line 2: longer than 16")
    assert queue.bodies() == ["a"]


def test_a_redirected_file_is_all_checked_first(qd, queue, tmp_path):
    (tmp_path / "lines").write_bytes(numbered(2 * BATCH_MESSAGES)[1] + b"\xff\n")
    with open(tmp_path / "lines", "rb") as file:
        assert qd("put", queue, "--lines", input=file, code=1).stderr.endswith("Nothing was stored.\n")
    assert queue.bodies() == []


def test_it_waits_for_room_in_a_queue_that_is_smaller_than_a_batch(qd, queue, notes):
    queue.call("configure", settings={"max_messages": 7})
    bodies, content = numbered(30)
    popped = []

    def writer(write):
        write(content)
        eventually(lambda: notes)
        eventually(lambda: popped.extend(queue.call("pop", max=7)["messages"]) or len(popped) == len(bodies))

    piped(qd, writer, "put", queue)
    assert [message["body"] for message in popped] == bodies
    assert len(notes) == 1 and notes[0].startswith("Waiting to store line 8: ")


@pytest.mark.parametrize("retry", ["0", "50ms"])
def test_retry_bounds_the_wait(qd, queue, retry):
    queue.call("configure", settings={"max_messages": 7})
    error = piped(qd, numbered(30)[1], "put", queue, "--retry", retry, code=1).stderr
    assert error.endswith("Stored 7 messages; go on from line 8.\n")


def test_it_waits_out_a_full_disk_and_a_crash(tmp_path, notes):
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:

        def writer(write):
            daemon.fill()
            write(b"a\n")
            eventually(lambda: len(notes) == 1)
            (tmp_path / "full").unlink()
            eventually(lambda: client.length("q"))
            daemon.kill()
            write(b"b\n")
            eventually(lambda: len(notes) == 2)
            daemon.start()

        piped(Qd(daemon.url), writer, "put", "q")
        assert [message.body for message in client.peek("q", max=10)] == ["a", "b"]
    assert "line 1: the disk is full" in notes[0] and "line 2: " in notes[1]


def test_lines_whose_reply_is_lost_are_stored_once(daemon, queue):
    with Proxy(daemon.port) as proxy:
        proxy.drop_reply(to=b"atomic")
        printed = piped(Qd(proxy.url), b"a\nb\n", "put", queue).stdout
    assert (proxy.dropped_replies, queue.bodies(), len(printed.split())) == (1, ["a", "b"], 2)


def test_lines_in_doubt_are_not_resent_once_the_daemon_may_have_forgotten(daemon, queue, monkeypatch):
    monkeypatch.setattr(streaming, "_RESEND_WINDOW_S", 0)
    with Proxy(daemon.port) as proxy:
        proxy.drop_reply(to=b"atomic")
        error = piped(Qd(proxy.url), b"a\nb\n", "put", queue, code=5).stderr
    assert "Of lines 1 to 2, all or none were stored" in error


def test_lines_stay_in_doubt_while_the_daemon_is_away(daemon, queue):
    with Proxy(daemon.port) as proxy:
        proxy.drop_reply(to=b"atomic", then=lambda: setattr(proxy, "refusing", True))
        error = piped(Qd(proxy.url), b"a\nb\n", "put", queue, "--retry=50ms", code=5).stderr
    assert "Of lines 1 to 2, all or none were stored" in error


def test_a_daemon_that_is_away_at_the_start_is_an_error(daemon):
    with Proxy(daemon.port) as proxy:
        proxy.refusing = True
        piped(Qd(proxy.url), b"a\n", "put", "q", code=3)


def test_lines_are_published_as_they_come(qd, queue):
    assert "no queue subscribes" in piped(qd, b"a\nb\n", "publish", queue, code=4).stderr
    queue.call("subscribe", topic=queue)

    def writer(write):
        write(b"a\n")
        eventually(queue.bodies)
        write(b"b\nc\n")

    assert piped(qd, writer, "publish", queue).stdout.split()[3:] == [queue, "3", "0"]
    assert queue.bodies() == ["a", "b", "c"]


@pytest.mark.parametrize(("number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")])
def test_a_signal_stores_the_whole_lines_that_were_written(shipper, queue, number, word):
    with frozen(shipper):
        shipper.stdin.write(b"second\nhalf a li")
        shipper.send_signal(number)
    assert shipper.wait(30) == 128 + number
    said = f"qd: {word} before the end of line 3. Stored 2 messages; go on from line 3.\n"
    assert (shipper.stderr.read().decode(), queue.bodies()) == (said, ["first", "second"])


def test_a_signal_ends_a_wait_for_room(shipper, queue):
    queue.call("configure", settings={"max_messages": 2})
    shipper.stdin.write(b"second\nthird\n")
    assert shipper.stderr.readline().startswith(b"Waiting to store line 3: ")
    shipper.terminate()
    assert shipper.wait(30) == 143
    assert shipper.stderr.read() == b"qd: terminated. Stored 2 messages; go on from line 3.\n"


def test_a_signal_does_not_wait_for_a_daemon_that_hangs(daemon, queue, monkeypatch):
    monkeypatch.setattr(pipe, "_GRACE_S", 1)
    with Proxy(daemon.port) as proxy:

        def writer(write):
            write(b"a\n")
            eventually(queue.bodies)
            proxy.freeze()
            write(b"b\n")
            os.kill(os.getpid(), signal.SIGTERM)

        error = piped(Qd(proxy.url), writer, "put", queue, "--retry=1h", code=143).stderr
    assert error.startswith("qd: terminated. Of lines ")


def test_a_closed_output_costs_no_line(shipper, queue):
    shipper.stdout.close()
    shipper.stdin.write(b"second\n")
    eventually(lambda: len(queue.bodies()) == 2)
    shipper.stdin.write(b"third\n")
    shipper.stdin.close()
    assert (shipper.wait(30), shipper.stderr.read()) == (141, b"")
    assert queue.bodies() == ["first", "second", "third"]
