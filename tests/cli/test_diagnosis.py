"""From "something is wrong" to the cure."""

import shlex
import subprocess

import pytest

from qd.cli.attention import attention, told
from qd.cli.running import drain_estimate
from qd.testing import Daemon
from qd_client import Client
from tests.cli.terminal import Terminal
from tests.support.command import Qd
from tests.support.guarded import Guarded

PAGE = 5
TRACEBACK = (
    'Traceback (most recent call last):\n  File "job.py", line 3, in run\n\tcharge()\r\nKeyError: 17\n'
)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("data"), f"--max-messages={PAGE}") as daemon:
        yield daemon


def kill(queue, *errors):
    """A dead letter for each, with its number as its body."""
    for number, error in enumerate(errors):
        queue.fill(str(number))
        queue.kill_first(error)


def numbers(qd, queue, *flags):
    return [int(it["body"]) for it in qd.json("cat", queue, *flags)]


def test_errors_are_listed_by_cause_and_end_with_the_command_that_cures(qd, queue):
    kill(queue, None, *(f"order {n} timed out" if n % 4 else TRACEBACK for n in range(12)))
    listed = qd.json("errors", queue)
    assert [(it["count"], it["cause"]) for it in listed] == [
        (9, "order <n> timed out"),
        (3, "KeyError: <n>"),
        (1, ""),
    ]
    assert listed[0].keys() == {"count", "cause", "first_at_ms", "last_at_ms", "id", "error"}
    assert listed[1]["error"] == TRACEBACK

    result = qd("errors", queue)
    assert f"message {listed[0]['id']}: order 11 timed out\n" in result.stdout
    assert "\\n" not in result.stdout
    assert '  File "job.py", line 3, in run\n' in qd("errors", queue, "--full").stdout
    assert "3 causes, of which these are the largest 1" in qd("errors", queue, "-n", 1).stderr
    assert qd(*shlex.split(result.stderr.splitlines()[-1])[1:]).stdout == "Redrove 9 messages.\n"
    assert numbers(qd, queue) == [n + 1 for n in range(12) if n % 4]
    for count, cause in (line.split("  ", 1) for line in qd("errors", queue).stdout.splitlines()[::4]):
        assert qd.json("redrive", queue, "--error", cause) == [{"count": int(count)}]
    assert "no dead letters" in qd("errors", queue).stderr


@pytest.mark.parametrize(("text", "singly"), [("timed OUT", 1000), ("order <n> timed out", 2)])
def test_find_redrive_and_purge_take_the_same_messages(qd, new_queue, monkeypatch, text, singly):
    monkeypatch.setattr("qd.cli.browse._MOST_READ_SINGLY", singly)
    redriven, purged = new_queue(), new_queue()
    for queue in redriven, purged:
        kill(queue, "refused", *(f"order {n} timed out" for n in range(11)))
    matching = list(range(1, 12))
    for flags in [], ["--state=dead"]:
        assert [int(it["body"]) for it in qd.json("find", redriven, "--error", text, *flags)] == matching
    assert qd.json("redrive", redriven, "--error", text) == [{"count": 11}]
    assert numbers(qd, redriven) == matching

    purged.fill("99")
    assert "11 messages (dead" in qd("purge", purged, "--error", text, code=1).stderr
    assert qd("purge", purged, "--error", text, "--force").stdout == "Purged 11 messages.\n"
    assert (numbers(qd, purged, "--state=dead"), numbers(qd, purged)) == ([0], [99])
    for command in "redrive", "purge":
        assert "No dead letter has those words" in qd(command, purged, "--error", text).stderr


def test_redrive_and_purge_leave_what_only_resembles_the_text(qd, queue):
    in_frames = (
        'OSError: full\n  File "time.py", line 404, in run\n    value = time.time()\n    at n (a.js:404)'
    )
    meant = ["HTTP 404", "ReadTimeout", "order 7 failed", "refused"]
    others = [in_frames, "RuntimeError: no row 14045", "order 'a' failed", "order 7 failed twice"]
    kill(queue, *meant, *others, "refused by policy")
    for text in "n", "value", "<n>", "<value>", "time", "order <n>":
        assert qd.json("purge", queue, "--error", text) == [{"count": 0}], text
    for text in "404", "timeout", "order <n> failed":
        assert qd.json("redrive", queue, "--error", text) == [{"count": 1}], text
    assert "1 other cause" in qd("redrive", queue, "--error", "refused").stderr
    assert qd.json("purge", queue, "--cause", "refused") == [{"count": 0}]
    assert numbers(qd, queue) == [0, 1, 2, 3]


