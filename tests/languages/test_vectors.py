"""client/vectors.json against both codecs and the daemon."""

import json
import re

import msgpack

from qd_client._wire import PREFIX, frame_encoder
from tests.languages.node import PACKAGE, ROOT, run_node
from tests.support.wire import Wire

FILE = ROOT / "client" / "vectors.json"
VECTORS = json.loads(
    FILE.read_bytes(), object_hook=lambda it: bytes.fromhex(it["$bin"]) if "$bin" in it else it
)
CONVERSATION = VECTORS["conversation"]
ISSUED = {"id": "id", "ids": "id", "replaced": "id", "last_id": "id", "after": "id", "lease": "lease"}
TIMES = {"put_at_ms", "taken_at_ms", "ended_at_ms", "at_ms", "last_at_ms", "hold_ends_at_ms", "started_at_ms"}
FREE = TIMES | {"oldest_ready_ms", "server", "message", "reclaimed_bytes"}


def test_the_python_codec_matches_every_frame():
    encode = frame_encoder()
    for step in CONVERSATION:
        for side in ("request", "reply"):
            frame = bytes.fromhex(step[f"{side}_hex"])
            assert encode(step[side]) == frame, step["name"]
            assert PREFIX.unpack_from(frame) == (len(frame) - PREFIX.size,)
            assert msgpack.unpackb(frame[PREFIX.size :]) == step[side]


def test_the_node_codec_matches_every_frame_however_the_stream_is_cut():
    code = """
    import { readFileSync } from "node:fs";
    import { FrameReader, encodeFrame } from "./src/wire.js";

    const revive = (_, value) => (value?.$bin === undefined ? value : Buffer.from(value.$bin, "hex"));
    const { conversation } = JSON.parse(readFileSync(process.env.VECTORS, "utf8"), revive);
    const values = conversation.flatMap((step) => [step.request, step.reply]);
    const frames = conversation.flatMap((step) => [step.request_hex, step.reply_hex]);
    assert.deepEqual(values.map((value) => encodeFrame(value).toString("hex")), frames);

    const stream = Buffer.from(frames.join(""), "hex");
    for (const size of [1, 2, 3, 5, 64, stream.length]) {
      const reader = new FrameReader();
      const read = [];
      for (let at = 0; at < stream.length; at += size) {
        read.push(...reader.feed(stream.subarray(at, at + size)));
      }
      assert.deepEqual(read, values);
    }
    print(values.length);
    """
    assert run_node(code, VECTORS=FILE) == [2 * len(CONVERSATION)]


def test_the_node_types_name_every_operation_of_the_conversation():
    types = "".join(path.read_text() for path in (PACKAGE / "src").glob("*.d.ts"))
    declared = "".join(re.findall(r"interface \w*Operations .*?^}", types, re.MULTILINE | re.DOTALL))
    spoken = {step["request"][1] for step in CONVERSATION} - {"push", "hello", "abort"}
    assert set(re.findall(r"^  (\w+)\(\s*args", declared, re.MULTILINE)) == spoken


def is_issued(key, value):
    return key in ISSUED and not isinstance(value, str)  # `after` may also be a name, or "flow".


def translate(value, issued, key=None):
    """Put the daemon's own ids and leases in place of the file's."""
    if isinstance(value, dict):
        return {name: translate(item, issued, name) for name, item in value.items()}
    if isinstance(value, list):
        return [translate(item, issued, key) for item in value]
    return issued[ISSUED[key], value] if is_issued(key, value) else value


def check_reply(actual, expected, issued, key=None):
    assert type(actual) is type(expected), (key, actual)
    if isinstance(expected, dict):
        for name, item in expected.items():
            of_publish = key == "queues" and isinstance(item, list)
            check_reply(actual[name], item, issued, "ids" if of_publish else name)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            check_reply(*pair, issued, key)
    elif is_issued(key, expected):
        assert issued.setdefault((ISSUED[key], expected), actual) == actual
    elif key not in FREE:
        assert actual == expected, key


def test_the_daemon_holds_the_conversation(wire):
    issued, encode = {}, frame_encoder()
    for step in CONVERSATION:
        print(step["name"])
        wire.socket.sendall(encode(translate(step["request"], issued)))
        check_reply(wire.receive(), step["reply"], issued)
    assert len({(kind, actual) for (kind, _), actual in issued.items()}) == len(issued)


def test_the_daemon_sends_the_very_bytes_where_nothing_varies(wire):
    steps = [step for step in CONVERSATION if step["request"][1] in ("ping", "abort", "delete")]
    for step in steps:
        wire.socket.sendall(bytes.fromhex(step["request_hex"]))
        assert wire.socket.recv(100).hex() == step["reply_hex"]


def test_the_daemon_answers_the_oddities(qd_daemon):
    for oddity in VECTORS["oddities"]:
        with Wire(qd_daemon.port) as wire:
            wire.socket.sendall(bytes.fromhex(oddity["request_hex"]))
            tag, error, _ = wire.receive()
            assert (tag, error and error["code"]) == (oddity["tag"], oddity["code"]), oddity["name"]
