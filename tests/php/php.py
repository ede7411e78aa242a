"""Run PHP against the package in client/php."""

import functools
import subprocess
from pathlib import Path

from tests.languages.script import Script
from tests.support.environment import missing, require

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "client" / "php"

# Its error handler is the strictest that an application may have: it ignores `@`.
PRELUDE = r"""
declare(strict_types=1);
require 'autoload.php';
use Qd\{Binary, Client, Consumer, Job, Message, QdError};

set_error_handler(function (int $level, string $text): void {
    fwrite(STDERR, "a warning reached the application: $text");
    exit(70);
});
function show(mixed $value): void {
    echo json_encode($value, JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION), "\n";
}
function thrown(Closure $action): Throwable {
    try { $action(); } catch (Throwable $error) { return $error; }
    throw new LogicException('nothing was thrown');
}
function kind(Closure $action): string {
    $error = thrown($action);
    return $error instanceof QdError ? $error->kind : $error::class;
}
function pause(): void {
    show('paused');
    fgets(STDIN);
}
function patient(?string $url = null): Client {
    return new Client($url, timeout_ms: 60_000);
}
"""


@functools.cache
def require_php():
    php = require("php")
    if subprocess.run([php, "--ri", "msgpack"], capture_output=True).returncode:
        missing("php-msgpack")
    return php


def php_command(*settings):
    strict = ["display_errors=stderr", "log_errors=0", "error_reporting=-1", "zend.exception_ignore_args=0"]
    return [require_php(), *(f"-d{setting}" for setting in [*strict, *settings])]


def start_example(*arguments, **env):
    return Script([*php_command(), *arguments], cwd=ROOT / "client" / "examples", **env)


def start_php(code, *settings, **env):
    return Script([*php_command(*settings), "-r", PRELUDE + code], cwd=PACKAGE, **env)


def run_php(code, *settings, **env):
    """What it gave to `show`."""
    with start_php(code, *settings, **env) as script:
        return script.values()
