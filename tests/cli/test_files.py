"""`put --lines`, `import` and `export`."""

import json
from pathlib import Path

import pytest

from qd.cli.lines import BATCH_MESSAGES
from qd_client import Client
from tests.support.command import Qd

BODIES = ["één", "  two  ", "three\u2028\x0c3"]
SAVED_AS = {
    "clean": lambda lines: "\n".join(lines) + "\n",
    "no last newline": "\n".join,
    "crlf": lambda lines: "\r\n".join(lines) + "\r\n",
    "cr": "\r".join,
    "byte-order mark": lambda lines: "\ufeff" + "\r\n".join(lines),
    "joined files": lambda lines: "".join(f"\ufeff{line}\n" for line in lines),
    "blank lines": lambda lines: "\n" + "\n\n \t\r\n".join(lines) + "\n\n",
}
GOOD_LINE = b'{"body": "good"}\n'


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them_give_the_same_messages(qd, queue, save):
    printed = qd("put", queue, "--lines", input=save(BODIES).encode()).stdout
    assert printed.split() == [str(message["id"]) for message in queue.messages()]
    qd(
        "import",
        queue,
        input=save([json.dumps({"body": body}, ensure_ascii=False) for body in BODIES]).encode(),
    )
    assert queue.bodies() == BODIES * 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_and_not_guessed(qd, queue, encoding):
    error = qd("put", queue, "--lines", input="café\n".encode(encoding), code=1).stderr
    assert "line 1: not UTF-8" in error
    assert queue.bodies() == []


def test_a_nul_is_named_as_the_cause(qd, queue):
    error = qd("put", queue, "--lines", input="a\nb\0\n", code=1).stderr
    assert "line 2: it has a NUL" in error and "UTF-8" not in error


def test_an_empty_file_stores_nothing(qd, queue):
    assert qd("put", queue, "--lines", input="\n").stdout == ""
    assert qd("import", queue, input="").stdout == "Imported 0 messages.\n"


def test_options_apply_to_every_line_of_every_batch(qd, queue):
    bodies = [str(number) for number in range(2 * BATCH_MESSAGES + 1)]
    qd("put", queue, "--lines", "--group", "g", input="\n".join(bodies))
    assert [(message["body"], message["group"]) for message in queue.messages()] == [(b, "g") for b in bodies]


