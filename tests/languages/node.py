"""Run JavaScript against the Node client in client/js.

A snippet is the body of an ES module in which `Client`, `QdError`, `assert` (strict), `print` (a line of
JSON) and `proceed` (waits for `Script.proceed`) are defined:

    assert run_node("print(await new Client().put('mail', 'hi') > 0)", QD_URL=daemon.url) == [True]
"""

import functools
import os
import subprocess
from pathlib import Path

from click import ClickException

from bench.npm import install_dependencies
from tests.languages.script import Script
from tests.support.environment import missing, require

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "client" / "js"

_PRELUDE = """\
import assert from "node:assert/strict";
import { Client, QdError } from "qd-client";
const print = (value) => console.log(JSON.stringify(value ?? null));
const proceed = () => new Promise((resolve) => process.stdin.ref().once("data", () => {
  process.stdin.unref();
  resolve();
}));
"""


@functools.cache
def installed_package(package=PACKAGE):
    """The package's folder, with its dependencies installed."""
    require("npm")
    if int(subprocess.check_output([require("node"), "-p", "parseInt(process.versions.node) + ''"])) < 20:
        missing("Node 20 or later")
    try:
        install_dependencies(package)
    except ClickException as error:
        missing(f"Node packages, but {error.message}")
    return package


def start_node(code, **env):
    """Start a snippet, to act while it runs. Use the result in a `with`."""
    command = [require("node"), "--input-type=module", "--eval", _PRELUDE + code]
    return Script(command, cwd=installed_package(), **env)


def run_node(code, **env):
    """Run a snippet to its end, which must be a success, and return the values that it printed."""
    with start_node(code, **env) as script:
        return script.values()


def run_in(project, *command, **env):
    """Run a command in a user's project, with our development tools at hand, and return its lines."""
    path = f"{installed_package() / 'node_modules' / '.bin'}{os.pathsep}{os.environ['PATH']}"
    quiet = {"npm_config_prefer_offline": "true", "npm_config_audit": "false", "NO_COLOR": "1"}
    with Script(command, project, PATH=path, **quiet, **env) as script:
        return script.lines()


def new_project(folder, install):
    """A user's project, in which the shell command `install` has installed the client."""
    folder.mkdir()
    (folder / "package.json").write_text("{}")
    run_in(folder, "sh", "-ec", install)
    (folder / "node_modules" / "@types").mkdir()
    (folder / "node_modules/@types/node").symlink_to(installed_package() / "node_modules/@types/node")
    return folder
