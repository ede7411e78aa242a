"""Framing, pipelining, the end of input, and bytes that are not requests."""

import contextlib
import itertools
import os
import random
import socket

import msgpack
import pytest

from qd.testing import Daemon
from tests.protocol.helpers import HOUR, MIB, bodies, refused
from tests.support.wire import Wire, frame


def framed(payload):
    return len(payload).to_bytes(4, "big") + payload


def assert_closed(link):
    with pytest.raises(ConnectionError):
        link.receive()


@pytest.mark.parametrize("tag", [0, 1, 127, 128, 2**16, 2**32, 2**53, 2**64 - 1])
def test_reply_carries_the_tag_that_the_client_picked(wire, tag):
    wire.socket.sendall(frame([tag, "ping", {}]))
    assert wire.receive() == [tag, None, {}]


def test_error_reply_has_a_code_a_message_and_no_result(wire):
    wire.socket.sendall(frame([7, "shove", {}]))
    tag, error, result = wire.receive()
    assert (tag, error["code"], result) == (7, "unknown_op", None)
    assert "shove" in error["message"]
    assert wire.call("ping") == {}


def test_tag_is_free_again_once_answered(wire, queue):
    for _ in range(3):
        wire.socket.sendall(frame([5, "take", {"queue": queue.name, "wait_ms": 1}]))
        assert wire.receive() == [5, None, {"messages": []}]


def test_hello_names_version_and_server(wire):
    result = wire.call("hello", version=1, name="tester")
    assert result["version"] == 1
    assert "qd" in result["server"]


def test_hello_refuses_a_version_it_does_not_speak(wire):
    with refused("unsupported_version", "1"):
        wire.call("hello", version=2)
    assert wire.call("hello", version=1)["version"] == 1


def test_frame_may_arrive_a_byte_at_a_time(wire, queue, elsewhere):
    bystander = elsewhere()
    for byte in frame([9, "put", {"queue": queue.name, "body": "slow"}]):
        assert bystander.counts() == {}
        wire.socket.sendall(bytes([byte]))
    wire.result(9)
    assert queue.bodies() == ["slow"]


def test_frames_may_be_cut_anywhere(wire, queue):
    sent = [bytes([n]) * n * 40 for n in range(100)]
    stream = b"".join(frame([n, "put", {"queue": queue.name, "body": body}]) for n, body in enumerate(sent))
    cuts = [0, *sorted(random.Random(1).sample(range(len(stream)), 300)), len(stream)]
    for start, end in itertools.pairwise(cuts):
        wire.socket.sendall(stream[start:end])
    for tag in range(100):
        wire.result(tag)
    assert queue.bodies() == sent


def test_pipelined_requests_take_effect_in_the_order_sent(wire, queue):
    steps = [
        ("put", {"body": "a"}),
        ("peek", {}),
        ("put", {"body": "b", "typo": 1}),
        ("put", {"body": "c"}),
        ("pop", {}),
        ("purge", {"state": "ready"}),
        ("put", {"body": "d"}),
        ("take", {"max": 9}),
    ]
    wire.socket.sendall(
        b"".join(frame([tag, op, {"queue": queue.name, **args}]) for tag, (op, args) in enumerate(steps))
    )
    assert [bodies(wire.result(tag)) for tag in (1, 4, 7)] == [["a"], ["a"], ["d"]]
    assert wire.result(5)["count"] == 1
    with refused("bad_request", "typo"):
        wire.result(2)


def test_long_pipeline_is_answered_whole_with_rising_ids(wire, queue):
    tags = [wire.send("put", queue=queue.name, body=str(n)) for n in range(3000)]
    issued = [wire.result(tag)["ids"][0] for tag in tags]
    assert issued == sorted(set(issued))
    assert queue.bodies() == [str(n) for n in range(3000)]


def test_waiting_take_holds_up_nothing_behind_it(wire, queue):
    waiting = queue.wait()
    ping = wire.send("ping")
    assert wire.receive() == [ping, None, {}]
    queue.put("mine")
    assert bodies(wire.result(waiting)) == ["mine"]


def test_end_of_input_empties_waiters_and_finishes_the_rest(queue, other, elsewhere):
    link = elsewhere().link
    waiters = [link.send(op, queue=other.name, wait_ms=HOUR) for op in ("take", "pop")]
    puts = [link.send("put", queue=queue.name, body=str(n)) for n in range(200)]
    peek = link.send("peek", queue=queue.name, max=200)
    link.socket.shutdown(socket.SHUT_WR)
    assert [link.result(tag) for tag in waiters] == [{"messages": []}] * 2
    assert all(link.result(tag)["ids"] for tag in puts)
    assert bodies(link.result(peek)) == [str(n) for n in range(200)]
    assert_closed(link)


def test_end_of_input_still_delivers_a_large_reply(queue, elsewhere):
    queue.put(b"x" * 8 * MIB)
    link = elsewhere().link
    tag = link.send("pop", queue=queue.name)
    link.socket.shutdown(socket.SHUT_WR)
    assert bodies(link.result(tag)) == [b"x" * 8 * MIB]


@pytest.mark.parametrize("kept", [2, 4, -1])
def test_frame_cut_short_by_the_end_of_input_stores_nothing(queue, elsewhere, kept):
    link = elsewhere().link
    tag = link.send("put", queue=queue.name, body="whole")
    link.socket.sendall(frame([2, "put", {"queue": queue.name, "body": "cut"}])[:kept])
    link.socket.shutdown(socket.SHUT_WR)
    link.result(tag)
    with contextlib.suppress(ConnectionError):
        assert link.receive()[1]["code"] == "bad_frame"
    assert queue.bodies() == ["whole"]