def test_an_error_that_is_empty_or_goes_with_something_else_takes_nothing(qd, queue):
    kill(queue, "refused")
    for command in "redrive", "purge", "find":
        for text in "", " ":
            assert "would match every message" in qd(command, queue, "--error", text, code=2).stderr
    qd("redrive", queue, 1, "--error", "refused", code=2)
    qd("redrive", queue, "--cause", "other", "--error", "refused", code=2)
    qd("purge", queue, "--state=all", "--error", "refused", code=2)
    assert qd.json("redrive", queue, "--all", "--error", "other") == [{"count": 0}]
    assert numbers(qd, queue, "--state=dead") == [0]


def test_a_suggested_command_does_in_a_shell_what_it_says(qd, daemon, shell_env, tmp_path):
    name = "-it's $(touch a)\N{NO-BREAK SPACE}!"
    with Client(daemon.url) as client:
        client.put(name, "x")
        client.take(name).nack("-$(touch b); isn't \x1b]0;\x07\u202e *", dead=True)
    result = Qd(None)("errors", "--url", daemon.url.replace("//", "//secret@"), "--", name)
    assert result.output.replace("\n", "").isprintable() and "secret" not in result.output
    del shell_env["QD_URL"]
    cure = result.stderr.splitlines()[-1]
    assert daemon.url in cure
    terminal = Terminal(80, 24)
    try:
        streams = {"stdout": subprocess.PIPE, "stderr": terminal.theirs}
        printed = subprocess.run(["bash", "-c", cure], env=shell_env, cwd=tmp_path, **streams).stdout
        assert "Redriving" in terminal.read()
    finally:
        terminal.close()
    assert (printed, list(tmp_path.iterdir())) == (b"Redrove 1 message.\n", [])


def test_a_text_of_many_lines_is_readable_wherever_it_shows(qd, queue):
    [id_] = queue.fill('{\n  "a": 1\nlease 0\n}', keep_ms=3_600_000)
    taken = qd("take", queue).stdout.splitlines()
    [lease] = [line.split()[1] for line in taken if line.split()[0] == "lease"]
    qd("progress", lease, id_, "step 1\nstep 2")
    qd("nack", lease, "--dead", "--error", TRACEBACK)
    result = qd("get", queue, id_, "--wait", "1s", code=7)
    for printed in result.stdout, result.stderr:
        assert "\\" not in printed
        assert {"charge()", "KeyError: 17"} <= set(map(str.strip, printed.splitlines()))
    assert {'"a": 1', "step 2"} <= set(map(str.strip, result.stdout.splitlines()))
    assert "KeyError: 17" in qd("peek", queue, "--state=dead").stdout


def test_clients_show_who_holds_what(qd, daemon, queue):
    ids = queue.fill("a", "b")
    assert "Nobody holds" in qd("clients", queue).stderr
    with Client(daemon.url, name="mailer-7") as client:
        client.take_many(queue, 2)
        [listed] = qd.json("clients", queue)
        assert (listed["name"], listed["queues"][0]["ids"]) == ("mailer-7", ids)
        [row] = [line.split() for line in qd("clients").stdout.splitlines() if "mailer-7" in line]
    assert (row[4:7], row[-2:]) == ([queue, "0", "2"], list(map(str, ids)))


def test_attention_activity_stats_and_audit_tell_of_a_failure_and_its_purge(qd, queue):
    queue.fill("waits", delay_ms=3_600_000)
    assert "Nothing needs attention" in qd("attention", queue).stderr
    kill(queue, "refused")
    assert qd.json("attention", queue) == [{"kind": "dead", "queue": queue, "dead": 1}]
    trouble, cure = qd("attention", queue).stdout.splitlines()
    assert trouble == f"{queue} has 1 dead letter." and cure.endswith(f": qd errors {queue}")

    assert sum(point["dead"] for point in qd.json("activity", queue)) == 1
    _, *rows, estimate = qd("activity", queue).stdout.splitlines()
    assert [sum(int(row.split()[column]) for row in rows) for column in range(1, 5)] == [2, 0, 1, 1]
    assert estimate == "There is no backlog."
    assert ["nacked_total", "1"] in map(str.split, qd("stats", queue).stdout.splitlines())
    assert ["last_backup_at", "never"] in map(str.split, qd("stats").stdout.splitlines())

    qd("purge", queue, "--state=dead")
    qd("delete", queue)
    assert [(it["action"], it["count"]) for it in qd.json("audit", queue)] == [("delete", 1), ("purge", 1)]
    assert qd("audit", "-n", 2).stdout.splitlines()[-1].split()[1:4] == ["purge", queue, "1"]


