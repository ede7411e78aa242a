"""The package as a whole: its style, its tables, and its manual run from a project of the user's own."""

import re

from qd.ops.table import operations
from qd.settings.config import Limits
from tests.languages.script import Script
from tests.php.php import PACKAGE, ROOT, php_command, require_php, run_php
from tests.support.environment import require
from tests.worker.processes import fenced_blocks

BLOCKS = fenced_blocks(ROOT / "docs" / "php.md") + fenced_blocks(PACKAGE / "README.md")
INSTALL, EXAMPLES, README_INSTALL = (text for language, text in BLOCKS if language != "php")


def run(command, cwd, **env):
    with Script(command, cwd, **env) as script:
        return script.lines()


def test_the_code_follows_psr_12():
    with Script([require("phpcs"), "-q", "--report=emacs"], PACKAGE) as script:
        status = script.process.wait()
        assert (script.lines(status), status) == ([], 0)


def test_the_manual_works_in_a_project_that_installs_the_package(daemon, tmp_path):
    require_php()
    offline = {
        "COMPOSER_HOME": tmp_path / "home",
        "COMPOSER_DISABLE_NETWORK": 1,
        "COMPOSER_NO_INTERACTION": 1,
    }
    run([require("composer"), "validate", "--strict"], PACKAGE, **offline)
    project = tmp_path / "project"
    project.mkdir()
    (project / "composer.json").write_text('{"repositories": {"packagist.org": false}}')
    assert README_INSTALL == INSTALL
    run(["sh", "-ec", INSTALL.replace("path/to/qd", str(ROOT))], project, **offline)
    assert not (project / "vendor" / "qd" / "client").is_symlink()
    for example in (text for language, text in BLOCKS if language == "php"):
        printed = run([*php_command(), "-r", example], project, QD_URL=daemon.url)
        assert printed == re.findall(r"// prints: (.*)", example) != []


def test_the_examples_run_from_a_clone(daemon):
    require_php()
    *ids, first, second = run(["sh", "-ec", EXAMPLES], ROOT, QD_URL=daemon.url)
    assert [id_.isdigit() for id_ in ids] == [True, True]
    assert [first, second] == ["sent to ada@example.com", "sent to bob@example.com"]


def test_its_lists_of_operations_match_the_daemons():
    table = operations(Limits())
    resendable = {name for name, operation in table.items() if operation.resendable}
    need_once = {name for name, operation in table.items() if operation.once} - resendable
    waiting = {name for name, operation in table.items() if operation.waits}
    [lists] = run_php(r"use Qd\Internal\Call; show([Call::REPEATABLE, Call::ONCE, Call::WAITING]);")
    assert [set(names) for names in lists] == [resendable, need_once, waiting]


def test_the_codec_matches_every_vector():
    code = r"""
    function revive(mixed $value, bool $forSending): mixed {
        if (isset($value->{'$bin'})) {
            return $forSending ? new Binary(hex2bin($value->{'$bin'})) : hex2bin($value->{'$bin'});
        }
        if (!is_array($value) && !is_object($value)) return $value;
        $items = array_map(fn ($item) => revive($item, $forSending), (array) $value);
        return is_object($value) && $forSending ? (object) $items : $items;
    }
    $codec = new Qd\Internal\Codec();
    foreach (json_decode(file_get_contents('../vectors.json'))->conversation as $step) {
        $decoded = $codec->decode(substr(hex2bin($step->reply_hex), 4));
        $encoded = bin2hex($codec->frame(revive($step->request, true)));
        show([$step->name, $encoded === $step->request_hex, $decoded === revive($step->reply, false)]);
    }
    """
    steps = run_php(code)
    assert steps
    assert [step for step in steps if step[1:] != [True, True]] == []
