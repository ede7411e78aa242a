"""The cause of an error, and the line of it that says most."""

import base64
import random
import re
import string
import uuid
from datetime import UTC, datetime

import pytest

from qd.ops.causes import cause_of, headline
from qd.ops.phrases import Phrase
from qd_client.worker._endings import cut
from qd_client.worker._host.failures import ending_of

BASE62 = string.ascii_letters + string.digits


class Varying(dict):
    """Fills in the fields of a template, with new values each time."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def __missing__(self, kind):
        rng = self.rng
        name = rng.choice(["ann", "bob.lee", "o'neil", "müller", "x_9", "Zoe"])
        moment = datetime.fromtimestamp(rng.uniform(1e9, 2e9), UTC)
        return {
            "n": lambda: rng.randrange(10 ** rng.randint(1, 9)),
            "amount": lambda: f"{rng.uniform(-5000, 5000):,.{rng.randint(0, 2)}f}",
            "numbers": lambda: list(range(rng.randint(1, 30))),
            "uuid": lambda: uuid.UUID(int=rng.getrandbits(128), version=4),
            "hex": lambda: f"{rng.getrandbits(32):08x}",
            "random": lambda: "".join(rng.choices(BASE62, k=14)),
            "base64": lambda: base64.b64encode(rng.randbytes(40)).decode(),
            "quoted": lambda: repr(rng.choice([name, "", "it's so", 'a "b" c', b"\xff", "a\\", "'\""])),
            "word": lambda: name.replace("'", ""),
            "email": lambda: f"{name}+{rng.randrange(9)}@{rng.choice(['example.com', 'a.example.org'])}",
            "ip": lambda: rng.choice([f"10.0.{rng.randrange(256)}.7", f"2001:db8::{rng.getrandbits(16):x}"]),
            "ipv6": lambda: rng.choice(["::1", "2001:db8::", "::ffff:10.0.0.1", "fe80::1%eth0"]),
            "mac": lambda: rng.randbytes(6).hex(":"),
            "duration": lambda: rng.choice(["1.5s", "2m30s", "12µs", "250ms"]),
            "iso": lambda: moment.isoformat(rng.choice("T "), rng.choice(["seconds", "microseconds"])),
            "date": lambda: moment.strftime(rng.choice(["%a, %d %b %Y %H:%M:%S GMT", "%c", "%B %d, %Y"])),
        }[kind]()


KINDS = {
    "HTTP {n}": "HTTP <n>",
    "KeyError: {quoted}": "KeyError: <value>",
    "can't charge cus_{random}: the user's card isn't valid": "can't charge <n>: the user's card isn't valid",
    "order-{n} not found in {uuid}": "<n> not found in <n>",
    "commit {hex} at 0x{hex} took {amount}ms": "commit <n> at <n> took <n>",
    "SlowDown (host id: {base64})": "SlowDown (host id: <n>)",
    "rows {numbers} are locked": "rows [<n>] are locked",
    "550 <{email}>: no such user": "<n> <<email>>: no such user",
    "Error: connect ECONNREFUSED {ip}:{n}": "Error: connect ECONNREFUSED <ip>",
    "Error: connect ETIMEDOUT {ip}": "Error: connect ETIMEDOUT <ip>",
    "expired at {iso}, sorry": "expired at <time>, sorry",
    "retry after {date}": "retry after <time>",
    "GET https://u:{hex}@example.com/v1/users/{word}?at={n} failed": (
        "GET https://example.com/v<n>/users/<path> failed"
    ),
    "GET https://example.org/{uuid}/a failed": "GET https://example.org/<path> failed",
    "open /tmp/{random}/{word}.pdf: no such file": "open /tmp/<path>: no such file",
    "no uploads/{word}/a.png or C:\\Users\\{word}": "no uploads/<path> or <path>",
    "psycopg2.errors.DeadlockDetected: process {n}": "psycopg2.errors.DeadlockDetected: process <n>",
    "S3UploadFailedError: bad utf-8 in application/json, I/O": None,
    "XMLHttpRequest in getUserByIdOrNull of App\\Jobs\\Send::handle: SSLCertVerificationError": None,
    '{{"error":"card_declined","id":"{word}"}}': '{"error":"card_declined","id":<value>}',
    '{{"error":"expired_card","id":"{word}"}}': '{"error":"expired_card","id":<value>}',
    "cannot decode: ValueError('line {n} is bad')": "cannot decode: ValueError('line <n> is bad')",
    "refused: {{'{hex}@example.com': {n}, 'code': 'busy'}}": "refused: {<value>: <n>, 'code': 'busy'}",
    "DynamoDB, PostgreSQL, RabbitMQ, WebSocket, HTTPSConnectionPool, toJSONString, setTimeout": None,
    "call {n} " + "and more " * 30 + "{n}: refused": "call <n> "
    + "and more " * 13
    + "and…"
    + ("and more " * 30 + "<n>: refused")[-70:],
    "订单{n}不存在": "订单<n>不存在",
    "用户{hex}@example.com不存在": "用户<email>不存在",
    "打开/tmp/{word}/报告.txt失败「{word}」": "打开/tmp/<path>失败<value>",
    "dial [{ipv6}]:{n}: {ipv6} of {mac} took {duration}": "dial <ip>: <ip> of <n> took <n>",
    "GET /login?next=https://example.org/{word} failed": "GET /login failed",
    "Key (name)=({word} {word}) already exists.": "Key (name)=(<value>) already exists.",
    "app.S3Timeout: ERR_HTTP2_STREAM_CANCEL, invalid_utf8_body, Http404": None,
    "DbError: (1062, \"Duplicate entry '{word}'\")": 'DbError: (<n>, "Duplicate entry <value>")',
    "SMTPDataError: (550, b'no mailbox {n}')": "SMTPDataError: (<n>, b'no mailbox <n>')",
    "Client error '404 Not Found' for url '{word}'": "Client error '<n> Not Found' for url <value>",
    "\x1b[31mno \x07 bell\x1b[0m   in `{word}`": "no \\u0007 bell in <value>",
}


@pytest.mark.parametrize("template", KINDS)
def test_errors_of_one_kind_have_one_cause_that_reads_well(template):
    values = Varying(template)
    errors = [template.format_map(values) for _ in range(100)]
    assert set(map(cause_of, errors)) == {KINDS[template] or template}
    assert all(Phrase(shown(errors[0])).is_in_error(errors[0]) for shown in (cause_of, headline))


TRACEBACK = 'Traceback (most recent call last):\n  File "/app/jobs.py", line 3, in run\n    charge()\n'
GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "/app/jobs.py", line 3, in run
  |     async with TaskGroup():
  | ExceptionGroup: in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/app/jobs.py", line 9, in part
    | OSError: no route
    +------------------------------------
"""
LINES = {
    "": "",
    "\n\n  just this \r\nand more": "just this",
    f"{TRACEBACK}stripe.Declined: no funds\nDETAIL: 7": "stripe.Declined: no funds",
    f"{TRACEBACK}KeyError: 1\n\nDuring handling, another occurred:\n\n{TRACEBACK}Late: b": "Late: b",
    f"exit code 1: starting\n{TRACEBACK}OSError: full": "OSError: full",
    TRACEBACK: 'File "/app/jobs.py", line 3, in run',
    '  File "<string>", line 1\n    a b\n      ^\nSyntaxError: bad': "SyntaxError: bad",
    GROUP: "ExceptionGroup: in a TaskGroup (1 sub-exception) ← OSError: no route",
    "TypeError: fetch failed\n    at run (/app/a.js:1:2)\nCaused by: Error: getaddrinfo ENOTFOUND db": (
        "TypeError: fetch failed ← Error: getaddrinfo ENOTFOUND db"
    ),
    "exit code 1: /app/a.js:3\n  throw e;\n  ^\n\nRangeError: too far\n    at a.js:3": "RangeError: too far",
    "AggregateError: \n    at connect (node:net:1:2)\nCaused by: Error: connect ECONNREFUSED ::1:80": (
        "AggregateError: ← Error: connect ECONNREFUSED ::1:80"
    ),
    "PrismaError: \nInvalid invocation\n  at x": "PrismaError: Invalid invocation",
    "a.JobException: java.io.IOException: gone\n\tat a.B.c(B.java:1)\n"
    "Caused by: java.io.IOException: gone\n\t... 3 more": "a.JobException: java.io.IOException: gone",
    "java.lang.IllegalStateException: no mail\n\tat a.B.c(B.java:1)\nCaused by: java.io.EOFException": (
        "java.lang.IllegalStateException: no mail ← java.io.EOFException"
    ),
    "exit code 2: working\npanic: nil map\n\ngoroutine 1 [running]:\nmain.main()": "panic: nil map",
    "App\\Declined: no funds\n  at /app/a.php:3\nCaused by PDOException: gone\n  at /app/b.php:4": (
        "App\\Declined: no funds ← PDOException: gone"
    ),
    "x" * 300: "x" * 199 + "…",
}


