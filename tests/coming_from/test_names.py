"""What the tables of coming-from.md name on qd's side exists."""

import inspect
import re
import shlex
from typing import Unpack, get_args, get_origin, get_type_hints

import click

from qd.cli import main
from qd_client import Client, Message, worker
from tests.worker.processes import ROOT

PAGE = (ROOT / "docs" / "coming-from.md").read_text()
PROSE = re.sub(r"^```.*?^```", "", PAGE, flags=re.MULTILINE | re.DOTALL)
SECTIONS = dict(re.findall(r"^## ([^\n]+)(.*?)(?=^## |\Z)", PROSE, re.MULTILINE | re.DOTALL))
COMMANDS = sorted(set(re.findall(r"`qd ([^`]+)`", PROSE)))
OWNERS = {
    "client": Client,
    "message": Message,
    "worker": worker.Worker,
    "task": worker.Task,
    "handle": worker.Handle,
    "flow": worker.JobFlow,
    "": worker,
}


def code_on_our_side(*systems):
    rows = [row for system in systems for row in re.findall(r"^\|.*?\|(.*)", SECTIONS[system], re.MULTILINE)]
    found = [code for row in rows for code in re.findall(r"`([^`]+)`", row)]
    assert found
    return found


def keywords_of(function):
    names = set(inspect.signature(function).parameters)
    for hint in get_type_hints(function).values():
        if get_origin(hint) is Unpack:
            names |= set(get_args(hint)[0].__annotations__)
    return names


def test_each_command_exists_with_its_options_and_settings(client):
    settings = client.configure("any")
    assert COMMANDS
    for line in COMMANDS:
        command, words = main, shlex.split(line.split(" -- ")[0])
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
        if command.name == "config":
            assert {word.split("=")[0] for word in words if "=" in word} <= set(settings), line

    told = {
        "lease_ms": 30_000,
        "max_attempts": 25,
        "backoff_ms": 1000,
        "backoff_max_ms": 3_600_000,
        "keep_ms": 0,
    }
    assert told.items() <= settings.items()


def test_each_python_call_exists_with_its_keywords():
    calls = [re.fullmatch(r"@?(?:(\w+)\.)?(\w+)\((.*)\)", it) for it in code_on_our_side("beanstalkd", "RQ")]
    assert any(calls)
    for call in filter(None, calls):
        function = getattr(OWNERS[call[1] or ""], call[2])
        assert set(re.findall(r"(\w+)=", call[3])) <= keywords_of(function), call[0]


def test_each_node_method_and_option_is_declared():
    types = "".join(path.read_text() for path in (ROOT / "client" / "js" / "src").glob("*.d.ts"))
    declared = set(re.findall(r"(\w+)\??[:(<]", types)) | set(re.findall(r"class (\w+)", types))
    for code in code_on_our_side("BullMQ"):
        methods = re.findall(r"(?:client|worker|job)\.(?!js)(\w+)", code)
        options = re.findall(r"[{,] (\w+)", "".join(re.findall(r"{.*?}", code)))
        classes = re.findall(r"new (\w+)", code)
        assert {*methods, *options, *classes} <= declared, code
