"""Every command that names a queue says so if there is none."""

import subprocess

import click
import pytest

from qd.cli import _TARGETS, main
from tests.cli.terminal import Terminal

LEAVE_IT_MISSING = {
    "audit": 0,  # Before any command has left an event under that name.
    **dict.fromkeys(["stats", "tenants", "config", "resume", "purge", "delete", "export"], 0),
    **dict.fromkeys(["errors", "attention", "activity", "clients", "subscriptions"], 0),
    **dict.fromkeys(["redrive --all", "schedule ls", "forward --to-queue other --burst"], 0),
    **dict.fromkeys(["pop", "take", "peek", "cat", "find", "get 1", "cancel 1", "rm 1"], 4),
    **dict.fromkeys(["reschedule 1 --delay 0", "unsubscribe t"], 4),
    **dict.fromkeys([f"schedule {it} name" for it in ("rm", "run", "pause", "resume")], 4),
}
CREATE_IT = ["pause", "config max_attempts=3", "subscribe t", "schedule add name --every 1h"]
TELL_ONLY_A_PERSON = ["put x", "insert 1 x", "import /dev/stdin"]


def split(line):
    """The command's name, and what follows the queue."""
    words = line.split()
    length = 1 + (words[0] == "schedule")
    return words[:length], words[length:]


def test_no_command_with_a_queue_is_left_out_here():
    commands = {name: main.get_command(click.Context(main), name) for name in _TARGETS}
    commands |= {f"schedule {name}": it for name, it in commands["schedule"].commands.items()}
    named = {name for name, it in commands.items() if {"queue", "queues"} & {p.name for p in it.params}}
    tried = {" ".join(split(line)[0]) for line in [*LEAVE_IT_MISSING, *CREATE_IT, *TELL_ONLY_A_PERSON]}
    assert named - tried == {"worker"}  # tests/worker has that.


def test_a_mistyped_name_is_pointed_out_and_not_created(qd):
    qd("put", "deliveries", "x")
    for line, code in LEAVE_IT_MISSING.items():
        command, rest = split(line)
        result = qd(*command, "deliverise", *rest, code=code)
        assert "no such queue: 'deliverise'; did you mean 'deliveries'?" in result.stderr, line
    assert [it["name"] for it in qd.json("ls", "deliver")] == ["deliveries"]
    assert qd("delete", "deliverise").stdout == "Deleted nothing.\n"
    assert "a name is not a pattern" in qd("purge", "deliver*").stderr
    assert "no such queue: 'deliver'" in qd("stats", "deliver").stderr


def test_a_command_that_makes_the_queue_says_that_it_is_new(qd, new_queue):
    for command, rest in map(split, CREATE_IT):
        queue = new_queue()
        assert f"'{queue}' is new" in qd(*command, queue, *rest).stderr
        assert "no such queue" not in qd(*command, queue, *rest).stderr


@pytest.mark.parametrize("line", TELL_ONLY_A_PERSON)
def test_a_put_says_so_only_on_a_terminal(qd, new_queue, shell_env, line):
    command, rest = split(line)
    assert qd("put", new_queue(), "x").stderr == ""
    terminal, queue = Terminal(200, 24), new_queue()
    try:
        streams = {"input": b'{"body": "x"}', "stdout": subprocess.DEVNULL, "stderr": terminal.theirs}
        subprocess.run(["qd", *command, queue, *rest], env=shell_env, check=True, **streams)
        assert f"'{queue}' is new" in terminal.read()
    finally:
        terminal.close()
