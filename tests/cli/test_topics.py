import subprocess

import pytest

from qd.settings.access import Right
from qd.settings.tokens import add_token
from qd.testing import Daemon
from tests.support.command import Qd


@pytest.fixture
def topic(queue):
    """One that `queue` subscribes to."""
    queue.call("subscribe", topic=f"{queue}.*")
    return f"{queue}.paid"


def rows(result):
    return [line.split() for line in result.stdout.splitlines()[1:]]


def test_publish_takes_the_options_of_put_and_names_who_got_or_skipped_it(qd, queue, topic, new_queue):
    full = new_queue()
    qd("subscribe", full, topic, "--when-full=skip")
    qd("config", full, "max_bytes=1")
    told = qd("publish", topic, "-H", "a=b", "--priority=2", "--key=k", input=b"\xff\n")
    [message] = queue.messages()
    assert message.items() >= {"body": b"\xff\n", "headers": {"a": "b"}, "priority": 2, "key": "k"}.items()
    assert rows(told) == [[queue, str(message["id"])], [full, "skipped"]]
    assert told.stderr == f"Skipped for being full: {full}.\n"
    assert qd.json("publish", topic, "xx", "--key=k") == [
        {"queues": {queue: [message["id"]]}, "skipped": [full]}
    ]
    assert rows(qd("subscriptions", full)) == [[full, topic, "skip", "2"]]
    assert topic in qd("peek", queue).stdout


@pytest.mark.parametrize("flags", [[], ["--lines"]])
def test_no_subscriber_is_exit_code_4_unless_it_is_allowed(qd, flags):
    assert "nobody.listens" in qd("publish", "nobody.listens", "a\nb", *flags, code=4).stderr
    assert "No queue subscribes" in qd("publish", "nobody.listens", "a\nb", *flags, "--allow-none").stderr


@pytest.mark.parametrize("flags", [[], ["--lines"]])
def test_a_full_queue_refuses_for_all(qd, queue, topic, new_queue, flags):
    full = new_queue()
    qd("subscribe", full, topic)
    qd("config", full, "max_bytes=1")
    assert full in qd("publish", topic, "a\nb", *flags, code=1).stderr
    assert queue.bodies() == []


def test_an_unquoted_body_is_not_cut_short(qd, queue, topic):
    qd("publish", topic, "order", "17", code=2)
    assert queue.bodies() == []


def test_unsubscribe_names_the_exact_pattern(qd, queue, topic):
    qd("unsubscribe", queue, topic, code=4)
    assert qd.json("unsubscribe", queue, f"{queue}.*") == [{"removed": True}]
    assert qd.json("subscriptions", queue) == []


@pytest.mark.parametrize(
    ("pattern", "code", "cause"),
    [
        ("#", 2, "Quote a '#'"),
        ("*", 2, "Quote a '*'"),
        ("invoices.*", 0, "invoices.csv is also a file"),
        ("'invoices*'", 0, "match only themselves"),
    ],
)
def test_a_pattern_that_went_wrong_in_the_shell_is_pointed_out(
    queue, shell_env, tmp_path, pattern, code, cause
):
    for name in "invoices.csv", "notes":
        (tmp_path / name).touch()
    command = f"qd subscribe {queue} {pattern}"
    done = subprocess.run(command, shell=True, env=shell_env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, cause in done.stderr) == (code, True), done.stderr
    assert bool(queue.call("subscriptions")["subscriptions"]) == (code == 0)


def test_a_token_that_may_only_publish_loads_lines_and_learns_no_names(tmp_path):
    tokens = tmp_path / "tokens.toml"
    admin = "--token", add_token(tokens, "admin", {Right.ADMIN: ("*",)})
    shop = "--token", add_token(tokens, "shop", {Right.PRODUCE: ("orders.*",)})
    with Daemon(tmp_path / "data", "--token-file", str(tokens), "--max-messages=4") as daemon:
        qd = Qd(daemon.url)
        for queue in "audit", "billing":
            qd("subscribe", queue, "#", *admin)
        told = qd("publish", "orders.paid", "--lines", *shop, input="\n".join("abcdefg"))
        assert told.output == "Published, to queues that this token may not see.\n"
        assert qd("cat", "billing", *admin).stdout.split() == list("abcdefg")
