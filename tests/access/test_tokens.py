"""Making, showing and revoking tokens."""

import re

import pytest
from click.testing import CliRunner

from qd.cli import main
from qd.errors import Fatal
from qd.settings.access import Right, digest_of
from qd.settings.tokens import add_token, read_tokens
from qd_client import Client, Unauthorized
from tests.support.environment import eventually
from tests.support.guarded import Guarded, outcome
from tests.support.wire import Refused, frame
from tests.web.http import answer_of, http_of

DIGEST = f'sha256 = "{"ab" * 32}"'


def closing_error(wire):
    """The error with which the daemon ends a connection."""
    while (reply := wire.receive())[0] is not None:
        pass
    with pytest.raises(ConnectionError):
        while True:
            wire.receive()
    return reply[1]


def test_command_prints_the_secret_alone_and_stores_only_its_digest(tmp_path):
    file = tmp_path / "tokens.toml"
    file.write_text("# No line end here")
    made = [
        CliRunner().invoke(main, ["token", name, "--file", file, "--produce", 'é"\\😀*', "--produce", "b"])
        for name in ("one", "two", "one", "bad name")
    ]
    assert [result.exit_code for result in made] == [0, 0, 1, 1]
    secrets = [result.stdout.removesuffix("\n") for result in made[:2]]
    assert [(token.name, token.digest, token.grants) for token in read_tokens(file)] == [
        (name, digest_of(secret), {"produce": ['é"\\😀*', "b"]})
        for name, secret in zip(("one", "two"), secrets, strict=True)
    ]
    assert not any(secret in file.read_text() for secret in secrets)


def test_file_as_windows_saves_it_reads_the_same(tmp_path):
    (file := tmp_path / "t").write_bytes(f'\ufeff[a]\r\n\r\n{DIGEST.upper()}\r\nAdmin = "Q"\r\n'.encode())
    assert [(it.digest, it.grants) for it in read_tokens(file)] == [(b"\xab" * 32, {"admin": ["Q"]})]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("qd_SECRET", "not valid TOML"),
        ('a = "qd_SECRET"', "table"),
        ('[a]\nsha256 = "qd_SECRET"', "64 hex digits"),
        (f"[a]\n{DIGEST}\nproduces = []", "did you mean `produce`"),
        (f"[a]\n{DIGEST}\nadmin = true", "list of patterns"),
        (f'[a]\n{DIGEST}\nadmin = [""]', "empty"),
        (f"[a]\n{DIGEST}\n[b]\n{DIGEST}", "same secret"),
    ],
)
def test_fault_in_the_file_is_named_without_quoting_a_secret(tmp_path, text, cause):
    (file := tmp_path / "tokens.toml").write_text(text)
    with pytest.raises(Fatal, match=cause) as fatal:
        read_tokens(file)
    assert str(file) in str(fatal.value)
    assert "SECRET" not in str(fatal.value)


def test_only_the_secret_itself_is_accepted(guarded):
    secret = guarded.secrets["root"]
    for wrong in "", secret[:-1], secret + "0", digest_of(secret).hex(), "é":
        with guarded.tcp(None) as wire:
            assert outcome(wire, "hello", version=1, token=wrong) == "unauthorized"
            assert outcome(wire, "ping") == "unauthorized"
        answer = http_of(guarded).as_(wrong).get("/length/q")
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    with Client(guarded.url, token=secret[:-1]) as client, pytest.raises(Unauthorized):
        client.call("ping")
    assert secret[:-1] not in guarded.log


def test_hello_tells_the_rights_and_a_connection_keeps_its_token(guarded):
    with guarded.tcp("produce") as wire:
        assert outcome(wire, "hello", version=1, token=guarded.secrets["root"]) == "bad_request"
        assert wire.call("hello", version=1)["rights"] == {"produce": ["mine.*"]}


def test_frame_before_hello_is_small(guarded):
    with guarded.tcp(None) as wire:
        wire.socket.sendall((4097).to_bytes(4, "big"))
        error = closing_error(wire)
    assert error["code"] == "bad_frame"
    assert "4096 before `hello`" in error["message"]


def test_large_frame_may_follow_hello_at_once(guarded, root):
    hello = frame([1, "hello", {"version": 1, "token": guarded.secrets["root"]}])
    with guarded.tcp(None) as wire:
        wire.socket.sendall(hello + frame([2, "put", {"queue": "q", "body": bytes(100_000)}]))
        assert len(wire.result(2)["ids"]) == 1


def test_requests_before_hello_are_few(guarded):
    with guarded.tcp(None) as wire:
        wire.socket.sendall(frame([1, "ping", {}]) * 1000)
        assert closing_error(wire)["code"] == "unauthorized"


@pytest.fixture
def own(tmp_path):
    with Guarded(tmp_path) as daemon:
        yield daemon


def test_reload_adds_narrows_and_revokes(own):
    def wait_as(name):
        with own.http(name) as http:
            return http.begin("GET", "/dequeue/mine.a?wait_ms=60000")

    with own.tcp("root") as root, own.tcp("consume") as revoked, own.tcp("admin") as narrowed:
        revoked.send("pop", queue="mine.a", wait_ms=60_000)
        narrowed_pop = narrowed.send("pop", queue="mine.a", wait_ms=60_000)
        polls = [wait_as("consume"), wait_as("admin")]
        eventually(lambda: root.call("stats")["waiting"] == 4)
        untouched = root.send("pop", queue="other", wait_ms=60_000)

        text = re.sub(r"\[consume\]\n.*\n.*\n", "", own.file.read_text())
        own.file.write_text(text.replace('admin = ["mine.*"]', 'produce = ["mine.*"]'))
        own.secrets["new"] = add_token(own.file, "new", {Right.PRODUCE: ["*"]})
        own.reload()

        with own.tcp("new") as new:
            for queue in "mine.a", "other":
                new.call("put", queue=queue, body="x")
        assert root.call("stats", queue="mine.a")["ready"] == 1
        assert root.result(untouched)["messages"]
        assert "revoked" in closing_error(revoked)["message"]
        assert narrowed.result(narrowed_pop) == {"messages": []}
        assert outcome(narrowed, "pop", queue="mine.a") == "forbidden"
        assert outcome(narrowed, "put", queue="mine.a", body="") == "ok"
        assert [answer_of(poll).status for poll in polls] == [401, 200]
        assert answer_of(wait_as("consume")).status == 401


def test_a_get_that_waits_shows_nothing_to_a_token_that_has_lost_its_right(own):
    with own.tcp("root") as root, own.tcp("results") as narrowed:
        root.call("put", queue="mine.a", body="secret", key="k", keep_ms=60_000)
        waiting = narrowed.send("get", queue="mine.a", key="k", wait_ms=60_000)
        narrowed.call("ping")
        own.file.write_text(own.file.read_text().replace('results = ["mine.*"]', 'produce = ["mine.*"]'))
        own.reload()
        with pytest.raises(Refused, match="forbidden"):
            narrowed.result(waiting)


def test_broken_file_keeps_the_old_tokens_and_an_empty_one_admits_nobody(own):
    with own.tcp("root") as root:
        own.file.write_text("[half")
        own.reload("the old tokens stay in force")
        assert root.call("ping") == {}
        own.file.write_text("")
        own.reload()
        assert closing_error(root)["code"] == "unauthorized"
    with own.tcp(None) as wire:
        assert outcome(wire, "ping") == "unauthorized"
