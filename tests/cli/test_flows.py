"""`qd flow`, `qd flows`, and members in the other commands."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.terminal import CONTROL, Terminal
from tests.support.command import Qd
from tests.support.environment import eventually


def row_of(result, id_):
    [row] = [it.split() for it in result.stdout.splitlines() if it.split()[0] == str(id_)]
    return " ".join(row[1:])


def test_put_builds_a_graph(qd, queue):
    parts = qd("put", queue, "--lines", "--flow", queue, input="a\nb\n").stdout
    first, second = map(int, parts.split())
    qd("put", queue, "sum", "--flow", queue, "--after", parts)
    qd(
        "put",
        queue,
        "--lines",
        "--flow",
        queue,
        "--after",
        second,
        "--after",
        f"{first},{first}",
        input="c\nd",
    )
    qd("put", queue, "tidy", "--flow", queue, "--after", "flow", "--needs", "end")
    assert [(it["after"], it["needs"]) for it in qd.json("flow", queue, "--state", "waiting")] == [
        ([first, second], "success"),
        *[([second, first], "success")] * 2,
        ("flow", "end"),
    ]
    assert queue.bodies() == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--after", "1"], 2),
        (["--needs", "end"], 2),
        *((["--flow", "f", "--after", it], 2) for it in ("", " ", "1,", "x", "-1", "1,flow", "9" * 30)),
        (["--flow", "f", "--after", "9" * 15], 4),
        (["--flow", "f", "--after", "9" * 15, "--lines"], 4),
        (["--flow", ""], 1),
    ],
)
def test_a_bad_after_never_makes_a_message_that_runs_at_once(qd, queue, options, code):
    assert "subscribes" not in qd("put", queue, "x", *options, code=code).stderr
    assert queue.call("stats")["put_total"] == 0


def test_the_report_tells_what_failed_and_what_waits_for_it(qd, queue, new_queue):
    other = new_queue()
    [dead] = queue.fill("x", flow=queue, headers={"job-type": "parse"})
    [acked, gone] = queue.fill("x", "x", flow=queue)
    [stuck] = other.fill("x", flow=queue, after=[acked, dead])
    [doomed] = other.fill("x", flow=queue, after=[gone])
    [final] = other.fill("x", flow=queue, after="flow", needs="end")
    [held] = other.fill("x", flow=queue)
    other.call("configure", settings={"paused": True})
    queue.kill_first("ValueError: \x1b[2Jrow 7\nTraceback")
    queue.settle_next("ack")
    assert f"member of flow {queue}" in qd("cancel", queue, gone).stderr
    report = qd("flow", queue)
    assert "running: 1 of 7 acked, 1 ready, 2 waiting, 1 dead, 2 cancelled" in report.stdout
    assert row_of(report, dead) == rf"{queue} parse dead ValueError: \x1b[2Jrow 7"
    assert row_of(report, stuck) == f"{other} waiting for {dead} (dead) to succeed"
    assert row_of(report, doomed) == f"{other} cancelled its input {gone} ended as cancelled"
    assert row_of(report, final) == f"{other} waiting for all the work to end"
    assert row_of(report, held) == f"{other} ready its queue is paused"
    [told] = qd.json("flow", queue)
    assert (told["name"], told["counts"]["total"], told["dead"][0]["type"]) == (queue, 7, "parse")


def test_a_large_flow_is_reported_and_listed_in_part(qd, queue):
    ids = queue.fill(*["x"] * 2500, flow=queue)
    queue.fill("x", flow=queue, after=ids)
    report = qd("flow", queue).stdout
    assert (len(report.splitlines()), report.count("2,495 more")) == (9, 2)
    listed = qd("flow", queue, "--members")
    assert (len(listed.stdout.splitlines()), "first 100" in listed.stderr) == (101, True)
    assert [it["id"] for it in qd.json("flow", queue, "--state", "ready")] == ids


def test_a_large_flow_is_exported_with_each_body_at_its_member(qd, queue):
    queue.fill("plain")
    bodies = [str(number) for number in range(1200)]
    ids = queue.fill(*bodies, flow=queue)
    queue.call("pop", max=100)
    queue.call("cancel", id=ids[600])
    *members, closing = map(json.loads, qd("export", "--flow", queue).stdout.splitlines())
    assert [(it["id"], it["body"]) for it in members] == list(zip(ids, bodies, strict=True))
    assert closing == {"flow": queue, "members": 1200}


def test_the_exit_code_of_a_wait_tells_how_the_flow_stands(qd, queue):
    qd("flow", queue, code=4)
    queue.fill("x", flow=queue)
    qd("flow", "--wait", "20ms", queue, code=9)
    queue.kill_first("failed")
    qd("flow", queue)
    qd("flow", "--wait", queue, code=7)
    qd("flow", queue, "--redrive", "--wait", "0", code=9)
    queue.settle_next("ack")
    qd("flow", queue, "--wait")
    queue.fill("x", flow=queue)
    qd("flow", queue, "--cancel", "--wait", code=8)


def test_a_wait_lasts_through_a_restart(qd_daemon, qd_client):
    qd_client.call("put", queue="q", body="x", flow="f")
    before = qd_client.call("stats")["connections"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(Qd(qd_daemon.url).json, "flow", "f", "--wait", "1m", "--retry", "1m")
        eventually(lambda: qd_client.call("stats")["connections"] > before)
        qd_daemon.kill()
        qd_daemon.start()
        qd_client.call("ack", lease=qd_client.call("take", queue="q")["lease"], all=True)
        assert waiting.result()[0]["status"] == "done"


def test_a_terminal_follows_the_flow_to_its_end(shell_env, queue):
    queue.fill("a", "b", flow=queue)
    terminal = Terminal(100, 20)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)

    def shows(text):
        eventually(lambda: text in CONTROL.sub("", terminal.read()))

    with subprocess.Popen([sys.executable, "-m", "qd", "flow", queue], env=shell_env, **streams) as qd:
        try:
            shows("running: 0 of 2 acked")
            queue.kill_first("[bold]\x1b]0;title\x07")
            shows(r"[bold]\x1b]0;title\x07")
            queue.settle_next("ack")
            shows("is failed: 1 of 2 acked")
            assert qd.wait(30) == 0
        finally:
            qd.kill()
            terminal.close()


def test_redrive_takes_only_the_dead_of_the_flow_in_every_queue(qd, queue, new_queue):
    other = new_queue()
    for each in (queue, other):
        each.fill("member", flow=queue)
        each.fill("plain")
        each.kill_first("failed")
        each.kill_first("failed")
    assert qd.json("flow", queue, "--redrive") == [{"count": 2}]
    assert [(it.bodies(), it.bodies("dead")) for it in (queue, other)] == [(["member"], ["plain"])] * 2


def test_cancel_leaves_leased_members_unless_forced(qd, queue):
    queue.fill("a", "b", flow=queue)
    queue.call("take")
    qd("flow", queue, "--force", code=2)
    qd("flow", queue, "--cancel", "--redrive", code=2)
    assert "1 leased member" in qd("flow", queue, "--cancel").stderr
    assert qd.json("flow", queue, "--cancel", "--force") == [{"count": 1}]
    qd("put", queue, "x", "--flow", queue, code=1)


def test_flows_are_filtered_and_paged(qd, queue):
    names = [f"{queue}/{number:03}" for number in range(102)]
    queue.call("put", messages=[{"body": "x", "flow": name} for name in names])
    queue.kill_first("failed")
    assert f"--after {names[99]}" in qd("flows", queue).stderr
    assert [it["name"] for it in qd.json("flows", queue)] == names
    assert [it["name"] for it in qd.json("flows", queue, "--after", names[5], "-n", 2)] == names[6:8]
    [_, row] = qd("flows", queue, "--status", "failed").stdout.splitlines()
    assert row.split()[:3] == [names[0], "failed", "1"]


def test_waiting_members_show_wherever_states_do(qd, queue):
    queue.fill("first", flow=queue)
    ids = queue.fill(*["later"] * 11, flow=queue, after="flow")
    assert [it["id"] for it in qd.json("peek", queue, "1..", "-s", "waiting")] == ids
    assert len(qd.json("find", queue, "-s", "waiting")) == 11
    assert "FLOW" in qd("peek", queue).stdout
    for command in (["ls"], ["top", "--interval", "100ms"]):
        titles, row = (line.split() for line in qd(*command, queue).stdout.splitlines())
        assert row[titles.index("PENDING")] == "11"
    assert "is waiting" in qd("reschedule", queue, ids[0], "--delay", "0", code=1).stderr
    assert "11 messages" in qd("purge", queue, "-s", "waiting", code=1).stderr
    assert "12 messages" in qd("delete", queue, code=1).stderr
    assert qd.json("purge", queue, "-s", "waiting", "--force") == [{"count": 11}]


def test_a_member_is_kept_by_its_flow_alone(qd, queue):
    id_ = qd.json("put", queue, "x", "--flow", queue, "--wait", "0", code=9)[0]["id"]
    queue.settle_next("ack", result="42")
    assert qd("get", queue, id_, "--result", "--wait").stdout == "42"
    assert not {"keep", "lapses_at"} & set(qd("get", queue, id_).stdout.split())


def test_rm_takes_a_member_only_by_force(qd, queue):
    queue.fill("plain")
    queue.fill("dependant", flow=queue, after=queue.fill("member", flow=queue))
    assert f"row 2 is a member of flow {queue}" in qd("rm", queue, "1..", code=1).stderr
    assert queue.bodies() == ["plain", "member"]
    assert "cancelled too" in qd("rm", queue, "2", "--force").stderr