def test_the_line_that_says_most_is_found_in_the_traces_of_each_language():
    assert {error: headline(error) for error in LINES} == LINES
    for error, line in LINES.items():
        assert not line or Phrase(line).is_in_error(error), line


class Declined(Exception):
    pass


def fail_plainly(n):
    raise Declined(f"order {n}\nsecond line")


def fail_in_a_chain(n):
    try:
        {}[n]
    except KeyError as error:
        raise ValueError(f"no order {n}") from error


def fail_in_a_group(n):
    try:
        fail_in_a_chain(n)
    except ValueError as error:
        raise ExceptionGroup("parts", [error, OSError(n)]) from None


def fail_at_length(n):
    raise ValueError(f"order {n} has {'long text ' * n!r} in it")


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (fail_plainly, f"{__name__}.Declined: order <n>"),
        (fail_in_a_chain, "ValueError: no order <n>"),
        (fail_in_a_group, "ExceptionGroup: parts (<n> sub-exceptions) ← ValueError: no order <n>"),
        (fail_at_length, "ValueError: order <n> has <value>"),
    ],
)
def test_what_the_worker_stores_has_the_cause_of_its_exception(fail, cause):
    for n in 90, 1234, 5000:
        with pytest.raises(Exception, match=r"order|parts") as caught:
            fail(n)
        assert cause_of(ending_of(caught.value).error) == cause


def test_a_cause_is_one_short_printable_line_by_which_its_error_is_found():
    rng = random.Random(1)
    parts = [
        *"'\"`\\/:.@-_ \n\t\x00\x1b\x85[{(=,ßİ",
        "a",
        "Error",
        "7",
        "://",
        '  File "',
        "\nCaused by",
        "::",
    ]
    parts += ["ExceptionGroup", "+-+-", "May", " [... 5 bytes ...] ", "…", "<n>", "error="]
    for _ in range(1500):
        error = cut("".join(rng.choices(parts, k=rng.choice([3, 12, 400]))), 4096)
        cause = cause_of(error)
        assert len(cause) <= 200 and cause == cause.strip() and not re.search(r"[\x00-\x1f\x7f-\x9f]", cause)
        for shown in filter(str.strip, [cause, headline(error)]):
            assert Phrase(shown).is_in_error(error), (shown, error)
