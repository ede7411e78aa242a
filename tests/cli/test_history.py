"""Kept messages, results, progress, snoozing and debounce, in each command that has a part in them."""

import json
from datetime import datetime, timedelta

import pytest

from qd.testing import Daemon
from tests.languages.peer import Peer
from tests.support.command import Qd
from tests.support.wire import Wire

HOUR_MS = 3_600_000
OWN_SETTINGS = {"keep_ms": HOUR_MS, "max_attempts": 0, "backoff_ms": 250, "backoff_max_ms": 2000}


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_get_tells_the_story_in_order(qd, queue):
    [id_] = queue.call("put", body="job", key="k", keep_ms=HOUR_MS)["ids"]
    queue.settle_next("nack", delay_ms=0)
    queue.settle_next("nack", delay_ms=0, error="Traceback\noutcome  forged\n")
    lease = queue.call("take")["lease"]
    qd("progress", lease, id_, "9 of 10")
    qd("ack", lease, "--result", "sent")
    lines = qd("get", queue, "--key", "k").stdout.splitlines()
    fields = [line.split(maxsplit=1) for line in lines if not line.startswith(" ")]
    course = "failed failed attempt taken_at progress ended_at outcome lapses_at result body"
    assert [name for name, _ in fields][-10:] == course.split()
    told = dict(fields)
    assert [told[it] for it in ("attempt", "progress", "outcome", "result")] == [
        "3",
        "9 of 10",
        "acked",
        "sent",
    ]
    assert told["failed"].startswith("attempt 2 at 2") and "held by 127.0.0.1" in told["failed"]
    reasons = [line.strip() for line in lines if line.startswith(" ")]
    assert reasons == ["(no reason given)", "Traceback", "outcome  forged"]
    ended, lapses = (datetime.fromisoformat(told[it]) for it in ("ended_at", "lapses_at"))
    assert lapses - ended == timedelta(hours=1)


def test_put_gives_a_message_its_own_settings(qd, queue):
    flags = "--keep", "1h", "--max-attempts", 0, "--backoff", "250ms", "--backoff-max", "2s"
    qd("put", queue, "one", *flags)
    qd("put", queue, "--lines", *flags, input="two\nthree\n")
    assert [message.items() >= OWN_SETTINGS.items() for message in queue.messages()] == [True] * 3


def test_put_says_what_it_replaced_and_max_delay_caps_the_series(qd, queue):
    flags = "--key", "k", "--replace", "--delay", "9h", "--max-delay", "1h"
    first, second = (qd("put", queue, body, *flags) for body in ("old", "new"))
    [message] = queue.messages("delayed")
    assert (first.stderr, second.stderr) == ("", f"Replaced message {int(first.stdout)}.\n")
    assert (message["id"], message["body"]) == (int(second.stdout), "new")
    assert message["due_at_ms"] <= message["put_at_ms"] + HOUR_MS
    assert "key" in qd("put", queue, "x", "--replace", code=1).stderr


def test_ack_stores_a_file_as_the_exact_result(qd, queue):
    [id_] = queue.fill("job", keep_ms=HOUR_MS)
    lease = queue.call("take")["lease"]
    assert "limit" in qd("ack", lease, "--result-file", "/dev/zero", code=1).stderr
    qd("ack", lease, "--result", "a", "--result-file", "-", code=2)
    qd("ack", lease, "--result-file", "-", input=b"\xff\0\n")
    assert qd("get", queue, id_, "--result").stdout_bytes == b"\xff\0\n"


def test_progress_shows_in_the_table_and_a_snooze_spends_no_attempt(qd, queue):
    [id_] = queue.fill("job")
    lease = queue.call("take")["lease"]
    qd("progress", lease, id_, "half way")
    assert "half way" in qd("peek", queue, "--state", "leased").stdout
    qd("release", lease, "--delay", "1h")
    assert [message["attempt"] for message in queue.messages("delayed")] == [0]
    assert "lease" in qd("progress", lease, id_, "too late", code=1).stderr


def test_reschedule_changes_the_priority_with_or_without_a_time(qd, queue):
    _, second, third = queue.fill("a", "b", "c")
    qd("reschedule", queue, second, "--priority", 5)
    qd("reschedule", queue, third, "--priority", 9, "--delay", "1h")
    assert (queue.bodies(), queue.messages("delayed")[0]["priority"]) == (["b", "a"], 9)


def test_done_messages_are_listed_and_found_only_by_name(qd, queue):
    older, _ = queue.finish("older", "its result", key="k"), queue.finish("newer")
    titles, *rows = qd("peek", queue, "--state", "done").stdout.splitlines()
    assert {"OUTCOME", "ENDED", "RESULT"} <= set(titles.split())
    assert "its result" in rows[1]
    assert qd("cat", queue, "--state", "done").stdout == "newer\nolder\n"
    assert "--state done" in qd("find", queue, "--key", "k", code=4).stderr
    assert [it["id"] for it in qd.json("find", queue, "--key", "k", "--state", "done")] == [older]
    assert "has ended" in qd("cancel", queue, older, code=1).stderr