def test_every_finding_has_its_own_words_and_a_command_that_exists(qd, queue):
    backlog = {"queue": queue, "ready": 7, "oldest_ready_ms": 400_000}
    late = {"kind": "late_schedule", "queue": queue, "name": "nightly", "late_ms": 20_000}
    reasons = "paused", "concurrency", "rate", "tenants", "groups", "slow"
    findings = [
        {"kind": "disk", "full": True},
        {"kind": "disk", "full": False, "free_bytes": 1, "total_bytes": 100},
        {"kind": "no_consumer", **backlog},
        *({"kind": "old", "reason": reason, **backlog} for reason in reasons),
        *(late | {"reason": reason} for reason in ("queue_full", "disk_full", None)),
        {"kind": "failed_flow", "flow": "march", "dead": 1, "waiting": 2},
    ]
    with attention.make_context("attention", []):
        troubles, cures = zip(*map(told, findings), strict=True)
    assert len(set(troubles)) == len(findings)
    for cure in cures:
        qd(*shlex.split(cure.partition(": qd ")[2].replace("=N", "=5")), code=4 * ("flow" in cure))


@pytest.mark.parametrize(
    ("ready", "done", "estimate"),
    [
        ([900, 800, 700, 600], 100, "is drained in 1m."),
        ([0, 0, 700, 600], 100, "is drained in 1m."),
        ([9000, *[600] * 40], 100, "is not shrinking."),
        ([9000, 600], 100, "is drained in 1m."),
        ([9000, 600], 0, "is not shrinking."),
        ([600], 100, "is heading."),
    ],
)
def test_the_drain_estimate_goes_by_the_recent_fall_but_not_by_a_purge(ready, done, estimate):
    points = [{"at_ms": 10_000 * step, "ready": it, "done": done, "dead": 0} for step, it in enumerate(ready)]
    assert drain_estimate({"points": points, "step_ms": 10_000, "now_ms": 10_000 * len(ready)}).endswith(
        estimate
    )


def test_a_token_sees_only_its_own_and_the_stopped_directory_all(tmp_path):
    with Guarded(tmp_path) as guarded, Client(guarded.url, token=guarded.secrets["root"]) as root:
        for name in "mine.mail", "others":
            root.put(name, "x")
            root.take(name).nack("refused by 10.0.0.7", dead=True)

        def with_token(name, *arguments, code=0):
            return Qd(guarded.url)(*arguments, "--token", guarded.secrets[name], code=code).output

        seen = with_token("monitor", "attention")
        assert "mine.mail" in seen and "others" not in seen
        assert "did you mean" not in with_token("monitor", "stats", "mine.others")
        for command in "errors", "attention", "activity", "clients", "audit", "purge", "resume", "delete":
            refusal = with_token("admin", command, "others", code=1)
            assert "lacks the right" in refusal and "no such queue" not in refusal
        assert "`consume`" in with_token("monitor", "errors", "mine.mail", code=1)
        assert "`admin`" in with_token("consume", "redrive", "mine.mail", "--error=refused", code=1)
        assert with_token("admin", "redrive", "mine.mail", "--error=refused") == "Redrove 1 message.\n"
        assert with_token("admin", "audit", "mine.mail").splitlines()[1].split()[4] == "admin"
    qd = Qd(None)
    to_errors = qd("attention", "others", "--data", guarded.data).stdout.rpartition(": qd ")[2]
    to_redrive = qd(*shlex.split(to_errors)).stderr.splitlines()[-1]
    assert qd(*shlex.split(to_redrive)[1:]).stdout == "Redrove 1 message.\n"
