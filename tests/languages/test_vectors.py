"""client/vectors.json against the codecs, the daemon, its table of operations and the protocol's page."""

import json
import re

import msgpack

from qd.ops.table import operations
from qd.settings.config import Limits
from qd_client import AsyncShards, Shards
from qd_client._wire import PREFIX, frame_encoder
from qd_client.worker import Worker, enqueue
from tests.languages.node import PACKAGE, ROOT, run_node
from tests.support.wire import Wire

FILE = ROOT / "client" / "vectors.json"
VECTORS = json.loads(
    FILE.read_bytes(), object_hook=lambda it: bytes.fromhex(it["$bin"]) if "$bin" in it else it
)
CONVERSATION = VECTORS["conversation"]
ISSUED = dict.fromkeys(("id", "ids", "replaced", "last_id", "after"), "id")
ISSUED |= {"lease": "lease", "cursor": "cursor", "start": "position", "position": "position"}
NOW_MS, HOUR_MS = 1_800_000_000_000, 3_600_000  # The file's clock stands at NOW_MS.
FREE = {"oldest_ready_ms", "server", "message", "log_id", "connections", "reclaimed_bytes"}
FREE |= {"disk_bytes", "uptime_ms", "commits", "log_bytes", "checkpoints", "moved_bytes"}
FREE |= {"format", "parts", "end", "extents", "data"}
FREE |= {"address", "now_ms", "points", "put_per_s", "done_per_s"}
NOT_ON_A_SOUND_OPEN_DAEMON = {"damaged", "rights", "token_name"}
NOT_ON_A_SMALL_DAEMON = {"since_ms", "more_queues"}
UNSEEN = NOT_ON_A_SOUND_OPEN_DAEMON | NOT_ON_A_SMALL_DAEMON


def exchanges():
    """The op, arguments and result of each request that succeeds, and of each step of an `atomic`."""
    for step in CONVERSATION:
        (_, op, args), (_, error, result) = step["request"], step["reply"]
        if error is None:
            yield op, args, result
            for request, reply in zip(args.get("ops", ()), result.get("results", ()), strict=True):
                yield *request, reply


def keys_within(value):
    if isinstance(value, dict):
        return set(value) | keys_within(list(value.values()))
    return set().union(*map(keys_within, value)) if isinstance(value, list) else set()


def rows_of_the_protocol(first_heading):
    """The cells of each row, in the tables whose first column's heading matches."""
    page = (ROOT / "docs" / "protocol.md").read_text()
    tables = re.findall(rf"^\| (?:{first_heading}) \|.*\n\|---.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert tables
    return [row.split("|")[1:-1] for table in tables for row in table.splitlines()]


def names_in(cell):
    without_asides = re.sub(r"(?:the error|terms of a|each name to its) `\w+`", "", cell)
    return set(re.findall(r"`(\w+)(?:: true)?`", without_asides))


def test_every_operation_and_argument_of_the_daemon_has_a_vector():
    given = {(op, name) for op, args, _ in exchanges() for name in [None, *args]}
    wanted = {(op, name) for op, row in operations(Limits()).items() for name in [None, *row.checks]}
    assert wanted - given == set()


def test_every_documented_result_has_a_vector():
    seen = {(op, name) for op, _, result in exchanges() for name in keys_within(result)}
    for op, _, result in rows_of_the_protocol("op"):
        wanted = names_in(result) - UNSEEN
        assert {(op.strip("` "), name) for name in wanted} - seen == set()


def test_every_documented_field_count_and_setting_has_a_vector():
    fields = [row[0] for row in rows_of_the_protocol("field[^|]*|count|key in `limits`")]
    results = [result for _, _, result in exchanges()]
    assert names_in("".join(fields)) - UNSEEN - keys_within(results) == set()
    for heading, is_of_tenant in ("setting", False), ("setting of a tenant", True):
        changes = [it for op, it, _ in exchanges() if op == "configure" and ("tenant" in it) == is_of_tenant]
        settings = "".join(row[0] for row in rows_of_the_protocol(heading))
        assert names_in(settings) - keys_within(changes) == set()


def test_the_job_is_what_python_enqueues_and_its_worker_stores(qd_client):
    steps = {step["name"]: step for step in CONVERSATION}
    put, ack = (steps[name]["request"][2] for name in ("a job", "its result is JSON text"))
    worker = Worker("jobs")
    worker.job("resize", version=2)(lambda job: {"bytes": job.data["width"] * 32})
    from_vector = qd_client.call("put", **put)["ids"][0]
    from_python = enqueue(qd_client, "jobs", "resize", json.loads(put["body"]), version=2, keep=3600)
    worker.drain(qd_client)
    for id_ in from_vector, from_python:
        done = qd_client.call("get", queue="jobs", id=id_)["message"]
        assert (done["body"], done["headers"], done["result"]) == (put["body"], put["headers"], ack["result"])


def test_the_python_codec_matches_every_frame():
    encode = frame_encoder()
    for step in CONVERSATION:
        for side in ("request", "reply"):
            frame = bytes.fromhex(step[f"{side}_hex"])
            assert encode(step[side]) == frame, step["name"]
            assert PREFIX.unpack_from(frame) == (len(frame) - PREFIX.size,)
            assert msgpack.unpackb(frame[PREFIX.size :]) == step[side]


def test_python_gives_each_key_to_the_shard_of_its_vector():
    for example in VECTORS["shards"]:
        urls = dict.fromkeys(example["names"], "qd://never-dialled")
        for kind in Shards, AsyncShards:
            assert kind(urls).name_for(example["key"]) == example["name"], example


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
    spoken = {step["request"][1] for step in CONVERSATION} - {"push", "hello", "abort", "backup"}
    assert set(re.findall(r"^  (\w+)\(\s*args", declared, re.MULTILINE)) == spoken


def is_issued(key, value):
    return key in ISSUED and isinstance(value, int)  # `after` and `cursor` may also be text.


def is_free(key, value):
    return key in FREE or (isinstance(value, int) and key.endswith("at_ms") and 0 <= value - NOW_MS < HOUR_MS)


def translate(value, issued, key=None):
    """Put the daemon's own ids and leases in place of the file's."""
    if isinstance(value, dict):
        return {name: translate(item, issued, name) for name, item in value.items()}
    if isinstance(value, list):
        return [translate(item, issued, key) for item in value]
    return issued[ISSUED[key], value] if is_issued(key, value) else value


def check_reply(actual, expected, issued, key=""):
    assert type(actual) is type(expected), (key, actual)
    if isinstance(expected, dict):
        for name, item in expected.items():
            of_publish = key == "queues" and isinstance(item, list)
            if (key, name) != ("messages", "number"):
                check_reply(actual[name], item, issued, "ids" if of_publish else name)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            check_reply(*pair, issued, key)
    elif is_issued(key, expected):
        assert issued.setdefault((ISSUED[key], expected), actual) == actual
    elif not is_free(key, expected):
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
