import pytest

from qd.cli.reading import PAGE

HOUR_MS = 3_600_000


def test_cancel_tells_won_from_leased_from_gone(qd, queue):
    [leased] = queue.fill("running")
    queue.call("take")
    queue.call("put", body="later", key="k", delay_ms=HOUR_MS)
    assert qd("cancel", queue, "--key", "k").stdout == "Cancelled a delayed message.\n"
    assert qd.json("cancel", queue, "--key", "k", code=4)[0]["cancelled"] is False
    assert "--force" in qd("cancel", queue, leased, code=1).stderr
    assert queue.bodies("leased") == ["running"]
    qd("cancel", queue, leased, "--force")
    assert queue.bodies("leased") == queue.bodies("delayed") == []


@pytest.mark.parametrize("past", ["held", "released", "redriven"])
def test_cancel_says_when_a_worker_has_had_the_message(qd, queue, past):
    for_people, for_scripts = queue.fill("a", "b")
    lease = queue.call("take", max=2)["lease"]
    if past == "released":
        queue.wire.call("release", lease=lease, all=True)
    elif past == "redriven":
        queue.wire.call("nack", lease=lease, all=True, dead=True)
        queue.call("redrive", all=True)
    assert "its job may have run" in qd("cancel", queue, for_people, "--force").stdout
    assert qd.json("cancel", queue, for_scripts, "--force")[0]["delivered"] is True


def test_reschedule(qd, queue):
    [message_id] = queue.fill("x")
    qd("reschedule", queue, message_id, code=2)
    qd("reschedule", queue, message_id, "--delay", "1h")
    assert queue.bodies("delayed") == ["x"]
    qd("reschedule", queue, message_id, "--delay", 0)
    assert queue.bodies() == ["x"]
    queue.call("take")
    assert "leased" in qd("reschedule", queue, message_id, "--delay", "1h", code=1).stderr


@pytest.mark.parametrize(
    ("rows", "gone", "left"), [("2", "b", "acd"), ("2..3", "bc", "ad"), ("3..", "cd", "ab")]
)
def test_rm_prints_what_it_removed(qd, queue, rows, gone, left):
    queue.fill(*"abcd")
    assert qd("rm", queue, rows).stdout.split() == list(gone)
    assert queue.bodies() == list(left)


def test_rm_past_the_end_finds_nothing(qd, queue):
    queue.fill("a")
    qd("rm", queue, "2..", code=4)
    assert queue.bodies() == ["a"]


def test_rm_of_several_pages_stops_at_its_last_row(qd, queue):
    bodies = [str(number) for number in range(PAGE + 10)]
    queue.fill(*bodies)
    assert [message["body"] for message in qd.json("rm", queue, f"2..{PAGE + 9}", "--force")] == bodies[1:-1]
    assert queue.bodies() == [bodies[0], bodies[-1]]


@pytest.mark.parametrize("command", [["rm", "1.."], ["purge"], ["purge", "--state", "all"], ["delete"]])
def test_destroying_many_in_a_script_needs_force(qd, queue, command):
    name, *arguments = command
    queue.fill(*["x"] * 11)
    refusal = qd(name, queue, *arguments, input="y\n", code=1).stderr
    assert "11 messages" in refusal
    assert "--force" in refusal
    assert len(queue.bodies()) == 11
    qd(name, queue, *arguments, "--force")
    assert queue.bodies() == []


def test_purge_says_what_it_left(qd, queue):
    queue.fill("ready")
    queue.fill("later", delay_ms=HOUR_MS)
    purged = qd("purge", queue)
    assert (purged.stdout, purged.stderr) == ("Purged 1 message.\n", "Left in place: 1 delayed.\n")
    assert qd.json("purge", queue, "--state", "all") == [{"count": 1}]


def test_redrive_takes_ids_or_all_and_never_assumes_all(qd, queue):
    _, second, _ = queue.fill(*"abc")
    for _ in range(3):
        queue.kill_first("failed")
    qd("redrive", queue, code=2)
    qd("redrive", queue, second)
    qd("redrive", queue, second, code=4)
    assert qd("redrive", queue, "--all").stdout == "Redrove 2 messages.\n"
    assert queue.bodies() == list("bac")
