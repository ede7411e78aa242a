import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import qd as embedded
from qd.testing import Daemon
from qd_client import Client
from tests.access.test_transports import certify, tls_flags
from tests.cli.terminal import Terminal
from tests.forwarding.helpers import die_before_the_ack, drain, fill, wait_until_idle
from tests.support.command import Qd
from tests.support.environment import eventually
from tests.support.guarded import Guarded
from tests.support.proxy import Proxy
from tests.support.transcript import check_transcript

PAGE = Path(__file__).parents[2] / "docs" / "forwarding.md"


@pytest.fixture
def qd(near):
    return Qd(near.url)


@contextmanager
def forwarding(*arguments, stderr=subprocess.PIPE, **variables):
    command = [sys.executable, "-m", "qd", "forward", *arguments]
    with subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_examples_print_what_the_page_shows(qd_daemon, far, tmp_path):
    page = PAGE.read_text().replace("qd://new.example.com", far.url)
    check_transcript(page, tmp_path, QD_URL=qd_daemon.url)


def test_a_burst_tells_of_duplicates_and_of_what_stays(qd, far, source, destination, queue):
    destination.put(queue, "held", key="k")
    source.put(queue, "dead")
    source.take(queue).nack(dead=True)
    source.put_many(queue, messages=[{"body": "a"}, {"body": "b", "key": "k"}])
    result = qd("forward", queue, "--to", far.url, "--burst")
    assert result.stdout == "Forwarded 1 message; dropped 1 duplicate of keys that the destination holds.\n"
    assert result.stderr.startswith("Left 1 message: dead")
    [again] = qd.json("forward", queue, "--to", far.url, "--burst")
    assert again == {"moved": 0, "duplicates": 0, "expired": 0, "left": {"dead": 1}}


def test_a_batch_of_any_forwarder_shows_no_deadline_and_can_be_given_back(qd, source, queue):
    worked, held = source.put_many(queue, ["a", "b"])
    source.call("take", queue=queue, lease_ms=36_525 * 86_400_000)
    source.call("take", queue=queue, forward="another program")
    assert "a forwarder holds it" in qd("get", queue, str(held)).stdout
    assert "forwarder" not in qd("get", queue, str(worked)).stdout
    assert qd("clients", queue).stdout.count("none: forwarding") == 1
    assert qd("forward", queue, "--give-back").stdout == "Gave back 1 message.\n"
    qd("forward", queue, "--give-back", code=4)


def test_a_mistyped_queue_is_remarked_on(qd, far, source):
    source.put("readings", "x")
    assert "did you mean 'readings'" in qd("forward", "raedings", "--to", far.url, "--burst").stderr


def test_a_directory_is_forwarded_whether_or_not_its_application_runs(qd, far, destination, queue, tmp_path):
    arguments = "forward", queue, "--data", tmp_path, "--to", far.url, "--burst"
    with embedded.open(tmp_path) as application:
        application.put(queue, "a")
        qd(*arguments)
        application.put(queue, "b")
    qd(*arguments)
    assert drain(destination, queue) == ["a", "b"]


def test_a_batch_is_given_back_only_if_there_is_one(qd, source, destination, queue):
    bodies = fill(source, queue, 3)
    die_before_the_ack(source, queue, destination, batch=2)
    assert "--give-back" in qd("forward", queue, "--to-queue", "other", "--burst", code=1).stderr
    assert qd("forward", queue, "--give-back").stdout == "Gave back 2 messages.\n"
    assert "no outgoing batch" in qd("forward", queue, "--give-back", code=4).stderr
    assert drain(source, queue) == bodies


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--to", ""],
        ["--to", "http://secret@127.0.0.1"],
        ["--to", "{url}", "--to", "{url}"],
        ["--to", "{url}", "--give-back"],
        ["--to", "{url}", "--batch", "0"],
    ],
)
def test_a_wrong_command_line_moves_nothing(qd, far, source, queue, options):
    fill(source, queue, 1)
    result = qd("forward", queue, "--burst", *(it.format(url=far.url) for it in options), code=2)
    assert "secret" not in result.output
    assert source.length(queue) == 1


def test_each_side_gets_its_own_token_and_none_is_printed(tmp_path_factory, queue):
    with (
        Guarded(tmp_path_factory.mktemp("a")) as near,
        Guarded(tmp_path_factory.mktemp("b")) as far,
        Proxy(far.port) as link,
        Client(near.url, token=near.secrets["root"]) as source,
    ):
        ours, theirs = near.secrets["consume"], far.secrets["produce"]
        for to, variables, code, said in [
            (link.url, {}, 1, "--to-token"),
            (link.url, {"QD_TO_TOKEN": theirs}, 0, "Forwarded 2 messages"),
            (link.url.replace("//", f"//{theirs}@"), {}, 0, "Forwarded 1 message"),
        ]:
            source.put(queue, "x")
            variables |= {"QD_URL": near.url, "QD_TOKEN": ours}
            with forwarding(queue, "--to", to, "--burst", "-v", **variables) as process:
                output = "".join(process.communicate(timeout=60))
            assert (process.returncode, said in output) == (code, True), output
            assert ours not in output and theirs not in output
        assert ours.encode() not in link.sent


def test_the_destination_has_its_own_tls_settings(qd, source, queue, tmp_path):
    fill(source, queue, 1)
    with Daemon(tmp_path / "data", *tls_flags(certify(tmp_path))) as far:
        assert "the destination" in qd("forward", queue, "--to", far.url, "--burst", code=3).stderr
        trusting = f"{far.url}?ca={tmp_path}/ca.pem"
        assert qd("forward", queue, "--to", trusting, "--burst").stdout == "Forwarded 1 message.\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(near, far, source, queue, number):
    fill(source, queue, 3)
    with forwarding(queue, "--url", near.url, "--to", far.url) as process:
        wait_until_idle(source, queue)
        process.send_signal(number)
        assert process.communicate(timeout=30) == ("Forwarded 3 messages.\n", "")
        assert process.returncode == 0


def test_a_burst_says_once_that_it_waits_and_fails_if_it_is_stopped(near, link, queue):
    link.refusing = True
    with forwarding(queue, "--url", near.url, "--to", link.url, "--burst") as process:
        eventually(lambda: link.accepted > 3)
        process.terminate()
        waiting, stopped = process.communicate(timeout=30)[1].splitlines()
    assert waiting.startswith("Waiting for the destination: cannot reach qd at 127.0.0.1")
    assert (process.returncode, "before the end" in stopped) == (143, True)


def test_a_terminal_shows_the_progress(near, far, source, destination, queue):
    fill(source, queue, 10)
    destination.configure(queue, max_messages=4)
    with (
        closing(Terminal(120, 24)) as terminal,
        forwarding(queue, "--url", near.url, "--to", far.url, stderr=terminal.theirs, TERM="xterm"),
    ):
        eventually(lambda: "Forwarded 4 messages; 6 to go; waiting" in terminal.read())
        assert "Waiting for room at the destination" in terminal.read()
