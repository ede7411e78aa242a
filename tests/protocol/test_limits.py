"""Each stated limit: reaching it works, and passing it is refused with nothing stored."""

import re
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from qd.settings.config import Limits
from tests.protocol.helpers import HOUR, MIB, Queue, bodies, ids, refused, subscribed
from tests.support.environment import require
from tests.support.harness import Harness
from tests.support.wire import Wire, frame


def test_body_of_16_mib_comes_back_whole(queue):
    body = bytes(range(256)) * (16 * MIB // 256)
    queue.put(body)
    assert bodies(queue.pop()) == [body]


def test_larger_body_is_refused(queue):
    with refused("too_large", "bod"):
        queue.put(bytes(16 * MIB + 1))
    with refused("too_large", "bod"):
        queue.fill(["fits", "é" * (8 * MIB) + "x"])
    with refused("too_large", "bod"):
        queue.insert(offset=0, body=bytes(16 * MIB + 1))
    assert not queue.exists()


def test_frame_of_exactly_32_mib_is_served(wire, queue):
    def request(spare):
        return frame([0, "put", {"queue": queue.name, "bodies": [bytes(16 * MIB), bytes(16 * MIB - spare)]}])

    wire.socket.sendall(request(100 - (32 * MIB + 4 - len(request(100)))))
    assert len(wire.result(0)["ids"]) == 2
    queue.delete()


def test_reply_holds_fewer_messages_where_the_frame_is_full_and_changes_only_those(queue):
    queue.fill([bytes(11 * MIB)] * 2)
    queue.put(bytes(11 * MIB))
    assert len(queue.peek(max=3)["messages"]) == 2
    page = queue.scan(max=3, bodies=True)
    assert 1 <= len(page["messages"]) <= 2
    assert ids(queue.scan(cursor=page["cursor"], max=1)) == [ids(page)[-1] + 1]
    taken = queue.take(max=3)
    assert (len(taken["messages"]), queue.counts()) == (2, {"leased": 2, "ready": 1})
    queue.settle("release", taken)
    assert (len(queue.remove(offset=0, max=3)["messages"]), queue.counts()) == (2, {"ready": 1})
    queue.fill([bytes(11 * MIB)] * 2)
    assert (len(queue.pop(max=3)["messages"]), queue.counts()) == (2, {"ready": 1})
    queue.delete()


@pytest.mark.parametrize("op", ["peek", "take", "pop"])
def test_headers_count_towards_a_full_reply(queue, op):
    queue.fill([""] * 600, headers={"h": "x" * 60_000})
    result = queue.link.call(op, queue=queue.name, max=600)
    assert 16 * MIB < len(frame([1, None, result])) <= 32 * MIB + 4
    assert queue.stats()["ready"] == (600 if op == "peek" else 600 - len(result["messages"]))


def test_errors_count_towards_a_full_reply(queue):
    queue.fill([""] * 10_000)
    queue.settle("nack", queue.take(max=10_000), dead=True, error="e" * 4096)
    result = queue.peek(state="dead", max=10_000)
    assert result["messages"]
    assert len(frame([1, None, result])) <= 32 * MIB + 4


def test_one_request_puts_names_and_returns_10000_messages(wire, queue):
    issued = queue.fill(["m"] * 10_000)
    taken = queue.take(max=10_000)
    assert wire.call("ack", lease=taken["lease"], ids=issued) == {"count": 10_000}


def test_more_than_10000_messages_are_refused(wire, queue):
    many = list(range(1, 10_002))
    half = ["put", {"queue": queue.name, "bodies": ["m"] * 5001}]
    for op, args in [
        ("put", {"queue": queue.name, "bodies": ["m"] * 10_001}),
        ("ack", {"lease": 1, "ids": many}),
        ("redrive", {"queue": queue.name, "ids": many}),
        ("atomic", {"ops": [half, half]}),
        ("atomic", {"ops": [half, ["ack", {"lease": 1, "ids": many[:5000]}]]}),
        ("atomic", {"ops": [["put", {"queue": queue.name, "body": "m"}]] * 10_001}),
    ]:
        with refused("too_large", "10"):
            wire.call(op, **args)
    assert not queue.exists()


@pytest.mark.parametrize("op", ["take", "pop", "peek", "scan"])
def test_asking_for_more_than_10000_messages_is_refused(wire, queue, op):
    queue.put("stays")
    with refused("too_large", "max"):
        wire.call(op, queue=queue.name, max=10_001)
    assert queue.counts() == {"ready": 1}


def test_headers_are_limited_to_64_kib(queue):
    for headers in [{"h": "x" * 65_537}, {"h": "é" * 33_000}, {f"{n:0100}": "" for n in range(700)}]:
        with refused("too_large", "headers"):
            queue.put("b", headers=headers)
    assert not queue.exists()
    fitting = {"h": "x" * 65_500}
    assert queue.message(queue.put("b", headers=fitting))["headers"] == fitting


@pytest.mark.parametrize("name", ["key", "group"])
def test_key_and_group_are_limited_to_255_bytes(queue, name):
    for value in ["x" * 256, "é" * 128]:
        with refused("too_large", name):
            queue.put("b", **{name: value})
    assert not queue.exists()
    fitting = "é" * 127 + "x"
    assert queue.message(queue.put("b", **{name: fitting}))[name] == fitting


def test_connection_may_have_1000_waiting_requests(wire, queue, elsewhere):
    tags = [wire.send("take", queue=queue.name, wait_ms=HOUR) for _ in range(1000)]
    with refused("busy", "wait"):
        queue.pop(wait_ms=HOUR)
    assert queue.take() == {"messages": []}
    elsewhere().wait()
    wire.call("abort", tag=tags[0])
    queue.wait()


def test_hello_states_the_default_limits(wire):
    limits = wire.call("hello", version=1)["limits"]
    assert 0 < limits.pop("connections") <= 10_000
    sizes = {"body": 16 * MIB, "frame": 32 * MIB, "headers": 65_536, "key": 255}
    counts = dict.fromkeys(["queues", "schedules", "subscriptions"], 100_000)
    assert limits == {**sizes, **counts, "messages": 10_000, "waiting": 1000}


def test_queue_past_the_limit_is_refused():
    with closing(Harness(limits=Limits(queues=3))) as link:
        for name in "abc":
            Queue(link, name).put("b")
        extra = Queue(link, "extra")
        for create in (lambda: extra.put("b"), lambda: extra.insert(offset=0, body="b"), extra.configure):
            with refused("busy", "queues"):
                create()
        Queue(link, "a").put("an old queue still takes puts")
        Queue(link, "a").delete()
        with refused("busy", "queues"):
            link.call("atomic", ops=[["put", {"queue": name, "body": ""}] for name in ("extra", "another")])
        extra.put("b")


def test_connection_past_the_descriptor_limit_is_told_so_and_the_rest_are_served(tmp_path):
    command = [require("prlimit"), "--nofile=400", sys.executable, "-m", "qd", "serve"]
    where = ["--data", tmp_path / "data", "--listen", "127.0.0.1:0"]
    with (
        subprocess.Popen([*command, *where], stdout=subprocess.PIPE, text=True) as daemon,
        ExitStack() as stack,
    ):
        stack.callback(daemon.kill)
        port = int(re.search(r"qd://\S+:(\d+)", daemon.stdout.readline())[1])
        first = stack.enter_context(Wire(port))
        limit = first.call("hello", version=1)["limits"]["connections"]
        assert limit < 400
        for _ in range(limit - 1):
            stack.enter_context(Wire(port)).call("ping")
        assert stack.enter_context(Wire(port)).receive()[1]["code"] == "busy"
        for _ in range(3):
            Queue(first, "needs new files").put(bytes(12 * MIB))


def test_longest_silent_client_is_forgotten_beyond_100000(own_daemon):
    with Wire(own_daemon.port) as link:
        queue = Queue(link, "jobs")

        def put(client):
            return queue.put("b", once=[client, 1, 1])

        heard_again, silent = put("heard again"), put("silent")
        put("heard again")
        for start in range(0, 99_999, 813):
            requests = (
                frame([0, "delete", {"queue": "none", "once": [str(n), 1, 1]}])
                for n in range(start, start + 813)
            )
            link.socket.sendall(b"".join(requests))
            for _ in range(813):
                link.receive()
        assert put("heard again") == heard_again
        assert put("silent") != silent


def test_limit_on_all_waiting_requests_hits_the_connection_that_uses_it_up(own_daemon):
    names = [f"q{number}" for number in range(1000)]
    with Wire(own_daemon.port) as greedy, Wire(own_daemon.port) as modest:
        tags = [greedy.send("pop", queue=names, wait_ms=HOUR) for _ in range(200)]
        with refused("busy"):
            greedy.call("pop", queue="one-more", wait_ms=HOUR)
        waiting = modest.send("pop", queue=["mine", *names[:500]], wait_ms=HOUR)
        with refused("busy"):
            greedy.result(tags[-1])
        assert modest.call("stats")["waiting"] == 200
        modest.call("put", queue="mine", body="served")
        assert modest.result(waiting)["messages"][0]["body"] == "served"
        modest.call("put", queue="q7", body="also served")
        assert greedy.result(tags[0])["messages"][0]["body"] == "also served"


def test_widest_and_largest_publishes_are_whole_after_a_crash(own_daemon):
    names, body = [f"{number:05}".ljust(255, "q") for number in range(10_000)], bytes(range(256)) * 13
    wide = {"topic": "wide", "body": body, "once": ["client", 1, 1]}
    with Wire(own_daemon.port) as link:
        for start in range(0, len(names), 1000):
            tags = [link.send("subscribe", queue=name, topic="wide") for name in names[start : start + 1000]]
            assert [link.result(tag) for tag in tags] == [{}] * 1000
        with refused("too_large"):
            link.call("publish", topic="wide", body=bytes(32 * MIB // 10_000 + 1))
        result = link.call("publish", **wide)
        pair = subscribed(link, "#", "left", "right")
        with refused("too_large", "10"):
            link.call("publish", topic="wide", body="")
        link.call("publish", topic="large", body=bytes(16 * MIB))
    own_daemon.restart()
    with Wire(own_daemon.port) as link:
        assert link.call("publish", **wide) == result and sorted(result["queues"]) == names
        assert link.call("stats")["ready"] == 10_002
        assert [Queue(link, name).fired("body") for name in names[::999]] == [[body]] * 11
        assert [Queue(link, it.name).fired("body") for it in pair] == [[bytes(16 * MIB)]] * 2