def test_done_messages_are_purged_only_by_name_and_many_only_by_consent(qd, queue):
    qd("config", queue, "keep_ms=1d")
    queue.fill(*["x"] * 11)
    queue.call("pop", max=11)
    assert "11 done" in qd("purge", queue, "--state", "all").stderr
    qd("purge", queue, "--state", "done", code=1)
    qd("delete", queue, code=1)
    assert qd.json("purge", queue, "--state", "done", "--force") == [{"count": 11}]


@pytest.mark.parametrize("command", [["ls"], ["stats"], ["top", "--interval", "100ms"]])
def test_done_is_counted_only_for_those_who_keep_something(qd, queue, command):
    queue.fill("x")
    queue.call("pop")
    assert "done" not in qd(*command, queue).stdout.lower().split()
    queue.finish("x")
    assert "done" in qd(*command, queue).stdout.lower().split()


def test_a_copy_keeps_its_own_settings_but_not_its_history(qd, new_queue):
    source, copy = new_queue(), new_queue()
    [id_] = source.fill("job", **OWN_SETTINGS)
    source.settle_next("nack", error="once", delay_ms=0)
    source.wire.call("progress", lease=source.call("take")["lease"], id=id_, value="half")
    for lines in qd("export", source).stdout, qd("get", source, id_, "--json").stdout:
        qd("import", copy, input=lines)
        [message] = copy.call("pop")["messages"]
        assert message.items() >= OWN_SETTINGS.items()
        assert not message.keys() & {"error", "progress"}


def test_done_messages_are_exported_by_name_and_run_again_only_on_request(qd, new_queue):
    source, copy = new_queue(), new_queue()
    for result in "text", b"bytes", b"\xff":
        source.finish("finished", result)
    source.fill("waiting")
    assert [record["body"] for record in records(qd("export", source))] == ["waiting"]
    exported = qd("export", source, "--state", "done", "--state", "ready")
    forms = [{name: it[name] for name in it if name.startswith("result")} for it in records(exported)]
    assert forms == [
        {},
        {"result": "text"},
        {"result": "bytes", "result_binary": True},
        {"result_base64": "/w=="},
    ]

    assert "Skipped 3 done messages; --rerun" in qd("import", copy, input=exported.stdout).stderr
    assert copy.bodies() == ["waiting"]
    assert qd.json("import", copy, "--rerun", input=exported.stdout) == [{"count": 4, "duplicates": 0}]


@pytest.mark.parametrize("due", [{}, {"delay_ms": HOUR_MS}])
def test_a_follow_up_is_not_lost_as_a_duplicate_of_the_running_message(qd, new_queue, due):
    source, copy = new_queue(), new_queue()
    source.call("put", body="running", key="k")
    source.call("take")
    source.call("put", body="follow-up", key="k", replace=True, **due)
    [report] = qd.json("import", copy, input=qd("export", source).stdout)
    assert report == {"count": 2, "duplicates": 0, "replaced": 1}
    assert (copy.bodies(), copy.bodies("delayed")) == (([], ["follow-up"]) if due else (["follow-up"], []))


def test_a_body_that_does_not_fit_beside_its_result_is_never_taken_for_empty(tmp_path):
    with (
        Daemon(tmp_path, "--max-body", "1MiB", "--max-frame", "1536KiB") as daemon,
        Wire(daemon.port) as wire,
    ):
        qd, large = Qd(daemon.url), "x" * 2**20
        [id_] = wire.call("put", queue="q", body=large, keep_ms=HOUR_MS)["ids"]
        wire.call("ack", lease=wire.call("take", queue="q")["lease"], all=True, result=large)
        assert qd("get", "q", id_, "--result").stdout == large
        assert "left out" in qd("get", "q", id_).stdout
        assert "does not fit" in qd("get", "q", id_, "--body", code=1).stderr
        assert len(qd.json("find", "q", "--state", "done")) == 1
        exported = qd("export", "q", "--state", "done").stdout
        assert "left out" in qd("import", "copy", "--rerun", input=exported, code=1).stderr


@pytest.mark.parametrize(
    "command",
    ["ls", "stats", "stats QUEUE", "top", "purge QUEUE --force", "delete QUEUE --force", "export QUEUE"],
)
def test_a_command_works_with_a_daemon_that_has_no_history(qd_daemon, command):
    def older(value):
        if isinstance(value, dict):
            return {
                name: older(it) for name, it in value.items() if name not in ("done", "done_bytes", "keep_ms")
            }
        return [older(it) for it in value] if isinstance(value, list) else value

    with Wire(qd_daemon.port) as wire, Peer(lambda op, args: older(wire.call(op, **args))) as peer:
        wire.call("put", queue="older", body="job")
        Qd(peer.address)(*command.replace("QUEUE", "older").split())
