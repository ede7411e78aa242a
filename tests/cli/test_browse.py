import pytest

from qd.cli.exits import Failure
from qd.cli.parameters import parse_rows
from qd.cli.reading import PAGE, Pages
from qd_client import Client


@pytest.mark.parametrize(
    ("rows", "bodies"), [("2", "b"), ("2..3", "bc"), ("3..", "cd"), ("..2", "ab"), ("4..9", "d")]
)
def test_peek_and_cat_show_the_rows_asked_for(qd, queue, rows, bodies):
    queue.fill(*"abcd")
    assert qd("cat", queue, rows).stdout.split() == list(bodies)
    shown = [(message["row"], message["body"]) for message in qd.json("peek", queue, rows)]
    assert shown == [("abcd".index(body) + 1, body) for body in bodies]
    assert queue.bodies() == list("abcd")


def test_nothing_there_has_its_own_exit_code(qd, queue):
    assert "no ready messages" in qd("cat", queue, code=4).stderr
    [only] = queue.fill("a")
    assert "no ready row 2" in qd("peek", queue, 2, code=4).stderr
    qd("get", queue, only + 1, code=4)
    qd("find", queue, "--group", "none", code=4)


def test_long_queues_are_read_whole(qd, queue):
    bodies = [str(number) for number in range(2 * PAGE + 7)]
    queue.fill(*bodies)
    assert qd("cat", queue).stdout.split() == bodies
    assert [message["body"] for message in qd.json("find", queue)] == bodies
    assert len(qd("peek", queue).stdout.splitlines()) == 1 + 10


def test_rows_that_move_between_pages_are_never_skipped_in_silence(daemon, queue):
    queue.fill(*["x"] * (PAGE + 5))
    with Client(daemon.url) as client:
        messages = Pages(client, str(queue)).by_row("ready", parse_rows("1.."))
        next(messages)
        queue.call("pop")
        with pytest.raises(Failure, match="qd pause"):
            list(messages)


def test_the_table_has_only_columns_in_use_and_one_line_for_a_message(qd, queue):
    queue.fill("two\nlines", group="ada")
    titles, row = qd("peek", queue).stdout.splitlines()
    assert titles.split() == ["ROW", "ID", "GROUP", "AGE", "BODY"]
    assert row.split()[2::2] == ["ada", r"two\nlines"]


def test_other_states(qd, queue):
    queue.fill("poison")
    queue.kill_first("it broke")
    queue.fill("later", delay_ms=7_200_000)
    assert "it broke" in qd("peek", queue, "--state", "dead").stdout
    assert "1h59m" in qd("peek", queue, "--state", "delayed").stdout
    assert qd("cat", queue, "--state", "delayed").stdout == "later\n"


def test_get_by_id_or_key(qd, queue):
    [message_id] = queue.call("put", body=b"\xff", key="k", headers={"a": "b"})["ids"]
    [message] = qd.json("get", queue, "--key", "k")
    assert (message["id"], message["state"], message["body_base64"]) == (message_id, "ready", "/w==")
    assert qd("get", queue, message_id, "--body").stdout_bytes == b"\xff"
    assert '{"a": "b"}' in qd("get", queue, message_id).stdout
    qd("get", queue, code=2)
    qd("get", queue, message_id, "--key", "k", code=2)


@pytest.mark.parametrize(
    ("conditions", "bodies"),
    [
        ([], {"poison", "ada one", "bob one", "ada two"}),
        (["--group", "ada"], {"ada one", "ada two"}),
        (["--group", "ada", "--state", "delayed"], {"ada two"}),
        (["--header", "lang=fr"], {"bob one"}),
        (["--error", "refused"], {"poison"}),
        (["--body", "one"], {"ada one", "bob one"}),
        (["--body", "one", "--max", 1], {"ada one"}),
    ],
)
def test_find(qd, queue, conditions, bodies):
    queue.fill("poison")
    queue.kill_first("connection refused")
    queue.fill("ada one", group="ada")
    queue.fill(b"bob one", headers={"lang": "fr"})
    queue.fill("ada two", group="ada", delay_ms=3_600_000)
    assert {message["body"] for message in qd.json("find", queue, *conditions)} == bodies