BAD_FRAMES = {
    "one byte too long": (32 * MIB + 1).to_bytes(4, "big"),
    "longest length": b"\xff\xff\xff\xff",
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "empty": framed(b""),
    "reserved byte": framed(b"\xc1"),
    "json": framed(b'[1, "ping", {}]'),
    "value cut short": framed(msgpack.packb([1, "ping", {"a": "bcd"}])[:-1]),
    "two values": framed(msgpack.packb([1, "ping", {}]) * 2),
    "array that claims billions": framed(b"\xdd\xff\xff\xff\xff"),
    "bin that claims gigabytes": framed(b"\x93\x01\xa4ping\xc6\xff\xff\xff\xff"),
    "endless nesting": framed(b"\x91" * 100_000),
    "nil": frame(None),
    "number": frame(3),
    "str of three": frame("abc"),
    "map of three": frame({"tag": 1, "op": "ping", "args": {}}),
    "too few items": frame([1, "ping"]),
    "too many items": frame([1, "ping", {}, {}]),
    "negative tag": frame([-1, "ping", {}]),
    "nil tag": frame([None, "ping", {}]),
    "str tag": frame(["1", "ping", {}]),
    "bool tag": frame([True, "ping", {}]),
    "fractional tag": frame([1.5, "ping", {}]),
    "number for op": frame([1, 2, {}]),
    "list for op": frame([1, ["ping"], {}]),
}


@pytest.mark.parametrize("bad", BAD_FRAMES.values(), ids=BAD_FRAMES)
def test_bad_frame_is_answered_and_closes_only_its_connection(wire, queue, other, elsewhere, bad):
    waiting = other.wait()
    link = elsewhere().link
    link.socket.sendall(bad + frame([2, "put", {"queue": queue.name, "body": "after"}]))
    tag, error, result = link.receive()
    assert (tag, error["code"], result) == (None, "bad_frame", None)
    assert error["message"]
    assert_closed(link)
    assert not queue.exists()
    other.put("undisturbed")
    assert bodies(wire.result(waiting)) == ["undisturbed"]


def test_requests_ahead_of_a_bad_frame_are_answered(queue, elsewhere):
    link = elsewhere().link
    link.socket.sendall(frame([1, "put", {"queue": queue.name, "body": "before"}]) + framed(b"\xc1"))
    replies = {tag: (error, result) for tag, error, result in (link.receive(), link.receive())}
    assert replies[None][0]["code"] == "bad_frame"
    assert queue.message(replies[1][1]["ids"][0])["body"] == "before"


@pytest.mark.parametrize("args", [5, "text", [1], True])
def test_args_that_are_no_map_are_refused(wire, args):
    wire.socket.sendall(frame([1, "ping", args]))
    tag, error, _ = wire.receive()
    assert (tag, error["code"]) in [(1, "bad_request"), (None, "bad_frame")]


@pytest.mark.parametrize(
    "args",
    [
        {"body": "@@"},
        {"bodies": ["fine", "@@"]},
        {"body": "b", "queue": "@@"},
        {"body": "b", "key": "@@"},
        {"body": "b", "headers": {"name": "@@"}},
        {"body": "b", "headers": {"@@": "value"}},
        {"body": "b", "@@": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("tag", [3, 2**40])
def test_str_that_is_not_utf8_is_a_bad_request_that_keeps_its_tag(wire, queue, args, tag):
    wire.socket.sendall(frame([tag, "put", {"queue": queue.name, **args}]).replace(b"@@", b"\xff\xfe"))
    with refused("bad_request", "UTF-8"):
        wire.result(tag)
    assert not queue.exists()


@pytest.mark.parametrize(
    "value",
    [
        b"\xd4\x05\x00",
        b"\xc7\x00\x05",
        b"\xd6\xff\x00\x00\x00\x01",
        b"\x91" * 500 + b"\x00",
        b"\x81\x01\x02",
        b"\x81\x90\x02",
    ],
    ids=["extension", "empty extension", "timestamp", "deep list", "number as map key", "list as map key"],
)
@pytest.mark.parametrize("name", ["body", "headers", "priority"])
def test_exotic_msgpack_is_refused_and_stores_nothing(queue, elsewhere, name, value):
    link = elsewhere().link
    request = msgpack.packb([1, "put", {"queue": queue.name, "body": "b", name: "@@"}])
    link.socket.sendall(framed(request.replace(b"\xa2@@", value)))
    tag, error, _ = link.receive()
    assert (tag, error["code"]) in [(1, "bad_request"), (None, "bad_frame")]
    assert not queue.exists()


def test_daemon_without_msgpacks_extension_stores_large_requests_and_refuses_alike(tmp_path):
    wide = msgpack.packb([None] * 0xFFFF)
    refusals = {
        b"\x81\xa1x\x91\xa1\xff": "bad_request",
        b"\x81\x01\x02": "bad_request",
        b"\x81\xa1x" + msgpack.packb([None] * 100_001): "too_large",
        b"\x9a" + wide * 10: "too_large",
    }
    with Daemon(tmp_path, env=os.environ | {"MSGPACK_PUREPYTHON": "1"}) as daemon:
        with Wire(daemon.port) as link:
            link.call("put", queue="q", body=(body := os.urandom(600_000)), headers={"a": "b"})
            for args, code in refusals.items():
                link.socket.sendall(framed(b"\x93\x07\xa4ping" + args))
                tag, error, _ = link.receive()
                assert (tag, error["code"]) == (7, code)
        daemon.restart()
        with Wire(daemon.port) as link:
            assert bodies(link.call("pop", queue="q")) == [body]