@pytest.mark.parametrize("good_lines", [2, BATCH_MESSAGES + 2])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"plain text", "not JSON"),
        (b'"body"', "not a JSON object"),
        (b'[{"body": "x"}]', "a JSON array"),
        (b'[\n  {\n    "body": "x"\n  }\n]', "a JSON array"),
        (b'{\n  "body": "x"\n}', "indented JSON"),
        (b'{"payload": "x"}', '"body"'),
        (b'{"body": {"a": 1}}', "string"),
        (b'{"body": "x", "body_base64": "eA=="}', "either"),
        (b'{"body_base64": "*"}', "not base64"),
        (b'{"body": "x", "binary": "no"}', "true or false"),
        (b'{"body": "\xff"}', "not UTF-8"),
        (b'{"body": "\\ud800"}', "surrogate"),
        (b'{"body": "x", "queue": "other"}', "queue"),
        (b'{"body": "x", "bodies": ["y"]}', "bodies"),
        (b'{"body": "x", "dealy_ms": 5}', "dealy_ms"),
        (b'{"body": "x", "priority": 256}', "priority"),
        (b'{"body": "x", "priority": 99999999999999999999999}', "range"),
        (b'{"body": "x", "headers": {"a": 1}}', "headers"),
        pytest.param(b'{"headers": ' + b"[" * 200_000, "nested", id="deep"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_stored(qd, queue, good_lines, line, cause):
    error = qd(
        "import", queue, input=b"\n" + GOOD_LINE * good_lines + line + b"\n" + GOOD_LINE, code=1
    ).stderr
    assert error.startswith(f"qd: line {good_lines + 2}: ")
    assert cause in error
    assert error.endswith("Nothing was stored.\n")
    assert queue.bodies() == []


@pytest.mark.parametrize("mebibytes", [17, 33])
def test_a_line_too_large_is_named_before_anything_is_stored(qd, queue, mebibytes):
    error = qd("put", queue, "--lines", input=b"a\nb\n" + b"x" * (mebibytes << 20), code=1).stderr
    assert error.startswith("qd: line 3: ")
    assert queue.bodies() == []


def test_a_queue_that_fills_up_midway_says_where_to_go_on(qd, queue):
    queue.call("configure", settings={"max_messages": BATCH_MESSAGES + 5})
    error = qd("put", queue, "--lines", input="x\n" * (2 * BATCH_MESSAGES), code=1).stderr
    assert f"go on from line {BATCH_MESSAGES + 1}" in error
    assert len(queue.bodies()) == BATCH_MESSAGES


def test_import_counts_lines_whose_key_is_held(qd, queue):
    lines = '{"body": "a", "key": "k"}\n{"body": "b", "key": "k"}\n{"body": "c"}'
    assert qd.json("import", queue, input=lines) == [{"count": 2, "duplicates": 1}]
    assert queue.bodies() == ["a", "c"]


def lasting(messages):
    kept = ("body", "headers", "priority", "group", "key", "due_at_ms")
    return [{name: message.get(name) for name in kept} for message in messages]


def test_export_then_import_keeps_bodies_types_options_and_order(qd, queue, new_queue, tmp_path):
    queue.fill("text\r\n\u2028", b"text", bytes(range(256)), "", b"", "\0")
    queue.call("put", body="full", headers={"é": "\n"}, priority=3, group="g", key="k")
    queue.call("insert", offset=2, body="inserted")
    queue.fill("later", delay_ms=3_600_000)
    (tmp_path / "export").write_bytes(qd("export", queue).stdout_bytes)
    copy = new_queue()
    assert qd("import", copy, tmp_path / "export").stdout == "Imported 9 messages.\n"
    for state in ("ready", "delayed"):
        assert lasting(copy.messages(state)) == lasting(queue.messages(state))


def test_export_has_leased_messages_first_and_dead_ones_only_on_request(qd, queue, new_queue):
    queue.fill("dead", "leased", "ready")
    queue.kill_first("failed")
    queue.call("take")
    exported, copy = qd("export", queue), new_queue()
    assert "Left out 1 dead message" in exported.stderr
    qd("import", copy, input=exported.stdout + qd("export", queue, "--state", "dead").stdout)
    assert copy.bodies() == ["leased", "ready", "dead"]


def test_a_group_whose_first_is_backing_off_is_imported_in_order(qd, queue, new_queue):
    queue.fill("first", "second", group="g")
    queue.fill("later", group="g", delay_ms=3_600_000)
    queue.wire.call("nack", lease=queue.call("take")["lease"], all=True, delay_ms=3_600_000)
    copy = new_queue()
    qd("import", copy, input=qd("export", queue).stdout)
    assert (copy.bodies(), copy.bodies("delayed")) == (["first", "second"], ["later"])


@pytest.mark.parametrize("after_request", range(1, 8))
def test_a_message_that_falls_due_during_an_export_is_there_once(qd, queue, monkeypatch, after_request):
    queue.fill("ready")
    [due] = queue.fill("due", delay_ms=3_600_000)
    call, sent = Client.call, []

    def call_and_then_fall_due(client, op, /, **args):
        result = call(client, op, **args)
        sent.append(op)
        if len(sent) == after_request:
            queue.call("reschedule", id=due, delay_ms=0)
        return result

    monkeypatch.setattr(Client, "call", call_and_then_fall_due)
    assert [json.loads(line)["body"] for line in qd("export", queue).stdout.splitlines()] == ["ready", "due"]
    assert queue.bodies("delayed") == []


def test_what_is_added_to_an_exported_line_is_obeyed_or_refused(qd, queue, new_queue):
    queue.fill("x")
    line, copy = json.loads(qd("export", queue).stdout), new_queue()
    assert "dealy_ms" in qd("import", copy, input=json.dumps(line | {"dealy_ms": 1}), code=1).stderr
    qd("import", copy, input=json.dumps(line | {"delay_ms": 3_600_000}))
    assert (copy.bodies(), copy.bodies("delayed")) == ([], ["x"])


@pytest.mark.parametrize("command", ["peek", "find", "take", "pop"])
def test_any_message_printed_as_json_can_be_imported(qd, queue, new_queue, command):
    queue.fill("x", group="g")
    queue.wire.call("nack", lease=queue.call("take")["lease"], all=True, delay_ms=0, error="failed")
    copy = new_queue()
    qd("import", copy, input=qd(command, queue, "--json").stdout)
    assert lasting(copy.messages()) == lasting([{"body": "x", "group": "g"}])


def test_a_damaged_body_is_never_passed_off_as_an_empty_one(qd_daemon, qd_client):
    qd = Qd(qd_daemon.url)
    qd_client.put_many("q", [b"about to rot", b"sound"])
    qd_client.take_many("q", 2).nack(dead=True)
    qd_client.compact()  # Writes a checkpoint, so that the restart does not read the bodies.
    qd_daemon.stop()
    for path in filter(Path.is_file, qd_daemon.data.rglob("*")):
        if b"about to rot" in (content := path.read_bytes()):
            path.write_bytes(content.replace(b"about to rot", b"about to r0t"))
    qd_daemon.start()
    assert qd("cat", "q", "--state", "dead", code=1).stdout == "sound\n"
    exported = qd("export", "q", "--state", "dead", code=1)
    assert "1 message damaged" in exported.stderr
    assert json.loads(exported.stdout)["body"] == "sound"
    listed = qd("peek", "q", "--state", "dead", "--json").stdout
    assert "line 1: this message's body was damaged" in qd("import", "copy", input=listed, code=1).stderr
