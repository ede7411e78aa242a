"""Every example of the Node client's two pages, run as a user would: from a project of their own."""

import re
import shlex
import shutil

import pytest

from qd.testing import Daemon
from tests.languages.node import PACKAGE, ROOT, new_project, run_in
from tests.worker.processes import fenced_blocks

README, PAGE = PACKAGE / "README.md", ROOT / "docs" / "node.md"


def blocks(page, *languages):
    found = fenced_blocks(page)
    assert {language for language, _ in found} <= {"sh", "js", "ts"}, "no test runs this kind of example"
    return [(language, text) for language, text in found if language in languages]


def promised(example):
    lines = re.findall(r"// prints: (.*)", example)
    assert lines
    return lines


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Installed as the pages say, from a clone in which nothing was ever installed or built."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(PACKAGE, folder / "qd/client/js", ignore=shutil.ignore_patterns("node_modules"))
    [(_, install)] = blocks(README, "sh")
    assert blocks(PAGE, "sh")[0] == ("sh", install)
    project = new_project(folder / "project", install.replace("path/to", shlex.quote(str(folder))))
    assert not (project / "node_modules" / "qd-client").is_symlink()
    return project


@pytest.mark.parametrize("page", [README, PAGE], ids=lambda page: page.name)
def test_the_examples_print_what_they_promise(project, qd_daemon, tmp_path, page):
    with Daemon(tmp_path / "second") as second:
        urls = {"QD_URL": qd_daemon.url, "LOG_A_URL": qd_daemon.url, "LOG_B_URL": second.url}
        for language, example in blocks(page, "js", "ts"):
            (project / f"example.m{language}").write_text(example)
            if language == "ts":
                run_in(project, "tsc", "--strict", "--skipLibCheck", "--module", "nodenext", "example.mts")
            assert run_in(project, "node", "example.mjs", **urls) == promised(example)


def test_the_recipe_for_an_esm_bundle(project, qd_daemon, tmp_path):
    _, (_, recipe) = blocks(PAGE, "sh")
    _, example = blocks(PAGE, "js")[0]
    (project / "app.mjs").write_text(example)
    run_in(project, "sh", "-ec", recipe.removeprefix("npx "))
    shutil.move(project / "bundle.mjs", tmp_path)  # Away from node_modules.
    assert run_in(tmp_path, "node", "bundle.mjs", QD_URL=qd_daemon.url) == promised(example)
